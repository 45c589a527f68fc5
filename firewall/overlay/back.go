package overlay

import (
	"time"

	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/firewall/state"
)

// OnTrial returns an offered record that gives way to the last one at a time, unless it is confirmed.
// Without a last one, it gives way to a policy that filters nothing. Number is the last one's in the history.
func OnTrial(offered, last *state.Record, number int, until time.Time) *state.Record {
	var back state.Record
	switch {
	case last == nil:
		back = *offered.With(&policy.Policy{Settings: policy.Settings{OpensUnknownPorts: true}})
		back.CloseNewPorts = false
	case last.Trial != nil: // What was never confirmed is nothing to go back to.
		back = *last.Trial.Back
	default:
		back = *Source(last)
		back.Restored = number
	}
	back.RolledBackFrom = state.Digest(offered.Policy)
	next := *offered
	next.Trial = &state.Trial{Until: until.UTC(), Back: &back}
	return &next
}

// EndTrial returns the record that a trial has ended in, without additions, or else the record itself.
func EndTrial(record *state.Record, now time.Time) *state.Record {
	if record == nil || record.Trial == nil || record.Trial.Until.After(now) {
		return record
	}
	back := *record.Trial.Back
	back.Accepted = record.Trial.Until
	return &back
}

// Succeed returns what a daemon makes of an offer, after a last record that may be nil. A source that
// only says the same again ends neither a rollback nor a trial.
func Succeed(offered, last *state.Record, now time.Time) *state.Record {
	last = EndTrial(last, now)
	if last == nil || last.Outdated || last.RolledBackFrom == "" && last.Trial == nil || offered.Source != state.File {
		return offered
	}
	next, digest := *offered, state.Digest(offered.Policy)
	switch {
	case last.RolledBackFrom == digest:
		next.Policy, next.RolledBackFrom, next.Restored = last.Policy, digest, last.Restored
	case last.Trial != nil && last.Trial.Back.RolledBackFrom == digest:
		next.Trial = last.Trial
	}
	return &next
}
