package frame

import (
	"slices"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"

	"github.com/ovsfw/ovsfw/firewall/policy"
)

// quoted is how much of a packet an ICMP error repeats: enough to find its socket by, and too little to
// make an answer much larger than its cause.
const quoted = 128

// Refusal returns the frame that tells the sender no, in the receiver's name: a TCP reset, or ICMP's
// "administratively prohibited". It is nil for a frame that must get no answer.
func (f Frame) Refusal() []byte {
	if !f.mayBeAnswered() {
		return nil
	}
	stack := []gopacket.SerializableLayer{&layers.Ethernet{SrcMAC: f.ethernet.DstMAC, DstMAC: f.ethernet.SrcMAC, EthernetType: f.ethernet.EthernetType}}
	if f.vlan != nil {
		stack = append(stack, f.vlan)
	}
	protocol, transport, payload := f.refusingTransport()
	var ip interface {
		gopacket.NetworkLayer
		gopacket.SerializableLayer
	} = &layers.IPv6{Version: 6, HopLimit: 64, NextHeader: protocol, SrcIP: f.Destination.AsSlice(), DstIP: f.Source.AsSlice()}
	if f.Source.Is4() {
		ip = &layers.IPv4{Version: 4, TTL: 64, Protocol: protocol, SrcIP: f.Destination.AsSlice(), DstIP: f.Source.AsSlice()}
	}
	if summed, ok := transport.(interface {
		SetNetworkLayerForChecksum(gopacket.NetworkLayer) error
	}); ok && summed.SetNetworkLayerForChecksum(ip) != nil {
		return nil
	}
	buffer := gopacket.NewSerializeBuffer()
	options := gopacket.SerializeOptions{FixLengths: true, ComputeChecksums: true}
	if gopacket.SerializeLayers(buffer, options, append(stack, ip, transport, payload)...) != nil {
		return nil
	}
	return buffer.Bytes()
}

// mayBeAnswered is false where answers could multiply, or answer each other.
func (f Frame) mayBeAnswered() bool {
	from, to := f.MACs()
	if f.ip == nil || f.piece != nil || from.IsMulticast() || to.IsMulticast() {
		return false
	}
	if f.Source.IsUnspecified() || f.Source.IsMulticast() || f.Destination.IsMulticast() {
		return false
	}
	if policy.IsICMP(f.Protocol) {
		_, isRequest := policy.ICMPReply(f.Protocol, f.ICMPType)
		return isRequest
	}
	return f.Protocol != policy.TCP || f.tcp != nil && !f.tcp.RST
}

func (f Frame) refusingTransport() (layers.IPProtocol, gopacket.SerializableLayer, gopacket.Payload) {
	if f.tcp != nil {
		return layers.IPProtocolTCP, f.reset(), nil
	}
	original := slices.Concat(f.ip.LayerContents(), f.ip.LayerPayload())
	original = original[:min(len(original), quoted)]
	if f.Source.Is4() {
		code := layers.CreateICMPv4TypeCode(layers.ICMPv4TypeDestinationUnreachable, layers.ICMPv4CodeCommAdminProhibited)
		return layers.IPProtocolICMPv4, &layers.ICMPv4{TypeCode: code}, original
	}
	code := layers.CreateICMPv6TypeCode(layers.ICMPv6TypeDestinationUnreachable, layers.ICMPv6CodeAdminProhibited)
	return layers.IPProtocolICMPv6, &layers.ICMPv6{TypeCode: code}, append(make([]byte, 4), original...)
}

// reset has the numbers that the sender expects next, or it would not believe it.
func (f Frame) reset() *layers.TCP {
	reset := &layers.TCP{SrcPort: f.tcp.DstPort, DstPort: f.tcp.SrcPort, RST: true}
	if f.tcp.ACK {
		reset.Seq = f.tcp.Ack
		return reset
	}
	reset.ACK = true
	reset.Ack = f.tcp.Seq + uint32(len(f.tcp.Payload))
	for _, counts := range []bool{f.tcp.SYN, f.tcp.FIN} {
		if counts {
			reset.Ack++
		}
	}
	return reset
}
