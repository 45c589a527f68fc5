package ctmark

import (
	"context"

	"github.com/mdlayher/netlink"
	"github.com/ti-mo/netfilter"
	"golang.org/x/sys/unix"
)

// The two requests that ti-mo/conntrack lacks: its Update leaves out a mark of 0, and its Delete
// ignores the entry's ID. The numbers are those of linux/netfilter/nfnetlink_conntrack.h.
const (
	messageUpdate netfilter.MessageType = 0
	messageGet    netfilter.MessageType = 1
	messageDelete netfilter.MessageType = 2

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
)

func withRequests(ctx context.Context, work func(*netfilter.Conn) error) error {
	requests, err := netfilter.Dial(nil)
	if err != nil {
		return err
	}
	return use(ctx, requests, func() error { return work(requests) })
}

// clearMark changes no other bit of the mark.
func clearMark(requests *netfilter.Conn, e Entry) error {
	return request(requests, messageUpdate, e,
		netfilter.Attribute{Type: attributeMark, Data: netfilter.Uint32Bytes(0)},
		netfilter.Attribute{Type: attributeMarkMask, Data: netfilter.Uint32Bytes(invalid)})
}

// deleteByID spares an entry that has replaced this one.
func deleteByID(requests *netfilter.Conn, e Entry) error {
	return request(requests, messageDelete, e, netfilter.Attribute{Type: attributeID, Data: netfilter.Uint32Bytes(e.id)})
}

func request(requests *netfilter.Conn, kind netfilter.MessageType, e Entry, more ...netfilter.Attribute) error {
	header := netfilter.Header{
		SubsystemID: netfilter.NFSubsysCTNetlink, MessageType: kind,
		Family: netfilter.ProtoIPv6, Flags: netlink.Request | netlink.Acknowledge,
	}
	if e.Source.Is4() {
		header.Family = netfilter.ProtoIPv4
	}
	message, err := netfilter.MarshalNetlink(header, append(more, e.attribute(), zoneAttribute(e.Zone)))
	if err == nil {
		_, err = requests.Query(message)
	}
	return err
}

func zoneAttribute(zone uint16) netfilter.Attribute {
	return netfilter.Attribute{Type: attributeZone, Data: netfilter.Uint16Bytes(zone)}
}

func nested(kind uint16, children ...netfilter.Attribute) netfilter.Attribute {
	return netfilter.Attribute{Type: kind, Nested: true, Children: children}
}

// series numbers attributes from first on.
func series(first uint16, values ...[]byte) (attributes []netfilter.Attribute) {
	for i, value := range values {
		attributes = append(attributes, netfilter.Attribute{Type: first + uint16(i), Data: value})
	}
	return attributes
}

func (t Tuple) attribute() netfilter.Attribute {
	addresses := series(addressIPv6Source, t.Source.AsSlice(), t.Destination.AsSlice())
	if t.Source.Is4() {
		addresses = series(addressIPv4Source, t.Source.AsSlice(), t.Destination.AsSlice())
	}
	transport := series(transportSourcePort, netfilter.Uint16Bytes(t.SourcePort), netfilter.Uint16Bytes(t.DestinationPort))
	switch icmp := [][]byte{netfilter.Uint16Bytes(t.ICMPID), {t.ICMPType}, {t.ICMPCode}}; t.Protocol {
	case unix.IPPROTO_ICMP:
		transport = series(transportICMPID, icmp...)
	case unix.IPPROTO_ICMPV6:
		transport = series(transportICMPv6ID, icmp...)
	}
	transport = append(transport, series(transportProtocol, []byte{t.Protocol})...)
	return nested(attributeTuple, nested(tupleAddresses, addresses...), nested(tupleTransport, transport...))
}
