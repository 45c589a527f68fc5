package daemon

import (
	"context"
	"errors"
	"time"

	"github.com/ovsfw/ovsfw/firewall"
	"github.com/ovsfw/ovsfw/firewall/bridge/ovsdb"
	"github.com/ovsfw/ovsfw/firewall/overlay"
	"github.com/ovsfw/ovsfw/firewall/state"
)

// Carry returns when the switch has confirmed an order, with the record that is in force then.
func (d *Daemon) Carry(ctx context.Context, order overlay.Order) (*state.Record, error) {
	if err := order.Validate(); err != nil {
		return nil, err
	}
	pending := d.inbox.addOrder(order)
	select {
	case err := <-pending.done:
		return d.InForce(), err
	case <-ctx.Done():
		d.inbox.cancelOrder(pending)
		return nil, ctx.Err()
	}
}

// carryOut answers an order. It returns only trouble with the switch.
func (l *loop) carryOut(ctx context.Context, pending *pendingOrder) error {
	inForce := l.InForce()
	var refusals error
	if inForce != nil {
		refusals = errors.Join(l.learner.carryOut(pending.order), l.courier.adopt(pending.order.Resolved))
	}
	next, err := pending.order.Carry(inForce, l.additions(inForce), l.store.History(), l.view, time.Now())
	if err != nil || next == inForce {
		pending.done <- errors.Join(err, refusals)
		return nil
	}
	isTrial := pending.order.Try != nil
	err = l.change(ctx, firewall.Request{Record: next, InForce: inForce, BestEffort: !isTrial, BeginsTrial: isTrial})
	pending.done <- errors.Join(err, refusals)
	if state.IsDiskFault(err) || firewall.IsRefusal(err) || firewall.IsTakeoverRefused(err) {
		return nil
	}
	return err
}

// additions are those of the last record, which may be nil, with all that has been learned since.
func (d *Daemon) additions(last *state.Record) overlay.Additions {
	carried := overlay.AdditionsOf(last)
	carried.LeasesEnd = true
	carried.Resolved = d.courier.resolved()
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
	return l.change(ctx, firewall.Request{Record: next, InForce: inForce, BestEffort: true})
}

// change enforces a record that no source has offered.
func (l *loop) change(ctx context.Context, request firewall.Request) error {
	if request.Record != request.InForce && l.inbox.pending() == nil { // For an offer, the round may be expecting one already.
		defer l.bridge.ExpectCommit(ctx)()
	}
	result, err := l.enforce(ctx, request)
	if err == nil {
		l.auditor.audit(result)
	}
	return err
}
