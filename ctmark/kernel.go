package ctmark

import (
	"context"
	"errors"
	"slices"

	"golang.org/x/sys/unix"
)

type kernel struct{}

// Kernel returns the conntrack table of the caller's network namespace.
func Kernel() Table { return kernel{} }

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
	var wanted attributes
	if filter.MarkedOnly {
		wanted = wanted.withNumber(attributeMark, invalid).withNumber(attributeMarkMask, invalid)
	}
	// Only Linux 6.8 and later filter by zone, so each entry's zone is checked here as well.
	for zone := range filter.Zones {
		if len(filter.Zones) == 1 {
			wanted = wanted.withZone(zone)
		}
	}
	return conn.dump(wanted, func(reply attributes) error {
		if !filter.inZone(uint16(reply.number(attributeZone))) {
			return nil
		}
		entry, err := reply.entry()
		if err == nil && filter.admits(entry) {
			visit(entry)
		}
		return err
	})
}

// ask sends one request about each of a few entries, and says which were still there.
func ask(conn *socket, kind uint16, entries []Entry, handle func(int, attributes)) (found []bool, err error) {
	outcomes, err := conn.exchange(kind, len(entries), func(i int, a attributes) (uint8, attributes) {
		e := &entries[i]
		a = a.with(attributeTuple|unix.NLA_F_NESTED, []byte(e.rawTuple)...).withZone(e.Zone)
		switch kind {
		case messageUpdate:
			a = a.withNumber(attributeMark, 0).withNumber(attributeMarkMask, invalid)
		case messageDelete:
			a = a.withNumber(attributeID, e.id)
		}
		if e.Source.Is4() {
			return unix.AF_INET, a
		}
		return unix.AF_INET6, a
	}, handle)
	for _, outcome := range outcomes {
		found = append(found, outcome == nil)
		if err == nil && !errors.Is(outcome, unix.ENOENT) {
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
	same, positions := make([]Entry, 0, maxRequests), make([]int, 0, maxRequests)
	_, err := ask(conn, messageGet, entries, func(i int, now attributes) {
		e := &entries[i]
		if now.number(attributeID) == e.id && string(now.get(attributeTuple)) == e.rawTuple && now.number(attributeMark)&invalid != 0 {
			same, positions = append(same, *e), append(positions, i)
		}
	})
	if err != nil {
		return nil, err
	}
	found, err := ask(conn, messageUpdate, same, ignore)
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

func ignore(int, attributes) {}

func (k kernel) Empty(ctx context.Context, zones map[uint16]bool) error {
	if len(zones) == 0 {
		return nil
	}
	var entries []Entry
	if err := k.Walk(ctx, Filter{Zones: zones}, func(e Entry) { entries = append(entries, e) }); err != nil {
		return err
	}
	return withNetlink(ctx, func(conn *socket) error {
		for few := range slices.Chunk(entries, maxRequests) {
			if _, err := ask(conn, messageDelete, few, ignore); err != nil {
				return err
			}
		}
		return nil
	})
}
