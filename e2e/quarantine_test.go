package e2e

import (
	"fmt"
	"net/netip"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/ovsfw/ovsfw/e2e/lab"
	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/firewall/report"
)

func TestConntrackKeepsOnlyTheAdminsConnectionsInAQuarantine(t *testing.T) {
	w := newWorld(t)
	admin := w.out
	open := spec{a: in("tcp", 22) + in("udp", 53) + anyOut, b: anyIn + anyOut, portA: "serves: [dhcp]"}
	w.apply(open)
	ssh := w.open(admin, w.a, tcp(admin, w.a, 22))
	neighbours := w.open(w.b, w.a, tcp(w.b, w.a, 22))
	toAdmin := w.open(w.a, admin, tcp(w.a, admin, 4444))
	toNeighbour := w.open(w.a, w.b, udp(w.a, w.b, 9))
	stream := admin.Stream(w.a, w.open(admin, w.a, udp(admin, w.a, 53)))

	contains(t, w.fwctl("quarantine a --allow-from %s", admin.IP), "a is in quarantine, but for connections from 10.0.0.100")
	w.apply(open)
	sent, arrived := stream.Stop()
	equal(t, "packets of the admin's that arrived meanwhile", arrived, sent)
	w.passes(admin, w.a, ssh)
	w.passes(w.a, admin, ssh.Reply())
	w.open(admin, w.a, packet(admin, w.a, policy.TCP, 40001, 22))
	w.drops(admin, w.a, tcp(admin, w.a, 23))
	w.drops(admin, w.a, udp6(admin, w.a, 53))
	w.drops(w.b, w.a, neighbours)
	w.drops(w.a, w.b, neighbours.Reply())
	w.drops(w.a, w.b, toNeighbour)
	w.drops(w.a, admin, toAdmin)
	w.drops(admin, w.a, toAdmin.Reply())
	w.drops(w.a, admin, udp(w.a, admin, 4445))
	w.drops(w.a, w.b, udp(w.a, w.b, 68))
	request := packet(w.a, w.b, policy.UDP, 68, 67)
	w.drops(w.a, w.b, request)
	w.passes(w.a, admin, flooded(request).With(func(p *lab.Packet) { p.Destination = ip("255.255.255.255") }))
	w.passes(admin, w.b, udp(admin, w.b, 9))

	status := w.status()
	equal(t, "the status", fmt.Sprint(status.Healthy, status.Ports[0].Quarantined, status.Ports[1].Quarantined, status.Ports[0].Reason),
		"true true falsein quarantine, but for connections from 10.0.0.100")
	contains(t, w.fwctl("explain --from a --to %s --port 4444", admin.IP), "sender a: drop: the port is in quarantine", "switch: agrees")
	lab.Eventually(t, "the drops are counted", func() error {
		if drops := jsonOf[report.Counters](w.host, "counters a").Ports[0].Drops; drops["quarantined"] < 8 || drops["no_rule"] != 1 {
			return fmt.Errorf("%v", drops)
		}
		return nil
	})

	contains(t, w.fwctl("release %s", w.a.MAC), "is released")
	w.passes(w.a, admin, toAdmin)
	w.passes(w.b, w.a, neighbours)
}

func TestAQuarantineStopsFloodsAndSparesARealGuestsARP(t *testing.T) {
	h := newHost(t)
	a, b, admin := h.PlugGuest("a", 1, "tag=5"), h.PlugGuest("b", 2, "tag=5"), h.PlugGuest("out", 100, "tag=5")
	for _, guest := range []*lab.Guest{a, admin} {
		guest.Sysctl("ipv6/conf/eth0/accept_dad", "0")
		guest.Sysctl("ipv6/conf/eth0/disable_ipv6", "0")
		guest.Run("ip address add %s/64 dev eth0", guest.IPv6)
	}
	everyone := ip("10.0.255.255")
	for _, flood := range []string{"filter", "pass"} {
		h.apply(spec{a: anyIn + anyOut, b: anyIn + anyOut, top: "flood: " + flood})
		h.fwctl("quarantine a --allow-from %s,%s", admin.IP, admin.IPv6)
		for _, guest := range []*lab.Guest{a, b, admin} {
			guest.Run("ip neighbour flush dev eth0")
		}
		equal(t, flood+": the admin is answered", admin.Echoes(a, a.IP, 53, 10, true), true)
		admin.Run("ping -c 1 -w 30 %s", a.IPv6)
		equal(t, flood+": a neighbour's broadcast", b.Echoes(a, everyone, 53, 10, false), false)
		equal(t, flood+": a broadcast to the others", admin.Echoes(b, everyone, 53, 10, true), true)
		h.fwctl("quarantine a")
		equal(t, flood+": the admin is answered in a whole quarantine", admin.Echoes(a, a.IP, 53, 10, false), false)
		equal(t, flood+": problems", fmt.Sprint(h.status().Problems), "[]")
		h.fwctl("release a")
		b.Run("ip neighbour flush dev eth0")
		equal(t, flood+": a broadcast after the release", b.Echoes(a, everyone, 53, 10, true), true)
	}
}

func TestAQuarantineHoldsThroughEditsRestartsAndForAnOpenVM(t *testing.T) {
	open := spec{a: anyIn + anyOut, portA: "mode: audit"}
	w, daemon, path := running(t, open, "")
	w.fails(1, `no port called "c"`, w.command("quarantine c"))
	w.fails(1, "can only be cut off whole", w.command("quarantine out --allow-from 10.0.0.2"))
	w.fails(2, "has bits after its length", w.command("quarantine a --allow-from 10.0.0.2/8"))
	w.fails(1, "is not in quarantine", w.command("release a"))
	w.fwctl("quarantine %s", w.a.IP)
	contains(t, daemon.Stderr.String(), "msg=quarantined port=a")
	w.fwctl("unblock --all")
	w.file(strings.Replace(open.String(), "name: a, interface", "name: renamed, interface", 1))
	w.fwctl("reload")
	daemon.Stop(syscall.SIGKILL)
	w.RestartForwarder()
	w.daemon("-f %s", path)
	w.awaitSettled()
	w.drops(w.out, w.a, udp(w.out, w.a, 9))
	w.drops(w.a, w.out, udp(w.a, w.out, 9))
	equal(t, "the list", fmt.Sprint(jsonOf[[]report.Quarantine](w.host, "quarantine")), fmt.Sprint([]report.Quarantine{{Port: "renamed", AllowFrom: []netip.Prefix{}}}))
	contains(t, w.fwctl("block"), "nothing is blocked")

	w.fwctl("release renamed")
	w.fwctl("quarantine out")
	w.file(open)
	w.fwctl("reload")
	w.awaitSettled()
	w.drops(w.out, w.a, udp(w.out, w.a, 10))
	w.drops(w.a, w.out, udp(w.a, w.out, 10))
	equal(t, "the open VM", w.port("out").State+" "+w.port("out").Reason, "closed in quarantine")
	contains(t, w.fwctl("explain --from %s --to a --port 9", w.out.IP), "a VM that the policy does not name is in quarantine")
	w.fwctl("quarantine out --for 100ms")
	lab.Until(t, "the quarantine has ended", func() bool { return w.port("out").State == "unfiltered" })
	w.awaitSettled()
	w.passes(w.out, w.a, udp(w.out, w.a, 11))
}

func TestTheSwitchEndsAQuarantineWithoutADaemon(t *testing.T) {
	w := newWorld(t)
	w.apply(spec{a: anyOut})
	w.fwctl("quarantine a --allow-from %s --for 1h", w.out.IP)
	w.drops(w.a, w.out, udp(w.a, w.out, 9))
	w.fails(1, "a VM is in quarantine", w.command("step-aside"))
	w.fwctl("quarantine a --allow-from %s --for 1s", w.out.IP)
	lab.Until(t, "the VM can send again", func() bool {
		token := w.a.Send(udp(w.a, w.out, 9))
		lab.Drain()
		return w.out.Copies(token) > 0
	})

	w.fwctl("quarantine out --for 1s")
	time.Sleep(time.Second)
	w.apply(spec{a: anyOut}) // Its flows were those of a closed port, and yet the policy does not leave it out.
	w.passes(w.a, w.out, udp(w.a, w.out, 10))
}

func TestFleetQuarantineFollowsTheVMAndOneHostNeedsNoEtcd(t *testing.T) {
	f := newFarm(t)
	f.says(2, f.admin("quarantine fa:16:3e:00:00:55"), "on its host, without --etcd")
	f.says(0, f.admin("quarantine a --allow-from %s", f.c.IP), "the fleet: a is in quarantine")
	f.await(false, f.b, f.a, udp(f.b, f.a, 53))
	f.says(0, f.admin("quarantine"), "a     10.0.0.3    no end  the fleet")
	f.awaitWarning(`port "a" is in quarantine`)
	f.hv[0].fails(1, "release it with --etcd", f.hv[0].command("release a"))
	f.hv[1].fails(1, "not plugged on this host", f.hv[1].command("quarantine a"))

	f.a.Unplug()
	moved := f.hv[1].Plug("a", 1, "tag=5")
	f.push(fleetPolicy{open: 100}, "--wait")
	f.await(true, f.c, moved, udp(f.c, moved, 100))
	f.hv[1].drops(f.b, moved, udp(f.b, moved, 100))
	f.hv[1].drops(moved, f.c, udp(moved, f.c, 100))
	f.says(0, f.admin("release a"), "released")
	f.await(true, f.b, moved, udp(f.b, moved, 100))
	f.says(2, f.admin("release a"), "no quarantine")

	open := f.hv[2].Plug("open", 9, "tag=5")
	f.await(true, f.c, open, udp(f.c, open, 9))
	f.hv[2].fwctl("quarantine open")
	f.await(false, f.c, open, udp(f.c, open, 9))
	f.push(fleetPolicy{open: 100, rules: in("tcp", 1)}, "--wait")
	f.hv[2].fwctl("release open")
	f.await(true, f.c, open, udp(f.c, open, 9))

	f.StopEtcd()
	f.hv[1].fwctl("quarantine a")
	f.await(false, f.b, moved, udp(f.b, moved, 100))
	f.StartEtcd()
	f.pushWhenPossible(fleetPolicy{open: 101})
	f.awaitStates(allOK)
	f.hv[1].drops(f.b, moved, udp(f.b, moved, 101))
}
