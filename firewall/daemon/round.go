package daemon

import (
	"context"
	"errors"
	"time"

	"github.com/ovsfw/ovsfw/firewall"
	"github.com/ovsfw/ovsfw/firewall/bridge/ovsdb"
	"github.com/ovsfw/ovsfw/firewall/overlay"
	"github.com/ovsfw/ovsfw/firewall/plan"
	"github.com/ovsfw/ovsfw/firewall/state"
)

// round derives everything from the whole state, never from the event that woke it.
func (l *loop) round(ctx context.Context) error {
	order := l.inbox.takeOrder()
	err := l.reconcile(ctx, order != nil)
	switch {
	case order == nil:
		return err
	case err != nil:
		order.done <- err
		return err
	}
	return l.carryOut(ctx, order)
}

// reconcile brings the bridge to the newest policy that it takes. Ordered says that an order is to follow.
func (l *loop) reconcile(ctx context.Context, ordered bool) error {
	offered := l.inbox.pending()
	if offered != nil || ordered {
		if offered != nil && offered != l.declined.offer && l.view != nil {
			defer l.bridge.ExpectCommit(ctx)()
		}
		if err := l.bridge.CatchUp(ctx); err != nil { // Whoever offers a port has seen it in OVSDB, and so must we.
			return err
		}
	}
	seen, changed, err := l.observe(ctx)
	if err != nil {
		return err
	}
	if offered != nil && l.isWorthATry(offered, seen, changed) {
		switch err := l.accept(ctx, offered, seen); {
		case firewall.IsTakeoverRefused(err):
			l.declineTakeover(offered, err)
			return nil
		case firewall.IsRefusal(err):
			l.note(policyTrouble, err)
			l.decline(offered, err)
			changed = true // The try may have claimed zones, and changed flags for a moment.
		default:
			return err
		}
	}
	if changed || !l.stalled {
		if done, err := l.updateAdditions(ctx, seen.View); done {
			return err
		}
	}
	if !changed && !l.sweeper.hasDrained() {
		return nil
	}
	return l.restore(ctx, seen)
}

func (l *loop) decline(offered *offer, refusal error) {
	l.declined = declinedOffer{offered, refusal}
	l.inbox.answer(offered, refusal)
}

func (l *loop) declineTakeover(offered *offer, refusal error) {
	// The agent asks again by itself. If it has gone back to Neutron's driver, nobody would update this policy.
	if offered.record.Source == state.Driver {
		l.inbox.withdraw(offered)
	}
	l.decline(offered, refusal)
}

// updateAdditions enforces what has been learned, plugged or ended since the last commit. Done is false if there
// is nothing, or the switch refuses it, and the policy in force may then still need restoring.
func (l *loop) updateAdditions(ctx context.Context, view *ovsdb.View) (done bool, err error) {
	inForce := l.InForce()
	if inForce == nil {
		return false, nil
	}
	next := l.amended(inForce, inForce, view)
	if next != inForce {
		err = l.replace(ctx, next, inForce)
	}
	l.stalled = firewall.IsRefusal(err) || firewall.IsTakeoverRefused(err)
	if next != inForce && !l.stalled {
		return true, err
	}
	l.note(amendTrouble, err)
	return false, nil
}

func (l *loop) isWorthATry(offered *offer, seen firewall.Observation, changed bool) bool {
	switch {
	case offered != l.declined.offer:
		return true
	case errors.As(l.declined.refusal, new(*plan.PolicyError)):
		return changed
	}
	// The switch refused it. That try claimed zones, so a new view alone may be our own doing.
	return seen.Reread
}

// observe reports whether anything about the bridge is new since the last round.
func (l *loop) observe(ctx context.Context) (seen firewall.Observation, changed bool, err error) {
	start := time.Now()
	if seen, err = l.enforcer.Observe(ctx); err != nil {
		return seen, false, err
	}
	if seen.Reread {
		l.noteDrift(seen.Survey.Held)
		l.pace.noteRead(start)
	}
	changed = seen.Reread || seen.PortsChanged || seen.View != l.view || l.resyncing
	if seen.View != l.view {
		l.view = seen.View
		l.setView(seen.View)
	}
	return seen, changed, nil
}

// accept enforces an offer in place of the policy in force.
func (l *loop) accept(ctx context.Context, offered *offer, seen firewall.Observation) error {
	inForce := l.InForce()
	if err := plan.RefuseIfCutShort(offered.record, inForce); err != nil {
		return err
	}
	// With no older policy, closing a port is better than leaving every port unfiltered.
	nothingToKeep := inForce == nil && !seen.Survey.Installed || inForce != nil && inForce.Outdated
	record := overlay.Succeed(offered.record, inForce, l.store.History(), time.Now())
	last := inForce
	if last == nil {
		last = l.store.LoadOutdated()
	}
	result, err := l.enforce(ctx, firewall.Request{
		Record: l.amended(record, last, seen.View), InForce: inForce,
		BestEffort: nothingToKeep || offered.record.CoversAllPorts() || record.RolledBackFrom != "",
	})
	if result.Outcome != firewall.Committed {
		return err
	}
	l.note(policyTrouble, nil)
	l.setOffered(offered.record)
	l.unrecorded = &succession{overlay.Source(offered.record), overlay.EndTrial(inForce, time.Now())}
	l.recordHistory()
	if err == nil {
		l.inbox.answer(offered, nil)
		l.auditor.audit(result)
	}
	return err
}

// restore brings the bridge, as it is now, to the policy in force.
func (l *loop) restore(ctx context.Context, seen firewall.Observation) error {
	record := l.InForce()
	if record == nil && !seen.Survey.Installed {
		record = l.store.LoadOutdated() // It closes its ports, which beats a bare bridge.
	}
	if record == nil {
		return nil
	}
	err := l.replace(ctx, record, record)
	if firewall.IsTakeoverRefused(err) { // It has been noted, and is no trouble with the switch.
		return nil
	}
	return err
}

// enforce runs one transaction, and sees to what follows from its result.
func (l *loop) enforce(ctx context.Context, request firewall.Request) (firewall.Result, error) {
	request.Drained = l.sweeper.takeDrained()
	request.Wait = l.courier.awaitsCommit()
	result := l.enforcer.Run(ctx, request)
	if result.Outcome == firewall.Committed {
		l.courier.follow(result.Change)
		l.learner.follow(result.Change)
		l.publish(result)
		if request.Record != request.InForce {
			l.stalled = false
			l.note(amendTrouble, nil)
		}
		l.note(takeoverTrouble, nil)
	} else if firewall.IsTakeoverRefused(result.Err) {
		l.note(takeoverTrouble, result.Err)
	}
	if result.Err != nil {
		return result, result.Err
	}
	l.note(limitTrouble, result.LimitErr)
	l.sweeper.follow(result, l.resyncing)
	l.resyncing = false
	if l.config.EndRestoreWait && result.Change.View.RestoreWait && !result.Change.View.HeldByPackage {
		return result, l.bridge.EndRestoreWait(ctx)
	}
	return result, nil
}

// keepState makes the policy in force durable. It also mends a file that could not be written, or
// that has been damaged since.
func (l *loop) keepState() {
	if latest := l.lastCommitted(); latest != nil {
		l.note(storeTrouble, l.enforcer.Keep(latest))
	} else if record := l.InForce(); record != nil {
		l.note(storeTrouble, l.store.Keep(record))
	}
	l.recordHistory()
}

// A succession is a source's policy that has come into force, after another or none.
type succession struct{ source, before *state.Record }

// recordHistory tries again in each round, until the disk takes it.
func (l *loop) recordHistory() {
	if l.unrecorded == nil {
		return
	}
	err := l.store.History().Add(l.unrecorded.source, l.unrecorded.before)
	l.note(historyTrouble, err)
	if err == nil {
		l.unrecorded = nil
	}
}
