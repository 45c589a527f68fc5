package inspect

import (
	"context"

	"github.com/ovsfw/ovsfw/firewall/binding"
	"github.com/ovsfw/ovsfw/firewall/pipeline"
	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/firewall/report"
)

// Counters are the switch's packet counts.
type Counters struct {
	Rules          []RuleCounter
	Ports          []PortCounter
	KernelDatapath *report.DatapathStats
}

// RuleCounter is what a rule has allowed or denied, replies included, on all ports of its group.
type RuleCounter struct {
	Group   string `json:"group"`
	Rule    string `json:"rule"`
	Packets uint64 `json:"packets"`
	Bytes   uint64 `json:"bytes"`
}

// PortCounter is a filtered port with its drops by reason.
type PortCounter struct {
	Port  report.PortStatus
	Drops map[string]uint64
}

// Counters reads the counters for p, which should be the policy that is enforced.
func (in Inspector) Counters(ctx context.Context, p *policy.Policy) (*Counters, error) {
	dump, err := in.Bridge.CountedFlows(ctx, pipeline.CountedTables...)
	if err != nil {
		return nil, err
	}
	c, err := in.bindOutline(ctx, p)
	if err != nil {
		return nil, err
	}
	counters, ports := &Counters{Rules: []RuleCounter{}, Ports: []PortCounter{}}, c.Ports()
	if err := in.countConnections(ctx, c.View, ports); err != nil {
		return nil, err
	}
	counters.KernelDatapath, _ = kernelStats(c.View) // Status says why not.
	drops := pipeline.Drops(dump)
	for _, port := range ports {
		if port.State != binding.Filtered {
			continue
		}
		counter := PortCounter{port, map[string]uint64{}}
		for reason := pipeline.Spoofed; reason <= pipeline.LastReason; reason++ {
			counter.Drops[reason.String()] = drops[port.OFPort][reason]
		}
		counters.Ports = append(counters.Ports, counter)
	}
	index, traffic := policy.NewIndex(p), pipeline.RuleTraffic(p, dump)
	for _, group := range p.SecurityGroups {
		for i, counted := range traffic[group.Name] {
			rule := index.Describe(&group.Rules[i])
			counters.Rules = append(counters.Rules, RuleCounter{group.Label(), rule, counted.Packets, counted.Bytes})
		}
	}
	return counters, nil
}
