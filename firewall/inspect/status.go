package inspect

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/ovsfw/ovsfw/firewall/bridge"
	"github.com/ovsfw/ovsfw/firewall/bridge/ovsdb"
	"github.com/ovsfw/ovsfw/firewall/control"
	"github.com/ovsfw/ovsfw/firewall/flow"
	"github.com/ovsfw/ovsfw/firewall/health"
	"github.com/ovsfw/ovsfw/firewall/plan"
	"github.com/ovsfw/ovsfw/firewall/report"
	"github.com/ovsfw/ovsfw/firewall/state"
)

// driftGrace is for a daemon that is between taking a change and committing it.
const driftGrace = time.Second

// trialGrace is for the process that takes back a policy which was not confirmed.
const trialGrace = 10 * time.Second

// Status asks the daemon, if there is one, and checks the bridge for itself. What goes wrong on the
// way becomes a problem in the result.
func Status(ctx context.Context, place state.Place) *report.Status {
	for start := time.Now(); ; time.Sleep(200 * time.Millisecond) {
		status, err := control.Status(ctx, place)
		var grace time.Duration
		if err == nil {
			grace, err = checkBridge(ctx, place, status)
		}
		if err != nil {
			status.Problems = append(status.Problems, err.Error())
		}
		if err != nil || time.Since(start) >= grace {
			return report.Conclude(status)
		}
	}
}

// checkBridge adds to a daemon's status, or an empty one. Grace is how long what it found wrong may
// take to pass by itself.
func checkBridge(ctx context.Context, place state.Place, status *report.Status) (grace time.Duration, err error) {
	record, err := control.LastGood(ctx, place)
	if err != nil {
		return 0, err
	}
	b, err := bridge.Open(ctx, place.RunDir, place.Bridge, func() {})
	if err != nil {
		return 0, err
	}
	defer b.Close()
	if record == nil {
		return 0, state.ErrNoPolicy
	}
	in := Inspector{Bridge: b, Place: place}
	found, err := in.read(ctx)
	if err != nil {
		return 0, err
	}
	c, err := found.Prepare(record)
	if err != nil {
		return 0, err
	}
	ports, err := b.Ports(ctx)
	if err != nil {
		return 0, err
	}

	daemonsWarnings := status.Warnings
	c.Describe(status)
	status.Warnings = append(status.Warnings, slices.DeleteFunc(daemonsWarnings, func(w string) bool { return !strings.Contains(w, report.NoAddress) })...)
	status.Flows = len(found.Survey.Held.Flows)
	status.Drift = c.Bundle.Len() + len(c.WrongFlags(ports))
	if status.Daemon == nil {
		status.PolicyAge = time.Since(record.Accepted).Seconds()
		status.Drift -= countEnded(c.Bundle.Add)
		noteNeedOfDaemon(place, record, found, status)
	}
	if err := found.OnTheWayBack(); err != nil && status.Daemon == nil { // For a daemon it is drift, to be mended.
		return 0, err
	}
	exposed := noteExposure(c, ports, status)
	if status.Drift > 0 {
		status.Problems = append(status.Problems, fmt.Sprintf("the bridge has drifted: %d flows or port flags differ from the policy", status.Drift))
	}
	hindered := c.Iptables.Hinder(c.ServedPlugs())
	if hindered {
		status.Problems = append(status.Problems, "iptables can drop what the policy allows, on the Linux bridges of hybrid plugs")
	}
	if (exposed || hindered || status.Drift > 0) && status.Daemon != nil {
		grace = driftGrace
	}
	byDaemon := status.Interference
	status.Interference = health.Check(c, ports)
	for _, finding := range status.Interference {
		if !slices.Contains(byDaemon, finding) {
			grace = max(grace, health.Grace(c, finding))
		}
	}
	return grace, in.addUsage(ctx, c.View, status)
}

// countEnded counts the flows that the switch has rightly deleted by itself.
func countEnded(missing []flow.Flow) (count int) {
	for _, f := range missing {
		if plan.HasEnded(f.Actions, time.Now()) {
			count++
		}
	}
	return count
}

// noteNeedOfDaemon says what is left undone while no daemon runs.
func noteNeedOfDaemon(place state.Place, record *state.Record, found plan.Bridge, status *report.Status) {
	problem := func(text string) { status.Problems = append(status.Problems, text) }
	if found.IsOverdue(time.Now()) {
		problem(`a rule or block has expired, and is still in force; run "fwctl restore"`)
	}
	if record.Trial != nil && record.Trial.Until.Add(trialGrace).Before(time.Now()) {
		problem(`the policy was not confirmed in time, and has not gone back; run "fwctl rollback"`)
	}
	switch {
	case !record.NeedsDaemon():
	case record.Source == state.File:
		problem("no daemon runs, so no port learns an address, and no DNS name gets one; start the service")
	default:
		problem(fmt.Sprintf("no daemon runs, so no change of the policy from %s reaches this host; start the service", record.Source))
	}
	if place.Store().IsOnlyInMemory() {
		problem("the state directory failed: the policy is only in memory, and a reboot would close its ports; make room there")
	}
	if found.View.ControllerParked {
		problem("Neutron's agent is kept off the bridge until the daemon is back")
	}
}

// addUsage adds what the ports and the datapath hold.
func (in Inspector) addUsage(ctx context.Context, view *ovsdb.View, status *report.Status) (err error) {
	if status.KernelDatapath, err = kernelStats(view); err != nil {
		status.Warnings = append(status.Warnings, err.Error())
	}
	if capacity, _ := in.Bridge.Capacity(ctx, view); capacity.Err() != nil {
		status.Problems = append(status.Problems, report.ConntrackFull+": "+capacity.Err().Error())
	}
	err = in.countConnections(ctx, view, status.Ports)
	for _, port := range status.Ports {
		if port.ConntrackLimit > 0 && port.Connections >= int(port.ConntrackLimit) {
			status.Warnings = append(status.Warnings, fmt.Sprintf("port %q is at its limit of %d connections", port.Name, port.ConntrackLimit))
		}
	}
	return err
}

// kernelStats returns nil for a bridge in userspace.
func kernelStats(view *ovsdb.View) (*report.DatapathStats, error) {
	if view.Userspace {
		return nil, nil
	}
	stats, err := bridge.KernelStats()
	if err != nil {
		return nil, err
	}
	return &report.DatapathStats{Hits: stats.Hit, Misses: stats.Missed, Lost: stats.Lost, Flows: stats.Flows}, nil
}

func (in Inspector) countConnections(ctx context.Context, view *ovsdb.View, ports []report.PortStatus) error {
	zones := map[uint16]bool{}
	for _, port := range ports {
		if port.Zone != 0 {
			zones[port.Zone] = true
		}
	}
	counts, err := in.Bridge.CountConnections(ctx, view, zones)
	for i := range ports {
		ports[i].Connections = int(counts[ports[i].Zone])
	}
	return err
}
