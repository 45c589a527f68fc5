package firewall

import (
	"context"
	"errors"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/ovsfw/ovsfw/firewall/control"
	"github.com/ovsfw/ovsfw/firewall/enforce"
	"github.com/ovsfw/ovsfw/firewall/inspect"
	"github.com/ovsfw/ovsfw/firewall/overlay"
	"github.com/ovsfw/ovsfw/firewall/policy"
)

// Revision is one of the last policies that a file has given.
type Revision inspect.Revision

// History returns the last policies, the newest first.
func History(ctx context.Context, config Config) ([]Revision, error) {
	if err := config.check(); err != nil {
		return nil, err
	}
	revisions, err := inspect.History(ctx, config.place())
	return each(revisions, func(r inspect.Revision) Revision { return Revision(r) }), err
}

// Rollback enforces the [Revision] with a number, or with 0 the one before. That holds until the source
// changes, or until [Host.Apply].
func Rollback(ctx context.Context, config Config, number int) (Ordered, error) {
	return carry(ctx, config, overlay.Order{Rollback: &number})
}

// ApplyOnTrial is [Host.Apply] for a policy that gives way to the one before it, unless [Confirm] comes in
// time. A daemon sees to that, and so does [AwaitConfirmation]. With the time 0 there is no trial.
func (h *Host) ApplyOnTrial(ctx context.Context, p *policy.Policy, within time.Duration) (*Applied, error) {
	return asApplied(enforce.ApplyOnTrial(ctx, h.bridge, h.config.place(), h.config.choices().With(p), within))
}

// Confirm keeps the policy that is on trial.
func Confirm(ctx context.Context, config Config) (Ordered, error) {
	return carry(ctx, config, overlay.Order{Confirm: true})
}

// trialPoll is how often [AwaitConfirmation] looks whether it is still needed.
const trialPoll = 2 * time.Second

// AwaitConfirmation returns when no policy is on trial. If the time runs out, it takes the policy back,
// and tries for an hour while the switch is away.
func AwaitConfirmation(ctx context.Context, config Config) error {
	if err := config.check(); err != nil {
		return err
	}
	look := func() (left time.Duration, err error) {
		record, err := control.LastGood(ctx, config.place())
		if err != nil || record == nil || record.Trial == nil {
			return 0, err
		}
		if left := time.Until(record.Trial.Until); left > 0 {
			return left, nil
		}
		if _, err = carry(ctx, config, overlay.Order{}); errors.Is(err, ErrNoPolicy) { // It was removed meanwhile.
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
