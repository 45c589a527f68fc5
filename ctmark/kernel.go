package ctmark

import (
	"context"
	"encoding/binary"
	"errors"
	"slices"

	"github.com/mdlayher/netlink"
	"github.com/ti-mo/conntrack"
	"github.com/ti-mo/netfilter"
	"golang.org/x/sys/unix"
)

// From linux/netfilter/nfnetlink_conntrack.h. ti-mo/conntrack keeps its own copies private, and
// its calls can neither clear a mark, nor delete by ID, nor stream a dump.
const (
	messageUpdate = 0
	messageGet    = 1
	messageDelete = 2

	attributeTuple    = 1
	attributeMark     = 8
	attributeID       = 12
	attributeZone     = 18
	attributeMarkMask = 21

	netfilterHeaderSize = 4
)

type kernel struct{}

// Kernel returns the conntrack table of the caller's network namespace.
func Kernel() Table { return kernel{} }

func request(kind netfilter.MessageType, flags netlink.HeaderFlags, family netfilter.ProtoFamily, attributes ...netfilter.Attribute) (netlink.Message, error) {
	return netfilter.MarshalNetlink(netfilter.Header{
		SubsystemID: netfilter.NFSubsysCTNetlink, MessageType: kind, Family: family, Flags: netlink.Request | flags,
	}, attributes)
}

func number(kind uint16, value uint32) netfilter.Attribute {
	return netfilter.Attribute{Type: kind, Data: netfilter.Uint32Bytes(value)}
}

func (k kernel) Walk(ctx context.Context, filter Filter, visit func(Entry)) error {
	walk, err := k.walker()
	if err != nil {
		return err
	}
	return walk(ctx, filter, visit)
}

func (kernel) walker() (walkFunc, error) {
	conn, err := dialNetlink()
	if err != nil {
		return nil, err
	}
	return func(ctx context.Context, filter Filter, visit func(Entry)) error {
		return conn.useOnce(ctx, func(conn *socket) error { return walkKernel(conn, filter, visit) })
	}, nil
}

// The kernel takes as long to pass over the unmarked entries as a sweep takes to clear the rest.
func (kernel) leastBatch() int { return 256 }

func walkKernel(conn *socket, filter Filter, visit func(Entry)) error {
	var attributes []netfilter.Attribute
	if filter.MarkedOnly {
		attributes = append(attributes, number(attributeMark, invalid), number(attributeMarkMask, invalid))
	}
	// Only Linux 6.8 and later filter by zone, so each entry's zone is checked here as well.
	for zone := range filter.Zones {
		if len(filter.Zones) == 1 {
			attributes = append(attributes, netfilter.Attribute{Type: attributeZone, Data: netfilter.Uint16Bytes(zone)})
		}
	}
	dump, err := request(messageGet, netlink.Dump, netfilter.ProtoUnspec, attributes...)
	if err != nil {
		return err
	}
	return conn.dump(dump, func(m netlink.Message) error {
		var zone [2]byte
		if copy(zone[:], attribute(m, attributeZone)); !filter.inZone(binary.BigEndian.Uint16(zone[:])) {
			return nil
		}
		entry, err := decode(m)
		if err == nil && filter.admits(entry) {
			visit(entry)
		}
		return err
	})
}

// attribute finds a top-level attribute without decoding the others.
func attribute(m netlink.Message, kind uint16) []byte {
	for rest := m.Data[min(netfilterHeaderSize, len(m.Data)):]; len(rest) >= unix.NLA_HDRLEN; {
		length := int(binary.NativeEndian.Uint16(rest))
		if length < unix.NLA_HDRLEN || length > len(rest) {
			break
		}
		if binary.NativeEndian.Uint16(rest[2:])&^unix.NLA_F_NESTED == kind {
			return rest[unix.NLA_HDRLEN:length]
		}
		rest = rest[min((length+3)&^3, len(rest)):]
	}
	return nil
}

func decode(m netlink.Message) (Entry, error) {
	var event conntrack.Event
	if err := event.Unmarshal(m); err != nil {
		return Entry{}, err
	}
	if event.Flow == nil {
		return Entry{}, errors.New("the reply is not a connection")
	}
	f, transport := event.Flow, event.Flow.TupleOrig.Proto
	return Entry{
		Tuple: Tuple{
			Protocol: transport.Protocol, Source: f.TupleOrig.IP.SourceAddress, Destination: f.TupleOrig.IP.DestinationAddress,
			SourcePort: transport.SourcePort, DestinationPort: transport.DestinationPort,
			ICMPID: transport.ICMPID, ICMPType: transport.ICMPType, ICMPCode: transport.ICMPCode,
		},
		Zone: f.Zone, Mark: f.Mark, id: f.ID, rawTuple: string(attribute(m, attributeTuple)),
	}, nil
}

// ask sends one request about each of a few entries, and says which were still there.
func ask(conn *socket, kind netfilter.MessageType, entries []Entry, extra func(Entry) []netfilter.Attribute, handle func(int, netlink.Message)) (found []bool, err error) {
	requests := make([]netlink.Message, len(entries))
	for i, e := range entries {
		family := netfilter.ProtoIPv6
		if e.Source.Is4() {
			family = netfilter.ProtoIPv4
		}
		requests[i], err = request(kind, 0, family, append(extra(e),
			netfilter.Attribute{Type: attributeTuple | unix.NLA_F_NESTED, Data: []byte(e.rawTuple)},
			netfilter.Attribute{Type: attributeZone, Data: netfilter.Uint16Bytes(e.Zone)})...)
		if err != nil {
			return nil, err
		}
	}
	outcomes, err := conn.exchange(requests, handle)
	for _, outcome := range outcomes {
		if found = append(found, outcome == nil); err == nil && !errors.Is(outcome, unix.ENOENT) {
			err = outcome
		}
	}
	return found, err
}

func (kernel) unmark(ctx context.Context, entries []Entry) (actions []Action, err error) {
	err = withNetlink(ctx, func(conn *socket) error {
		for few := range slices.Chunk(entries, maxRequests) {
			done, err := unmarkFew(conn, few)
			if actions = append(actions, done...); err != nil {
				return err
			}
		}
		return nil
	})
	return actions, err
}

func unmarkFew(conn *socket, entries []Entry) ([]Action, error) {
	// An update finds an entry by either of its tuples and ignores the ID, so it could hit a
	// successor that runs the other way, and that nobody has judged.
	var same []Entry
	var positions []int
	_, err := ask(conn, messageGet, entries, func(Entry) []netfilter.Attribute { return nil }, func(i int, m netlink.Message) {
		if entries[i].stillMarkedIn(m) {
			same, positions = append(same, entries[i]), append(positions, i)
		}
	})
	if err != nil {
		return nil, err
	}
	found, err := ask(conn, messageUpdate, same, func(Entry) []netfilter.Attribute {
		return []netfilter.Attribute{number(attributeMark, 0), number(attributeMarkMask, invalid)}
	}, ignore)
	actions := slices.Repeat([]Action{Gone}, len(entries))
	for i, position := range positions {
		if i < len(found) && found[i] {
			actions[position] = Cleared
		} else if err != nil {
			actions[position] = Kept
		}
	}
	return actions, err
}

func ignore(int, netlink.Message) {}

// stillMarkedIn reports whether the kernel's answer is this very entry, with its mark.
func (e Entry) stillMarkedIn(m netlink.Message) bool {
	id, mark := attribute(m, attributeID), attribute(m, attributeMark)
	return len(id) == 4 && binary.BigEndian.Uint32(id) == e.id && string(attribute(m, attributeTuple)) == e.rawTuple &&
		len(mark) == 4 && binary.BigEndian.Uint32(mark)&invalid != 0
}

func (k kernel) Empty(ctx context.Context, zones map[uint16]bool) error {
	if len(zones) == 0 {
		return nil
	}
	var entries []Entry
	if err := k.Walk(ctx, Filter{Zones: zones}, func(e Entry) { entries = append(entries, e) }); err != nil {
		return err
	}
	byID := func(e Entry) []netfilter.Attribute { return []netfilter.Attribute{number(attributeID, e.id)} }
	return withNetlink(ctx, func(conn *socket) error {
		for few := range slices.Chunk(entries, maxRequests) {
			if _, err := ask(conn, messageDelete, few, byID, ignore); err != nil {
				return err
			}
		}
		return nil
	})
}
