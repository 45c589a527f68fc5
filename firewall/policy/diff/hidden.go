package diff

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"go4.org/netipx"

	"github.com/ovsfw/ovsfw/firewall/policy"
)

// A Hidden rule can never decide a packet. At each port that has it, all that it matches is matched by rules that beat it.
// A rule with the same priority and action hides none, since groups often repeat each other, and that does no harm.
type Hidden struct {
	policy.GroupRule
	By []policy.GroupRule
}

// mostFixedMembers bounds the groups whose addresses are looked into. A longer one is treated as if it could change.
const mostFixedMembers = 10_000

// A hiddenSearch is the work on one policy.
type hiddenSearch struct {
	*side
	sets *sets
	// fixed has the addresses of each remote, or nil if they can change without an edit.
	fixed map[policy.Remote]*remote
	// strongestFirst has the rules of each combination of groups.
	strongestFirst map[*policy.Port][]policy.GroupRule
}

// HiddenRules lists them in the order of a valid policy. A group that no port has is judged by itself.
func HiddenRules(p *policy.Policy) (hidden []Hidden) {
	if !hasUnequalRules(p) {
		return nil
	}
	s := &hiddenSearch{
		side: &side{Policy: p, index: policy.NewIndex(p)}, sets: newSets(),
		fixed: map[policy.Remote]*remote{}, strongestFirst: map[*policy.Port][]policy.GroupRule{},
	}
	users := s.usersOfGroups()
	for g := range p.SecurityGroups {
		group := &p.SecurityGroups[g]
		ports := users[group.Name]
		if ports == nil {
			ports = []*policy.Port{{SecurityGroups: []string{group.Name}}}
		}
		for i := range group.Rules {
			if by := s.hidersAtAll(ports, &group.Rules[i]); by != nil {
				hidden = append(hidden, Hidden{policy.GroupRule{Group: group, Rule: &group.Rules[i]}, by})
			}
		}
	}
	return hidden
}

func hasUnequalRules(p *policy.Policy) bool {
	return slices.ContainsFunc(p.SecurityGroups, func(group policy.SecurityGroup) bool {
		return slices.ContainsFunc(group.Rules, func(r policy.Rule) bool { return r.Action != policy.Allow || r.Priority != 0 })
	})
}

// usersOfGroups returns, for each group, one port of each combination of groups that has it.
func (s *hiddenSearch) usersOfGroups() map[string][]*policy.Port {
	users := map[string][]*policy.Port{}
	seen := map[string]bool{}
	ports := WithUnknownPorts(s.Policy).Ports
	for i := range ports {
		port := &ports[i]
		if combination := fmt.Sprintf("%q", port.SecurityGroups); !port.Unfiltered && !seen[combination] {
			seen[combination] = true
			for _, name := range port.SecurityGroups {
				users[name] = append(users[name], port)
			}
		}
	}
	return users
}

// hidersAtAll returns nil if the rule decides any packet at any of the ports.
func (s *hiddenSearch) hidersAtAll(ports []*policy.Port, r *policy.Rule) (all []policy.GroupRule) {
	for _, port := range ports {
		for _, family := range []policy.Family{policy.IPv4, policy.IPv6} {
			if !r.CanMatch(family) {
				continue
			}
			hiders, isHidden := s.hiders(r, s.rivals(port, r, family), family)
			if !isHidden {
				return nil
			}
			for _, hider := range hiders {
				if !slices.Contains(all, hider) {
					all = append(all, hider)
				}
			}
		}
	}
	return all
}

// rivals returns the port's rules that beat r, last as long, and may match some of its packets.
func (s *hiddenSearch) rivals(port *policy.Port, r *policy.Rule, family policy.Family) (rivals []policy.GroupRule) {
	if s.strongestFirst[port] == nil {
		rules := s.index.RulesOf(port)
		slices.SortStableFunc(rules, func(a, b policy.GroupRule) int { return cmp.Compare(oneIf(b.Beats(a.Rule)), oneIf(a.Beats(b.Rule))) })
		s.strongestFirst[port] = rules
	}
	for _, other := range s.strongestFirst[port] {
		if !other.Beats(r) {
			break
		}
		lastsAsLong := other.Expires.IsZero() || !r.Expires.IsZero() && !other.Expires.Before(r.Expires)
		if other.Direction == r.Direction && lastsAsLong && mayMeet(r, other.Rule, family) && other.CanMatch(family) {
			rivals = append(rivals, other)
		}
	}
	return rivals
}

func oneIf(is bool) int {
	if is {
		return 1
	}
	return 0
}

// mayMeet is quick, and rules most pairs out.
func mayMeet(a, b *policy.Rule, family policy.Family) bool {
	if a.RemotePrefix.IsValid() && b.RemotePrefix.IsValid() && !a.RemotePrefix.Overlaps(b.RemotePrefix) {
		return false
	}
	return touchesAny([]*policy.Rule{b}, family, a.AllProtocols(), a.Ports, a.SourcePorts)
}

// hiders tries one packet of each kind that r matches, and returns the rivals that decide them.
func (s *hiddenSearch) hiders(r *policy.Rule, rivals []policy.GroupRule, family policy.Family) (hiders []policy.GroupRule, isHidden bool) {
	if len(rivals) == 0 {
		return nil, false
	}
	ownPeers := s.mostPeers(r, family)
	ownLocals := s.sets.ofList(r.LocalPrefixes, family)
	peers := []*set{ownPeers}
	locals := []*set{ownLocals}
	for _, rival := range rivals {
		peers = append(peers, s.surePeers(rival.Rule, r, family))
		locals = append(locals, s.sets.ofList(rival.LocalPrefixes, family))
	}
	deciding := map[int]bool{}
	for _, peer := range s.samplesOfFirst(peers, family) {
		for _, local := range s.samplesOfFirst(locals, family) {
			var met []int
			for i := range rivals {
				if holds(peers[1+i].ranges, peer) && holds(locals[1+i].ranges, local) {
					met = append(met, i)
				}
			}
			if !coverServices(r, rivals, met, family, deciding) {
				return nil, false
			}
		}
	}
	for _, i := range slices.Sorted(maps.Keys(deciding)) {
		hiders = append(hiders, rivals[i])
	}
	return hiders, true
}

// samplesOfFirst returns an address of each class that lies in the first of the sets.
func (s *hiddenSearch) samplesOfFirst(by []*set, family policy.Family) (samples []netip.Addr) {
	for _, c := range s.sets.classes(family, by) {
		if ip := c.ranges[0].From(); holds(by[0].ranges, ip) {
			samples = append(samples, ip)
		}
	}
	return samples
}

// coverServices reports whether the rivals at some positions match all of r's services, and notes those that decide one.
func coverServices(r *policy.Rule, rivals []policy.GroupRule, positions []int, family policy.Family, deciding map[int]bool) bool {
	if len(positions) == 0 {
		return false
	}
	rules := []*policy.Rule{r}
	for _, i := range positions {
		rules = append(rules, rivals[i].Rule)
	}
	for _, kind := range divide(rules, family) {
		packet := kind.example()
		if !r.MatchesService(packet, family) {
			continue
		}
		first := slices.IndexFunc(positions, func(i int) bool { return rivals[i].MatchesService(packet, family) })
		if first < 0 {
			return false
		}
		deciding[positions[first]] = true
	}
	return true
}

// mostPeers returns every address that can be at the far end of a rule.
func (s *hiddenSearch) mostPeers(r *policy.Rule, family policy.Family) *set {
	members := s.fixedMembers(r.Remote())
	if members == nil {
		return s.sets.ofList(r.AllRemotePrefixes(), family)
	}
	var ranges []netipx.IPRange
	for _, atMAC := range *members {
		ranges = append(ranges, atMAC.ranges...)
	}
	return s.sets.ofRanges(merge(ranges))
}

// surePeers returns the addresses at which a rival is sure to meet the other rule's peers.
func (s *hiddenSearch) surePeers(rival, other *policy.Rule, family policy.Family) *set {
	if name := rival.Remote(); name.Name == "" || name == other.Remote() {
		return s.sets.ofList(rival.AllRemotePrefixes(), family)
	}
	if members := s.fixedMembers(rival.Remote()); members != nil {
		return members.at(policy.MAC{})
	}
	return s.sets.of()
}

func (s *hiddenSearch) fixedMembers(name policy.Remote) *remote {
	members, known := s.fixed[name]
	if !known && name.Name != "" {
		if !s.canChange(name) && s.index.CountMembers(name) <= mostFixedMembers {
			members = s.sets.remoteOf(s.index.Peers(name))
		}
		s.fixed[name] = members
	}
	return members
}

// canChange reports whether a remote can gain or lose addresses while the policy stays as it is.
func (s *hiddenSearch) canChange(name policy.Remote) bool {
	if name.IsAddressGroup {
		group := s.index.AddressGroup(name.Name)
		return group.File != "" || len(group.Names) > 0
	}
	learns := func(port *policy.Port) bool { return port.Learn != policy.Learn{} }
	return s.UnknownPorts != nil && slices.Contains(s.UnknownPorts.SecurityGroups, name.Name) || slices.ContainsFunc(s.index.PortsOf(name.Name), learns)
}
