package diff

import (
	"cmp"
	"fmt"
	"hash/maphash"
	"net/netip"
	"slices"
	"strings"

	"go4.org/netipx"

	"github.com/ovsfw/ovsfw/firewall/policy"
)

// A set is some addresses. Sets of the same addresses are the same pointer.
type set struct {
	number int
	// ranges are in order, and do not touch.
	ranges []netipx.IPRange
}

// sets makes each set once, and keeps the classes of each combination: most ports have their groups in common.
type sets struct {
	seed       maphash.Seed
	byHash     map[uint64][]*set
	count      int
	partitions map[string][]*class
}

func newSets() *sets {
	return &sets{seed: maphash.MakeSeed(), byHash: map[uint64][]*set{}, partitions: map[string][]*class{}}
}

func (s *sets) of(prefixes ...netip.Prefix) *set { return s.ofRanges(rangesOf(prefixes)) }

// ofList takes a rule's list of prefixes, which is empty for all addresses.
func (s *sets) ofList(prefixes []netip.Prefix, family policy.Family) *set {
	if len(prefixes) == 0 {
		return s.of(policy.Everywhere[family])
	}
	return s.of(policy.PrefixesIn(family, prefixes)...)
}

func (s *sets) ofRanges(ranges []netipx.IPRange) *set {
	var hash maphash.Hash
	hash.SetSeed(s.seed)
	for _, r := range ranges {
		maphash.WriteComparable(&hash, r)
	}
	sum := hash.Sum64()
	for _, known := range s.byHash[sum] {
		if slices.Equal(known.ranges, ranges) {
			return known
		}
	}
	s.count++
	fresh := &set{s.count, ranges}
	s.byHash[sum] = append(s.byHash[sum], fresh)
	return fresh
}

func rangesOf(prefixes []netip.Prefix) []netipx.IPRange {
	var builder netipx.IPSetBuilder
	for _, prefix := range prefixes {
		builder.AddPrefix(prefix)
	}
	return build(&builder).Ranges()
}

// merge puts ranges in order, and joins those that touch. It does so in place, which a builder of sets cannot.
func merge(ranges []netipx.IPRange) []netipx.IPRange {
	slices.SortFunc(ranges, func(a, b netipx.IPRange) int { return a.From().Compare(b.From()) })
	merged := ranges[:0]
	for _, r := range ranges {
		last := len(merged) - 1
		switch {
		case last < 0 || merged[last].To().Less(r.From()) && merged[last].To().Next() != r.From():
			merged = append(merged, r)
		case merged[last].To().Less(r.To()):
			merged[last] = netipx.IPRangeFrom(merged[last].From(), r.To())
		}
	}
	return merged
}

func holds(ranges []netipx.IPRange, ip netip.Addr) bool {
	rest := from(ranges, ip)
	return len(rest) > 0 && rest[0].Contains(ip)
}

func overlaps(ranges []netipx.IPRange, other netipx.IPRange) bool {
	rest := from(ranges, other.From())
	return len(rest) > 0 && rest[0].Overlaps(other)
}

// from leaves out the ranges that end before ip.
func from(ranges []netipx.IPRange, ip netip.Addr) []netipx.IPRange {
	i, _ := slices.BinarySearchFunc(ranges, ip, func(r netipx.IPRange, ip netip.Addr) int { return r.To().Compare(ip) })
	return ranges[i:]
}

// A remote is a group's addresses, by the MAC with which they count. Those under the zero MAC count with any,
// and so are in all the others too.
type remote map[policy.MAC]*set

func (r *remote) at(mac policy.MAC) *set { return cmp.Or((*r)[mac], (*r)[policy.MAC{}]) }

func (s *sets) remoteOf(members []policy.Address) *remote {
	byMAC := map[policy.MAC][]netip.Prefix{{}: nil}
	for _, member := range members {
		byMAC[member.MAC] = append(byMAC[member.MAC], member.Prefix)
	}
	r := remote{}
	for mac, prefixes := range byMAC {
		if !mac.IsZero() {
			prefixes = append(prefixes, byMAC[policy.MAC{}]...)
		}
		r[mac] = s.of(prefixes...)
	}
	return &r
}

// A class is addresses that are all in the same sets.
type class struct{ ranges []netipx.IPRange }

// classes divides a family's addresses by the sets.
func (s *sets) classes(family policy.Family, by []*set) []*class {
	by = slices.Compact(slices.SortedFunc(slices.Values(by), func(a, b *set) int { return a.number - b.number }))
	var key strings.Builder
	key.WriteString(string(family))
	lists := make([][]netipx.IPRange, len(by))
	for i, each := range by {
		lists[i] = each.ranges
		fmt.Fprint(&key, " ", each.number)
	}
	if s.partitions[key.String()] == nil {
		s.partitions[key.String()] = split(family, lists)
	}
	return s.partitions[key.String()]
}

// split divides a family's addresses by lists of ranges, in one pass over those at which a range begins or has ended.
func split(family policy.Family, lists [][]netipx.IPRange) []*class {
	type edge struct {
		at   netip.Addr
		list int
	}
	all := netipx.RangeOfPrefix(policy.Everywhere[family])
	lists = append([][]netipx.IPRange{{all}}, lists...)
	last := all.To()
	var edges []edge
	for i, list := range lists {
		for _, r := range list {
			for _, at := range []netip.Addr{r.From(), r.To().Next()} {
				if at.BitLen() == last.BitLen() { // Neither of the other family, nor past the last address.
					edges = append(edges, edge{at, i})
				}
			}
		}
	}
	slices.SortFunc(edges, func(a, b edge) int { return a.at.Compare(b.at) })
	var classes []*class
	inside := make([]byte, len(lists)/8+1)
	byLists := map[string]*class{}
	for i, e := range edges {
		inside[e.list/8] ^= 1 << (e.list % 8)
		end := last
		if i+1 < len(edges) {
			end = edges[i+1].at.Prev()
		}
		if end.Less(e.at) { // The next edge is at the same address.
			continue
		}
		part := byLists[string(inside)]
		if part == nil {
			part = &class{}
			byLists[string(inside)] = part
			classes = append(classes, part)
		}
		part.ranges = append(part.ranges, netipx.IPRangeFrom(e.at, end))
	}
	return classes
}

// common returns the first addresses, up to so many ranges, that two classes share. It is nil if they share none.
func (c *class) common(other *class, most int) *class {
	var shared []netipx.IPRange
	for _, o := range other.ranges {
		if len(shared) == most {
			break
		}
		for _, r := range from(c.ranges, o.From()) {
			if o.To().Less(r.From()) || len(shared) == most {
				break
			}
			ends := []netip.Addr{r.From(), r.To(), o.From(), o.To()}
			slices.SortFunc(ends, netip.Addr.Compare)
			shared = append(shared, netipx.IPRangeFrom(ends[1], ends[2]))
		}
	}
	if shared == nil {
		return nil
	}
	return &class{shared}
}

var examples = []netip.Addr{netip.MustParseAddr("203.0.113.9"), netip.MustParseAddr("2001:db8::9")}

// example returns an address that looks like a host's, if the class has one.
func (c *class) example() netip.Addr {
	for _, ip := range examples {
		if holds(c.ranges, ip) {
			return ip
		}
	}
	first := c.ranges[0]
	if bytes := first.From().As16(); bytes[15] == 0 && first.From() != first.To() {
		return first.From().Next()
	}
	return first.From()
}
