package e2e

// One port's fault closes that port alone, and a fault of the host stops no enforcement.

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/ovsfw/ovsfw/e2e/lab"
	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/fixtures/policytest"
)

func TestAPortThatAsksTooMuchIsClosedAloneAlsoAfterARestart(t *testing.T) {
	w := newWorld(t)
	w.b.Unplug()
	p := spec{a: in("udp", 53), b: in("udp", 53)}.policy(t)
	p.SecurityGroups[1].Rules = append(p.SecurityGroups[1].Rules, policytest.OddPorts(550))
	w.daemon("-f %s", w.file(p))
	w.awaitHealth(true, "will be closed once it is plugged")
	w.b.Plug("tag=5")
	w.awaitHealth(false, `port "b"`)

	w.RestartForwarder()
	lab.Until(t, "the flows are back", func() bool {
		status := w.status()
		return status.Flows > 0 && status.Drift == 0 && status.Daemon.Settled
	})
	equal(t, "b", w.port("b").State, "closed")
	w.passes(w.out, w.a, udp(w.out, w.a, 53))
	w.drops(w.out, w.a, udp(w.out, w.a, 54))
	w.drops(w.out, w.b, udp(w.out, w.b, 53))
}

// The ports have one name and one MAC, so each would start from the same zone.
func TestAppliesAtOnceNeverShareAZone(t *testing.T) {
	first := newHost(t)
	hosts := []*host{first}
	for n := range 3 {
		hosts = append(hosts, &host{first.AddBridge(fmt.Sprint("br-", n)), t})
	}
	for n, h := range hosts {
		h.Plug(fmt.Sprint("vm", n), 1, "tag=5")
	}
	for range 5 {
		var running []*lab.Process
		lab.Must(t, first.Database.Process.Signal(syscall.SIGSTOP)) // This lines the commands up.
		for n, h := range hosts {
			running = append(running, h.Start(h.command("apply -f %s", h.file(strings.Replace(spec{}.String(), "interface: a", fmt.Sprint("interface: vm", n), 1)))...))
		}
		lab.Must(t, first.Database.Process.Signal(syscall.SIGCONT))
		zones := map[string]bool{}
		for n, h := range hosts {
			equal(t, "exit status "+running[n].Stderr.String(), running[n].Wait(), 0)
			zones[h.zone("a")] = true
		}
		equal(t, "distinct zones", len(zones), len(hosts))
		for _, h := range hosts {
			h.fwctl("remove")
		}
	}
}

func TestDaemonEnforcesWithoutAFreeInode(t *testing.T) {
	w := newWorld(t)
	w.mountDisk("nr_inodes=2")
	filler := w.StateDir() + "/filler"
	lab.Must(t, os.WriteFile(filler, nil, 0o600))
	path := w.file(spec{a: in("udp", 53)})
	w.daemon("-f %s", path)
	w.converge(path)
	w.awaitHealth(false, "no space left")
	w.passes(w.out, w.a, udp(w.out, w.a, 53))
	w.drops(w.out, w.a, udp(w.out, w.a, 54))

	lab.Must(t, syscall.Mount("", w.StateDir(), "", syscall.MS_REMOUNT, "nr_inodes=100"))
	w.awaitHealth(true, "")
}

func TestAPairsMACIsDeliveredToAllHoldersWithinTheLimit(t *testing.T) {
	const limit = 325
	w := newWorld(t)
	virtual := lab.Address{MAC: policy.MAC{0, 0, 0x5e, 0, 1, 0x33}, IP: ip("10.0.0.250")}
	holder := fmt.Sprintf("allowed_address_pairs: [{ip_address: %s, mac_address: %q}]", virtual.IP, virtual.MAC)
	text, plug := spec{a: in("udp", 53), b: in("udp", 53), portA: holder, portB: holder}.String(), "ovs-vsctl --timeout=60"
	holders := func(from, to int) (lines string) {
		for n := from; n < to; n++ {
			lines += fmt.Sprintf("  - {name: h%d, interface: h%[1]d, mac_address: \"02:00:00:00:%02x:%02x\", fixed_ips: [10.1.%[2]d.%[3]d], security_groups: [a], %s}\n", n, n/200, n%200+1, holder)
			plug += fmt.Sprintf(" -- add-port br-int h%d tag=5 -- set Interface h%[1]d type=dummy", n)
		}
		return lines
	}
	text += holders(2, limit)
	oneMore := holders(limit, limit+1)
	w.Run("%s", plug)
	w.b.Unplug()
	w.b.Plug("tag=5") // Now it has the last number.
	w.apply(text)
	token := w.passes(w.out, w.a, lab.Between(w.out.Address, virtual, policy.UDP, 40000, 53))
	equal(t, "the last holder has it", w.b.Await(token), true)
	w.fails(2, virtual.MAC.String(), w.command("apply -f %s", w.file(text+oneMore)))
}

// docs/limits.md states this edge.
func TestConntrackLimitCountsFromWhenItIsSet(t *testing.T) {
	w := newWorld(t)
	w.apply(spec{a: anyOut})
	send := func(first, count uint16) {
		for port := range count {
			w.a.Send(udp(w.a, w.out, first+port))
			lab.Drain()
		}
	}
	send(100, 4)
	w.apply(spec{a: anyOut, top: "conntrack_limit: 3"})
	contains(t, w.fwctl("status"), "4/3")
	send(200, 10)
	if got := w.port("a").Connections; got < 4 || got > 4+3 {
		t.Errorf("the port has %d connections, want its 4 and at most 3 more", got)
	}
}

// From Open vSwitch 3.3 on, one limit in the database locks the commands for all zones.
func TestConntrackLimitHoldsBesideOneInTheDatabase(t *testing.T) {
	w := newWorld(t)
	if strings.Contains(w.Run("ovsdb-client list-columns CT_Zone"), "\nlimit ") {
		datapath := strings.TrimSpace(w.Run("ovs-vsctl get Bridge br-int datapath_type"))
		w.Run("ovs-vsctl -- --id=@d create Datapath datapath_version=0 -- set Open_vSwitch . datapaths:%s=@d", datapath)
		w.Run("ovs-vsctl set-zone-limit %s 7 100", datapath)
	}
	send := func(first uint16) int {
		for port := range uint16(6) {
			w.a.Send(udp(w.a, w.out, first+port))
			lab.Drain()
		}
		return w.port("a").Connections
	}
	w.apply(spec{a: anyOut, top: "conntrack_limit: 3"})
	equal(t, "connections under the limit", send(100), 3)
	w.apply(spec{a: anyOut, top: "conntrack_limit: 4"})
	equal(t, "connections under a higher one", send(200), 4)
	w.apply(spec{a: anyOut})
	equal(t, "connections without one", send(300), 10)
}
