package policy

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
)

// An Endpoint is what a user named: a port, an address, or both; or a DNS name.
type Endpoint struct {
	// Port is nil for an address that no port of the policy has.
	Port    *Port
	Address netip.Addr
	MAC     MAC
	Name    string
}

var errNoAddresses = errors.New("have no addresses of one IP version that suits the question")

// resolve finds both ends of a question, with addresses of one IP version.
func resolve(p *Policy, q Test) (from, to Endpoint, err error) {
	if from, err = findEndpoint(p, q.From); err != nil {
		return from, to, err
	}
	if to, err = findEndpoint(p, q.To); err != nil {
		return from, to, err
	}
	receivers, _ := holdersOf(p, q.To, to)
	senders, _ := holdersOf(p, q.From, from)
	if len(receivers) == 1 {
		from = onNetworkOf(to, senders)[0]
	}
	to = onNetworkOf(from, apartFrom(from, receivers))[0]
	for _, family := range q.Families() {
		if a, b := from.in(p, family, to.Address), to.in(p, family, from.Address); a.Address.IsValid() && b.Address.IsValid() {
			return a, b, nil
		}
	}
	return from, to, fmt.Errorf("%q and %q %w", q.From, q.To, errNoAddresses)
}

// Families returns the IP versions that a question may be about, the likelier first.
func (q Test) Families() []Family {
	switch {
	case q.Protocol == ICMPv6:
		return []Family{IPv6}
	case q.Family != "":
		return []Family{q.Family}
	}
	return []Family{IPv4, IPv6}
}

// in returns the endpoint with its address in a family, or with none. The peer may be unknown yet.
func (e Endpoint) in(p *Policy, family Family, peer netip.Addr) Endpoint {
	var candidates []netip.Addr
	switch {
	case e.Address.IsValid():
		candidates = append(candidates, e.Address)
	case e.Name != "":
		for _, r := range p.Resolved {
			if r.Name == e.Name && r.Address.IsValid() {
				candidates = append(candidates, r.Address)
			}
		}
	default:
		// A guest claims its link-local address first, but reaches only its own link with it.
		learned := slices.DeleteFunc(slices.Clone(e.Port.LearnedIPs), netip.Addr.IsLinkLocalUnicast)
		candidates = slices.Concat(e.Port.FixedIPs, learned, e.Port.StandIns)
		if peer.IsLinkLocalUnicast() || peer.IsLinkLocalMulticast() {
			candidates = append(candidates, e.Port.LinkLocal())
		}
	}
	e.Address = netip.Addr{}
	if i := slices.IndexFunc(candidates, func(ip netip.Addr) bool { return FamilyOf(ip) == family }); i >= 0 {
		e.Address = candidates[i]
	}
	return e
}

// findEndpoint reads an address or a port's name. Of several ports that hold an address, it takes the first by [claimsTo].
func findEndpoint(p *Policy, text string) (Endpoint, error) {
	if ip, err := netip.ParseAddr(text); err == nil {
		ip = ip.WithZone("").Unmap()
		if all := claimsTo(p, ip); len(all) > 0 {
			return Endpoint{Port: all[0].port, Address: ip, MAC: all[0].MAC}, nil
		}
		return Endpoint{Address: ip}, nil
	}
	port, err := p.FindPort(text)
	if errors.Is(err, ErrNoSuchPort) {
		if end, found := findPortAt(p, text); found {
			return end, nil
		}
		if name, err := ParseNamePattern(text); err == nil && len(p.Resolvers) > 0 && looksLikeAHost(name) {
			return Endpoint{Name: name}, nil
		}
		return Endpoint{}, fmt.Errorf("%q is neither an IP address nor a port of the policy", text)
	}
	if err != nil {
		return Endpoint{}, err
	}
	return Endpoint{Port: port, MAC: port.MAC}, nil
}

// looksLikeAHost is false for what is more likely a slip in a port's name, or in an address.
func looksLikeAHost(name string) bool {
	lastDot := strings.LastIndex(name, ".")
	return lastDot > 0 && strings.Trim(name[lastDot+1:], "0123456789") != ""
}

// findPortAt reads "PORT@ADDRESS", which is how to ask about an address that does not point to its port, as a router's does not.
func findPortAt(p *Policy, text string) (end Endpoint, found bool) {
	at := strings.LastIndex(text, "@")
	ip, notAnAddress := netip.ParseAddr(text[at+1:])
	port, notAPort := p.FindPort(text[:max(at, 0)])
	if notAnAddress != nil || notAPort != nil {
		return end, false
	}
	ip = ip.WithZone("").Unmap()
	return Endpoint{Port: port, Address: ip, MAC: port.macAt(ip)}, true
}

// macAt returns the MAC that goes with one of the port's addresses.
func (p *Port) macAt(ip netip.Addr) MAC {
	for _, source := range p.HeldSources() {
		if source.Prefix.Contains(ip) {
			return source.MAC
		}
	}
	return p.MAC
}

// holdersOf returns the ports that an end of a question could be: the best claims to its address, which are
// equal, and the lesser ones. A port's name, or an outside address, is only itself.
func holdersOf(p *Policy, text string, end Endpoint) (best, lesser []Endpoint) {
	if _, err := netip.ParseAddr(text); err != nil || end.Port == nil {
		return []Endpoint{end}, nil
	}
	all := claimsTo(p, end.Address)
	for _, c := range all {
		if holder := (Endpoint{Port: c.port, Address: end.Address, MAC: c.MAC}); c.rank() == all[0].rank() {
			best = append(best, holder)
		} else {
			lesser = append(lesser, holder)
		}
	}
	return best, lesser
}

// apartFrom leaves a sender out of those who share an address. What it sends there leaves it only for another.
func apartFrom(sender Endpoint, holders []Endpoint) []Endpoint {
	others := slices.DeleteFunc(slices.Clone(holders), func(holder Endpoint) bool { return holder.Port == sender.Port })
	if len(others) == 0 {
		return holders
	}
	return others
}

// onNetworkOf prefers, of those who share an address, the ones on the other end's network. The rest are other tenants.
func onNetworkOf(other Endpoint, holders []Endpoint) []Endpoint {
	near := slices.DeleteFunc(slices.Clone(holders), func(holder Endpoint) bool { return !holder.Port.SharesNetworkWith(other.Port) })
	if len(near) == 0 {
		return holders
	}
	return near
}

// A holding is the best of one port's addresses that hold some IP.
type holding struct {
	port *Port
	Address
	// owns is set for a fixed, learned or link-local address, and clear for an address pair.
	owns bool
}

func (h holding) rank() int {
	if h.owns {
		return h.Prefix.Bits() + 1
	}
	return h.Prefix.Bits()
}

// claimsTo returns the owner of an address first, and then the pairs that hold it, narrowest first.
// A pair that spans much of the internet, as a router's does, does not make an address the port's.
func claimsTo(p *Policy, ip netip.Addr) (claims []holding) {
	for i := range p.Ports {
		best := holding{port: &p.Ports[i], owns: slices.Contains(p.Ports[i].OwnIPs(), ip) || p.Ports[i].LinkLocal() == ip}
		for _, source := range best.port.Sources() {
			if source.Prefix.Contains(ip) && source.Prefix.Bits() > best.Prefix.Bits() {
				best.Address = source
			}
		}
		if best.Prefix.Bits() >= LargestNetwork(ip) {
			claims = append(claims, best)
		}
	}
	slices.SortFunc(claims, func(a, b holding) int { return cmp.Or(b.rank()-a.rank(), cmp.Compare(a.port.Name, b.port.Name)) })
	return claims
}

// OtherHolders returns the ports, besides the one that answers, which have an endpoint's address as a pair.
func OtherHolders(p *Policy, end Endpoint) (holders []*Port) {
	for _, c := range claimsTo(p, end.Address) {
		if !c.owns && c.port.SharesNetworkWith(end.Port) && (end.Port == nil || c.port.Name != end.Port.Name) { // Another owner is on another network.
			holders = append(holders, c.port)
		}
	}
	return holders
}
