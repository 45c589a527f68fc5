package enforce

import (
	"context"
	"errors"
	"time"

	"github.com/ovsfw/ovsfw/firewall/internal/amend"
	"github.com/ovsfw/ovsfw/firewall/internal/state"
)

// Restore is the transaction that gives a bridge its last good policy again while no daemon runs.
// Like a daemon that starts, it closes a port that cannot be served rather than leave the bridge bare.
// A policy on trial goes back at once: after a reboot, nobody is left to see to that.
func Restore(ctx context.Context, bridge Switch, place state.Place) error {
	return withLastPolicy(ctx, bridge, place, "fwctl restore", func(store *state.Store, last *state.Record) error {
		view, err := bridge.View()
		if err != nil {
			return err
		}
		record := last
		if last.Trial != nil {
			record = amend.EndTrial(last, last.Trial.Until)
		}
		record = amend.Record(record, amend.AdditionsOf(last), view, time.Now())
		result := New(bridge, store).Run(ctx, Request{Record: record, InForce: record, BestEffort: true, Wait: true})
		if result.Outcome != Committed {
			return result.Err
		}
		return errors.Join(result.Err, store.Keep(record))
	})
}
