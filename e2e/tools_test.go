package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/ovsfw/ovsfw/e2e/lab"
	"github.com/ovsfw/ovsfw/firewall/report"
)

func (h *host) awaitDrop(port, reason string) {
	h.t.Helper()
	lab.Eventually(h.t, fmt.Sprintf("%s has one %s drop", port, reason), func() error {
		ports := jsonOf[report.Counters](h, "counters").Ports
		if !slices.ContainsFunc(ports, func(p report.PortCounter) bool { return p.Name == port && p.Drops[reason] == 1 }) {
			return fmt.Errorf("%+v", ports)
		}
		return nil
	})
}

func TestFailuresAreClearAndChangeNothing(t *testing.T) {
	w := newWorld(t)
	w.apply(spec{a: in("tcp", 22)})
	flows, good := w.Flows(), w.WriteFile("good.yaml", spec{}.String())
	bad := w.WriteFile("bad.yaml", "version: 1\nports:\n  - name: a\n    mac_addr: x\n    security_groups: [nope]\n")
	contains(t, w.fails(2, bad+":4:5: unknown key", w.command("apply -f %s", bad)), bad+":5:23: ")

	oneLine := func(words string, command []string) {
		t.Helper()
		equal(t, "lines about "+words, strings.Count(w.fails(1, words, command), "\n"), 1)
	}
	oneLine(`there is no bridge "br-nope"`, w.command("apply -f %s --bridge br-nope", good))
	oneLine("is Open vSwitch running", append([]string{"env", "OVS_RUNDIR=" + t.TempDir()}, w.command("apply -f %s", good)...))
	oneLine("ovs-ofctl is not on PATH", append([]string{"env", "PATH=/nowhere"}, w.command("apply -f %s", good)...))
	nobody := w.StartWith(func(c *exec.Cmd) {
		c.SysProcAttr.Credential, c.Stdin = &syscall.Credential{Uid: 65534, Gid: 65534}, strings.NewReader(spec{}.String())
	}, w.command("apply -f -")...)
	equal(t, "exit status without root", nobody.Wait(), 1)
	equal(t, "message", nobody.Stderr.String(), "fwctl: permission denied on "+w.Dir+"/db.sock; run as root\n")
	w.Run("ovs-vsctl set Bridge br-int protocols=OpenFlow14")
	oneLine("add Bridge br-int protocols", w.command("apply -f %s", good))
	w.sameFlows(flows)
}

func TestApplySendsOneOrderedBundleOrNothing(t *testing.T) {
	w := newWorld(t)
	w.AddFlows("cookie=9,table=0,priority=0,actions=NORMAL\ncookie=9,table=60,priority=2,tun_id=7,actions=drop\ncookie=9,table=90,actions=drop")
	foreign := w.Flows()
	w.AddFlows("cookie=9,table=82,priority=999,tun_id=7,actions=NORMAL")
	w.Run("ovs-appctl vlog/set vconn:file:dbg")
	w.Run("ovs-appctl vlog/disable-rate-limit vconn")
	received := func(word string) (lines []string) {
		log, err := os.ReadFile(w.Dir + "/ovs-vswitchd.log")
		lab.Must(t, err)
		return slices.DeleteFunc(strings.Split(string(log), "\n20"), func(entry string) bool {
			asksForRevalidation := strings.Contains(entry, "DEL_STRICT priority=26230,in_port=65280") // There is no such port.
			return asksForRevalidation || !strings.Contains(entry, "received: ") || !strings.Contains(entry, word)
		})
	}
	applied := w.apply(spec{a: in("tcp", 22)})
	changes := received("OFPT_FLOW_MOD")
	equal(t, "bundles", len(received("COMMIT_REQUEST")), 1)
	equal(t, "flow changes", len(changes), applied.Flows.Added+1+2) // One deletion, and each port's window.
	equal(t, "flow changes in the bundle", len(received("BUNDLE_ADD")), len(changes))
	firstMark := slices.IndexFunc(changes, func(change string) bool { return strings.Contains(change, "ct_mark=0x1/0x1") })
	for _, change := range changes[firstMark : len(changes)-1] {
		if !strings.Contains(strings.ToLower(change), "ct_mark") {
			t.Errorf("after the flows about marks comes %s", change)
		}
	}
	contains(t, changes[len(changes)-1], "DEL_STRICT")

	w.Run("rm -r %s", w.StateDir())
	w.apply(spec{a: "{Direction: INGRESS, ethertype: Both, protocol: '6', ports: [22-22]}"})
	equal(t, "flow changes after the same policy", len(received("OFPT_FLOW_MOD")), len(changes))

	w.drops(w.out, w.a, flooded(tcp(w.out, w.a, 23)))
	w.fwctl("remove")
	w.sameFlows(foreign)
	w.passes(w.out, w.a, flooded(tcp(w.out, w.a, 23)))
	equal(t, "records left in OVSDB", w.Run("ovs-vsctl br-get-external-id br-int"), "")
}

func TestRemoveRestoresForwardingOnABareBridge(t *testing.T) {
	w := newWorld(t)
	w.apply(spec{})
	w.fwctl("remove")
	w.passes(w.out, w.a, tcp(w.out, w.a, 22))
	w.fails(1, "no policy has been applied", w.command("status"))
}

func TestOtherOwnersCatchAllIsNoWayRound(t *testing.T) {
	w := newWorld(t)
	w.AddFlows("actions=NORMAL\npriority=40000,udp,tp_dst=9,actions=drop")
	w.apply(spec{a: in("udp", "9-10")})
	w.drops(w.out, w.a, udp(w.out, w.a, 11))
	w.drops(w.out, w.a, udp(w.out, w.a, 9))
	w.passes(w.out, w.a, udp(w.out, w.a, 10))
	w.AddFlows("priority=40000,udp,tp_dst=8,actions=NORMAL")
	w.fails(1, "forward packets before the firewall sees them", w.command("status"))
}

func TestPlanShowsWhatWouldBeCutAndOpened(t *testing.T) {
	w := newWorld(t)
	w.apply(spec{a: in("tcp", 22) + in("tcp", 80)})
	ssh := w.open(w.out, w.a, tcp(w.out, w.a, 22))
	w.open(w.out, w.a, tcp(w.out, w.a, 80))
	flows, path := w.Flows(), w.file(spec{a: in("tcp", 80) + in("tcp", 443), groupA: "members: [192.0.2.1]", portB: "port_security_enabled: false"})
	contains(t, w.fwctl("plan --flows -f %s", path), "- rule   a: ingress IPv4+IPv6 tcp 22", "+ rule   a: ingress IPv4+IPv6 tcp 443",
		"+ member a: 192.0.2.1", "+ port   b:", "cut 1 live connection", "10.0.0.100:40000 > 10.0.0.1:22", "UNFILTERED: b ", "\ndelete_strict ")
	plan := jsonOf[report.Plan](w.host, "plan -f %s", path)
	w.sameFlows(flows)
	w.passes(w.out, w.a, ssh)
	equal(t, "flows", jsonOf[report.Applied](w.host, "apply -f %s", path).Flows, plan.Flows)
}

func TestExplainConnectionsAndCounters(t *testing.T) {
	w := newWorld(t)
	rules := spec{a: "{direction: ingress, protocol: tcp, ports: 22, remote_group: b},", b: anyOut}
	w.apply(rules)
	ssh := w.open(w.b, w.a, tcp(w.b, w.a, 22))
	w.drops(w.out, w.a, tcp(w.out, w.a, 22))
	w.drops(w.b, w.a, tcp(w.out, w.a, 22))
	const rule = "ingress IPv4 tcp 22 from group b"
	contains(t, w.fwctl("explain --from b --to a --protocol tcp --port 22"), "allow: ", "sender b: allow", rule, "switch: agrees", "conntrack: tcp 10.0.0.2:40000")
	contains(t, w.fwctl("explain --from 10.0.0.100 --to a --protocol tcp --port 22"), "drop: ", "nearest rule, in group a: "+rule+" (wrong remote address)")
	contains(t, w.fwctl("connections a"), "tcp 10.0.0.2:40000 > 10.0.0.1:22", "group a allows "+rule, "1 connection")
	w.awaitDrop("a", "no_rule")
	w.awaitDrop("b", "spoofed")
	lab.Until(t, "the rule has counted its three packets", func() bool {
		return slices.ContainsFunc(jsonOf[report.Counters](w.host, "counters").Rules, func(r report.RuleCounter) bool { return r.Rule == rule && r.Packets == 3 })
	})

	w.Run("ovs-ofctl del-flows br-int table=181,tcp")
	contains(t, w.fwctl("explain --from b --to a --protocol tcp --port 22"), "DIFFERS: the switch's flows would drop it")
	w.fails(1, "drifted", w.command("status"))
	w.apply(spec{b: anyOut})
	w.drops(w.b, w.a, ssh)
	w.awaitDrop("a", "revoked")
}

func TestWatchLogsDropsAtABoundedRate(t *testing.T) {
	w := newWorld(t)
	path := w.file(spec{})
	daemon := w.daemon("-f %s", path)
	w.converge(path)
	flows := w.Flows()
	watcher := w.Start(w.command("watch a --rate 5")...)
	sent := 0
	lab.Until(t, "drops are logged", func() bool {
		sent++
		w.out.Send(tcp(w.out, w.b, 23))
		w.out.Send(tcp(w.out, w.a, 22))
		return strings.Contains(watcher.Stdout.String(), "a ingress no_rule: tcp 10.0.0.100:40000 > 10.0.0.1:22")
	})
	lab.Until(t, "spoofing is logged", func() bool {
		w.a.Send(tcp(w.b, w.out, 22))
		return strings.Contains(watcher.Stdout.String(), "a egress spoofed: tcp 10.0.0.2")
	})
	for range 10 {
		for range 50 {
			w.out.Send(tcp(w.out, w.a, 22))
		}
		lab.Drain()
	}
	equal(t, "exit status", watcher.Stop(syscall.SIGINT), 0)
	if log := watcher.Stdout.String(); strings.Count(log, "\n") > 250 || strings.Contains(log, "10.0.0.2:23") {
		t.Errorf("the log has too much:\n%s", log)
	}
	w.sameFlows(flows)
	equal(t, "the daemon took watching for drift", strings.Contains(daemon.Stderr.String(), "drifted"), false)
}
