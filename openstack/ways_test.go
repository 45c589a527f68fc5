package openstack

import (
	"fmt"
	"net/netip"
	"testing"

	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/fixtures/want"
)

func TestWaysAgreeWithTraces(t *testing.T) {
	source := tenants(t)
	p := &policy.Policy{}
	for _, port := range [][3]string{
		{"app", "front", "10.0.0.6"}, {"db", "back", "10.1.0.5"}, {"edge", "public", "203.0.113.50"}, {"hermit", "island", "10.9.0.5"},
		{"stranger", "other", "10.0.0.7"}, {"x-sleeper", "paused", "10.3.0.5"},
	} {
		p.Ports = append(p.Ports, policy.Port{Name: port[0], Network: port[1], FixedIPs: []netip.Addr{netip.MustParseAddr(port[2])}})
	}
	ways := want.Got(source.ReadWays(t.Context(), p))(t)
	trace := func(from, to string) policy.Path {
		return want.Got(source.Trace(t.Context(), policy.Test{From: from, To: to}))(t)
	}
	var reachable []string
	for _, a := range p.Ports {
		for _, b := range p.Ports {
			path := trace(a.Name, b.Name)
			want.Equal(t, a.Name+" to "+b.Name, ways.Join(&a, &b, a.FixedIPs[0], b.FixedIPs[0]), path.Broken == "" && path.Sent == path.Received)
		}
		want.Equal(t, a.Name+" gets out", ways.FacesInternet(&a, a.FixedIPs[0], policy.Egress), trace(a.Name, "198.51.100.7").Broken == "")
		if ways.FacesInternet(&a, a.FixedIPs[0], policy.Ingress) {
			reachable = append(reachable, a.Name)
		}
	}
	want.Equal(t, "what the internet reaches", fmt.Sprint(reachable), "[db edge]")
}
