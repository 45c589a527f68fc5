package inspect

import (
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
