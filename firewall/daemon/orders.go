package daemon

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/ovsfw/ovsfw/firewall"
	"github.com/ovsfw/ovsfw/firewall/bridge/ovsdb"
	"github.com/ovsfw/ovsfw/firewall/overlay"
	"github.com/ovsfw/ovsfw/firewall/state"
)

// An errand is an order that someone waits for.
type errand struct {
	order overlay.Order
	done  chan error
}

// Carry returns when the switch has confirmed an order, with the record that is in force then.
func (d *Daemon) Carry(ctx context.Context, order overlay.Order) (*state.Record, error) {
	e := &errand{order, make(chan error, 1)}
	d.mu.Lock()
	d.errands = append(d.errands, e)
	d.mu.Unlock()
	d.offered.raise()
	select {
	case err := <-e.done:
		return d.InForce(), err
	case <-ctx.Done():
		d.mu.Lock()
		defer d.mu.Unlock()
		d.errands = slices.DeleteFunc(d.errands, func(other *errand) bool { return other == e })
		return nil, ctx.Err()
	}
}

// takeErrand returns the oldest, or nil. Each gets a round of its own, so that offers come between.
func (d *Daemon) takeErrand() *errand {
	d.mu.Lock()
	defer d.mu.Unlock()
	if len(d.errands) == 0 {
		return nil
	}
	e := d.errands[0]
	if d.errands = d.errands[1:]; len(d.errands) > 0 {
		d.offered.raise()
	}
	return e
}

// turnAway tells all who wait that the switch is out of reach. An offer stays, and an order does not.
func (d *Daemon) turnAway(err error) {
	d.answer(d.pending(), err)
	for e := d.takeErrand(); e != nil; e = d.takeErrand() {
		e.done <- err
	}
}

// runErrand answers an order. It returns only trouble with the switch.
func (l *loop) runErrand(ctx context.Context, e *errand) error {
	inForce := l.InForce()
	var refusals error
	if inForce != nil && len(e.order.Learned) > 0 {
		refusals = l.learner.add(e.order.Learned)
	}
	next, err := e.order.Carry(inForce, l.additions(inForce), l.store.History(), l.view, time.Now())
	if err != nil || next == inForce {
		e.done <- errors.Join(err, refusals)
		return nil
	}
	err = l.replace(ctx, next, inForce)
	e.done <- errors.Join(err, refusals)
	if firewall.IsRefusal(err) || firewall.IsTakeoverRefused(err) {
		return nil
	}
	return err
}

// additions are those of the last record, which may be nil, with all that has been learned since.
func (d *Daemon) additions(last *state.Record) overlay.Additions {
	carried := overlay.AdditionsOf(last)
	carried.LeasesEnd = true
	if learned, following := d.learner.learned(); following {
		carried.Learned = learned
	}
	return carried
}

// amended returns a record with this host's additions as they are now.
func (d *Daemon) amended(record, last *state.Record, view *ovsdb.View) *state.Record {
	return overlay.Record(record, d.additions(last), view, time.Now())
}

// replace enforces a record that the host has made of the one in force. There is no better one to
// keep, so a port that cannot be served is closed.
func (l *loop) replace(ctx context.Context, next, inForce *state.Record) error {
	if next != inForce && l.pending() == nil { // For an offer, the round may be expecting one already.
		defer l.bridge.ExpectCommit(ctx)()
	}
	result, err := l.enforce(ctx, firewall.Request{Record: next, InForce: inForce, BestEffort: true})
	if err == nil {
		l.auditor.audit(result)
	}
	return err
}
