package daemon

import (
	"slices"
	"time"

	"github.com/ovsfw/ovsfw/firewall/internal/enforce"
	"github.com/ovsfw/ovsfw/firewall/internal/flow"
	"github.com/ovsfw/ovsfw/firewall/internal/report"
	"github.com/ovsfw/ovsfw/firewall/internal/state"
)

// A trouble is a part of the daemon that can be failing.
type trouble string

const (
	sourceTrouble   trouble = "the source failed, and the last good policy stands"
	policyTrouble   trouble = "the new policy was refused, and the last good one stands"
	takeoverTrouble trouble = "the bridge was not taken over"
	switchTrouble   trouble = "the bridge is out of reach"
	limitTrouble    trouble = "a limit is not enforced"
	storeTrouble    trouble = "the state directory failed"
	homeTrouble     trouble = "the state directory takes no new file"
	sweepTrouble    trouble = "the sweep failed"
)

// stuckAfter is how long one round of the loop may take before the daemon counts as unhealthy.
const stuckAfter = 15 * time.Second

// Status is the daemon's own view. It costs the switch nothing, and so counts no connections.
func (d *Daemon) Status() *report.Status {
	d.mu.Lock()
	defer d.mu.Unlock()
	status, counts := report.NewStatus(d.config.Place.Bridge), d.counts
	status.Daemon, status.Interference = &counts, append(status.Interference, d.interference...)
	counts.Settled = d.latest != nil && d.busySince.IsZero() && !d.settling && d.troubles[switchTrouble] == ""
	if d.latest != nil {
		d.latest.Describe(status)
	} else {
		status.Problems = append(status.Problems, state.ErrNoPolicy.Error())
	}
	if !d.confirmed.IsZero() {
		status.PolicyAge = time.Since(d.confirmed).Seconds()
	}
	for _, text := range d.troubles {
		status.Problems = append(status.Problems, text)
	}
	if !d.busySince.IsZero() && time.Since(d.busySince) > stuckAfter {
		status.Problems = append(status.Problems, "the daemon is waiting for the switch")
	}
	return report.Conclude(status)
}

// note records that a part is failing or, with nil, working. Only changes are logged.
func (d *Daemon) note(part trouble, err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	before := d.troubles[part]
	if err == nil {
		delete(d.troubles, part)
		if before != "" {
			d.config.Log.Info("recovered", "from", string(part))
		}
		return
	}
	text := string(part) + ": " + err.Error()
	d.troubles[part], d.counts.LastError = text, text
	d.counts.Failures++
	if text != before {
		d.config.Log.Error(string(part), "error", err)
	}
}

func (d *Daemon) beginRound() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.busySince = time.Now()
}

func (d *Daemon) endRound() {
	d.mu.Lock()
	d.busySince = time.Time{}
	d.mu.Unlock()
	d.config.Alive()
}

func (d *Daemon) setSettling(settling bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.settling = settling
}

// publish makes a committed change the one that status shows, and logs what is new about it.
func (d *Daemon) publish(result enforce.Result) {
	c, log := result.Change, d.config.Log
	d.mu.Lock()
	defer d.mu.Unlock()
	known := map[string]bool{}
	if d.latest != nil {
		for _, text := range append(d.latest.Warnings(), d.latest.Binding.Faults...) {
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
	if c.Record != d.inForce {
		d.confirmed = c.Record.Accepted
	}
	d.inForce, d.latest = c.Record, c
	if size := c.Count(); c.Bundle.Len() > 0 {
		d.counts.Commits++
		d.counts.CommitTime += result.Took.Seconds()
		d.counts.FlowsChanged += uint64(c.Bundle.Len())
		log.Info("committed", "added", size.Added, "deleted", size.Deleted, "flows", size.Total, "took", result.Took)
	}
}

// noteDrift compares the flows that the switch holds with those that were last committed.
func (d *Daemon) noteDrift(held flow.Set) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.latest == nil {
		return
	}
	if drift := flow.Diff(held, d.latest.Flows); drift.Len() > 0 {
		d.counts.DriftRepairs++
		d.config.Log.Warn("the bridge has drifted; repairing", "missing_or_changed", len(drift.Add), "planted", len(drift.Delete))
	}
}

// setInterference logs each cause when it comes, and when it goes.
func (d *Daemon) setInterference(now []report.Interference) {
	d.mu.Lock()
	defer d.mu.Unlock()
	has := func(list []report.Interference, cause string) bool {
		return slices.ContainsFunc(list, func(i report.Interference) bool { return i.Cause == cause })
	}
	for _, i := range now {
		if !has(d.interference, i.Cause) {
			d.counts.LastError = i.Problem
			d.config.Log.Error("packets do not meet the policy", "effect", i.Effect, "error", i.Problem)
		}
	}
	for _, i := range d.interference {
		if !has(now, i.Cause) {
			d.config.Log.Info("recovered", "from", i.Cause)
		}
	}
	d.interference = now
}

func (d *Daemon) countCleared(cleared int) {
	if cleared == 0 {
		return
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.counts.MarksCleared += uint64(cleared)
	d.config.Log.Info("swept", "marks_cleared", cleared)
}
