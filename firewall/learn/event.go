// Package learn finds out which addresses a VM has, from its DHCP leases and from its claims by
// duplicate address detection (DAD). It is pure: it is given packets and the time.
package learn

import (
	"fmt"
	"net"
	"net/netip"
	"time"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"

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
	// Claim is a solicitation by which a VM asks whether anyone holds Target.
	Claim
	// Advertisement says that someone holds Target.
	Advertisement
	// Crash is a packet on which a library's parser has panicked, for the reason in Panic.
	Crash
)

// Event is a packet, as far as learning is concerned.
type Event struct {
	Kind Kind
	// MAC is the client's in DHCP, and else the sender's.
	MAC policy.MAC
	// By and Transaction tie a Reply to its Request.
	By          string
	Transaction uint32
	Leases      []Lease
	Target      netip.Addr
	Panic       string
}

// Lease is an address for a time, which is 0 if it ends now.
type Lease struct {
	Address netip.Addr
	For     time.Duration
}

// forever is how DHCP says that a lease has no end.
const forever = (1<<32 - 1) * time.Second

// longestFrame bounds the work that a guest's packet can cause.
const longestFrame = 2048

// Parse reads a frame. It may have a VLAN tag, and no IPv6 extension header.
func Parse(frame []byte) (event Event) {
	defer func() { // A bug in a library's parser must not let a guest end the daemon.
		if cause := recover(); cause != nil {
			event = Event{Kind: Crash, Panic: fmt.Sprint(cause)}
		}
	}()
	return parse(frame)
}

func parse(frame []byte) Event {
	if len(frame) > longestFrame {
		return Event{}
	}
	var (
		ethernet layers.Ethernet
		tag      layers.Dot1Q
		v4       layers.IPv4
		v6       layers.IPv6
		udp      layers.UDP
		decoded  []gopacket.LayerType
	)
	parser := gopacket.NewDecodingLayerParser(layers.LayerTypeEthernet, &ethernet, &tag, &v4, &v6, &udp)
	parser.IgnoreUnsupported = true
	if parser.DecodeLayers(frame, &decoded) != nil || parser.Truncated {
		return Event{}
	}
	if len(decoded) > 1 && decoded[1] == layers.LayerTypeDot1Q {
		decoded = decoded[1:]
	}
	if len(decoded) < 2 {
		return Event{}
	}
	from := policy.MAC(ethernet.SrcMAC)
	to := policy.MAC(ethernet.DstMAC)
	isUDP := len(decoded) == 3 && decoded[2] == layers.LayerTypeUDP
	switch {
	case decoded[1] == layers.LayerTypeIPv4 && isUDP:
		return parseDHCP(from, address(v4.DstIP), &udp)
	case decoded[1] == layers.LayerTypeIPv6 && isUDP:
		return parseDHCPv6(from, to, address(v6.DstIP), &udp)
	case decoded[1] == layers.LayerTypeIPv6 && v6.NextHeader == layers.IPProtocolICMPv6:
		return parseDiscovery(from, to, &v6)
	}
	return Event{}
}

func address(ip net.IP) netip.Addr {
	parsed, _ := netip.AddrFromSlice(ip)
	return parsed
}
