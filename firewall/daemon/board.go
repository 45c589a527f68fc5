package daemon

import (
	"log/slog"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/ovsfw/ovsfw/firewall"
	"github.com/ovsfw/ovsfw/firewall/bridge/ovsdb"
	"github.com/ovsfw/ovsfw/firewall/flow"
	"github.com/ovsfw/ovsfw/firewall/overlay"
	"github.com/ovsfw/ovsfw/firewall/plan"
	"github.com/ovsfw/ovsfw/firewall/report"
	"github.com/ovsfw/ovsfw/firewall/state"
)

// A trouble is a part of the daemon that can be failing.
type trouble string

const (
	sourceTrouble    trouble = "the source failed, and the last good policy stands"
	policyTrouble    trouble = "the new policy was refused, and the last good one stands"
	amendTrouble     trouble = "a change of addresses, ports or expiry is not enforced"
	historyTrouble   trouble = "a rollback would not find the policy"
	takeoverTrouble  trouble = "the bridge was not taken over"
	switchTrouble    trouble = "the bridge is out of reach"
	driftTrouble     trouble = "the bridge has drifted, and is being read"
	limitTrouble     trouble = "the policy is not enforced in full"
	storeTrouble     trouble = "the state directory failed"
	stateDirTrouble  trouble = "the state directory takes no new file"
	conntrackTrouble trouble = report.ConntrackFull
	sweepTrouble     trouble = "the sweep failed"
)

// stuckAfter is how long one round of the loop may take before the daemon counts as unhealthy.
const stuckAfter = 15 * time.Second

// A board is what the loop has to show: the policy in force, and how the daemon is doing. Any goroutine may read it.
type board struct {
	bridge string
	log    *slog.Logger
	// portsChanged tells a source that portIDs has.
	portsChanged wakeup

	mu sync.Mutex
	// source is the last offer that was committed, and inForce is that with the host's additions.
	source  *state.Record
	inForce *state.Record
	// latest is the last change that was committed.
	latest *plan.Change
	// confirmed is when the source last said that its policy is the one in force.
	confirmed       time.Time
	portIDs         []string
	lacksController bool
	interference    []report.Interference
	troubles        map[trouble]string
	counts          report.DaemonStatus
	// busySince is zero between rounds.
	busySince time.Time
	// settling is set while the sweeper waits for the datapath's cache.
	settling bool
}

func newBoard(bridge string, log *slog.Logger) *board {
	return &board{
		bridge: bridge, log: log, portsChanged: newWakeup(), troubles: map[trouble]string{},
		counts: report.DaemonStatus{PID: os.Getpid(), Started: time.Now().UTC()},
	}
}

// startFrom takes the stored record for the one in force.
func (b *board) startFrom(record *state.Record) {
	b.inForce = record
	b.source = overlay.Source(record)
	b.confirmed = record.Accepted
}

func (b *board) confirmPolicy() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.confirmed = time.Now()
}

// InForce returns the policy that is enforced, or nil.
func (b *board) InForce() *state.Record {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.inForce
}

// Offered returns the policy that is enforced as its source gave it, or nil.
func (b *board) Offered() *state.Record {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.source
}

func (b *board) setOffered(record *state.Record) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.source = record
}

// PortIDs returns the iface-ids on the bridge, sorted, or nil until the bridge has been seen.
func (b *board) PortIDs() []string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.portIDs
}

// PortsChanged signals to one receiver that PortIDs has changed.
func (b *board) PortsChanged() <-chan struct{} { return b.portsChanged }

// HasItsController reports whether the bridge's controller, such as Neutron's agent, is connected, if it has one.
func (b *board) HasItsController() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return !b.lacksController
}

func (b *board) setView(view *ovsdb.View) {
	ids := view.PortIDs()
	b.mu.Lock()
	defer b.mu.Unlock()
	b.lacksController = view.LacksController
	if b.portIDs == nil || !slices.Equal(ids, b.portIDs) {
		b.portIDs = ids
		b.portsChanged.raise()
	}
}

func (b *board) lastCommitted() *plan.Change {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.latest
}

func (b *board) status() *report.Status {
	b.mu.Lock()
	defer b.mu.Unlock()
	status := report.NewStatus(b.bridge)
	counts := b.counts
	status.Daemon = &counts
	status.Interference = append(status.Interference, b.interference...)
	counts.Settled = b.latest != nil && b.busySince.IsZero() && !b.settling && b.troubles[switchTrouble] == ""
	if b.latest != nil {
		b.latest.Describe(status)
	} else {
		status.Problems = append(status.Problems, state.ErrNoPolicy.Error())
	}
	if !b.confirmed.IsZero() {
		status.PolicyAge = time.Since(b.confirmed).Seconds()
	}
	for _, text := range b.troubles {
		status.Problems = append(status.Problems, text)
	}
	if !b.busySince.IsZero() && time.Since(b.busySince) > stuckAfter {
		status.Problems = append(status.Problems, "the daemon is waiting for the switch")
	}
	return report.Conclude(status)
}

// note records that a part is failing or, with nil, working. Only changes are logged.
func (b *board) note(part trouble, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	before := b.troubles[part]
	if err == nil {
		delete(b.troubles, part)
		if before != "" {
			b.log.Info("recovered", "from", string(part))
		}
		return
	}
	text := string(part) + ": " + err.Error()
	b.troubles[part] = text
	b.counts.LastError = text
	b.counts.Failures++
	if text != before {
		b.log.Error(string(part), "error", err)
	}
}

func (b *board) beginRound() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.busySince = time.Now()
}

func (b *board) endRound() {
	b.mu.Lock()
	b.busySince = time.Time{}
	b.mu.Unlock()
}

func (b *board) setSettling(settling bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.settling = settling
}

// publish makes a committed change the one that status shows, and logs what is new about it.
func (b *board) publish(result firewall.Result) {
	c := result.Change
	log := b.log
	b.mu.Lock()
	defer b.mu.Unlock()
	known := map[string]bool{}
	if b.latest != nil {
		for _, text := range append(b.latest.Warnings(), b.latest.Binding.Faults...) {
			known[text] = true
		}
	}
	for _, text := range append(c.Warnings(), c.Binding.Faults...) {
		if !known[text] {
			log.Warn(text)
		}
	}
	for _, name := range c.Unfiltered() {
		log.Warn("a port is no longer filtered", "interface", name)
	}
	b.noteStaleLists(c)
	logForgotten(log, b.inForce, c.Record)
	logAdditions(log, b.inForce, c.Record)
	if b.inForce == nil || !c.Record.Accepted.Equal(b.inForce.Accepted) {
		b.confirmed = c.Record.Accepted
	}
	b.inForce = c.Record
	b.latest = c
	if size := c.Count(); c.Bundle.Len() > 0 {
		b.counts.Commits++
		b.counts.CommitTime += result.Took.Seconds()
		b.counts.FlowsChanged += uint64(c.Bundle.Len())
		log.Info("committed", "added", size.Added, "deleted", size.Deleted, "flows", size.Total, "took", result.Took)
	}
}

// noteStaleLists logs each when it fails, and when it is read again. The caller holds the lock.
func (b *board) noteStaleLists(c *plan.Change) {
	var before []string
	if b.latest != nil {
		before = b.latest.StaleLists()
	}
	now := c.StaleLists()
	for _, problem := range now {
		if !slices.Contains(before, problem) {
			b.counts.LastError = problem
			b.counts.Failures++
			b.log.Error("a list failed", "error", problem)
		}
	}
	if len(before) > 0 && len(now) == 0 {
		b.log.Info("recovered", "from", "a list failed")
	}
}

// noteDrift compares the flows that the switch holds with those that were last committed.
func (b *board) noteDrift(held flow.Set) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.latest == nil {
		return
	}
	if drift := flow.Diff(held, b.latest.Flows); drift.Len() > 0 {
		b.counts.DriftRepairs++
		b.log.Warn("the bridge has drifted; repairing", "missing_or_changed", len(drift.Add), "planted", len(drift.Delete))
	}
}

// setInterference logs each cause when it comes, and when it goes.
func (b *board) setInterference(now []report.Interference) {
	b.mu.Lock()
	defer b.mu.Unlock()
	has := func(list []report.Interference, cause string) bool {
		return slices.ContainsFunc(list, func(i report.Interference) bool { return i.Cause == cause })
	}
	for _, i := range now {
		if !has(b.interference, i.Cause) {
			b.counts.LastError = i.Problem
			b.log.Error("packets do not meet the policy", "effect", i.Effect, "error", i.Problem)
		}
	}
	for _, i := range b.interference {
		if !has(now, i.Cause) {
			b.log.Info("recovered", "from", i.Cause)
		}
	}
	b.interference = now
}

func (b *board) countCleared(cleared int) {
	if cleared == 0 {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.counts.MarksCleared += uint64(cleared)
	b.log.Info("swept", "marks_cleared", cleared)
}
