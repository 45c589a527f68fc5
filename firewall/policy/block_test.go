package policy

import (
	"net/netip"
	"testing"
)

func TestWhoLiftsAndReplacesABlock(t *testing.T) {
	prefix := netip.MustParsePrefix("192.0.2.0/24")
	id := func(owner string) BlockID { return BlockID{Prefix: prefix, Owner: owner} }
	for name, c := range map[string]struct{ got, want bool }{
		"its owner lifts it":                  {id("jail").Lifts(id("jail")), true},
		"another does not":                    {id(DefaultOwner).Lifts(id("jail")), false},
		"anyone lifts one without an owner":   {id("jail").Lifts(id("")), true},
		"but not by lifting all of their own": {BlockID{Owner: "jail"}.Lifts(id("")), false},
		"the admin replaces such a one":       {Block{Prefix: prefix, Owner: DefaultOwner}.Replaces(id("")), true},
		"a jail does not":                     {Block{Prefix: prefix, Owner: "jail"}.Replaces(id("")), false},
	} {
		if c.got != c.want {
			t.Errorf("%s: got %v", name, c.got)
		}
	}
}
