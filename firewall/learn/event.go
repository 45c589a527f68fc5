package learn

import (
	"fmt"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
	"github.com/insomniacslk/dhcp/dhcpv4"

	"github.com/ovsfw/ovsfw/firewall/pipeline"
	"github.com/ovsfw/ovsfw/firewall/policy"
)

// The values of [policy.Learned.By].
const (
	ByDHCP   = "dhcp"
	ByDHCPv6 = "dhcpv6"
	ByDAD    = "dad"
)

// Kind is what a packet says.
type Kind int

// The kinds.
const (
	// Nothing is any other packet, and one that is malformed.
	Nothing Kind = iota
	// Request is a DHCP client's. Its Leases are those that it gives up.
	Request
	// Reply is a DHCP server's, which grants or ends its Leases.
	Reply
	// Claim is a solicitation by which a VM tests an Address that it means to use.
	Claim
	// Stray is any other packet, which the switch has dropped for its Address.
	Stray
	// Answer says to us that the sender has an Address.
	Answer
	// Inquiry is a Server's, which needs the MAC of the Address from which we have asked it something.
	Inquiry
	// RouterAdvertisement is from the router at Address.
	RouterAdvertisement
	// Crash is a packet on which a library's parser has panicked, for the reason in Panic.
	Crash
)

// Origin is the kind of port from which a packet has come.
type Origin int

// The origins.
const (
	// FromOutside is an unfiltered port, such as the uplink.
	FromOutside Origin = iota
	// FromTheVM is the filtered port that has the event's MAC.
	FromTheVM
	// FromANeighbour is another filtered port.
	FromANeighbour
)

// Event is a packet, as far as learning is concerned.
type Event struct {
	Kind Kind
	// MAC is the client's in DHCP, and else the sender's.
	MAC     policy.MAC
	Address netip.Addr
	// ForUs is set if it goes to an address from which we ask. In neighbour discovery, To is that address.
	ForUs bool
	To    netip.Addr

	// VLAN, Origin and MayRoute are for the caller to set. MayRoute says that the sender's port is trusted to be a router's.
	VLAN     policy.VLAN
	Origin   Origin
	MayRoute bool

	// By and Transaction tie a Reply to its Request.
	By          string
	Transaction uint32
	Leases      []Lease
	// Identity has the options by which a DHCP client names itself.
	Identity dhcpv4.Options
	// Server is the sender of a DHCP Reply or an Inquiry, and Broadcast says that it went to everyone.
	Server    Server
	Broadcast bool
	// Refuses is set for a NAK, and Confirms for a DHCPv6 Reply of success.
	Refuses, Confirms bool

	// IsRouter is what the sender of an Answer says of itself.
	IsRouter bool
	Prefixes []AdvertisedPrefix
	Panic    string
}

// Server is a DHCP server or relay, as the link sees it.
type Server struct {
	MAC policy.MAC
	IP  netip.Addr
}

// AdvertisedPrefix is one that a router says is on the link, for a time.
type AdvertisedPrefix struct {
	Prefix netip.Prefix
	For    time.Duration
}

// Lease is an address for a time, which is 0 if it ends now.
type Lease struct {
	Address netip.Addr
	For     time.Duration
}

// forever is how DHCP says that a lease has no end.
const forever = (1<<32 - 1) * time.Second

// Parse reads a frame that may be cut short. It may have a VLAN tag. Dropped says that the switch has dropped it for
// its source address.
func Parse(frame []byte, dropped bool) (event Event) {
	defer func() { // A bug in a library's parser must not let a guest end the daemon.
		if cause := recover(); cause != nil {
			event = Event{Kind: Crash, Panic: fmt.Sprint(cause)}
		}
	}()
	h := readHeaders(frame)
	switch {
	case !h.source.IsValid():
		return Event{}
	case dropped:
		return parseStray(h)
	case h.source.Is4() && h.to == pipeline.ProberMAC:
		return Event{Kind: Answer, MAC: h.from, Address: h.source, ForUs: true}
	case h.udp != nil && h.source.Is4():
		return parseDHCP(h)
	case h.udp != nil:
		return parseDHCPv6(h)
	}
	return parseDiscovery(h)
}

// longestFrame bounds the work that a guest's packet can cause.
const longestFrame = 2048

// headers are those of an ARP or IP frame. Source is not valid for any other.
type headers struct {
	from, to            policy.MAC
	source, destination netip.Addr
	// udp is nil for other protocols, and discovery unless this is ICMPv6 that no router has forwarded.
	udp       *layers.UDP
	discovery []byte
}

func readHeaders(frame []byte) (h headers) {
	var (
		ethernet layers.Ethernet
		tag      layers.Dot1Q
		arp      layers.ARP
		v4       layers.IPv4
		v6       layers.IPv6
		udp      layers.UDP
		decoded  []gopacket.LayerType
	)
	parser := gopacket.NewDecodingLayerParser(layers.LayerTypeEthernet, &ethernet, &tag, &arp, &v4, &v6, &udp)
	parser.IgnoreUnsupported = true
	_ = parser.DecodeLayers(frame[:min(len(frame), longestFrame)], &decoded) // The layers before a fault are still listed.
	decoded = slices.DeleteFunc(decoded, func(layer gopacket.LayerType) bool { return layer == layers.LayerTypeDot1Q })
	if len(decoded) < 2 {
		return h
	}
	h.from = policy.MAC(ethernet.SrcMAC)
	h.to = policy.MAC(ethernet.DstMAC)
	switch decoded[1] {
	case layers.LayerTypeARP:
		h.source = address(arp.SourceProtAddress)
	case layers.LayerTypeIPv4:
		h.source = address(v4.SrcIP)
		h.destination = address(v4.DstIP)
	case layers.LayerTypeIPv6:
		h.source = address(v6.SrcIP)
		h.destination = address(v6.DstIP)
		if v6.NextHeader == layers.IPProtocolICMPv6 && v6.HopLimit == linkOnly {
			h.discovery = v6.Payload
		}
	}
	if len(decoded) == 3 && decoded[2] == layers.LayerTypeUDP && !parser.Truncated {
		h.udp = &udp
	}
	return h
}

// parseStray finds the address that the VM was refused. In an advertisement that is the target.
func parseStray(h headers) Event {
	event := Event{Kind: Stray, MAC: h.from, Address: h.source}
	if len(h.discovery) >= optionsOffset && h.discovery[0] == layers.ICMPv6TypeNeighborAdvertisement {
		event.Address = address(h.discovery[targetOffset:optionsOffset])
	}
	return event
}

func address(ip net.IP) netip.Addr {
	parsed, _ := netip.AddrFromSlice(ip)
	return parsed
}
