package main

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/ovsfw/ovsfw/firewall/report"
	"github.com/ovsfw/ovsfw/fixtures/ovstest"
	"github.com/ovsfw/ovsfw/fixtures/want"
)

const (
	groups = `version: 1
security_groups:
  - {name: dns, rules: [{direction: ingress, protocol: udp, ports: 53}]}
  - {name: clients, rules: [{direction: egress}]}
`
	portA = `  - {name: a, interface: a, mac_address: "fa:16:3e:00:00:01", fixed_ips: [10.0.0.1], security_groups: [dns]}` + "\n"
	portB = `  - {name: b, interface: b, mac_address: "fa:16:3e:00:00:02", fixed_ips: [10.0.0.2], security_groups: [clients]}` + "\n"
	whole = groups + "ports:\n" + portA + portB
)

func (h *host) flows() string { return h.Run("ovs-ofctl --no-stats --sort dump-flows br-int") }

func TestAFileThatIsCutShortUnfiltersNothing(t *testing.T) {
	h := newHost(t)
	h.expect("apply -f "+h.write("p.yaml", groups+"ports: []"), 0, "0 ports filtered")
	h.expect("apply -f "+h.write("p.yaml", whole), 0, "2 ports filtered")
	before := h.flows()
	for _, text := range []string{groups, "version: 1\n", groups + "ports:", groups + "por", ""} {
		for _, command := range []string{"apply", "plan"} {
			h.expect(command+" -f "+h.write("p.yaml", text), 2, "p.yaml")
		}
	}
	want.Equal(t, "flows", h.flows(), before)
	h.expect("apply -f "+h.write("p.yaml", groups+"ports: []\nunknown_ports: open"), 0, "0 ports filtered")
}

// The release guessed at encodings, and its state has what it read.
func TestTheLastGoodPolicyIsTheWayOverFromAGuessedEncoding(t *testing.T) {
	h := newHost(t)
	h.Run("ovs-vsctl set Interface a external_ids:vm-name=büro")
	text := strings.Replace(whole, "interface: a", `external_ids: {vm-name: "büro"}`, 1)
	h.expect("apply -f "+h.write("p.yaml", text+"# \xe4\n"), 0, "2 ports filtered")
	h.expect("apply -f "+h.write("p.yaml", strings.Replace(text, "ü", "\xfc", 1)), 2, "p.yaml:6", "UTF-8", "export --last-good")
	h.expect("apply -f "+h.write("p.yaml", h.expect("export --last-good", 0, "büro")), 0, "2 ports filtered", "unchanged")
}

func oddPorts(count int) string {
	ports := make([]int, count)
	for n := range ports {
		ports[n] = 2*n + 1
	}
	list, _ := json.Marshal(ports)
	return fmt.Sprintf("ethertype: both, protocol: tcp, ports: %s, source_ports: %[1]s", list)
}

func TestCheckRefusesWhatPlanWould(t *testing.T) {
	h := newHost(t)
	for _, count := range []int{550, 20_000} {
		path := h.write("p.yaml", strings.Replace(whole, "protocol: udp, ports: 53", oddPorts(count), 1))
		for _, command := range []string{"check", "plan", "apply"} {
			h.expect(command+" -f "+path, 2, `"dns"`)
		}
	}
	h.expect("check -f "+h.write("p.yaml", whole), 0)
}

func TestTheOwnerOfAnAddressAnswers(t *testing.T) {
	h := newHost(t)
	path := h.write("p.yaml", strings.Replace(whole, "security_groups: [dns]", "security_groups: [dns], allowed_address_pairs: [10.0.0.2]", 1))
	h.expect("apply -f "+path, 0)
	question := "explain --protocol udp --port 53 --from 10.0.0.100 --to "
	h.expect(question+"10.0.0.2", 0, "drop: udp", "receiver b: drop", "port a may use 10.0.0.2", "switch: agrees")
	h.expect(question+"a", 0, "allow: udp", "receiver a: allow")
	h.expect(question+"nobody", 2, "neither an IP address nor a port")
}

func TestCommandsFollowAConnectionUntilItIsCutAndSwept(t *testing.T) {
	h := newHost(t)
	open, narrowed := h.write("p.yaml", whole), h.write("narrowed.yaml", strings.Replace(whole, "ports: 53", "ports: 54", 1))
	h.expect("apply -f "+open, 0)
	h.SendUDP("b", 2, 1, 40000, 53)
	h.SendUDP("a", 1, 2, 53, 40000)
	h.expect("connections a", 0, "udp 10.0.0.2:40000 > 10.0.0.1:53", "1 connection")
	h.expect("plan -f "+narrowed, 0, "This would cut 1 live connection", "- rule", "+ rule")
	otherMAC := h.write("mac.yaml", strings.Replace(whole, "fa:16:3e:00:00:01", "fa:16:3e:00:00:09", 1))
	h.expect("plan -f "+otherMAC, 0, "This would cut 1 live connection", "the port no longer has the MAC fa:16:3e:00:00:01")
	h.expect("plan -f "+h.write("fewer.yaml", groups+"ports:\n"+portB), 0, "UNFILTERED: a")
	h.expect("explain -f "+narrowed+" --from b --to a --protocol udp --port 53", 0, "drop: udp", "DIFFERS:", "conntrack: udp")

	h.expect("apply -f "+narrowed, 0)
	h.SendUDP("b", 2, 1, 40000, 53)
	ovstest.Until(t, "the drop is counted", func() bool { return strings.Contains(h.expect("counters --output json", 0), `"revoked": 1`) })
	h.expect("counters", 0, "DROPS AT")
	h.expect("sweep", 0, "0 cleared")
	h.expect("sweep --dry-run --port a -f "+open, 0, "would clear")
	h.expect("connections a", 0, "marked invalid")
	h.expect("apply -f "+open, 0, "1 mark cleared")
	h.expect("remove", 0, "filters nothing here")
	h.expect("status", 1, "unhealthy")
}

func TestASourceIsJudgedWithTheHostsQuarantinesAndBlocks(t *testing.T) {
	h := newHost(t)
	path := h.write("p.yaml", whole)
	narrowed := h.write("narrowed.yaml", strings.Replace(whole, "ports: 53", "ports: 54", 1))
	h.expect("apply -f "+path, 0)
	h.SendUDP("b", 2, 1, 40000, 53)
	h.SendUDP("a", 1, 2, 53, 40000)
	h.expect("apply -f "+narrowed, 0)
	h.SendUDP("b", 2, 1, 40000, 53)
	ovstest.Until(t, "the connection is marked", func() bool { return strings.Contains(h.expect("connections a", 0), "marked invalid") })

	for _, c := range []struct{ order, undo, reason string }{
		{"quarantine a --allow-from 10.0.0.100", "release a", "in quarantine"},
		{"block 10.0.0.1", "unblock 10.0.0.1", "is blocked"},
	} {
		h.expect(c.order, 0)
		h.expect("sweep --dry-run --exit-code -f "+path, 0, c.reason, "1 kept")
		h.expect("connections a -f "+path, 0, c.reason)
		h.expect("sweep --dry-run --port a", 0, "no ingress flow allows it", "1 kept")
		h.expect(c.undo, 0)
	}
	h.expect("sweep --dry-run --exit-code -f "+path, 3, "would clear")
}

func TestAStarterFiltersTheBridgesPorts(t *testing.T) {
	h := newHost(t)
	h.expect("apply -f "+h.write("p.yaml", h.expect("export --listen 0", 0, "fa:16:3e:00:00:64")), 0, "3 ports filtered")
}

// Without a daemon.
func TestStatusNamesAForeignFlow(t *testing.T) {
	h := newHost(t)
	h.expect("apply -f "+h.write("p.yaml", whole), 0)
	h.expect("status", 0, "healthy")
	h.AddFlows("table=60,priority=200,actions=normal")
	h.expect("status", 1, "before the firewall sees them", "table=60,priority=200")
}

func TestWatchingGivesTheDaemonNoWork(t *testing.T) {
	h := newHost(t)
	path := h.write("p.yaml", whole)
	h.start("daemon -f " + path)
	settled := func() bool {
		var status report.Status
		_, reply := ask(h.stateDir+"/br-int.sock", "GET", "/v1/status", "")
		return json.Unmarshal([]byte(reply), &status) == nil && status.Flows > 0 && status.Daemon.Settled
	}
	ovstest.Until(t, "the daemon has settled", settled)
	h.Run("ovs-appctl vlog/set vconn:file:dbg")
	h.Run("ovs-appctl vlog/disable-rate-limit vconn")
	for range 2 {
		watch := h.start("watch a")
		ovstest.Until(t, "a drop is watched", func() bool {
			h.SendUDP("b", 2, 1, 40000, 54)
			return strings.Contains(watch.stdout.String(), "a ingress no_rule: udp 10.0.0.2:40000 > 10.0.0.1:54")
		})
		want.Equal(t, "exit status", watch.stop(), 0)
	}
	// The daemon takes events in order, so it has seen the watchers' once it has committed an edit.
	h.write("p.yaml", strings.Replace(whole, "ports: 53", "ports: 55", 1))
	ovstest.Until(t, "the edit is in", func() bool {
		_, reply := ask(h.stateDir+"/br-int.sock", "GET", "/v1/policy", "")
		return strings.Contains(reply, `"first":55`) && settled()
	})
	log := readFixture(t, h.Dir, "ovs-vswitchd.log")
	want.Contains(t, log, "table:189")
	want.Equal(t, "dumps of the flows", strings.Count(log, "ST_FLOW request"), 0)
}

func TestSteppingAsideEmptiesNeutronsTablesAndRemoveSparesItsFlows(t *testing.T) {
	h := newHost(t)
	h.expect("step-aside", 1, "no policy")
	h.expect("apply -f "+h.write("p.yaml", whole), 0)
	h.expect("step-aside", 0, "still filtered")
	want.Equal(t, "flows in or to Neutron's tables", regexp.MustCompile(`(table=|resubmit\(,)(7[123]|8[12])\b`).FindString(h.flows()), "")

	h.expect("status", 1, "has stepped aside")

	h.AddFlows(stockForA)
	h.expect("step-aside", 1, "already")
	h.expect("remove", 1, `port "b" has no flows of Neutron's driver yet`)
	h.AddFlows("cookie=8,table=60,priority=100,in_port=2,actions=resubmit(,71)")
	h.expect("remove", 0)
	want.Equal(t, "its flows, and one that forwards", []int{strings.Count(h.flows(), "cookie=0x8"), strings.Count(h.flows(), "\n")}, []int{3, 4})
}

const stockForA = "cookie=8,table=60,priority=100,in_port=1,actions=resubmit(,71)\ncookie=8,table=71,priority=0,actions=drop"

func TestNoOrderTakesBackABridgeThatNeutronsDriverHas(t *testing.T) {
	h := newHost(t)
	path := h.write("p.yaml", whole)
	for _, cleanUp := range []string{"", "delete\n" + agentsFlows} {
		h.expect("apply -f "+path, 0)
		h.AddFlows(cleanUp + stockFlows)
		before := h.flows()
		h.expect("block 192.0.2.1", 1, `"fwctl remove" ends the way back`)
		want.Equal(t, "flows", h.flows(), before)
		h.expect("status", 1, `"fwctl remove" ends the way back`)
	}
}

func TestRemoveSparesTheFlowsOfADriverThatStartedTooEarly(t *testing.T) {
	h := newHost(t)
	h.expect("apply -f "+h.write("p.yaml", whole), 0)
	h.AddFlows(stockForA)
	h.expect("step-aside", 1, "fwctl remove --wait")
	h.expect("remove", 0)
	want.Equal(t, "its flows, and one that forwards", []int{strings.Count(h.flows(), "cookie=0x8"), strings.Count(h.flows(), "\n")}, []int{2, 3})
}

// These take packets, and no dump of the flows shows them.
func TestStatusNamesASettingThatTakesPackets(t *testing.T) {
	h := newHost(t)
	path := h.write("p.yaml", whole)
	for _, c := range []struct{ set, undo, words string }{
		{"ovs-vsctl -- --id=@m create Mirror name=m select_all=true output_vlan=5 -- set Bridge br-int mirrors=@m", "ovs-vsctl clear Bridge br-int mirrors", "or its VLAN"},
		{"ovs-ofctl set-frags br-int drop", "ovs-ofctl set-frags br-int normal", "drops all fragments"},
		{"ovs-vsctl del-fail-mode br-int -- set-controller br-int unix:" + h.Dir + "/br-int.none", "ovs-vsctl set-fail-mode br-int secure", "lost its controller"},
	} {
		h.Run("%s", c.set)
		h.expect("apply -f "+path, 0, c.words)
		h.expect("status", 1, c.words)
		h.Run("%s", c.undo)
		h.expect("apply -f "+path, 0)
		h.expect("status", 0)
	}
}

func TestOneRuleSaysWhetherAFileNeedsItsPorts(t *testing.T) {
	h := newHost(t)
	template := h.write("template.yaml", groups+"unknown_ports: closed")
	for _, command := range []string{"check", "doctor", "plan", "apply"} {
		h.expect(command+" -f "+template, 0)
		if status, stdout, stderr := h.try(command + " -f " + h.write("short.yaml", groups)); status == 0 || !strings.Contains(stdout+stderr, "may be cut short") {
			t.Errorf("%s: status %d\n%s%s", command, status, stdout, stderr)
		}
	}
	h.start("daemon -f " + template)
	h.await("reload", 0, "is enforced")
	h.write("template.yaml", whole+"unknown_ports: closed")
	h.await("export --last-good", 0, "mac_address")
	h.write("template.yaml", groups+"unknown_ports: closed")
	h.expect("reload", 2, "may be cut short")
}

func TestAnEditGoesInThoughAListHasBeenEmptied(t *testing.T) {
	h := newHost(t)
	const list = "address_groups: [{name: bad, file: bad.txt}]\n"
	h.write("bad.txt", "192.0.2.1")
	h.expect("apply -f "+h.write("p.yaml", whole+list), 0)
	h.write("bad.txt", "")
	h.expect("check -f "+h.write("p.yaml", whole+list+"log_drops: true"), 2, "the list has no address")
	h.expect("apply -f "+h.write("p.yaml", whole+list+"log_drops: true"), 0, "keeps its last good content")
	h.expect("export --last-good", 0, "log_drops: true")
	h.expect("status", 1, `the list of address group "bad"`, "bad.txt:1:1: the list has no address")
}
