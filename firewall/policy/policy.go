// Package policy is the security-group model, its validation, and the evaluator that says
// what a policy does to a packet. It knows nothing of files, clouds or switches.
//
// The JSON form of these types is the stored state.
package policy

import (
	"cmp"
	"errors"
	"net/netip"
	"slices"
	"time"
)

// Policy is everything that one bridge enforces. Treat it as read-only once it is shared.
type Policy struct {
	Settings
	SecurityGroups []SecurityGroup `json:"security_groups,omitempty"`
	AddressGroups  []AddressGroup  `json:"address_groups,omitempty"`
	Ports          []Port          `json:"ports,omitempty"`
	// Tests are the questions that the policy must answer as they expect.
	Tests []Test `json:"tests,omitempty"`
	// Learned and Blocks are not written in a file. The daemon, or a fleet, adds them.
	Learned []Learned `json:"learned,omitempty"`
	Blocks  []Block   `json:"blocks,omitempty"`
	// Resolved is what this host's daemon has heard about the address groups' names. No fleet shares it.
	Resolved []Resolved `json:"resolved,omitempty"`
	// Serial is the policy's number in a fleet, or 0.
	Serial uint64 `json:"serial,omitempty"`
	// ConfirmBy, unless zero, is when a fleet's policy gives way to the one before it.
	ConfirmBy time.Time `json:"confirm_by,omitzero"`
	// Fallback, unless nil, is that one. The host stores it apart.
	Fallback *Policy `json:"-"`
	// BlocksSerial orders a fleet's lists of shared blocks, as Serial does its policies.
	BlocksSerial uint64 `json:"blocks_serial,omitempty"`
	// Notices say what the source had to leave out, or what looks like a slip.
	Notices []string `json:"notices,omitempty"`
}

// IsSameOffer reports whether two of a fleet's policies are the same publication, whatever was added to them.
// A trial and what it ends in have one serial.
func (p *Policy) IsSameOffer(other *Policy) bool {
	return p.Serial == other.Serial && p.ConfirmBy.Equal(other.ConfirmBy)
}

// Learns reports whether any port learns addresses, or would.
func (p *Policy) Learns() bool {
	return p.UnknownPorts != nil && p.UnknownPorts.Learn != (Learn{}) ||
		slices.ContainsFunc(p.Ports, func(port Port) bool { return port.Learn != (Learn{}) && !port.Unfiltered })
}

// Settings apply to every port.
type Settings struct {
	PermittedEthertypes []uint16 `json:"permitted_ethertypes,omitempty"`
	// ConntrackLimit is the most connections that a port may hold; 0 leaves that to the host.
	ConntrackLimit uint32 `json:"conntrack_limit,omitempty"`
	// PassFloods lets broadcast, multicast and unknown unicast reach ports unfiltered.
	PassFloods bool `json:"pass_floods,omitempty"`
	// FloodsFollowPlugs has the host clear PassFloods while it has VMs that iptables used to keep floods from.
	FloodsFollowPlugs bool `json:"floods_follow_plugs,omitempty"`
	// LogDrops logs the packets that any port drops.
	LogDrops bool `json:"log_drops,omitempty"`
	// Resolvers are the DNS servers whose answers count for the address groups' names.
	Resolvers []netip.Addr `json:"resolvers,omitempty"`
	// UnknownPorts is what a VM gets that no port names. With nil, it stays open.
	UnknownPorts *Template `json:"unknown_ports,omitempty"`
	// OpensUnknownPorts is set if the policy says in so many words that such a VM is open.
	OpensUnknownPorts bool `json:"opens_unknown_ports,omitempty"`
}

// SpeaksOfUnknownPorts reports whether the policy says what a VM gets that it does not name. Only then may it
// leave out one that is running and filtered.
func (s Settings) SpeaksOfUnknownPorts() bool { return s.UnknownPorts != nil || s.OpensUnknownPorts }

// Template is what the policy says of every VM that it does not name.
type Template struct {
	// Closed passes nothing at all, and goes with no other field.
	Closed         bool     `json:"closed,omitempty"`
	SecurityGroups []string `json:"security_groups,omitempty"`
	Learn          Learn    `json:"learn,omitzero"`
	Audit          bool     `json:"audit,omitempty"`
}

// Learn says from what a port's addresses are learned.
type Learn struct {
	DHCP bool `json:"dhcp,omitempty"`
	// IPv6 is DHCPv6, and duplicate address detection.
	IPv6 bool `json:"ipv6,omitempty"`
}

// Has reports whether addresses of a family are learned.
func (l Learn) Has(family Family) bool { return family == IPv4 && l.DHCP || family == IPv6 && l.IPv6 }

// Words returns the values of a policy file's "learn".
func (l Learn) Words() (words []string) {
	if l.DHCP {
		words = append(words, "dhcp")
	}
	if l.IPv6 {
		words = append(words, "ipv6")
	}
	return words
}

// Serves lifts the bans that keep a VM from being a DHCP server or an IPv6 router, and from answering for a resolver.
type Serves struct {
	DHCP                 bool `json:"dhcp,omitempty"`
	RouterAdvertisements bool `json:"router_advertisements,omitempty"`
	DNS                  bool `json:"dns,omitempty"`
}

// Words returns the values of a policy file's "serves".
func (s Serves) Words() (words []string) {
	if s.DHCP {
		words = append(words, "dhcp")
	}
	if s.RouterAdvertisements {
		words = append(words, "router_advertisements")
	}
	if s.DNS {
		words = append(words, "dns")
	}
	return words
}

// Test is a connection, with the verdict that it must get.
type Test struct {
	Description string `json:"description,omitempty"`
	// From and To are IP addresses, or names of ports.
	From       string `json:"from"`
	To         string `json:"to"`
	Family     Family `json:"family,omitempty"`
	Protocol   uint8  `json:"protocol"`
	Port       uint16 `json:"port,omitempty"`
	SourcePort uint16 `json:"source_port,omitempty"`
	ICMPType   Octet  `json:"icmp_type,omitzero"`
	ICMPCode   uint8  `json:"icmp_code,omitempty"`
	Expect     Action `json:"expect,omitempty"`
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
	// Kept is set for a group of an earlier policy that a [Port.Kept] needs.
	Kept bool `json:"kept,omitempty"`
}

// Label is what people call the group.
func (g *SecurityGroup) Label() string { return cmp.Or(g.Alias, g.Name) }

// AddressGroup is a named list of prefixes.
type AddressGroup struct {
	Name        string         `json:"name"`
	Alias       string         `json:"alias,omitempty"`
	Description string         `json:"description,omitempty"`
	Addresses   []netip.Prefix `json:"addresses,omitempty"`
	// File is the absolute path of a list, and Listed is what it held. Policies share a Listed for as
	// long as its file stays the same.
	File   string `json:"file,omitempty"`
	Listed List   `json:"listed,omitempty"`
	// FileAsWritten is that path as a policy file has it. It is not stored.
	FileAsWritten string `json:"-"`
	// Stale, unless empty, says what is wrong with the file. Listed is then its last good content.
	Stale string `json:"stale,omitempty"`
	// Names are patterns for [MatchesName]. The group has the addresses in [Policy.Resolved] that they match.
	Names []string `json:"names,omitempty"`
	// Except is taken out of all of those.
	Except []netip.Prefix `json:"except,omitempty"`
	// Kept is set for a group of an earlier policy that a [Port.Kept] needs.
	Kept bool `json:"kept,omitempty"`
}

// Label is what people call the group.
func (g *AddressGroup) Label() string { return cmp.Or(g.Alias, g.Name) }

// Address is an IP address or prefix with the MAC that uses it, where that is known.
type Address struct {
	Prefix netip.Prefix `json:"prefix"`
	MAC    MAC          `json:"mac,omitzero"`
}

var multicastRanges = []netip.Prefix{netip.MustParsePrefix("224.0.0.0/3"), netip.MustParsePrefix("ff00::/8")}

// IsClustered reports whether a is unicast at a multicast MAC, as an address of Microsoft's NLB is.
func (a Address) IsClustered() bool {
	isBroadcast := a.MAC == MAC{0xff, 0xff, 0xff, 0xff, 0xff, 0xff}
	return a.MAC.IsMulticast() && !isBroadcast && !slices.ContainsFunc(multicastRanges, a.Prefix.Overlaps)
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
	// Network and Project are Neutron's IDs.
	Network string `json:"network,omitempty"`
	Project string `json:"project,omitempty"`
	// VLAN, unless 0, makes the port that tagged VLAN of its interface, which is a trunk.
	VLAN uint16 `json:"vlan,omitempty"`
	// Tag is the VLAN that the port is plugged into. The host fills it in only while a [Block] names a VLAN.
	Tag uint16 `json:"tag,omitempty"`

	MAC            MAC          `json:"mac,omitzero"`
	FixedIPs       []netip.Addr `json:"fixed_ips,omitempty"`
	AddressPairs   []Address    `json:"address_pairs,omitempty"`
	SecurityGroups []string     `json:"security_groups,omitempty"`
	// AnyAddress lets the VM send from every IP address. Its groups still get only those that are listed or learned.
	AnyAddress bool `json:"any_address,omitempty"`
	// StandIns are addresses that [WithStandIns] has made up for such a port. They are in no group.
	StandIns []netip.Addr `json:"-"`
	// ConntrackLimit, unless 0, replaces the policy's.
	ConntrackLimit uint32 `json:"conntrack_limit,omitempty"`

	Learn  Learn  `json:"learn,omitzero"`
	Serves Serves `json:"serves,omitzero"`
	// LearnedIPs are the port's share of [Policy.Learned]. They count as fixed ones do.
	LearnedIPs []netip.Addr `json:"learned_ips,omitempty"`
	// FromTemplate is set for a port that [Settings.UnknownPorts] has made.
	FromTemplate bool `json:"from_template,omitempty"`
	// Kept is set for a port of an earlier policy, whose VM was running when this one left it out.
	Kept bool `json:"kept,omitempty"`

	// Audit passes and logs what the rules would drop.
	Audit    bool `json:"audit,omitempty"`
	LogDrops bool `json:"log_drops,omitempty"`
	// LoggedGroups are those of its groups whose every rule logs at this port.
	LoggedGroups []string `json:"logged_groups,omitempty"`

	// Unfiltered is a port without port security.
	Unfiltered bool `json:"unfiltered,omitempty"`
	// Closed, unless empty, is the reason why the port passes nothing at all.
	Closed string `json:"closed,omitempty"`
	// Migrating says that the VM may be running on this host or on another.
	Migrating bool `json:"migrating,omitempty"`
}

// Label is what people call the port.
func (p *Port) Label() string { return cmp.Or(p.Alias, p.Name) }

// IsAdded reports whether the host has made the port, and its source does not name it.
func (p Port) IsAdded() bool { return p.FromTemplate || p.Kept }

// OwnIPs returns the fixed IPs and the learned ones.
func (p *Port) OwnIPs() []netip.Addr { return slices.Concat(p.FixedIPs, p.LearnedIPs) }

// ReachesBeyondItsLink reports whether the port has an IP of its own in a family, besides link-local ones.
func (p *Port) ReachesBeyondItsLink(family Family) bool {
	return slices.ContainsFunc(p.OwnIPs(), func(ip netip.Addr) bool { return FamilyOf(ip) == family && !ip.IsLinkLocalUnicast() })
}

// Addresses returns the port's own IPs and its address pairs: what it adds to its groups.
func (p *Port) Addresses() []Address {
	all := make([]Address, 0, len(p.FixedIPs)+len(p.LearnedIPs)+len(p.AddressPairs)+1)
	for _, ip := range p.OwnIPs() {
		all = append(all, Address{HostPrefix(ip), p.MAC})
	}
	for _, pair := range p.AddressPairs {
		all = append(all, Address{pair.Prefix.Masked(), cmp.Or(pair.MAC, p.MAC)})
	}
	return all
}

// Everywhere has all addresses of each family.
var Everywhere = map[Family]netip.Prefix{IPv4: netip.MustParsePrefix("0.0.0.0/0"), IPv6: netip.MustParsePrefix("::/0")}

// Sources returns all that the port may send from.
func (p *Port) Sources() []Address {
	all := p.HeldSources()
	if !p.AnyAddress {
		return all
	}
	done := map[MAC]bool{}
	for _, held := range all {
		if !done[held.MAC] {
			done[held.MAC] = true
			all = append(all, Address{Everywhere[IPv4], held.MAC}, Address{Everywhere[IPv6], held.MAC})
		}
	}
	return all
}

// HeldSources returns what the port may send from without AnyAddress: its addresses and its EUI-64 link-local one.
func (p *Port) HeldSources() []Address {
	all := p.Addresses()
	for _, pair := range p.AddressPairs {
		if pair.IsClustered() { // No frame comes from a multicast MAC, so the members answer from their own.
			all = append(all, Address{pair.Prefix.Masked(), p.MAC})
		}
	}
	return append(all, Address{HostPrefix(p.LinkLocal()), p.MAC})
}

// LinkLocal returns the port's EUI-64 link-local address.
func (p *Port) LinkLocal() netip.Addr { return p.MAC.LinkLocal() }

// Owns reports whether the port may send from ip.
func (p *Port) Owns(ip netip.Addr) bool {
	inPair := func(pair Address) bool { return pair.Prefix.Contains(ip) }
	return p.AnyAddress || p.ownsAlone(ip) || slices.ContainsFunc(p.AddressPairs, inPair)
}

// ownsAlone leaves out the address pairs, which other ports may share.
func (p *Port) ownsAlone(ip netip.Addr) bool {
	return slices.Contains(p.FixedIPs, ip) || slices.Contains(p.LearnedIPs, ip) || ip == p.LinkLocal()
}

// ErrCutShort follows the name of a file for which [Policy.LooksCutShort].
var ErrCutShort = errors.New(`has no "ports" and may be cut short; to name no port, add "ports: []"`)

// LooksCutShort reports whether a policy from a file lacks its "ports" key, and should not. Only one that says
// what every VM gets can do without, and only if the policy that it replaces named no ports either.
func (p *Policy) LooksCutShort(portsBefore int) bool {
	return p.Ports == nil && (!p.SpeaksOfUnknownPorts() || portsBefore > 0)
}
