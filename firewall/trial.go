package firewall

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/ovsfw/ovsfw/firewall/control"
	"github.com/ovsfw/ovsfw/firewall/overlay"
	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/firewall/policy/diff"
	"github.com/ovsfw/ovsfw/firewall/report"
	"github.com/ovsfw/ovsfw/firewall/state"
)

// Rollback enforces the [Revision] with a number, or with 0 the one before. That holds until the source
// changes, or until [Host.Apply].
func Rollback(ctx context.Context, config Config, number int) (report.Ordered, error) {
	return carry(ctx, config, overlay.Order{Rollback: &number})
}

const shownChanges = 4

// tryUnderDaemon hands a policy to the daemon for a trial.
func (h *Host) tryUnderDaemon(ctx context.Context, p *policy.Policy, within time.Duration) (*report.Applied, error) {
	planned, err := h.Plan(ctx, p)
	if err != nil {
		return nil, err
	}
	if _, err := control.Carry(ctx, h.Place, overlay.Order{Try: p, TryUntil: time.Now().Add(within)}); err != nil {
		return nil, err
	}
	status, err := control.Status(ctx, h.Place)
	warnings := append(status.Warnings, status.Problems...)
	if record, _ := control.LastGood(ctx, h.Place); record != nil && record.Trial != nil && record.Trial.Back.Restored != 0 {
		var undone []string
		for _, change := range diff.Changes(record.Trial.Back.Policy, p, diff.ForPlan) {
			undone = append(undone, fmt.Sprintf("%q", change.Action+" "+change.Kind+" "+change.Name+": "+change.Detail))
		}
		warnings = append(warnings, fmt.Sprintf("what would come back is policy %d of the history, which undoes only: %s",
			record.Trial.Back.Restored, cmp.Or(report.ListSome(shownChanges, undone), "nothing")))
	}
	return &report.Applied{Flows: planned.Flows, Ports: status.Ports, Warnings: warnings}, err
}

// Confirm keeps the policy that is on trial.
func Confirm(ctx context.Context, config Config) (report.Ordered, error) {
	return carry(ctx, config, overlay.Order{Confirm: true})
}

// trialPoll is how often [AwaitConfirmation] looks whether it is still needed.
const trialPoll = 2 * time.Second

// AwaitConfirmation returns when no policy is on trial. If the time runs out, it takes the policy back,
// and tries for an hour while the switch is away.
func AwaitConfirmation(ctx context.Context, config Config) error {
	if err := config.Validate(); err != nil {
		return err
	}
	look := func() (left time.Duration, err error) {
		record, err := control.LastGood(ctx, config.Place())
		if err != nil || record == nil || record.Trial == nil {
			return 0, err
		}
		if left := time.Until(record.Trial.Until); left > 0 {
			return left, nil
		}
		if _, err = carry(ctx, config, overlay.Order{}); errors.Is(err, state.ErrNoPolicy) { // It was removed meanwhile.
			err = nil
		}
		return 0, err
	}
	for {
		left, err := backoff.Retry(ctx, look, backoff.WithBackOff(backoff.NewConstantBackOff(time.Second)), backoff.WithMaxElapsedTime(time.Hour))
		if err != nil || left == 0 {
			return err
		}
		select {
		case <-time.After(min(left, trialPoll)):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
