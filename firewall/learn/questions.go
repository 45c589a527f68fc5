package learn

import (
	"crypto/rand"
	"encoding/binary"
	"maps"
	"net"
	"net/netip"
	"slices"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
	"github.com/insomniacslk/dhcp/dhcpv4"
	"github.com/insomniacslk/dhcp/dhcpv6"
	"github.com/insomniacslk/dhcp/iana"

	"github.com/ovsfw/ovsfw/firewall/pipeline"
	"github.com/ovsfw/ovsfw/firewall/policy"
)

// A Question is a frame that the daemon sends. It comes from the MAC of the VM for which it asks, so a network
// that admits only known MACs carries it, and the answer finds this host.
type Question struct {
	VM
	// Frame has no VLAN tag.
	Frame []byte
	// ForTheVM is set if it goes to the VM's own port, and else it goes to its VLAN.
	ForTheVM bool
}

var (
	allRouters     = netip.IPv6LinkLocalAllRouters()
	allDHCPServers = netip.MustParseAddr("ff02::1:2")
)

// proberAddress is a link-local address from which we speak. No guest may use it.
func proberAddress(mac policy.MAC) netip.Addr {
	ip := pipeline.ProberPrefix.Addr().As16()
	copy(ip[len(ip)-len(mac):], mac[:])
	return netip.AddrFrom16(ip)
}

// newProber is the address from which one check asks, so that an answer shows which check it is for.
func newProber() netip.Addr {
	var token policy.MAC
	rand.Read(token[:])
	return proberAddress(token)
}

// An asker is the sender of one of our frames.
type asker struct {
	mac policy.MAC
	ip  netip.Addr
}

func askerAt(mac policy.MAC) asker { return asker{mac, proberAddress(mac)} }

// newTransaction is not 0 in any part, and no guest can guess it.
func newTransaction() uint32 {
	var id [4]byte
	rand.Read(id[:])
	return binary.BigEndian.Uint32(id[:]) | 1
}

func serialize(all ...gopacket.SerializableLayer) []byte {
	frame := gopacket.NewSerializeBuffer()
	_ = gopacket.SerializeLayers(frame, gopacket.SerializeOptions{FixLengths: true, ComputeChecksums: true}, all...) // These layers cannot fail.
	return frame.Bytes()
}

// A transport has a checksum that covers the IP addresses.
type transport interface {
	gopacket.SerializableLayer
	SetNetworkLayerForChecksum(gopacket.NetworkLayer) error
}

func toGroup(from asker, group netip.Addr, protocol layers.IPProtocol, header transport, body gopacket.SerializableLayer) []byte {
	g := group.As16()
	return toServer(from, Server{policy.MAC{0x33, 0x33, g[12], g[13], g[14], g[15]}, group}, protocol, header, body)
}

func toServer(from asker, to Server, protocol layers.IPProtocol, header transport, body gopacket.SerializableLayer) []byte {
	ethernet := &layers.Ethernet{SrcMAC: from.mac[:], DstMAC: to.MAC[:], EthernetType: layers.EthernetTypeIPv6}
	ip := &layers.IPv6{Version: 6, NextHeader: protocol, HopLimit: linkOnly, SrcIP: from.ip.AsSlice(), DstIP: to.IP.AsSlice()}
	_ = header.SetNetworkLayerForChecksum(ip) // It takes any IP layer.
	return serialize(ethernet, ip, header, body)
}

func icmpv6(messageType uint8) *layers.ICMPv6 {
	return &layers.ICMPv6{TypeCode: layers.CreateICMPv6TypeCode(messageType, 0)}
}

// sourceOption lets the other side answer without asking for our address first.
func sourceOption(from policy.MAC) layers.ICMPv6Options {
	return layers.ICMPv6Options{{Type: layers.ICMPv6OptSourceAddress, Data: from[:]}}
}

// solicitation asks who has an address, as any neighbour might. So it changes nothing for the one who has.
func solicitation(from asker, target netip.Addr) []byte {
	t := target.As16()
	solicitedNode := netip.AddrFrom16([16]byte{0xff, 2, 11: 1, 0xff, t[13], t[14], t[15]})
	return toGroup(from, solicitedNode, layers.IPProtocolICMPv6, icmpv6(layers.ICMPv6TypeNeighborSolicitation),
		&layers.ICMPv6NeighborSolicitation{TargetAddress: t[:], Options: sourceOption(from.mac)})
}

// rollCall asks a VM whether it still has an address. In ARP that is the probe of RFC 5227, which changes no cache.
func rollCall(vm VM, ip netip.Addr) Question {
	if ip.Is6() {
		return Question{VM: vm, Frame: solicitation(askerAt(pipeline.ProberMAC), ip), ForTheVM: true}
	}
	return Question{VM: vm, Frame: arpRequest(pipeline.ProberMAC, vm.MAC[:], netip.IPv4Unspecified(), ip), ForTheVM: true}
}

func arpRequest(from policy.MAC, to net.HardwareAddr, sender, target netip.Addr) []byte {
	return serialize(
		&layers.Ethernet{SrcMAC: from[:], DstMAC: to, EthernetType: layers.EthernetTypeARP},
		&layers.ARP{
			AddrType: layers.LinkTypeEthernet, Protocol: layers.EthernetTypeIPv4, Operation: layers.ARPRequest,
			SourceHwAddress: from[:], SourceProtAddress: sender.AsSlice(), DstHwAddress: make([]byte, len(from)), DstProtAddress: target.AsSlice(),
		},
	)
}

// announcement says that an address is now at a MAC, as in RFC 5227 and in RFC 4861, section 7.2.6.
func announcement(mac policy.MAC, ip netip.Addr, isRouter bool) []byte {
	if ip.Is4() {
		return arpRequest(mac, layers.EthernetBroadcast, ip, ip)
	}
	body := advertisement(mac, ip)
	if isRouter {
		body.Flags |= routerFlag
	}
	return toGroup(askerAt(mac), netip.IPv6LinkLocalAllNodes(), layers.IPProtocolICMPv6, icmpv6(layers.ICMPv6TypeNeighborAdvertisement), body)
}

// introduction tells a server the MAC of the address from which we ask.
func introduction(from asker, to Server) []byte {
	body := advertisement(from.mac, from.ip)
	body.Flags |= solicitedFlag
	return toServer(from, to, layers.IPProtocolICMPv6, icmpv6(layers.ICMPv6TypeNeighborAdvertisement), body)
}

const routerFlag, solicitedFlag, overrideFlag = 0x80, 0x40, 0x20

func advertisement(mac policy.MAC, ip netip.Addr) *layers.ICMPv6NeighborAdvertisement {
	return &layers.ICMPv6NeighborAdvertisement{
		Flags: overrideFlag, TargetAddress: ip.AsSlice(), Options: layers.ICMPv6Options{{Type: layers.ICMPv6OptTargetAddress, Data: mac[:]}},
	}
}

func routerSolicitation(from asker) []byte {
	return toGroup(from, allRouters, layers.IPProtocolICMPv6, icmpv6(layers.ICMPv6TypeRouterSolicitation),
		&layers.ICMPv6RouterSolicitation{Options: sourceOption(from.mac)})
}

// confirmation asks the DHCPv6 servers whether an address belongs on this link. It changes no lease.
func confirmation(from asker, ip netip.Addr, transaction uint32) []byte {
	m := &dhcpv6.Message{MessageType: dhcpv6.MessageTypeConfirm}
	copy(m.TransactionID[:], binary.BigEndian.AppendUint32(nil, transaction)[1:])
	m.AddOption(dhcpv6.OptClientID(&dhcpv6.DUIDLL{HWType: iana.HWTypeEthernet, LinkLayerAddr: from.mac[:]}))
	m.AddOption(dhcpv6.OptElapsedTime(0))
	m.AddOption(&dhcpv6.OptIANA{Options: dhcpv6.IdentityOptions{Options: dhcpv6.Options{&dhcpv6.OptIAAddress{IPv6Addr: ip.AsSlice()}}}})
	udp := &layers.UDP{SrcPort: dhcpv6.DefaultClientPort, DstPort: dhcpv6.DefaultServerPort}
	return toGroup(from, allDHCPServers, layers.IPProtocolUDP, udp, gopacket.Payload(m.ToBytes()))
}

// leaseQuestion is the request of a client that has rebooted, and would like to keep its address. The answer is
// to be a broadcast, which no router forwards.
func leaseQuestion(vm VM, ip netip.Addr, transaction uint32, identity dhcpv4.Options) []byte {
	m, _ := dhcpv4.New( // It fails only if there is no randomness, and then nothing works.
		dhcpv4.WithHwAddr(vm.MAC[:]), dhcpv4.WithBroadcast(true), dhcpv4.WithMessageType(dhcpv4.MessageTypeRequest),
		dhcpv4.WithOption(dhcpv4.OptRequestedIPAddress(ip.AsSlice())),
	)
	binary.BigEndian.PutUint32(m.TransactionID[:], transaction)
	maps.Copy(m.Options, identity)
	const usualTTL = 64
	header := &layers.IPv4{Version: 4, TTL: usualTTL, Protocol: layers.IPProtocolUDP, SrcIP: net.IPv4zero, DstIP: net.IPv4bcast}
	udp := &layers.UDP{SrcPort: dhcpv4.ClientPort, DstPort: dhcpv4.ServerPort}
	_ = udp.SetNetworkLayerForChecksum(header) // It takes any IP layer.
	ethernet := &layers.Ethernet{SrcMAC: vm.MAC[:], DstMAC: layers.EthernetBroadcast, EthernetType: layers.EthernetTypeIPv4}
	return serialize(ethernet, header, udp, gopacket.Payload(m.ToBytes()))
}

// OnItsVLAN returns the frame with the tag that it needs on a trunk.
func (q Question) OnItsVLAN() []byte {
	const macsSize = 12
	if q.VLAN.Tag() == 0 {
		return q.Frame
	}
	tag := binary.BigEndian.AppendUint16(binary.BigEndian.AppendUint16(nil, uint16(layers.EthernetTypeDot1Q)), q.VLAN.Tag())
	return slices.Concat(q.Frame[:macsSize], tag, q.Frame[macsSize:])
}
