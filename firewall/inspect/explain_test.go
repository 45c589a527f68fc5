package inspect

import (
	"context"
	"errors"
	"net/netip"
	"testing"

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
	ask := func(_ context.Context, ip netip.Addr) (string, error) {
		if ip.String() == "192.0.2.66" {
			return "", errors.New("403")
		}
		return map[string]string{"192.0.2.7": "a floating IP"}[ip.String()], nil
	}
	for _, c := range []struct {
		from            string
		port            uint16
		verdict, reason string
	}{
		{"10.0.0.77", 53, "unknown", "10.0.0.77 is a port of group a on another host"},
		{"192.0.2.7", 53, "unknown", "192.0.2.7 is a floating IP"},
		{"192.0.2.66", 53, "unknown", "could not be asked (403)"},
		{"192.0.2.7", 54, "drop", "a floating IP"},
		{"192.0.2.8", 53, "allow", ""},
	} {
		e := want.Got(Explain(p, policy.Test{From: c.from, To: "a", Protocol: policy.UDP, Port: c.port}))(t)
		e.DoubtCloudEnds(t.Context(), p, ask)
		want.Equal(t, "the verdict from "+c.from, e.Verdict, c.verdict)
		want.Contains(t, e.Unjudged["sender"], c.reason)
	}
}
