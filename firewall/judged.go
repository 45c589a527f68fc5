package firewall

import (
	"context"
	"fmt"
	"slices"

	"github.com/ovsfw/ovsfw/firewall/internal/bridge"
	"github.com/ovsfw/ovsfw/firewall/internal/flow"
	"github.com/ovsfw/ovsfw/firewall/internal/judge"
	"github.com/ovsfw/ovsfw/firewall/internal/pipeline"
	"github.com/ovsfw/ovsfw/firewall/policy"
)

type judgedPorts struct {
	view  *bridge.View
	ports []*judge.Port
	// flows is nil if a policy judges.
	flows *judge.Flows
	// hasChosenPort reports whether a connection has an end at a port that was asked for.
	hasChosenPort func([]judge.End) bool
}

// judgedPorts returns the filtered ports, judging by p or, if that is nil, by the live flows.
// Names choose among them.
func (h *Host) judgedPorts(ctx context.Context, p *policy.Policy, names []string) (*judgedPorts, error) {
	dump, err := h.outlinePorts(ctx, p == nil)
	if err != nil {
		return nil, err
	}
	found := &judgedPorts{}
	if p == nil {
		if found.view, err = h.bridge.View(); err != nil {
			return nil, err
		}
		if found.flows, err = judge.ByFlows(ctx, h.bridge, found.view, dump); err != nil {
			return nil, err
		}
		found.ports = found.flows.Ports
	} else {
		h.adopt(dump)
		in, err := h.bindToRead(p)
		if err != nil {
			return nil, err
		}
		found.view, found.ports = in.view, judge.ByPolicy(p, in.bound, h.held)
	}
	found.hasChosenPort, err = choosePorts(found.ports, names)
	return found, err
}

// outlinePorts reads the flows that say which ports are filtered, in which zones, and maybe with
// which addresses. Under Neutron's driver they are a small part of the whole.
func (h *Host) outlinePorts(ctx context.Context, withAddresses bool) ([]flow.Flow, error) {
	dump, err := h.bridge.Outline(ctx, pipeline.TableClassify)
	if err != nil {
		return nil, err
	}
	var tables []uint8
	if withAddresses {
		tables = append(tables, pipeline.TableSource)
	}
	if pipeline.PortsOf(pipeline.NewSurvey(dump).Held).Installed {
		tables = append(tables, pipeline.TableEgress) // For the inherited zones.
	}
	more, err := h.bridge.Outline(ctx, tables...)
	return append(dump, more...), err
}

// bindToRead binds a policy to the zones that the bridge has, whatever range they came from.
func (h *Host) bindToRead(p *policy.Policy) (*intent, error) {
	if err := p.Validate(); err != nil {
		return nil, &PolicyError{[]string{err.Error()}}
	}
	record := h.config.record(p)
	record.FirstZone, record.LastZone = 0, 65535
	in, err := h.bind(record)
	if err != nil {
		return nil, err
	}
	for i := range in.bound.Ports {
		if port := &in.bound.Ports[i]; in.bound.Zones.Claimed[port.Zone] != "" {
			port.Zone = 0 // What is in a zone that the port has yet to get is not the port's.
		}
	}
	return in, nil
}

// choosePorts returns a test for connections of the named ports. No names choose all.
func choosePorts(ports []*judge.Port, names []string) (func([]judge.End) bool, error) {
	chosen := map[*judge.Port]bool{}
	for _, name := range names {
		found := false
		for _, port := range ports {
			if name != "" && slices.Contains(port.Names, name) {
				chosen[port], found = true, true
			}
		}
		if !found {
			return nil, fmt.Errorf("no filtered port on the bridge is called %q", name)
		}
	}
	return func(ends []judge.End) bool {
		return len(names) == 0 || slices.ContainsFunc(ends, func(end judge.End) bool { return chosen[end.Port] })
	}, nil
}
