package policy

import (
	"fmt"
	"math"
	"net/netip"
	"slices"
	"strings"
)

// UsualClientPort stands for a source port that is not known.
const UsualClientPort = 49152

// Packet is the first packet of a connection.
type Packet struct {
	Protocol        uint8
	Source          netip.Addr
	Destination     netip.Addr
	SourcePort      uint16
	DestinationPort uint16
	ICMPType        uint8
	ICMPCode        uint8
	// PeerMAC is the MAC at the far end, as the judged port sees it, if that is known.
	PeerMAC MAC
}

func (p Packet) String() string {
	name := ProtocolName(p.Protocol)
	switch {
	case HasPorts(p.Protocol):
		source := netip.AddrPortFrom(p.Source, p.SourcePort)
		destination := netip.AddrPortFrom(p.Destination, p.DestinationPort)
		return name + " " + source.String() + " > " + destination.String()
	case IsICMP(p.Protocol):
		return fmt.Sprintf("%s %s > %s type %d code %d", name, p.Source, p.Destination, p.ICMPType, p.ICMPCode)
	}
	return name + " " + p.Source.String() + " > " + p.Destination.String()
}

// peer returns the address at the far end from the port that judges the packet.
func (p Packet) peer(direction Direction) netip.Addr {
	if direction == Egress {
		return p.Destination
	}
	return p.Source
}

// own returns the address at the end of the port that judges the packet.
func (p Packet) own(direction Direction) netip.Addr {
	if direction == Egress {
		return p.Source
	}
	return p.Destination
}

// Verdict is what one port does to a packet, and why.
type Verdict struct {
	Allow  bool
	Reason string
	// Group and Rule are the rule that decides the packet, if one does.
	Group *SecurityGroup
	Rule  *Rule
	// NoRule is set if the packet is dropped only for want of a rule.
	NoRule bool
	// Denied is set if a rule drops or rejects the packet, and Reject if it rejects it.
	Denied bool
	Reject bool
	// Blocked is set if the far end's address, or the port's own, is under a [Block].
	Blocked bool
	// Quarantined is set if the port's [Quarantine] drops the packet.
	Quarantined bool
	// Audited is set if Allow is true only because the port is in audit mode. The other fields then say
	// what would have happened.
	Audited bool
}

// Judge says whether a port lets a new connection out (egress) or in (ingress).
func (x *Index) Judge(port *Port, direction Direction, packet Packet) Verdict {
	if verdict, decided := x.beforeRules(port, direction, packet); decided {
		return verdict
	}
	group, rule := x.decidingRule(port, direction, packet)
	return x.byRule(port, group, rule, direction, packet)
}

// A GroupRule is a rule with the group that has it.
type GroupRule struct {
	Group *SecurityGroup
	*Rule
}

// JudgeAmong is [Index.Judge] for a caller who knows that no rule of the port's but these, in the port's order, can match.
func (x *Index) JudgeAmong(rules []GroupRule, port *Port, direction Direction, packet Packet) Verdict {
	if verdict, decided := x.beforeRules(port, direction, packet); decided {
		return verdict
	}
	var best GroupRule
	least := precedence(math.MaxInt64)
	for _, r := range rules {
		if rank := r.precedence(slices.Contains(port.LoggedGroups, r.Group.Name)); rank < least && x.matches(r.Rule, direction, packet) {
			best = r
			least = rank
		}
	}
	return x.byRule(port, best.Group, best.Rule, direction, packet)
}

// beforeRules decides what no rule has a say in.
func (x *Index) beforeRules(port *Port, direction Direction, packet Packet) (verdict Verdict, decided bool) {
	quarantine := x.QuarantineOf(port)
	switch {
	case port.Closed != "":
		return Verdict{Reason: "the port is closed: " + port.Closed}, true
	case quarantine != nil && (port.Unfiltered || !quarantine.Admits(direction, packet)):
		return quarantine.verdict(), true
	case port.Unfiltered:
		return Verdict{Allow: true, Reason: "the port has no port security"}, true
	}
	if block := x.blockOf(port, packet.peer(direction)); block != nil {
		return Verdict{Reason: "blocked: " + block.Describe(), Blocked: true}, true
	}
	if block := x.blockOf(port, packet.own(direction)); block != nil && port.Owns(packet.own(direction)) {
		return Verdict{Reason: "the port's own address is blocked: " + block.Describe(), Blocked: true}, true
	}
	if direction == Egress && x.isForgedAnswer(port, packet) {
		return Verdict{Reason: `spoofed: only a port with "serves: [dns]" may answer in a resolver's name`}, true
	}
	implicit := implicitIngress
	if direction == Egress {
		implicit = implicitEgress
	}
	if verdict, decided := implicit(port, packet); decided || x.Stateless(port) {
		return verdict, decided
	}
	if verdict, dropped := untrackable(port, direction, packet); dropped {
		return verdict, true
	}
	if quarantine != nil && direction == Egress { // Only a stateless port needs its egress rules to answer.
		return quarantine.verdict(), true
	}
	return Verdict{}, false
}

// byRule takes the rule that decides a packet, or nil.
func (x *Index) byRule(port *Port, group *SecurityGroup, rule *Rule, direction Direction, packet Packet) Verdict {
	if rule == nil {
		reason := "no " + string(direction) + " rule allows it"
		if packet.Source.Is6() && isExtensionHeader(packet.Protocol) {
			reason += "; " + extensionHeaderAdvice(packet.Protocol)
		}
		return Verdict{Allow: port.Audit, Audited: port.Audit, Reason: reason, NoRule: true}
	}
	if x.reasons[rule] == "" {
		x.reasons[rule] = fmt.Sprintf("group %s %ss %s", group.Label(), rule.Action, rule.describe(x.label(rule.Remote())))
	}
	denied := rule.Action != Allow
	return Verdict{
		Allow: !denied || port.Audit, Audited: denied && port.Audit, Denied: denied, Reject: rule.Action == Reject,
		Group: group, Rule: rule, Reason: x.reasons[rule],
	}
}

func (x *Index) matches(rule *Rule, direction Direction, packet Packet) bool {
	return !rule.hasExpired(x.now) && x.mismatch(rule, direction, packet) == 0
}

// decidingRule returns the first, by precedence, of the port's rules that match. It is nil if none does.
func (x *Index) decidingRule(port *Port, direction Direction, packet Packet) (*SecurityGroup, *Rule) {
	var bestGroup *SecurityGroup
	var best *Rule
	least := precedence(math.MaxInt64)
	for _, name := range port.SecurityGroups {
		group := x.groups[name]
		logged := slices.Contains(port.LoggedGroups, name)
		for i := range group.Rules {
			rule := &group.Rules[i]
			if rank := rule.precedence(logged); rank < least && x.matches(rule, direction, packet) {
				bestGroup = group
				best = rule
				least = rank
			}
		}
	}
	return bestGroup, best
}

func extensionHeaderAdvice(protocol uint8) string {
	return ProtocolName(protocol) + " never matches in IPv6, where the switch skips extension headers" +
		" and judges the protocol that follows them"
}

// Nearest returns the port's rule that comes closest to allowing a packet, with what stands in
// the way as its Reason. Rule is nil if the port has no rule that allows.
func (x *Index) Nearest(port *Port, direction Direction, packet Packet) Verdict {
	var nearest Verdict
	var least mismatch
	for _, name := range port.SecurityGroups {
		group := x.groups[name]
		for i := range group.Rules {
			if group.Rules[i].Action != Allow {
				continue
			}
			if m := x.mismatch(&group.Rules[i], direction, packet); nearest.Rule == nil || m < least {
				least = m
				nearest = Verdict{Group: group, Rule: &group.Rules[i]}
			}
		}
	}
	nearest.Reason = least.String()
	return nearest
}

// A mismatch has a bit for each part of a rule that a packet fails. Smaller is nearer.
type mismatch uint8

const (
	// skippedHeader is a rule that names the packet's protocol, which the switch does not see.
	skippedHeader mismatch = 1 << iota
	wrongRemote
	wrongLocal
	wrongPort
	wrongICMP
	wrongProtocol
	wrongFamily
	wrongDirection
)

// mismatchNames are in the order of the bits.
var mismatchNames = []string{
	"protocol (the switch skips IPv6 extension headers)",
	"remote address", "local address", "port", "ICMP type or code", "protocol", "IP version", "direction",
}

func (m mismatch) String() string {
	var parts []string
	for bit, name := range mismatchNames {
		if m&(1<<bit) != 0 {
			parts = append(parts, name)
		}
	}
	return "wrong " + strings.Join(parts, " and ")
}

func (x *Index) mismatch(rule *Rule, direction Direction, packet Packet) mismatch {
	var m mismatch
	family := FamilyOf(packet.Source)
	peer := packet.peer(direction)
	if rule.Direction != direction {
		m |= wrongDirection
	}
	if !rule.Covers(family) {
		m |= wrongFamily
	}
	m |= rule.serviceMismatch(packet, family)
	if !x.hasPeer(rule, peer, packet.PeerMAC) {
		m |= wrongRemote
	}
	if !admitsAddress(rule.LocalPrefixes, packet.own(direction)) {
		m |= wrongLocal
	}
	return m
}

// MatchesService reports whether the rule has a packet's protocol, and its ports or its type.
func (r *Rule) MatchesService(packet Packet, family Family) bool {
	return r.serviceMismatch(packet, family) == 0
}

func (r *Rule) serviceMismatch(packet Packet, family Family) mismatch {
	isThePackets := func(protocol Octet) bool {
		return protocol.In(family).admits(packet.Protocol) && protocol.existsIn(family)
	}
	switch {
	case !slices.ContainsFunc(r.AllProtocols(), isThePackets):
		return wrongProtocol
	case r.NamesProtocols() && Exactly(packet.Protocol).isSkippedIn(family):
		return skippedHeader
	case !inRanges(r.Ports, packet.DestinationPort) || !inRanges(r.SourcePorts, packet.SourcePort):
		return wrongPort
	case !r.ICMPType.admits(packet.ICMPType) || !r.ICMPCode.admits(packet.ICMPCode):
		return wrongICMP
	}
	return 0
}

// AdmitsPeer reports whether an address can be at the far end of a rule's connections.
func (x *Index) AdmitsPeer(rule *Rule, peer netip.Addr) bool {
	return rule.Covers(FamilyOf(peer)) && x.hasPeer(rule, peer, MAC{})
}

func (x *Index) hasPeer(rule *Rule, peer netip.Addr, mac MAC) bool {
	if remote := rule.Remote(); remote.Name != "" {
		return x.isMember(remote, peer, mac)
	}
	return admitsAddress(rule.AllRemotePrefixes(), peer)
}

func inRanges(ranges []PortRange, port uint16) bool {
	return len(ranges) == 0 || slices.ContainsFunc(ranges, func(r PortRange) bool {
		return r.First <= port && port <= r.Last
	})
}
