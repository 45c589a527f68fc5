package firewall

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	"github.com/ovsfw/ovsfw/firewall/bridge"
	"github.com/ovsfw/ovsfw/firewall/bridge/openflow"
	"github.com/ovsfw/ovsfw/firewall/flow"
	"github.com/ovsfw/ovsfw/firewall/pipeline"
	"github.com/ovsfw/ovsfw/firewall/plan"
)

// carryOut takes a change through the steps, whose order is what keeps the promise.
func (e *Enforcer) carryOut(ctx context.Context, request Request, c *plan.Change, encoded func() []byte) Result {
	staged, err := e.stage(request, encoded)
	if err != nil && request.Record.Trial != nil && (request.InForce == nil || request.BeginsTrial) {
		return Result{Err: fmt.Errorf("nothing was changed, because nothing could take the policy back: %w", err)}
	}
	takeBack := func() {}
	if err != nil { // Keep tries again, and reports the failure.
		takeBack = e.store.SetAside(encoded())
	} else if staged {
		takeBack = e.store.Discard
	}
	start := time.Now()
	flags, err := e.clearTheWay(ctx, request, c)
	result := Result{Err: err, Change: c, Ports: flags.found}
	if err == nil {
		result.Outcome, result.Err = e.commit(ctx, c)
	}
	result.Took = time.Since(start)

	if err := e.proveTakeover(ctx); IsTakeoverRefused(err) {
		result.Outcome = Refused
		result.Err = err
	} else if err != nil && result.Outcome != Refused {
		result.Outcome = Unknown
		result.Err = errors.Join(result.Err, err)
		return result
	}
	if result.Outcome == Refused {
		e.restoreFlags(ctx, flags)
		takeBack()
		return result
	}
	if result.Outcome == Unknown && !e.confirm(ctx, c) {
		return result
	}
	if err := e.finish(ctx, request, flags, &result); err != nil {
		// Not wrapped: whatever the switch refuses now, it is no verdict on the policy.
		result.Err = errors.Join(result.Err, fmt.Errorf("the new flows are in, but: %s", err.Error()))
	}
	return result
}

// stage puts the policy on disk before its flows are in, or a restart would undo the change. It reports
// whether it had to.
func (e *Enforcer) stage(request Request, encoded func() []byte) (staged bool, err error) {
	if request.Record == nil || e.store.Holds(request.Record) {
		return false, nil
	}
	return true, e.store.Stage(request.Record, encoded())
}

// floodFlags is where the ports' no-flood flags stand. They cannot be part of a bundle. So they are
// cleared before it and set after it: a flooded packet may come twice for a moment, but is never lost.
type floodFlags struct {
	found map[uint16]openflow.PortState
	// early were changed before the bundle, and remain says that others are still wrong.
	early  map[uint16]openflow.PortState
	remain bool
}

// clearTheWay does what must come before the bundle.
func (e *Enforcer) clearTheWay(ctx context.Context, request Request, c *plan.Change) (flags floodFlags, err error) {
	if c.TakesOver() {
		if err := e.beginTakeover(ctx, c); err != nil {
			return flags, err
		}
	}
	fields := pipeline.PrefixFields
	if request.Record == nil || request.Aside {
		fields = nil
	}
	_ = e.bridge.SetPrefixFields(ctx, c.View, fields) // It changes no verdict, and the next transaction tries again.
	if err := e.claimZones(ctx, c); err != nil {
		return flags, err
	}
	if err := e.addMeters(ctx, c); err != nil {
		return flags, err
	}
	if err := e.adoptConnections(ctx, c); err != nil {
		return flags, err
	}
	if err := e.reserveSuccessorZones(ctx, c); err != nil {
		return flags, err
	}
	if pipeline.DropsAMAC(c.Bundle) {
		// The switch learns from a cached flow's packets only when it next counts them.
		if err := e.bridge.Settle(ctx, c.View); err != nil {
			return flags, err
		}
		if _, err := e.bridge.ForgetMACs(ctx, c.Mislearned()); err != nil {
			return flags, err
		}
	}
	if flags.found, err = e.bridge.Ports(ctx); err != nil {
		return flags, err
	}
	if err := e.handleFragments(ctx, request, c.View, flags.found); err != nil {
		return flags, err
	}
	wrong := c.WrongFlags(flags.found)
	flags.early = maps.Clone(wrong)
	// A port whose flag was lost, or that gets no packets yet, has no floods to lose.
	if !request.restores() && c.Before.Forwards {
		maps.DeleteFunc(flags.early, func(_ uint16, port openflow.PortState) bool { return port.NoFlood })
	}
	failed := e.bridge.SetNoFlood(ctx, flags.early) != nil // A port may have just left.
	flags.remain = failed || len(flags.early) < len(wrong)
	e.settled = e.settled && len(wrong) == 0
	return flags, nil
}

func (e *Enforcer) commit(ctx context.Context, c *plan.Change) (Outcome, error) {
	e.noteForComparison(c.Bundle)
	now, later := c.SplitBundle()
	err := e.bridge.Commit(ctx, now)
	if errors.As(err, new(*bridge.RefusedError)) {
		return Refused, err
	}
	if err == nil && later.Len() > 0 {
		if err = e.bridge.Settle(ctx, c.View); err == nil {
			err = e.bridge.Commit(ctx, later)
		}
	}
	if err != nil {
		e.stale = true
		e.settled = false
		return Unknown, fmt.Errorf("the switch did not confirm the bundle: %w", err)
	}
	e.survey = e.survey.After(c.Flows, c.Bundle, c.Binding.Layout.EntryPriority > 0)
	e.settled = e.settled && c.Bundle.Len() == 0
	return Committed, nil
}

func (e *Enforcer) restoreFlags(ctx context.Context, flags floodFlags) {
	before := map[uint16]openflow.PortState{}
	for number := range flags.early {
		before[number] = flags.found[number]
	}
	_ = e.bridge.SetNoFlood(ctx, before) // The refusal is the error to report.
}

// confirm reports whether a bundle without a reply went in. If it is still on its way, whoever
// reads the flows next will settle it.
func (e *Enforcer) confirm(ctx context.Context, c *plan.Change) bool {
	bridge, err := e.readBridge(ctx)
	return err == nil && flow.Diff(bridge.Survey.Held, c.Flows).Len() == 0
}

// finish does what must come after the bundle.
func (e *Enforcer) finish(ctx context.Context, request Request, flags floodFlags, result *Result) error {
	c := result.Change
	if request.Record == nil {
		if err := e.store.Forget(); err != nil {
			return err
		}
	}
	if pipeline.DropsAMAC(c.Bundle) { // Until the bundle was in, the VM could teach the switch the MAC again.
		_, _ = e.bridge.ForgetMACs(ctx, c.Mislearned()) // The sweep tries again, and reports a failure.
	}
	if err := e.setRemainingFlags(ctx, c, flags); err != nil {
		return err
	}
	if err := e.shutOrReopen(ctx, c, flags.found); err != nil {
		return err
	}
	result.LimitErr = e.limitZones(ctx, c)
	if request.BestEffort { // Any other request has been refused for this.
		result.LimitErr = errors.Join(result.LimitErr, e.checkHelpers(ctx, c))
	}

	result.SweepDue = !e.settled
	result.SettleDue = !e.settled && !c.View.Userspace && !request.Wait
	if result.SweepDue && !result.SettleDue {
		if err := e.bridge.Settle(ctx, c.View); err != nil {
			return err
		}
	}
	e.settled = true
	result.LimitErr = errors.Join(result.LimitErr, e.retireIptables(ctx, c))
	if err := e.bequeathConnections(ctx, c); err != nil {
		return err
	}
	if err := e.releaseZones(ctx, c); err != nil {
		return err
	}
	if err := e.leaveNotes(ctx, request, c); err != nil {
		return err
	}
	if err := e.deleteMeters(ctx, c); err != nil {
		return err
	}
	if err := forgetStaleTCP(ctx, e.bridge, c); err != nil {
		return err
	}
	return e.collectChanges(ctx, c.Bundle)
}

func (e *Enforcer) setRemainingFlags(ctx context.Context, c *plan.Change, flags floodFlags) error {
	if !flags.remain {
		return nil
	}
	ports, err := e.bridge.Ports(ctx)
	if err != nil {
		return err
	}
	return e.bridge.SetNoFlood(ctx, c.WrongFlags(ports))
}
