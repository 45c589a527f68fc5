package bridge

import (
	"context"
	"time"

	"github.com/ovsfw/ovsfw/ctmark"
	"github.com/ovsfw/ovsfw/firewall/bridge/ovsdb"
)

func (b *Bridge) conntrack(view *ovsdb.View) ctmark.Table {
	if view.Userspace {
		return ctmark.Userspace(b, view.Datapath)
	}
	return ctmark.Kernel()
}

// WalkConnections visits the entries of the datapath's conntrack table that the filter chooses.
func (b *Bridge) WalkConnections(ctx context.Context, view *ovsdb.View, filter ctmark.Filter, visit func(ctmark.Entry)) error {
	return b.conntrack(view).Walk(ctx, filter, visit)
}

// EmptyZones deletes every connection in the zones.
func (b *Bridge) EmptyZones(ctx context.Context, view *ovsdb.View, zones map[uint16]bool) error {
	if len(zones) <= 1 {
		return b.conntrack(view).Empty(ctx, zones)
	}
	crowded, err := b.IsCrowded(ctx, view)
	if err != nil {
		return err
	}
	if !crowded { // For many zones, that lists the table first.
		return b.conntrack(view).Empty(ctx, zones)
	}
	for zone := range zones {
		if err := b.FlushZone(ctx, zone); err != nil {
			return err
		}
	}
	return nil
}

// crowd is how many entries the userspace datapath lists in about 20 ms.
const crowd = 5000

// IsCrowded reports whether listing the conntrack table would lose packets. The userspace datapath
// prints it in the thread that forwards.
func (b *Bridge) IsCrowded(ctx context.Context, view *ovsdb.View) (bool, error) {
	if !view.Userspace {
		return false, nil
	}
	count, err := b.askNumber(ctx, "dpctl/ct-get-nconns", view)
	return count > crowd, err
}

// WalkWithoutStall is [Bridge.WalkConnections] for those who only look. It takes a crowded table a zone at a time,
// with pauses in which the switch catches up, and leaves out the zones that are crowded by themselves.
func (b *Bridge) WalkWithoutStall(ctx context.Context, view *ovsdb.View, zones map[uint16]bool, visit func(ctmark.Entry)) (leftOut map[uint16]uint32, err error) {
	crowded, err := b.IsCrowded(ctx, view)
	if err != nil {
		return nil, err
	}
	if !crowded {
		return nil, b.WalkConnections(ctx, view, ctmark.Filter{Zones: zones}, visit)
	}
	found, err := b.readLimits(ctx, view)
	leftOut = map[uint16]uint32{}
	for zone := range zones {
		switch count := found.counts[zone]; {
		case err != nil:
		case count > crowd:
			leftOut[zone] = count
		default:
			start := time.Now()
			err = b.WalkConnections(ctx, view, ctmark.Filter{Zones: map[uint16]bool{zone: true}}, visit)
			time.Sleep(time.Since(start))
		}
	}
	return leftOut, err
}

// CountConnections counts the zones' entries. In a crowded table, it counts those that have come since
// their zone got its limit.
func (b *Bridge) CountConnections(ctx context.Context, view *ovsdb.View, zones map[uint16]bool) (map[uint16]uint32, error) {
	crowded, err := b.IsCrowded(ctx, view)
	if err != nil {
		return nil, err
	}
	if crowded {
		found, err := b.readLimits(ctx, view)
		return found.counts, err
	}
	counts := map[uint16]uint32{}
	return counts, b.WalkConnections(ctx, view, ctmark.Filter{Zones: zones}, func(e ctmark.Entry) { counts[e.Zone]++ })
}

// SweepMarks runs a sweep over the datapath's conntrack table.
func (b *Bridge) SweepMarks(ctx context.Context, view *ovsdb.View, sweep ctmark.Sweep) ([]*ctmark.Result, error) {
	return sweep.Run(ctx, b.conntrack(view))
}

// InsertConnections is [ctmark.Table.Insert] for the datapath's conntrack table.
func (b *Bridge) InsertConnections(ctx context.Context, view *ovsdb.View, entries []ctmark.Entry) error {
	return b.conntrack(view).Insert(ctx, entries)
}
