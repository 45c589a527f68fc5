package diff

import (
	"fmt"
	"maps"
	"math"
	"net/netip"
	"slices"

	"go4.org/netipx"

	"github.com/ovsfw/ovsfw/firewall/policy"
)

// A crowd is some ends together: all of ports, or all outside with one MAC.
type crowd struct {
	ports   map[*policy.Port]bool
	outside []netipx.IPRange
	mac     policy.MAC
}

func crowdOf(e *end) *crowd {
	if e.outside != nil {
		return &crowd{outside: e.outside.ranges, mac: e.members[0].mac}
	}
	c := &crowd{ports: map[*policy.Port]bool{}}
	for _, m := range e.members {
		c.ports[m.port] = true
	}
	return c
}

// kind is the same for crowds that can be joined.
func (c *crowd) kind() string { return fmt.Sprint(c.ports == nil, c.mac) }

// content is the same for equal crowds.
func (c *crowd) content() string {
	var names []string
	for port := range c.ports {
		names = append(names, port.Name)
	}
	slices.Sort(names)
	return fmt.Sprintf("%s %q %v", c.kind(), names, c.outside)
}

func union(crowds []*crowd) *crowd {
	if len(crowds) == 1 {
		return crowds[0]
	}
	joined := &crowd{ports: maps.Clone(crowds[0].ports), mac: crowds[0].mac}
	var outside [][]netipx.IPRange
	for _, c := range crowds {
		maps.Copy(joined.ports, c.ports)
		outside = append(outside, c.outside)
	}
	joined.outside = merge(slices.Concat(outside...))
	return joined
}

// A block is all pairs of a sender and a receiver.
type block [2]*crowd

// The sides of a block.
const (
	senders   = 0
	receivers = 1
)

// joinBlocks makes one block of those that are equal at one side.
func joinBlocks(blocks []block, equalSide int) (joined []block) {
	positions := map[[2]string]int{}
	contents := map[*crowd]string{}
	var others [][]*crowd
	for _, b := range blocks {
		if contents[b[equalSide]] == "" {
			contents[b[equalSide]] = b[equalSide].content()
		}
		key := [2]string{contents[b[equalSide]], b[1-equalSide].kind()}
		if _, known := positions[key]; !known {
			positions[key] = len(joined)
			joined = append(joined, b)
			others = append(others, nil)
		}
		others[positions[key]] = append(others[positions[key]], b[1-equalSide])
	}
	for i := range joined {
		joined[i][1-equalSide] = union(others[i])
	}
	return joined
}

// routes lists each service under as few blocks as it can, and puts the services of equal blocks together.
func (s *survey) routes() (routes []*Route) {
	crowds := map[*end]*crowd{}
	for _, pair := range s.pairs {
		for _, e := range pair {
			if crowds[e] == nil {
				crowds[e] = crowdOf(e)
			}
		}
	}
	strangers := s.strangers()
	byContent := map[[2]string]*Route{}
	routesOf := map[string][]*Route{}
	for _, service := range s.found {
		pairs := fmt.Sprint(s.pairsOf[service])
		if routesOf[pairs] == nil {
			var blocks []block
			for _, position := range s.pairsOf[service] {
				blocks = append(blocks, block{crowds[s.pairs[position][senders]], crowds[s.pairs[position][receivers]]})
			}
			for _, b := range joinBlocks(joinBlocks(joinBlocks(blocks, receivers), senders), receivers) {
				key := [2]string{b[senders].content(), b[receivers].content()}
				if byContent[key] == nil {
					byContent[key] = &Route{From: s.partyOf(b[senders], s.from, strangers), To: s.partyOf(b[receivers], s.to, strangers), Family: s.family}
					routes = append(routes, byContent[key])
				}
				routesOf[pairs] = append(routesOf[pairs], byContent[key])
			}
		}
		for _, route := range routesOf[pairs] {
			route.Services = append(route.Services, service)
		}
	}
	return routes
}

// describePorts names a group in place of a longer list, if that has just these ports.
func (s *survey) describePorts(c *crowd, names []string) string {
	const fewPorts, mostShown = 4, 50
	isLeftOut := func(port *policy.Port) bool { return !c.ports[port] }
	for _, group := range s.SecurityGroups {
		if all := s.index.PortsOf(group.Name); len(names) > fewPorts && len(all) == len(names) && !slices.ContainsFunc(all, isLeftOut) {
			return fmt.Sprintf("all %d ports of %s", len(names), group.Label())
		}
	}
	return listSome(names, mostShown, ", ", func(name string) string { return name })
}

func (s *survey) partyOf(c *crowd, chosen *selection, strangers *class) *Party {
	if c.ports != nil {
		party := &Party{}
		for port := range c.ports {
			party.Ports = append(party.Ports, port.Label())
		}
		slices.Sort(party.Ports)
		party.Description = s.describePorts(c, party.Ports)
		return party
	}
	coarse := setOfRanges(c.outside)
	exact := setOfRanges(strangers.common(&class{coarse.Ranges()}, math.MaxInt).ranges)
	party := &Party{MAC: c.mac, Description: s.describeOutside(coarse, chosen, strangers), World: isWorld(exact)}
	for _, r := range exact.Ranges() {
		if text := s.standIns.formatRange(r); text == s.standIns[r.From()] {
			party.Names = append(party.Names, text)
		} else {
			party.Addresses = append(party.Addresses, text)
		}
	}
	if !c.mac.IsZero() {
		party.Description += " at " + c.mac.String()
	}
	return party
}

// describeOutside lists the addresses, or else what they lack of a whole that has a name. It keeps quiet about
// the gaps that ports' addresses leave.
func (s *survey) describeOutside(addresses *netipx.IPSet, chosen *selection, strangers *class) string {
	telling := func(set *netipx.IPSet) []netipx.IPRange {
		return slices.DeleteFunc(set.Ranges(), func(r netipx.IPRange) bool { return !overlaps(strangers.ranges, r) })
	}
	has := telling(addresses)
	whole := chosen.outside
	word := chosen.word
	if whole == unicast && !addresses.Overlaps(internet) {
		whole = subtract(whole, internet)
		word = "any private address"
	}
	if !addresses.OverlapsPrefix(policy.LinkLocal) { // That is only for ports that are asked about by such an address.
		whole = subtract(whole, setOfAddresses([]policy.Address{{Prefix: policy.LinkLocal}}))
	}
	switch lacks := telling(subtract(whole, addresses)); {
	case len(lacks) == 0:
		return word
	case len(lacks) < len(has) && (word == chosen.word || len(lacks) <= 2):
		return word + " but " + list(lacks, ", ", s.standIns.formatRange)
	}
	return list(has, ", ", s.standIns.formatRange)
}

func isWorld(addresses *netipx.IPSet) bool {
	position := func(ip netip.Addr) (share float64) {
		for i, octet := range ip.AsSlice() {
			share += math.Ldexp(float64(octet), -8*(i+1))
		}
		return share
	}
	var networks float64
	for _, r := range intersect(addresses, internet).Ranges() {
		networks += math.Ldexp(position(r.To())-position(r.From()), policy.LargestNetwork(r.From()))
	}
	return networks > 1
}
