package firewall

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"
	"sync"

	"github.com/ovsfw/ovsfw/ctmark"
	"github.com/ovsfw/ovsfw/firewall/internal/bridge"
	"github.com/ovsfw/ovsfw/firewall/internal/flow"
	"github.com/ovsfw/ovsfw/firewall/internal/judge"
	"github.com/ovsfw/ovsfw/firewall/internal/pipeline"
	"github.com/ovsfw/ovsfw/firewall/policy"
)

// Connection is a conntrack entry, in the direction in which it was opened.
type Connection struct {
	Port            string     `json:"port"`
	Zone            uint16     `json:"zone"`
	Protocol        string     `json:"protocol"`
	Source          netip.Addr `json:"source"`
	Destination     netip.Addr `json:"destination"`
	SourcePort      uint16     `json:"source_port,omitempty"`
	DestinationPort uint16     `json:"destination_port,omitempty"`
	// Tuple is the protocol, the addresses and the ports in one line.
	Tuple  string `json:"tuple"`
	Marked bool   `json:"marked"`
	// Verdict is "allow", "drop" or "unknown".
	Verdict string `json:"verdict"`
	Reason  string `json:"reason"`
	// Action is what a sweep did with the entry.
	Action string `json:"action,omitempty"`
}

func newConnection(entry ctmark.Entry, judgement ctmark.Judgement) Connection {
	return Connection{
		Port: judgement.Port, Zone: entry.Zone, Protocol: policy.ProtocolName(entry.Protocol),
		Source: entry.Source, Destination: entry.Destination, SourcePort: entry.SourcePort, DestinationPort: entry.DestinationPort,
		Tuple: judge.Packet(entry.Tuple).String(), Marked: entry.Marked(), Verdict: string(judgement.Verdict), Reason: judgement.Reason,
	}
}

// SweepOptions narrow a sweep. A list that is empty chooses everything.
type SweepOptions struct {
	// Policy judges the entries. Without one, the flows on the bridge do.
	Policy *policy.Policy
	DryRun bool
	// Ports are names of ports or interfaces, or iface-ids.
	Ports     []string
	Zones     []uint16
	Protocols []uint8
	// Progress, unless nil, is called after each entry. Total grows until the table has been read.
	Progress func(done, total int)
}

// Sweep clears the invalid mark of each connection that is allowed, and changes nothing else.
// It works under ovsfw's flows and under those of Neutron's driver, and needs no lock or state.
func (h *Host) Sweep(ctx context.Context, options SweepOptions) ([]Connection, error) {
	view, err := h.bridge.View()
	if err != nil {
		return nil, err
	}
	// The ports are found while the table is read, since each takes about as long.
	j := &sweepJudge{protocols: options.Protocols}
	ready := sync.OnceValue(func() error { return j.findPorts(ctx, h, options.Policy, options.Ports) })
	go ready() //nolint:errcheck // The calls below get the same error.
	sweep := ctmark.Sweep{Judge: j.decide, DryRun: options.DryRun, Progress: options.Progress}
	sweep.Prepare = func(ctx context.Context, batch []ctmark.Entry) error {
		if err := ready(); err != nil {
			return err
		}
		return j.prepare(ctx, batch)
	}
	if len(options.Zones) > 0 {
		sweep.Zones = map[uint16]bool{}
		for _, zone := range options.Zones {
			sweep.Zones[zone] = true
		}
	}
	results, err := sweep.Run(ctx, h.conntrack(view))
	swept := make([]Connection, len(results))
	for i, result := range results {
		swept[i] = newConnection(result.Entry, result.Judgement)
		swept[i].Action = string(result.Action)
	}
	return swept, cmp.Or(ready(), err)
}

// A sweepJudge decides the entries that a sweep's options choose.
type sweepJudge struct {
	*judge.Judge
	// flows is nil if a policy judges.
	flows     *judge.Flows
	protocols []uint8
	hasPort   func([]judge.End) bool
}

func (j *sweepJudge) findPorts(ctx context.Context, h *Host, p *policy.Policy, names []string) error {
	found, err := h.judgedPorts(ctx, p)
	if err != nil {
		return err
	}
	j.Judge, j.flows = judge.New(found.ports), found.flows
	j.hasPort, err = choosePorts(found.ports, names)
	return err
}

func (j *sweepJudge) choose(entry ctmark.Entry) (ends []judge.End, chosen bool) {
	ends = j.Ends(entry)
	return ends, (len(j.protocols) == 0 || slices.Contains(j.protocols, entry.Protocol)) && j.hasPort(ends)
}

func (j *sweepJudge) prepare(ctx context.Context, batch []ctmark.Entry) error {
	if j.flows == nil {
		return nil
	}
	cases := make([]judge.Case, 0, len(batch))
	for _, entry := range batch {
		if ends, chosen := j.choose(entry); chosen {
			cases = append(cases, judge.Case{Tuple: entry.Tuple, Ends: ends})
		}
	}
	return j.flows.Prepare(ctx, cases)
}

func (j *sweepJudge) decide(ctx context.Context, entry ctmark.Entry) (ctmark.Judgement, bool, error) {
	ends, chosen := j.choose(entry)
	if !chosen {
		return ctmark.Judgement{}, false, nil
	}
	judgement, err := j.Decide(ctx, entry, ends)
	return judgement, true, err
}

type judgedPorts struct {
	view  *bridge.View
	ports []*judge.Port
	// flows is nil if a policy judges.
	flows *judge.Flows
}

// judgedPorts returns the filtered ports, judging by p or, if that is nil, by the live flows.
func (h *Host) judgedPorts(ctx context.Context, p *policy.Policy) (*judgedPorts, error) {
	dump, err := h.outlinePorts(ctx, p == nil)
	if err != nil {
		return nil, err
	}
	if p == nil {
		view, err := h.bridge.View()
		if err != nil {
			return nil, err
		}
		flows, err := judge.ByFlows(ctx, h.bridge, view, dump)
		if err != nil {
			return nil, err
		}
		return &judgedPorts{view, flows.Ports, flows}, nil
	}
	h.adopt(dump)
	in, err := h.bindToRead(p)
	if err != nil {
		return nil, err
	}
	return &judgedPorts{view: in.view, ports: judge.ByPolicy(p, in.bound, h.held)}, nil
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
