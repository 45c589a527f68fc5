package main

import (
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"strings"
	"time"

	"github.com/ovsfw/ovsfw/e2e/lab"
	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/fixtures/policytest"
)

// fleetPush has three real hosts, each of which carries the whole of the typical workload: its 50
// ports are plugged into all three. So one rule gives each as much work as it would alone.
func fleetPush(t *lab.Program) {
	f, w := lab.NewFleet(t), policytest.NewWorkload("typical")
	var vms, outsiders []*lab.VM
	for range 3 {
		h := f.AddHost()
		h.Run("ovs-vsctl del-port uplink%d", len(f.Hosts)) // The three copies of a VM must not meet.
		vm := h.NewVM("p0", addressOf(w.Members[0]))
		vm.Plug("tag=1")
		plug(h.Switch, w.Members[1:]...)
		vms, outsiders = append(vms, vm), append(outsiders, h.Plug("outside", 100, "tag=1"))
		h.Start(*fwctl, "daemon", "--etcd", f.URLs(), "--host-id", h.Name)
	}
	prepare := func() (push func()) {
		path := writePolicy(f.Hosts[0].Switch, w.Policy())
		return func() { f.Run("%s fleet push --wait -f %s --etcd %s", *fwctl, path, f.URLs()) }
	}
	lab.Until(t, "all hosts are live", func() bool {
		stdout, _, _ := f.Try("", *fwctl, "fleet", "status", "--etcd", f.URLs())
		return strings.Contains(stdout, ": 3 hosts")
	})
	prepare()()
	var obeyed, returned sample
	for range 20 {
		_, rule := w.AddRule()
		push := prepare()
		var streams []*lab.Stream
		for n, vm := range vms {
			from := lab.Address{MAC: outsiders[n].MAC, IP: netip.MustParseAddr("192.0.2.1")}
			streams = append(streams, outsiders[n].Flood(vm, lab.Between(from, vm.Address, policy.TCP, 40000, rule.Ports[0].First)))
		}
		time.Sleep(300 * time.Millisecond)
		start := time.Now()
		returned.add(timed(push))
		obeyed.add(lastArrival(t, streams, start))
	}
	header("Three hosts with the typical workload, and three members of etcd", "ms")
	row("From the start of `fleet push` to the first packet on the last host", obeyed)
	row("Until `fleet push --wait` returns", returned)
}

func lastArrival(t lab.T, streams []*lab.Stream, start time.Time) (longest time.Duration) {
	for _, stream := range streams {
		lab.Until(t, "the packet passes", func() bool { return !stream.FirstArrival().IsZero() })
		stream.Halt()
		if stream.FirstArrival().Before(start) {
			t.Fatalf("the packet passed before the push")
		}
		longest = max(longest, stream.FirstArrival().Sub(start))
	}
	return longest
}

// fleetScale has simulated hosts follow a real cluster.
func fleetScale(t *lab.Program) {
	simulator := lab.TempDir(t) + "/fleetsim"
	if output, err := exec.Command("go", "build", "-buildvcs=false", "-o", simulator, "./e2e/bench/fleetsim").CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	header("Hosts", "Event", "Until all enforce it, ms", "CPU of a host, ms", "CPU of etcd, ms", "Writes to etcd", "Sent to a host, KiB")
	for _, hosts := range []int{100, 500} {
		t.Scope(func() {
			dir, err := os.MkdirTemp("/dev/shm", "ovsfw-") // Real hosts would not wait for one disk, nor share it with etcd.
			lab.Must(t, err)
			t.Cleanup(func() { _ = os.RemoveAll(dir) })
			f := lab.NewFleet(t)
			fmt.Print(f.Run("%s -etcd %s -hosts %d -dir %s", simulator, f.URLs(), hosts, dir))
		})
	}
}
