// Package ctmark reads conntrack entries and clears wrong "invalid" marks from them, in the
// kernel and in Open vSwitch's userspace datapath. Its caller judges which marks are wrong.
package ctmark

import (
	"cmp"
	"context"
	"net/netip"
)

// invalid is the one bit of the mark that this package reads and clears.
const invalid = 0x1

// Tuple is a connection as its first packet had it.
type Tuple struct {
	Protocol        uint8
	Source          netip.Addr
	Destination     netip.Addr
	SourcePort      uint16
	DestinationPort uint16
	ICMPID          uint16
	ICMPType        uint8
	ICMPCode        uint8
}

// Reversed returns the connection as the other side would have opened it.
func (t Tuple) Reversed() Tuple {
	t.Source, t.Destination, t.SourcePort, t.DestinationPort = t.Destination, t.Source, t.DestinationPort, t.SourcePort
	return t
}

// Entry is a tracked connection.
type Entry struct {
	Tuple
	Zone uint16
	Mark uint32
	// Seconds is how long the entry would last without a packet, or 0 if that is not known.
	Seconds uint32
	// Ended is set for a TCP connection that both sides have closed.
	Ended bool
	// HasHelper is set if a helper reads the connection, to learn of its data connections.
	HasHelper bool
	// State is a word such as "established" or "unreplied", or empty if the datapath does not say.
	State string
	// Started and Bytes are 0 unless the kernel has been told to keep them. Started is in seconds since 1970.
	Started int64
	Bytes   uint64
	// ControlPorts are the source and destination port of the connection that announced this one, if they are known.
	ControlPorts [2]uint16

	// id is the kernel's own identity for the entry.
	id uint32
}

// Marked reports whether the entry is marked invalid.
func (e Entry) Marked() bool { return e.Mark&invalid != 0 }

func (e *Entry) compare(other *Entry) int {
	if order := cmp.Or(cmp.Compare(e.Zone, other.Zone), e.Source.Compare(other.Source)); order != 0 {
		return order
	}
	return cmp.Or(e.Destination.Compare(other.Destination), cmp.Compare(e.Protocol, other.Protocol),
		cmp.Compare(e.DestinationPort, other.DestinationPort), cmp.Compare(e.SourcePort, other.SourcePort))
}

// Filter chooses entries. The zero value chooses all.
type Filter struct {
	MarkedOnly bool
	// Zones, unless nil, are the only zones to look in.
	Zones map[uint16]bool
}

func (f Filter) inZone(zone uint16) bool { return f.Zones == nil || f.Zones[zone] }

func (f Filter) admits(e Entry) bool { return f.inZone(e.Zone) && (e.Marked() || !f.MarkedOnly) }

// Table is a conntrack table. Get one from [Kernel] or [Userspace].
type Table interface {
	// Walk calls visit for each entry that the filter chooses.
	Walk(ctx context.Context, filter Filter, visit func(Entry)) error
	// Empty deletes every entry in the zones.
	Empty(ctx context.Context, zones map[uint16]bool) error
	// Insert makes an entry for each connection, in place of any that has its tuple. The userspace
	// datapath cannot be told of a TCP connection without its sequence numbers, and is given none.
	Insert(ctx context.Context, entries []Entry) error

	// unmark clears the marks of those entries that are still there, and says what became of each.
	unmark(ctx context.Context, entries []Entry) ([]Action, error)
}

// WithMark returns the entry, marked invalid.
func (e Entry) WithMark() Entry {
	e.Mark |= invalid
	return e
}
