package learn

import (
	"cmp"
	"encoding/binary"
	"math"
	"net/netip"
	"slices"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"github.com/insomniacslk/dhcp/dhcpv6"
	"github.com/insomniacslk/dhcp/iana"

	"github.com/ovsfw/ovsfw/firewall/pipeline"
	"github.com/ovsfw/ovsfw/firewall/policy"
)

var everyone = netip.AddrFrom4([4]byte{255, 255, 255, 255})

// identityOptions are those by which a server knows a client, and names it in DNS.
var identityOptions = []dhcpv4.OptionCode{dhcpv4.OptionClientIdentifier, dhcpv4.OptionHostName, dhcpv4.OptionFQDN, dhcpv4.OptionClassIdentifier}

func parseDHCP(h headers) Event {
	m, err := dhcpv4.FromBytes(h.udp.Payload)
	if err != nil || len(m.ClientHWAddr) != len(h.from) {
		return Event{}
	}
	event := Event{MAC: policy.MAC(m.ClientHWAddr), By: ByDHCP, Transaction: binary.BigEndian.Uint32(m.TransactionID[:])}
	isReply := h.udp.DstPort == dhcpv4.ClientPort && m.OpCode == dhcpv4.OpcodeBootReply
	switch kind := m.MessageType(); {
	case h.udp.DstPort == dhcpv4.ServerPort && event.MAC == h.from: // A guest speaks only for itself.
		return parseRequest(event, m)
	case isReply && kind == dhcpv4.MessageTypeNak:
		event.Refuses = true
	case isReply && kind == dhcpv4.MessageTypeAck:
		lease := Lease{address(m.YourIPAddr.To4()), m.IPAddressLeaseTime(0)}
		if lease.For == 0 || h.destination != everyone && h.destination != lease.Address {
			return Event{}
		}
		event.Leases = []Lease{lease}
	default:
		return Event{}
	}
	event.Kind = Reply
	event.Server = Server{h.from, h.source}
	event.Broadcast = h.destination == everyone
	return event
}

func parseRequest(event Event, m *dhcpv4.DHCPv4) Event {
	event.Kind = Request
	event.Address = cmp.Or(address(m.RequestedIPAddress().To4()), address(m.ClientIPAddr.To4()))
	switch m.MessageType() {
	case dhcpv4.MessageTypeRelease, dhcpv4.MessageTypeDecline:
		event.Leases = []Lease{{Address: event.Address}}
	case dhcpv4.MessageTypeRequest:
		event.Identity = dhcpv4.Options{}
		for _, code := range identityOptions {
			if value := m.Options.Get(code); len(value) > 0 && len(value) <= math.MaxUint8 {
				event.Identity[code.Code()] = slices.Clone(value)
			}
		}
	}
	return event
}

// dhcpv6Transactions has the 24 bits of such an ID.
const dhcpv6Transactions = 1<<24 - 1

func parseDHCPv6(h headers) Event {
	udp := h.udp
	if len(udp.Payload) < 4 {
		return Event{}
	}
	kind := dhcpv6.MessageType(udp.Payload[0])
	event := Event{By: ByDHCPv6, Transaction: binary.BigEndian.Uint32(udp.Payload) & dhcpv6Transactions}
	switch {
	case udp.DstPort == dhcpv6.DefaultServerPort:
		event.Kind = Request
		event.MAC = h.from
		if kind == dhcpv6.MessageTypeRelease || kind == dhcpv6.MessageTypeDecline {
			for _, lease := range leasesIn(udp.Payload) {
				event.Leases = append(event.Leases, Lease{Address: lease.Address})
			}
		}
		return event
	case udp.DstPort == dhcpv6.DefaultClientPort && kind == dhcpv6.MessageTypeReply && h.destination.IsLinkLocalUnicast(): // So it was not routed.
		event.Kind = Reply
		event.MAC = h.to
		event.ForUs = pipeline.ProberPrefix.Contains(h.destination)
		event.Confirms = isSuccess(udp.Payload)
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

func isSuccess(payload []byte) bool {
	m, err := dhcpv6.MessageFromBytes(payload)
	return err == nil && (m.Options.Status() == nil || m.Options.Status().StatusCode == iana.StatusSuccess)
}
