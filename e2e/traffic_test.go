package e2e

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/ovsfw/ovsfw/e2e/lab"
	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/firewall/report"
)

func TestConntrackFeedsTopAndConnections(t *testing.T) {
	w := newWorld(t)
	if lab.OnKernel {
		w.Sysctl("netfilter/nf_conntrack_acct", "1")
		w.Sysctl("netfilter/nf_conntrack_timestamp", "1")
	}
	w.apply(spec{a: in("tcp", 22) + in("udp", 53) + "{direction: ingress, action: drop, protocol: udp, ports: 161},", b: anyOut})
	for port := range uint16(3) {
		w.open(w.out, w.a, packet(w.out, w.a, policy.TCP, 40000+port, 22))
	}
	w.open(w.b, w.a, udp(w.b, w.a, 53))
	w.passes(w.b, w.a, tcp(w.b, w.a, 22))

	var rows []string
	for _, c := range jsonOf[struct{ Connections []report.Connection }](w.host, "connections a").Connections {
		rows = append(rows, fmt.Sprint(c.Source, " ", c.State, " ", c.Expires > 0, c.Age != nil && *c.Age < 600, c.Bytes > 0))
	}
	answered := map[bool]string{true: "replied"}[lab.OnKernel]
	counted := fmt.Sprint(" true ", lab.OnKernel, lab.OnKernel)
	equal(t, "connections", strings.Join(slices.Compact(rows), "; "), "10.0.0.100 established"+counted+"; 10.0.0.2 syn_sent"+counted+"; 10.0.0.2 "+answered+counted)

	hammer := w.out.Stream(w.a, from("203.0.113.66", udp(w.out, w.a, 161)))
	top := jsonOf[report.Top](w.host, "top a --interval 2s")
	hammer.Halt()
	describe := func(talks []report.Talk) (text string) {
		for _, talk := range talks {
			equal(t, "bytes are counted", talk.Bytes > 0, lab.OnKernel && talk.Connections > 0)
			text += fmt.Sprintln(talk.Port, talk.Direction, talk.Peer, talk.PeerPort, talk.Service, talk.Connections, talk.Dropped > 4, talk.Verdict, talk.Reason)
		}
		return strings.ReplaceAll(text, "invalid IP ", "")
	}
	equal(t, "peers", describe(top.Peers), `a ingress 203.0.113.66   0 true drop group a drops ingress IPv4+IPv6 udp 161
a ingress 10.0.0.100   3 false allow group a allows ingress IPv4+IPv6 tcp 22
a ingress 10.0.0.2 b  2 false allow group a allows ingress IPv4+IPv6 tcp 22
`)
	equal(t, "services", describe(top.Services), `a ingress  udp 161 0 true drop group a drops ingress IPv4+IPv6 udp 161
a ingress  tcp 22 4 false allow group a allows ingress IPv4+IPv6 tcp 22
a ingress  udp 53 1 false allow group a allows ingress IPv4+IPv6 udp 53
`)
	contains(t, w.fwctl("top --interval 10ms"), "b     out  10.0.0.1 (a)", "SERVICE")
	contains(t, w.fwctl("graph --live --format dot"), `"10.0.0.100"`, `"tcp 22 (3)"`, `tcp 22 (1),\nudp 53 (1)`)
}

func TestACrowdedPortIsListedOnlyByForce(t *testing.T) {
	w := newWorld(t)
	w.apply(spec{a: anyIn, b: anyIn})
	w.open(w.out, w.b, udp(w.out, w.b, 53))
	var crowd []lab.Packet
	for n := range 6000 {
		crowd = append(crowd, lab.Between(lab.Address{IP: netip.AddrFrom4([4]byte{11, 0, byte(n >> 8), byte(n)})}, w.a.Address, policy.UDP, 40000, 53))
	}
	w.PlantMarks(w.port("a").Zone, crowd...)
	const leftOut = `the 6000 connections of port "a" are left out`
	w.fails(0, "1 connection\nwarning: "+leftOut, w.command("connections"))
	w.fails(0, leftOut, w.command("top --interval 10ms"))
	equal(t, "warnings about another port", w.fails(0, "1 connection", w.command("connections b")), "")
	w.fails(0, "6001 connections", w.command("connections --force"))
}

func unusedRules(t *testing.T, output string) string {
	var result struct{ Rules []report.UnusedRule }
	lab.Must(t, json.Unmarshal([]byte(output), &result))
	var rules []string
	for _, r := range result.Rules {
		rules = append(rules, fmt.Sprintf("%s: %s, used %v, watched %v", r.Group, r.Rule, !r.LastUsed.IsZero(), !r.WatchedSince.IsZero()))
	}
	return strings.Join(rules, "; ")
}

func TestARulesLastUseOutlastsTheSwitch(t *testing.T) {
	rules := spec{a: in("udp", 53) + in("udp", 54), groups: "{name: idle, rules: [{direction: egress}]}"}
	w, daemon, path := running(t, rules, "--resync 1s")
	start := time.Now().Add(-time.Second)
	w.passes(w.out, w.a, udp(w.out, w.a, 53))
	lab.Until(t, "the daemon has stored the use", func() bool {
		stdout, _, _ := w.Try("", "cat", w.StateDir()+"/br-int.uses.json")
		return strings.Contains(stdout, `"last"`)
	})
	daemon.Stop(syscall.SIGKILL)
	w.RestartForwarder()
	rules.a = strings.Replace(rules.a, "53}", "53, log: true, description: DNS}", 1)
	w.file(rules)
	w.daemon("-f %s", path)
	w.converge(path)

	const never = "a: ingress IPv4+IPv6 udp 54, used false, watched true; idle: egress IPv4 any, used false, watched false"
	equal(t, "never used", unusedRules(t, w.fwctl("unused -o json")), never)
	equal(t, "not used lately", unusedRules(t, w.fwctl("unused --for 1ns -o json")), never+"; a: ingress IPv4+IPv6 udp 53 (logged), used true, watched true")
	w.fails(0, "watched for less than", w.command("unused --for 30d"))
	counters := jsonOf[report.Counters](w.host, "counters a")
	equal(t, "the counters of one port", fmt.Sprint(len(counters.Ports), len(counters.Rules), counters.Rules[0].Packets, counters.Rules[0].LastUsed.After(start)), "1 2 0 true")
}

func TestFleetSumsUpTheUsesOfRules(t *testing.T) {
	f := newFarm(t)
	f.push(fleetPolicy{rules: in("udp", 100) + in("udp", 101) + in("udp", 102)}, "--wait")
	f.says(0, f.admin("unused"), "host hv1 has not said which rules it uses")
	f.hv[0].passes(f.b, f.a, udp(f.b, f.a, 100))
	f.hv[0].passes(f.a, f.c, udp(f.a, f.c, 101))
	lab.Eventually(t, "the fleet knows of both uses", func() error {
		for _, h := range f.hv {
			h.fwctl("unused") // It looks at the counters sooner than the daemon would.
		}
		unused := unusedRules(t, f.Feed("", f.admin("unused --for 1m -o json")...))
		if unused != "all: ingress IPv4+IPv6 udp 53,54 from group all, used false, watched true; all: ingress IPv4+IPv6 udp 102, used false, watched true" {
			return fmt.Errorf("%s", unused)
		}
		return nil
	})
}

func TestGraphvizReadsTheDotFormatAsText(t *testing.T) {
	t.Parallel()
	n := lab.NewNamespace(t)
	dot := n.Feed(`{version: 1, security_groups: [{name: 'a"\N&lt;<b>', rules: [{direction: ingress, protocol: tcp, ports: 22}]}],
ports: [{name: p, mac_address: "02:00:00:00:00:01", fixed_ips: [10.0.0.1], security_groups: ['a"\N&lt;<b>']}]}`, fwctl, "graph", "-f", "-", "--format", "dot")
	contains(t, n.Feed(dot, "dot", "-Tsvg"), `>a&quot;\N&amp;lt;&lt;b&gt;<`, ">tcp 22<", ">the internet<")
}
