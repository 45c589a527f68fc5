package main

import (
	"fmt"
	"net/netip"
	"os"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/ovsfw/ovsfw/e2e/lab"
	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/fixtures/policytest"
)

// statusMiB reads a size, such as VmRSS, of a running process.
func statusMiB(t lab.T, p *lab.Process, key string) float64 {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.Process.Pid))
	lab.Must(t, err)
	_, rest, _ := strings.Cut(string(status), key+":")
	size, err := strconv.ParseFloat(strings.Fields(rest)[0], 64)
	lab.Must(t, err)
	return size / 1024
}

// cpu is the time that a process and its ended children have used.
func cpu(t lab.T, p *lab.Process) (used time.Duration) {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", p.Process.Pid))
	lab.Must(t, err)
	for _, field := range strings.Fields(string(stat))[13:17] {
		ticks, _ := strconv.Atoi(field)
		used += time.Duration(ticks) * 10 * time.Millisecond
	}
	return used
}

// underTime runs fwctl to its end, and returns its time and its peak memory. The kernel's own
// count for a child starts from its parent's size, which is why GNU time stands between.
func underTime(s *lab.Switch, arguments ...string) (took time.Duration, mebibytes float64, stdout string) {
	report := s.Dir + "/peak"
	took = timed(func() {
		stdout = s.Feed("", append([]string{"/usr/bin/time", "-f%M", "-o", report, *fwctl}, arguments...)...)
	})
	size, err := strconv.ParseFloat(strings.TrimSpace(s.Run("cat %s", report)), 64)
	lab.Must(s.T, err)
	return took, size / 1024, stdout
}

func daemonCosts(t *lab.Program) {
	s, w := lab.NewSwitch(t), policytest.NewWorkload("k8s")
	vm, uplink := s.NewVM("p0", addressOf(w.Members[0])), s.Plug("uplink", 100, "-- clear Interface uplink external_ids")
	vm.Plug("tag=1")
	plug(s, w.Members[1:]...)
	daemon, prepare := startDriverDaemon(s)
	time.Sleep(time.Second)
	prepare(w.Policy())()
	var obeyed sample
	for range 30 {
		_, rule := w.AddRule()
		p := lab.Between(lab.Address{MAC: uplink.MAC, IP: netip.MustParseAddr("192.0.2.1")}, vm.Address, policy.TCP, 40000, rule.Ports[0].First)
		p.VLANs = []uint16{1}
		obeyed.add(untilPasses(t, uplink, vm, p, prepare(w.Policy())))
	}
	header("On k8s", "")
	row("From a new rule to the first packet that it admits, ms", obeyed)
	row("Resident after 30 edits, MiB", figure(statusMiB(t, daemon, "VmRSS")))
	row("Resident at the peak, MiB", figure(statusMiB(t, daemon, "VmHWM")))
	before := cpu(t, daemon)
	time.Sleep(time.Minute)
	row("CPU in an idle minute, with one full comparison, ms", (cpu(t, daemon) - before).Milliseconds())
	daemon.Stop(syscall.SIGTERM)

	path := writePolicy(s, w.Policy())
	text := s.Run("cat %s", path)
	daemon = s.Start(*fwctl, "daemon", "-f", path)
	time.Sleep(time.Second)
	commits := daemon.Commits()
	took := timed(func() {
		for n := range 1000 {
			s.WriteFile("policy.yaml", strings.Replace(text, "ports: 179", fmt.Sprint("ports: ", 20000+n), 1))
		}
	})
	time.Sleep(2 * time.Second)
	row(fmt.Sprintf("Bundles for 1,000 changes of the file in %s ms", figure(took.Seconds()*1000)), daemon.Commits()-commits)
}

func scale(t *lab.Program) {
	header("Ports, members, rules", "Flows", "Check, ms", "Cold apply, ms", "Apply of one rule, ms", "Peak memory, MiB")
	var first [4]float64
	for _, factor := range []int{1, 10} {
		t.Scope(func() {
			s, w := lab.NewSwitch(t), policytest.Scaled(factor)
			plug(s, w.Members...)
			var check, install, edit, memory sample
			for range 3 {
				s.Run("%s remove", *fwctl)
				path := writePolicy(s, w.Policy())
				check.add(timed(func() { s.Run("%s check -f %s", *fwctl, path) }))
				took, peak, _ := underTime(s, "apply", "-f", path)
				install.add(took)
				w.AddRule()
				took, editPeak, _ := underTime(s, "apply", "-f", writePolicy(s, w.Policy()))
				edit.add(took)
				memory = append(memory, max(peak, editPeak))
			}
			row(fmt.Sprintf("%d, %d, %d", 100*factor, 2000*factor, 1000*factor), flowCount(s), check, install, edit, memory)
			medians := [4]float64{check.median(), install.median(), edit.median(), memory.median()}
			if factor == 1 {
				first = medians
			} else {
				row("Ratio", "", figure(medians[0]/first[0]), figure(medians[1]/first[1]), figure(medians[2]/first[2]), figure(medians[3]/first[3]))
			}
		})
	}
}

// windows measures the moments in which the bridge is not yet right.
func windows(t *lab.Program) {
	header("Event", "Until allowed packets pass, ms", "Denied packets leaked, at one each 2 ms")
	scene := func(name, flags string, setUp func(*lab.Tunnel), fault func(*lab.Tunnel), mend func(*lab.Tunnel)) {
		t.Scope(func() {
			tunnel := lab.NewTunnel(lab.NewSwitch(t))
			setUp(tunnel)
			tunnel.Switch.Start(append([]string{*fwctl, "daemon", "-f", tunnel.Policy(0)}, strings.Fields(flags)...)...)
			var back, leaks sample
			for range 9 {
				time.Sleep(500 * time.Millisecond)
				fault(tunnel)
				denied := tunnel.Node.Flood(tunnel.Peer, lab.Between(tunnel.Node.Address, tunnel.Peer.Address, policy.UDP, 999, 23))
				back.add(untilPasses(t, tunnel.Node, tunnel.Peer, tunnel.Out, func() { mend(tunnel) }))
				time.Sleep(300 * time.Millisecond)
				denied.Halt()
				leaks = append(leaks, float64(denied.Arrived()))
			}
			row(name, back, leaks)
		})
	}
	nothing := func(*lab.Tunnel) {}
	insecure := func(t *lab.Tunnel) { t.Run("ovs-vsctl del-fail-mode br-int") }
	stop, start := func(t *lab.Tunnel) { t.Forwarder.Stop(syscall.SIGTERM) }, func(t *lab.Tunnel) { t.StartForwarder() }
	unplug, replug := func(t *lab.Tunnel) { t.Node.Unplug() }, func(t *lab.Tunnel) { t.Node.Plug("tag=49") }
	var units *lab.Units
	scene("ovs-vswitchd is killed and starts, with the package", "", func(t *lab.Tunnel) {
		insecure(t)
		units = t.Install(*fwctl)
	}, func(t *lab.Tunnel) { t.Forwarder.Stop(syscall.SIGKILL) }, func(*lab.Tunnel) { units.StartSwitch() })
	scene("ovs-vswitchd starts without it, with `fail_mode=secure`", "", nothing, stop, start)
	scene("The same with no fail mode", "", insecure, stop, start)
	scene("The same with `flow-restore-wait`", "--end-restore-wait", insecure, func(t *lab.Tunnel) {
		stop(t)
		t.Run("ovs-vsctl --no-wait set Open_vSwitch . other_config:flow-restore-wait=true")
	}, start)
	scene("A VM of the policy is plugged", "", nothing, unplug, replug)

	t.Scope(func() {
		tunnel := lab.NewTunnel(lab.NewSwitch(t))
		daemon := tunnel.Switch.Start(*fwctl, "daemon", "-f", tunnel.Policy(0))
		var repair sample
		for range 9 {
			time.Sleep(500 * time.Millisecond)
			commits := daemon.Commits()
			repair.add(timed(func() {
				tunnel.Run("ovs-ofctl --no-names del-flows br-int")
				lab.Until(t, "the flows are back", func() bool { return daemon.Commits() > commits })
			}))
		}
		row("All flows are deleted, until they are back", repair, "")
	})
}
