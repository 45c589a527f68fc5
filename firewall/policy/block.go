package policy

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"
)

// Block cuts a prefix off from every filtered port, both ways, whatever the rules say. A port that has an
// address in it is cut off at that address.
//
// A block that has a Port in place of a Prefix is a quarantine. It is stored, shared and ended as any other.
type Block struct {
	Prefix netip.Prefix `json:"prefix,omitzero"`
	// Port is the MAC or the name of the port in quarantine, as [Block.Identify] chooses.
	Port string `json:"port,omitempty"`
	// Interface, unless empty, finds the VM if it leaves the policy and the switch does not know its MAC.
	Interface string `json:"interface,omitempty"`
	// AllowFrom may still connect to that port, as far as its rules allow.
	AllowFrom []netip.Prefix `json:"allow_from,omitempty"`
	// Until is zero for a block that stays.
	Until time.Time `json:"until,omitzero"`
	// Shared is set for a block of the whole fleet, which comes and goes with the source's policy.
	Shared bool `json:"shared,omitempty"`
	// Owner is who asked for it. It is empty for a block that was stored before blocks had owners.
	Owner string `json:"owner,omitempty"`
	// Culprit, if valid, is the address for whose sake the whole prefix is blocked.
	Culprit netip.Addr `json:"culprit,omitzero"`
	// Network, unless empty, limits the block to the ports of one network.
	Network Network `json:"network,omitempty"`
}

// DefaultOwner has the blocks for which nobody names an owner.
const DefaultOwner = "admin"

// A BlockID tells blocks apart. A prefix stays blocked while any block has it.
type BlockID struct {
	Prefix  netip.Prefix `json:"prefix,omitzero"`
	Owner   string       `json:"owner,omitempty"`
	Culprit netip.Addr   `json:"culprit,omitzero"`
	Network Network      `json:"network,omitempty"`
	Port    string       `json:"port,omitempty"`
}

// ID returns the block's identity.
func (b Block) ID() BlockID { return BlockID{b.Prefix, b.Owner, b.Culprit, b.Network, b.Port} }

// IsSound reports whether the block has either a prefix or a port, and no prefix that is not valid.
func (b Block) IsSound() bool {
	isUnsound := func(prefix netip.Prefix) bool { return !prefix.IsValid() }
	return b.Prefix.IsValid() != b.IsQuarantine() && len(b.AllowFrom) <= MaxAllowFrom && !slices.ContainsFunc(b.AllowFrom, isUnsound)
}

// HasEnded reports whether the block's time is over.
func (b Block) HasEnded(now time.Time) bool { return !b.Until.IsZero() && !b.Until.After(now) }

// Replaces reports whether an older block gives way to this one. An admin who blocks a prefix again means
// to change its end, whereas a jail's short ban must not shorten a block that has no owner.
func (b Block) Replaces(older BlockID) bool {
	return older == b.ID() || b.Owner == DefaultOwner && older == BlockID{Prefix: b.Prefix, Network: b.Network}
}

// Lifts reports whether a request to unblock ends a block. A request without a prefix is for all of its
// owner's. Anyone may lift a block that has no owner. A quarantine is lifted only by its port's name.
func (request BlockID) Lifts(block BlockID) bool {
	if request.Port != "" || block.Port != "" {
		return request.Port == block.Port
	}
	if !request.Prefix.IsValid() {
		return block.Owner == request.Owner
	}
	sameCulprit := !request.Culprit.IsValid() || !block.Culprit.IsValid() || block.Culprit == request.Culprit
	isMeant := block.Prefix == request.Prefix && block.Network == request.Network && sameCulprit
	return isMeant && (block.Owner == request.Owner || block.Owner == "")
}

// OtherOwners returns, sorted, who has named owners' blocks of exactly the request's prefix and network.
func (request BlockID) OtherOwners(blocks []Block) (owners []string) {
	for _, block := range blocks {
		if block.Prefix == request.Prefix && block.Network == request.Network && block.Owner != "" {
			owners = append(owners, block.Owner)
		}
	}
	slices.Sort(owners)
	return slices.Compact(owners)
}

// LiftsNothing says why a request ends none of the blocks of its prefix. It is nil if there are none.
func (request BlockID) LiftsNothing(blocks []Block) error {
	name := FormatPrefix(request.Prefix)
	if owners := request.OtherOwners(blocks); len(owners) > 0 {
		return fmt.Errorf("%s has no block of %s's to lift; it is blocked by %s. Name the owner with --owner", name, request.Owner, strings.Join(owners, " and "))
	}
	for _, block := range blocks {
		switch {
		case block.Prefix != request.Prefix || block.Network == request.Network:
		case block.Network == "":
			return fmt.Errorf("%s is blocked on every network; unblock it without --network", name)
		default:
			return fmt.Errorf("%s is blocked on %s; unblock it with --network %s", name, block.Network.Describe(), block.Network)
		}
	}
	return nil
}

// CheckOwner refuses a name that could not be shown on one line.
func CheckOwner(name string) error {
	if name == "" || len(name) > maxNameLength || !utf8.ValidString(name) || strings.ContainsFunc(name, unicode.IsControl) {
		return fmt.Errorf("%.64q is not an owner's name, which is one line of 1 to %d bytes", name, maxNameLength)
	}
	return nil
}

// Subject is the address or the port that is cut off.
func (id BlockID) Subject() string {
	if id.Port != "" {
		return "port " + id.Port
	}
	return FormatPrefix(id.Prefix)
}

// Describe says what is blocked, where, and until when.
func (b *Block) Describe() string {
	text := b.ID().Subject()
	if b.Network != "" {
		text += " on " + b.Network.Describe()
	}
	if len(b.AllowFrom) > 0 {
		text += " but from " + FormatPrefixes(b.AllowFrom)
	}
	if !b.Until.IsZero() {
		text += " until " + b.Until.UTC().Format(time.RFC3339)
	}
	return text
}
