package diff

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"go4.org/netipx"

	"github.com/ovsfw/ovsfw/firewall/policy"
)

// An end is senders or receivers that nothing in the policy tells apart: addresses of ports, or a class of others.
type end struct {
	members []member
	// outside is nil for ports. It may hold ports' addresses too, which then do not count.
	outside *class
	// isFrom and isTo say whether ports are in the question's selections.
	isFrom, isTo bool
}

// A member is one address of an end. Its port is nil outside.
type member struct {
	port *policy.Port
	ip   netip.Addr
	mac  policy.MAC
}

// distinctMembers returns a sender and a receiver that are not one port, and have not one address.
func distinctMembers(from, to *end) (sender, receiver member, found bool) {
	for _, sender := range from.members {
		for _, receiver := range to.members {
			isForged := receiver.port != nil && (slices.Contains(receiver.port.OwnIPs(), sender.ip) || receiver.port.LinkLocal() == sender.ip)
			if sender.port != receiver.port && sender.ip != receiver.ip && !isForged {
				return sender, receiver, true
			}
		}
	}
	return sender, receiver, false
}

// likeness is the same for ports that the evaluator treats alike, but for their addresses.
func (s *survey) likeness(port *policy.Port) string {
	return fmt.Sprintf("%q %q %q %v %v %v %v", port.SecurityGroups, port.LoggedGroups, port.Network, port.VLAN, port.Tag, s.frameOf(port), s.index.QuarantineOf(port))
}

// commonSets are those by which an address matters whatever the rules say.
func (s *survey) commonSets() []*set {
	blocked := map[policy.Network][]netip.Prefix{}
	sets := []*set{s.sets.of(policy.LinkLocal), s.sets.ofRanges(unicast.Ranges())}
	for _, block := range s.Blocks {
		if block.IsQuarantine() {
			sets = append(sets, s.sets.of(block.AllowFrom...))
		} else {
			blocked[block.Network] = append(blocked[block.Network], block.Prefix)
		}
	}
	for _, prefixes := range blocked {
		sets = append(sets, s.sets.of(prefixes...))
	}
	return sets
}

// portEnds sorts every address of every port.
func (s *survey) portEnds() (ends []*end) {
	sets := append(s.commonSets(), s.sets.ofRanges(s.from.portAddresses.Ranges()), s.sets.ofRanges(s.to.portAddresses.Ranges()))
	if s.ways != nil {
		sets = append(sets, s.sets.of(s.ways.FloatingTargets()...))
	}
	namedMACs := map[policy.MAC]bool{}
	for _, rules := range s.allRules() {
		for _, bucket := range rules.buckets {
			sets = append(sets, bucket.locals)
			for mac, peers := range *bucket.peers {
				sets = append(sets, peers)
				namedMACs[mac] = true
			}
		}
	}
	classes := newAtlas(s.sets.classes(s.family, sets))
	type key struct {
		likeness             string
		class                *class
		mac                  policy.MAC
		isFrom, isTo         bool
		isReachable, getsOut bool
	}
	byKey := map[key]*end{}
	for i := range s.Ports {
		port := &s.Ports[i]
		likeness := s.likeness(port)
		for _, source := range port.Sources() {
			for class, ips := range classes.samplesIn(source.Prefix) {
				ip := ips[0]
				k := key{likeness: likeness, class: class}
				if namedMACs[source.MAC] {
					k.mac = source.MAC
				}
				k.isFrom = s.from.ports[port] || s.from.portAddresses.Contains(ip)
				k.isTo = s.to.ports[port] || s.to.portAddresses.Contains(ip)
				k.isReachable = s.ways != nil && s.ways.FacesInternet(port, ip, policy.Ingress)
				k.getsOut = s.ways != nil && s.ways.FacesInternet(port, ip, policy.Egress)
				if !unicast.Contains(ip) {
					continue
				}
				if byKey[k] == nil {
					byKey[k] = &end{isFrom: k.isFrom, isTo: k.isTo}
					ends = append(ends, byKey[k])
				}
				for _, ip := range ips {
					byKey[k].members = append(byKey[k].members, member{port, ip, source.MAC})
				}
			}
		}
	}
	return ends
}

// An atlas finds the classes of a prefix. Its ranges are in order, and each has its class at the same position.
type atlas struct {
	ranges  []netipx.IPRange
	classes []*class
}

func newAtlas(classes []*class) (a atlas) {
	owners := map[netipx.IPRange]*class{}
	for _, c := range classes {
		for _, r := range c.ranges {
			owners[r] = c
		}
	}
	a.ranges = slices.SortedFunc(maps.Keys(owners), func(x, y netipx.IPRange) int { return x.From().Compare(y.From()) })
	for _, r := range a.ranges {
		a.classes = append(a.classes, owners[r])
	}
	return a
}

// samplesIn yields each class that has addresses in a prefix, with one or two of them. The second is for
// when the other end of a connection has the first.
func (a atlas) samplesIn(prefix netip.Prefix) func(yield func(*class, []netip.Addr) bool) {
	wanted := netipx.RangeOfPrefix(prefix)
	return func(yield func(*class, []netip.Addr) bool) {
		seen := map[*class]bool{}
		for i := len(a.ranges) - len(from(a.ranges, wanted.From())); i < len(a.ranges) && a.ranges[i].Overlaps(wanted); i++ {
			edges := []netip.Addr{wanted.From(), wanted.To(), a.ranges[i].From(), a.ranges[i].To()}
			slices.SortFunc(edges, netip.Addr.Compare)
			if !seen[a.classes[i]] && !yield(a.classes[i], slices.Compact(edges[1:3])) {
				return
			}
			seen[a.classes[i]] = true
		}
	}
}

// strangers returns the addresses that no port has. Those in a pair's prefix may come from outside too.
func (s *survey) strangers() *class {
	var owned []policy.Address
	for i := range s.Ports {
		for _, source := range s.Ports[i].Sources() {
			if source.Prefix.IsSingleIP() {
				owned = append(owned, source)
			}
		}
	}
	return &class{intersect(subtract(unicast, setOfAddresses(owned)), setOfText(policy.Everywhere[s.family].String())).Ranges()}
}

// outsideEnds sorts a selection's other addresses, as one end's rules of a direction and the common sets do.
func (s *survey) outsideEnds(inside *end, direction policy.Direction, chosen *selection, common []*set, strangers *class) (ends []*end) {
	if chosen.outside == noAddresses {
		return nil
	}
	buckets := s.rulesOfPort(inside.members[0].port, direction).buckets
	for _, mac := range s.outsideMACs(buckets) {
		sets := slices.Clone(common)
		for _, bucket := range buckets {
			sets = append(sets, bucket.peers.at(mac), bucket.peers.at(policy.MAC{}))
		}
		for _, c := range s.sets.classes(s.family, sets) {
			free := strangers.common(c, 1)
			if free == nil || !chosen.outside.Contains(free.example()) {
				continue
			}
			ip := free.example()
			macMatters := func(b bucket) bool {
				return holds(b.peers.at(mac).ranges, ip) != holds(b.peers.at(policy.MAC{}).ranges, ip)
			}
			if mac.IsZero() || slices.ContainsFunc(buckets, macMatters) {
				ends = append(ends, &end{members: []member{{nil, ip, mac}}, outside: c})
			}
		}
	}
	return ends
}

// outsideMACs returns the zero MAC, which stands for most, and those of routers on other hosts that are in a remote group.
func (s *survey) outsideMACs(buckets []bucket) []policy.MAC {
	macs := map[policy.MAC]bool{{}: true}
	for _, bucket := range buckets {
		for mac := range *bucket.peers {
			macs[mac] = true
		}
	}
	for i := 0; i < len(s.Ports) && len(macs) > 1; i++ {
		for _, source := range s.Ports[i].Sources() {
			if !source.MAC.IsZero() {
				delete(macs, source.MAC)
			}
		}
	}
	return slices.SortedFunc(maps.Keys(macs), func(a, b policy.MAC) int { return slices.Compare(a[:], b[:]) })
}
