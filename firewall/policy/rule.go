package policy

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Direction is seen from the VM.
type Direction string

// The two directions.
const (
	Ingress Direction = "ingress"
	Egress  Direction = "egress"
)

// Family is the IP version that a rule covers.
type Family string

// The families, spelled as in a policy file.
const (
	IPv4 Family = "IPv4"
	IPv6 Family = "IPv6"
	Both Family = "both"
)

// FamilyOf returns IPv4 or IPv6.
func FamilyOf(ip netip.Addr) Family {
	if ip.Is4() {
		return IPv4
	}
	return IPv6
}

// PortRange includes both of its ends.
type PortRange struct {
	First uint16 `json:"first"`
	Last  uint16 `json:"last"`
}

func (r PortRange) String() string {
	if r.First == r.Last {
		return strconv.Itoa(int(r.First))
	}
	return fmt.Sprintf("%d-%d", r.First, r.Last)
}

// Action is what a rule does. Among a port's rules of one priority, Drop beats Reject, which beats Allow.
type Action string

// The actions. Allow is empty, as in the rules that were stored before there were others.
const (
	Allow  Action = ""
	Drop   Action = "drop"
	Reject Action = "reject"
)

// String returns the action as a policy file spells it.
func (a Action) String() string { return cmp.Or(string(a), "allow") }

// Rule decides connections. What it leaves unset matches anything. It has one remote at most.
type Rule struct {
	// ID is Neutron's, if the rule came from there.
	ID          string    `json:"id,omitempty"`
	Description string    `json:"description,omitempty"`
	Direction   Direction `json:"direction"`
	Family      Family    `json:"family"`
	Protocol    Octet     `json:"protocol,omitzero"`
	// Protocols and RemotePrefixes stand in place of the single field if the rule lists several.
	// Read either kind with [Rule.AllProtocols] and [Rule.AllRemotePrefixes].
	Protocols      []Octet        `json:"protocols,omitempty"`
	RemotePrefixes []netip.Prefix `json:"remote_prefixes,omitempty"`

	Ports       []PortRange `json:"ports,omitempty"`
	SourcePorts []PortRange `json:"source_ports,omitempty"`
	ICMPType    Octet       `json:"icmp_type,omitzero"`
	ICMPCode    Octet       `json:"icmp_code,omitzero"`

	RemotePrefix       netip.Prefix `json:"remote_prefix,omitzero"`
	RemoteGroup        string       `json:"remote_group,omitempty"`
	RemoteAddressGroup string       `json:"remote_address_group,omitempty"`
	// LocalPrefixes, unless empty, must have the port's own end of the connection.
	LocalPrefixes []netip.Prefix `json:"local_prefixes,omitempty"`

	Action Action `json:"action,omitempty"`
	// Priority says which of the rules that match decide: those with the highest.
	Priority int32 `json:"priority,omitempty"`
	// Log asks for a line about each new connection that the rule decides.
	Log bool `json:"log,omitempty"`
	// Helper is "ftp", "tftp" or empty. With one, the data connections pass as related.
	Helper string `json:"helper,omitempty"`
	// Expires, unless zero, is when the rule goes.
	Expires time.Time `json:"expires,omitzero"`
}

func (r *Rule) hasExpired(now time.Time) bool { return !r.Expires.IsZero() && !r.Expires.After(now) }

// A precedence says which of two rules that match a packet decides it: the one with the lower number.
type precedence int64

// ranksPerPriority has room for the ranks in [Rule.precedence].
const ranksPerPriority = 8

// precedence puts a rule with a helper or a log before one without, so that no like rule can hide its effect.
func (r *Rule) precedence(groupIsLogged bool) precedence {
	rank := precedence(6)
	switch {
	case r.Action == Drop:
		rank = 0
	case r.Action == Reject:
		rank = 2
	case r.Helper != "":
		rank = 4
	}
	if !r.Log && !groupIsLogged {
		rank++
	}
	return rank - ranksPerPriority*precedence(r.Priority)
}

// Beats reports whether an action wins over another of the same priority.
func (a Action) Beats(other Action) bool { return a != other && (a == Drop || other == Allow) }

// Beats reports whether the rule decides the packets that both match, by its priority or its action.
func (r *Rule) Beats(other *Rule) bool {
	return r.Priority > other.Priority || r.Priority == other.Priority && r.Action.Beats(other.Action)
}

// describe puts all of the rule but its action in one line, calling its remote group by the given name.
func (r *Rule) describe(remote string) string {
	words := []string{string(r.Direction), string(r.Family), "any"}
	if r.Family == Both {
		words[1] = "IPv4+IPv6"
	}
	if r.NamesProtocols() {
		var names []string
		for _, protocol := range r.AllProtocols() {
			names = append(names, ProtocolName(protocol.In(r.Family).Value))
		}
		words[2] = strings.Join(names, ",")
	}
	if len(r.Ports) > 0 {
		words = append(words, listRanges(r.Ports))
	}
	if len(r.SourcePorts) > 0 {
		words = append(words, "source port", listRanges(r.SourcePorts))
	}
	if r.ICMPType.Set {
		words = append(words, "type", strconv.Itoa(int(r.ICMPType.Value)))
	}
	if r.ICMPCode.Set {
		words = append(words, "code", strconv.Itoa(int(r.ICMPCode.Value)))
	}
	preposition := "from"
	localPreposition := "to"
	if r.Direction == Egress {
		preposition, localPreposition = localPreposition, preposition
	}
	switch {
	case r.RemoteGroup != "":
		words = append(words, preposition, "group", remote)
	case r.RemoteAddressGroup != "":
		words = append(words, preposition, "address group", remote)
	case r.RemotePrefix.Bits() > 0, r.RemotePrefix.IsValid() && r.Family == Both: // Even 0.0.0.0/0 then rules a family out.
		words = append(words, preposition, FormatPrefix(r.RemotePrefix.Masked()))
	case len(r.RemotePrefixes) > 0:
		words = append(words, preposition, listPrefixes(r.RemotePrefixes))
	}
	if len(r.LocalPrefixes) > 0 {
		words = append(words, localPreposition, listPrefixes(r.LocalPrefixes))
	}
	if r.Priority != 0 {
		words = append(words, "at priority", strconv.Itoa(int(r.Priority)))
	}
	if r.Helper != "" {
		words = append(words, "with helper", r.Helper)
	}
	if !r.Expires.IsZero() {
		words = append(words, "until", r.Expires.UTC().Format(time.RFC3339))
	}
	if r.Log {
		words = append(words, "(logged)")
	}
	return strings.Join(words, " ")
}

// RuleKey identifies a rule of a group on any host, and through edits that change only its notes, its log or its end.
func RuleKey(group *SecurityGroup, rule Rule) string {
	rule.Log = false
	rule.Expires = time.Time{}
	rule.Ports = JoinRanges(rule.Ports)
	rule.SourcePorts = JoinRanges(rule.SourcePorts)
	rule.SortLists()
	sum := sha256.Sum256([]byte(group.Name + "\n" + rule.Action.String() + "\n" + rule.describe(rule.Remote().Name)))
	return hex.EncodeToString(sum[:6])
}

func listPrefixes(prefixes []netip.Prefix) string {
	return strings.ReplaceAll(FormatPrefixes(prefixes), " ", "")
}

func listRanges(ranges []PortRange) string {
	texts := make([]string, len(ranges))
	for i, r := range ranges {
		texts[i] = r.String()
	}
	return strings.Join(texts, ",")
}

// JoinRanges sorts ranges, and makes one of those that touch.
func JoinRanges(ranges []PortRange) (result []PortRange) {
	for _, r := range slices.SortedFunc(slices.Values(ranges), func(a, b PortRange) int { return cmp.Compare(a.First, b.First) }) {
		if last := len(result) - 1; last >= 0 && int(r.First) <= int(result[last].Last)+1 {
			result[last].Last = max(result[last].Last, r.Last)
		} else {
			result = append(result, r)
		}
	}
	return result
}

// RangesOverlap takes an empty list for all ports.
func RangesOverlap(a, b []PortRange) bool {
	return len(a) == 0 || len(b) == 0 || slices.ContainsFunc(a, func(x PortRange) bool {
		return slices.ContainsFunc(b, func(y PortRange) bool { return x.First <= y.Last && y.First <= x.Last })
	})
}
