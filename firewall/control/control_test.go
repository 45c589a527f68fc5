package control

import (
	"context"
	"errors"
	"testing"

	"github.com/ovsfw/ovsfw/firewall/overlay"
	"github.com/ovsfw/ovsfw/firewall/plan"
	"github.com/ovsfw/ovsfw/firewall/report"
	"github.com/ovsfw/ovsfw/firewall/state"
	"github.com/ovsfw/ovsfw/fixtures/policytest"
	"github.com/ovsfw/ovsfw/fixtures/want"
)

type fakeDaemon struct {
	record *state.Record
	err    error
	order  overlay.Order
}

func (d *fakeDaemon) Status() *report.Status       { return &report.Status{Flows: 7} }
func (d *fakeDaemon) InForce() *state.Record       { return d.record }
func (d *fakeDaemon) Reload(context.Context) error { return d.err }

func (d *fakeDaemon) Carry(_ context.Context, order overlay.Order) (*state.Record, error) {
	d.order = order
	return d.record, d.err
}

func TestAnswersKeepTheirKindAcrossTheSocket(t *testing.T) {
	ctx, place := t.Context(), state.Place{Bridge: "br-int", StateDir: t.TempDir(), RunDir: t.TempDir()}
	_, err := Carry(ctx, place, overlay.Order{})
	want.Equal(t, "without a daemon", []bool{errors.Is(err, ErrNoDaemon), IsRunning(ctx, place)}, []bool{true, false})

	d := &fakeDaemon{record: &state.Record{LastZone: 1, Policy: policytest.TwoVMs(53), RolledBackFrom: "x", Standing: state.Standing{Restored: 4}}}
	defer want.Got(Serve(place.SpareSocket(), d))(t)()
	want.Equal(t, "flows", want.Got(Status(ctx, place))(t).Flows, 7)
	want.Equal(t, "the record", want.Got(LastGood(ctx, place))(t).Encode(), d.record.Encode())
	want.Equal(t, "restored", want.Got(Carry(ctx, place, overlay.Order{Rollback: new(4)}))(t), 4)
	want.Equal(t, "the order", d.order, overlay.Order{Rollback: new(4)})
	want.Equal(t, "a rollback holds", want.Got(Reload(ctx, place))(t), true)

	for _, d.err = range []error{&plan.PolicyError{Faults: []string{"one", "two"}}, state.ErrNoPolicy} {
		_, err = Reload(ctx, place)
		want.Equal(t, "the error", err, d.err)
	}
	_, err = post(ctx, place, routeOrder, map[string]bool{"from_a_later_release": true})
	want.Fails(t, err, "unknown field")
}
