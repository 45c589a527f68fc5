package bridge

import (
	"context"

	"github.com/ovsfw/ovsfw/ctmark"
	"github.com/ovsfw/ovsfw/firewall/internal/bridge/ovsdb"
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
	return b.conntrack(view).Empty(ctx, zones)
}

// SweepMarks runs a sweep over the datapath's conntrack table.
func (b *Bridge) SweepMarks(ctx context.Context, view *ovsdb.View, sweep ctmark.Sweep) ([]ctmark.Result, error) {
	return sweep.Run(ctx, b.conntrack(view))
}

// InsertConnections is [ctmark.Table.Insert] for the datapath's conntrack table.
func (b *Bridge) InsertConnections(ctx context.Context, view *ovsdb.View, entries []ctmark.Entry) error {
	return b.conntrack(view).Insert(ctx, entries)
}
