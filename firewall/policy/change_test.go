package policy

import (
	"fmt"
	"slices"
	"testing"
)

func TestChanges(t *testing.T) {
	const vm = "port vm fa:16:3e:00:00:01 [10.0.0.1, 10.0.9.0/24, fd00::1] groups [web]"
	for _, test := range []struct {
		edit func(*Policy)
		want []string
	}{
		{func(p *Policy) { slices.Reverse(p.SecurityGroups[0].Rules) }, nil},
		{func(p *Policy) { p.Ports[0].Description = "new" }, nil},
		{func(p *Policy) {
			p.Settings = Settings{PermittedEthertypes: []uint16{0x88cc}, ConntrackLimit: 9, PassFloods: true}
		}, []string{
			"add setting conntrack_limit 9", "add setting flood pass", "add setting permitted_ethertypes 0x88cc",
		}},
		{func(p *Policy) { p.SecurityGroups[0].Rules[0].Family = IPv6 }, []string{
			"remove rule web ingress IPv4 tcp", "add rule web ingress IPv6 tcp",
		}},
		{func(p *Policy) { p.SecurityGroups[1].Stateless = true }, []string{
			"remove group db stateful", "add group db stateless",
		}},
		{func(p *Policy) { p.AddressGroups[0].Addresses = nil }, []string{"remove member office 192.0.2.0/24"}},
		{func(p *Policy) { p.Ports[0].Unfiltered = true }, []string{"remove " + vm, "add " + vm + " unfiltered"}},
		{func(p *Policy) {
			port := &p.Ports[0]
			port.Interface, port.ExternalIDs = "tap0", map[string]string{"k": "v"}
			port.ConntrackLimit, port.Closed = 5, "down"
		}, []string{"remove " + vm, "add " + vm + " on tap0 k=v limit 5 closed"}},
	} {
		before := withRules(ingress(IPv4, TCP), ingress(IPv4, UDP))
		after := withRules(ingress(IPv4, TCP), ingress(IPv4, UDP))
		test.edit(after)
		var got []string
		for _, change := range Changes(before, after) {
			got = append(got, fmt.Sprint(change.Action, " ", change.Kind, " ", change.Name, " ", change.Detail))
		}
		if !slices.Equal(got, test.want) {
			t.Errorf("got %q, want %q", got, test.want)
		}
	}
}
