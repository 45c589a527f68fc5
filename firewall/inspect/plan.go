package inspect

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/ovsfw/ovsfw/ctmark"
	"github.com/ovsfw/ovsfw/firewall/bridge"
	"github.com/ovsfw/ovsfw/firewall/bridge/ovsdb"
	"github.com/ovsfw/ovsfw/firewall/control"
	"github.com/ovsfw/ovsfw/firewall/health"
	"github.com/ovsfw/ovsfw/firewall/overlay"
	"github.com/ovsfw/ovsfw/firewall/plan"
	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/firewall/policy/diff"
	"github.com/ovsfw/ovsfw/firewall/report"
	"github.com/ovsfw/ovsfw/firewall/state"
	"github.com/ovsfw/ovsfw/firewall/sweep"
)

// Plan changes nothing.
func (in Inspector) Plan(ctx context.Context, p *policy.Policy) (*report.Plan, error) {
	if err := plan.Validate(p); err != nil {
		return nil, err
	}
	found, err := in.read(ctx)
	if err != nil {
		return nil, err
	}
	last, lastErr := control.LastGood(ctx, in.Place)
	if err := plan.RefuseIfCutShort(in.Choices.With(p), last); err != nil {
		return nil, err
	}
	c, err := found.Prepare(in.asOffered(p, last, found.View))
	if err == nil && !c.Record.CoversAllPorts() {
		err = found.Admit(c, nil)
	}
	if err != nil {
		return nil, err
	}
	bundle, err := c.Bundle.MarshalText()
	if err != nil {
		return nil, err
	}
	plan := &report.Plan{Flows: c.Count(), Unfiltered: c.Unfiltered(), Warnings: append(c.Warnings(), c.Binding.Faults...), Bundle: string(bundle)}
	plan.Warnings = append(plan.Warnings, c.Unknowable()...)
	for _, fault := range c.LeftOut() {
		plan.Warnings = append(plan.Warnings, "it would be refused: "+fault)
	}
	if !bridge.PicksUpTCP(found.View) {
		plan.Warnings = append(plan.Warnings, noPickUp+"; "+pickUpMend)
	}
	for _, interference := range health.Check(c, nil) {
		plan.Warnings = append(plan.Warnings, interference.Problem)
	}
	if c.TakesOver() {
		if err := health.VetTakeover(c); err != nil {
			plan.Warnings = append(plan.Warnings, "the takeover would be refused: "+err.Error())
		}
	}
	current := &policy.Policy{}
	if lastErr != nil {
		plan.Warnings = append(plan.Warnings, lastErr.Error())
	} else if last != nil && found.Survey.Installed {
		current = last.Policy
	}
	plan.Changes = diff.Changes(current, c.Record.Policy, diff.ForPlan)
	cut, leftOut, err := in.cutConnections(ctx, found, current, c.Record.Policy)
	plan.Cut = cut
	plan.Warnings = append(plan.Warnings, leftOut...)
	return plan, err
}

// asOffered adds to p what the host would, but for the ports that p leaves out, which are to be shown.
func (in Inspector) asOffered(p *policy.Policy, last *state.Record, view *ovsdb.View) *state.Record {
	carried := overlay.AdditionsOf(last)
	if !in.Choices.IsShared() {
		carried.Last = nil
	}
	return overlay.Record(in.Choices.With(p), carried, view, time.Now())
}

// cutConnections finds the entries in today's zones, and judges them by both policies.
func (in Inspector) cutConnections(ctx context.Context, found plan.Bridge, current, next *policy.Policy) (cut []report.Connection, warnings []string, err error) {
	installed := found.Survey.Installed
	if !installed {
		current = next
	}
	before, err := in.bindTo(found, current)
	if err != nil {
		return nil, nil, err
	}
	after, err := in.bindTo(found, next)
	if err != nil {
		return nil, nil, err
	}
	type seat struct {
		iface string
		vlan  uint16
	}
	successors := map[seat]plan.Port{}
	keptFiltered := map[string]bool{}
	for _, port := range after.Binding.Ports {
		if port.Interface != nil {
			successors[seat{port.Interface.Name, port.ID().VLAN()}] = port
			keptFiltered[port.Interface.Name] = port.State != plan.Unfiltered
		}
	}
	todaysPorts := sweep.ByPolicy(current, before.Binding, found.Survey.Holdings)
	today := sweep.NewJudge(todaysPorts)
	index := policy.NewIndex(next)
	var ports []*sweep.Port
	for _, original := range todaysPorts {
		port := new(*original)
		ports = append(ports, port)
		successor, isKept := successors[seat{port.Interface, port.VLAN}]
		if !isKept && keptFiltered[port.Interface] {
			successor = plan.Port{State: plan.Closed, Reason: "no port names its VLAN"}
		}
		port.Allows = func(_ context.Context, direction policy.Direction, mac policy.MAC, packet policy.Packet) (policy.Verdict, error) {
			if successor.State == "" {
				return policy.Verdict{Allow: true}, nil // Unfiltered from now on.
			}
			if successor.State == plan.Filtered && !slices.ContainsFunc(successor.Policy.HeldSources(), func(a policy.Address) bool { return a.MAC == mac }) {
				return policy.Verdict{Reason: "the port no longer has the MAC " + mac.String()}, nil
			}
			return sweep.Survives(index, successor, direction, packet), nil
		}
	}
	isLive := func(entry ctmark.Entry, _ []sweep.End) bool {
		if entry.Marked() || entry.Ended {
			return false
		}
		if !installed {
			return true
		}
		judgement, _ := today.Decide(ctx, entry, today.Ends(entry)) // A policy's verdict cannot fail.
		return judgement.Verdict != ctmark.Denied
	}
	live, warnings, err := in.judgeConnections(ctx, found.View, ports, isLive)
	return slices.DeleteFunc(live, func(c report.Connection) bool { return c.Verdict != string(ctmark.Denied) }), warnings, err
}

// CanStepAside returns the error that a step aside would end in before it changed anything.
func (in Inspector) CanStepAside(ctx context.Context, forIptables bool) error {
	last, err := control.LastGood(ctx, in.Place)
	if last == nil {
		return cmp.Or(err, state.ErrNoPolicy)
	}
	found, err := in.read(ctx)
	if err == nil {
		_, err = found.StepAside(last, forIptables)
	}
	return err
}
