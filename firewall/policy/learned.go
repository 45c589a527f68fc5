package policy

import (
	"cmp"
	"net/netip"
	"time"
)

// Learned is an address that the VM with a MAC has leased or claimed on a network.
type Learned struct {
	MAC     MAC        `json:"mac"`
	Address netip.Addr `json:"address"`
	// By is "dhcp", "dhcpv6" or "dad".
	By string `json:"by"`
	// Until is the end of the lease, or zero if there is none.
	Until time.Time `json:"until,omitzero"`
	VLAN  VLAN      `json:"vlan,omitempty"`
	// Apart is set if the policy gives the address to a port that was seen on another VLAN.
	Apart bool `json:"apart,omitempty"`
	// Displaces, unless zero, tells a fleet which VM had the address before, and no longer answers for it or may use it.
	Displaces MAC `json:"displaces,omitzero"`
}

// Equal reports whether two records say the same.
func (l Learned) Equal(other Learned) bool {
	sameEnd := l.Until.Equal(other.Until)
	l.Until = other.Until
	return sameEnd && l == other
}

// A VLAN is a tag, [Untagged], or [UnknownVLAN].
type VLAN uint16

const (
	// UnknownVLAN is that of a port which is not plugged, and of an address that d5e00b1 learned.
	UnknownVLAN VLAN = 0
	// Untagged is one past the last tag.
	Untagged VLAN = 4096
)

// VLANOf returns the VLAN of a switch's tag, which is 0 for none.
func VLANOf(tag uint16) VLAN { return cmp.Or(VLAN(tag), Untagged) }

// Tag is the reverse of [VLANOf].
func (v VLAN) Tag() uint16 { return uint16(v % Untagged) }

// MayBe reports whether two VLANs are the same, or could be.
func (v VLAN) MayBe(other VLAN) bool { return v == other || v == UnknownVLAN || other == UnknownVLAN }
