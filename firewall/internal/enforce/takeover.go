package enforce

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/ovsfw/ovsfw/firewall/internal/change"
	"github.com/ovsfw/ovsfw/firewall/internal/takeover"
)

type commitFunc func(context.Context, *change.Change) (Outcome, error)

// chooseCommit returns [Enforcer.commit], unless the change is a takeover. That it refuses if it would
// do harm, or has done so on these same flows: each further try would interrupt traffic again.
func (e *Enforcer) chooseCommit(ctx context.Context, c *change.Change) (commitFunc, error) {
	if !c.TakesOver() {
		return e.commit, nil
	}
	if err := cmp.Or(e.undone, takeover.Vet(c)); err != nil {
		return nil, err
	}
	probes := takeover.NewProbes(c)
	before, err := e.bridge.Reach(ctx, probes.Packets)
	return func(ctx context.Context, c *change.Change) (Outcome, error) {
		return e.takeOver(ctx, c, probes, before)
	}, err
}

// takeOver is [Enforcer.commit] for a bundle that replaces Neutron's driver. It has the switch prove
// that traffic goes on, and otherwise puts the old flows back.
func (e *Enforcer) takeOver(ctx context.Context, c *change.Change, probes *takeover.Probes, before []map[string]bool) (Outcome, error) {
	if outcome, err := e.commit(ctx, c); outcome != Committed {
		return outcome, err
	}
	ctx = context.WithoutCancel(ctx) // A daemon that is told to stop must not leave the host cut off.
	after, err := e.bridge.Reach(ctx, probes.Packets)
	if err == nil {
		err = probes.Compare(before, after)
	}
	if err == nil {
		return Committed, nil
	}
	e.stale, e.settled = true, false
	if undoErr := e.bridge.Commit(ctx, c.Undo()); undoErr != nil {
		return Unknown, fmt.Errorf("the takeover failed its check (%.300s), and could not be undone: %s", err.Error(), undoErr.Error())
	}
	if IsTakeoverRefused(err) {
		e.undone = err
	}
	_, changesErr := e.bridge.Changes(ctx) // They are our own two bundles.
	return Refused, errors.Join(err, changesErr, e.bridge.Settle(ctx, c.View))
}

// IsTakeoverRefused reports whether err says that Neutron's driver stays in charge.
func IsTakeoverRefused(err error) bool { return errors.As(err, new(*takeover.Error)) }
