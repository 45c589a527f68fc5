// Package health proves that each port's packets meet the policy, from table 0 to the output.
//
// That the switch holds our flows is not enough: another owner's can take packets before the
// pipeline, or after it. A trace would miss a flow that takes only a few. So this package follows
// all of a port's packets at once through every foreign flow that they can meet. It is pure.
package health

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/ovsfw/ovsfw/firewall/bridge/openflow"
	"github.com/ovsfw/ovsfw/firewall/plan"
	"github.com/ovsfw/ovsfw/firewall/report"
)

// maxReported keeps status, the log and the metrics small on a bridge that is wrong throughout.
const maxReported = 20

// Check returns what keeps packets from meeting the policy once a change is in. Bypasses come first.
func Check(c *plan.Change, ports map[uint16]openflow.PortState) []report.Interference {
	all := append(checkSettings(c, ports), checkFlows(c)...)
	slices.SortFunc(all, func(a, b report.Interference) int {
		return cmp.Or(cmp.Compare(b.Effect, a.Effect), cmp.Compare(a.Cause, b.Cause))
	})
	return all[:min(len(all), maxReported)]
}

// Grace is how long a finding must last before it counts. Neutron's agent wires a port in steps, between
// which its packets are lost. It never opens a bypass.
func Grace(c *plan.Change, finding report.Interference) time.Duration {
	if c.Binding.BesideAgent && finding.Effect == report.BlackHole {
		return 3 * time.Second
	}
	return 0
}

// A harm is what a flow can do to packets. Of two harms by one flow, the lower is reported.
type harm int

const (
	forwardsEarly harm = iota
	deliversUnfiltered
	notUnderstood
	rewrites
	swallows
	leadsNowhere
	loops
)

var harms = map[harm]struct{ effect, text string }{
	forwardsEarly:      {report.Bypass, "can forward packets before the firewall sees them"},
	deliversUnfiltered: {report.Bypass, "can deliver packets to a port past its rules"},
	notUnderstood:      {report.Bypass, "does what ovsfw cannot follow to packets"},
	rewrites:           {report.BlackHole, "can change packets"},
	swallows:           {report.BlackHole, "can drop or divert packets from or to a filtered port"},
	leadsNowhere:       {report.BlackHole, "can send packets to a table that has no flow for them"},
	loops:              {report.BlackHole, "can send packets round in a loop"},
}

// A finding is a harm by a flow. Without a flow, table 0 itself has none for the packets.
type finding struct {
	rule *rule
	harm harm
}

func checkFlows(c *plan.Change) (all []report.Interference) {
	b := newBridge(c)
	worst := map[*rule]harm{}
	senders := map[*rule]map[string]bool{}
	for _, s := range b.streams() {
		for _, found := range b.follow(s) {
			if senders[found.rule] == nil {
				worst[found.rule] = found.harm
				senders[found.rule] = map[string]bool{}
			}
			worst[found.rule] = min(worst[found.rule], found.harm)
			senders[found.rule][s.sender] = true
		}
	}
	for r, h := range worst {
		from := report.ListSome(3, slices.Sorted(maps.Keys(senders[r])))
		if r == nil {
			all = append(all, report.Interference{Effect: report.BlackHole, Cause: "table=0", Problem: "table 0 has no flow for some packets from " + from})
			continue
		}
		cause := fmt.Sprintf("%.300s", r.Flow)
		whose := "another owner's flow"
		if extension := c.ExtensionOf(r.Flow); extension != "" {
			whose = "a flow of the agent's extension " + extension
		}
		problem := fmt.Sprintf("%s %s (from %s): %s", whose, harms[h].text, from, cause)
		all = append(all, report.Interference{Effect: harms[h].effect, Cause: cause, Problem: problem})
	}
	return all
}
