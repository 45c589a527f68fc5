package health

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/ovsfw/ovsfw/firewall/bridge/openflow"
	"github.com/ovsfw/ovsfw/firewall/bridge/ovsdb"
	"github.com/ovsfw/ovsfw/firewall/flow"
	"github.com/ovsfw/ovsfw/firewall/plan"
	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/firewall/report"
	"github.com/ovsfw/ovsfw/firewall/state"
	"github.com/ovsfw/ovsfw/fixtures/policytest"
	"github.com/ovsfw/ovsfw/fixtures/want"
)

// testView has the filtered ports 1 and 2 and an open port 3 on VLAN 5, a port 4 on VLAN 6, and a trunk 9.
func testView() *ovsdb.View {
	access := func(name string, number, tag uint16) ovsdb.Interface {
		return ovsdb.Interface{Name: name, OFPort: number, VLANMode: "access", Tag: tag}
	}
	return &ovsdb.View{Interfaces: []ovsdb.Interface{
		access("a", 1, 5), access("b", 2, 5), access("open", 3, 5), access("elsewhere", 4, 6), {Name: "uplink", OFPort: 9, VLANMode: "trunk"},
	}}
}

func prepare(t testing.TB, p *policy.Policy, view *ovsdb.View, foreign string) *plan.Change {
	dump := want.Got(flow.ParseDump(foreign))(t)
	record := state.Record{Source: state.File, FirstZone: 100, LastZone: 102}.With(p)
	return want.Got(plan.Bridge{View: view, Survey: plan.NewSurvey(dump)}.Prepare(record))(t)
}

// effectOf returns the effect of the first flow among others, or "".
func effectOf(t *testing.T, flows string) string {
	found := Check(prepare(t, policytest.TwoVMs(53), testView(), flows), nil)
	if len(found) == 0 {
		return ""
	}
	first := want.Got(flow.ParseDump(flows))(t)[0].String()
	for _, finding := range found {
		if finding.Cause == first && strings.HasSuffix(finding.Problem, first) {
			return finding.Effect
		}
	}
	return fmt.Sprint("something else: ", found)
}

func TestEveryWayToTakePacketsIsNamed(t *testing.T) {
	for effect, cases := range map[string][]string{
		report.Bypass: {
			"table=60,priority=200,actions=NORMAL",
			"table=60,priority=100,tcp,in_port=1,actions=NORMAL",
			"table=60,priority=90,tcp,in_port=9,nw_src=192.0.2.7,tp_dst=22,actions=NORMAL",
			"table=0,priority=65535,actions=NORMAL",
			"table=0,priority=9,udp,in_port=3,tp_dst=7,actions=output:1",
			"table=0,priority=9,in_port=4,actions=output:2",
			"table=0,priority=9,in_port=1,dl_src=02:00:00:00:00:09,actions=output:9",
			"table=0,priority=9,in_port=1,actions=LOCAL,resubmit(,60)",
			"table=0,priority=9,in_port=9,pkt_mark=0x1,actions=clone(FLOOD),resubmit(,60)",
			"table=0,priority=9,in_port=9,actions=group:1",
			"table=0,priority=9,in_port=9,actions=output:NXM_NX_REG0[]",
			"table=0,priority=9,in_port=9,actions=write_actions(output:1),goto_table:60",
			"table=0,priority=9,in_port=1,actions=set_field:0x1->reg12,resubmit(,60)",
			"table=0,priority=9,in_port=1,actions=load:0x1->OXM_OF_PKT_REG6[32],resubmit(,60)",
			"table=0,priority=9,in_port=1,actions=resubmit(3,60)",
			"table=0,priority=9,in_port=1,actions=load:0x3->NXM_OF_IN_PORT[],resubmit(,60)",
			"table=0,priority=9,in_port=9,actions=set_field:0x1->reg5,resubmit(,185)",
			"table=0,priority=9,ip,in_port=9,actions=ct(commit,zone=101),resubmit(,60)",
			"table=20,priority=1,udp,actions=NORMAL\ntable=20,priority=0,actions=resubmit(,60)\ntable=0,priority=9,ip,actions=ct(table=20)",
			"table=60,priority=200,conj_id=1,actions=NORMAL\ntable=60,priority=200,tcp,actions=conjunction(1,1/2)",
			"table=60,priority=5,tcp,actions=output:1,NORMAL",
			"table=60,priority=5,in_port=4,actions=ALL",
			"table=60,priority=5,in_port=3,actions=set_field:fa:16:3e:00:00:01->eth_dst,NORMAL",
		},
		report.BlackHole: {
			"table=60,priority=5,actions=drop",
			"table=60,priority=5,udp,in_port=2,tp_dst=53,actions=output:9",
			"table=60,priority=200,tcp,in_port=9,dl_vlan=5,dl_dst=fa:16:3e:00:00:01,actions=drop",
			"table=0,priority=9,in_port=3,dl_dst=ff:ff:ff:ff:ff:ff,actions=CONTROLLER:65535",
			"table=0,priority=9,arp,actions=resubmit(,20)",
			"table=0,priority=0,actions=goto_table:59",
			"table=0,priority=9,arp,actions=resubmit(,0)",
			"table=0,priority=9,ip,in_port=1,actions=set_field:192.0.2.1->ip_dst,resubmit(,60)",
			"table=0,priority=9,ip,in_port=9,actions=ct(table=60,nat)",
			"table=0,priority=2,in_port=9,actions=drop",
		},
		"": {
			"table=0,priority=0,actions=NORMAL",
			"table=0,priority=200,actions=drop",
			"table=0,priority=0,actions=resubmit(,60)\ntable=60,priority=3,actions=NORMAL",
			"table=0,priority=1,tcp,actions=NORMAL\ntable=0,priority=2,ip,actions=resubmit(,60)",
			"table=20,priority=9,actions=NORMAL",
			"table=0,priority=9,in_port=77,actions=drop",
			"table=0,priority=9,in_port=4,actions=NORMAL",
			"table=0,priority=9,in_port=9,dl_vlan=6,actions=drop",
			"table=0,priority=9,in_port=9,dl_dst=02:00:00:00:00:09,actions=LOCAL",
			"table=60,priority=5,in_port=3,actions=drop",
			"table=60,priority=5,actions=set_queue:1,output:9,NORMAL",
			"table=0,priority=9,ip,ct_state=-trk,actions=ct(commit,table=0,zone=7)",
			"table=0,priority=9,actions=resubmit(,20),resubmit(,60)",
			"table=0,priority=65535,ip,reg2=0,in_port=1,actions=set_field:0x1->reg2,set_field:16->ip_dscp,resubmit:1",
		},
	} {
		for _, flows := range cases {
			want.Equal(t, flows, effectOf(t, flows), effect)
		}
	}
}

func TestPassedFloodsMustReachNORMAL(t *testing.T) {
	p := policytest.TwoVMs(53)
	p.PassFloods = true
	want.Equal(t, "findings", len(Check(prepare(t, p, testView(), "table=60,priority=5,in_port=3,actions=drop"), nil)), 1)
}

func TestSettingsThatTakePacketsAreNamed(t *testing.T) {
	view := testView()
	view.Interfaces[1].MirrorOutput, view.Interfaces[2].MirrorOutput = true, true
	found := Check(prepare(t, policytest.TwoVMs(53), view, ""), map[uint16]openflow.PortState{1: {Blocked: true}, 3: {Blocked: true}})
	want.Equal(t, "findings", len(found), 2)
	want.Contains(t, fmt.Sprint(found), "{bypass mirror to b", "{black_hole port flags of a")
}

func TestABridgeThatIsWrongThroughoutGivesAShortListWithBypassesFirst(t *testing.T) {
	var flows strings.Builder
	for n := range 500 {
		fmt.Fprintf(&flows, "table=0,priority=9,tcp,tp_dst=%d,actions=drop\n", n)
	}
	found := Check(prepare(t, policytest.TwoVMs(53), testView(), flows.String()+"table=0,priority=8,udp,actions=NORMAL"), nil)
	want.Equal(t, "findings, and the first", fmt.Sprint(len(found), found[0].Effect), fmt.Sprint(maxReported, report.Bypass))
}

// agentsFlows are the kinds that the real agent writes, for the ports of testView.
func agentsFlows(t testing.TB) string {
	return string(want.Got(os.ReadFile("../../fixtures/flows/agent.txt"))(t))
}

func TestTheAgentRaisesNoAlarm(t *testing.T) {
	want.Equal(t, "findings", Check(prepare(t, policytest.TwoVMs(53), testView(), agentsFlows(t)), nil), []report.Interference{})
}

func TestTheAgentsCookieAndTablesExcuseNothingElse(t *testing.T) {
	for flows, effect := range map[string]string{
		"cookie=0x7,table=60,priority=200,actions=NORMAL":                                              report.Bypass,
		"cookie=0x7,table=25,priority=3,tcp,actions=NORMAL":                                            report.Bypass,
		"cookie=0x7,table=61,priority=12,reg6=0x5,dl_dst=fa:16:3e:00:00:77,actions=output:2":           report.Bypass,
		"cookie=0x7,table=60,priority=20,dl_vlan=7,dl_dst=fa:16:3e:00:00:02,actions=pop_vlan,output:2": report.Bypass,
		"cookie=0x7,table=59,priority=5,udp,actions=drop":                                              report.BlackHole,
		"cookie=0x7,table=0,priority=65535,dl_vlan=5,actions=drop":                                     report.BlackHole,
		"cookie=0x7,table=62,priority=11,actions=drop":                                                 report.BlackHole,
	} {
		want.Equal(t, flows, effectOf(t, flows+"\n"+agentsFlows(t)), effect)
	}
	for _, table := range []string{"24", "77"} {
		flows := "cookie=0x7,table=0,priority=200,tcp,actions=goto_table:" + table + "\n" + agentsFlows(t)
		want.Contains(t, fmt.Sprint(Check(prepare(t, policytest.TwoVMs(53), testView(), flows), nil)), "black_hole table="+table)
	}
	flows := strings.Replace(agentsFlows(t), "table=25, priority=2,in_port=1,", "table=99,", 1)
	want.Contains(t, fmt.Sprint(Check(prepare(t, policytest.TwoVMs(53), testView(), flows), nil)), "has no flow for them (from a)")
}

func FuzzCheck(f *testing.F) {
	f.Add(agentsFlows(f))
	f.Add("table=0,priority=9,ip,actions=clone(ct(commit,table=1,nat(src=10.0.0.1)),load:0x1->NXM_NX_REG0[3..5]),resubmit:1")
	f.Fuzz(func(t *testing.T, flows string) {
		const bypass = "table=0,priority=65535,udp,in_port=1,actions=NORMAL"
		if _, err := flow.ParseDump(flows); err != nil {
			return
		}
		found := Check(prepare(t, policytest.TwoVMs(53), testView(), flows+"\n"+bypass), nil)
		if len(found) == 0 || found[0].Effect != report.Bypass {
			t.Errorf("other flows hide one of the highest priority: %v", found)
		}
	})
}
