package firewall

import (
	"context"
	"errors"
	"maps"
	"sync"
	"time"

	"github.com/ovsfw/ovsfw/firewall/bridge"
	"github.com/ovsfw/ovsfw/firewall/bridge/openflow"
	"github.com/ovsfw/ovsfw/firewall/bridge/ovsdb"
	"github.com/ovsfw/ovsfw/firewall/plan"
	"github.com/ovsfw/ovsfw/firewall/state"
)

// Request says what a transaction is to bring about.
type Request struct {
	// Record is the policy to enforce. Without one, ovsfw is taken off the bridge.
	Record *state.Record
	// InForce is the policy that the bridge had before, or nil. It is Record itself when only the
	// bridge has changed.
	InForce *state.Record
	// BestEffort closes the ports that cannot be served, where otherwise the request is refused. It
	// is for when there is no better policy to keep.
	BestEffort bool
	// BeginsTrial refuses a record that cannot be stored, as a request without InForce does if it is on trial.
	BeginsTrial bool
	// Aside enforces Record from tables that Neutron's driver does not use.
	Aside bool
	// ForIptables refuses that unless Neutron's iptables driver could filter every VM.
	ForIptables bool
	// Wait settles the kernel's cache too, which is slow, rather than leave that to the sweep.
	Wait bool
	// Drained is what [DrainedZones] has found.
	Drained map[uint16]bool
}

func (r Request) restores() bool { return r.Record != nil && r.Record == r.InForce }

// Outcome is what became of a transaction's bundle.
type Outcome int

// The outcomes.
const (
	// Refused leaves the flows as they were, or has put them back.
	Refused Outcome = iota
	// Committed was confirmed by the switch.
	Committed
	// Unknown was sent, and not confirmed.
	Unknown
)

// Result is how a transaction went.
type Result struct {
	Outcome Outcome
	// Err is why it was not committed, or else the step after the bundle that failed.
	Err error
	// LimitErr says that a conntrack limit could not be set, that a helper is missing, or that old iptables rules
	// could not be deleted. That stops nothing else.
	LimitErr error
	// Change is nil if it could not be worked out.
	Change *plan.Change
	// Took is the time from the first step to the switch's answer.
	Took time.Duration
	// Ports is the state of the bridge's ports, as found before the bundle.
	Ports map[uint16]openflow.PortState
	// SweepDue is set if the change is in, and verdicts may differ from those at the last sweep.
	SweepDue bool
	// SettleDue is set if the datapath's cache must be settled before that sweep.
	SettleDue bool
}

// IsRefusal reports whether err is a no to a policy, rather than trouble with the switch.
func IsRefusal(err error) bool {
	return errors.As(err, new(*bridge.RefusedError)) || errors.As(err, new(*plan.PolicyError))
}

// maxConflicts bounds the tries to get a zone while other bridges are getting theirs.
const maxConflicts = 100

// Run is the transaction. Its policy is staged on disk, so that a restart cannot undo it. The
// caller makes that durable with [Enforcer.Keep], once it has told those who wait.
func (e *Enforcer) Run(ctx context.Context, request Request) Result {
	if request.Record != nil && !request.restores() {
		if err := plan.Validate(request.Record.Policy); err != nil {
			return Result{Err: err}
		}
	}
	if err := e.proveTakeover(ctx); err != nil { // One that an earlier transaction could not see through.
		return Result{Err: err}
	}
	encoded := sync.OnceValue(request.Record.Encode)
	if request.Record != nil && !e.store.Holds(request.Record) {
		go encoded() // This takes about as long as compiling.
	}
	refused := map[string]string{}
	if request.restores() {
		maps.Copy(refused, e.refused)
	}
	for conflicts := 0; ; {
		c, err := e.prepare(ctx, request, refused)
		if err != nil {
			return Result{Err: err}
		}
		c.SetTimeouts(time.Now())
		result := e.carryOut(ctx, request, c, encoded)
		switch {
		case result.Outcome == Committed:
			e.refused = refused
			return result
		case errors.Is(result.Err, ovsdb.ErrConflict) && conflicts < maxConflicts:
			conflicts++
		case request.BestEffort && IsRefusal(result.Err) && len(costliestNewcomers(c)) > 0:
			for _, name := range costliestNewcomers(c) {
				refused[name] = "the switch has no room for its flows"
			}
		default:
			return result
		}
		if err := e.bridge.CatchUp(ctx); err != nil {
			return Result{Err: err}
		}
	}
}

func (e *Enforcer) prepare(ctx context.Context, request Request, refused map[string]string) (*plan.Change, error) {
	if err := e.recoverZones(ctx); err != nil {
		return nil, err
	}
	bridge, err := e.readBridge(ctx)
	if err != nil {
		return nil, err
	}
	if request.Record == nil {
		return bridge.Removal(request.InForce)
	}
	bridge.Refused = refused
	bridge.Drained = request.Drained
	bridge.Compiled = &e.compiled
	bridge.DefaultLimit = e.defaultLimit(ctx, bridge.View)
	if request.Aside {
		return bridge.StepAside(request.Record, request.ForIptables)
	}
	c, err := bridge.Prepare(request.Record)
	if err != nil || request.BestEffort {
		return c, err
	}
	if left := c.LeftOut(); len(left) > 0 {
		return nil, &plan.PolicyError{Faults: left}
	}
	if err := bridge.Admit(c, request.InForce); err != nil {
		return nil, err
	}
	return c, e.checkHelpers(ctx, c)
}

// costliestNewcomers names the ports to do without when the switch refuses a bundle, which does not
// say whose flows were too many. They are those, not filtered yet, that need half as much as the
// costliest or more. So a few tries reach any port.
func costliestNewcomers(c *plan.Change) (names []string) {
	isNewcomer := func(port plan.Port) bool {
		return port.State == plan.Filtered && !c.Before.Filtered[port.ID()]
	}
	most := 0
	for _, port := range c.Binding.Ports {
		if isNewcomer(port) {
			most = max(most, port.Flows)
		}
	}
	for _, port := range c.Binding.Ports {
		if isNewcomer(port) && 2*port.Flows > most {
			names = append(names, port.Policy.Name)
		}
	}
	return names
}
