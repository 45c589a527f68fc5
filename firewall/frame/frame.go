// Package frame reads the frames that the pipeline copies to a controller, and builds the answers to rejected ones.
package frame

import (
	"net/netip"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"

	"github.com/ovsfw/ovsfw/firewall/policy"
)

// Frame is the outermost headers of a frame. In a tunnel, those are the ones that were judged.
type Frame struct {
	// Packet has no addresses unless the frame is IP.
	policy.Packet
	ethernet *layers.Ethernet
	vlan     *layers.Dot1Q
	ip       gopacket.NetworkLayer
	tcp      *layers.TCP
	// Payload is what follows a header of UDP or TCP.
	Payload []byte
	// piece is nil unless the frame is a fragment.
	piece *piece
}

// Read takes what it can from any bytes.
func Read(data []byte) (f Frame) {
	f.takeAll(data, layers.LayerTypeEthernet)
	if !f.Source.IsValid() || !f.Destination.IsValid() {
		f.Packet = policy.Packet{}
		f.ip = nil
	}
	return f
}

// take reports whether more headers of interest may follow.
func (f *Frame) take(layer gopacket.Layer) (more bool) {
	switch l := layer.(type) {
	case *layers.Ethernet:
		f.ethernet = l
		return true
	case *layers.Dot1Q:
		f.vlan = l
		return true
	case *layers.IPv4:
		return f.takeIP(l, l.Protocol)
	case *layers.IPv6:
		return f.takeIP(l, l.NextHeader)
	case *layers.IPv6HopByHop:
		f.Protocol = uint8(l.NextHeader)
		return true
	case *layers.IPv6Destination:
		f.Protocol = uint8(l.NextHeader)
		return true
	case *layers.IPv6Routing:
		f.Protocol = uint8(l.NextHeader)
		return true
	case *layers.IPv6Fragment:
		f.Protocol = uint8(l.NextHeader)
		f.takeFragment(piece{l.Identification, 8 * int(l.FragmentOffset), !l.MoreFragments, l.Payload})
	case *gopacket.Fragment:
		if ip, isIPv4 := f.ip.(*layers.IPv4); isIPv4 {
			f.takeFragment(piece{uint32(ip.Id), 8 * int(ip.FragOffset), ip.Flags&layers.IPv4MoreFragments == 0, ip.Payload})
		}
	case *layers.TCP:
		f.SourcePort = uint16(l.SrcPort)
		f.DestinationPort = uint16(l.DstPort)
		f.tcp = l
		f.Payload = l.Payload
	case *layers.UDP:
		f.SourcePort = uint16(l.SrcPort)
		f.DestinationPort = uint16(l.DstPort)
		f.Payload = l.Payload
	case *layers.SCTP:
		f.SourcePort = uint16(l.SrcPort)
		f.DestinationPort = uint16(l.DstPort)
	case *layers.ICMPv4:
		f.ICMPType = l.TypeCode.Type()
		f.ICMPCode = l.TypeCode.Code()
	case *layers.ICMPv6:
		f.ICMPType = l.TypeCode.Type()
		f.ICMPCode = l.TypeCode.Code()
	}
	return false
}

// takeFragment reads the ports or the type, which only the first fragment has.
func (f *Frame) takeFragment(p piece) {
	f.piece = &p
	if p.offset == 0 && (policy.HasPorts(f.Protocol) || policy.IsICMP(f.Protocol)) {
		f.takeAll(p.data, layers.IPProtocol(f.Protocol))
	}
}

func (f *Frame) takeAll(data []byte, first gopacket.Decoder) {
	for _, layer := range gopacket.NewPacket(data, first, gopacket.NoCopy).Layers() {
		if !f.take(layer) {
			return
		}
	}
}

func (f *Frame) takeIP(ip gopacket.NetworkLayer, protocol layers.IPProtocol) (more bool) {
	if f.ip != nil {
		return false
	}
	source, destination := ip.NetworkFlow().Endpoints()
	f.ip = ip
	f.Protocol = uint8(protocol)
	f.Source, _ = netip.AddrFromSlice(source.Raw())
	f.Destination, _ = netip.AddrFromSlice(destination.Raw())
	return true
}

// TCP returns the header, or nil.
func (f Frame) TCP() *layers.TCP { return f.tcp }

// MACs returns the frame's source and destination, which are zero if it is too short for them.
func (f Frame) MACs() (from, to policy.MAC) {
	if f.ethernet != nil {
		copy(from[:], f.ethernet.SrcMAC)
		copy(to[:], f.ethernet.DstMAC)
	}
	return from, to
}

// VLAN returns the frame's tag, or 0. Of two tags it is the inner one.
func (f Frame) VLAN() uint16 {
	if f.vlan == nil {
		return 0
	}
	return f.vlan.VLANIdentifier
}

// Ethertype is that of what the frame carries, after any VLAN tag.
func (f Frame) Ethertype() uint16 {
	switch {
	case f.vlan != nil:
		return uint16(f.vlan.Type)
	case f.ethernet != nil:
		return uint16(f.ethernet.EthernetType)
	}
	return 0
}

// Opening returns the first packet of the connection in which the frame is a reply.
func (f Frame) Opening() policy.Packet {
	p := f.Packet
	p.Source, p.Destination, p.SourcePort, p.DestinationPort = p.Destination, p.Source, p.DestinationPort, p.SourcePort
	// Each kind of request has the type just below its reply's, but for IPv4's echo.
	if p.Protocol == policy.ICMP && p.ICMPType == 0 {
		p.ICMPType = 8
	} else if policy.IsICMP(p.Protocol) {
		p.ICMPType--
	}
	return p
}
