package diff

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/ovsfw/ovsfw/firewall/policy"
)

func packetsKey(all []Packets) string {
	var key []byte
	for _, p := range all {
		for _, protocol := range p.Protocols {
			key = append(key, byte(protocol))
		}
		for _, ranges := range [][]policy.PortRange{p.Ports, p.SourcePorts, p.ICMPTypes, p.ICMPCodes} {
			key = appendRanges(key, ranges)
		}
	}
	return string(key)
}

func appendRanges(key []byte, ranges []policy.PortRange) []byte {
	key = append(strconv.AppendInt(append(key, '['), int64(len(ranges)), 10), ']')
	for _, r := range ranges {
		key = append(key, byte(r.First>>8), byte(r.First), byte(r.Last>>8), byte(r.Last))
	}
	return key
}

// joinKinds says the same packets in as few items as it can, so that equal sets come out equal.
func joinKinds(kinds []service, family policy.Family) (packets []Packets) {
	icmp, _ := ownICMP(family)
	if kind := kinds[0]; len(kinds) == 1 && policy.HasPorts(kind.protocols[0]) { // As most are.
		return []Packets{packetsOf(kind.protocols[0], []policy.PortRange{kind.first}, []policy.PortRange{kind.second})}
	}
	var whole []int
	seconds := map[uint8]map[policy.PortRange][]policy.PortRange{}
	for _, kind := range kinds {
		protocol := kind.protocols[0]
		if !policy.HasPorts(protocol) && protocol != icmp {
			for _, each := range kind.protocols {
				whole = append(whole, int(each))
			}
			continue
		}
		if seconds[protocol] == nil {
			seconds[protocol] = map[policy.PortRange][]policy.PortRange{}
		}
		seconds[protocol][kind.first] = append(seconds[protocol][kind.first], kind.second)
	}
	for _, protocol := range slices.Sorted(maps.Keys(seconds)) {
		firstsWith := map[string][]policy.PortRange{}
		for first, ranges := range seconds[protocol] {
			seconds[protocol][first] = policy.JoinRanges(ranges)
			key := string(appendRanges(nil, seconds[protocol][first]))
			firstsWith[key] = append(firstsWith[key], first)
		}
		for _, key := range slices.Sorted(maps.Keys(firstsWith)) {
			firsts := firstsWith[key]
			packets = append(packets, packetsOf(protocol, policy.JoinRanges(firsts), seconds[protocol][firsts[0]]))
		}
	}
	if whole != nil {
		slices.Sort(whole)
		packets = append(packets, Packets{Protocols: whole})
	}
	return packets
}

// packetsOf leaves out a list that has every value.
func packetsOf(protocol uint8, firsts, seconds []policy.PortRange) Packets {
	unless := func(every policy.PortRange, ranges []policy.PortRange) []policy.PortRange {
		if ranges[0] == every {
			return nil
		}
		return ranges
	}
	if policy.HasPorts(protocol) {
		return Packets{Protocols: []int{int(protocol)}, Ports: unless(allPorts, firsts), SourcePorts: unless(allPorts, seconds)}
	}
	allOctets := policy.PortRange{Last: 255}
	return Packets{Protocols: []int{int(protocol)}, ICMPTypes: unless(allOctets, firsts), ICMPCodes: unless(allOctets, seconds)}
}

// DescribePackets says them in short, as "tcp 80,443". It passes over the gaps that DHCP and discovery leave, since those need no rule.
func DescribePackets(all []Packets) string {
	var e extent
	var fromSomePorts []Packets
	for _, p := range all {
		if overDHCP(orAllPorts(p.SourcePorts))[0] != allPorts {
			fromSomePorts = append(fromSomePorts, p)
			continue
		}
		for _, protocol := range p.Protocols {
			for _, first := range orAllPorts(slices.Concat(p.Ports, p.ICMPTypes)) {
				e.add(service{protocols: []uint8{uint8(protocol)}, first: first})
			}
		}
	}
	if udp := e.ranges(policy.UDP); len(udp) > 1 {
		for _, ports := range overDHCP(udp) {
			e[policy.UDP][ports] = true
		}
	}
	var parts []string
	if len(e) > manyProtocols {
		parts = append(parts, describeNearlyAll(e))
	} else {
		for _, protocol := range slices.Sorted(maps.Keys(e)) {
			parts = append(parts, describeProtocol(protocol, e.ranges(protocol)))
		}
	}
	var narrower []string
	for _, p := range fromSomePorts {
		protocol := uint8(p.Protocols[0])
		ports := overDHCP(orAllPorts(p.Ports))
		if said := e.ranges(protocol); !slices.Equal(policy.JoinRanges(slices.Concat(said, ports)), said) {
			narrower = append(narrower, describeProtocol(protocol, ports)+" from port "+list(overDHCP(p.SourcePorts), ",", policy.PortRange.String))
		}
	}
	slices.Sort(narrower)
	return list(append(parts, slices.Compact(narrower)...), ", ", func(part string) string { return part })
}

// overDHCP closes a gap at DHCP's ports.
func overDHCP(ranges []policy.PortRange) []policy.PortRange {
	for _, gap := range []policy.PortRange{{First: 67, Last: 68}, {First: 546, Last: 547}} {
		has := func(port uint16) bool {
			return policy.RangesOverlap(ranges, []policy.PortRange{{First: port, Last: port}})
		}
		if len(ranges) > 1 && has(gap.First-1) && has(gap.Last+1) {
			ranges = policy.JoinRanges(append(slices.Clip(ranges), gap))
		}
	}
	return ranges
}

// describeProtocol takes ports, or ICMP types.
func describeProtocol(protocol uint8, ranges []policy.PortRange) string {
	name := policy.ProtocolName(protocol)
	switch {
	case policy.HasPorts(protocol) && ranges[0] != allPorts:
		return name + " " + list(ranges, ",", policy.PortRange.String)
	case policy.IsICMP(protocol) && len(ranges) == 1 && ranges[0].First == ranges[0].Last:
		return name + " type " + ranges[0].String()
	}
	return name
}

// describeNearlyAll also names the protocols that are missing altogether.
func describeNearlyAll(e extent) string {
	var missing []string
	for number := range 256 {
		if protocol := uint8(number); e[protocol] == nil && protocol != igmp && !policy.HasPorts(protocol) {
			missing = append(missing, policy.ProtocolName(protocol))
		}
	}
	text := e.describeRest()
	if missing == nil {
		return text
	}
	joint := " but "
	if strings.Contains(text, joint) {
		joint = " and "
	}
	return text + joint + list(missing, ", ", func(name string) string { return name })
}
