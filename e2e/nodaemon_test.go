package e2e

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/ovsfw/ovsfw/e2e/lab"
	"github.com/ovsfw/ovsfw/firewall/policy"
)

func TestTheFlowsAloneHoldBackAVMThatIsPluggedAnew(t *testing.T) {
	w := newWorld(t)
	w.b.Unplug()
	w.apply(spec{a: anyOut, b: anyOut})
	w.a.Unplug()
	w.a.Plug("tag=5 -- set Interface a ofport_request=77")
	w.b.Plug("tag=5")
	stranger, uplink := w.Plug("stranger", 7, "tag=5"), w.Plug("uplink", 8, "")

	for _, vm := range []*lab.VM{w.a, w.b} {
		w.drops(vm, w.out, udp(vm, w.out, 9).With(func(p *lab.Packet) { p.Source = ip("10.0.0.99") }))
	}
	w.drops(w.out, w.a, udp(w.out, w.a, 9))
	w.passes(stranger, w.out, udp(stranger, w.out, 9))
	w.passes(uplink, w.out, tagged(udp(uplink, w.out, 9), 5))
	contains(t, fmt.Sprint(w.status().Problems), "the switch lacks the firewall's flows for a, b")
}

func TestAVMThatIsPluggedAgainGetsNoUnicastFromTheUplinkBeforeItsFlows(t *testing.T) {
	w := newWorld(t)
	w.a.Unplug()
	w.apply(spec{b: anyOut})
	w.passes(w.b, w.out, udp(w.b, w.a, 9)) // It may have moved to another host.
	w.a.Plug("tag=5")
	w.drops(w.out, w.a, udp(w.out, w.a, 9))
}

func TestAPortThatIsMovedIntoAVLANReachesNoFilteredPortThere(t *testing.T) {
	w := newWorld(t)
	other, uplink := w.Plug("other", 7, "tag=6"), w.Plug("uplink", 8, "")
	w.apply(spec{a: anyOut, b: anyOut})
	w.passes(w.a, w.out, udp(w.a, w.out, 9)) // So that the switch has learned where it is.
	w.Run("ovs-vsctl --timeout=60 set Port other tag=5 -- set Port b tag=6")
	w.passes(w.b, uplink, udp(w.b, uplink, 9))
	w.drops(other, w.a, udp(other, w.a, 23))
	w.drops(uplink, w.b, tagged(udp(uplink, w.b, 23), 6))
}

func TestTheStandbyFiltersAVMWhateverMACItSendsFrom(t *testing.T) {
	i := newInstalled(t, spec{})
	i.units.StartHelpers()
	i.a.Unplug()
	i.a.Plug("tag=5 -- set Interface a ofport_request=77")
	// An allowed packet that arrives would prove nothing, as the switch may have flooded it.
	lab.Until(t, "the standby has filtered a", func() bool { return len(i.status().Problems) == 0 })
	i.passes(i.out, i.a, udp(i.out, i.a, 53))
	i.drops(i.a, i.out, udp(i.a, i.out, 9).With(func(p *lab.Packet) { p.From = i.free.MAC }))

	i.Run("ovs-ofctl del-flows br-int")
	i.awaitPassing(i.out, i.a, udp(i.out, i.a, 53))
	i.daemon("-f %s", i.path)
	i.awaitHealth(true, "")
}

func TestRulesAndBlocksEndWithoutADaemon(t *testing.T) {
	w := newWorld(t)
	end := time.Now().Add(8 * time.Second).UTC().Truncate(time.Second)
	until := func(action string, ports any) string {
		return fmt.Sprintf("{direction: ingress, action: %s, protocol: udp, ports: %v, expires: %q},", action, ports, end.Format(time.RFC3339))
	}
	w.apply(spec{a: until("allow", "48-63") + in("udp", 53) + until("drop", 80) + in("udp", 80), b: anyIn})
	w.fwctl("block %s --for 3s", w.b.IP)
	early := []lab.Token{w.out.Send(udp(w.out, w.a, 54)), w.out.Send(udp(w.out, w.a, 80))}
	if time.Until(end) > 2*time.Second { // Unless the machine is very slow.
		equal(t, "what arrives before the end", fmt.Sprint(w.a.Await(early[0]), w.a.Copies(early[1])), "true 0")
	}

	w.awaitPassing(w.out, w.b, udp(w.out, w.b, 9))
	w.awaitPassing(w.out, w.a, udp(w.out, w.a, 80))
	lab.Until(t, "the switch has ended them all", func() bool { return !strings.Contains(fmt.Sprint(w.Flows()), "note:") })
	w.drops(w.out, w.a, udp(w.out, w.a, 55))
	w.passes(w.out, w.a, udp(w.out, w.a, 53))
	equal(t, "problems", fmt.Sprint(w.status().Problems), "[]")
	contains(t, w.fwctl("explain --from %s --to a --protocol udp --port 54", w.out.IP), "drop: udp", "switch: agrees")
	contains(t, w.fwctl("block"), "nothing is blocked")
}

func TestABlockCutsAVMOffAtItsOwnAddress(t *testing.T) {
	w := newWorld(t)
	w.apply(spec{a: anyOut + anyIn, b: anyOut + anyIn})
	running := w.open(w.a, w.out, udp(w.a, w.out, 53))
	w.fwctl("block %s", w.a.IP)
	w.isCut(w.a, w.out, running)
	w.drops(w.out, w.a, tcp(w.out, w.a, 22))
	w.drops(w.b, w.a, tcp(w.b, w.a, 22))
	w.passes(w.a, w.out, udp6(w.a, w.out, 53))
	w.passes(w.b, w.out, udp(w.b, w.out, 53))
	contains(t, w.fwctl("explain --from a --to %s --protocol udp --port 53", w.out.IP), "the port's own address is blocked", "switch: agrees")
	w.fwctl("unblock %s", w.a.IP)
	w.goesOn(w.a, w.out, running)
}

func TestManyBlocksAtOnceWaitTheirTurn(t *testing.T) {
	w := newWorld(t)
	w.apply(spec{})
	var calls []*lab.Process
	for n := range 200 {
		calls = append(calls, w.Start(w.command("block 198.51.100.%d", n)...))
	}
	for _, call := range calls {
		if status := call.Wait(); status != 0 {
			t.Errorf("status %d: %s", status, call.Stderr.String())
		}
	}
	equal(t, "blocks", len(jsonOf[[]policy.Block](w.host, "block")), len(calls))
}

func TestAFullDiskLosesNothingAndStartsNoTrial(t *testing.T) {
	w := newWorld(t)
	w.mountSmallDisk()
	w.apply(spec{a: in("udp", "[53, 54]")})
	w.fwctl("block 192.0.2.1")
	filler := w.StateDir() + "/filler"
	equal(t, "the disk is full", os.WriteFile(filler, make([]byte, 2<<20), 0o600) != nil, true)

	before := w.Flows()
	w.fails(1, "nothing was changed", w.command("apply --confirm-within 1s -f %s", w.file(spec{})))
	w.sameFlows(before)
	w.fails(1, "no space left on device", w.command("apply -f %s", w.file(spec{a: in("udp", 53)})))
	w.fails(1, "the new flows are in", w.command("block 192.0.2.2"))
	w.RestartForwarder()
	w.fwctl("restore")
	w.passes(w.out, w.a, udp(w.out, w.a, 53))
	w.drops(w.out, w.a, udp(w.out, w.a, 54))
	contains(t, w.fwctl("block"), "192.0.2.1", "192.0.2.2")
	w.fails(1, "the state directory failed", w.command("status"))

	// A reboot loses what only memory held. The older policy would open port 54.
	w.Run("rm %s/br-int.ovsfw.json", w.Dir)
	w.RestartForwarder()
	w.fwctl("restore")
	w.drops(w.out, w.a, udp(w.out, w.a, 54))
	w.passes(w.out, w.Plug("free", 7, "tag=5"), packet(w.out, &lab.VM{Address: lab.Numbered(7)}, policy.UDP, 1, 1))
	w.fails(1, "could not be stored", w.command("status"))
	lab.Must(t, os.Remove(filler))
	w.apply(spec{a: in("udp", 53)})
	w.passes(w.out, w.a, udp(w.out, w.a, 53))
	contains(t, w.fwctl("block"), "192.0.2.1")
}

func TestConntrackLeavesAQuarterOfTheTableToTheNeighbours(t *testing.T) {
	h := &host{lab.NewSwitch(t), t} // Not in parallel, as the kernel's table has one size for all.
	a, b, out := h.Plug("a", 1, "tag=5"), h.Plug("b", 2, "tag=5"), h.Plug("out", 100, "tag=5")
	const size = 100
	if lab.OnKernel {
		const path = "/proc/sys/net/netfilter/nf_conntrack_max"
		usual := lab.OnThisMachine(t, "cat", path)
		lab.Must(t, os.WriteFile(path, fmt.Append(nil, size), 0o600))
		defer func() { lab.Must(t, os.WriteFile(path, []byte(usual), 0o600)) }()
	} else {
		h.Run("ovs-appctl dpctl/ct-set-maxconns %d", size)
	}
	flood := func(from *lab.VM) {
		for port := range uint16(2 * size) {
			from.Send(udp(from, out, 1000+port))
			time.Sleep(time.Millisecond)
		}
		h.passes(out, b, packet(out, b, 0, 0, 0).With(func(p *lab.Packet) { p.Ethertype = 0x0806 })) // The switch has read them.
		lab.Drain()
	}
	h.apply(spec{a: anyOut, b: anyOut})
	flood(a)
	h.open(b, out, udp(b, out, 53))
	status := h.status()
	equal(t, "a's connections and limit", fmt.Sprint(status.Ports[0].Connections, status.Ports[0].ConntrackLimit), "75 75")
	contains(t, fmt.Sprint(status.Healthy, status.Warnings), `true [port "a" is at its limit of 75 connections]`)

	if !lab.OnKernel { // The kernel makes room by dropping entries that have had no answer.
		flood(b)
		h.fails(1, "the host's conntrack table is full", h.command("status"))
	}
	equal(t, "a raised limit", h.apply(spec{portA: "conntrack_limit: 90"}).Ports[0].ConntrackLimit, 90)
}
