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
		{Port: p.Ports[0].MAC.String(), AllowFrom: prefixes("192.0.2.7/32", "11.0.0.0/8"), Until: soon, Shared: true},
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

func TestAQuarantineStaysWithItsVMThroughEdits(t *testing.T) {
	p := policytest.TwoVMs()
	p.Ports[0].Name, p.Ports[0].Interface = "web1", "tap1"
	block := policy.Block{Interface: "tap1"}
	block.Identify(&p.Ports[0], p)
	for what, c := range map[string]struct {
		port  policy.Port
		holds bool
	}{
		"renamed":                      {policy.Port{Name: "old", MAC: p.Ports[0].MAC}, true},
		"left out, and without a MAC":  {policy.Port{Name: "tap1", Interface: "tap1"}, true},
		"a new VM with the same name":  {policy.Port{Name: "web1", MAC: p.Ports[1].MAC}, false},
		"a new VM at the same place":   {policy.Port{Name: "new", Interface: "tap1", MAC: p.Ports[1].MAC}, false},
		"another one without anything": {policy.Port{Name: "other"}, false},
	} {
		want.Equal(t, what, block.Holds(&c.port), c.holds)
	}
	block.Identify(&policy.Port{Name: "vnet0", Interface: "vnet0"}, p)
	want.Equal(t, "named later", block.Holds(&policy.Port{Name: "web2", Interface: "vnet0", MAC: p.Ports[1].MAC}), true)
}
