package learn

import (
	"encoding/binary"
	"net"
	"net/netip"
	"slices"

	"github.com/gopacket/gopacket/layers"
	"github.com/insomniacslk/dhcp/dhcpv4"
	"github.com/insomniacslk/dhcp/dhcpv6"

	"github.com/ovsfw/ovsfw/firewall/policy"
)

var everyone = netip.AddrFrom4([4]byte{255, 255, 255, 255})

func parseDHCP(from policy.MAC, destination netip.Addr, udp *layers.UDP) Event {
	m, err := dhcpv4.FromBytes(udp.Payload)
	if err != nil || len(m.ClientHWAddr) != len(from) {
		return Event{}
	}
	event := Event{MAC: policy.MAC(m.ClientHWAddr), By: ByDHCP, Transaction: binary.BigEndian.Uint32(m.TransactionID[:])}
	address4 := func(ip net.IP) netip.Addr { return address(ip.To4()) }
	switch kind := m.MessageType(); {
	case udp.DstPort == dhcpv4.ServerPort && event.MAC == from: // A guest speaks only for itself.
		event.Kind = Request
		switch kind {
		case dhcpv4.MessageTypeRelease:
			event.Leases = []Lease{{Address: address4(m.ClientIPAddr)}}
		case dhcpv4.MessageTypeDecline:
			event.Leases = []Lease{{Address: address4(m.RequestedIPAddress())}}
		}
		return event
	case udp.DstPort == dhcpv4.ClientPort && m.OpCode == dhcpv4.OpcodeBootReply && kind == dhcpv4.MessageTypeAck:
		lease := Lease{address4(m.YourIPAddr), m.IPAddressLeaseTime(0)}
		// A router brings the guest packets from anywhere, but only for an address that it has already.
		if lease.For > 0 && (destination == everyone || destination == lease.Address) {
			event.Kind = Reply
			event.Leases = []Lease{lease}
			return event
		}
	}
	return Event{}
}

func parseDHCPv6(from, to policy.MAC, destination netip.Addr, udp *layers.UDP) Event {
	if len(udp.Payload) < 4 {
		return Event{}
	}
	kind := dhcpv6.MessageType(udp.Payload[0])
	event := Event{By: ByDHCPv6, Transaction: binary.BigEndian.Uint32(udp.Payload) & 0xffffff}
	switch {
	case udp.DstPort == dhcpv6.DefaultServerPort:
		event.Kind = Request
		event.MAC = from
		if kind == dhcpv6.MessageTypeRelease || kind == dhcpv6.MessageTypeDecline {
			for _, lease := range leasesIn(udp.Payload) {
				event.Leases = append(event.Leases, Lease{Address: lease.Address})
			}
		}
		return event
	case udp.DstPort == dhcpv6.DefaultClientPort && kind == dhcpv6.MessageTypeReply && destination.IsLinkLocalUnicast(): // So it was not routed.
		event.Kind = Reply
		event.MAC = to
		event.Leases = leasesIn(udp.Payload)
		return event
	}
	return Event{}
}

// leasesIn returns the addresses of a DHCPv6 message, and not its delegated prefixes.
func leasesIn(payload []byte) (leases []Lease) {
	m, err := dhcpv6.MessageFromBytes(payload)
	if err != nil {
		return nil
	}
	var listed []*dhcpv6.OptIAAddress
	for _, lasting := range m.Options.IANA() {
		listed = slices.Concat(listed, lasting.Options.Addresses())
	}
	for _, temporary := range m.Options.IATA() {
		listed = slices.Concat(listed, temporary.Options.Addresses())
	}
	for _, option := range listed {
		leases = append(leases, Lease{address(option.IPv6Addr), option.ValidLifetime})
	}
	return leases
}
