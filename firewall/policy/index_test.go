package policy

import (
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"
)

func TestAWideClaimCountsOnlyWithItsMAC(t *testing.T) {
	for _, test := range []struct {
		prefixes []string
		wide     bool
	}{
		{[]string{"10.0.0.0/8"}, false},
		{[]string{"10.0.0.0/8", "10.0.0.0/8"}, false},
		{[]string{"10.0.0.0/8", "fd00::/16"}, false},
		{[]string{"10.0.0.0/8", "11.0.0.0/8"}, true},
		{[]string{"0.0.0.0/0"}, true},
	} {
		group := SecurityGroup{Name: "g"}
		for _, text := range test.prefixes {
			group.Members = append(group.Members, Address{prefix(text), mac(7)})
		}
		index := NewIndex(&Policy{SecurityGroups: []SecurityGroup{group}})
		fromHolder := index.isMember(Remote{Name: "g"}, ip("10.1.1.1"), mac(7))
		fromOther := index.isMember(Remote{Name: "g"}, ip("10.1.1.1"), mac(8))
		if !fromHolder || fromOther == test.wide {
			t.Errorf("%v: a member from its holder: %v, from another MAC: %v", test.prefixes, fromHolder, fromOther)
		}
	}
}

func TestMembershipAgreesWithASearchOfTheMembers(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	randomIP := func() netip.Addr {
		v4 := netip.AddrFrom4([4]byte{byte(r.IntN(4) * 85), 0, 0, byte(r.IntN(8))})
		mapped := netip.AddrFrom16(v4.As16())
		return []netip.Addr{v4, mapped, netip.AddrFrom16([16]byte{0xfd, 15: byte(r.IntN(8))})}[r.IntN(3)]
	}
	for range 300 {
		group := SecurityGroup{Name: "g"}
		for range r.IntN(6) {
			address := randomIP()
			bits := address.BitLen() - []int{0, 1, 2, 26, 32, address.BitLen()}[r.IntN(6)]
			group.Members = append(group.Members, Address{netip.PrefixFrom(address, bits), mac(byte(r.IntN(2)))})
		}
		index, remote := NewIndex(&Policy{SecurityGroups: []SecurityGroup{group}}), Remote{Name: "g"}
		for range 20 {
			address, from := randomIP(), mac(byte(r.IntN(3)))
			want := slices.ContainsFunc(index.Members(remote), func(member Address) bool {
				return member.Prefix.Contains(address) && (member.MAC.IsZero() || member.MAC == from)
			})
			if got := index.isMember(remote, address, from); got != want {
				t.Fatalf("%s at %s in %v: got %v", address, from, group.Members, got)
			}
		}
	}
}

func TestLocalPortsAreMembersOfTheirGroups(t *testing.T) {
	got := NewIndex(withRules()).Members(Remote{Name: "web"})
	want := []Address{{Prefix: prefix("10.0.0.1/32")}, {Prefix: prefix("fd00::1/128")}, {Prefix: prefix("10.0.9.0/24")}}
	if !slices.Equal(got, want) {
		t.Errorf("got %v", got)
	}
}

func TestAStatefulGroupWithoutRulesLeavesAPortStateless(t *testing.T) {
	p := withRules(ingress(IPv4, TCP))
	p.SecurityGroups[0].Stateless = true
	p.Ports[0].SecurityGroups = []string{"web", "db-id"}
	if !NewIndex(p).Stateless(&p.Ports[0]) || p.Validate() != nil {
		t.Errorf("the port is stateful, or invalid: %v", p.Validate())
	}
}
