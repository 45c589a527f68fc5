package diff

import (
	"cmp"
	"fmt"
	"maps"
	"math"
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
		s.remotes[name] = c.sets.remoteOf(s.index.Peers(name))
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
	// kinds divides all addresses by those of the port, and locals has one of each kind for the port's end of a packet.
	kinds  []*class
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
	v.kinds = split(family, v.addresses)
	v.locals = v.findLocals()
	for _, mac := range slices.SortedFunc(maps.Keys(macs), func(a, b policy.MAC) int { return slices.Compare(a[:], b[:]) }) {
		c.comparePeers(v, mac)
	}
}

// claims counts the lists of the port's addresses that hold ip.
func (v *view) claims(ip netip.Addr) (count int) {
	for _, list := range v.addresses {
		if holds(list, ip) {
			count++
		}
	}
	return count
}

var allHosts = map[policy.Family]netip.Addr{policy.IPv4: netip.MustParseAddr("224.0.0.1"), policy.IPv6: netip.IPv6LinkLocalAllNodes()}

// findLocals puts the addresses that the port has in both policies first, and those that it has in neither last.
func (v *view) findLocals() (locals []netip.Addr) {
	for _, kind := range v.kinds {
		if flood := allHosts[v.family]; v.direction == policy.Ingress && v.claims(flood) == 0 && holds(kind.ranges, flood) {
			locals = append(locals, flood) // That is how a packet for none of its addresses reaches a port.
		} else {
			locals = append(locals, kind.example())
		}
	}
	slices.SortStableFunc(locals, func(a, b netip.Addr) int { return v.claims(b) - v.claims(a) })
	if v.direction == policy.Egress { // Some packets may come from no address at all.
		locals = append(locals, everywhere[v.family].Addr())
	}
	return locals
}

// A sample is a peer to ask about, with addresses that include all those that it stands for.
type sample struct {
	peer netip.Addr
	of   *class
}

// samples tells the port's own addresses from the rest of a class, because what comes from them is forged.
// The rest stands for the whole class, which may be a list too long to copy for each port.
func (v *view) samples(peers *class) (samples []sample) {
	if v.direction == policy.Egress {
		return []sample{{peers.example(), peers}}
	}
	for _, kind := range v.kinds {
		switch first := peers.common(kind, 1); {
		case first == nil:
		case v.claims(first.example()) > 0:
			samples = append(samples, sample{first.example(), peers.common(kind, math.MaxInt)})
		case holds(kind.ranges, peers.example()):
			samples = slices.Insert(samples, 0, sample{peers.example(), peers})
		default:
			samples = slices.Insert(samples, 0, sample{first.example(), peers})
		}
	}
	return samples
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
		matching, changed := v.matching(peers.ranges[0].From(), mac)
		if v.sameFrame && len(changed) == 0 {
			continue
		}
		services := servicesOf(matching, v.family)
		if v.sameFrame && !changed[policy.Octet{}] {
			services = slices.DeleteFunc(services, func(s service) bool { return !changed[policy.Exactly(s.protocols[0])] })
		}
		for _, far := range v.samples(peers) {
			for _, local := range v.locals {
				c.compareServices(v, far, mac, local, services)
			}
		}
	}
}

// matching returns the rules of both policies that match a peer, and the protocols of the effects that only one has.
func (v *view) matching(peer netip.Addr, mac policy.MAC) (matching []*policy.Rule, changed map[policy.Octet]bool) {
	effects := [2]map[string]policy.Octet{{}, {}}
	for i, rules := range v.rules {
		for _, r := range rules {
			if holds(r.peersAt(mac).ranges, peer) {
				matching, effects[i][r.effect] = append(matching, r.Rule), r.ProtocolIn(v.family)
			}
		}
	}
	changed = map[policy.Octet]bool{}
	for i := range effects {
		for effect, protocol := range effects[i] {
			if _, inBoth := effects[1-i][effect]; !inBoth {
				changed[protocol] = true
			}
		}
	}
	return matching, changed
}

// A cause is what the connections of one [Difference] have in common.
type cause struct {
	direction policy.Direction
	family    policy.Family
	verdicts  [2]string
	rules     [2]*policy.Rule
}

func (c *comparison) compareServices(v *view, far sample, mac policy.MAC, local netip.Addr, services []service) {
	for _, s := range services {
		packet := s.example()
		packet.Source, packet.Destination, packet.PeerMAC = far.peer, local, mac
		if v.direction == policy.Egress {
			packet.Source, packet.Destination = local, far.peer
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
		d.add(s, far)
	}
}

func (d *Difference) add(s service, far sample) {
	if len(d.peers) == 0 || !holds(d.peers[len(d.peers)-1].ranges, far.peer) {
		d.peers = append(d.peers, far.of)
	}
	d.services.add(s)
}
