package policy

import "slices"

// What a filtered port may and may not do, whatever its groups say. The pipeline states the
// same in flows, on its own, so that tests of one against the other mean something.

func (p Packet) isUDP(family Family, source, destination uint16) bool {
	return p.Protocol == UDP && FamilyOf(p.Source) == family && p.SourcePort == source && p.DestinationPort == destination
}

func (p Packet) isDHCPRequest() bool { return p.isUDP(IPv4, 68, 67) || p.isUDP(IPv6, 546, 547) }

// isDHCPReply goes by the destination alone, as a client takes an answer from any port.
func (p Packet) isDHCPReply() bool {
	return p.isUDP(IPv4, p.SourcePort, 68) || p.isUDP(IPv6, p.SourcePort, 546)
}

func (p Packet) isIGMP() bool { return p.Protocol == igmp && p.Source.Is4() }

func (p Packet) isICMPv6(types ...uint8) bool {
	return p.Protocol == ICMPv6 && p.Source.Is6() && slices.Contains(types, p.ICMPType)
}

var (
	allowDHCP      = Verdict{Allow: true, Reason: "a DHCP client needs no rule"}
	allowDiscovery = Verdict{Allow: true, Reason: "neighbour and multicast discovery need no rule"}
	allowServer    = Verdict{Allow: true, Reason: "the port serves DHCP, which needs no rule"}
	allowRouter    = Verdict{Allow: true, Reason: "the port serves router advertisements, which need no rule"}
)

// implicitEgress takes a neighbour advertisement to be for its own source address.
func implicitEgress(port *Port, p Packet) (verdict Verdict, decided bool) {
	mayLackAddress := p.isUDP(IPv4, 68, 67) || p.isICMPv6(131, 133, 135, 143) || p.isIGMP()
	switch {
	case port.Learn.DHCP && p.isUDP(IPv4, 68, 67): // It may be renewing a lease that we have not seen.
		return allowDHCP, true
	case !port.Owns(p.Source) && (!p.Source.IsUnspecified() || !mayLackAddress):
		return Verdict{Reason: "spoofed: " + p.Source.String() + " is not an address of the port"}, true
	case p.isDHCPRequest():
		return allowDHCP, true
	case p.isICMPv6(130, 131, 132, 133, 135, 136, 143) || p.isIGMP():
		return allowDiscovery, true
	case port.Serves.DHCP && p.isDHCPReply():
		return allowServer, true
	case port.Serves.RouterAdvertisements && p.isICMPv6(134, 137):
		return allowRouter, true
	case p.isDHCPReply() || p.isICMPv6(134, 137):
		return Verdict{Reason: "spoofed: a filtered port may not act as a DHCP server or an IPv6 router"}, true
	}
	return Verdict{}, false
}

func implicitIngress(port *Port, p Packet) (verdict Verdict, decided bool) {
	switch {
	case p.isDHCPReply():
		return allowDHCP, true
	case p.isICMPv6(130, 131, 132, 134, 135, 136, 143) || p.isIGMP():
		return allowDiscovery, true
	case port.Serves.DHCP && p.isDHCPRequest():
		return allowServer, true
	case port.Serves.RouterAdvertisements && p.isICMPv6(133):
		return allowRouter, true
	}
	return Verdict{}, false
}

// untrackable finds the packets from which a stateful port makes no connection.
func untrackable(port *Port, direction Direction, p Packet) (verdict Verdict, dropped bool) {
	if direction == Ingress && (port.ownsAlone(p.Source) || port.Owns(p.Source) && !port.Owns(p.Destination)) {
		return Verdict{Reason: "spoofed: it claims to come from the port's own address"}, true
	}
	ownICMP := p.Protocol == ICMP && p.Source.Is4() || p.Protocol == ICMPv6 && p.Source.Is6()
	if _, isRequest := ICMPReply(p.Protocol, p.ICMPType); ownICMP && !isRequest {
		return Verdict{Reason: "invalid: this ICMP type opens no connection, so it passes only as part of one, or in a stateless group"}, true
	}
	return Verdict{}, false
}
