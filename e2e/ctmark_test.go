package e2e

import (
	"context"
	"testing"

	"github.com/ti-mo/conntrack"

	"github.com/ovsfw/ovsfw/ctmark"
	"github.com/ovsfw/ovsfw/e2e/internal/lab"
	"github.com/ovsfw/ovsfw/firewall/policy"
)

func TestKernelEntriesThatChangeUnderASweepAreLeftAlone(t *testing.T) {
	t.Parallel()
	flow := func(port uint16) conntrack.Flow {
		return conntrack.NewFlow(policy.UDP, 0, ip("10.0.0.1"), ip("10.0.0.2"), 9, port, 60, 0x11)
	}
	turned := conntrack.NewFlow(policy.UDP, 0, ip("10.0.0.2"), ip("10.0.0.1"), 3, 9, 60, 0x11)
	var results []ctmark.Result
	var after []conntrack.Flow
	lab.Must(t, lab.NewNamespace(t).Do(func() error {
		table, err := conntrack.Dial(nil)
		if err != nil {
			return err
		}
		defer table.Close()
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
