package inspect

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/ovsfw/ovsfw/firewall/bridge/ovsdb"
	"github.com/ovsfw/ovsfw/firewall/plan"
	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/fixtures/policytest"
	"github.com/ovsfw/ovsfw/fixtures/want"
)

func TestExplainKnowsWhatTheDaemonAdds(t *testing.T) {
	p := policytest.TwoVMs(53)
	a := &p.Ports[0]
	a.Learn.DHCP, a.FixedIPs, a.LearnedIPs = true, nil, a.FixedIPs
	p.Blocks = []policy.Block{{Prefix: netip.MustParsePrefix("192.0.2.0/24")}}
	for from, verdict := range map[string]string{"192.0.2.1": "drop", "192.0.3.1": "allow"} {
		for _, to := range []string{"a", "10.0.0.1"} {
			e := want.Got(Explain(p, policy.Test{From: from, To: to, Protocol: policy.UDP, Port: 53}))(t)
			want.Equal(t, "the verdict", e.Verdict, verdict)
			want.Equal(t, "blocked, learned and made up", []bool{e.Receiver.Blocked, e.Receiver.Learned, e.StandIn}, []bool{verdict == "drop", true, false})
		}
	}
}

func TestAnEndElsewhereInTheCloudMakesTheVerdictUnknown(t *testing.T) {
	p := policytest.TwoVMs(53)
	p.SecurityGroups[0].Members = []policy.Address{{Prefix: netip.MustParsePrefix("10.0.0.77/32")}}
	for _, c := range []struct {
		from            string
		port            uint16
		verdict, reason string
	}{
		{"10.0.0.77", 53, "unknown", "10.0.0.77 is a port of group a on another host"},
		{"10.0.0.77", 54, "drop", "on another host"},
		{"192.0.2.8", 53, "allow", ""},
	} {
		e := want.Got(Explain(p, policy.Test{From: c.from, To: "a", Protocol: policy.UDP, Port: c.port}))(t)
		e.DoubtCloudEnds(p)
		want.Equal(t, "the verdict from "+c.from, e.Verdict, c.verdict)
		want.Contains(t, e.Unjudged["sender"], c.reason)
	}
}

func TestAnAddressThatTwoTenantsHaveIsTheOneOnTheOtherEndsNetwork(t *testing.T) {
	p := policytest.TwoVMs(53)
	twin := p.Ports[0]
	twin.Name, twin.Interface, twin.Network = "a-twin", "", "blue"
	p.Ports[0].Network, p.Ports[1].Network = "red", "blue"
	p.Ports = append(p.Ports, twin)
	e := want.Got(Explain(p, policy.Test{From: "b", To: "10.0.0.1", Protocol: policy.UDP, Port: 53}))(t)
	want.Equal(t, "the receiver, and notes", []any{e.Receiver.Port, len(e.Notes)}, []any{"a-twin", 0})
	e = want.Got(Explain(p, policy.Test{From: "10.0.0.1", To: "b", Protocol: policy.UDP, Port: 53}))(t)
	want.Equal(t, "the sender", e.Sender.Port, "a-twin")
	e = want.Got(Explain(p, policy.Test{From: "b", To: "a", Protocol: policy.UDP, Port: 53}))(t)
	want.Contains(t, strings.Join(e.Notes, ""), "different networks")
}

func TestEachEndOfAPathJudgesTheAddressesThatItSees(t *testing.T) {
	p := policytest.TwoVMs(53)
	p.SecurityGroups[0].Rules = []policy.Rule{{Direction: policy.Ingress, Family: policy.IPv4, RemoteGroup: "b"}}
	p.SecurityGroups[1].Rules = []policy.Rule{{Direction: policy.Egress, Family: policy.IPv4}}
	direct := policy.Addresses{Source: p.Ports[1].FixedIPs[0], Destination: p.Ports[0].FixedIPs[0]}
	path, q := policy.Path{Sender: "b", Receiver: "a", Sent: direct, Received: direct, Routed: true}, policy.Test{Protocol: policy.UDP, Port: 53}
	want.Equal(t, "through a router", ExplainAlong(p, path, q).Verdict, "allow")

	path.Broken = "they are apart"
	e := ExplainAlong(p, path, q)
	want.Equal(t, "between networks that are apart", []string{e.Verdict, e.Unreachable, e.Receiver.Verdict}, []string{"drop", "they are apart", "allow"})

	path.Broken, path.Sent.Destination, path.Received.Source = "", netip.MustParseAddr("203.0.113.1"), netip.MustParseAddr("203.0.113.2")
	e = ExplainAlong(p, path, q)
	want.Equal(t, "through floating IPs", []string{e.Verdict, e.Packet, e.Sender.Verdict, e.Receiver.Mismatch},
		[]string{"drop", "udp 10.0.0.2:49152 > 203.0.113.1:53", "allow", "wrong remote address"})
}

func TestConnectionsAreLookedForOnlyOnTheVLANsOfTheEnds(t *testing.T) {
	p := policytest.TwoVMs(53)
	stranger := p.Ports[0]
	bound := &plan.Binding{Ports: []plan.Port{
		{Policy: &p.Ports[0], Interface: &ovsdb.Interface{}, VLAN: 10}, {Policy: &stranger, Interface: &ovsdb.Interface{}, VLAN: 20},
	}}
	e := want.Got(Explain(p, policy.Test{From: "192.0.2.1", To: "a", Protocol: policy.UDP, Port: 53}))(t)
	want.Equal(t, "the ports", e.onTheEndsVLANs(bound).Ports, bound.Ports[:1])
}
