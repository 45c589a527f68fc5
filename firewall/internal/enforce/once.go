package enforce

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/ovsfw/ovsfw/firewall/internal/state"
)

// Apply is the transaction for a command that runs once. It takes the locks, and when it returns
// without an error the policy is enforced, stored and swept.
func Apply(ctx context.Context, bridge Switch, place state.Place, record *state.Record) (result Result, cleared int, err error) {
	unlock, err := lock(ctx, bridge, place, "fwctl apply")
	if err != nil {
		return Result{}, 0, err
	}
	defer unlock()
	store := place.Store()
	_ = store.Recover() // If the disk is failing, Keep will say so.
	result = New(bridge, store).Run(ctx, Request{Record: record, BestEffort: record.CoversAllPorts(), Wait: true})

	var keepErr, sweepErr error
	if result.Outcome == Committed {
		keepErr = store.Keep(record)
	}
	if result.SweepDue {
		cleared, sweepErr = Sweep(ctx, bridge, result.Change)
	}
	if err := errors.Join(result.LimitErr, keepErr, sweepErr); err != nil {
		return result, cleared, errors.Join(result.Err, fmt.Errorf("the new flows are in, but: %w", err))
	}
	return result, cleared, result.Err
}

// Remove is the transaction that takes ovsfw off the bridge. It returns the number of flows deleted.
func Remove(ctx context.Context, bridge Switch, place state.Place) (deleted int, err error) {
	unlock, err := lock(ctx, bridge, place, "fwctl remove")
	if err != nil {
		return 0, err
	}
	defer unlock()
	store := place.Store()
	last, _ := store.Load() // Damaged state must not keep anyone from leaving.
	if last == nil {
		last = store.LoadOutdated()
	}
	result := New(bridge, store).Run(ctx, Request{InForce: last, Wait: true})
	if result.Outcome != Committed {
		return 0, result.Err
	}
	return len(result.Change.Bundle.Delete), errors.Join(result.Err, result.LimitErr)
}

// StepAside is the transaction that makes room for Neutron's driver, under the last good policy.
func StepAside(ctx context.Context, bridge Switch, place state.Place) error {
	unlock, err := lock(ctx, bridge, place, "fwctl step-aside")
	if err != nil {
		return err
	}
	defer unlock()
	store := place.Store()
	last, err := store.Load()
	if last == nil {
		return cmp.Or(err, state.ErrNoPolicy)
	}
	return New(bridge, store).Run(ctx, Request{Record: last, InForce: last, BestEffort: true, Aside: true, Wait: true}).Err
}

// lock takes both of the bridge's locks, and then learns what the last holder has recorded.
func lock(ctx context.Context, bridge Switch, place state.Place, holder string) (unlock func(), err error) {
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
