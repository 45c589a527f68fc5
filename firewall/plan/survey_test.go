package plan

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ovsfw/ovsfw/firewall/flow"
	"github.com/ovsfw/ovsfw/fixtures/want"
)

const (
	agent = `cookie=0x7,table=0,priority=0,actions=goto_table:58
cookie=0x7,table=23,priority=0,actions=drop
cookie=0x7,table=58,priority=0,actions=goto_table:60
cookie=0x7,table=60,priority=1,actions=NORMAL
`
	stockDriver = `cookie=0x8,table=60,priority=100,in_port=4,actions=set_field:0x4->reg5,set_field:0x5->reg6,resubmit(,71)
cookie=0x8,table=60,priority=90,dl_vlan=5,dl_dst=fa:16:3e:00:00:04,actions=set_field:0x4->reg5,set_field:0x5->reg6,pop_vlan,resubmit(,81)
cookie=0x8,table=60,priority=2,actions=resubmit(,94)
cookie=0x8,table=71,priority=65,ip,reg5=0x4,in_port=4,dl_src=fa:16:3e:00:00:04,nw_src=10.0.0.4,actions=ct(table=72,zone=NXM_NX_REG6[0..15])
cookie=0x8,table=94,priority=1,actions=NORMAL
`
)

func surveyOf(t *testing.T, flows string) *Survey {
	return NewSurvey(want.Got(flow.ParseDump(flows))(t))
}

// A flow that leads to the predecessor's last tables goes with them.
func TestThePredecessorsFlowsAreHeldAndTheAgentsAreNot(t *testing.T) {
	s := surveyOf(t, agent+stockDriver)
	want.Equal(t, "held and foreign", fmt.Sprint(len(s.Held.Flows), len(s.Foreign)), "5 4")
	want.Equal(t, "the agent's cookie", s.AgentCookie, 7)
	want.Equal(t, "zones", s.PredecessorZones, map[uint16]uint16{4: 5})
	want.Equal(t, "installed", s.Installed, false)
}

func TestThePredecessorsFlowsTellItsPortsAddresses(t *testing.T) {
	dump := want.Got(flow.ParseDump(agent + stockDriver))(t)
	want.Equal(t, "sender", Sources(dump)[4][0].Prefix.String(), "10.0.0.4/32")
	want.Equal(t, "receiver", Receivers(dump)[4].String(), "fa:16:3e:00:00:04")
}

func TestTheEntryGoesJustAboveACatchAll(t *testing.T) {
	for flows, priority := range map[string]uint16{
		"": 1, agent: 0, "priority=7,actions=NORMAL\npriority=9,arp,actions=drop": 8, "priority=65535,actions=NORMAL": 65535,
	} {
		want.Equal(t, flows, surveyOf(t, flows).EntryPriority(), priority)
	}
}

func TestOnlyTablesThatPacketsCanReachAreOfConcern(t *testing.T) {
	s := surveyOf(t, agent)
	for table, concerns := range map[uint8]bool{0: true, 23: true, 58: true, 72: true, 185: true, 20: false} {
		want.Equal(t, fmt.Sprint("table ", table), s.Concerns(table), concerns)
	}
}

// Each file has the flows of the real agent, with the noop driver and the extension of its name.
func TestAnExtensionIsKnownByItsFlowsAlone(t *testing.T) {
	dumps, _ := filepath.Glob("../../fixtures/flows/neutron26/*.txt")
	want.Equal(t, "dumps", len(dumps), 7)
	for _, path := range dumps {
		found, expected := map[string]bool{}, map[string]bool{"": true}
		for _, f := range surveyOf(t, string(want.Got(os.ReadFile(path))(t))).Foreign {
			found[ExtensionOf(f)] = true
		}
		if name := strings.TrimSuffix(filepath.Base(path), ".txt"); name != "qos" && name != "dhcp" {
			expected[name] = true
		}
		want.Equal(t, path, found, expected)
	}
}
