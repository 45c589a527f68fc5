package e2e

import (
	"net/netip"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/ovsfw/ovsfw/e2e/lab"
	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/firewall/report"
)

type sweepReport struct {
	Entries []report.Connection
	Summary struct{ Marked, Cleared, Kept, Unknown int }
}

func TestSweepCoversEveryAddressAndNoOtherZone(t *testing.T) {
	w := newWorld(t)
	path := w.file(spec{a: anyIn + anyOut, portA: `allowed_address_pairs: [10.8.0.9, 10.9.0.0/24, "fd08::9", "fd09::/64"]`})
	w.fwctl("apply -f %s", path)
	type connection struct {
		from *lab.VM
		lab.Packet
	}
	var connections []connection
	for _, text := range []string{"10.0.0.1", "10.8.0.9", "10.9.0.77", "fd00::1", "fd08::9", "fd09::77"} {
		own, peer := lab.Address{MAC: w.a.MAC, IP: netip.MustParseAddr(text)}, w.out.Address
		if own.IP.Is6() {
			peer = peer.V6()
		}
		connections = append(connections, connection{w.a, lab.Between(own, peer, policy.UDP, 40000, 53)}, connection{w.out, lab.Between(peer, own, policy.UDP, 40001, 53)})
	}
	connections = append(connections, connection{w.out, packet(w.out, w.a, policy.ICMP, 7, 0)}, connection{w.out, packet(w.out, w.a, policy.ICMPv6, 7, 0)},
		connection{w.out, packet(w.out, w.a, policy.SCTP, 7, 8)}, connection{w.out, packet(w.out, w.a, 47, 0, 0)})
	mark := "exec(set_field:0x81->ct_mark))"
	for _, source := range []string{"", "-f " + path} {
		w.AddFlows("cookie=7,priority=999,ip,actions=ct(commit,%s,%s,ct(commit,%[2]s,ct(commit,zone=9,%[2]s\n"+
			"cookie=7,priority=999,ipv6,actions=ct(commit,%[1]s,%[2]s,ct(commit,%[2]s,ct(commit,zone=9,%[2]s", w.zone("a"), mark)
		w.Settle()
		for _, c := range connections {
			c.from.Send(c.Packet)
		}
		lab.Until(t, "all are marked", func() bool { return len(w.Conntrack("mark=129")) == 3*len(connections) })
		w.Run("ovs-ofctl del-flows br-int cookie=7/-1")

		equal(t, "a dry run's entries", jsonOf[sweepReport](w.host, "sweep --dry-run --port a %s", source).Summary.Cleared, len(connections))
		equal(t, "entries of another port", jsonOf[sweepReport](w.host, "sweep --port b %s", source).Summary.Marked, 0)
		equal(t, "entries cleared in another zone", jsonOf[sweepReport](w.host, "sweep --zone 9 %s", source).Summary.Cleared, 0)
		equal(t, "ICMP entries cleared", jsonOf[sweepReport](w.host, "sweep --protocol icmp %s", source).Summary.Cleared, 2)
		summary := jsonOf[sweepReport](w.host, "sweep %s", source).Summary
		equal(t, "cleared", summary.Cleared, len(connections)-2)
		equal(t, "not judged", summary.Unknown, 2*len(connections))
		equal(t, "entries with only the other bit left", len(w.Conntrack(w.zone("a"), "mark=128")), len(connections))
		equal(t, "untouched entries", len(w.Conntrack("mark=129")), 2*len(connections))
	}
}

func TestSweepKeepsTCPStateAndCanKeepRunning(t *testing.T) {
	w := newWorld(t)
	w.apply(spec{a: in("tcp", 22)})
	ssh := w.open(w.out, w.a, tcp(w.out, w.a, 22))
	sweeper := w.Start(w.command("sweep --interval 200ms --output json")...)
	lab.Until(t, "the first pass is over", func() bool { return strings.Contains(sweeper.Stdout.String(), `"marked":0`) })
	w.mark(w.out, ssh, w.zone("a"), 1)
	lab.Until(t, "a later pass clears the mark", func() bool { return strings.Contains(sweeper.Stdout.String(), `"action":"cleared"`) })
	equal(t, "exit status", sweeper.Stop(syscall.SIGINT), 0)
	equal(t, "established entries", len(w.Conntrack("dport=22", "ESTABLISHED")), 1)
	w.passes(w.a, w.out, ssh.Reply()) // With no egress rule, only the old entry lets this out.
}

func TestSweepRescuesNeutronsDriver(t *testing.T) {
	h := newHost(t)
	node, peer := h.Plug("a", 1, "tag=5"), h.Plug("uplink", 100, "")
	server, client := h.PlugGuest("b", 2, "tag=5"), h.PlugGuest("client", 101, "tag=5")
	stock := h.StockDriver()
	// On the kernel the driver deletes the marked entries of fixed IPs, rightly marked or not. It
	// misses address pairs, so this test uses those.
	rules := func(a, b string) *policy.Policy {
		p := spec{a: anyOut + a, b: anyOut + b, portA: "allowed_address_pairs: [10.0.0.33]", portB: "allowed_address_pairs: [10.0.0.2]"}.policy(t)
		p.Ports[1].FixedIPs = p.Ports[1].FixedIPs[1:]
		p.Ports = append(p.Ports, policy.Port{Name: "client", MAC: client.MAC, Unfiltered: true})
		return p
	}
	changed := lab.Heard{ChangedRules: []string{"a", "b"}}
	stock.Restart(rules(ipipIn, in("tcp", 22)))
	inward := tagged(ipip(peer, node), 5).With(func(p *lab.Packet) { p.Destination = netip.MustParseAddr("10.0.0.33") })
	h.open(peer, node, inward)
	stream := client.Download(server, 22)

	stock.Update(rules("", ""), changed)
	h.drops(peer, node, inward)
	lab.Until(t, "both are marked", func() bool { return len(h.Conntrack("zone=5", "mark=1")) == 2 })
	stock.Update(rules(ipipIn, ""), changed)
	h.passes(peer, node, inward)
	h.drops(node, peer, inward.Reply())

	flows, received := h.Flows(), stream.Bytes()
	contains(t, h.fwctl("sweep --dry-run"), "would clear", "at the ports with these IDs: a\n")
	h.fails(3, `"port_ids": [`, h.command("sweep --dry-run --exit-code -o json"))
	h.drops(node, peer, inward.Reply())
	contains(t, h.fwctl("sweep"), "ipip 10.0.0.100 > 10.0.0.33", "no ingress flow allows it", "2 marked entries: 1 cleared, 1 kept")
	h.passes(node, peer, inward.Reply())
	contains(t, h.fwctl("sweep --dry-run --exit-code"), "0 would be cleared")
	time.Sleep(2 * time.Second) // For the server to try again.
	equal(t, "bytes of the revoked stream", stream.Bytes(), received)
	equal(t, "marked entries of the revoked stream", len(h.Conntrack("dport=22", "mark=1")), 1)
	h.sameFlows(flows)
	h.fails(2, "No such file", []string{"ls", h.StateDir()})
}

func TestTakeoverKeepsConnections(t *testing.T) {
	w := newWorld(t)
	node, peer := w.a, w.Plug("uplink", 35, "")
	w.NeutronStyle("a", node.Address, 5)
	w.AddFlows("cookie=9,table=91,actions=drop\ncookie=9,table=60,priority=4,in_port=77,actions=drop")
	outward := tcp(node, peer, 443)
	w.passes(node, peer, outward)
	w.passes(peer, node, tagged(outward.Reply(), 5))
	w.passes(node, peer, outward.Reply().Reply())
	tunnel := w.open(peer, node, tagged(ipip(peer, node), 5))
	in, out := peer.Stream(node, tunnel), node.Stream(peer, tunnel.Reply())

	path := w.file(spec{a: ipipIn + "{direction: egress, protocol: tcp}"})
	resync := 5 * time.Second
	if lab.OnKernel { // The daemon must be seen at rest, and a busy emulator takes ten seconds for a resync, and as long for a look.
		resync = 45 * time.Second
	}
	w.daemon("--resync %s -f %s", resync, path)
	w.converge(path)
	for _, stream := range []*lab.Stream{in, out} {
		sent, arrived := stream.Stop()
		equal(t, "packets that arrived", arrived, sent)
	}
	w.passes(peer, node, tagged(outward.Reply().Reply().Reply(), 5)) // The server speaks first.
	w.drops(peer, node, tagged(tcp(peer, node, 22), 5))
	w.passes(node, peer, tcp(node, peer, 80))
	equal(t, "new entries in the port's own zone", len(w.Conntrack("dport=80", w.zone("a"))), 1)
	flows := strings.Join(w.Flows(), "")
	contains(t, flows, "cookie=0x9, table=91", "cookie=0x9, table=60")
	equal(t, "the predecessor's flows remain", strings.Contains(flows, "NXM_NX_REG6[0..15]"), false)

	w.Run("ovs-appctl dpctl/flush-conntrack zone=5")
	lab.Until(t, "the old zone is no longer searched", func() bool { return !strings.Contains(strings.Join(w.Flows(), ""), "table=72, priority=110") })
}
