package ctmark

import (
	"encoding/binary"
	"net"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
)

// From OVS 3.2 on, an SCTP packet is invalid unless it has a whole chunk.
var sctpHeartbeat = []byte{4, 0, 0, 8, 0, 1, 0, 4}

// frame builds a packet that finds the connection in the userspace conntrack. A TCP one has
// impossible flags, so that it can neither move the connection's state nor make a new entry.
func (t Tuple) frame() ([]byte, error) {
	nobody := net.HardwareAddr{2, 0, 0, 0, 0, 0}
	protocol := layers.IPProtocol(t.Protocol)
	ethernet := &layers.Ethernet{SrcMAC: nobody, DstMAC: nobody, EthernetType: layers.EthernetTypeIPv6}
	var ip interface {
		gopacket.NetworkLayer
		gopacket.SerializableLayer
	} = &layers.IPv6{Version: 6, HopLimit: 1, NextHeader: protocol, SrcIP: t.Source.AsSlice(), DstIP: t.Destination.AsSlice()}
	if t.Source.Is4() {
		ethernet.EthernetType = layers.EthernetTypeIPv4
		ip = &layers.IPv4{Version: 4, TTL: 1, Protocol: protocol, SrcIP: t.Source.AsSlice(), DstIP: t.Destination.AsSlice()}
	}
	var transport gopacket.SerializableLayer = gopacket.Payload{}
	payload := make([]byte, 8)
	switch protocol { // Conntrack knows all others by their addresses alone.
	case layers.IPProtocolTCP:
		transport = &layers.TCP{SrcPort: layers.TCPPort(t.SourcePort), DstPort: layers.TCPPort(t.DestinationPort), SYN: true, RST: true, FIN: true}
	case layers.IPProtocolUDP:
		transport = &layers.UDP{SrcPort: layers.UDPPort(t.SourcePort), DstPort: layers.UDPPort(t.DestinationPort)}
	case layers.IPProtocolSCTP:
		transport = &layers.SCTP{SrcPort: layers.SCTPPort(t.SourcePort), DstPort: layers.SCTPPort(t.DestinationPort)}
		payload = sctpHeartbeat
	case layers.IPProtocolICMPv4:
		transport = &layers.ICMPv4{TypeCode: layers.CreateICMPv4TypeCode(t.ICMPType, t.ICMPCode), Id: t.ICMPID}
	case layers.IPProtocolICMPv6:
		transport = &layers.ICMPv6{TypeCode: layers.CreateICMPv6TypeCode(t.ICMPType, t.ICMPCode)}
		binary.BigEndian.PutUint16(payload, t.ICMPID)
	}
	if summed, ok := transport.(interface {
		SetNetworkLayerForChecksum(gopacket.NetworkLayer) error
	}); ok {
		if err := summed.SetNetworkLayerForChecksum(ip); err != nil {
			return nil, err
		}
	}
	buffer := gopacket.NewSerializeBuffer()
	options := gopacket.SerializeOptions{FixLengths: true, ComputeChecksums: true}
	err := gopacket.SerializeLayers(buffer, options, ethernet, ip, transport, gopacket.Payload(payload))
	return buffer.Bytes(), err
}
