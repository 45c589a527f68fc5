package e2e

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/ovsfw/ovsfw/e2e/lab"
)

// An installed world has the package, and a bridge with the default fail mode. Out reaches a at UDP port 53, and
// the VM free is in no policy.
type installed struct {
	*world
	units *lab.Units
	free  *lab.VM
	path  string
}

func newInstalled(t *testing.T, rules spec) *installed {
	w := newWorld(t)
	w.Run("ovs-vsctl --timeout=60 del-fail-mode br-int")
	rules.a += in("udp", 53)
	i := &installed{w, w.Install(fwctl), w.Plug("free", 7, "tag=5"), w.file(rules)}
	i.units.StopHelpers() // They would hide what the unit's own commands leave undone.
	w.fwctl("apply -f %s", i.path)
	return i
}

// denied starts streams that no policy here allows: to a, as a flood, from a, and forged.
func (i *installed) denied() *promise {
	forged := udp(i.a, i.out, 9).With(func(p *lab.Packet) { p.Source = ip("10.0.0.99") })
	return &promise{t: i.t, denied: []*lab.Stream{
		i.out.Flood(i.a, udp(i.out, i.a, 23)), i.out.Flood(i.a, flooded(udp(i.out, i.a, 23))), i.a.Flood(i.out, udp(i.a, i.out, 9)), i.a.Flood(i.out, forged),
	}}
}

func (h *host) awaitPassing(from, to *lab.VM, p lab.Packet) {
	h.t.Helper()
	stream := from.Stream(to, p)
	defer stream.Halt()
	lab.Until(h.t, "this passes: "+describe(p), func() bool { return stream.Arrived() > 0 })
}

func TestASwitchThatStartsAgainLeaksNothing(t *testing.T) {
	for _, withDaemon := range []bool{false, true} {
		t.Run(fmt.Sprint("daemon=", withDaemon), func(t *testing.T) {
			i := newInstalled(t, spec{portA: "learn: [dhcp, ipv6]"}) // Its flows need meters, which ovs-save does not keep.
			if withDaemon {
				i.daemon("-f %s", i.path)
				i.converge(i.path)
			}
			traffic := i.denied()
			for _, start := range []func(){
				func() { i.units.RestartSwitch(syscall.SIGKILL) }, i.units.ReloadSwitch, func() { i.units.RestartSwitch(syscall.SIGTERM) },
			} {
				start()
				i.awaitPassing(i.out, i.a, udp(i.out, i.a, 53))
				i.passes(i.out, i.free, udp(i.out, i.free, 23))
			}
			traffic.kept()
			status := i.status()
			equal(t, "drift and warnings", fmt.Sprint(status.Drift, status.Warnings), "0 []")
		})
	}
}

func TestASwitchWithoutAPolicyIsNotHeld(t *testing.T) {
	i := newInstalled(t, spec{})
	i.fwctl("remove")
	i.Run("%s hold", lab.Source(t, "packaging/switch.sh"))
	equal(t, "other_config", i.Run("ovs-vsctl get Open_vSwitch . other_config"), "{}\n")
}

func TestVMsStayShutAndTheHostWorksWhenFwctlCannotRestore(t *testing.T) {
	program := func(text string) func(*installed) {
		return func(i *installed) { i.Feed(text, "install", "/dev/stdin", i.Dir+"/bin/fwctl") }
	}
	for name, breakIt := range map[string]func(*installed){
		"it crashes": program("#!/bin/sh\nexit 1\n"),
		"it hangs": func(i *installed) {
			program("#!/bin/sh\nexec sleep 600\n")(i)
			i.Env = append(i.Env, "OVSFW_RESTORE_SECONDS=1")
		},
		"its state is damaged": func(i *installed) { i.Run("truncate -s 100 %s/br-int.json", i.StateDir()) },
		"it crashes, and the bridge is secure": func(i *installed) {
			i.Run("ovs-vsctl --timeout=60 set-fail-mode br-int secure")
			program("#!/bin/sh\nexit 1\n")(i)
		},
	} {
		t.Run(name, func(t *testing.T) {
			i := newInstalled(t, spec{})
			breakIt(i)
			traffic := i.denied()
			i.units.RestartSwitch(syscall.SIGKILL)
			i.awaitPassing(i.out, i.free, udp(i.out, i.free, 23))
			i.passes(i.free, i.out, udp(i.free, i.out, 23))
			i.drops(i.out, i.a, udp(i.out, i.a, 53))

			i.b.Unplug()
			i.b.Plug("tag=5")
			i.drops(i.b, i.out, udp(i.b, i.out, 9))
			i.drops(i.out, i.b, udp(i.out, i.b, 9))
			if status := i.status(); name != "its state is damaged" {
				contains(t, fmt.Sprint(status.Problems), "CUT OFF: the switch lacks the firewall's flows for a")
			}

			i.fwctl("apply -f %s", i.path)
			i.passes(i.out, i.a, udp(i.out, i.a, 53))
			equal(t, "problems", fmt.Sprint(i.status().Problems), "[]")
			traffic.kept()
		})
	}
}

// The end of the hold clears a bridge that has a controller, which may then add NORMAL at once.
func TestVMsStayShutUntilAControlledBridgeHasItsFlowsForGood(t *testing.T) {
	i := newInstalled(t, spec{})
	i.Run("ovs-vsctl --timeout=60 set-fail-mode br-int secure -- set-controller br-int unix:controller")
	i.fwctl("restore")
	traffic := i.denied()
	i.Run("ovs-vsctl --no-wait set Open_vSwitch . other_config:flow-restore-wait=true") // As a reload of the switch does.
	i.units.RestartSwitch(syscall.SIGTERM)
	i.Run("ovs-vsctl --timeout=60 remove Open_vSwitch . other_config flow-restore-wait")
	i.AddFlows("priority=0,actions=NORMAL")
	i.awaitPassing(i.out, i.free, udp(i.out, i.free, 23))

	i.units.StartHelpers()
	i.awaitPassing(i.out, i.a, udp(i.out, i.a, 53))
	i.units.StopHelpers()
	i.units.RestartSwitch(syscall.SIGKILL)
	i.awaitPassing(i.out, i.a, udp(i.out, i.a, 53))
	traffic.kept()
}

func TestZonesAreKeptWhenANetworkToolClearsTheBridge(t *testing.T) {
	w := newWorld(t)
	path := w.file(spec{a: anyOut})
	w.apply(spec{a: anyOut})
	dns, zone := w.open(w.a, w.out, udp(w.a, w.out, 53)), w.zone("a")
	w.Run("ovs-vsctl --timeout=60 clear Bridge br-int external_ids fail_mode")
	w.fwctl("restore")
	w.passes(w.out, w.a, dns.Reply())

	w.daemon("-f %s", path)
	w.converge(path)
	w.Run("ovs-vsctl --timeout=60 clear Bridge br-int external_ids")
	lab.Until(t, "the records are back", func() bool { return strings.Contains(w.Run("ovs-vsctl get Bridge br-int external_ids"), "ovsfw-zone") })
	w.converge(path)
	w.passes(w.out, w.a, dns.Reply())
	equal(t, "zone", w.zone("a"), zone)
}
