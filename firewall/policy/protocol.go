package policy

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
)

// IP protocols whose headers a rule can look into.
const (
	ICMP   uint8 = 1
	TCP    uint8 = 6
	UDP    uint8 = 17
	ICMPv6 uint8 = 58
	SCTP   uint8 = 132
)

const igmp uint8 = 2

// protocolNames are Neutron's.
var protocolNames = map[uint8]string{
	0: "hopopt", ICMP: "icmp", igmp: "igmp", 4: "ipip", TCP: "tcp", 8: "egp", UDP: "udp", 33: "dccp",
	41: "ipv6-encap", 43: "ipv6-route", 44: "ipv6-frag", 46: "rsvp", 47: "gre", 50: "esp", 51: "ah",
	ICMPv6: "ipv6-icmp", 59: "ipv6-nonxt", 60: "ipv6-opts", 89: "ospf", 112: "vrrp", 113: "pgm",
	SCTP: "sctp", 136: "udplite",
}

var protocolNumbers = func() map[string]uint8 {
	// Neutron's driver reads "ip" as protocol 0, not as any. Reading it as any would open ports.
	numbers := map[string]uint8{"ip": 0, "icmpv6": ICMPv6, "icmp6": ICMPv6}
	for number, name := range protocolNames {
		numbers[name] = number
	}
	return numbers
}()

// ProtocolNames lists every name that [ParseProtocol] knows.
func ProtocolNames() []string { return slices.Sorted(maps.Keys(protocolNumbers)) }

// ParseProtocol reads a protocol's name or decimal number. "any" gives the unset value.
func ParseProtocol(text string) (Octet, error) {
	name := strings.ToLower(text)
	if name == "any" {
		return Octet{}, nil
	}
	if number, ok := protocolNumbers[name]; ok {
		return Exactly(number), nil
	}
	number, err := strconv.ParseUint(name, 10, 8)
	if err != nil {
		return Octet{}, fmt.Errorf("unknown protocol %.64q; use a name such as tcp, a number from 0 to 255, or any", text)
	}
	return Exactly(uint8(number)), nil
}

// ProtocolName returns the protocol's name, or its number if it has none.
func ProtocolName(protocol uint8) string {
	if name, ok := protocolNames[protocol]; ok {
		return name
	}
	return strconv.Itoa(int(protocol))
}

// HasPorts reports whether the switch can match the protocol's port numbers.
func HasPorts(protocol uint8) bool { return protocol == TCP || protocol == UDP || protocol == SCTP }

// IsICMP reports whether the protocol is ICMP or ICMPv6.
func IsICMP(protocol uint8) bool { return protocol == ICMP || protocol == ICMPv6 }

// isExtensionHeader reports whether the switch steps over this protocol in an IPv6 packet, and
// takes the one that follows for the packet's: hopopt, ipv6-route, ipv6-frag, ah and ipv6-opts.
func isExtensionHeader(protocol uint8) bool {
	return slices.Contains([]uint8{0, 43, 44, 51, 60}, protocol)
}

// ICMPReply returns the type that answers an ICMP request. Only requests open a connection.
func ICMPReply(protocol, icmpType uint8) (reply uint8, isRequest bool) {
	switch {
	case protocol == ICMP && icmpType == 8:
		return 0, true
	case protocol == ICMP && (icmpType == 13 || icmpType == 15 || icmpType == 17),
		protocol == ICMPv6 && (icmpType == 128 || icmpType == 139):
		return icmpType + 1, true
	}
	return 0, false
}

// Octet is a number from 0 to 255 that may be unset, which is not the same as 0.
type Octet struct {
	Value uint8
	Set   bool
}

// Exactly returns an Octet that is set.
func Exactly(value uint8) Octet { return Octet{value, true} }

func (o Octet) admits(value uint8) bool { return !o.Set || o.Value == value }

// MarshalJSON writes a number, or null.
func (o Octet) MarshalJSON() ([]byte, error) {
	if !o.Set {
		return []byte("null"), nil
	}
	return strconv.AppendUint(nil, uint64(o.Value), 10), nil
}

// UnmarshalJSON reads a number, or null.
func (o *Octet) UnmarshalJSON(data []byte) error {
	if string(data) == "null" {
		*o = Octet{}
		return nil
	}
	value, err := strconv.ParseUint(string(data), 10, 8)
	*o = Exactly(uint8(value))
	return err
}

// ParseEthertype reads an ethertype in hexadecimal, as Neutron takes it, or in decimal.
func ParseEthertype(text string) (uint16, error) {
	base := 10
	digits := strings.ToLower(strings.TrimSpace(text))
	if rest, isHex := strings.CutPrefix(digits, "0x"); isHex {
		base = 16
		digits = rest
	}
	value, err := strconv.ParseUint(digits, base, 16)
	if err != nil {
		return 0, fmt.Errorf("%.64q is not an ethertype such as 0x88cc", text)
	}
	return uint16(value), nil
}
