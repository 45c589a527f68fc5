package firewall

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"

	"github.com/ovsfw/ovsfw/firewall/bridge"
	"github.com/ovsfw/ovsfw/firewall/bridge/ovsdb"
	"github.com/ovsfw/ovsfw/firewall/plan"
	"github.com/ovsfw/ovsfw/firewall/state"
)

// reservation stands in OVSDB for a zone that is being emptied. No port is called that, so if we die
// meanwhile the next writer releases the zone.
const reservation = "reserved"

// claimZones gives new owners their zones. A zone is reserved before it is emptied, because another
// bridge may have taken it. It is emptied before it is recorded, because a recorded one never is.
func (e *Enforcer) claimZones(ctx context.Context, c *plan.Change) error {
	zones := c.Binding.Zones
	claimed := map[uint16]bool{}
	reserved := map[string]string{}
	owners := map[string]string{}
	for zone, owner := range zones.Claimed {
		claimed[zone] = true
		reserved[plan.ZoneKey(zone)] = reservation
		owners[plan.ZoneKey(zone)] = owner
	}
	for zone, owner := range zones.Renamed {
		owners[plan.ZoneKey(zone)] = owner
	}
	if len(claimed) > 0 {
		if err := e.bridge.Reserve(ctx, c.View, reserved); err != nil {
			return err
		}
		if err := e.bridge.EmptyZones(ctx, c.View, claimed); err != nil {
			return err
		}
	}
	return e.bridge.Record(ctx, owners, nil)
}

func (e *Enforcer) limitZones(ctx context.Context, c *plan.Change) error {
	all := c.Binding.Zones.Limits
	limits := maps.Clone(all)
	maps.DeleteFunc(limits, func(_ uint16, limit uint32) bool { return limit == 0 })
	known := e.limits
	e.limits = nil
	var err error
	if known == nil {
		err = e.bridge.LimitZones(ctx, c.View, all)
	} else if changed := changedLimits(known, all); len(changed) > 0 {
		err = e.bridge.ChangeLimits(ctx, c.View, changed)
	}
	if err != nil {
		return fmt.Errorf("cannot set conntrack_limit: %w", err)
	}
	e.limits = limits
	return nil
}

func changedLimits(before, after map[uint16]uint32) map[uint16]uint32 {
	changed := maps.Clone(after)
	maps.DeleteFunc(changed, func(zone uint16, limit uint32) bool { return before[zone] == limit })
	return changed
}

func (e *Enforcer) releaseZones(ctx context.Context, c *plan.Change) error {
	released := c.Binding.Zones.Released
	if len(released) == 0 {
		return nil
	}
	if err := e.bridge.EmptyZones(ctx, c.View, released); err != nil {
		return err
	}
	var keys []string
	for zone := range released {
		keys = append(keys, plan.ZoneKey(zone))
	}
	return e.bridge.Record(ctx, nil, keys)
}

// defaultLimit is 0 while the datapath cannot be asked, which must not keep a policy out.
func (e *Enforcer) defaultLimit(ctx context.Context, view *ovsdb.View) uint32 {
	if e.capacity == nil {
		if _, err := e.CheckCapacity(ctx, view); err != nil {
			return 0
		}
	}
	return e.capacity.PortLimit
}

// CheckCapacity asks how full the conntrack table is. If its size has changed, the enforcer is [Enforcer.Behind].
func (e *Enforcer) CheckCapacity(ctx context.Context, view *ovsdb.View) (bridge.Capacity, error) {
	capacity, err := e.bridge.Capacity(ctx, view)
	if err != nil {
		return capacity, err
	}
	if e.capacity != nil && e.capacity.PortLimit != capacity.PortLimit {
		e.portsChanged = true
	}
	e.capacity = &capacity
	return capacity, nil
}

// copyZones keeps the bridge's records of zones, as the change leaves them, where no network tool clears them.
func (e *Enforcer) copyZones(c *plan.Change) {
	zones := c.Binding.Zones
	owners := plan.RecordedZones(c.View.ExternalIDs)
	maps.Copy(owners, zones.Claimed)
	maps.Copy(owners, zones.Renamed)
	maps.DeleteFunc(owners, func(zone uint16, _ string) bool { return zones.Released[zone] })
	note, _ := json.Marshal(owners)
	_ = e.store.WriteNote(state.Zones, string(note)) // The next transaction tries again.
}

// recoverZones puts back the records that someone has cleared, as ifupdown2 does at each reload. Otherwise
// the zones would be emptied as new ones are, which cuts their connections.
func (e *Enforcer) recoverZones(ctx context.Context) error {
	view, err := e.bridge.View()
	if err != nil || len(plan.RecordedZones(view.ExternalIDs)) > 0 {
		return err
	}
	var owners map[uint16]string
	_ = json.Unmarshal([]byte(e.store.ReadNote(state.Zones)), &owners) // Without a copy there is nothing to put back.
	records := map[string]string{}
	for zone, owner := range owners {
		records[plan.ZoneKey(zone)] = owner
	}
	for _, neighbour := range view.Neighbours {
		maps.DeleteFunc(records, func(key, _ string) bool { return neighbour[key] != "" })
	}
	if len(records) == 0 {
		return nil
	}
	if err := e.bridge.Record(ctx, records, nil); err != nil {
		return err
	}
	return e.bridge.CatchUp(ctx)
}
