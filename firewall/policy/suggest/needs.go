package suggest

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"net/netip"
	"slices"
	"strings"

	"github.com/ovsfw/ovsfw/firewall/policy"
)

const (
	// repeats is how often traffic that expects no answer must come to count. A scanner tries twice.
	repeats = 3
	// scannedServices is how many services a sender must try in vain to look like a scanner.
	scannedServices = 5
	// lastWellKnown ends the ports that no client sends from. Those of NFS take the next ones.
	lastWellKnown = 511
)

// A selection sorts a log's flows into those that need a rule and those that do not.
type selection struct {
	index *policy.Index
	port  *policy.Port
	// needs has the peers of each service that gets a rule.
	needs map[service]map[netip.Addr]bool
	// needed has a packet of each flow that gets one.
	needed map[flow]policy.Packet
	// sendsTo has the multicast groups to which the VM itself speaks, as a router does in VRRP or OSPF.
	sendsTo map[group]bool
	// omitted has the flows that get none, and doubted some that do, by the reason.
	omitted, doubted map[string][]policy.Packet
}

type group struct {
	protocol uint8
	address  netip.Addr
}

func selectNeeds(index *policy.Index, l *Log) *selection {
	s := &selection{
		index: index, port: l.port, needs: map[service]map[netip.Addr]bool{}, sendsTo: map[group]bool{}, needed: map[flow]policy.Packet{},
		omitted: map[string][]policy.Packet{}, doubted: map[string][]policy.Packet{},
	}
	scanners := scannersIn(l.flows)
	served := map[service]bool{}
	for f, t := range l.flows {
		served[f.service] = served[f.service] || t.answered && f.serverPort == 0
		if f.direction == policy.Egress && f.protocol != policy.UDP {
			s.sendsTo[group{f.protocol, f.peer}] = true
		}
	}
	for f, t := range l.flows {
		packet := t.first
		if t.answered && f.serverPort != 0 {
			f, packet = s.rightWayRound(f, packet, served)
		}
		verdict := s.judge(f, packet)
		isScanner := scanners[party{f.direction, f.peer}]
		if verdict.Allow {
			continue
		}
		if reason := s.whyNoRule(f, t, verdict, isScanner); reason != "" {
			s.omitted[reason] = append(s.omitted[reason], packet)
			continue
		}
		if isScanner && f.direction == policy.Ingress {
			const reason = "the VM answered a sender that looks like a scanner"
			s.doubted[reason] = append(s.doubted[reason], packet)
		}
		if s.needs[f.service] == nil {
			s.needs[f.service] = map[netip.Addr]bool{}
		}
		s.needs[f.service][f.peer] = true
		s.needed[f] = packet
	}
	return s
}

// judge takes the port to enforce, and to have the address that the log shows, which it may have learned.
func (s *selection) judge(f flow, packet policy.Packet) policy.Verdict {
	port := *s.port
	port.Audit = false
	port.Closed = ""
	port.LearnedIPs = []netip.Addr{f.local}
	return s.index.Judge(&port, f.direction, packet)
}

// rightWayRound turns a connection round if it was running when audit began, and the server was heard first.
// Its "destination port" is then a client's, for which nobody wants a rule.
func (s *selection) rightWayRound(f flow, packet policy.Packet, served map[service]bool) (flow, policy.Packet) {
	turned := packet
	back := policy.Ingress
	if f.direction == policy.Ingress {
		back = policy.Egress
	}
	turned.Source = packet.Destination
	turned.Destination = packet.Source
	turned.SourcePort = packet.DestinationPort
	turned.DestinationPort = packet.SourcePort
	other := flowOf(back, turned)
	rule := s.judge(other, turned).Rule
	const ftpData = 20 // An FTP server really opens connections from this port.
	isServer := f.serverPort <= lastWellKnown && f.serverPort != ftpData || served[other.service] || rule != nil && len(rule.Ports) > 0
	if isServer && !served[f.service] {
		return other, turned
	}
	return f, packet
}

func (s *selection) whyNoRule(f flow, t *tally, verdict policy.Verdict, isScanner bool) string {
	switch {
	case verdict.Denied && !s.isLastResort(verdict.Rule):
		return "a rule of the policy denies it"
	case !verdict.Denied && !verdict.NoRule:
		return "no rule can allow it"
	case t.answered:
		return ""
	case f.protocol == policy.TCP || f.protocol == policy.SCTP || policy.IsICMP(f.protocol):
		return "nobody answered"
	case f.direction == policy.Ingress && s.isFlood(f.local) && !s.takesPart(f):
		return "it went to everyone, and the VM did not answer"
	case isScanner:
		return "nobody answered, and the sender looks like a scanner"
	case t.lines < repeats:
		return "nobody answered, and it did not repeat"
	}
	return ""
}

// isLastResort reports whether a rule denies all that is left, below other rules or where they would go. A suggested
// rule may stand above that one, and above no other that denies.
func (s *selection) isLastResort(rule *policy.Rule) bool {
	if rule.Action == policy.Allow || !rule.MatchesEverything() {
		return false
	}
	rules := s.index.RulesOf(s.port)
	isAbove := func(other policy.GroupRule) bool {
		return other.Action == policy.Allow && other.Priority > rule.Priority
	}
	isBeside := func(other policy.GroupRule) bool {
		return other.Direction == rule.Direction && other.Action != policy.Allow && !other.MatchesEverything() && other.Priority <= rule.Priority
	}
	return (rule.Priority < 0 || slices.ContainsFunc(rules, isAbove)) && rule.Priority < math.MaxInt32 && !slices.ContainsFunc(rules, isBeside)
}

// priorityFor returns that of the suggested rules: just above the last resort, if there is one.
func (s *selection) priorityFor(direction policy.Direction) int32 {
	var above []int32
	for _, rule := range s.index.RulesOf(s.port) {
		if rule.Direction == direction && s.isLastResort(rule.Rule) {
			above = append(above, rule.Priority+1)
		}
	}
	if above != nil {
		return slices.Max(above)
	}
	var lowest int32
	for _, rule := range s.index.RulesOf(s.port) { // A rule may admit more than was seen, and must then beat no denial.
		if rule.Direction == direction && rule.Action != policy.Allow {
			lowest = min(lowest, rule.Priority)
		}
	}
	return lowest
}

// localsFor narrows a rule of a port that may use any address to those that were seen at its end. Otherwise a rule for a
// router's own service would open that service at all that is behind it.
func (s *selection) localsFor(rule *policy.Rule) (locals []netip.Prefix) {
	for _, family := range []policy.Family{policy.IPv4, policy.IPv6} {
		var seen []netip.Addr
		for f, packet := range s.needed {
			if f.direction == rule.Direction && policy.FamilyOf(f.local) == family && rule.Covers(family) && rule.MatchesService(packet, family) {
				seen = append(seen, f.local)
			}
		}
		if slices.SortFunc(seen, netip.Addr.Compare); len(seen) > 0 {
			for _, prefix := range prefixesFor(slices.Compact(seen)) {
				locals = append(locals, cmp.Or(prefix, policy.Everywhere[family]))
			}
		}
	}
	slices.SortFunc(locals, netip.Prefix.Compare)
	return locals
}

// takesPart reports whether the VM speaks a flood's protocol too. A router that is standing by is
// silent, but has an address pair for the address that it would take over.
func (s *selection) takesPart(f flow) bool {
	const vrrp = 112
	return s.sendsTo[group{f.protocol, f.local}] || f.protocol == vrrp && len(s.port.AddressPairs) > 0
}

// isFlood guesses at a subnet's broadcast address, as the log has no netmask.
func (s *selection) isFlood(ip netip.Addr) bool {
	return ip.IsMulticast() || ip.Is4() && ip.As4()[3] == 255 && !s.port.Owns(ip)
}

// A party is a peer that sends to the VM, or one that the VM sends to.
type party struct {
	direction policy.Direction
	peer      netip.Addr
}

func scannersIn(flows map[flow]*tally) map[party]bool {
	tried := map[party]map[service]bool{}
	scanners := map[party]bool{}
	for f, t := range flows {
		p := party{f.direction, f.peer}
		if t.answered || scanners[p] {
			continue
		}
		if tried[p] == nil {
			tried[p] = map[service]bool{}
		}
		tried[p][f.service] = true
		scanners[p] = len(tried[p]) >= scannedServices
	}
	return scanners
}

// notes says what got no rule, and what should be looked at twice.
func (s *selection) notes() (notes []string) {
	for _, group := range []struct {
		format  string
		packets map[string][]policy.Packet
	}{{"no rule for %s%s: %s", s.omitted}, {"check the rule for %s%s: %s", s.doubted}} {
		for _, reason := range slices.Sorted(maps.Keys(group.packets)) {
			packets := group.packets[reason]
			more := ""
			first := slices.MinFunc(packets, func(a, b policy.Packet) int { return strings.Compare(a.String(), b.String()) })
			if len(packets) > 1 {
				more = fmt.Sprintf(" and %d more", len(packets)-1)
			}
			notes = append(notes, fmt.Sprintf(group.format, first, more, reason))
		}
	}
	return notes
}
