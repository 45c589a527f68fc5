package inspect

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/ovsfw/ovsfw/firewall/policy"
)

// An endpoint is what a user named: a port, an address, or both.
type endpoint struct {
	port    *policy.Port
	address netip.Addr
	mac     policy.MAC
}

// resolve finds both ends of a question, with addresses of one IP version.
func resolve(p *policy.Policy, q Question) (from, to endpoint, err error) {
	if from, err = findEndpoint(p, q.From); err != nil {
		return from, to, err
	}
	if to, err = findEndpoint(p, q.To); err != nil {
		return from, to, err
	}
	families := []policy.Family{policy.IPv4, policy.IPv6}
	if q.Protocol == policy.ICMPv6 {
		families = families[1:]
	} else if q.Family != "" {
		families = []policy.Family{q.Family}
	}
	for _, family := range families {
		if a, b := from.in(family), to.in(family); a.address.IsValid() && b.address.IsValid() {
			return a, b, nil
		}
	}
	return from, to, fmt.Errorf("%q and %q have no addresses of one IP version that suits the question", q.From, q.To)
}

// in returns the endpoint with its address in a family, or with none.
func (e endpoint) in(family policy.Family) endpoint {
	candidates := []netip.Addr{e.address}
	if !e.address.IsValid() {
		candidates = e.port.FixedIPs
	}
	e.address = netip.Addr{}
	if i := slices.IndexFunc(candidates, func(ip netip.Addr) bool { return policy.FamilyOf(ip) == family }); i >= 0 {
		e.address = candidates[i]
	}
	return e
}

func findEndpoint(p *policy.Policy, text string) (endpoint, error) {
	if ip, err := netip.ParseAddr(text); err == nil {
		return findAddress(p, ip.WithZone(""))
	}
	var found endpoint
	for i := range p.Ports {
		port := &p.Ports[i]
		if text == "" || !slices.Contains([]string{port.Name, port.Alias, port.Interface}, text) {
			continue
		}
		if found.port != nil {
			return found, fmt.Errorf("several ports are called %q; give an ID or an address", text)
		}
		found = endpoint{port: port, mac: port.MAC}
	}
	if found.port == nil {
		return found, fmt.Errorf("%q is neither an IP address nor a port of the policy", text)
	}
	return found, nil
}

func findAddress(p *policy.Policy, ip netip.Addr) (endpoint, error) {
	all := claimsTo(p, ip)
	switch {
	case len(all) == 0:
		return endpoint{address: ip}, nil
	case len(all) > 1 && all[1].owns:
		return endpoint{}, fmt.Errorf("ports %q and %q both have the address %s; give a port's name", all[0].port.Label(), all[1].port.Label(), ip)
	}
	return endpoint{all[0].port, ip, all[0].MAC}, nil
}

// A claim is the best of one port's addresses that hold some IP.
type claim struct {
	port *policy.Port
	policy.Address
	// owns is set for a fixed IP or the link-local address, and clear for an address pair.
	owns bool
}

// A pair that spans much of the internet, as a router's does, does not make an address the port's.
const widestClaim = 8

// claimsTo returns the owner of an address first, and then the pairs that hold it, narrowest first.
func claimsTo(p *policy.Policy, ip netip.Addr) (claims []claim) {
	for i := range p.Ports {
		best := claim{port: &p.Ports[i], owns: slices.Contains(p.Ports[i].FixedIPs, ip) || p.Ports[i].LinkLocal() == ip}
		for _, source := range best.port.Sources() {
			if source.Prefix.Contains(ip) && source.Prefix.Bits() > best.Prefix.Bits() {
				best.Address = source
			}
		}
		if best.Prefix.Bits() >= widestClaim {
			claims = append(claims, best)
		}
	}
	rank := func(c claim) int {
		if c.owns {
			return c.Prefix.Bits() + 1
		}
		return c.Prefix.Bits()
	}
	slices.SortStableFunc(claims, func(a, b claim) int { return rank(b) - rank(a) })
	return claims
}

// otherHolders returns the ports, besides those that answer, which may use the endpoints' addresses.
func otherHolders(p *policy.Policy, ends ...endpoint) []Holder {
	holders := []Holder{}
	for _, end := range ends {
		for _, c := range claimsTo(p, end.address) {
			if c.port != end.port {
				holders = append(holders, Holder{end.address, c.port.Label()})
			}
		}
	}
	return holders
}
