package policy

import (
	"encoding/hex"
	"fmt"
	"net"
	"net/netip"
	"strings"
)

// MAC is an Ethernet address. The zero value is none.
type MAC [6]byte

// ParseMAC reads an Ethernet address with colons, dashes, dots or no separator.
func ParseMAC(text string) (MAC, error) {
	octets, err := net.ParseMAC(text)
	if err != nil {
		octets, err = hex.DecodeString(text)
	}
	if err != nil || len(octets) != len(MAC{}) {
		return MAC{}, fmt.Errorf("%.64q is not a MAC address such as fa:16:3e:00:00:01", text)
	}
	return MAC(octets), nil
}

func (m MAC) String() string { return net.HardwareAddr(m[:]).String() }

// IsZero reports whether there is no address.
func (m MAC) IsZero() bool { return m == MAC{} }

// IsMulticast reports whether m names a group, the broadcast address included.
func (m MAC) IsMulticast() bool { return m[0]&1 != 0 }

// MarshalText implements [encoding.TextMarshaler].
func (m MAC) MarshalText() ([]byte, error) { return []byte(m.String()), nil }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (m *MAC) UnmarshalText(text []byte) (err error) {
	*m, err = ParseMAC(string(text))
	return err
}

// HostPrefix returns the prefix that holds ip alone.
func HostPrefix(ip netip.Addr) netip.Prefix { return netip.PrefixFrom(ip, ip.BitLen()) }

// ParsePrefix reads a prefix, whose host bits it clears, or a single address.
func ParsePrefix(text string) (netip.Prefix, error) {
	if strings.Contains(text, "/") {
		if prefix, err := netip.ParsePrefix(text); err == nil {
			return prefix.Masked(), nil
		}
	} else if ip, err := netip.ParseAddr(text); err == nil && ip.Zone() == "" {
		return HostPrefix(ip), nil
	}
	return netip.Prefix{}, fmt.Errorf("%.64q is not an IP address or a prefix such as 192.0.2.0/24", text)
}

// FormatPrefix is the reverse of [ParsePrefix]: a single address has no length.
func FormatPrefix(prefix netip.Prefix) string {
	if prefix.IsSingleIP() {
		return prefix.Addr().String()
	}
	return prefix.String()
}

// FormatPrefixes lists them with commas.
func FormatPrefixes(prefixes []netip.Prefix) string {
	texts := make([]string, len(prefixes))
	for i, prefix := range prefixes {
		texts[i] = FormatPrefix(prefix)
	}
	return strings.Join(texts, ", ")
}

// LinkLocal returns the IPv6 link-local address that EUI-64 makes of m.
func (m MAC) LinkLocal() netip.Addr {
	return netip.AddrFrom16([16]byte{0xfe, 0x80, 8: m[0] ^ 2, m[1], m[2], 0xff, 0xfe, m[3], m[4], m[5]})
}

// Unmap turns addresses such as ::ffff:192.0.2.1, as a server on a socket for both families logs them, into IPv4.
// All of ::ffff:0:0/96 stays as it is: lists of bogons have that, and do not mean the whole of IPv4.
func Unmap(prefix netip.Prefix) netip.Prefix {
	const mappedBits = 96
	if !prefix.Addr().Is4In6() || prefix.Bits() <= mappedBits {
		return prefix
	}
	return netip.PrefixFrom(prefix.Addr().Unmap(), prefix.Bits()-mappedBits)
}

// LargestNetwork is the shortest prefix that one network can have in an address's family. A shorter one is a
// router's, or a slip.
func LargestNetwork(ip netip.Addr) int {
	if ip.Is4() {
		return 8
	}
	return 16
}
