package diff

import (
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/ovsfw/ovsfw/firewall/policy"
)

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
			named = append(named, r.peers.at(mac))
			meanings[i][meaning{r.effect, r.peers.at(mac)}] = true
		}
	}
	if v.sameFrame && maps.Equal(meanings[0], meanings[1]) {
		return
	}
	var earlier []finding
	for _, peers := range c.sets.classes(v.family, named) {
		met := v.rulesMetBy(peers.ranges[0].From(), mac)
		if v.sameFrame && len(met.changed) == 0 {
			continue
		}
		for _, far := range v.samples(peers) {
			isStranger := v.claims(far.peer) == 0
			i := slices.IndexFunc(earlier, func(f finding) bool { return isStranger && f.holdsFor(met) })
			if i >= 0 {
				earlier[i].extendTo(far)
				continue
			}
			found := finding{met, c.compareServices(v, far, mac, met)}
			found.extendTo(far)
			if isStranger {
				earlier = append(earlier[max(0, len(earlier)-rememberedFindings):], found)
			}
		}
	}
}

// rememberedFindings is how many classes back a like one is looked for. Without that, each of many prefixes
// would have every one of many ports tried.
const rememberedFindings = 16

// A meeting is the rules that matter to one class of peers.
type meeting struct {
	// rules has each policy's, and changed those whose effect only one of the two has.
	rules   [2][]rule
	changed []*policy.Rule
}

// rulesMetBy returns the rules that match a peer. Where only rules differ, it leaves out those far from any change.
func (v *view) rulesMetBy(peer netip.Addr, mac policy.MAC) (met meeting) {
	for i, rules := range v.rules {
		for _, r := range rules {
			if holds(r.peers.at(mac).ranges, peer) {
				met.rules[i] = append(met.rules[i], r)
			}
		}
	}
	if !v.sameFrame {
		return met
	}
	for i, rules := range met.rules {
		others := map[string]bool{}
		for _, r := range met.rules[1-i] {
			others[r.effect] = true
		}
		for _, r := range rules {
			if !others[r.effect] {
				met.changed = append(met.changed, r.Rule)
			}
		}
	}
	for i := range met.rules {
		met.rules[i] = slices.DeleteFunc(met.rules[i], func(r rule) bool {
			return !touchesAny(met.changed, v.family, r.AllProtocols(), r.Ports, r.SourcePorts)
		})
	}
	return met
}

// A finding is the differences that one class of peers has.
type finding struct {
	meeting
	differences []*Difference
}

// holdsFor reports whether another class must have the same. A difference names its rules, so it needs the very
// same ones. For no difference, like ones will do.
func (f finding) holdsFor(other meeting) bool {
	same := func(a, b rule) bool { return a.Rule == b.Rule || len(f.differences) == 0 && a.effect == b.effect }
	return slices.EqualFunc(f.rules[0], other.rules[0], same) && slices.EqualFunc(f.rules[1], other.rules[1], same)
}

func (f finding) extendTo(far sample) {
	for _, d := range f.differences {
		if len(d.peers) == 0 || !holds(d.peers[len(d.peers)-1].ranges, far.peer) {
			d.peers = append(d.peers, far.of)
		}
	}
}

// A cause is what the connections of one [Difference] have in common.
type cause struct {
	direction policy.Direction
	family    policy.Family
	verdicts  [2]string
	rules     [2]*policy.Rule
	from      time.Time
}

func (c *comparison) compareServices(v *view, far sample, mac policy.MAC, met meeting) (differences []*Difference) {
	seen := map[*Difference]bool{}
	services := met.services(v.family)
	for _, end := range v.locals {
		local := end.address
		if end.isLease && local == far.peer {
			continue
		}
		ports := v.portsAt(end)
		for _, s := range services {
			packet := s.example()
			packet.PeerMAC = mac
			packet.Source = far.peer
			packet.Destination = local
			if v.direction == policy.Egress {
				packet.Source = local
				packet.Destination = far.peer
			}
			for _, d := range c.comparePacket(v, ports, packet) {
				d.services.add(s)
				d.addLocal(v, local)
				if !seen[d] {
					seen[d] = true
					differences = append(differences, d)
				}
			}
		}
	}
	return differences
}

func (d *Difference) addLocal(v *view, local netip.Addr) {
	oldSources, newSources := v.addresses[0], v.addresses[2]
	if holds(oldSources, local) == holds(newSources, local) && !d.byLocalPrefix {
		d.atOthers = true
		return
	}
	for _, kind := range v.localKinds {
		if holds(kind.ranges, local) && !slices.Contains(d.locals, kind) {
			d.locals = append(d.locals, kind)
		}
	}
}

// comparePacket returns the differences that a packet belongs to: now, and each time that a deciding rule expires.
func (c *comparison) comparePacket(v *view, ports [2]*policy.Port, packet policy.Packet) (differences []*Difference) {
	var from time.Time
	var last [2]string
	for {
		before := c.sides[0].index.At(from).Judge(ports[0], v.direction, packet)
		after := c.sides[1].index.At(from).Judge(ports[1], v.direction, packet)
		old := outcomeOf(before)
		next := outcomeOf(after)
		effects := [2]string{old.Verdict + old.Helper, next.Verdict + next.Helper}
		if effects[0] != effects[1] && effects != last {
			why := cause{v.direction, v.family, [2]string{old.Verdict, next.Verdict}, [2]*policy.Rule{before.Rule, after.Rule}, from}
			if c.found[why] == nil {
				c.found[why] = &Difference{Port: v.name, Direction: v.direction, Family: v.family, Old: old, New: next, From: from, example: packet}
				c.found[why].byLocalPrefix = slices.ContainsFunc(why.rules[:], func(r *policy.Rule) bool { return r != nil && len(r.LocalPrefixes) > 0 })
				c.report.Differences = append(c.report.Differences, c.found[why])
			}
			differences = append(differences, c.found[why])
		}
		last = effects
		from = policy.NextExpiryOf(before, after)
		if from.IsZero() {
			return differences
		}
	}
}
