package firewall

import (
	"context"

	"github.com/ovsfw/ovsfw/ctmark"
	"github.com/ovsfw/ovsfw/firewall/plan"
	"github.com/ovsfw/ovsfw/firewall/sweep"
)

// Sweep follows a change that has settled. It drops wrongly learned MACs, and clears the marks of
// the connections that are allowed now. It is safe to run beside the next transaction.
func Sweep(ctx context.Context, datapath Datapath, c *plan.Change) (cleared int, err error) {
	forgot, err := datapath.ForgetMACs(ctx, c.Mislearned())
	if forgot && err == nil {
		err = datapath.Settle(ctx, c.View)
	}
	if err != nil {
		return 0, err
	}
	if crowded, err := datapath.IsCrowded(ctx, c.View); crowded || err != nil {
		return 0, err // Each allowed connection's next packet clears its mark.
	}
	j := sweep.NewJudge(sweep.ByPolicy(c.Record.Policy, c.Binding, plan.Holdings{Installed: true}))
	results, err := datapath.SweepMarks(ctx, c.View, ctmark.Sweep{
		Zones: j.Zones(),
		Judge: func(ctx context.Context, entry ctmark.Entry) (ctmark.Judgement, bool, error) {
			judgement, err := j.Decide(ctx, entry, j.Ends(entry))
			return judgement, judgement.Verdict == ctmark.Allowed, err
		},
	})
	for _, result := range results {
		if result.Action == ctmark.Cleared {
			cleared++
		}
	}
	return cleared, err
}

// DrainedZones finds the ports whose connections in an inherited zone have all ended, and returns
// their own zones. Their packets need no longer be looked up there.
func DrainedZones(ctx context.Context, datapath Datapath, c *plan.Change) (map[uint16]bool, error) {
	inherited := map[uint16]bool{}
	drained := map[uint16]bool{}
	for _, f := range c.Binding.Layout.Filtered {
		if f.InheritedZone != 0 {
			inherited[f.InheritedZone] = true
			drained[f.OwnZone] = true
		}
	}
	if len(inherited) == 0 {
		return nil, nil
	}
	if crowded, err := datapath.IsCrowded(ctx, c.View); crowded || err != nil {
		return nil, err
	}
	err := datapath.WalkConnections(ctx, c.View, ctmark.Filter{Zones: inherited}, func(e ctmark.Entry) {
		for _, f := range c.Binding.Layout.Filtered {
			if f.InheritedZone == e.Zone && drained[f.OwnZone] && (f.Port.Owns(e.Source) || f.Port.Owns(e.Destination)) {
				delete(drained, f.OwnZone)
			}
		}
	})
	if err != nil {
		return nil, err
	}
	return drained, nil
}
