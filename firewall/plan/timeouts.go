package plan

import (
	"math"
	"time"

	"github.com/ovsfw/ovsfw/firewall/flow"
	"github.com/ovsfw/ovsfw/firewall/pipeline"
)

// The switch ends a rule or a block by itself, so that needs no daemon. It is given a moment more than the
// daemon, to which a flow that vanishes would look like damage. A time-out can be 18 hours at most, so a
// flow that ends later gets it from a later transaction.
const (
	timeoutMargin  = time.Second
	longestTimeout = math.MaxUint16 * time.Second
)

// SetTimeouts gives the flows that end soon their time-outs, and adds those to the bundle that lack one.
func (c *Change) SetTimeouts(now time.Time) {
	if c.Record.Policy.NextExpiryOfRules().IsZero() {
		return
	}
	timeout := func(actions flow.Actions) uint16 {
		left := actions.End().Sub(now) + timeoutMargin
		if actions.End().IsZero() || left >= longestTimeout {
			return 0
		}
		return uint16(max(math.Ceil(left.Seconds()), 1))
	}
	added := map[flow.Key]bool{}
	for i := range c.Bundle.Add {
		f := &c.Bundle.Add[i]
		f.Timeout = timeout(f.Actions)
		added[f.Key] = true
	}
	for key, actions := range c.Flows.All(pipeline.ExpiringTables...) {
		if seconds := timeout(actions); seconds > 0 && !added[key] && !c.Before.Timed[key] {
			c.Bundle.Add = append(c.Bundle.Add, flow.Flow{Key: key, Cookie: c.Flows.Cookie, Actions: actions, Timeout: seconds})
		}
	}
}

// HasEnded reports whether a flow's time is over.
func HasEnded(actions flow.Actions, now time.Time) bool {
	return !actions.End().IsZero() && !actions.End().After(now)
}

// IsOverdue reports whether the bridge holds a flow that should have ended by itself.
func (b Bridge) IsOverdue(now time.Time) bool {
	const lateness = timeoutMargin + 3*time.Second
	for _, actions := range b.Survey.Held.All(pipeline.ExpiringTables...) {
		if HasEnded(actions, now.Add(-lateness)) {
			return true
		}
	}
	return false
}
