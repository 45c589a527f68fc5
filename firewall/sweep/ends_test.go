package sweep

import (
	"context"
	"net/netip"
	"testing"

	"github.com/ovsfw/ovsfw/ctmark"
	"github.com/ovsfw/ovsfw/firewall/plan"
	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/fixtures/policytest"
	"github.com/ovsfw/ovsfw/fixtures/want"
)

// port is in zone 5, and allows one direction, both or neither.
func port(name, prefix string, allowed ...policy.Direction) *Port {
	return &Port{
		Label: name, Zones: []uint16{5}, Sources: []policy.Address{{Prefix: netip.MustParsePrefix(prefix)}},
		Allows: func(_ context.Context, direction policy.Direction, _ policy.MAC, _ policy.Packet) (policy.Verdict, error) {
			return policy.Verdict{Allow: len(allowed) == 2 || len(allowed) == 1 && allowed[0] == direction, Reason: "so"}, nil
		},
	}
}

func TestAConnectionIsAllowedOnlyIfEveryEndSaysSo(t *testing.T) {
	const in, out = policy.Ingress, policy.Egress
	router := port("router", "0.0.0.0/0", in)
	router.Sources = append(router.Sources, policy.Address{Prefix: netip.MustParsePrefix("10.0.0.2/32")})
	for name, c := range map[string]struct {
		ports   []*Port
		verdict ctmark.Verdict
		port    string
	}{
		"both allow":                  {[]*Port{port("a", "10.0.0.1/32", out), port("b", "10.0.0.2/32", in)}, ctmark.Allowed, "a,b"},
		"the receiver denies":         {[]*Port{port("a", "10.0.0.1/32", out), port("b", "10.0.0.2/32", out)}, ctmark.Denied, "a,b"},
		"the longest prefix answers":  {[]*Port{port("wide", "10.0.0.2/31"), port("b", "10.0.0.2/32", in)}, ctmark.Allowed, "b"},
		"a router is at one end only": {[]*Port{router}, ctmark.Allowed, "router"},
		"two holders disagree":        {[]*Port{port("x", "10.0.0.2/32", in), port("y", "10.0.0.2/32")}, ctmark.Unknown, "x,y"},
		"a mere prefix denies":        {[]*Port{port("a", "10.0.0.1/32", out), port("wide", "10.0.0.2/31")}, ctmark.Unknown, "a,wide"},
		"nobody has either address":   {[]*Port{port("c", "10.0.0.3/32", in, out)}, ctmark.Unknown, ""},
		"nobody has the zone":         {nil, ctmark.Unknown, ""},
	} {
		entry := ctmark.Entry{Zone: 5, Tuple: ctmark.Tuple{Source: netip.MustParseAddr("10.0.0.1"), Destination: netip.MustParseAddr("10.0.0.2")}}
		j := NewJudge(c.ports)
		judgement := want.Got(j.Decide(t.Context(), entry, j.Ends(entry)))(t)
		want.Equal(t, name, [2]string{string(judgement.Verdict), judgement.Port}, [2]string{string(c.verdict), c.port})
	}
}

func TestAConnectionSurvivesOnlyIfItGoesOnBothWays(t *testing.T) {
	p := policytest.TwoVMs(53)
	packet := policy.Packet{Protocol: policy.UDP, Source: p.Ports[1].FixedIPs[0], Destination: p.Ports[0].FixedIPs[0], DestinationPort: 53}
	survives := func(state string) bool {
		return Survives(policy.NewIndex(p), plan.Port{Policy: &p.Ports[0], State: state}, policy.Ingress, packet).Allow
	}
	want.Equal(t, "filtered, and closed", []bool{survives(plan.Filtered), survives(plan.Closed)}, []bool{true, false})
	p.SecurityGroups[0].Stateless = true
	want.Equal(t, "stateless without a rule for replies", survives(plan.Filtered), false)
	p.SecurityGroups[0].Stateless, p.Ports[0].FixedIPs = false, nil
	want.Equal(t, "after losing its address", survives(plan.Filtered), false)
}

func TestARoutersEntrySaysWhichWayItHasCrossed(t *testing.T) {
	const cameIn, wentOut = 1 << 6, 1 << 7
	j := NewJudge([]*Port{port("router", "0.0.0.0/0", policy.Ingress)})
	for mark, verdict := range map[uint32]ctmark.Verdict{0: ctmark.Unknown, cameIn: ctmark.Allowed, wentOut: ctmark.Denied, cameIn | wentOut: ctmark.Denied} {
		entry := ctmark.Entry{Zone: 5, Mark: mark, Tuple: ctmark.Tuple{Source: netip.MustParseAddr("10.0.0.1"), Destination: netip.MustParseAddr("10.0.0.2")}}
		want.Equal(t, "the verdict", want.Got(j.Decide(t.Context(), entry, j.Ends(entry)))(t).Verdict, verdict)
	}
}
