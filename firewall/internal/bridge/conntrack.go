package bridge

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/ovsfw/ovsfw/ctmark"
	"github.com/ovsfw/ovsfw/firewall/internal/bridge/ovsdb"
	"github.com/ovsfw/ovsfw/firewall/internal/bridge/unixctl"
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

// zonesPerCall keeps a request within one netlink message of the kernel datapath.
const zonesPerCall = 200

// LimitZones gives each zone its limit on connections. A limit of 0 leaves the switch's default.
func (b *Bridge) LimitZones(ctx context.Context, view *ovsdb.View, limits map[uint16]uint32) error {
	current, err := b.zoneLimits(ctx, view)
	var set, lift []string
	for zone, limit := range limits {
		if limit == 0 && current[zone] != 0 {
			lift = append(lift, strconv.Itoa(int(zone)))
		} else if limit != current[zone] {
			set = append(set, fmt.Sprintf("zone=%d,limit=%d", zone, limit))
		}
	}
	if len(set) == 0 && errors.As(err, new(unixctl.CommandError)) {
		return nil // A datapath without limits serves a policy without limits.
	}
	if err != nil {
		return err
	}
	for some := range slices.Chunk(set, zonesPerCall) {
		if _, err := b.Control(ctx, "dpctl/ct-set-limits", append([]string{view.Datapath}, some...)...); err != nil {
			return err
		}
	}
	for some := range slices.Chunk(lift, zonesPerCall) {
		if _, err := b.Control(ctx, "dpctl/ct-del-limits", view.Datapath, "zone="+strings.Join(some, ",")); err != nil {
			return err
		}
	}
	return nil
}

func (b *Bridge) zoneLimits(ctx context.Context, view *ovsdb.View) (map[uint16]uint32, error) {
	listing, err := b.Control(ctx, "dpctl/ct-get-limits", view.Datapath)
	limits := map[uint16]uint32{}
	for line := range strings.Lines(listing) {
		var zone uint16
		var limit uint32
		if n, _ := fmt.Sscanf(line, "zone=%d,limit=%d", &zone, &limit); n == 2 {
			limits[zone] = limit
		}
	}
	return limits, err
}
