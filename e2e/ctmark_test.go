package e2e

import (
	"context"
	"errors"
	"testing"

	"github.com/ti-mo/conntrack"

	"github.com/ovsfw/ovsfw/ctmark"
	"github.com/ovsfw/ovsfw/e2e/lab"
	"github.com/ovsfw/ovsfw/firewall/policy"
)

func TestKernelEntriesThatChangeUnderASweepAreLeftAlone(t *testing.T) {
	t.Parallel()
	flow := func(port uint16) conntrack.Flow {
		return conntrack.NewFlow(policy.UDP, 0, ip("10.0.0.1"), ip("10.0.0.2"), 9, port, 60, 0x11)
	}
	turned := conntrack.NewFlow(policy.UDP, 0, ip("10.0.0.2"), ip("10.0.0.1"), 3, 9, 60, 0x11)
	var results []*ctmark.Result
	var after []conntrack.Flow
	namespace := lab.NewNamespace(t)
	table := namespace.KernelConntrack()
	lab.Must(t, namespace.Do(func() (err error) {
		try := func(errs ...error) {
			for _, err := range errs {
				if err != nil {
					t.Error(err)
				}
			}
		}
		try(table.Create(flow(1)), table.Create(flow(2)), table.Create(flow(3)))
		results, err = ctmark.Sweep{Judge: func(_ context.Context, e ctmark.Entry) (ctmark.Judgement, bool, error) {
			if e.DestinationPort == 3 {
				try(table.Delete(flow(2)), table.Delete(flow(3)), table.Create(turned))
			}
			return ctmark.Judgement{Verdict: ctmark.Allowed}, true, nil
		}}.Run(t.Context(), ctmark.Kernel())
		try(err)
		after, err = table.Dump(nil)
		return err
	}))
	if len(results) != 3 || results[0].Action != ctmark.Cleared || results[1].Action != ctmark.Gone || results[2].Action != ctmark.Gone || len(after) != 2 {
		t.Fatalf("%+v leave %+v", results, after)
	}
	for _, entry := range after {
		equal(t, "mark", entry.Mark, map[uint16]uint32{1: 0x10, 9: 0x11}[entry.TupleOrig.Proto.DestinationPort])
	}
}

func TestKernelSweepOfManyEntries(t *testing.T) {
	t.Parallel()
	const count = 3000
	flow := func(n uint16) conntrack.Flow {
		f := conntrack.NewFlow(policy.UDP, 0, ip("10.0.0.1"), ip("10.0.0.2"), n, 53, 600, 0x11)
		if n%2 == 1 {
			f = conntrack.NewFlow(policy.TCP, 0, ip("fd00::1"), ip("fd00::2"), n, 22, 600, 0x11)
		}
		f.Zone = n / 1000
		return f
	}
	actionOf := func(n uint16) ctmark.Action { return []ctmark.Action{ctmark.Cleared, ctmark.Kept, ctmark.Gone}[n%3] }
	namespace := lab.NewNamespace(t)
	table := namespace.KernelConntrack()
	lab.Must(t, namespace.Do(func() (err error) {
		for n := range uint16(count) {
			if err := table.Create(flow(n)); err != nil {
				return err
			}
		}
		broken := errors.New("broken")
		_, err = ctmark.Sweep{Prepare: func(context.Context, []ctmark.Entry) error { return broken }}.Run(t.Context(), ctmark.Kernel())
		equal(t, "the error of a sweep that cannot judge", err, broken)

		results, err := ctmark.Sweep{Judge: func(_ context.Context, e ctmark.Entry) (ctmark.Judgement, bool, error) {
			switch actionOf(e.SourcePort) {
			case ctmark.Kept:
				return ctmark.Judgement{Verdict: ctmark.Denied}, true, nil
			case ctmark.Gone:
				return ctmark.Judgement{Verdict: ctmark.Allowed}, true, table.Delete(flow(e.SourcePort))
			}
			return ctmark.Judgement{Verdict: ctmark.Allowed}, true, nil
		}}.Run(t.Context(), ctmark.Kernel())
		equal(t, "results", len(results), count)
		for i, r := range results {
			want := flow(r.SourcePort)
			if r.Action != actionOf(r.SourcePort) || r.Zone != uint16(i/1000) || r.Zone != want.Zone || r.Protocol != want.TupleOrig.Proto.Protocol ||
				r.Destination != want.TupleOrig.IP.DestinationAddress || r.DestinationPort != want.TupleOrig.Proto.DestinationPort {
				t.Errorf("result %d is %+v", i, r)
			}
		}
		after, dumpErr := table.Dump(nil)
		equal(t, "entries left", len(after), 2*count/3)
		for _, entry := range after {
			equal(t, "mark", entry.Mark, map[ctmark.Action]uint32{ctmark.Cleared: 0x10, ctmark.Kept: 0x11}[actionOf(entry.TupleOrig.Proto.SourcePort)])
		}
		return errors.Join(err, dumpErr)
	}))
}
