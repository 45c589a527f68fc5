package diff

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"

	"github.com/ovsfw/ovsfw/firewall/policy"
)

// sortedRules are a port's rules of one direction and family, in buckets by the addresses at both ends.
type sortedRules struct {
	all     []policy.GroupRule
	buckets []bucket
}

type bucket struct {
	peers *remote
	// locals has the addresses at the port's own end for which the rules hold.
	locals *set
	// positions are in [sortedRules.all].
	positions []int
}

type rulesKey struct {
	groups    string
	direction policy.Direction
}

func (s *survey) rulesOfPort(port *policy.Port, direction policy.Direction) *sortedRules {
	key := rulesKey{fmt.Sprintf("%q", port.SecurityGroups), direction}
	if s.rules[key] != nil {
		return s.rules[key]
	}
	rules := &sortedRules{}
	byPeers := map[string]int{}
	for _, name := range port.SecurityGroups {
		group := s.index.Group(name)
		for i := range group.Rules {
			r := &group.Rules[i]
			if r.Direction != direction || !r.CanMatch(s.family) {
				continue
			}
			peers := r.RemoteGroup + "\n" + r.RemoteAddressGroup + "\n" + policy.FormatPrefixes(r.AllRemotePrefixes()) + "\n" + policy.FormatPrefixes(r.LocalPrefixes)
			if _, known := byPeers[peers]; !known {
				byPeers[peers] = len(rules.buckets)
				rules.buckets = append(rules.buckets, bucket{peers: s.peersOf(s.side, r, s.family), locals: s.sets.ofList(r.LocalPrefixes, s.family)})
			}
			b := &rules.buckets[byPeers[peers]]
			b.positions = append(b.positions, len(rules.all))
			rules.all = append(rules.all, policy.GroupRule{Group: group, Rule: r})
		}
	}
	s.rules[key] = rules
	return rules
}

func (s *survey) allRules() map[rulesKey]*sortedRules {
	for i := range s.Ports {
		s.rulesOfPort(&s.Ports[i], policy.Ingress)
		s.rulesOfPort(&s.Ports[i], policy.Egress)
	}
	return s.rules
}

// A leg is one port's part in a connection, for all pairs of addresses that meet the same rules there.
type leg struct {
	port      *policy.Port
	direction policy.Direction
	// addresses is a packet that has only one such pair.
	addresses policy.Packet
	rules     []policy.GroupRule
}

// legOf returns nil outside.
func (s *survey) legOf(at, peer member, direction policy.Direction) *leg {
	if at.port == nil {
		return nil
	}
	packet := policy.Packet{Protocol: gre, Source: peer.ip, Destination: at.ip}
	if direction == policy.Egress {
		packet.Source = at.ip
		packet.Destination = peer.ip
	}
	if at.port.SharesNetworkWith(peer.port) { // Or else the frame has a router's.
		packet.PeerMAC = peer.mac
	}
	// The verdict without any rule stands for all that the addresses decide by themselves, such as a block.
	key := fmt.Append(nil, s.likeness(at.port), direction, policy.LinkLocal.Contains(at.ip), s.index.JudgeAmong(nil, at.port, direction, packet).Reason)
	if q := s.index.QuarantineOf(at.port); q != nil {
		key = fmt.Append(key, q.Admits(direction, packet), s.index.IsBlocked(at.port, at.ip), s.index.IsBlocked(at.port, peer.ip))
	}
	rules := s.rulesOfPort(at.port, direction)
	var met []bucket
	for i, b := range rules.buckets {
		if holds(b.peers.at(packet.PeerMAC).ranges, peer.ip) && holds(b.locals.ranges, at.ip) {
			met = append(met, b)
			key = strconv.AppendInt(append(key, ' '), int64(i), 10)
		}
	}
	if s.legs[string(key)] == nil {
		s.legs[string(key)] = &leg{at.port, direction, packet, rules.in(met)}
	}
	return s.legs[string(key)]
}

// in returns the rules of some buckets, in the port's order.
func (r *sortedRules) in(buckets []bucket) (rules []policy.GroupRule) {
	var positions []int
	for _, b := range buckets {
		positions = append(positions, b.positions...)
	}
	slices.Sort(positions)
	for _, position := range positions {
		rules = append(rules, r.all[position])
	}
	return rules
}

// allowedBetween returns the services that pass both ends.
func (s *survey) allowedBetween(sender, receiver member) []*Service {
	key := [2]*leg{s.legOf(receiver, sender, policy.Ingress), s.legOf(sender, receiver, policy.Egress)}
	services, known := s.allowed[key]
	if !known {
		services = s.allowedBy(slices.DeleteFunc([]*leg{key[0], key[1]}, func(l *leg) bool { return l == nil }))
		s.allowed[key] = services
	}
	return services
}

// A serviceKey identifies a [Service], so that all pairs which have one share it.
type serviceKey struct {
	rule        *policy.Rule
	reason      string
	needsNoRule bool
	packets     string
}

// allowedBy asks the evaluator about one packet of each kind. The first leg's verdict is the one that is reported.
func (s *survey) allowedBy(legs []*leg) (services []*Service) {
	var rules []*policy.Rule
	for _, l := range legs {
		for _, r := range l.rules {
			rules = append(rules, r.Rule)
		}
	}
	kinds := divide(rules, s.family)
	candidates := make([][][]policy.GroupRule, len(legs))
	for i, l := range legs {
		candidates[i] = rulesForEach(kinds, l.rules, s.family)
	}
	type finding struct {
		serviceKey
		verdict policy.Verdict
		kinds   []service
	}
	findings := make([]finding, 0, len(rules))
	positions := make(map[serviceKey]int, len(rules))
	for k, kind := range kinds {
		var first policy.Verdict
		passes := true
		needsNoRule := false
		for i := 0; i < len(legs) && passes; i++ {
			verdict := s.index.JudgeAmong(candidates[i][k], legs[i].port, legs[i].direction, legs[i].packetOf(kind))
			passes = verdict.Allow
			needsNoRule = needsNoRule || verdict.Rule == nil && !verdict.Audited && !legs[i].port.Unfiltered
			if i == 0 {
				first = verdict
			}
		}
		if !passes {
			continue
		}
		key := serviceKey{rule: first.Rule, reason: first.Reason, needsNoRule: needsNoRule}
		position, known := positions[key]
		if !known {
			position = len(findings)
			positions[key] = position
			findings = append(findings, finding{serviceKey: key, verdict: first})
		}
		findings[position].kinds = append(findings[position].kinds, kind)
	}
	for _, f := range findings {
		services = append(services, s.serviceOf(f.serviceKey, f.verdict, f.kinds))
	}
	return services
}

func (l *leg) packetOf(kind service) policy.Packet {
	packet := kind.example()
	packet.Source = l.addresses.Source
	packet.Destination = l.addresses.Destination
	packet.PeerMAC = l.addresses.PeerMAC
	return packet
}

// rulesForEach returns, for each kind of packet, the rules with its protocol and its destination port. Without
// that, the evaluator would go through thousands of rules for each of thousands of kinds.
func rulesForEach(kinds []service, rules []policy.GroupRule, family policy.Family) [][]policy.GroupRule {
	byProtocol := map[uint8][]int{}
	for k, kind := range kinds {
		byProtocol[kind.protocols[0]] = append(byProtocol[kind.protocols[0]], k)
	}
	for _, positions := range byProtocol {
		slices.SortFunc(positions, func(a, b int) int { return cmp.Compare(kinds[a].first.First, kinds[b].first.First) })
	}
	found := make([][]policy.GroupRule, len(kinds))
	for _, r := range rules {
		if !r.NamesProtocols() {
			for k := range kinds {
				found[k] = append(found[k], r)
			}
			continue
		}
		for _, protocol := range r.ProtocolsIn(family) {
			positions := byProtocol[protocol.Value]
			for _, ports := range orAllPorts(r.Ports) {
				i, _ := slices.BinarySearchFunc(positions, ports.First, func(k int, port uint16) int { return cmp.Compare(kinds[k].first.First, port) })
				for ; i < len(positions) && kinds[positions[i]].first.First <= ports.Last; i++ {
					found[positions[i]] = append(found[positions[i]], r)
				}
			}
		}
	}
	return found
}

var onlyAllPorts = []policy.PortRange{allPorts}

func orAllPorts(ranges []policy.PortRange) []policy.PortRange {
	if len(ranges) == 0 {
		return onlyAllPorts
	}
	return ranges
}

func (s *survey) serviceOf(key serviceKey, verdict policy.Verdict, kinds []service) *Service {
	packets := joinKinds(kinds, s.family)
	key.packets = packetsKey(packets)
	if s.services[key] == nil {
		reason := verdict.Reason
		if verdict.Audited {
			reason = "audit mode passes it, though " + reason
		}
		s.services[key] = &Service{Traffic: DescribePackets(packets), Packets: packets, Reason: reason, NeedsNoRule: key.needsNoRule, Verdict: verdict}
	}
	return s.services[key]
}
