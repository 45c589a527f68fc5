package learn

import (
	"net"
	"net/netip"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"

	"github.com/ovsfw/ovsfw/firewall/policy"
)

const (
	// linkOnly is the hop limit of a packet that no router has forwarded.
	linkOnly = 255
	// A solicitation and an advertisement have their target at the same place, and options after it.
	targetOffset, optionsOffset = 8, 24
	optionUnit                  = 8
)

// proberMAC is the sender of the daemon's own solicitations: "ovsfw", locally administered.
var proberMAC = policy.MAC{2, 'o', 'v', 's', 'f', 'w'}

// solicitedNode returns where a holder of an address listens for solicitations.
func solicitedNode(target netip.Addr) (policy.MAC, netip.Addr) {
	t := target.As16()
	return policy.MAC{0x33, 0x33, 0xff, t[13], t[14], t[15]}, netip.AddrFrom16([16]byte{0xff, 2, 11: 1, 0xff, t[13], t[14], t[15]})
}

// parseDiscovery takes a solicitation for a claim only if it passes the checks of RFC 4861, 7.1.1. The
// address's holder would ignore any other, and its silence would prove nothing.
func parseDiscovery(from, to policy.MAC, ip *layers.IPv6) Event {
	var icmp layers.ICMPv6
	message := ip.Payload
	if len(message) < optionsOffset || ip.Version != 6 || ip.HopLimit != linkOnly || icmp.DecodeFromBytes(message, gopacket.NilDecodeFeedback) != nil {
		return Event{}
	}
	event := Event{MAC: from, Target: address(message[targetOffset:optionsOffset])}
	if icmp.TypeCode == layers.CreateICMPv6TypeCode(layers.ICMPv6TypeNeighborAdvertisement, 0) {
		event.Kind = Advertisement
		return event
	}
	groupMAC, group := solicitedNode(event.Target)
	if icmp.TypeCode != layers.CreateICMPv6TypeCode(layers.ICMPv6TypeNeighborSolicitation, 0) || !address(ip.SrcIP).IsUnspecified() ||
		to != groupMAC || address(ip.DstIP) != group || !hasOnlyNonces(message[optionsOffset:]) || icmp.SetNetworkLayerForChecksum(ip) != nil {
		return Event{}
	}
	if err, checksum := icmp.VerifyChecksum(); err != nil || !checksum.Valid {
		return Event{}
	}
	event.Kind = Claim
	return event
}

// hasOnlyNonces allows the one option that a claim has use for, from RFC 7527.
func hasOnlyNonces(options []byte) bool {
	const nonce = 14
	for len(options) > 0 {
		if len(options) < optionUnit || options[0] != nonce || options[1] == 0 || int(options[1])*optionUnit > len(options) {
			return false
		}
		options = options[int(options[1])*optionUnit:]
	}
	return true
}

// Probe returns the frame that asks a VM whether it still holds an address. It is a claim, because the
// answer to that goes to all nodes, where the daemon listens.
func Probe(target netip.Addr) []byte {
	groupMAC, group := solicitedNode(target)
	ip := &layers.IPv6{Version: 6, NextHeader: layers.IPProtocolICMPv6, HopLimit: linkOnly, SrcIP: net.IPv6unspecified, DstIP: group.AsSlice()}
	icmp := &layers.ICMPv6{TypeCode: layers.CreateICMPv6TypeCode(layers.ICMPv6TypeNeighborSolicitation, 0)}
	frame := gopacket.NewSerializeBuffer()
	_ = icmp.SetNetworkLayerForChecksum(ip) // Neither fails for these layers.
	_ = gopacket.SerializeLayers(frame, gopacket.SerializeOptions{FixLengths: true, ComputeChecksums: true},
		&layers.Ethernet{SrcMAC: proberMAC[:], DstMAC: groupMAC[:], EthernetType: layers.EthernetTypeIPv6},
		ip, icmp, &layers.ICMPv6NeighborSolicitation{TargetAddress: target.AsSlice()})
	return frame.Bytes()
}
