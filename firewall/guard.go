package firewall

import (
	"context"
	"errors"

	"github.com/ovsfw/ovsfw/firewall/bridge/openflow"
	"github.com/ovsfw/ovsfw/firewall/bridge/ovsdb"
	"github.com/ovsfw/ovsfw/firewall/plan"
	"github.com/ovsfw/ovsfw/firewall/state"
)

// handleFragments sets up what the userspace datapath needs to judge a fragment as its whole packet.
func (e *Enforcer) handleFragments(ctx context.Context, request Request, view *ovsdb.View, ports map[uint16]openflow.PortState) error {
	if !view.Userspace {
		return nil
	}
	wrong := openflow.FragmentsBlanked
	right := openflow.FragmentsRead
	if request.Record == nil {
		wrong, right = right, wrong
	} else if !e.joinsSmallFragments {
		if err := e.bridge.JoinSmallFragments(ctx, view); err != nil {
			return err
		}
		e.joinsSmallFragments = true
	}
	for _, anyPort := range ports {
		if anyPort.Fragments == wrong {
			e.settled = false
			return e.bridge.SetFragments(ctx, right)
		}
	}
	return nil
}

// shutOrReopen sees to the ports that must pass nothing until their flows are in for good. When a switch ends
// its wait for flows it connects to the bridge's controller, and that clears the bridge again. So until then
// the ports are shut by their flags, which is also how the package's script leaves them if fwctl has failed.
func (e *Enforcer) shutOrReopen(ctx context.Context, c *plan.Change, ports map[uint16]openflow.PortState) error {
	willBeCleared := c.View.RestoreWait && c.View.HasController
	wrong := map[uint16]openflow.PortState{}
	for number, port := range ports {
		_, managed := c.Binding.NoFlood[number]
		if shut := managed && willBeCleared; port.Shut != shut {
			port.Shut = shut
			wrong[number] = port
		}
	}
	if len(wrong) == 0 {
		return nil
	}
	if !willBeCleared && c.View.HasController && c.Flows.Len() > 0 {
		if err := e.bridge.AwaitSwitch(ctx); err != nil {
			return err
		}
		e.portsChanged = true // So that a daemon comes round again.
		if flows, err := e.bridge.Flows(ctx); err != nil || !plan.NewSurvey(flows).Installed {
			e.stale = true
			return err
		}
	}
	e.settled = false
	return e.bridge.SetShut(ctx, wrong)
}

// leaveNotes tells the next writer what it needs to know. On the way back, Neutron's agent gets the bridge.
func (e *Enforcer) leaveNotes(ctx context.Context, request Request, c *plan.Change) error {
	if request.Record != nil {
		e.copyZones(c)
	}
	switch {
	case request.Aside:
		return errors.Join(e.noteWayBack(), e.bridge.ParkControllers(ctx, false))
	case request.Record == nil:
		return e.bridge.ParkControllers(ctx, false)
	}
	return e.store.WriteNote(state.Aside, "")
}

func (e *Enforcer) noteWayBack() error {
	return errors.Join(e.store.WriteNote(state.Fallback, ""), e.store.WriteNote(state.Aside, "The bridge is on its way back to Neutron's driver.\n"))
}

// Keep makes a committed change durable: its record, and the fallback for its VMs.
func (e *Enforcer) Keep(c *plan.Change) error {
	if err := e.store.Keep(c.Record); err != nil || c == e.fallbackOf {
		return err
	}
	err := e.store.WriteNote(state.Fallback, c.Fallback())
	if err == nil {
		e.fallbackOf = c
	}
	return err
}
