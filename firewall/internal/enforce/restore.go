package enforce

import (
	"cmp"
	"context"

	"github.com/ovsfw/ovsfw/firewall/internal/state"
)

// Restore is the transaction that gives a bridge its last good policy again while no daemon runs.
// Like a daemon that starts, it closes a port that cannot be served rather than leave the bridge bare.
func Restore(ctx context.Context, bridge Switch, place state.Place) error {
	unlock, err := lock(ctx, bridge, place, "fwctl restore")
	if err != nil {
		return err
	}
	defer unlock()
	store := place.Store()
	last, err := store.Load()
	if last == nil {
		return cmp.Or(err, state.ErrNoPolicy)
	}
	return New(bridge, store).Run(ctx, Request{Record: last, InForce: last, BestEffort: true, Wait: true}).Err
}
