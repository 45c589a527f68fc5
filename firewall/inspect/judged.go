package inspect

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/ovsfw/ovsfw/firewall/bridge/ovsdb"
	"github.com/ovsfw/ovsfw/firewall/flow"
	"github.com/ovsfw/ovsfw/firewall/pipeline"
	"github.com/ovsfw/ovsfw/firewall/plan"
	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/firewall/sweep"
)

type judgedPorts struct {
	view  *ovsdb.View
	ports []*sweep.Port
	// flows is nil if a policy judges.
	flows *sweep.Flows
	// hasChosenPort reports whether a connection has an end at a port that was asked for.
	hasChosenPort func([]sweep.End) bool
}

// inChosenZones leaves out the ports that have no zone in common with a chosen one.
func (j *judgedPorts) inChosenZones() []*sweep.Port {
	zones := map[uint16]bool{}
	for _, port := range j.ports {
		for _, zone := range port.Zones {
			zones[zone] = zones[zone] || zone != 0 && j.hasChosenPort([]sweep.End{{Port: port}})
		}
	}
	return slices.DeleteFunc(slices.Clone(j.ports), func(port *sweep.Port) bool {
		return !slices.ContainsFunc(port.Zones, func(zone uint16) bool { return zones[zone] })
	})
}

// judgedPorts returns the filtered ports, judging by p or, if that is nil, by the live flows.
// Names choose among them.
func (in Inspector) judgedPorts(ctx context.Context, p *policy.Policy, names []string) (*judgedPorts, error) {
	dump, err := in.outlinePorts(ctx, p == nil)
	if err != nil {
		return nil, err
	}
	found := &judgedPorts{}
	if p == nil {
		if found.view, err = in.Bridge.View(); err != nil {
			return nil, err
		}
		if found.flows, err = sweep.ByFlows(ctx, in.Bridge, found.view, dump); err != nil {
			return nil, err
		}
		found.ports = found.flows.Ports
	} else {
		c, err := in.bind(ctx, dump, p)
		if err != nil {
			return nil, err
		}
		found.view = c.View
		found.ports = sweep.ByPolicy(p, c.Binding, c.Before.Holdings)
	}
	found.hasChosenPort, err = choosePorts(found.ports, names)
	return found, err
}

// outlinePorts reads the flows that say which ports are filtered, in which zones, and maybe with
// which addresses. Under Neutron's driver they are a small part of the whole.
func (in Inspector) outlinePorts(ctx context.Context, withAddresses bool) ([]flow.Flow, error) {
	dump, err := in.Bridge.Outline(ctx, pipeline.TableClassify)
	if err != nil {
		return nil, err
	}
	var tables []uint8
	if withAddresses {
		tables = append(tables, pipeline.TableSource)
	}
	if plan.NewSurvey(dump).Installed {
		tables = append(tables, pipeline.TableEgress) // For the inherited zones.
	}
	more, err := in.Bridge.Outline(ctx, tables...)
	return append(dump, more...), err
}

// choosePorts returns a test for connections of the named ports. No names choose all.
func choosePorts(ports []*sweep.Port, names []string) (func([]sweep.End) bool, error) {
	chosen := map[*sweep.Port]bool{}
	for _, name := range names {
		called, err := policy.Called(name, ports, func(port *sweep.Port) []string { return port.Names })
		if errors.Is(err, policy.ErrNoSuchPort) {
			return nil, fmt.Errorf("no filtered port on the bridge is called %q", name)
		}
		if err != nil {
			return nil, err
		}
		for _, port := range called {
			chosen[port] = true
		}
	}
	return func(ends []sweep.End) bool {
		return len(names) == 0 || slices.ContainsFunc(ends, func(end sweep.End) bool { return chosen[end.Port] })
	}, nil
}

// BindOutline is bind with the few flows that say which zones are in use, and whether Neutron's agent is there.
func (in Inspector) BindOutline(ctx context.Context, p *policy.Policy) (*plan.Change, error) {
	dump, err := in.outlinePorts(ctx, false)
	if err != nil {
		return nil, err
	}
	canary, err := in.Bridge.Outline(ctx, plan.TableCanary)
	if err != nil {
		return nil, err
	}
	return in.bind(ctx, append(dump, canary...), p)
}
