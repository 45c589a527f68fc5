// Package policy is the security-group model, its validation, and the evaluator that says
// what a policy does to a packet. It knows nothing of files, clouds or switches.
//
// The JSON form of these types is version 1 of the stored state.
package policy

import (
	"cmp"
	"net/netip"
)

// Policy is everything that one bridge enforces. Treat it as read-only once it is shared.
type Policy struct {
	Settings
	SecurityGroups []SecurityGroup `json:"security_groups,omitempty"`
	AddressGroups  []AddressGroup  `json:"address_groups,omitempty"`
	Ports          []Port          `json:"ports,omitempty"`
	// Notices say what the source had to leave out, or what looks like a slip.
	Notices []string `json:"notices,omitempty"`
}

// Settings apply to every port.
type Settings struct {
	PermittedEthertypes []uint16 `json:"permitted_ethertypes,omitempty"`
	// ConntrackLimit is the most connections that a port may hold; 0 is no limit.
	ConntrackLimit uint32 `json:"conntrack_limit,omitempty"`
	// PassFloods lets broadcast, multicast and unknown unicast reach ports unfiltered.
	PassFloods bool `json:"pass_floods,omitempty"`
}

// SecurityGroup is a set of rules, and a set of addresses that other rules can name.
type SecurityGroup struct {
	// Name identifies the group. Under Neutron it is the ID, and Alias is the name.
	Name        string `json:"name"`
	Alias       string `json:"alias,omitempty"`
	Description string `json:"description,omitempty"`
	Stateless   bool   `json:"stateless,omitempty"`
	// Members are on other hosts. The policy's own ports count by themselves.
	Members []Address `json:"members,omitempty"`
	Rules   []Rule    `json:"rules,omitempty"`
}

// Label is what people call the group.
func (g *SecurityGroup) Label() string { return cmp.Or(g.Alias, g.Name) }

// AddressGroup is a named list of prefixes.
type AddressGroup struct {
	Name        string         `json:"name"`
	Alias       string         `json:"alias,omitempty"`
	Description string         `json:"description,omitempty"`
	Addresses   []netip.Prefix `json:"addresses,omitempty"`
}

// Label is what people call the group.
func (g *AddressGroup) Label() string { return cmp.Or(g.Alias, g.Name) }

// Address is an IP address or prefix with the MAC that uses it, where that is known.
type Address struct {
	Prefix netip.Prefix `json:"prefix"`
	MAC    MAC          `json:"mac,omitzero"`
}

// Port is one network interface of a VM.
type Port struct {
	// Name identifies the port. Under Neutron it is the ID, and Alias is the name.
	Name        string `json:"name"`
	Alias       string `json:"alias,omitempty"`
	Description string `json:"description,omitempty"`
	// The port is found by Interface, else by ExternalIDs, else by its MAC in attached-mac.
	Interface   string            `json:"interface,omitempty"`
	ExternalIDs map[string]string `json:"external_ids,omitempty"`

	MAC            MAC          `json:"mac,omitzero"`
	FixedIPs       []netip.Addr `json:"fixed_ips,omitempty"`
	AddressPairs   []Address    `json:"address_pairs,omitempty"`
	SecurityGroups []string     `json:"security_groups,omitempty"`
	// ConntrackLimit, unless 0, replaces the policy's.
	ConntrackLimit uint32 `json:"conntrack_limit,omitempty"`

	// Unfiltered is a port without port security.
	Unfiltered bool `json:"unfiltered,omitempty"`
	// Closed, unless empty, is the reason why the port passes nothing at all.
	Closed string `json:"closed,omitempty"`
	// Migrating says that the VM may be running on this host or on another.
	Migrating bool `json:"migrating,omitempty"`
}

// Label is what people call the port.
func (p *Port) Label() string { return cmp.Or(p.Alias, p.Name) }

// Addresses returns the fixed IPs and the address pairs: what the port adds to its groups.
func (p *Port) Addresses() []Address {
	all := make([]Address, 0, len(p.FixedIPs)+len(p.AddressPairs)+1)
	for _, ip := range p.FixedIPs {
		all = append(all, Address{HostPrefix(ip), p.MAC})
	}
	for _, pair := range p.AddressPairs {
		all = append(all, Address{pair.Prefix.Masked(), cmp.Or(pair.MAC, p.MAC)})
	}
	return all
}

// Sources returns what the port may send from: its addresses and its EUI-64 link-local one.
func (p *Port) Sources() []Address {
	return append(p.Addresses(), Address{HostPrefix(p.LinkLocal()), p.MAC})
}

// LinkLocal returns the port's EUI-64 link-local address.
func (p *Port) LinkLocal() netip.Addr {
	m := p.MAC
	return netip.AddrFrom16([16]byte{0xfe, 0x80, 8: m[0] ^ 2, m[1], m[2], 0xff, 0xfe, m[3], m[4], m[5]})
}

// Owns reports whether the port may send from ip.
func (p *Port) Owns(ip netip.Addr) bool {
	for _, source := range p.Sources() {
		if source.Prefix.Contains(ip) {
			return true
		}
	}
	return false
}
