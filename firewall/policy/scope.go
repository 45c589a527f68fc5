package policy

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"
)

// These say which protocols, prefixes and IP versions a rule is about, whether it names one of each or lists several.

// AllProtocols is never empty. For a rule that names none, its one item is unset.
func (r *Rule) AllProtocols() []Octet {
	if len(r.Protocols) > 0 {
		return r.Protocols
	}
	return []Octet{r.Protocol}
}

// NamesProtocols is false for a rule about any protocol.
func (r *Rule) NamesProtocols() bool { return r.Protocol.Set || len(r.Protocols) > 0 }

// SetProtocols takes any number of them.
func (r *Rule) SetProtocols(protocols []Octet) { r.Protocol, r.Protocols = oneOrSeveral(protocols) }

// AllRemotePrefixes is empty for a rule that names none.
func (r *Rule) AllRemotePrefixes() []netip.Prefix {
	if r.RemotePrefix.IsValid() {
		return []netip.Prefix{r.RemotePrefix}
	}
	return r.RemotePrefixes
}

// SetRemotePrefixes takes any number of them.
func (r *Rule) SetRemotePrefixes(prefixes []netip.Prefix) {
	r.RemotePrefix, r.RemotePrefixes = oneOrSeveral(prefixes)
}

func oneOrSeveral[T any](items []T) (one T, several []T) {
	switch len(items) {
	case 0:
		return one, nil
	case 1:
		return items[0], nil
	}
	return one, items
}

// SortLists puts the protocols and the prefixes in order, without repeats. It changes no list that is shared.
func (r *Rule) SortLists() {
	sorted := func(prefixes []netip.Prefix) []netip.Prefix {
		return slices.Compact(slices.SortedFunc(slices.Values(prefixes), netip.Prefix.Compare))
	}
	byNumber := func(a, b Octet) int { return cmp.Compare(a.Value, b.Value) }
	if len(r.Protocols) > 0 {
		r.SetProtocols(slices.Compact(slices.SortedFunc(slices.Values(r.Protocols), byNumber)))
	}
	if len(r.RemotePrefixes) > 0 {
		r.SetRemotePrefixes(sorted(r.RemotePrefixes))
	}
	r.LocalPrefixes = sorted(r.LocalPrefixes)
}

// MatchesEverything reports whether the rule is about all packets of its direction and its IP versions.
func (r *Rule) MatchesEverything() bool {
	isNarrow := func(prefix netip.Prefix) bool { return prefix.Bits() > 0 }
	return !r.NamesProtocols() && r.Remote().Name == "" && !slices.ContainsFunc(slices.Concat(r.AllRemotePrefixes(), r.LocalPrefixes), isNarrow)
}

// ImpliedFamily is the family of a rule that states none: its prefixes', its protocols', or IPv4.
// For a rule that denies it is both, so that a forgotten key leaves no way round.
func (r *Rule) ImpliedFamily() Family {
	prefixes := slices.Concat(r.AllRemotePrefixes(), r.LocalPrefixes)
	switch {
	case len(prefixes) > 0 && admitsFamily(prefixes, IPv4) && admitsFamily(prefixes, IPv6):
		return Both
	case len(prefixes) > 0:
		return FamilyOf(prefixes[0].Addr())
	case r.Action != Allow:
		return Both
	}
	notOfIPv6 := slices.DeleteFunc(slices.Clone(r.AllProtocols()), func(protocol Octet) bool {
		return protocol.Set && strings.HasPrefix(protocolNames[protocol.Value], "ipv6-")
	})
	switch {
	case len(notOfIPv6) == 0:
		return IPv6
	case slices.Equal(notOfIPv6, []Octet{Exactly(ICMP)}) && slices.Contains(r.Protocols, Exactly(ICMPv6)):
		return Both
	}
	return IPv4
}

// admitsFamily takes an empty list for all addresses.
func admitsFamily(prefixes []netip.Prefix, family Family) bool {
	return len(prefixes) == 0 || slices.ContainsFunc(prefixes, func(prefix netip.Prefix) bool { return FamilyOf(prefix.Addr()) == family })
}

// admitsAddress takes an empty list for all addresses.
func admitsAddress(prefixes []netip.Prefix, ip netip.Addr) bool {
	return len(prefixes) == 0 || slices.ContainsFunc(prefixes, func(prefix netip.Prefix) bool { return prefix.Contains(ip) })
}

// PrefixesIn returns those of one family.
func PrefixesIn(family Family, prefixes []netip.Prefix) []netip.Prefix {
	return slices.DeleteFunc(slices.Clone(prefixes), func(prefix netip.Prefix) bool { return FamilyOf(prefix.Addr()) != family })
}

// Covers reports whether the rule is written for packets of a family, IPv4 or IPv6.
func (r *Rule) Covers(family Family) bool {
	return (r.Family == family || r.Family == Both) &&
		admitsFamily(r.AllRemotePrefixes(), family) && admitsFamily(r.LocalPrefixes, family) &&
		slices.ContainsFunc(r.AllProtocols(), func(protocol Octet) bool { return protocol.existsIn(family) })
}

// CanMatch reports whether the rule covers a family, and the switch can enforce it there. A rule for
// an IPv6 extension header, such as ah, covers IPv6 and yet matches nothing in it.
func (r *Rule) CanMatch(family Family) bool {
	return r.Covers(family) && slices.ContainsFunc(r.AllProtocols(), func(protocol Octet) bool { return protocol.isSeenIn(family) })
}

// ProtocolsIn returns those of [Rule.AllProtocols] that can match in a family, as packets have them there.
func (r *Rule) ProtocolsIn(family Family) (protocols []Octet) {
	for _, protocol := range r.AllProtocols() {
		if protocol.isSeenIn(family) {
			protocols = append(protocols, protocol.In(family))
		}
	}
	return protocols
}

// In returns what a rule's protocol means in a family: ICMP on IPv6 is ICMPv6.
func (o Octet) In(family Family) Octet {
	if family == IPv6 && o == Exactly(ICMP) {
		return Exactly(ICMPv6)
	}
	return o
}

func (o Octet) existsIn(family Family) bool { return family != IPv4 || o != Exactly(ICMPv6) }

func (o Octet) isSkippedIn(family Family) bool {
	return family == IPv6 && o.Set && isExtensionHeader(o.Value)
}

func (o Octet) isSeenIn(family Family) bool { return o.existsIn(family) && !o.isSkippedIn(family) }
