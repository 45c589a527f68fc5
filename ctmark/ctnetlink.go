package ctmark

import (
	"encoding/binary"
	"errors"
	"net/netip"

	"golang.org/x/sys/unix"
)

// From linux/netfilter/nfnetlink_conntrack.h. The calls of ti-mo/conntrack can neither clear a
// mark, nor delete by ID, nor stream a dump, and its codec takes as long as the kernel's own work.
const (
	messageUpdate = 0
	messageGet    = 1
	messageDelete = 2

	attributeTuple    = 1
	attributeMark     = 8
	attributeID       = 12
	attributeZone     = 18
	attributeMarkMask = 21

	tupleAddresses = 1
	tupleTransport = 2

	// Each destination follows its source.
	addressIPv4Source = 1
	addressIPv6Source = 3

	transportProtocol   = 1
	transportSourcePort = 2
	// The ID is followed by the type and the code.
	transportICMPID   = 4
	transportICMPv6ID = 7

	netfilterHeaderSize = 4
)

// attributes are netlink attributes, as they go over the socket.
type attributes []byte

func (a attributes) with(kind uint16, value ...byte) attributes {
	a = binary.NativeEndian.AppendUint16(binary.NativeEndian.AppendUint16(a, uint16(unix.NLA_HDRLEN+len(value))), kind)
	return append(append(a, value...), make([]byte, -len(value)&3)...)
}

func (a attributes) withNumber(kind uint16, value uint32) attributes {
	return a.with(kind, byte(value>>24), byte(value>>16), byte(value>>8), byte(value))
}

func (a attributes) withZone(zone uint16) attributes {
	return a.with(attributeZone, byte(zone>>8), byte(zone))
}

// get returns an attribute's value, or nil.
func (a attributes) get(kind uint16) attributes {
	for len(a) >= unix.NLA_HDRLEN {
		length := int(binary.NativeEndian.Uint16(a))
		if length < unix.NLA_HDRLEN || length > len(a) {
			break
		}
		if binary.NativeEndian.Uint16(a[2:])&^(unix.NLA_F_NESTED|unix.NLA_F_NET_BYTEORDER) == kind {
			return a[unix.NLA_HDRLEN:length]
		}
		a = a[min((length+3)&^3, len(a)):]
	}
	return nil
}

// number is 0 for an attribute that is missing, as the kernel leaves out a zone or a mark of 0.
func (a attributes) number(kind uint16) (value uint32) {
	for _, octet := range a.get(kind) {
		value = value<<8 | uint32(octet)
	}
	return value
}

func (a attributes) address(kind uint16) netip.Addr {
	ip, _ := netip.AddrFromSlice(a.get(kind))
	return ip
}

// entry reads the kernel's description of a connection.
func (a attributes) entry() (Entry, error) {
	tuple := a.get(attributeTuple)
	addresses, transport := tuple.get(tupleAddresses), tuple.get(tupleTransport)
	source, icmp := uint16(addressIPv4Source), uint16(transportICMPID)
	if addresses.get(source) == nil {
		source = addressIPv6Source
	}
	if transport.get(icmp) == nil {
		icmp = transportICMPv6ID
	}
	e := Entry{
		Tuple: Tuple{
			Protocol: uint8(transport.number(transportProtocol)), Source: addresses.address(source), Destination: addresses.address(source + 1),
			SourcePort: uint16(transport.number(transportSourcePort)), DestinationPort: uint16(transport.number(transportSourcePort + 1)),
			ICMPID: uint16(transport.number(icmp)), ICMPType: uint8(transport.number(icmp + 1)), ICMPCode: uint8(transport.number(icmp + 2)),
		},
		Zone: uint16(a.number(attributeZone)), Mark: a.number(attributeMark), id: a.number(attributeID), rawTuple: string(tuple),
	}
	if !e.Source.IsValid() || e.Source.BitLen() != e.Destination.BitLen() {
		return Entry{}, errors.New("the reply is not a connection")
	}
	return e, nil
}
