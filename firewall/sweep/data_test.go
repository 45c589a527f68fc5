package sweep

import (
	"fmt"
	"testing"

	"github.com/ovsfw/ovsfw/ctmark"
	"github.com/ovsfw/ovsfw/firewall/bridge/ovsdb"
	"github.com/ovsfw/ovsfw/firewall/plan"
	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/fixtures/policytest"
	"github.com/ovsfw/ovsfw/fixtures/want"
)

func TestADataConnectionIsJudgedAsItsControlConnection(t *testing.T) {
	const helpedIn, helpedOut, data = 1 << 3, 1 << 4, 1 << 5
	const in, out = policy.Ingress, policy.Egress
	p := policytest.TwoVMs(53)
	own, peer := p.Ports[0].FixedIPs[0], p.Ports[1].FixedIPs[0]
	rule := func(direction policy.Direction, protocol uint8, port uint16, helper string) policy.Rule {
		return policy.Rule{
			Direction: direction, Family: policy.Both, Protocol: policy.Exactly(protocol), Ports: []policy.PortRange{{First: port, Last: port}}, Helper: helper,
		}
	}
	server, client := rule(in, policy.TCP, 21, "ftp"), rule(out, policy.TCP, 21, "ftp")
	tftp := rule(in, policy.UDP, 69, "tftp")
	tftp.SourcePorts = []policy.PortRange{{First: 6000, Last: 6000}}
	leaves := ctmark.Tuple{Protocol: policy.TCP, Source: own, Destination: peer, SourcePort: 20, DestinationPort: 6000}
	arrives, sends := leaves.Reversed(), leaves
	sends.Protocol = policy.UDP
	for name, c := range map[string]struct {
		rule    policy.Rule
		entry   ctmark.Entry
		verdict ctmark.Verdict
	}{
		"active, at a server":     {server, ctmark.Entry{Tuple: leaves, Mark: helpedIn}, ctmark.Allowed},
		"passive, at a server":    {server, ctmark.Entry{Tuple: arrives, Mark: helpedIn}, ctmark.Allowed},
		"active, at a client":     {client, ctmark.Entry{Tuple: arrives, Mark: helpedOut}, ctmark.Allowed},
		"passive, at a client":    {client, ctmark.Entry{Tuple: leaves, Mark: helpedOut}, ctmark.Allowed},
		"TFTP":                    {tftp, ctmark.Entry{Tuple: sends, Mark: helpedIn}, ctmark.Allowed},
		"a port the kernel tells": {rule(in, policy.TCP, 2121, "ftp"), ctmark.Entry{Tuple: leaves, Mark: helpedIn | data, ControlPorts: [2]uint16{1, 2121}}, ctmark.Allowed},
		"another helper's rule":   {server, ctmark.Entry{Tuple: leaves, Mark: helpedIn | data, ControlPorts: [2]uint16{1, 2121}}, ctmark.Denied},
		"the other role":          {client, ctmark.Entry{Tuple: leaves, Mark: helpedIn}, ctmark.Denied},
		"the helper has gone":     {rule(in, policy.TCP, 21, ""), ctmark.Entry{Tuple: leaves, Mark: helpedIn}, ctmark.Denied},
		"a rule of its own":       {rule(out, policy.TCP, 6000, ""), ctmark.Entry{Tuple: leaves, Mark: helpedIn}, ctmark.Allowed},
		"a control connection":    {server, ctmark.Entry{Tuple: arrives, Mark: helpedIn, HasHelper: true}, ctmark.Denied},
		"a plain connection":      {client, ctmark.Entry{Tuple: leaves}, ctmark.Denied},
	} {
		c.rule.RemotePrefix = policy.HostPrefix(peer)
		p.SecurityGroups[0].Rules = []policy.Rule{c.rule}
		bound := plan.Port{Policy: &p.Ports[0], State: plan.Filtered, Zone: 5, Interface: &ovsdb.Interface{Name: "tap"}}
		j := NewJudge(ByPolicy(p, &plan.Binding{Ports: []plan.Port{bound}}, plan.Holdings{Installed: true}))
		c.entry.Zone = 5
		judgement := want.Got(j.Decide(t.Context(), c.entry, j.Ends(c.entry)))(t)
		want.Equal(t, fmt.Sprintf("%s (%s)", name, judgement.Reason), judgement.Verdict, c.verdict)
	}
}

func TestTheFlowsCannotJudgeADataConnection(t *testing.T) {
	const helpedIn = 1 << 3
	p := policytest.TwoVMs(53)
	j := NewJudge([]*Port{port("a", "0.0.0.0/0")})
	entry := ctmark.Entry{Zone: 5, Mark: helpedIn, Tuple: ctmark.Tuple{Source: p.Ports[0].FixedIPs[0], Destination: p.Ports[1].FixedIPs[0]}}
	want.Equal(t, "the verdict", want.Got(j.Decide(t.Context(), entry, j.Ends(entry)))(t).Verdict, ctmark.Unknown)
}
