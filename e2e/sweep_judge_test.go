package e2e

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/ovsfw/ovsfw/e2e/lab"
	"github.com/ovsfw/ovsfw/firewall"
	"github.com/ovsfw/ovsfw/firewall/inspect"
	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/fixtures/policytest"
)

// from returns a UDP packet to port a of a world.
func (w *world) from(source string, sourcePort, port uint16) lab.Packet {
	return lab.Between(lab.Address{MAC: w.out.MAC, IP: ip(source)}, w.a.Address, policy.UDP, sourcePort, port)
}

// verdicts runs a dry sweep, and returns the verdict on each tuple.
func (h *host) verdicts(flags string) map[string]string {
	verdicts := map[string]string{}
	for _, entry := range jsonOf[sweepReport](h, "sweep --dry-run %s", flags).Entries {
		verdicts[fmt.Sprint(entry.Zone, " ", entry.Tuple)] = entry.Verdict
	}
	return verdicts
}

func TestSweepTracesOnceForAGroupsMembers(t *testing.T) {
	w := newWorld(t)
	w.NeutronStyle("a", w.a.Address, 5)
	flows := "table=82,priority=73,udp,reg5=1,tp_dst=53,actions=conjunction(1,2/2)\ntable=82,priority=73,conj_id=1,ip,actions=output:1\n"
	var packets []lab.Packet
	var members string
	for n := range 100 {
		members += fmt.Sprintf("10.1.0.%d, ", 2*n)
		flows += fmt.Sprintf("table=82,priority=73,ip,reg6=5,nw_src=10.1.0.%d,actions=conjunction(1,1/2)\n", 2*n)
		packets = append(packets, w.from(fmt.Sprint("10.1.0.", 2*n), 40000, 53), w.from(fmt.Sprint("10.1.0.", 2*n+1), 40000, 53))
	}
	w.AddFlows("%s", flows)
	w.Run("ovs-appctl vlog/set unixctl:file:dbg")
	traced := func() int {
		log, err := os.ReadFile(w.Dir + "/ovs-vswitchd.log")
		lab.Must(t, err)
		return strings.Count(string(log), "received request ofproto/trace")
	}
	sweep := func(whose string, zone uint16, traces int) {
		w.Run("ovs-appctl dpctl/flush-conntrack")
		w.PlantMarks(zone, packets...)
		before := traced()
		verdicts := w.verdicts("")
		for n, p := range packets {
			equal(t, p.String(), verdicts[fmt.Sprint(zone, " ", p.String())], []string{"allow", "drop"}[n%2])
		}
		equal(t, "traces for "+whose, traced()-before, traces)
	}
	// One for each port's zone, one for the members and one for the others.
	sweep("Neutron's flows", 5, 3)
	w.apply(spec{a: "{direction: ingress, protocol: udp, remote_group: peers}", groups: "{name: peers, members: [" + members + "]}"})
	sweep("ovsfw's", w.port("a").Zone, 4)
}

func TestSweepTellsApartWhatTheFlowsTellApart(t *testing.T) {
	w := newWorld(t)
	w.NeutronStyle("a", w.a.Address, 5)
	w.Run("ovs-ofctl -OOpenFlow14 add-group br-int group_id=1,type=indirect,bucket=move:ip_src->reg0,resubmit(,83)")
	w.AddFlows("table=83,reg0=0x0a010001,actions=output:1\ntable=82,priority=60,udp,actions=drop")
	const allow, other = "udp,nw_src=10.1.0.1,actions=output:1\n", "udp,nw_src=10.1.0.2,"
	allowed, denied := w.from("10.1.0.1", 7, 53), w.from("10.1.0.2", 7, 53)
	cases := map[string]struct {
		flows  string
		denied lab.Packet
	}{
		"no flow":            {allow, denied},
		"an action":          {allow + other + "actions=drop", denied},
		"a priority":         {allow + "priority=59," + other + "actions=output:1", denied},
		"a table":            {allow + "table=72," + other + "actions=output:1", denied},
		"another field":      {"reg6=5," + allow + "reg6=6," + other + "actions=output:1", denied},
		"a further flow":     {allow + other + "actions=output:1\npriority=71," + other + "actions=drop", denied},
		"a mask":             {"udp,nw_src=0.0.0.1/0.0.0.1,actions=output:1", denied},
		"a pair":             {"tp_dst=53," + allow + "tp_dst=54," + other + "actions=output:1", denied},
		"a port":             {"udp,tp_dst=0x34/0xfffe,actions=output:1", w.from("10.1.0.1", 7, 54)},
		"a source port":      {"udp,tp_src=7,actions=output:1", w.from("10.1.0.1", 8, 53)},
		"a protocol":         {"udp,actions=output:1", allowed.With(func(p *lab.Packet) { p.Protocol = policy.TCP })},
		"a copied address":   {"udp,actions=move:ip_src->reg0,resubmit(,83)", denied},
		"a changed address":  {"udp,actions=load:0->ip_src[16..31],resubmit(,84)\ntable=84,ip,nw_src=0.0.0.1,actions=output:1", denied},
		"a group that reads": {"udp,actions=group:1", denied},
	}
	for name, c := range cases {
		w.Run("ovs-ofctl del-flows br-int cookie=7/-1")
		w.Run("ovs-appctl dpctl/flush-conntrack")
		var flows string
		for line := range strings.Lines(c.flows) { // The last table and priority of a line count.
			flows += "cookie=7,table=82,priority=70," + line
		}
		w.AddFlows("%s", flows)
		w.PlantMarks(5, allowed, c.denied)
		verdicts := w.verdicts("")
		equal(t, name+": the first", verdicts["5 "+allowed.String()], "allow")
		equal(t, name+": the second", verdicts["5 "+c.denied.String()], "drop")
	}
}

func TestSweepDropsItsVerdictsWhenTheFlowsChange(t *testing.T) {
	w := newWorld(t)
	w.NeutronStyle("a", w.a.Address, 5)
	w.AddFlows("cookie=7,table=82,priority=70,udp,actions=output:1")
	var packets []lab.Packet
	for n := range uint16(4200) { // More than one batch.
		packets = append(packets, w.from("10.1.0.1", 30000+n, 53))
	}
	w.PlantMarks(5, packets...)
	other := lab.NewNamespace(t) // The sweep has the thread of the switch's own.
	var swept inspect.Swept
	lab.Must(t, w.Do(func() error {
		host, err := firewall.Open(t.Context(), firewall.Config{Bridge: w.Bridge, RunDir: w.Dir})
		if err != nil {
			return err
		}
		defer host.Close()
		// This one leaves replies on their way, which the next must not take for its own.
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		_, err = host.Sweep(ctx, inspect.SweepOptions{DryRun: true, Progress: func(int, int) { cancel() }})
		equal(t, "the first sweep is cancelled", errors.Is(err, context.Canceled), true)

		swept, err = host.Sweep(t.Context(), inspect.SweepOptions{DryRun: true, Progress: func(done, _ int) {
			if done == 1 {
				other.Run("ovs-ofctl del-flows unix:%s/br-int.mgmt cookie=7/-1", w.Dir)
			}
		}})
		return err
	}))
	count := map[string]int{}
	for entry := range swept.Connections {
		count[entry.Verdict]++
	}
	if count["allow"] == 0 || count["drop"] == 0 || len(swept.Results) != len(packets) {
		t.Errorf("want the first batch allowed and the later ones not, of %d: %v", len(packets), count)
	}
}

func TestSweepFindsAPortHoweverItsFlowsAreSpelled(t *testing.T) {
	w := newWorld(t)
	w.NeutronStyle("a", w.a.Address, 5)
	tunnel := ipip(w.out, w.a)
	w.PlantMarks(5, tunnel)
	want := func(what string) { equal(t, what, w.verdicts("")["5 "+tunnel.String()], "allow") }
	w.Run("ovs-ofctl -OOpenFlow10 add-flow br-int table=60,priority=100,in_port=1,actions=load:1->NXM_NX_REG5[],load:5->NXM_NX_REG6[],resubmit(,71)")
	want("with load")
	w.AddFlows("table=60,priority=100,in_port=1,actions=set_field:1->reg5,set_field:5->reg6,goto_table:71")
	want("with goto_table")
	w.AddFlows("cookie=7,table=60,priority=100,in_port=2,actions=set_field:2->reg5,set_field:5->reg6,resubmit(,71)")
	want("beside a port whose flows are half written")
	w.Run("ovs-ofctl del-flows br-int cookie=7/-1")
	w.AddFlows("cookie=7,table=71,priority=66,ip,in_port=1,actions=ct(table=72,zone=9)")
	equal(t, "in a zone that the port does not use", w.verdicts("")["5 "+tunnel.String()], "unknown")
	w.Run("ovs-ofctl del-flows br-int cookie=7/-1")
	w.apply(spec{a: ipipIn})
	w.PlantMarks(5, tunnel)
	want("in an inherited zone")
}

func TestSweepByFlowsAgreesWithThePolicy(t *testing.T) {
	w := newRandomWorld(t, 5)
	stock, counts, policies := w.StockDriver(), map[string]int{}, 10
	if lab.OnKernel {
		policies = 2
	}
	for n := range policies {
		p := policytest.Random(w.Rand, false)
		var packets []lab.Packet
		for _, q := range withoutOddCodes(w.probes(p, 300)) {
			if q.from == uplink || p.Ports[q.from].Owns(q.Source) {
				packets = append(packets, q.Packet)
			}
		}
		compare := func(whose string, zones ...uint16) {
			w.Run("ovs-appctl dpctl/flush-conntrack")
			for _, zone := range slices.DeleteFunc(zones, func(zone uint16) bool { return zone == 0 }) {
				w.PlantMarks(zone, packets...)
			}
			byFlows := w.verdicts("")
			for tuple, want := range w.verdicts("-f " + w.file(p)) {
				counts[want]++
				equal(t, fmt.Sprintf("policy %d, %s flows: %s", n, whose, tuple), byFlows[tuple], want)
			}
		}
		w.Run("ovs-ofctl del-flows br-int")
		stock.Restart(p)
		compare("Neutron's", 5)
		w.Run("ovs-ofctl del-flows br-int")
		w.apply(p)
		compare("ovsfw's", w.port("vm1").Zone, w.port("vm2").Zone, w.port("vm3").Zone)
	}
	t.Logf("%d policies: %v", policies, counts)
	if min(counts["allow"], counts["drop"]) < 20*policies {
		t.Error("the entries are too one-sided to mean much")
	}
}
