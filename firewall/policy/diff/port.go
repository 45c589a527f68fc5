package diff

import (
	"encoding/json"
	"maps"
	"math"
	"net/netip"
	"slices"
	"strings"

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

func (c *comparison) rulesOf(s *side, port *policy.Port, direction policy.Direction, family policy.Family) (rules []rule) {
	for _, name := range port.SecurityGroups {
		group := s.index.Group(name)
		for i := range group.Rules {
			if r := &group.Rules[i]; r.Direction == direction && r.CanMatch(family) {
				rules = append(rules, rule{r, c.peersOf(s, r, family), c.effectOf(r, family)})
			}
		}
	}
	return rules
}

// effectOf is all of a rule but its peers and its notes. It keeps each, as many ports have the same groups.
func (c *comparison) effectOf(r *policy.Rule, family policy.Family) string {
	key := ruleIn{r, family}
	if c.effects[key] == "" {
		plain := *r
		plain.ID = ""
		plain.Description = ""
		plain.Log = false
		plain.SetRemotePrefixes(nil)
		plain.RemoteGroup = ""
		plain.RemoteAddressGroup = ""
		plain.Family = family
		plain.SetProtocols(r.ProtocolsIn(family))
		encoded, _ := json.Marshal(&plain) // The model holds no type whose encoding can fail.
		c.effects[key] = string(encoded)
	}
	return c.effects[key]
}

type ruleIn struct {
	rule   *policy.Rule
	family policy.Family
}

func (c *comparison) peersOf(s *side, r *policy.Rule, family policy.Family) *remote {
	name := r.Remote()
	if name.Name == "" {
		return &remote{{}: c.sets.ofList(r.AllRemotePrefixes(), family)}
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
	// kinds divides all addresses by those of the port, and localKinds by the rules' local prefixes too.
	kinds, localKinds []*class
	// locals has one address of each local kind.
	locals []localEnd
}

func (c *comparison) comparePort(p pair, direction policy.Direction, family policy.Family) {
	v := &view{pair: p, direction: direction, family: family}
	macs := map[policy.MAC]bool{{}: true}
	var frames [2]frame
	for i, s := range c.sides {
		v.rules[i] = c.rulesOf(s, p.ports[i], direction, family)
		frames[i] = s.frameOf(p.ports[i])
		slices.SortStableFunc(v.rules[i], func(a, b rule) int { return strings.Compare(a.effect, b.effect) })
		for _, r := range v.rules[i] {
			for mac := range *r.peers {
				macs[mac] = true
			}
		}
	}
	named := v.localPrefixes()
	for i := range v.ports {
		sources, own := addressesOf(v.ports[i])
		v.addresses = append(v.addresses, sources, own)
	}
	v.sameFrame = frames[0] == frames[1] && slices.EqualFunc(v.addresses[:2], v.addresses[2:], slices.Equal)
	v.kinds = split(family, v.addresses)
	v.localKinds = split(family, slices.Concat(v.addresses, named))
	for _, ip := range v.findLocals() {
		v.locals = append(v.locals, localEnd{address: ip})
	}
	v.locals = append(v.locals, v.leases()...)
	for _, mac := range slices.SortedFunc(maps.Keys(macs), func(a, b policy.MAC) int { return slices.Compare(a[:], b[:]) }) {
		c.comparePeers(v, mac)
	}
}

// localPrefixes returns those of each rule that has any.
func (v *view) localPrefixes() (lists [][]netipx.IPRange) {
	for _, r := range slices.Concat(v.rules[0], v.rules[1]) {
		if len(r.LocalPrefixes) > 0 {
			lists = append(lists, rangesOf(r.LocalPrefixes))
		}
	}
	return lists
}

// A localEnd is the port's end of a packet.
type localEnd struct {
	address netip.Addr
	// isLease is set for an address that the port does not have, but may learn.
	isLease bool
}

// leases returns an address of each kind that local prefixes tell apart. A port that learns may get any of them.
func (v *view) leases() (leases []localEnd) {
	if len(v.localPrefixes()) == 0 || !v.ports[0].Learn.Has(v.family) && !v.ports[1].Learn.Has(v.family) {
		return nil
	}
	for _, kind := range v.localKinds {
		if ip := kind.example(); v.claims(ip) == 0 {
			if holds(kind.ranges, ip.Next()) { // The example itself may stand for the peers.
				ip = ip.Next()
			}
			leases = append(leases, localEnd{ip, true})
		}
	}
	return leases
}

// portsAt returns the old port and the new, each with the lease if it can get one.
func (v *view) portsAt(local localEnd) [2]*policy.Port {
	ports := v.ports
	for i, port := range ports {
		if local.isLease && port.Learn.Has(v.family) {
			leased := *port
			leased.LearnedIPs = append(slices.Clip(leased.LearnedIPs), local.address)
			ports[i] = &leased
		}
	}
	return ports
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
	for _, kind := range v.localKinds {
		if flood := allHosts[v.family]; v.direction == policy.Ingress && v.claims(flood) == 0 && holds(kind.ranges, flood) {
			locals = append(locals, flood) // That is how a packet for none of its addresses reaches a port.
		} else {
			locals = append(locals, kind.example())
		}
	}
	slices.SortStableFunc(locals, func(a, b netip.Addr) int { return v.claims(b) - v.claims(a) })
	if v.direction == policy.Egress { // Some packets may come from no address at all.
		locals = append(locals, policy.Everywhere[v.family].Addr())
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
