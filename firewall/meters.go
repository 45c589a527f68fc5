package firewall

import (
	"context"
	"errors"
	"maps"

	"github.com/ovsfw/ovsfw/firewall/bridge"
	"github.com/ovsfw/ovsfw/firewall/bridge/openflow"
	"github.com/ovsfw/ovsfw/firewall/flow"
	"github.com/ovsfw/ovsfw/firewall/pipeline"
	"github.com/ovsfw/ovsfw/firewall/plan"
)

// ourMeter has a burst that marks it as ours. A meter has no cookie, and Neutron's agent picks the
// IDs of its own at random.
func ourMeter(rate uint32) openflow.Meter { return openflow.Meter{Rate: rate, Burst: rate + 1} }

func isOurMeter(id uint32, meter openflow.Meter) bool {
	return pipeline.IsMeterID(id) && meter == ourMeter(meter.Rate)
}

func neededMeters(c *plan.Change) map[uint32]uint32 {
	return pipeline.Meters(c.Record.Policy, c.Binding.Layout)
}

// addMeters makes the meters that the change's flows need. Another owner's is left as it is, and shared.
func (e *Enforcer) addMeters(ctx context.Context, c *plan.Change) error {
	needed := neededMeters(c)
	reread := e.meters == nil
	if reread {
		found, err := e.bridge.Meters(ctx)
		if len(needed) == 0 && errors.As(err, new(openflow.DeclinedError)) {
			return nil // A switch without meters serves a policy without them.
		}
		if err != nil {
			return asRefusal(err)
		}
		e.meters = found
	}
	changes := openflow.MeterChanges{Add: map[uint32]openflow.Meter{}, Modify: map[uint32]openflow.Meter{}}
	for id, rate := range needed {
		if have, exists := e.meters[id]; !exists {
			changes.Add[id] = ourMeter(rate)
		} else if isOurMeter(id, have) && have.Rate != rate {
			changes.Modify[id] = ourMeter(rate)
		}
	}
	if len(changes.Add)+len(changes.Modify) == 0 {
		return nil
	}
	if err := e.bridge.ChangeMeters(ctx, changes); err != nil {
		e.meters = nil
		return asRefusal(err)
	}
	maps.Copy(e.meters, changes.Add)
	maps.Copy(e.meters, changes.Modify)
	if reread && len(changes.Add) > 0 {
		renewMeteredFlows(c)
	}
	return nil
}

// asRefusal makes the switch's no to a meter a no to the policy, so that the last good one stands.
func asRefusal(err error) error {
	if errors.As(err, new(openflow.DeclinedError)) {
		return &bridge.RefusedError{Reason: "it needs meters: " + err.Error()}
	}
	return err
}

// renewMeteredFlows adds flows again that may have outlived their meter. The switch looks a copy's
// meter up only when it gets the flow.
func renewMeteredFlows(c *plan.Change) {
	added := map[flow.Key]bool{}
	for _, f := range c.Bundle.Add {
		added[f.Key] = true
	}
	for key, actions := range c.Flows.All() {
		if !added[key] && pipeline.CopiesThroughMeter(actions) {
			c.Bundle.Add = append(c.Bundle.Add, flow.Flow{Key: key, Cookie: c.Flows.Cookie, Actions: actions})
		}
	}
}

// deleteMeters removes those of ours that no flow uses after the bundle.
func (e *Enforcer) deleteMeters(ctx context.Context, c *plan.Change) error {
	needed := neededMeters(c)
	var unused []uint32
	for id, meter := range e.meters {
		if _, used := needed[id]; !used && isOurMeter(id, meter) {
			unused = append(unused, id)
			delete(e.meters, id)
		}
	}
	if len(unused) == 0 {
		return nil
	}
	err := e.bridge.ChangeMeters(ctx, openflow.MeterChanges{Delete: unused})
	if err != nil {
		e.meters = nil
	}
	return err
}
