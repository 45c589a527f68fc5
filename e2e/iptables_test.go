package e2e

import (
	"strings"
	"testing"
	"time"

	"github.com/ti-mo/conntrack"

	"github.com/ovsfw/ovsfw/e2e/lab"
	"github.com/ovsfw/ovsfw/firewall/policy"
)

const idOfA, idOfB = "aaa11111-1111-4000-8000-000000000001", "bbb22222-2222-4000-8000-000000000002"

// hybridPolicy is a spec's, with ports that are found by their IDs.
func hybridPolicy(t *testing.T, s spec) *policy.Policy {
	p := s.policy(t)
	for i, id := range []string{idOfA, idOfB} {
		p.Ports[i].Name, p.Ports[i].Interface = id, ""
	}
	return p
}

// ageKernelConntrack does to the entries what a time without packets would.
func (h *host) ageKernelConntrack(by time.Duration) {
	table := h.KernelConntrack()
	entries, err := table.Dump(nil)
	lab.Must(h.t, err)
	for _, entry := range entries {
		if seconds := uint32(by.Seconds()); entry.Timeout > seconds {
			lab.Must(h.t, table.Update(conntrack.Flow{Zone: entry.Zone, TupleOrig: entry.TupleOrig, Timeout: entry.Timeout - seconds}))
		} else {
			_ = table.Delete(entry) // It may have ended by itself.
		}
	}
}

// The host forwards nothing by default, as Docker leaves it.
func TestTakeoverKeepsWhatIptablesAllowsAndGivesItBack(t *testing.T) {
	h := newHost(t)
	w := &world{h, h.PlugHybrid(idOfA, 1, "tag=5"), h.PlugHybrid(idOfB, 2, "tag=5"), h.Plug("out", 100, "tag=5")}
	w.DeepenQueues()
	w.Run("iptables -P FORWARD DROP")
	const sshFromB = "{direction: ingress, protocol: tcp, ports: 22, remote_group: b},"
	before := hybridPolicy(t, spec{a: sshFromB + in("udp", "53-54"), b: "{direction: egress, protocol: udp}, {direction: egress, protocol: tcp},"})
	iptables := w.StockDriver("--driver", "iptables_hybrid")
	iptables.Restart(before)

	// No rule lets in the answers to b, and the ports of the idle connection do not tell who opened it.
	asked, served := w.open(w.b, w.out, udp(w.b, w.out, 123)), w.open(w.b, w.a, udp(w.b, w.a, 53))
	idle, ssh := w.open(w.b, w.out, packet(w.b, w.out, policy.TCP, 40000, 50000)), w.open(w.b, w.a, tcp(w.b, w.a, 22))
	revoked := w.open(w.out, w.a, udp(w.out, w.a, 54))
	allowed := []*lab.Stream{w.out.Stream(w.b, asked.Reply()), w.a.Stream(w.b, served.Reply()), w.b.Stream(w.a, served)}
	denied := []*lab.Stream{
		w.out.Stream(w.a, udp(w.out, w.a, 55)), w.b.Stream(w.a, udp(w.b, w.a, 55)), w.a.Stream(w.b, udp(w.b, w.a, 55).Reply()),
		w.out.Stream(w.a, ipip(w.out, w.a)), w.a.Stream(w.out, ipip(w.a, w.out)),
	}
	contains(t, w.fwctl("doctor -f %s", w.file(before)), "iptables filters ports that are plugged the hybrid way (2, such as qvoaaa11111-11)", "ICMPv6")

	w.apply(before)
	saved := w.Run("iptables-save") + w.Run("ip6tables-save")
	equal(t, "the old rules remain", strings.Contains(saved, "-iaaa11111") || strings.Contains(saved, "--zone"), false)
	equal(t, "the status", w.status().Healthy, true)
	w.passes(w.out, w.b, idle.Reply())
	w.passes(w.a, w.b, ssh.Reply())
	w.drops(w.out, w.a, flooded(udp(w.out, w.a, 55)))

	after := hybridPolicy(t, spec{a: sshFromB + in("udp", 53) + in("udp", 60), b: "{direction: egress, protocol: udp}, {direction: egress, protocol: tcp},"})
	w.apply(after)
	w.passes(w.out, w.a, udp(w.out, w.a, 60)) // The old rules would drop this.
	idleSince := w.open(w.b, w.out, packet(w.b, w.out, policy.TCP, 40001, 50001))

	w.fwctl("step-aside --for-iptables")
	w.fails(1, "no iptables rules", w.command("remove"))
	var meanwhile lab.Packet
	if lab.OnKernel { // Flows cannot tell the kernel's conntrack of what passes in userspace.
		meanwhile = w.open(w.b, w.out, udp(w.b, w.out, 124))
	} else {
		w.ageKernelConntrack(15 * time.Minute) // The operator is slow, or the agent.
	}
	w.StockDriver("--driver", "iptables_hybrid").StartWith(after, idOfA, idOfB)
	w.fwctl("remove")

	equal(t, "our rules remain", strings.Contains(w.Run("iptables-save")+w.Run("ip6tables-save"), "ovsfw"), false)
	w.hasNoFlowOfOurs()
	w.passes(w.out, w.b, idleSince.Reply())
	w.drops(w.out, w.a, revoked)
	w.drops(w.a, w.out, revoked.Reply())
	if lab.OnKernel {
		w.passes(w.out, w.b, meanwhile.Reply())
	}
	for _, stream := range allowed {
		sent, arrived := stream.Stop()
		equal(t, "allowed packets that arrived", arrived, sent)
	}
	for _, stream := range denied {
		_, arrived := stream.Stop()
		equal(t, "denied packets that arrived", arrived, 0)
	}
}
