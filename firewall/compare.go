package firewall

import (
	"context"
	"maps"
	"slices"

	"github.com/ovsfw/ovsfw/firewall/flow"
	"github.com/ovsfw/ovsfw/firewall/plan"
)

// Reading the flows of a long list takes seconds, and no change should wait for that. So the periodic comparison of a large
// bridge runs beside the transactions. It only finds out whether the switch has what the enforcer believes. If it has not,
// the next transaction reads the flows again, as it always does on a small bridge.

// manyFlows take about a tenth of a second to read.
const manyFlows = 10_000

func (e *Enforcer) isLarge() bool { return e.survey != nil && e.survey.Held.Len() >= manyFlows }

// A Comparison is how the switch has differed from what the enforcer believed when that began.
type Comparison struct {
	// differing may have been changed by our own bundles meanwhile.
	differing []flow.Key
	// isInDoubt is set if other owners' flows differ, or nothing could be read.
	isInDoubt bool
}

// WantsComparison reports whether one is due at once, after a large bundle. Otherwise [Enforcer.Observe] reads the flows.
func (e *Enforcer) WantsComparison() bool { return e.unsure }

// BeginComparison returns where its result will arrive. It is nil if [Enforcer.Distrust] will do as well.
func (e *Enforcer) BeginComparison(ctx context.Context) <-chan Comparison {
	believed := e.survey
	if e.stale || !e.isLarge() {
		return nil
	}
	e.unsure = false
	e.changedSince = map[flow.Key]bool{}
	result := make(chan Comparison, 1)
	go func() {
		dump, err := e.bridge.FlowsInPieces(ctx)
		comparison := compare(believed, plan.NewSurvey(dump))
		comparison.isInDoubt = comparison.isInDoubt || err != nil
		result <- comparison
	}()
	return result
}

func compare(believed, found *plan.Survey) (c Comparison) {
	c.differing = flow.Diff(found.Held, believed.Held).Keys()
	for _, key := range slices.Concat(slices.Collect(maps.Keys(believed.Timed)), slices.Collect(maps.Keys(found.Timed))) {
		if believed.Timed[key] != found.Timed[key] {
			c.differing = append(c.differing, key)
		}
	}
	foreign := func(s *plan.Survey) flow.Set { return flow.NewSet(s.Foreign, s.AgentCookie) }
	c.isInDoubt = found.AgentCookie != believed.AgentCookie || flow.Diff(foreign(found), foreign(believed)).Len() > 0
	return c
}

// EndComparison is [Enforcer.Distrust], but keeps its trust in the flows if the comparison bears that out.
func (e *Enforcer) EndComparison(c Comparison) {
	byOthers := slices.DeleteFunc(c.differing, func(key flow.Key) bool { return e.changedSince[key] })
	isAmiss := e.stale || c.isInDoubt || len(byOthers) > 0
	e.Distrust()
	e.stale = isAmiss
	e.changedSince = nil
}

func (e *Enforcer) noteForComparison(bundle flow.Bundle) {
	if e.changedSince != nil {
		for _, key := range bundle.Keys() {
			e.changedSince[key] = true
		}
	}
}
