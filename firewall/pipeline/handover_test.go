package pipeline

import (
	"testing"

	"github.com/ovsfw/ovsfw/firewall/flow"
	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/fixtures/policytest"
	"github.com/ovsfw/ovsfw/fixtures/want"
)

func TestABundleThatDropsAMACIsKnown(t *testing.T) {
	// b is on another VLAN than a, and the pair is at the same MAC on both.
	flows := func(pairAt string, bIsPlugged bool, wayOut ...uint16) flow.Set {
		p := policytest.TwoVMs(53)
		for i := range p.Ports {
			if port := &p.Ports[i]; pairAt == port.Name || pairAt == "both" {
				port.AddressPairs = []policy.Address{{Prefix: policy.HostPrefix(port.FixedIPs[0].Next().Next()), MAC: policy.MAC{2}}}
			}
		}
		layout := layOut(p)
		layout.Filtered[1].VLAN = 6
		if !bIsPlugged {
			layout.Filtered, layout.Returning, layout.WayOut = layout.Filtered[:1], []policy.MAC{p.Ports[1].MAC}, wayOut
		}
		return want.Got(Compile(p, layout))(t)
	}
	for name, c := range map[string]struct {
		before, after flow.Set
		drops         bool
	}{
		"a pair comes":                  {flows("", true), flows("a", true), false},
		"a pair goes":                   {flows("a", true), flows("", true), true},
		"it stays on another VLAN":      {flows("both", true), flows("b", true), true},
		"it moves to another VLAN":      {flows("a", true), flows("b", true), true},
		"a port comes":                  {flows("", false), flows("", true), false},
		"one comes beside an uplink":    {flows("", false, 9), flows("", true), false},
		"one leaves beside an uplink":   {flows("", true), flows("", false, 9), true},
		"a port leaves, and is awaited": {flows("", true), flows("", false), false},
	} {
		want.Equal(t, name, DropsAMAC(flow.Diff(c.before, c.after)), c.drops)
	}
}
