package policy

import (
	"net/netip"
	"slices"

	"go4.org/netipx"
)

// pools are where stand-ins come from: the ranges for benchmarks, or if a list of bogons has those, anywhere.
var pools = map[Family][]netipx.IPRange{
	IPv4: {netipx.MustParseIPRange("198.18.0.1-198.19.255.254"), netipx.MustParseIPRange("1.0.0.1-126.255.255.254")},
	IPv6: {netipx.MustParseIPRange("2001:2::1-2001:2::ffff:ffff"), netipx.MustParseIPRange("2000::1-3fff::")},
}

// WithStandIns returns copies of the policies, in which a port that learns addresses of an IP version, and
// has none, has learned a made-up one. That address is in the port's groups and in nothing else that the
// policies name. A port gets the same one in all of them. One that may use any address gets it in StandIns.
func WithStandIns(policies ...*Policy) []*Policy {
	type holder struct {
		mac MAC
		// twin tells apart the ports that share a MAC on different VLANs.
		twin   int
		family Family
	}
	free := map[Family]*supply{}
	given := map[holder]netip.Addr{}
	copies := make([]*Policy, len(policies))
	for n, p := range policies {
		changed := *p
		twins := map[MAC]int{}
		changed.Ports = slices.Clone(p.Ports)
		for i := range changed.Ports {
			port := &changed.Ports[i]
			twins[port.MAC]++
			for _, family := range []Family{IPv4, IPv6} {
				if !port.Learn.Has(family) && !port.AnyAddress || port.ReachesBeyondItsLink(family) {
					continue
				}
				key := holder{port.MAC, twins[port.MAC], family}
				if free[family] == nil {
					free[family] = newSupply(pools[family], policies)
				}
				if !given[key].IsValid() {
					given[key] = free[family].take()
				}
				if port.Learn.Has(family) {
					port.LearnedIPs = append(slices.Clip(port.LearnedIPs), given[key])
				} else {
					port.StandIns = append(slices.Clip(port.StandIns), given[key])
				}
			}
		}
		copies[n] = &changed
	}
	return copies
}

// WithStandInsForNames returns copies of the policies in which each of the names has a made-up public address in each
// IP version, and the names by those addresses. A pattern stands for the names that only it matches.
func WithStandInsForNames(names []string, policies ...*Policy) (copies []*Policy, standsFor map[netip.Addr]string) {
	if len(names) == 0 {
		return policies, nil
	}
	var made []Resolved
	standsFor = map[netip.Addr]string{}
	for _, family := range []Family{IPv4, IPv6} {
		free := newSupply(pools[family][1:], policies)
		for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
			free.take() // With gaps, no range has two of them.
			ip := free.take()
			made = append(made, Resolved{Name: name, Address: ip})
			standsFor[ip] = name
		}
	}
	for _, p := range policies {
		changed := *p
		changed.Resolved = slices.Concat(p.Resolved, made)
		copies = append(copies, &changed)
	}
	return copies, standsFor
}

// AllNames returns the patterns of all address groups.
func (p *Policy) AllNames() (patterns []string) {
	for _, group := range p.AddressGroups {
		patterns = append(patterns, group.Names...)
	}
	return patterns
}

// A supply hands out the addresses of its ranges in order.
type supply struct{ ranges []netipx.IPRange }

func newSupply(pools []netipx.IPRange, policies []*Policy) *supply {
	var s supply
	for _, pool := range pools {
		var builder netipx.IPSetBuilder
		builder.AddRange(pool)
		for _, p := range policies {
			eachPrefix(p, func(prefix netip.Prefix) {
				if prefix.Bits() > 0 { // The whole internet has every stand-in, as it has every real address.
					builder.RemovePrefix(prefix)
				}
			})
		}
		set, _ := builder.IPSet() // A valid policy has no invalid prefix.
		s.ranges = append(s.ranges, set.Ranges()...)
	}
	s.ranges = append(s.ranges, pools[len(pools)-1]) // For a policy that names every address.
	return &s
}

func (s *supply) take() netip.Addr {
	first := s.ranges[0]
	s.ranges[0] = netipx.IPRangeFrom(first.From().Next(), first.To())
	if first.From() == first.To() {
		s.ranges = s.ranges[1:]
	}
	return first.From()
}

// eachPrefix visits every address and prefix that a policy names, and some that are not valid.
func eachPrefix(p *Policy, visit func(netip.Prefix)) {
	for _, group := range p.SecurityGroups {
		for _, member := range group.Members {
			visit(member.Prefix)
		}
		for i := range group.Rules {
			for _, prefix := range slices.Concat(group.Rules[i].AllRemotePrefixes(), group.Rules[i].LocalPrefixes) {
				visit(prefix)
			}
		}
	}
	for _, group := range p.AddressGroups {
		for _, prefix := range slices.Concat(group.Addresses, group.Listed, group.Except) {
			visit(prefix)
		}
	}
	for i := range p.Ports {
		for _, address := range p.Ports[i].Addresses() {
			visit(address.Prefix)
		}
	}
	for _, r := range p.Resolved {
		visit(HostPrefix(r.Address))
	}
	for _, block := range p.Blocks {
		visit(block.Prefix)
		for _, prefix := range block.AllowFrom {
			visit(prefix)
		}
	}
}
