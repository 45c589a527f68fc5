package diff

import (
	"cmp"
	"math"
	"slices"

	"github.com/ovsfw/ovsfw/firewall/policy"
)

const (
	igmp          = 2
	ephemeralPort = 49152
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

// servicesOf divides all packets by the rules. Those that make good examples come first.
func servicesOf(rules []*policy.Rule, family policy.Family) []service {
	icmp, echo := ownICMP(family)
	protocols := []uint8{policy.TCP, policy.UDP, icmp, policy.SCTP, igmp}
	firsts := map[uint8][]policy.PortRange{policy.UDP: slices.Clone(dhcpPorts)}
	seconds := map[uint8][]policy.PortRange{policy.UDP: slices.Clone(dhcpPorts)}
	for icmpType := range uint16(256) {
		firsts[icmp] = append(firsts[icmp], policy.PortRange{First: icmpType, Last: icmpType})
	}
	for _, rule := range rules {
		protocol := rule.ProtocolIn(family)
		if !protocol.Set {
			continue
		}
		if !slices.Contains(protocols, protocol.Value) {
			protocols = append(protocols, protocol.Value)
		}
		firsts[protocol.Value] = append(firsts[protocol.Value], rule.Ports...)
		seconds[protocol.Value] = append(seconds[protocol.Value], rule.SourcePorts...)
		if code := uint16(rule.ICMPCode.Value); rule.ICMPCode.Set {
			seconds[protocol.Value] = append(seconds[protocol.Value], policy.PortRange{First: code, Last: code})
		}
	}
	var services []service
	for _, protocol := range protocols {
		last, usualFirst, usualSecond := allPorts.Last, uint16(80), uint16(ephemeralPort)
		if protocol == icmp {
			last, usualFirst, usualSecond = math.MaxUint8, echo, 0
		}
		only, firstRanges := []uint8{protocol}, cut(last, firsts[protocol], usualFirst)
		for _, second := range cut(last, seconds[protocol], usualSecond) {
			for _, first := range firstRanges {
				services = append(services, service{only, first, second})
			}
		}
	}
	var others []uint8
	for n := range 256 {
		if protocol := uint8(n + 47); !slices.Contains(protocols, protocol) { // From GRE round, for a plain example.
			others = append(others, protocol)
		}
	}
	if len(others) > 0 {
		services = append(services, service{others, allPorts, allPorts})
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
		packet.DestinationPort, packet.SourcePort = pick(s.first, 80), pick(s.second, ephemeralPort)
	case policy.IsICMP(packet.Protocol):
		packet.ICMPType, packet.ICMPCode = uint8(s.first.First), uint8(s.second.First)
	}
	return packet
}
