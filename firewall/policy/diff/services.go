package diff

import (
	"cmp"
	"math"
	"slices"

	"github.com/ovsfw/ovsfw/firewall/policy"
)

const (
	igmp          = 2
	gre           = 47
	http          = 80
	ephemeralPort = policy.UsualClientPort
)

// A service is packets that the rules cannot tell apart but by their addresses.
type service struct {
	// protocols has one, or all those that no rule names.
	protocols []uint8
	// first is the destination ports or the ICMP types, and second the source ports or the ICMP codes.
	first, second policy.PortRange
}

var allPorts = policy.PortRange{First: 0, Last: math.MaxUint16}

// dhcpPorts, IGMP and each ICMP type get classes of their own, because some pass or fail without any rule.
var dhcpPorts = []policy.PortRange{{First: 67, Last: 67}, {First: 68, Last: 68}, {First: 546, Last: 546}, {First: 547, Last: 547}}

func ownICMP(family policy.Family) (protocol uint8, echo uint16) {
	if family == policy.IPv6 {
		return policy.ICMPv6, 128
	}
	return policy.ICMP, 8
}

// services divides the packets that any of the changed rules match, or without any all packets.
func (m meeting) services(family policy.Family) []service {
	var rules []*policy.Rule
	for _, r := range slices.Concat(m.rules[0], m.rules[1]) {
		rules = append(rules, r.Rule)
	}
	return slices.DeleteFunc(divide(rules, family), func(s service) bool {
		return len(m.changed) > 0 && !touchesAny(m.changed, family, []policy.Octet{policy.Exactly(s.protocols[0])}, []policy.PortRange{s.first}, []policy.PortRange{s.second})
	})
}

// touchesAny reports whether one of the rules can match a packet with one of the protocols, and the ports.
func touchesAny(rules []*policy.Rule, family policy.Family, protocols []policy.Octet, ports, sourcePorts []policy.PortRange) bool {
	return slices.ContainsFunc(rules, func(r *policy.Rule) bool {
		return shareAProtocol(protocols, r.AllProtocols(), family) && policy.RangesOverlap(ports, r.Ports) && policy.RangesOverlap(sourcePorts, r.SourcePorts)
	})
}

func shareAProtocol(these, those []policy.Octet, family policy.Family) bool {
	return slices.ContainsFunc(these, func(a policy.Octet) bool {
		return slices.ContainsFunc(those, func(b policy.Octet) bool { return !a.Set || !b.Set || a.In(family) == b.In(family) })
	})
}

// divide divides all packets by the rules. Those that make good examples come first.
func divide(rules []*policy.Rule, family policy.Family) []service {
	icmp, _ := ownICMP(family)
	protocols := []uint8{policy.TCP, policy.UDP, icmp, policy.SCTP, igmp}
	byProtocol := map[uint8][]*policy.Rule{}
	for _, rule := range rules {
		for _, protocol := range rule.ProtocolsIn(family) {
			if !protocol.Set {
				continue
			}
			byProtocol[protocol.Value] = append(byProtocol[protocol.Value], rule)
			if !slices.Contains(protocols, protocol.Value) {
				protocols = append(protocols, protocol.Value)
			}
		}
	}
	var parts [][]service
	for _, protocol := range protocols {
		parts = append(parts, divideProtocol(protocol, byProtocol[protocol], family))
	}
	others := make([]uint8, 0, 256)
	for n := range 256 {
		if protocol := uint8(n + gre); !slices.Contains(protocols, protocol) { // From GRE round, for a plain example.
			others = append(others, protocol)
		}
	}
	if len(others) > 0 {
		parts = append(parts, []service{{others, allPorts, allPorts}})
	}
	return slices.Concat(parts...)
}

// divideProtocol cuts by destination port or ICMP type, and then each part by what its own rules say of the rest.
func divideProtocol(protocol uint8, rules []*policy.Rule, family policy.Family) (services []service) {
	var firsts, always []policy.PortRange
	last := allPorts.Last
	usualFirst := uint16(http)
	usualSecond := uint16(ephemeralPort)
	switch icmp, echo := ownICMP(family); protocol {
	case policy.UDP:
		always = dhcpPorts
	case icmp:
		last = math.MaxUint8
		usualFirst = echo
		usualSecond = 0
		for icmpType := range last + 1 {
			firsts = append(firsts, policy.PortRange{First: icmpType, Last: icmpType})
		}
	}
	firsts = append(firsts, always...)
	for _, rule := range rules {
		firsts = append(firsts, rule.Ports...)
	}
	narrowing := slices.DeleteFunc(slices.Clone(rules), func(r *policy.Rule) bool { return len(r.SourcePorts) == 0 && !r.ICMPCode.Set })
	protocols := []uint8{protocol}
	usualParts := cut(last, always, usualSecond)
	parts := cut(last, firsts, usualFirst)
	services = make([]service, 0, len(parts))
	for _, first := range parts {
		var seconds []policy.PortRange
		for _, rule := range narrowing {
			if code := uint16(rule.ICMPCode.Value); rule.ICMPCode.Set {
				seconds = append(seconds, policy.PortRange{First: code, Last: code})
			} else if policy.RangesOverlap(rule.Ports, []policy.PortRange{first}) {
				seconds = append(seconds, rule.SourcePorts...)
			}
		}
		secondParts := usualParts
		if seconds != nil {
			secondParts = cut(last, append(seconds, always...), usualSecond)
		}
		for _, second := range secondParts {
			services = append(services, service{protocols, first, second})
		}
	}
	return services
}

// cut divides the numbers up to last at the ends of the ranges. The part with the usual number comes first.
func cut(last uint16, ranges []policy.PortRange, usual uint16) []policy.PortRange {
	starts := []int{0, int(last) + 1}
	for _, r := range ranges {
		starts = append(starts, int(r.First), int(r.Last)+1)
	}
	slices.Sort(starts)
	starts = slices.Compact(starts)
	parts := make([]policy.PortRange, len(starts)-1)
	for i := range parts {
		parts[i] = policy.PortRange{First: uint16(starts[i]), Last: uint16(starts[i+1] - 1)}
	}
	i := slices.IndexFunc(parts, func(r policy.PortRange) bool { return within(r, usual) })
	return slices.Concat(parts[i:], parts[:i])
}

func within(r policy.PortRange, n uint16) bool { return r.First <= n && n <= r.Last }

// example returns one of the service's packets, without addresses.
func (s service) example() policy.Packet {
	packet := policy.Packet{Protocol: s.protocols[0]}
	pick := func(r policy.PortRange, usual uint16) uint16 {
		if within(r, usual) {
			return usual
		}
		return cmp.Or(r.First, min(1, r.Last))
	}
	switch {
	case policy.HasPorts(packet.Protocol):
		packet.DestinationPort = pick(s.first, http)
		packet.SourcePort = pick(s.second, ephemeralPort)
	case policy.IsICMP(packet.Protocol):
		packet.ICMPType = uint8(s.first.First)
		packet.ICMPCode = uint8(s.second.First)
	}
	return packet
}
