// Package inspect answers questions about a bridge: its status, what a policy would change, why a
// packet is dropped. It never changes the pipeline. Only two things here touch the switch at all:
// the sweep clears marks, and watch adds a timed flow that copies dropped packets.
package inspect

import (
	"cmp"
	"context"
	"net/netip"

	"github.com/ovsfw/ovsfw/firewall/bridge"
	"github.com/ovsfw/ovsfw/firewall/control"
	"github.com/ovsfw/ovsfw/firewall/flow"
	"github.com/ovsfw/ovsfw/firewall/iptables"
	"github.com/ovsfw/ovsfw/firewall/plan"
	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/firewall/state"
)

// Inspector asks one bridge. It needs no lock, and remembers nothing between questions.
type Inspector struct {
	Bridge *bridge.Bridge
	Place  state.Place
	// Choices are those under which a policy would be enforced.
	Choices state.Record
	// MayStall lists every connection, even where the switch then stops forwarding for a while.
	MayStall bool
}

// read returns the bridge as it is now.
func (in Inspector) read(ctx context.Context) (plan.Bridge, error) {
	dump, err := in.Bridge.Flows(ctx)
	if err != nil {
		return plan.Bridge{}, err
	}
	return in.withFlows(ctx, dump)
}

func (in Inspector) withFlows(ctx context.Context, dump []flow.Flow) (plan.Bridge, error) {
	view, err := in.Bridge.View()
	if err != nil {
		return plan.Bridge{}, err
	}
	capacity, _ := in.Bridge.Capacity(ctx, view) // Without it, only the default limit is not shown.
	found := plan.Bridge{View: view, Survey: plan.NewSurvey(dump), DefaultLimit: capacity.PortLimit}
	if len(plan.HybridPlugs(view)) > 0 {
		found.Iptables = iptables.Read(ctx)
	}
	return found, nil
}

// bind lays a policy over a bridge with the flows of dump, and over the zones that the bridge has,
// whatever range they came from.
func (in Inspector) bind(ctx context.Context, dump []flow.Flow, p *policy.Policy) (*plan.Change, error) {
	found, err := in.withFlows(ctx, dump)
	if err != nil {
		return nil, err
	}
	return in.bindTo(found, p)
}

func (in Inspector) bindTo(found plan.Bridge, p *policy.Policy) (*plan.Change, error) {
	if err := plan.Validate(p); err != nil {
		return nil, err
	}
	record := in.Choices.With(p)
	record.FirstZone = 0
	record.LastZone = 65535
	c := found.Bind(record)
	for i := range c.Binding.Ports {
		if port := &c.Binding.Ports[i]; c.Binding.Zones.Claimed[port.Zone] != "" {
			port.Zone = 0 // What is in a zone that the port has yet to get is not the port's.
		}
	}
	return c, nil
}

// readAndBind is bind with all of the flows that the bridge has now.
func (in Inspector) readAndBind(ctx context.Context, p *policy.Policy) (*plan.Change, error) {
	found, err := in.read(ctx)
	if err != nil {
		return nil, err
	}
	return in.bindTo(found, p)
}

// PortName returns the policy's name for a port that a user calls by what only the bridge knows, such as today's
// interface. Any other text comes back as it is.
func (in Inspector) PortName(ctx context.Context, p *policy.Policy, text string) string {
	if _, err := netip.ParseAddr(text); err == nil {
		return text
	}
	if c, err := in.bind(ctx, nil, p); err == nil {
		if ports, err := c.Binding.Called(text); err == nil {
			return ports[0].Policy.Name
		}
	}
	return text
}

// PortID returns the iface-id of the interface that text names. Any other text comes back as it is.
func (in Inspector) PortID(text string) string {
	if view, err := in.Bridge.View(); err == nil {
		for _, iface := range view.Interfaces {
			if iface.Name == text {
				return cmp.Or(iface.ExternalIDs["iface-id"], text)
			}
		}
	}
	return text
}

// WithAdditions returns a source's policy as this host would enforce it: with its learned addresses, its blocks
// and its ports from the template.
func (in Inspector) WithAdditions(ctx context.Context, p *policy.Policy) *policy.Policy {
	view, err := in.Bridge.View()
	if err != nil {
		return p
	}
	last, _ := control.LastGood(ctx, in.Place) // Without one, there is little to add.
	return in.asOffered(p, last, view).Policy
}
