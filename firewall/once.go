package firewall

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ovsfw/ovsfw/firewall/bridge/ovsdb"
	"github.com/ovsfw/ovsfw/firewall/overlay"
	"github.com/ovsfw/ovsfw/firewall/plan"
	"github.com/ovsfw/ovsfw/firewall/state"
)

// Apply is the transaction for a command that runs once. It takes the locks, and when it returns without an
// error the policy is enforced, stored and swept. It must be confirmed within a time, unless that is 0.
func Apply(ctx context.Context, bridge Switch, place state.Place, offered *state.Record, within time.Duration) (Result, int, error) {
	store, last, view, unlock, err := begin(ctx, bridge, place, "fwctl apply")
	if err != nil {
		return Result{}, 0, err
	}
	defer unlock()
	if err := plan.RefuseIfCutShort(offered, last); err != nil {
		return Result{}, 0, err
	}
	now := time.Now()
	record := offered
	history := store.History()
	carried := overlay.AdditionsOf(last)
	if last != nil && last.Outdated {
		last = nil
	}
	last = overlay.EndTrial(last, now)
	if last != nil {
		_ = history.Begin(overlay.Source(last)) // If the disk is failing, Keep will say so.
	}
	enforcer := NewEnforcer(bridge, store)
	if within > 0 && last == nil {
		if found, err := enforcer.readBridge(ctx); err != nil || found.Survey.Installed {
			return Result{}, 0, cmp.Or(err, errors.New("the bridge is filtered, and its policy is not stored, so there is none to go back to"))
		}
	}
	if within > 0 {
		entries, _ := history.List()
		record = overlay.OnTrial(offered, last, state.NumberInForce(last, entries), now.Add(within))
	}
	request := Request{Record: overlay.Record(record, carried, view, now), BestEffort: record.CoversAllPorts()}
	return enforcer.runOnce(ctx, request, func() error { return history.Add(overlay.Source(offered), last) })
}

// CarryOrder is the transaction for an order, while no daemon runs.
func CarryOrder(ctx context.Context, bridge Switch, place state.Place, order overlay.Order) (*state.Record, error) {
	store, last, view, unlock, err := begin(ctx, bridge, place, "fwctl")
	if err != nil {
		return nil, err
	}
	defer unlock()
	next, err := order.Carry(last, overlay.AdditionsOf(last), store.History(), view, time.Now())
	if err != nil {
		return nil, err
	}
	enforcer := NewEnforcer(bridge, store)
	found, err := enforcer.readBridge(ctx)
	if err != nil {
		return nil, err
	}
	if err := found.OnTheWayBack(); err != nil {
		return nil, err
	}
	if next.Outdated && found.Survey.Installed {
		return nil, errors.New("the policy in force could not be stored, and is lost; apply it again")
	}
	_, _, err = enforcer.runOnce(ctx, Request{Record: next, InForce: last, BestEffort: true}, func() error { return nil })
	return next, err
}

// begin takes the locks, and returns the last record, or nil. Damaged state must not keep a policy out.
func begin(ctx context.Context, bridge Switch, place state.Place, holder string) (
	store *state.Store, last *state.Record, view *ovsdb.View, unlock func(), err error,
) {
	if unlock, err = lockBridge(ctx, bridge, place, holder); err != nil {
		return nil, nil, nil, nil, err
	}
	if view, err = bridge.View(); err != nil {
		unlock()
		return nil, nil, nil, nil, err
	}
	store = place.Store()
	_ = store.Recover() // If the disk is failing, Keep will say so.
	last, _ = store.Load()
	last = cmp.Or(last, store.LoadOutdated())
	return store, last, view, unlock, nil
}

// runOnce enforces, stores and sweeps. It calls committed if the flows are in.
func (e *Enforcer) runOnce(ctx context.Context, request Request, committed func() error) (result Result, cleared int, err error) {
	request.Wait = true
	result = e.Run(ctx, request)

	var keepErr, sweepErr error
	if result.Outcome == Committed {
		keepErr = errors.Join(e.Keep(result.Change), committed())
	}
	if result.SweepDue {
		cleared, sweepErr = Sweep(ctx, e.bridge, result.Change)
	}
	if err := errors.Join(result.LimitErr, keepErr, sweepErr); err != nil {
		return result, cleared, errors.Join(result.Err, fmt.Errorf("the new flows are in, but: %w", err))
	}
	return result, cleared, result.Err
}

// Remove is the transaction that takes ovsfw off the bridge. It returns the number of flows deleted.
func Remove(ctx context.Context, bridge Switch, place state.Place) (deleted int, err error) {
	unlock, err := lockBridge(ctx, bridge, place, "fwctl remove")
	if err != nil {
		return 0, err
	}
	defer unlock()
	store := place.Store()
	last, _ := store.Load() // Damaged state must not keep anyone from leaving.
	if last == nil {
		last = store.LoadOutdated()
	}
	result := NewEnforcer(bridge, store).Run(ctx, Request{InForce: last, Wait: true})
	if result.Outcome != Committed {
		return 0, result.Err
	}
	return len(result.Change.Bundle.Delete), errors.Join(result.Err, result.LimitErr)
}

// StepAside is the transaction that makes room for Neutron's driver, under the last good policy.
func StepAside(ctx context.Context, bridge Switch, place state.Place, forIptables bool) error {
	return withLastPolicy(ctx, bridge, place, "fwctl step-aside", func(store *state.Store, last *state.Record) error {
		request := Request{Record: last, InForce: last, BestEffort: true, Aside: true, ForIptables: forIptables, Wait: true}
		return NewEnforcer(bridge, store).Run(ctx, request).Err
	})
}

// withLastPolicy holds the locks for work that cannot do without the last good policy.
func withLastPolicy(ctx context.Context, bridge Switch, place state.Place, holder string, work func(*state.Store, *state.Record) error) error {
	unlock, err := lockBridge(ctx, bridge, place, holder)
	if err != nil {
		return err
	}
	defer unlock()
	store := place.Store()
	last, err := store.Load()
	if last == nil {
		return cmp.Or(err, state.ErrNoPolicy)
	}
	return work(store, last)
}

// lockBridge takes both of the bridge's locks, and then learns what the last holder has recorded.
func lockBridge(ctx context.Context, bridge Switch, place state.Place, holder string) (unlock func(), err error) {
	unlockState, err := state.Lock(ctx, place.StateLock(), holder)
	if err != nil && !state.IsDiskFault(err) {
		return nil, err
	}
	unlockRun, err := state.Lock(ctx, place.RunLock(), holder)
	unlock = func() {
		unlockRun()
		unlockState()
	}
	if err == nil || state.IsDiskFault(err) {
		err = bridge.CatchUp(ctx)
	}
	if err != nil {
		unlock()
		return nil, err
	}
	return unlock, nil
}
