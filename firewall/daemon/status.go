package daemon

import (
	"log/slog"
	"slices"
	"time"

	"github.com/ovsfw/ovsfw/firewall"
	"github.com/ovsfw/ovsfw/firewall/flow"
	"github.com/ovsfw/ovsfw/firewall/policy"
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
	limitTrouble     trouble = "a limit or a helper is not enforced"
	storeTrouble     trouble = "the state directory failed"
	homeTrouble      trouble = "the state directory takes no new file"
	conntrackTrouble trouble = report.ConntrackFull
	sweepTrouble     trouble = "the sweep failed"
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
func (d *Daemon) publish(result firewall.Result) {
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
	logForgotten(log, d.inForce, c.Record)
	logAdditions(log, d.inForce, c.Record)
	if d.inForce == nil || !c.Record.Accepted.Equal(d.inForce.Accepted) {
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

// logForgotten warns of the ports that a file has lost. A VM that is only restarting looks like one that is retired.
func logForgotten(log *slog.Logger, before, after *state.Record) {
	if before == nil || before.Policy == after.Policy || after.Source != state.File || after.Policy.SpeaksOfUnknownPorts() {
		return
	}
	named := map[policy.MAC]bool{}
	for _, port := range after.Policy.Ports {
		named[port.MAC] = true
	}
	for _, port := range before.Policy.Ports {
		if !port.Unfiltered && !named[port.MAC] {
			log.Warn("the policy no longer names a port; if its VM is plugged again, it is open", "port", port.Label())
		}
	}
}

// logAdditions tells of the blocks and the learned addresses that have come or gone, and of a rollback.
func logAdditions(log *slog.Logger, before, after *state.Record) {
	if before == nil || before == after {
		return
	}
	if after.RolledBackFrom != "" && (before.RolledBackFrom == "" || before.Restored != after.Restored) {
		log.Warn("rolled back", "policy", after.Restored)
	}
	if before.RolledBackFrom != "" && after.RolledBackFrom == "" {
		log.Warn("the rollback has ended, and the source's policy is in force")
	}
	for _, way := range []struct {
		have, lack       *policy.Policy
		blocked, learned string
	}{{before.Policy, after.Policy, "unblocked", "forgot"}, {after.Policy, before.Policy, "blocked", "learned"}} {
		known := map[policy.Address]bool{}
		for _, block := range way.lack.Blocks {
			known[policy.Address{Prefix: block.Prefix}] = true
		}
		for _, block := range way.have.Blocks {
			if !known[policy.Address{Prefix: block.Prefix}] {
				log.Info(way.blocked, "address", policy.FormatPrefix(block.Prefix))
			}
		}
		if after.IsShared() { // Every host would tell of every VM.
			continue
		}
		for _, l := range way.lack.Learned {
			known[policy.Address{Prefix: policy.HostPrefix(l.Address), MAC: l.MAC}] = true
		}
		for _, l := range way.have.Learned {
			if !known[policy.Address{Prefix: policy.HostPrefix(l.Address), MAC: l.MAC}] {
				log.Info(way.learned, "address", l.Address, "mac", l.MAC, "by", l.By)
			}
		}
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
