package firewall

import (
	"context"
	"net/netip"
	"slices"

	"github.com/ovsfw/ovsfw/ctmark"
	"github.com/ovsfw/ovsfw/firewall/bridge/ovsdb"
	"github.com/ovsfw/ovsfw/firewall/flow"
	"github.com/ovsfw/ovsfw/firewall/pipeline"
	"github.com/ovsfw/ovsfw/firewall/plan"
	"github.com/ovsfw/ovsfw/firewall/policy"
)

// maxHinted bounds the connections of one zone that get hints, at two flows each.
const maxHinted = 5000

// InsertConnections puts a port's connections from another host into its zone, and opens its window again.
func InsertConnections(ctx context.Context, bridge Switch, view *ovsdb.View, port pipeline.Filtered, entries []ctmark.Entry) error {
	if err := bridge.InsertConnections(ctx, view, entries); err != nil {
		return err
	}
	bundle := flow.Bundle{Timed: []flow.Timed{pipeline.OpenWindow(port.ID())}}
	contradicted := false
	if view.Userspace {
		held, err := tcpByZone(ctx, bridge, view, map[uint16]bool{port.Zone: true})
		if err != nil {
			return err
		}
		var known []ctmark.Entry
		known, contradicted = mergeTCP(entries, held[port.Zone])
		bundle.Timed = append(bundle.Timed, hints(known)...)
	}
	if err := bridge.Commit(ctx, bundle); err != nil {
		return err
	}
	if err := bridge.Settle(ctx, view); err != nil || !contradicted {
		return err
	}
	return bridge.ForgetTCP(ctx, port.Zone)
}

// mergeTCP returns the TCP connections that need hints, and whether conntrack has any of the imported ones
// with another opener. Its entries must then go, so those that it alone knows need hints too.
func mergeTCP(imported, held []ctmark.Entry) (known []ctmark.Entry, contradicted bool) {
	told := map[ctmark.Tuple]bool{}
	for _, entry := range imported {
		if entry.Protocol == policy.TCP && !pipeline.IsUnsure(entry.Mark) {
			known = append(known, entry)
			told[entry.Tuple] = true
		}
	}
	var others []ctmark.Entry
	for _, entry := range held {
		if told[entry.Reversed()] || told[entry.Tuple] && pipeline.IsUnsure(entry.Mark) {
			contradicted = true
		} else if !told[entry.Tuple] {
			others = append(others, entry)
		}
	}
	if contradicted {
		known = append(known, others...)
	}
	return known, contradicted
}

// forgetStaleTCP serves ports that come back to a zone in userspace. Their sequence numbers may have moved on,
// and would be invalid for good. Hints keep what the entries knew. The kernel's conntrack is more lenient.
func forgetStaleTCP(ctx context.Context, bridge Switch, c *plan.Change) error {
	zones := map[uint16]bool{}
	arriving := map[pipeline.PortID]bool{}
	for _, f := range c.Arrivals() {
		arriving[f.ID()] = true
		if c.View.Userspace && c.Binding.Zones.Claimed[f.Zone] == "" {
			zones[f.Zone] = true
		}
	}
	for _, f := range c.Binding.Layout.Filtered {
		if !arriving[f.ID()] { // Its connections are alive, and must not miss a packet.
			delete(zones, f.Zone)
		}
	}
	if len(zones) == 0 {
		return nil
	}
	stale, err := tcpByZone(ctx, bridge, c.View, zones)
	if err != nil || len(stale) == 0 {
		return err
	}
	var bundle flow.Bundle
	for _, entries := range stale {
		bundle.Timed = append(bundle.Timed, hints(entries)...)
	}
	if err := bridge.Commit(ctx, bundle); err != nil {
		return err
	}
	if err := bridge.Settle(ctx, c.View); err != nil {
		return err
	}
	for zone := range stale {
		if err := bridge.ForgetTCP(ctx, zone); err != nil {
			return err
		}
	}
	return nil
}

func tcpByZone(ctx context.Context, datapath Datapath, view *ovsdb.View, zones map[uint16]bool) (map[uint16][]ctmark.Entry, error) {
	found := map[uint16][]ctmark.Entry{}
	return found, datapath.WalkConnections(ctx, view, ctmark.Filter{Zones: zones}, func(e ctmark.Entry) {
		if e.Protocol == policy.TCP && !e.Ended {
			found[e.Zone] = append(found[e.Zone], e)
		}
	})
}

// hints serves first the connections that their ports alone would get wrong.
func hints(entries []ctmark.Entry) (leases []flow.Timed) {
	var needy, others []ctmark.Entry
	for _, e := range entries {
		switch {
		case pipeline.IsUnsure(e.Mark):
		case pipeline.PortsTell(e.SourcePort, e.DestinationPort):
			others = append(others, e)
		default:
			needy = append(needy, e)
		}
	}
	all := slices.Concat(needy, others)
	for _, e := range all[:min(len(all), maxHinted)] {
		opener := netip.AddrPortFrom(e.Source, e.SourcePort)
		answerer := netip.AddrPortFrom(e.Destination, e.DestinationPort)
		leases = append(leases, pipeline.Hints(e.Zone, opener, answerer)...)
	}
	return leases
}

// RenewWindows keeps the window open for each port that has yet to send a frame. A migrating VM is
// plugged long before it runs.
func RenewWindows(ctx context.Context, bridge FlowTables, c *plan.Change) error {
	silent, err := bridge.SilentPorts(ctx)
	if err != nil {
		return err
	}
	var bundle flow.Bundle
	for _, f := range c.Binding.Layout.Filtered {
		if f.Zone != 0 && silent[f.OFPort] {
			bundle.Timed = append(bundle.Timed, pipeline.OpenWindow(f.ID()))
		}
	}
	if err := bridge.Commit(ctx, bundle); !IsRefusal(err) { // A full table is no trouble with the switch.
		return err
	}
	return nil
}
