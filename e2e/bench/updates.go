package main

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/ovsfw/ovsfw/e2e/lab"
	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/fixtures/policytest"
)

// The operations, in the order of the tables' columns.
const (
	cold = iota
	addRule
	addMember
	addPort
	operations
)

// A change has been made to the workload already. The cold install is the zero value.
type change struct {
	operation int
	group     string
	rule      policy.Rule
	member    policytest.Member
}

// A peer makes a change on its switch, and returns how long that took.
type peer func(change) time.Duration

type result struct {
	flows string
	times [operations]sample
}

// measure makes several runs, each on a new switch: a cold install, and then rounds of edits.
func measure(t *lab.Program, workload string, runs, rounds int, start func(*lab.Switch, *policytest.Workload) peer) (r result) {
	for range runs {
		t.Scope(func() {
			s, w := lab.NewSwitch(t), policytest.NewWorkload(workload)
			apply := start(s, w)
			do := func(c change) {
				time.Sleep(400 * time.Millisecond) // Work that trails the last change is not this one's.
				if took := apply(c); took > 0 {
					r.times[c.operation].add(took)
				}
			}
			plug(s, w.Members...)
			do(change{})
			r.flows = flowCount(s)
			for range rounds {
				group, rule := w.AddRule()
				do(change{operation: addRule, group: group, rule: rule})
				do(change{operation: addMember, member: w.AddMember(false)})
				port := w.AddMember(true)
				plug(s, port)
				do(change{operation: addPort, member: port})
			}
		})
	}
	return r
}

// neutron takes the better of the driver's two settings for each operation. Edits under the
// default setting are left out where its cold install is several times slower.
func neutron(t *lab.Program, workload string) result {
	best := measure(t, workload, 1, 3, stockPeer("--per-port"))
	other := measure(t, workload, 1, 0, stockPeer())
	if other.times[cold].median() < 3*best.times[cold].median() {
		other = measure(t, workload, 1, 3, stockPeer())
	}
	for i, times := range other.times {
		if len(times) > 0 && times.median() < best.times[i].median() {
			best.times[i] = times
		}
	}
	return best
}

func updates(t *lab.Program) {
	var ratios [][]any
	header("Workload", "Peer", "Flows", "Cold, ms", "Add rule, ms", "Add member, ms", "Add port, ms")
	for workload := range strings.SplitSeq(*workloads, ",") {
		show := func(name string, r result) result {
			row(workload, name, r.flows, r.times[cold], r.times[addRule], r.times[addMember], r.times[addPort])
			return r
		}
		compare := func(name string, slower, faster result) {
			cells := []any{workload, name}
			for i := range operations {
				cells = append(cells, figure(slower.times[i].median()/faster.times[i].median()))
			}
			ratios = append(ratios, cells)
		}
		ours := show("ovsfw", measure(t, workload, 3, 5, socketPeer))
		show("ovsfw, from a file", measure(t, workload, 3, 5, filePeer))
		compare("ovsfw / floor", ours, show("floor", measure(t, workload, 3, 5, floorPeer)))
		// On ranges Neutron would need about 800,000 flows.
		wanted := func(name string) bool {
			return slices.Contains(strings.Split(*peers, ","), name) && workload != "ranges"
		}
		if wanted("OVN") {
			compare("OVN / ovsfw", show("OVN", measure(t, workload, 3, 3, ovnPeer)), ours)
		}
		if wanted("Neutron") {
			compare("Neutron / ovsfw", show("Neutron", neutron(t, workload)), ours)
		}
	}
	fmt.Println()
	header("Workload", "Ratio of medians", "Cold", "Add rule", "Add member", "Add port")
	for _, cells := range ratios {
		row(cells...)
	}
}
