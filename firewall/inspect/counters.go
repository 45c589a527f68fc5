package inspect

import (
	"context"

	"github.com/ovsfw/ovsfw/firewall/pipeline"
	"github.com/ovsfw/ovsfw/firewall/plan"
	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/firewall/report"
)

// Counters reads the counters for p, which should be the policy that is enforced.
func (in Inspector) Counters(ctx context.Context, p *policy.Policy) (*report.Counters, error) {
	dump, err := in.Bridge.CountedFlows(ctx, pipeline.CountedTables...)
	if err != nil {
		return nil, err
	}
	c, err := in.BindOutline(ctx, p)
	if err != nil {
		return nil, err
	}
	counters := &report.Counters{Rules: []report.RuleCounter{}, Ports: []report.PortCounter{}}
	ports := c.Ports()
	if err := in.countConnections(ctx, c.View, ports); err != nil {
		return nil, err
	}
	counters.KernelDatapath, _ = kernelStats(c.View) // Status says why not.
	drops := pipeline.Drops(dump)
	for _, port := range ports {
		if port.State != plan.Filtered {
			continue
		}
		counter := report.PortCounter{PortStatus: port, Drops: map[string]uint64{}}
		for reason := pipeline.Spoofed; reason <= pipeline.LastReason; reason++ {
			counter.Drops[reason.String()] = drops[port.OFPort][reason]
		}
		counters.Ports = append(counters.Ports, counter)
	}
	index := policy.NewIndex(p)
	traffic := pipeline.RuleTraffic(p, dump)
	for _, group := range p.SecurityGroups {
		for i, counted := range traffic[group.Name] {
			rule := index.Describe(&group.Rules[i])
			counters.Rules = append(counters.Rules, report.RuleCounter{Group: group.Label(), Rule: rule, Packets: counted.Packets, Bytes: counted.Bytes})
		}
	}
	return counters, nil
}
