package policydiff

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"go4.org/netipx"

	"github.com/ovsfw/ovsfw/firewall/policy"
)

// A rule is one of a port's, for one direction and family.
type rule struct {
	*policy.Rule
	peers *remote
	// effect is the same for rules that do the same to the packets from a peer that they both match.
	effect string
}

func (r rule) peersAt(mac policy.MAC) *set { return cmp.Or((*r.peers)[mac], (*r.peers)[policy.MAC{}]) }

func (c *comparison) rulesOf(s *side, port *policy.Port, direction policy.Direction, family policy.Family) (rules []rule) {
	for _, name := range port.SecurityGroups {
		group := s.index.Group(name)
		for i := range group.Rules {
			if r := &group.Rules[i]; r.Direction == direction && r.CanMatch(family) {
				effect := fmt.Sprint(r.Action, r.ProtocolIn(family), r.Ports, r.SourcePorts, r.ICMPType, r.ICMPCode, r.Helper)
				rules = append(rules, rule{r, c.peersOf(s, r, family), effect})
			}
		}
	}
	return rules
}

func (c *comparison) peersOf(s *side, r *policy.Rule, family policy.Family) *remote {
	name := r.Remote()
	if name.Name == "" {
		return &remote{{}: c.sets.of(cmp.Or(r.RemotePrefix, everywhere[family]))}
	}
	if s.remotes[name] == nil {
		s.remotes[name] = c.sets.remoteOf(s.index.Members(name))
	}
	return s.remotes[name]
}

// A frame is all that the evaluator asks of a port, besides its rules and addresses.
type frame struct {
	closed, unfiltered, stateless, audit, learnsDHCP bool
	serves                                           policy.Serves
}

func (s *side) frameOf(port *policy.Port) frame {
	return frame{port.Closed != "", port.Unfiltered, s.index.Stateless(port), port.Audit, port.Learn.DHCP, port.Serves}
}

// addressesOf returns what a port may send from, and the part of that which it shares with no other.
func addressesOf(port *policy.Port) (sources, own []netipx.IPRange) {
	var prefixes []netip.Prefix
	for _, ip := range append(port.OwnIPs(), port.LinkLocal()) {
		prefixes = append(prefixes, policy.HostPrefix(ip))
	}
	own = rangesOf(prefixes)
	for _, source := range port.Sources() {
		prefixes = append(prefixes, source.Prefix)
	}
	return rangesOf(prefixes), own
}

// A view is one port's packets of one direction and family.
type view struct {
	pair
	direction policy.Direction
	family    policy.Family
	rules     [2][]rule
	// addresses are the results of addressesOf, for the old port and then for the new.
	addresses [][]netipx.IPRange
	// sameFrame is set if only the rules can make a difference.
	sameFrame bool
	// locals has an address of each kind that the port's end can have.
	locals []netip.Addr
}

func (c *comparison) comparePort(p pair, direction policy.Direction, family policy.Family) {
	v := &view{pair: p, direction: direction, family: family}
	macs := map[policy.MAC]bool{{}: true}
	var frames [2]frame
	for i, s := range c.sides {
		sources, own := addressesOf(p.ports[i])
		v.addresses = append(v.addresses, sources, own)
		v.rules[i], frames[i] = c.rulesOf(s, p.ports[i], direction, family), s.frameOf(p.ports[i])
		for _, r := range v.rules[i] {
			for mac := range *r.peers {
				macs[mac] = true
			}
		}
	}
	v.sameFrame = frames[0] == frames[1] && slices.EqualFunc(v.addresses[:2], v.addresses[2:], slices.Equal)
	v.locals = v.findLocals()
	for _, mac := range slices.SortedFunc(maps.Keys(macs), func(a, b policy.MAC) int { return slices.Compare(a[:], b[:]) }) {
		c.comparePeers(v, mac)
	}
}

// findLocals puts the addresses that the port has in both policies first, and those that it has in neither last.
func (v *view) findLocals() []netip.Addr {
	var locals []netip.Addr
	for _, kind := range whole(v.family).split(v.addresses) {
		locals = append(locals, kind.example())
	}
	rank := func(ip netip.Addr) (rank int) {
		for _, list := range v.addresses {
			if holds(list, ip) {
				rank--
			}
		}
		return rank
	}
	slices.SortStableFunc(locals, func(a, b netip.Addr) int { return rank(a) - rank(b) })
	for i, ip := range locals {
		if rank(ip) == 0 && v.direction == policy.Ingress { // A flood is the way to a port for another's address.
			locals[i] = map[policy.Family]netip.Addr{policy.IPv4: netip.MustParseAddr("224.0.0.1"), policy.IPv6: netip.IPv6LinkLocalAllNodes()}[v.family]
			if rank(locals[i]) != 0 {
				locals[i] = ip
			}
		}
	}
	if v.direction == policy.Egress { // Some packets may come from no address at all.
		locals = append(locals, everywhere[v.family].Addr())
	}
	return locals
}

// comparePeers looks at the packets whose far end has a MAC. The zero one stands for all that no group names.
func (c *comparison) comparePeers(v *view, mac policy.MAC) {
	type meaning struct {
		effect string
		peers  *set
	}
	var named []*set
	meanings := [2]map[meaning]bool{{}, {}}
	for i, rules := range v.rules {
		for _, r := range rules {
			named, meanings[i][meaning{r.effect, r.peersAt(mac)}] = append(named, r.peersAt(mac)), true
		}
	}
	if v.sameFrame && maps.Equal(meanings[0], meanings[1]) {
		return
	}
	for _, peers := range c.sets.classes(v.family, named) {
		matching, same := v.matching(peers.ranges[0].From(), mac)
		if v.sameFrame && same {
			continue
		}
		services, parts := servicesOf(matching, v.family), []*class{peers}
		if v.direction == policy.Ingress { // A packet from the port's own address is forged.
			parts = peers.split(v.addresses)
		}
		for _, part := range parts {
			for _, local := range v.locals {
				c.compareServices(v, part, mac, local, services)
			}
		}
	}
}

// matching returns the rules of both policies that match a peer, and whether those of each have the same effects.
func (v *view) matching(peer netip.Addr, mac policy.MAC) (matching []*policy.Rule, same bool) {
	effects := [2]map[string]bool{{}, {}}
	for i, rules := range v.rules {
		for _, r := range rules {
			if holds(r.peersAt(mac).ranges, peer) {
				matching, effects[i][r.effect] = append(matching, r.Rule), true
			}
		}
	}
	return matching, maps.Equal(effects[0], effects[1])
}

// A cause is what the connections of one [Difference] have in common.
type cause struct {
	direction policy.Direction
	family    policy.Family
	verdicts  [2]string
	rules     [2]*policy.Rule
}

func (c *comparison) compareServices(v *view, peers *class, mac policy.MAC, local netip.Addr, services []service) {
	peer := peers.example()
	for _, s := range services {
		packet := s.example()
		packet.Source, packet.Destination, packet.PeerMAC = peer, local, mac
		if v.direction == policy.Egress {
			packet.Source, packet.Destination = local, peer
		}
		before, after := c.sides[0].index.Judge(v.ports[0], v.direction, packet), c.sides[1].index.Judge(v.ports[1], v.direction, packet)
		old, next := outcomeOf(before), outcomeOf(after)
		if old.Verdict == next.Verdict && old.Helper == next.Helper {
			continue
		}
		why := cause{v.direction, v.family, [2]string{old.Verdict, next.Verdict}, [2]*policy.Rule{before.Rule, after.Rule}}
		d := c.found[why]
		if d == nil {
			d = &Difference{Port: v.name, Direction: v.direction, Family: v.family, Old: old, New: next, example: packet}
			c.found[why], c.report.Differences = d, append(c.report.Differences, d)
		}
		d.add(s, peers)
	}
}

func (d *Difference) add(s service, peers *class) {
	if len(d.peers) == 0 || d.peers[len(d.peers)-1] != peers {
		d.peers = append(d.peers, peers)
	}
	d.services.add(s)
}
