package bridge

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"

	"github.com/ovsfw/ovsfw/firewall/internal/flow"
)

// Settle returns when the datapath's cache obeys the flows and port flags that are in now.
func (b *Bridge) Settle(ctx context.Context, view *View) error {
	if view.RestoreWait { // No revalidator runs, so there would be no end to waiting for one.
		return nil
	}
	if !view.Userspace {
		// The first round to end may have begun before the commit. Purging instead would be
		// quicker, but on a busy host the storm of upcalls loses packets.
		_, err := b.Control(ctx, "revalidator/wait")
		if err == nil {
			_, err = b.Control(ctx, "revalidator/wait")
		}
		if refusal := commandError(""); !errors.As(err, &refusal) {
			return err
		}
		// The switch cannot wait when it runs two kinds of datapath.
	}
	// Revalidation can leave a stale verdict in the userspace datapath of OVS 3.1. The first
	// call takes the switch once round its main loop, where it applies port flags.
	_, err := b.Control(ctx, "version")
	if err == nil {
		_, err = b.Control(ctx, "revalidator/purge")
	}
	return err
}

// ForgetMACs empties the learning table if it holds an entry for which stale is true.
func (b *Bridge) ForgetMACs(ctx context.Context, stale func(port, vlan uint16, mac [6]byte) bool) (forgot bool, err error) {
	table, err := b.Control(ctx, "fdb/show", b.name)
	for line := range strings.Lines(table) {
		columns := strings.Fields(strings.Replace(line, "LOCAL", strconv.Itoa(int(flow.LocalPort)), 1))
		if len(columns) < 3 {
			continue
		}
		port, _ := strconv.ParseUint(columns[0], 10, 16)
		vlan, _ := strconv.ParseUint(columns[1], 10, 16)
		if mac, _ := net.ParseMAC(columns[2]); len(mac) == 6 && stale(uint16(port), uint16(vlan), [6]byte(mac)) {
			_, err = b.Control(ctx, "fdb/flush", b.name) // The switch cannot delete one learned entry.
			return true, err
		}
	}
	return false, err
}

// FlushZone deletes a zone's conntrack entries.
func (b *Bridge) FlushZone(ctx context.Context, zone uint16) error {
	_, err := b.session.ask(ctx, vendor(niciraFlushZone, wire.AppendUint16(make([]byte, 6), zone)...))
	return err
}

// LimitZones gives each zone its limit on connections. A limit of 0 leaves the switch's default.
func (b *Bridge) LimitZones(ctx context.Context, view *View, limits map[uint16]uint32) error {
	listing, err := b.Control(ctx, "dpctl/ct-get-limits", view.Datapath)
	current := map[uint16]uint32{}
	for line := range strings.Lines(listing) {
		var zone uint16
		var limit uint32
		if n, _ := fmt.Sscanf(line, "zone=%d,limit=%d", &zone, &limit); n == 2 {
			current[zone] = limit
		}
	}
	var set, lift []string
	for zone, limit := range limits {
		if limit == 0 && current[zone] != 0 {
			lift = append(lift, strconv.Itoa(int(zone)))
		} else if limit != current[zone] {
			set = append(set, fmt.Sprintf("zone=%d,limit=%d", zone, limit))
		}
	}
	if len(set) == 0 && errors.As(err, new(commandError)) {
		return nil // A datapath without limits serves a policy without limits.
	}
	if err == nil && len(set) > 0 {
		_, err = b.Control(ctx, "dpctl/ct-set-limits", append([]string{view.Datapath}, set...)...)
	}
	if err == nil && len(lift) > 0 {
		_, err = b.Control(ctx, "dpctl/ct-del-limits", view.Datapath, "zone="+strings.Join(lift, ","))
	}
	return err
}
