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
	// Progress, unless nil, is called after each entry.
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
	var j *judge.Judge
	var chosen func([]judge.End) bool
	prepare := sync.OnceValue(func() error {
		_, ports, err := h.judgedPorts(ctx, options.Policy)
		if err == nil {
			j = judge.New(ports)
			chosen, err = choosePorts(ports, options.Ports)
		}
		return err
	})
	go prepare() //nolint:errcheck // The calls below get the same error.
	sweep := ctmark.Sweep{DryRun: options.DryRun, Progress: options.Progress}
	if len(options.Zones) > 0 {
		sweep.Zones = map[uint16]bool{}
		for _, zone := range options.Zones {
			sweep.Zones[zone] = true
		}
	}
	sweep.Judge = func(ctx context.Context, entry ctmark.Entry) (ctmark.Judgement, bool, error) {
		if err := prepare(); err != nil {
			return ctmark.Judgement{}, false, err
		}
		ends := j.Ends(entry)
		if len(options.Protocols) > 0 && !slices.Contains(options.Protocols, entry.Protocol) || !chosen(ends) {
			return ctmark.Judgement{}, false, nil
		}
		judgement, err := j.Decide(ctx, entry, ends)
		return judgement, true, err
	}
	results, err := sweep.Run(ctx, h.conntrack(view))
	swept := make([]Connection, len(results))
	for i, result := range results {
		swept[i] = newConnection(result.Entry, result.Judgement)
		swept[i].Action = string(result.Action)
	}
	return swept, cmp.Or(prepare(), err)
}

// judgedPorts returns the filtered ports, judging by p or, if that is nil, by the live flows.
func (h *Host) judgedPorts(ctx context.Context, p *policy.Policy) (*bridge.View, []*judge.Port, error) {
	var dump []flow.Flow
	for table, match := range pipeline.PortTables {
		flows, err := h.bridge.DumpTable(ctx, table, match)
		if err != nil {
			return nil, nil, err
		}
		dump = append(dump, flows...)
	}
	if p == nil {
		view, err := h.bridge.View()
		if err != nil {
			return nil, nil, err
		}
		ports, err := judge.ByFlows(ctx, h.bridge, view, dump)
		return view, ports, err
	}
	h.adopt(dump)
	in, err := h.bindToRead(p)
	if err != nil {
		return nil, nil, err
	}
	return in.view, judge.ByPolicy(p, in.bound, h.held), nil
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
