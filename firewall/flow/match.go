package flow

import (
	"encoding/binary"
	"net"
	"net/netip"
	"strings"
)

// Match is what a flow matches, packed so that equal matches are equal strings: for each field
// in order, its number, its value and its mask. The empty Match matches everything.
//
// The switch silently ignores a field whose prerequisite is missing, which widens the flow.
// So each method here adds its field's prerequisite, or panics where it cannot know it.
type Match string

// Any matches every packet.
const Any Match = ""

// foreign starts a Match that has fields unknown here. The rest is the switch's own text.
const foreign = 0xff

// Reserved port numbers.
const (
	ControllerPort uint16 = 0xfffd
	LocalPort      uint16 = 0xfffe
)

// Ethertypes.
const (
	IPv4 uint16 = 0x0800
	ARP  uint16 = 0x0806
	RARP uint16 = 0x8035
	IPv6 uint16 = 0x86dd
)

// State is a set of ct_state flags.
type State uint8

// The flags that the pipeline uses.
const (
	New State = 1 << iota
	Established
	Related
	Reply
	Invalid

	tracked State = 1 << 5
)

// Flags is a set of TCP flags.
type Flags uint8

// The flags that the pipeline uses.
const (
	FIN Flags = 0x01
	SYN Flags = 0x02
	RST Flags = 0x04
	ACK Flags = 0x10
)

const vlanPresent = 0x1000

var (
	fullMask  = []byte(strings.Repeat("\xff", net.IPv6len))
	groupMask = []byte{1, 0, 0, 0, 0, 0}
)

func (m Match) isForeign() bool { return m != "" && m[0] == foreign }

// seek returns where field f is or belongs.
func (m Match) seek(f field) (offset int, found bool) {
	for offset < len(m) && field(m[offset]) < f {
		offset += 1 + 2*fields[m[offset]].size
	}
	return offset, offset < len(m) && field(m[offset]) == f
}

func (m Match) get(f field) (value, mask string, found bool) {
	offset, found := m.seek(f)
	if !found {
		return "", "", false
	}
	rest := string(m[offset+1:])
	size := fields[f].size
	return rest[:size], rest[size : 2*size], true
}

func (m Match) number(f field) (value uint64, found bool) {
	text, _, found := m.get(f)
	return toNumber(text), found
}

func toNumber(octets string) (value uint64) {
	for i := range len(octets) {
		value = value<<8 | uint64(octets[i])
	}
	return value
}

// with also matches the masked bits of a field.
func (m Match) with(f field, value, mask []byte) Match {
	size := fields[f].size
	var entry [1 + 2*net.IPv6len]byte
	var anyBit byte
	offset, found := m.seek(f)
	end := offset
	if found {
		end += copy(entry[:1+2*size], m[offset:])
	}
	entry[0] = byte(f)
	for i := range size {
		entry[1+i] = entry[1+i]&^mask[i] | value[i]&mask[i]
		entry[1+size+i] |= mask[i]
		anyBit |= mask[i]
	}
	if anyBit == 0 {
		return m
	}
	return m[:offset] + Match(entry[:1+2*size]) + m[end:]
}

func (m Match) withNumber(f field, value, mask uint64) Match {
	var v, k [8]byte
	binary.BigEndian.PutUint64(v[:], value)
	binary.BigEndian.PutUint64(k[:], mask)
	return m.with(f, v[8-fields[f].size:], k[8-fields[f].size:])
}

func (m Match) withPrefix(f field, prefix netip.Prefix) Match {
	var mask [net.IPv6len]byte
	for i := range mask {
		mask[i] = ^byte(0xff >> min(max(prefix.Bits()-8*i, 0), 8))
	}
	value := prefix.Addr().As16()
	return m.with(f, value[net.IPv6len-fields[f].size:], mask[:])
}

// InPort matches the port that the packet came from.
func (m Match) InPort(port uint16) Match { return m.withNumber(inPort, uint64(port), 0xffff) }

// Is matches bits of a register.
func (m Match) Is(b Bits, value uint32) Match {
	return m.withNumber(reg0+field(b.Register), uint64(b.With(value)), b.mask())
}

// IsWide matches a 64-bit register.
func (m Match) IsWide(w Wide, value uint64) Match {
	high := reg0 + 2*field(w)
	return m.withNumber(high, value>>32, 1<<32-1).withNumber(high+1, value, 1<<32-1)
}

// State matches packets that have all the flags in set, and none in clear.
func (m Match) State(set, clear State) Match {
	return m.withNumber(ctState, uint64(set), uint64(set|clear))
}

// Marked matches connections that are marked invalid.
func (m Match) Marked() Match { return m.HasMark(InvalidMark, true) }

// Unmarked is the opposite of [Match.Marked].
func (m Match) Unmarked() Match { return m.HasMark(InvalidMark, false) }

// HasMark matches connections in whose ct_mark a bit is set, or is clear.
func (m Match) HasMark(bit MarkBit, set bool) Match {
	if set {
		return m.withNumber(ctMark, 1<<bit, 1<<bit)
	}
	return m.withNumber(ctMark, 0, 1<<bit)
}

// Labelled matches the whole of ct_label, as hardware can.
func (m Match) Labelled(label uint64) Match { return m.withNumber(ctLabel, label, 1<<64-1) }

// RelatedToUnknown matches related packets that come without their connection's tuple.
func (m Match) RelatedToUnknown(ethertype uint16) Match {
	destination := ctIPv6Destination
	if ethertype == IPv4 {
		destination = ctIPv4Destination
	}
	return m.State(Related, 0).Ethertype(ethertype).with(destination, make([]byte, net.IPv6len), fullMask)
}

// FromMAC matches the source MAC.
func (m Match) FromMAC(mac [6]byte) Match { return m.with(ethSource, mac[:], fullMask) }

// ToMAC matches the destination MAC.
func (m Match) ToMAC(mac [6]byte) Match { return m.with(ethDestination, mac[:], fullMask) }

// FromMulticast matches frames whose source is a group address, which no switch learns.
func (m Match) FromMulticast() Match { return m.with(ethSource, groupMask, groupMask) }

// ToMulticast matches multicast and broadcast frames.
func (m Match) ToMulticast() Match { return m.with(ethDestination, groupMask, groupMask) }

// Tagged matches frames that have a VLAN header.
func (m Match) Tagged() Match { return m.withNumber(vlan, vlanPresent, vlanPresent) }

// Untagged matches frames that have no VLAN header.
func (m Match) Untagged() Match { return m.withNumber(vlan, 0, vlanPresent|0xfff) }

// VLANs matches a block of VLAN IDs. A frame without a VLAN header has ID 0.
func (m Match) VLANs(block Block) Match {
	return m.withNumber(vlan, uint64(block.Value), uint64(block.Mask&0xfff))
}

// VLAN matches one VLAN ID.
func (m Match) VLAN(id uint16) Match { return m.VLANs(Block{id, 0xfff}) }

// Ethertype matches the frame's type.
func (m Match) Ethertype(ethertype uint16) Match {
	if current, found := m.number(ethType); found {
		if current != uint64(ethertype) {
			panic("flow: one match for two ethertypes")
		}
		return m
	}
	return m.withNumber(ethType, uint64(ethertype), 0xffff)
}

// Protocol matches an IP protocol. The ethertype is [IPv4] or [IPv6].
func (m Match) Protocol(ethertype uint16, protocol uint8) Match {
	m = m.Ethertype(ethertype)
	m.require(ethType, uint64(IPv4), uint64(IPv6))
	return m.withNumber(ipProtocol, uint64(protocol), 0xff)
}

func (m Match) require(f field, values ...uint64) {
	current, found := m.number(f)
	for _, value := range values {
		if found && current == value {
			return
		}
	}
	panic("flow: match lacks the right " + fields[f].name)
}

// From matches the IP source.
func (m Match) From(prefix netip.Prefix) Match { return m.address(prefix, ipv4Source, ipv6Source) }

// To matches the IP destination.
func (m Match) To(prefix netip.Prefix) Match {
	return m.address(prefix, ipv4Destination, ipv6Destination)
}

func (m Match) address(prefix netip.Prefix, v4, v6 field) Match {
	if prefix.Addr().Is4() {
		return m.Ethertype(IPv4).withPrefix(v4, prefix)
	}
	return m.Ethertype(IPv6).withPrefix(v6, prefix)
}

// TCP matches segments that have all the flags in set, and none in clear.
func (m Match) TCP(ethertype uint16, set, clear Flags) Match {
	return m.Protocol(ethertype, 6).withNumber(tcpFlags, uint64(set), uint64(set|clear))
}

// FromPorts matches TCP, UDP or SCTP source ports.
func (m Match) FromPorts(block Block) Match { return m.ports(sourcePort, block) }

// ToPorts matches TCP, UDP or SCTP destination ports.
func (m Match) ToPorts(block Block) Match { return m.ports(destinationPort, block) }

func (m Match) ports(f field, block Block) Match {
	m.require(ipProtocol, 6, 17, 132)
	if block.Value == 0 && block.Mask != 0 {
		m = m.unfragmented()
	}
	return m.withNumber(f, uint64(block.Value), uint64(block.Mask))
}

// unfragmented guards a match on 0, which is what the switch reads in every fragment.
func (m Match) unfragmented() Match { return m.withNumber(fragment, 0, 1) }

// Fragmented matches every fragment, the first one too.
func (m Match) Fragmented() Match { return m.withNumber(fragment, 1, 1) }

const laterFragment = 3

// LaterFragment matches every fragment but the first.
func (m Match) LaterFragment() Match { return m.withNumber(fragment, laterFragment, laterFragment) }

// TrackedAs matches packets that conntrack has found valid, by their protocol. A later fragment of IPv6 does not say it.
func (m Match) TrackedAs(ethertype uint16, protocol uint8) Match {
	return m.Ethertype(ethertype).State(tracked, Invalid).withNumber(ctProtocol, uint64(protocol), 0xff)
}

// Illegible narrows a match on a protocol to the fragments whose ports, or ICMP type, the switch does not know.
func (m Match) Illegible() Match {
	if protocol, _ := m.number(ipProtocol); protocol == 1 || protocol == 58 {
		return m.Fragmented().withNumber(icmpType, 0, 0xff)
	}
	m.require(ipProtocol, 6, 17, 132)
	return m.Fragmented().withNumber(sourcePort, 0, 0xffff).withNumber(destinationPort, 0, 0xffff)
}

// ICMP matches an ICMP type, or for [IPv6] an ICMPv6 type.
func (m Match) ICMP(ethertype uint16, messageType uint8) Match {
	protocol := uint8(1)
	if ethertype == IPv6 {
		protocol = 58
	}
	m = m.Protocol(ethertype, protocol)
	if messageType == 0 {
		m = m.unfragmented()
	}
	return m.withNumber(icmpType, uint64(messageType), 0xff)
}

// ICMPCode narrows a match on an ICMP type.
func (m Match) ICMPCode(code uint8) Match {
	m.require(ipProtocol, 1, 58)
	return m.withNumber(icmpCode, uint64(code), 0xff)
}

// Advertises matches neighbour advertisements for an IPv6 prefix.
func (m Match) Advertises(target netip.Prefix) Match {
	return m.ICMP(IPv6, 136).withPrefix(ndTarget, target)
}

// Solicits matches neighbour solicitations for an IPv6 prefix.
func (m Match) Solicits(target netip.Prefix) Match {
	return m.ICMP(IPv6, 135).withPrefix(ndTarget, target)
}

// ARPFrom matches ARP's sender IP.
func (m Match) ARPFrom(prefix netip.Prefix) Match {
	return m.Ethertype(ARP).withPrefix(arpSenderIP, prefix)
}

// ARPFromMAC matches ARP's sender MAC.
func (m Match) ARPFromMAC(mac [6]byte) Match {
	return m.Ethertype(ARP).with(arpSenderMAC, mac[:], fullMask)
}
