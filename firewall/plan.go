package firewall

import (
	"context"
	"slices"

	"github.com/ovsfw/ovsfw/ctmark"
	"github.com/ovsfw/ovsfw/firewall/internal/binding"
	"github.com/ovsfw/ovsfw/firewall/internal/judge"
	"github.com/ovsfw/ovsfw/firewall/policy"
)

// Plan is what applying a policy would change.
type Plan struct {
	// Changes are against the last good policy.
	Changes []policy.Change `json:"changes"`
	Flows   FlowCount       `json:"flows"`
	// Cut are the live connections that pass now and would not.
	Cut []Connection `json:"cut_connections"`
	// Unfiltered are the interfaces that are filtered now and would not be.
	Unfiltered []string `json:"unfiltered_ports"`
	Warnings   []string `json:"warnings"`
	// Bundle is input for "ovs-ofctl --bundle add-flows".
	Bundle string `json:"bundle,omitempty"`
}

// Plan changes nothing.
func (h *Host) Plan(ctx context.Context, p *policy.Policy) (*Plan, error) {
	if err := h.look(ctx); err != nil {
		return nil, err
	}
	in, err := h.prepareNew(h.config.record(p), noFaultKnown)
	if err != nil {
		return nil, err
	}
	bundle, err := in.bundle.MarshalText()
	if err != nil {
		return nil, err
	}
	plan := &Plan{Flows: in.count(), Unfiltered: in.becomingUnfiltered(), Warnings: append(h.warnings(in), in.bound.Faults...), Bundle: string(bundle)}
	current := &policy.Policy{}
	if record, err := lastGood(ctx, h.config); err != nil {
		plan.Warnings = append(plan.Warnings, err.Error())
	} else if record != nil && h.held.Installed {
		current = record.Policy
	}
	plan.Changes = policy.Changes(current, p)
	plan.Cut, err = h.cutConnections(ctx, current, p)
	return plan, err
}

func (in *intent) becomingUnfiltered() []string {
	names := []string{}
	for _, iface := range in.view.Interfaces {
		_, byPredecessor := in.held.PredecessorZones[iface.OFPort]
		if _, managed := in.bound.NoFlood[iface.OFPort]; !managed && (byPredecessor || in.held.Managed[iface.OFPort]) {
			names = append(names, iface.Name)
		}
	}
	return names
}

// cutConnections finds the entries in today's zones, and judges them by both policies.
func (h *Host) cutConnections(ctx context.Context, current, next *policy.Policy) ([]Connection, error) {
	after, err := h.bindToRead(next)
	if err != nil {
		return nil, err
	}
	before, err := h.bindToRead(current)
	if err != nil {
		return nil, err
	}
	if !h.held.Installed {
		before, current = after, next
	}
	successors := map[string]binding.Port{}
	for _, port := range after.bound.Ports {
		if port.Interface != nil {
			successors[port.Interface.Name] = port
		}
	}
	ports, index := judge.ByPolicy(current, before.bound, h.held), policy.NewIndex(next)
	for _, port := range ports {
		today, successor := port.Allows, successors[port.Interface]
		port.Allows = func(ctx context.Context, direction policy.Direction, mac policy.MAC, packet policy.Packet) (policy.Verdict, error) {
			verdict, err := today(ctx, direction, mac, packet)
			if successor.State == "" || !verdict.Allow && h.held.Installed {
				return policy.Verdict{Allow: true}, err // Unfiltered from now on, or dead already.
			}
			return judge.Survives(index, successor, direction, packet), err
		}
	}
	live, err := h.judgeConnections(ctx, after.view, ports, func(entry ctmark.Entry, _ []judge.End) bool { return !entry.Marked() })
	return slices.DeleteFunc(live, func(c Connection) bool { return c.Verdict != string(ctmark.Denied) }), err
}
