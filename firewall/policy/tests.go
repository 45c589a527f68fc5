package policy

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"
)

// ErrVacuous says that a test passes whatever the rules are.
var ErrVacuous = errors.New("neither end is a port of the policy, so no rule is tested")

// Run returns nil if the policy passes a test, with every port enforcing. Where several ports have an equal
// claim to an address, it must pass for each. A denial must hold for every port that could send from the address.
func (a *Asker) Run(test Test) error {
	_, err := a.runAt(test, time.Time{})
	return err
}

// FailsFrom returns when a test that passes now will begin to fail, because a rule expires, or zero.
func (a *Asker) FailsFrom(test Test) time.Time {
	for at := (time.Time{}); ; {
		nextExpiry, err := a.runAt(test, at)
		if err != nil {
			return at
		}
		if nextExpiry.IsZero() {
			return time.Time{}
		}
		at = nextExpiry
	}
}

// runAt also returns when the first of the rules that decided it expires, or zero.
func (a *Asker) runAt(test Test, at time.Time) (nextExpiry time.Time, err error) {
	found, from, to, err := a.resolve(test)
	if err != nil {
		return nextExpiry, err
	}
	asker := &Asker{policy: found.policy, index: found.index.At(at)}
	senders, lesserSenders := holdersOf(asker.policy, test.From, from)
	receivers, _ := holdersOf(asker.policy, test.To, to)
	if test.Expect == Allow {
		lesserSenders = nil
	}
	for i, sender := range slices.Concat(senders, lesserSenders) {
		for _, receiver := range apartFrom(sender, receivers) {
			answer := asker.between(sender, receiver, test)
			nextExpiry = earlier(nextExpiry, answer.nextExpiry())
			if got, _ := answer.Outcome(true); i >= len(senders) && got != Allow { // For it, any denial will do.
				continue
			}
			if err := answer.meets(test); err != nil {
				return nextExpiry, err
			}
		}
	}
	return nextExpiry, nil
}

func (a *Answer) nextExpiry() (next time.Time) {
	for _, side := range append([]*Side{a.Sender, a.Receiver}, a.Listeners...) {
		if side != nil {
			next = earlier(next, NextExpiryOf(side.Verdict))
		}
	}
	return next
}

func (a *Answer) meets(test Test) error {
	got, side := a.Outcome(true)
	switch {
	case side == nil && got == test.Expect:
		return ErrVacuous
	case side == nil:
		return fmt.Errorf("expected %s, but neither end is a port of the policy, so nothing filters %s", test.Expect, a.Packet)
	case got != test.Expect:
		return fmt.Errorf("expected %s, got %s from %s to %s (%s) at port %s: %s",
			test.Expect, got, a.From.label(), a.To.label(), a.Packet, side.Port.Label(), side.Verdict.Reason)
	}
	return nil
}

func (e Endpoint) label() string {
	if e.Port != nil {
		return e.Port.Label()
	}
	return cmp.Or(e.Name, e.Address.String())
}
