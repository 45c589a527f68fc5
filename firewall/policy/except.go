package policy

import (
	"net/netip"
	"slices"
	"sort"

	"go4.org/netipx"
)

// members returns Addresses and Listed without Except. Only a prefix that Except touches is split, so a
// change to a long list changes few flows. A nil group has none.
func (g *AddressGroup) members() []Address {
	if g == nil {
		return nil
	}
	var builder netipx.IPSetBuilder
	for _, prefix := range g.Except {
		builder.AddPrefix(prefix)
	}
	except, _ := builder.IPSet() // It fails only for invalid prefixes, and leaves those out.
	holes := except.Ranges()

	var members []Address
	members = slices.Grow(members, len(g.Addresses)+len(g.Listed))
	var parts []netip.Prefix
	for _, list := range [][]netip.Prefix{g.Addresses, g.Listed} {
		for _, prefix := range list {
			parts = appendWithout(parts[:0], prefix.Masked(), holes)
			for _, part := range parts {
				members = append(members, Address{Prefix: part})
			}
		}
	}
	return members
}

func (g *AddressGroup) contains(ip netip.Addr) bool {
	holds := func(prefix netip.Prefix) bool { return prefix.Contains(ip) }
	return g != nil && !slices.ContainsFunc(g.Except, holds) && (slices.ContainsFunc(g.Addresses, holds) || slices.ContainsFunc(g.Listed, holds))
}

// appendWithout appends what is left of a prefix once the holes, which are sorted and apart, are taken out.
func appendWithout(parts []netip.Prefix, prefix netip.Prefix, holes []netipx.IPRange) []netip.Prefix {
	if len(holes) == 0 {
		return append(parts, prefix)
	}
	from := prefix.Addr()
	to := netipx.PrefixLastIP(prefix)
	first := sort.Search(len(holes), func(i int) bool { return !holes[i].To().Less(from) })
	if first == len(holes) || to.Less(holes[first].From()) {
		return append(parts, prefix)
	}
	for _, hole := range holes[first:] {
		if to.Less(hole.From()) {
			break
		}
		if from.Less(hole.From()) {
			parts = netipx.IPRangeFrom(from, hole.From().Prev()).AppendPrefixes(parts)
		}
		if !hole.To().Less(to) {
			return parts
		}
		from = hole.To().Next()
	}
	return netipx.IPRangeFrom(from, to).AppendPrefixes(parts)
}

// CountMembers is the length of [Index.Peers] without the addresses of names, which guests bring about, and for which
// no port may be closed. It costs nothing for an address group without Except.
func (x *Index) CountMembers(remote Remote) int {
	switch group := x.addressGroups[remote.Name]; {
	case !remote.IsAddressGroup:
		return len(x.Peers(remote))
	case group != nil && len(group.Except) == 0:
		return len(group.Addresses) + len(group.Listed)
	default:
		return len(group.members())
	}
}
