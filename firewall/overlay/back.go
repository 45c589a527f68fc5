package overlay

import (
	"time"

	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/firewall/policy/diff"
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
	return goBack(record, record.Trial.Until)
}

func goBack(onTrial *state.Record, at time.Time) *state.Record {
	back := *onTrial.Trial.Back
	if !back.IsShared() { // A fleet's hosts will be given the lists that were published with it.
		back.Policy = back.Policy.WithVeryListsOf(onTrial.Policy)
	}
	back.Accepted = at.UTC()
	if back.RolledBackFrom == "" {
		back.Restored = 0
	}
	return &back
}

// Succeed returns what a daemon makes of an offer, after a last record that may be nil. A source that means the
// same as before does not end a rollback, though its lists are taken. An edit during a trial is on trial too.
func Succeed(offered, last *state.Record, history state.History, now time.Time) *state.Record {
	if offered.IsShared() {
		return onFleetsTrial(offered, last)
	}
	last = EndTrial(last, now)
	if last == nil || last.Outdated || offered.Source != state.File {
		return offered
	}
	isTheDraft := last.Draft && diff.Same(offered.Policy.WithoutExpired(now), bare(last.Policy).WithoutExpired(now))
	if last.RolledBackFrom != "" && !isTheDraft {
		if digest, holds := stillReplaced(offered.Policy, last, history, now); holds {
			next := *offered
			next.Policy = last.Policy.WithListsOf(offered.Policy)
			next.RolledBackFrom = digest
			next.Restored = last.Restored
			if last.Draft {
				keepDraft(&next, last, offered.Policy)
			}
			return &next
		}
	}
	if last.Trial != nil && !diff.Same(offered.Policy, last.Trial.Back.Policy) {
		return OnTrial(offered, last, 0, last.Trial.Until)
	}
	return offered
}

// keepDraft is for an offer that changes only lists. The draft may have copies of its own, which stay as they are.
func keepDraft(next, last *state.Record, offered *policy.Policy) {
	next.Policy = last.Policy.WithVeryListsOf(offered)
	next.Draft = true
	next.DraftAfter = last.DraftAfter
	if last.Trial != nil {
		back := *last.Trial.Back
		back.Policy = back.Policy.WithVeryListsOf(offered)
		next.Trial = &state.Trial{Until: last.Trial.Until, Back: &back}
	}
}

// onFleetsTrial stores the policy before beside one that must be confirmed, so that the host can go back without etcd.
// What comes back has the fleet's present blocks and addresses.
func onFleetsTrial(offered, last *state.Record) *state.Record {
	var before policy.Policy
	switch {
	case offered.Policy == nil || offered.Policy.ConfirmBy.IsZero():
		return offered
	case offered.Policy.Fallback != nil:
		before = *offered.Policy.Fallback
	case last != nil && last.Trial != nil: // The daemon has restarted, and has not reached etcd since.
		before = *last.Trial.Back.Policy
	case last != nil: // And the trial has ended meanwhile.
		before = *bare(last.Policy)
	default:
		return offered
	}
	before.Serial = offered.Policy.Serial
	before.ConfirmBy = time.Time{}
	before.Fallback = nil
	before.Learned = offered.Policy.Learned
	before.Blocks = offered.Policy.Blocks
	before.BlocksSerial = offered.Policy.BlocksSerial
	next := *offered
	next.Trial = &state.Trial{Until: offered.Policy.ConfirmBy, Back: offered.With(&before)}
	return &next
}

// stillReplaced reports whether an offer means the same as the policy that a rollback has replaced, and returns
// the digest by which to know that from now on.
func stillReplaced(offered *policy.Policy, rolledBack *state.Record, history state.History, now time.Time) (digest string, holds bool) {
	digest = state.Digest(offered)
	if digest == rolledBack.RolledBackFrom {
		return digest, true
	}
	replaced := history.Find(rolledBack.RolledBackFrom)
	if replaced == nil {
		return digest, false
	}
	if state.Digest(replaced) == digest {
		return rolledBack.RolledBackFrom, true
	}
	meansTheSame := func(p *policy.Policy) bool { return diff.SameOnTheWire(p.WithListsOf(offered), offered, now) }
	// Where only a log or a description was rolled back, no harm comes of taking the next edit.
	return digest, meansTheSame(replaced) && !meansTheSame(Source(rolledBack).Policy)
}
