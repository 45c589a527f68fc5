package firewall

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/ovsfw/ovsfw/firewall/bridge/ovsdb"
	"github.com/ovsfw/ovsfw/firewall/overlay"
	"github.com/ovsfw/ovsfw/firewall/state"
)

// ErrLeftAlone says that a bridge is Neutron's driver's, or on its way back to it.
var ErrLeftAlone = errors.New("the bridge is left to Neutron's driver")

// A Standby keeps a bridge at its last good policy while no daemon runs. It has no source, and learns nothing.
// Like a daemon that starts, it closes a port that cannot be served rather than leave the bridge bare.
// It holds the locks only while it works, so a daemon or a command can come at any time.
type Standby struct {
	*Enforcer
	place state.Place
	// view is the one for which the bridge was last brought to the policy.
	view *ovsdb.View
	// record is the last good policy, as the last step has left it.
	record *state.Record
}

// NewStandby returns one that knows nothing yet.
func NewStandby(bridge Switch, place state.Place) *Standby {
	return &Standby{Enforcer: NewEnforcer(bridge, place.Store()), place: place}
}

// RestoreAfterStart is the transaction for a switch that has just started. A policy on trial goes back at once: after a
// reboot, nobody is left to see to that.
func RestoreAfterStart(ctx context.Context, bridge Switch, place state.Place) error {
	_, err := NewStandby(bridge, place).step(ctx, true, false)
	return err
}

// Step mends whatever has changed since the last one, and reports whether that changed a flow. With parkAgent,
// the agent beside a watcher is kept off the bridge. It then wires no port, deletes no flow, and stops
// reporting to Neutron, which is what happens when the agent of Neutron's own driver dies.
func (s *Standby) Step(ctx context.Context, parkAgent bool) (mended bool, err error) {
	return s.step(ctx, false, parkAgent)
}

// Due returns the times at which a step has work to do, even if nothing changes on the bridge.
func (s *Standby) Due() (times []time.Time) {
	if s.Behind() {
		times = append(times, time.Now())
	}
	if s.record == nil {
		return times
	}
	leaseless := *s.record.Policy
	leaseless.Learned = nil
	if due := overlay.NextDue(s.record.With(&leaseless)); !due.IsZero() {
		times = append(times, due)
	}
	return times
}

func (s *Standby) step(ctx context.Context, afterStart, parkAgent bool) (mended bool, err error) {
	store, last, view, unlock, err := begin(ctx, s.bridge, s.place, "fwctl restore")
	if err != nil {
		return false, err
	}
	defer unlock()
	if last == nil {
		_, damage := store.Load()
		return false, cmp.Or(damage, state.ErrNoPolicy)
	}
	s.store = store
	if s.view == nil && last.Policy.HasNames() { // A daemon that was killed has not done this.
		if err := StopHoldingAnswers(ctx, s.bridge, view); err != nil {
			return false, err
		}
	}
	seen, err := s.Observe(ctx)
	if err != nil {
		return false, err
	}
	if err := s.proveTakeover(ctx); err != nil {
		return false, err
	}
	if seen.OnTheWayBack() != nil || store.ReadNote(state.Aside) != "" {
		return false, errors.Join(ErrLeftAlone, s.noteWayBack(), s.bridge.ParkControllers(ctx, false))
	}
	if last.Outdated && seen.Survey.Installed { // The flows are newer.
		s.record = nil
		return false, nil
	}

	s.record = last
	if afterStart && last.Trial != nil {
		s.record = overlay.EndTrial(last, last.Trial.Until)
	}
	s.record = overlay.Record(s.record, overlay.AdditionsOf(last), view, time.Now())
	if seen.Reread || seen.PortsChanged || seen.View != s.view || s.record != last || store.IsOnlyInMemory() {
		result := s.Run(ctx, Request{Record: s.record, InForce: s.record, BestEffort: true, Wait: true})
		if result.Outcome != Committed || result.Err != nil {
			return false, result.Err
		}
		_ = s.Keep(result.Change) // The VMs are filtered, and a full disk is for status to name.
		s.view = seen.View
		mended = result.Change.Bundle.Len() > 0
	}
	if parkAgent && last.Source == state.Neutron && view.Secure { // In any other mode the bridge would fail open.
		err = s.bridge.ParkControllers(ctx, true)
	}
	return mended, err
}
