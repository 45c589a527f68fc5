// Package frametest builds the frames from which addresses are learned, for tests and benchmarks.
package frametest

import (
	"encoding/binary"
	"net"
	"net/netip"
	"time"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
	"github.com/insomniacslk/dhcp/dhcpv4"
	"github.com/insomniacslk/dhcp/dhcpv6"

	"github.com/ovsfw/ovsfw/firewall/policy"
)

// An End is a frame's sender or receiver.
type End struct {
	MAC policy.MAC
	IP  netip.Addr
}

// The usual receivers.
var (
	Everyone    = End{policy.MAC{0xff, 0xff, 0xff, 0xff, 0xff, 0xff}, netip.MustParseAddr("255.255.255.255")}
	AllNodes    = End{policy.MAC{0x33, 0x33, 0, 0, 0, 1}, netip.MustParseAddr("ff02::1")}
	DHCPv6Agent = End{policy.MAC{0x33, 0x33, 0, 1, 0, 2}, netip.MustParseAddr("ff02::1:2")}
)

type transport interface {
	gopacket.SerializableLayer
	SetNetworkLayerForChecksum(gopacket.NetworkLayer) error
}

func frame(from, to End, protocol layers.IPProtocol, header transport, payload []byte) []byte {
	ethernet := &layers.Ethernet{SrcMAC: from.MAC[:], DstMAC: to.MAC[:], EthernetType: layers.EthernetTypeIPv4}
	var ip interface {
		gopacket.SerializableLayer
		gopacket.NetworkLayer
	} = &layers.IPv4{Version: 4, TTL: 64, Protocol: protocol, SrcIP: from.IP.AsSlice(), DstIP: to.IP.AsSlice()}
	if from.IP.Is6() {
		ethernet.EthernetType = layers.EthernetTypeIPv6
		ip = &layers.IPv6{Version: 6, HopLimit: 255, NextHeader: protocol, SrcIP: from.IP.AsSlice(), DstIP: to.IP.AsSlice()}
	}
	out, options := gopacket.NewSerializeBuffer(), gopacket.SerializeOptions{FixLengths: true, ComputeChecksums: true}
	_ = header.SetNetworkLayerForChecksum(ip) // It is one of the two that it takes.
	if err := gopacket.SerializeLayers(out, options, ethernet, ip, header, gopacket.Payload(payload)); err != nil {
		panic(err)
	}
	return out.Bytes()
}

func udp(from, to End, source, destination layers.UDPPort, payload []byte) []byte {
	return frame(from, to, layers.IPProtocolUDP, &layers.UDP{SrcPort: source, DstPort: destination}, payload)
}

func dhcp(kind dhcpv4.MessageType, client policy.MAC, transaction uint32, more ...dhcpv4.Modifier) []byte {
	id := dhcpv4.TransactionID(binary.BigEndian.AppendUint32(nil, transaction))
	m, err := dhcpv4.New(append(more, dhcpv4.WithMessageType(kind), dhcpv4.WithHwAddr(client[:]), dhcpv4.WithTransactionID(id))...)
	if err != nil {
		panic(err)
	}
	return m.ToBytes()
}

// Request is a DHCP request that a sender makes in a client's name.
func Request(sender, client policy.MAC, transaction uint32) []byte {
	return udp(End{sender, netip.IPv4Unspecified()}, Everyone, 68, 67, dhcp(dhcpv4.MessageTypeRequest, client, transaction))
}

// Release gives up a client's lease in its name.
func Release(sender policy.MAC, client End) []byte {
	return udp(End{sender, client.IP}, Everyone, 68, 67, dhcp(dhcpv4.MessageTypeRelease, client.MAC, 0, dhcpv4.WithClientIP(client.IP.AsSlice())))
}

// Ack gives a client its address for a time.
func Ack(server, to, client End, transaction uint32, lease time.Duration) []byte {
	reply := func(m *dhcpv4.DHCPv4) { m.OpCode = dhcpv4.OpcodeBootReply }
	return udp(server, to, 67, 68, dhcp(dhcpv4.MessageTypeAck, client.MAC, transaction,
		reply, dhcpv4.WithYourIP(client.IP.AsSlice()), dhcpv4.WithLeaseTime(uint32(lease.Seconds()))))
}

// DHCPv6 is a message about one address. A reply goes from the server's port, and any other to it.
func DHCPv6(from, to End, kind dhcpv6.MessageType, transaction byte, ip netip.Addr, lease time.Duration) []byte {
	m := &dhcpv6.Message{MessageType: kind, TransactionID: dhcpv6.TransactionID{0, 0, transaction}}
	dhcpv6.WithIANA(dhcpv6.OptIAAddress{IPv6Addr: net.IP(ip.AsSlice()), PreferredLifetime: lease, ValidLifetime: lease})(m)
	if kind == dhcpv6.MessageTypeReply {
		return udp(from, to, 547, 546, m.ToBytes())
	}
	return udp(from, to, 546, 547, m.ToBytes())
}

// Discovery is a neighbour solicitation (135) or advertisement (136).
func Discovery(from, to End, messageType uint8, target netip.Addr, options ...byte) []byte {
	body := append(append(make([]byte, 4), target.AsSlice()...), options...)
	return frame(from, to, layers.IPProtocolICMPv6, &layers.ICMPv6{TypeCode: layers.CreateICMPv6TypeCode(messageType, 0)}, body)
}

// Claim is duplicate address detection.
func Claim(sender policy.MAC, target netip.Addr, options ...byte) []byte {
	t := target.As16()
	group := End{policy.MAC{0x33, 0x33, 0xff, t[13], t[14], t[15]}, netip.AddrFrom16([16]byte{0xff, 2, 11: 1, 0xff, t[13], t[14], t[15]})}
	return Discovery(End{sender, netip.IPv6Unspecified()}, group, 135, target, options...)
}

// Defence is the answer to a claim by the address's holder.
func Defence(holder End) []byte { return Discovery(holder, AllNodes, 136, holder.IP) }
