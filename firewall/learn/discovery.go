package learn

import (
	"encoding/binary"
	"net/netip"
	"time"

	"github.com/gopacket/gopacket/layers"

	"github.com/ovsfw/ovsfw/firewall/pipeline"
	"github.com/ovsfw/ovsfw/firewall/policy"
)

const (
	// linkOnly is the hop limit of a packet that no router has forwarded.
	linkOnly = 255
	// A solicitation and an advertisement have their target at the same place, and options after it.
	flagsOffset, targetOffset, optionsOffset = 4, 8, 24
	routerOptionsOffset                      = 16
	optionUnit                               = 8
)

func parseDiscovery(h headers) Event {
	event := Event{MAC: h.from, ForUs: pipeline.ProberPrefix.Contains(h.destination)}
	if event.ForUs {
		event.To = h.destination
	}
	message := h.discovery
	switch {
	case len(message) >= routerOptionsOffset && message[0] == layers.ICMPv6TypeRouterAdvertisement && h.source.IsLinkLocalUnicast():
		event.Kind = RouterAdvertisement
		event.Address = h.source
		event.Prefixes = advertisedPrefixes(message[routerOptionsOffset:])
		return event
	case len(message) < optionsOffset:
		return Event{}
	case message[0] == layers.ICMPv6TypeNeighborAdvertisement && event.ForUs:
		event.Kind = Answer
		event.IsRouter = message[flagsOffset]&routerFlag != 0
	case message[0] == layers.ICMPv6TypeNeighborSolicitation && h.source.IsUnspecified():
		event.Kind = Claim
	case message[0] == layers.ICMPv6TypeNeighborSolicitation:
		event.Kind = Inquiry
		event.Server = Server{h.from, h.source}
	default:
		return Event{}
	}
	event.Address = address(message[targetOffset:optionsOffset])
	return event
}

// prefixInformation is the option of RFC 4861, section 4.6.2.
type prefixInformation struct {
	Type, Units, Bits, Flags uint8
	Valid, Preferred         uint32
	_                        uint32
	Prefix                   [16]byte
}

// advertisedPrefixes returns those that are on the link, or from which hosts make their addresses.
func advertisedPrefixes(options []byte) (prefixes []AdvertisedPrefix) {
	const onLink, autonomous = 0x80, 0x40
	for len(options) >= optionUnit && options[1] > 0 && int(options[1])*optionUnit <= len(options) {
		option := options[:int(options[1])*optionUnit]
		options = options[len(option):]
		var info prefixInformation
		if _, err := binary.Decode(option, binary.BigEndian, &info); err != nil || info.Type != uint8(layers.ICMPv6OptPrefixInfo) {
			continue
		}
		prefix := netip.PrefixFrom(netip.AddrFrom16(info.Prefix), int(info.Bits)).Masked()
		if info.Flags&(onLink|autonomous) != 0 && prefix.Bits() >= policy.LargestNetwork(prefix.Addr()) {
			prefixes = append(prefixes, AdvertisedPrefix{prefix, time.Duration(info.Valid) * time.Second})
		}
	}
	return prefixes
}
