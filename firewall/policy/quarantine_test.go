package policy_test

import (
	"fmt"
	"net/netip"
	"testing"
	"time"

	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/fixtures/policytest"
	"github.com/ovsfw/ovsfw/fixtures/want"
)

func TestTwoQuarantinesOfAPortBothHold(t *testing.T) {
	p := policytest.TwoVMs()
	soon := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	prefixes := func(a, b string) []netip.Prefix {
		return []netip.Prefix{netip.MustParsePrefix(a), netip.MustParsePrefix(b)}
	}
	p.Blocks = []policy.Block{
		{Port: "a", AllowFrom: prefixes("192.0.2.0/24", "10.1.1.1/32"), Until: soon.Add(time.Hour)},
		{Port: "its old name", MAC: p.Ports[0].MAC, AllowFrom: prefixes("192.0.2.7/32", "11.0.0.0/8"), Until: soon, Shared: true},
	}
	want.Equal(t, "a", policy.NewIndex(p).QuarantineOf(&p.Ports[0]).Describe(), "in quarantine until 2030-01-01T01:00:00Z, but for connections from 192.0.2.7")
	want.Equal(t, "b", policy.NewIndex(p).QuarantineOf(&p.Ports[1]), nil)
	p.Blocks[1].Until = time.Time{}
	want.Equal(t, "it has an end", policy.NewIndex(p).QuarantineOf(&p.Ports[0]).Until.IsZero(), true)
}

func TestAQuarantineSparesATwinWithTheSameMAC(t *testing.T) {
	p := policytest.TwoVMs()
	p.Ports[1].MAC = p.Ports[0].MAC
	var block policy.Block
	block.Identify(&p.Ports[0], p)
	want.Equal(t, "who is held", fmt.Sprint(block.Holds(&p.Ports[0]), block.Holds(&p.Ports[1])), "true false")
}
