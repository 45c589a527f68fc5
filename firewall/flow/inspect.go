package flow

import (
	"net"
	"net/netip"
)

// MatchedInPort returns the input port that m asks for.
func (m Match) MatchedInPort() (port uint16, ok bool) {
	value, ok := m.number(inPort)
	return uint16(value), ok
}

// Matched returns the value that m asks of the bits, if it matches all of them.
func (m Match) Matched(b Bits) (value uint32, ok bool) {
	register, mask, _ := m.get(reg0 + field(b.Register))
	return uint32(toNumber(register) & b.mask() >> b.Offset), toNumber(mask)&b.mask() == b.mask()
}

// MatchedFromMAC returns the one source MAC that m asks for.
func (m Match) MatchedFromMAC() (mac [6]byte, ok bool) { return m.mac(ethSource) }

// MatchedToMAC returns the one destination MAC that m asks for.
func (m Match) MatchedToMAC() (mac [6]byte, ok bool) { return m.mac(ethDestination) }

func (m Match) mac(f field) (mac [6]byte, ok bool) {
	value, mask, _ := m.get(f)
	copy(mac[:], value)
	return mac, mask == string(fullMask[:len(mac)])
}

// MatchedFrom returns the IP source that m asks for. Where it asks for IP but no source, that is
// every address of the family.
func (m Match) MatchedFrom() (prefix netip.Prefix, ok bool) {
	source := ipv4Source
	everyone := netip.IPv4Unspecified()
	switch ethertype, _ := m.number(ethType); uint16(ethertype) {
	case IPv4:
	case IPv6:
		source = ipv6Source
		everyone = netip.IPv6Unspecified()
	default:
		return prefix, false
	}
	value, mask, found := m.get(source)
	if !found {
		return netip.PrefixFrom(everyone, 0), true
	}
	return toPrefix(value, mask)
}

// MatchesProtocol reports whether m asks for one IP protocol.
func (m Match) MatchesProtocol() bool {
	_, found := m.seek(ipProtocol)
	return found
}

func toPrefix(value, mask string) (prefix netip.Prefix, ok bool) {
	ip, _ := netip.AddrFromSlice([]byte(value))
	ones, size := net.IPMask(mask).Size()
	return netip.PrefixFrom(ip, ones), size != 0
}
