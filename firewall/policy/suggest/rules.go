package suggest

import (
	"cmp"
	"maps"
	"math"
	"net/netip"
	"slices"

	"github.com/ovsfw/ovsfw/firewall/policy"
)

const (
	// fewRemotes is how many addresses or networks a service lists before it takes something wider.
	fewRemotes = 2
	// A peer that uses manyPorts from firstDynamic on picks them as it goes, as passive FTP and RTP do.
	manyPorts    = 10
	firstDynamic = 10_000
)

// A remote is the far end of a rule. With only its family set, it is anywhere.
type remote struct {
	family policy.Family
	prefix netip.Prefix
	group  policy.Remote
}

// A span is a service with a range of ports in place of one.
type span struct {
	direction policy.Direction
	protocol  uint8
	numbers   policy.PortRange
}

// rulesFor returns few rules that admit the needs, in a fixed order.
func rulesFor(p *policy.Policy, index *policy.Index, needs map[service]map[netip.Addr]bool) []policy.Rule {
	type scope struct {
		direction policy.Direction
		protocol  uint8
		icmpType  policy.Octet
		remote
	}
	groups := namedSets(p, index)
	ports := map[scope][]policy.PortRange{}
	for s, peers := range spansOf(needs) {
		for _, r := range remotesFor(peers, groups) {
			key := scope{direction: s.direction, protocol: s.protocol, remote: r}
			if policy.IsICMP(s.protocol) {
				key.icmpType = policy.Exactly(uint8(s.numbers.First))
			}
			ports[key] = append(ports[key], s.numbers)
		}
	}
	var rules []policy.Rule
	for key, ranges := range ports {
		twin := key
		twin.family = map[policy.Family]policy.Family{policy.IPv4: policy.IPv6, policy.IPv6: policy.IPv4}[key.family]
		rule := policy.Rule{
			Direction: key.direction, Family: key.family, Protocol: policy.Exactly(key.protocol), ICMPType: key.icmpType,
			RemotePrefix: key.prefix,
		}
		if !policy.IsICMP(key.protocol) && slices.Equal(policy.JoinRanges(ranges), policy.JoinRanges(ports[twin])) {
			if key.family == policy.IPv6 {
				continue
			}
			rule.Family = policy.Both
		}
		if key.group.IsAddressGroup {
			rule.RemoteAddressGroup = key.group.Name
		} else {
			rule.RemoteGroup = key.group.Name
		}
		if policy.HasPorts(key.protocol) {
			rule.Ports = policy.JoinRanges(ranges)
		}
		if rule.CanMatch(policy.IPv4) || rule.CanMatch(policy.IPv6) {
			rules = append(rules, rule)
		}
	}
	slices.SortFunc(rules, func(a, b policy.Rule) int {
		return cmp.Or(cmp.Compare(b.Direction, a.Direction), cmp.Compare(index.Describe(&a), index.Describe(&b)))
	})
	return rules
}

// spansOf gives each service its peers, but makes one range of the many high ports that a peer uses. Only such
// peers get the range.
func spansOf(needs map[service]map[netip.Addr]bool) map[span][]netip.Addr {
	type user struct {
		service
		peer netip.Addr
	}
	kind := func(s service) service { return service{s.direction, s.protocol, 0} }
	high := map[user][]uint16{}
	for s, peers := range needs {
		for peer := range peers {
			if s.number >= firstDynamic {
				high[user{kind(s), peer}] = append(high[user{kind(s), peer}], s.number)
			}
		}
	}
	dynamic := map[service]policy.PortRange{}
	for u, numbers := range high {
		if len(numbers) >= manyPorts { // Out to whole thousands, as such ranges are set.
			r := cmp.Or(dynamic[u.service], policy.PortRange{First: math.MaxUint16})
			r.First = min(r.First, slices.Min(numbers)/1000*1000)
			r.Last = max(r.Last, uint16(min(int(slices.Max(numbers))/1000*1000+999, math.MaxUint16)))
			dynamic[u.service] = r
		}
	}
	spans := map[span][]netip.Addr{}
	for s, peers := range needs {
		for peer := range peers {
			key := span{s.direction, s.protocol, policy.PortRange{First: s.number, Last: s.number}}
			if s.number >= firstDynamic && len(high[user{kind(s), peer}]) >= manyPorts {
				key.numbers = dynamic[kind(s)]
			}
			spans[key] = append(spans[key], peer)
		}
	}
	return spans
}

// A namedSet is a group that a rule could name.
type namedSet struct {
	name     policy.Remote
	prefixes []netip.Prefix
	size     float64
}

func (n *namedSet) holds(ip netip.Addr) bool {
	return slices.ContainsFunc(n.prefixes, func(prefix netip.Prefix) bool { return prefix.Contains(ip) })
}

// namedSets returns the policy's groups, smallest first. Lists, and what a rule denies, are nobody to let in.
func namedSets(p *policy.Policy, index *policy.Index) (sets []namedSet) {
	var names []policy.Remote
	denied := map[policy.Remote]bool{}
	for _, group := range p.SecurityGroups {
		names = append(names, policy.Remote{Name: group.Name})
		for i := range group.Rules {
			if rule := &group.Rules[i]; rule.Action != policy.Allow {
				denied[rule.Remote()] = true
			}
		}
	}
	for _, group := range p.AddressGroups {
		if len(group.Listed) == 0 {
			names = append(names, policy.Remote{Name: group.Name, IsAddressGroup: true})
		}
	}
	for _, name := range slices.DeleteFunc(names, func(name policy.Remote) bool { return denied[name] }) {
		set := namedSet{name: name}
		for _, member := range index.Members(name) {
			if member.MAC.IsZero() {
				set.prefixes = append(set.prefixes, member.Prefix)
				set.size += math.Ldexp(1, member.Prefix.Addr().BitLen()-member.Prefix.Bits())
			}
		}
		sets = append(sets, set)
	}
	slices.SortStableFunc(sets, func(a, b namedSet) int { return cmp.Compare(a.size, b.size) })
	return sets
}

func remotesFor(peers []netip.Addr, groups []namedSet) (remotes []remote) {
	slices.SortFunc(peers, netip.Addr.Compare)
	byFamily := map[policy.Family][]netip.Addr{}
	for _, peer := range slices.Compact(peers) {
		if family := policy.FamilyOf(peer); peer.IsMulticast() || peer == netip.AddrFrom4([4]byte{255, 255, 255, 255}) {
			remotes = append(remotes, remote{family: family, prefix: policy.HostPrefix(peer)})
		} else {
			byFamily[family] = append(byFamily[family], peer)
		}
	}
	for family, peers := range byFamily {
		holdsAll := func(set namedSet) bool {
			return !slices.ContainsFunc(peers, func(ip netip.Addr) bool { return !set.holds(ip) })
		}
		if i := slices.IndexFunc(groups, holdsAll); i >= 0 {
			remotes = append(remotes, remote{family: family, group: groups[i].name})
			continue
		}
		for _, prefix := range prefixesFor(peers) {
			remotes = append(remotes, remote{family: family, prefix: prefix})
		}
	}
	return remotes
}

var privateBlocks = []netip.Prefix{
	netip.MustParsePrefix("10.0.0.0/8"), netip.MustParsePrefix("172.16.0.0/12"), netip.MustParsePrefix("192.168.0.0/16"),
	netip.MustParsePrefix("100.64.0.0/10"), netip.MustParsePrefix("169.254.0.0/16"),
	netip.MustParsePrefix("fc00::/7"), netip.MustParsePrefix("fe80::/10"),
}

// prefixesFor takes the narrowest of these that will do: a few hosts, a few subnets, the private blocks
// that they are in, or anywhere, which is the zero prefix.
func prefixesFor(peers []netip.Addr) []netip.Prefix {
	for _, bits := range []int{peers[0].BitLen(), subnetBits(peers[0])} {
		narrowest := map[netip.Prefix]netip.Prefix{}
		for _, peer := range peers {
			network := netip.PrefixFrom(peer, bits).Masked()
			if _, shared := narrowest[network]; shared {
				narrowest[network] = network
			} else {
				narrowest[network] = policy.HostPrefix(peer)
			}
		}
		if len(narrowest) <= fewRemotes {
			return slices.Collect(maps.Values(narrowest))
		}
	}
	blocks := map[netip.Prefix]bool{}
	for _, peer := range peers {
		i := slices.IndexFunc(privateBlocks, func(block netip.Prefix) bool { return block.Contains(peer) })
		if i < 0 {
			return []netip.Prefix{{}}
		}
		blocks[privateBlocks[i]] = true
	}
	return slices.Collect(maps.Keys(blocks))
}
