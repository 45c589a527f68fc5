package flow

import (
	"net"
	"net/netip"
	"strconv"

	"github.com/digitalocean/go-openvswitch/ovs"
)

type field uint8

const (
	inPort field = iota
	reg0
	ctState field = iota + 15
	ctMark
	ctLabel
	ctProtocol
	ctIPv4Destination
	ctIPv6Destination
	vlan
	ethSource
	ethDestination
	ethType
	ipProtocol
	fragment
	ipv4Source
	ipv4Destination
	ipv6Source
	ipv6Destination
	arpSenderIP
	arpSenderMAC
	sourcePort
	destinationPort
	tcpFlags
	icmpType
	icmpCode
	ndTarget
	fieldCount
)

type syntax uint8

const (
	asNumber syntax = iota
	asMAC
	asIP
)

type fieldInfo struct {
	name   string
	size   int
	syntax syntax
}

var fields = func() [fieldCount]fieldInfo {
	all := [fieldCount]fieldInfo{
		inPort: {"in_port", 2, asNumber}, ctState: {"ct_state", 1, asNumber}, ctMark: {"ct_mark", 4, asNumber},
		ctLabel: {"ct_label", 8, asNumber}, ctProtocol: {"ct_nw_proto", 1, asNumber}, tcpFlags: {"tcp_flags", 1, asNumber},
		ctIPv4Destination: {"ct_nw_dst", 4, asIP}, ctIPv6Destination: {"ct_ipv6_dst", 16, asIP},
		vlan: {"vlan_tci", 2, asNumber}, ethSource: {"dl_src", 6, asMAC}, ethDestination: {"dl_dst", 6, asMAC},
		ethType: {"dl_type", 2, asNumber}, ipProtocol: {"nw_proto", 1, asNumber}, fragment: {"nw_frag", 1, asNumber},
		ipv4Source: {"nw_src", 4, asIP}, ipv4Destination: {"nw_dst", 4, asIP},
		ipv6Source: {"ipv6_src", 16, asIP}, ipv6Destination: {"ipv6_dst", 16, asIP},
		arpSenderIP: {"arp_spa", 4, asIP}, arpSenderMAC: {"arp_sha", 6, asMAC},
		sourcePort: {"tp_src", 2, asNumber}, destinationPort: {"tp_dst", 2, asNumber},
		icmpType: {"icmp_type", 1, asNumber}, icmpCode: {"icmp_code", 1, asNumber}, ndTarget: {"nd_target", 16, asIP},
	}
	for n := range field(16) {
		all[reg0+n] = fieldInfo{"reg" + strconv.Itoa(int(n)), 4, asNumber}
	}
	return all
}()

var (
	stateNames = []ovs.CTState{"new", "est", "rel", "rpl", "inv", "trk", "snat", "dnat"}
	flagNames  = []ovs.CTState{"fin", "syn", "rst", "psh", "ack", "urg", "ece", "cwr"}
	portNames  = map[uint16]string{LocalPort: "LOCAL", ControllerPort: "CONTROLLER"}
)

// shorthands are the names that the switch prints for an ethertype, alone or with a protocol.
var shorthands = map[string]Match{
	"ip": Any.Ethertype(IPv4), "ipv6": Any.Ethertype(IPv6), "arp": Any.Ethertype(ARP), "rarp": Any.Ethertype(RARP),
	"mpls": Any.Ethertype(0x8847), "mplsm": Any.Ethertype(0x8848),
	"icmp": Any.Protocol(IPv4, 1), "tcp": Any.Protocol(IPv4, 6), "udp": Any.Protocol(IPv4, 17), "sctp": Any.Protocol(IPv4, 132),
	"icmp6": Any.Protocol(IPv6, 58), "tcp6": Any.Protocol(IPv6, 6), "udp6": Any.Protocol(IPv6, 17), "sctp6": Any.Protocol(IPv6, 132),
}

var shorthandNames = func() map[Match]ovs.Protocol {
	names := map[Match]ovs.Protocol{}
	for name, match := range shorthands {
		names[match] = ovs.Protocol(name)
	}
	return names
}()

// library returns the match in go-openvswitch's terms.
func (m Match) library() (ovs.Protocol, []ovs.Match) {
	if m.isForeign() {
		return "", []ovs.Match{verbatim(m[1:])}
	}
	protocol, abbreviated := m.shorthand()
	matches := make([]ovs.Match, 0, 8)
	for rest := m; rest != ""; {
		f := field(rest[0])
		size := fields[rest[0]].size
		if _, covered := abbreviated.seek(f); !covered {
			matches = append(matches, m.libraryField(f, string(rest[1:1+size]), string(rest[1+size:1+2*size])))
		}
		rest = rest[1+2*size:]
	}
	return protocol, matches
}

// shorthand returns the name, if any, for the match's ethertype and protocol, and what it stands for.
func (m Match) shorthand() (ovs.Protocol, Match) {
	start, found := m.seek(ethType)
	for _, next := range []field{ipProtocol + 1, ethType + 1} {
		if end, _ := m.seek(next); found && shorthandNames[m[start:end]] != "" {
			return shorthandNames[m[start:end]], m[start:end]
		}
	}
	return "", Any
}

func (m Match) libraryField(f field, value, mask string) ovs.Match {
	exact := mask == string(fullMask[:len(mask)])
	number := toNumber(value)
	numberMask := toNumber(mask)
	ethertype, _ := m.number(ethType)
	switch {
	case f == inPort && portNames[uint16(number)] != "":
		return ovs.FieldMatch("in_port", portNames[uint16(number)])
	case f == inPort:
		return ovs.InPortMatch(int(number))
	case f == ctState:
		return ovs.ConnectionTrackingState(signed(stateNames, number, numberMask)...)
	case f == tcpFlags:
		return ovs.TCPFlags(signed(flagNames, number, numberMask)...)
	case f == fragment && number == laterFragment:
		return ovs.IPFrag(ovs.IPFragFlagLater)
	case f == fragment && number != 0:
		return ovs.IPFrag(ovs.IPFragFlagYes)
	case f == fragment:
		return ovs.IPFrag(ovs.IPFragFlagNo)
	case f == ipProtocol:
		return ovs.NetworkProtocol(uint8(number))
	case f == sourcePort && exact:
		return ovs.TransportSourcePort(uint16(number))
	case f == destinationPort && exact:
		return ovs.TransportDestinationPort(uint16(number))
	case f == icmpType && uint16(ethertype) == IPv6:
		return ovs.ICMP6Type(uint8(number))
	case f == icmpCode && uint16(ethertype) == IPv6:
		return ovs.ICMP6Code(uint8(number))
	}
	// The library has no registers, and refuses some masks and IPv4-mapped addresses.
	format := fields[f].syntax.format
	text := format(value)
	if prefix, ok := toPrefix(value, mask); !exact && ok && fields[f].syntax == asIP {
		text = prefix.String()
	} else if !exact {
		text += "/" + format(mask)
	}
	return ovs.FieldMatch(fields[f].name, text)
}

// signed names each bit of the mask, with + if it is set in value and - if it is not.
func signed(names []ovs.CTState, value, mask uint64) (flags []string) {
	for bit, name := range names {
		if value&(1<<bit) != 0 {
			flags = append(flags, ovs.SetState(name))
		} else if mask&(1<<bit) != 0 {
			flags = append(flags, ovs.UnsetState(name))
		}
	}
	return flags
}

func (s syntax) format(octets string) string {
	switch s {
	case asMAC:
		return net.HardwareAddr(octets).String()
	case asIP:
		ip, _ := netip.AddrFromSlice([]byte(octets))
		return ip.String()
	default:
		return hex(toNumber(octets))
	}
}
