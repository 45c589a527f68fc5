package inspect

import (
	"context"
	"slices"

	"github.com/ovsfw/ovsfw/firewall/pipeline"
	"github.com/ovsfw/ovsfw/firewall/plan"
	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/firewall/report"
)

// Counters reads the counters for p, which should be the policy that is enforced. With a port's name, it has only
// that port, and the rules of its groups.
func (in Inspector) Counters(ctx context.Context, p *policy.Policy, name string) (*report.Counters, error) {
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
	hasGroup := func(string) bool { return true }
	if name != "" {
		called, err := c.Binding.Called(name)
		if err != nil {
			return nil, err
		}
		hasGroup = func(group string) bool { return slices.Contains(called[0].Policy.SecurityGroups, group) }
		ports = slices.DeleteFunc(ports, func(port report.PortStatus) bool {
			return !slices.ContainsFunc(called, func(b plan.Port) bool { return b.Interface != nil && b.ID() == idOf(port) })
		})
	}
	if err := in.countConnections(ctx, c.View, ports); err != nil {
		return nil, err
	}
	counters.KernelDatapath, _ = kernelStats(c.View) // Status says why not.
	drops := pipeline.Drops(dump)
	for _, port := range ports {
		if port.State != plan.Filtered && port.State != report.Audit {
			continue
		}
		counter := report.PortCounter{PortStatus: port, Drops: map[string]uint64{}}
		for reason := pipeline.Spoofed; reason <= pipeline.LastReason; reason++ {
			counter.Drops[reason.String()] = drops[idOf(port)][reason]
		}
		counters.Ports = append(counters.Ports, counter)
	}
	index := policy.NewIndex(p)
	traffic := pipeline.RuleTraffic(p, dump)
	uses := in.usesAfter(p, traffic)
	for _, group := range p.SecurityGroups {
		for i, counted := range traffic[group.Name] {
			if hasGroup(group.Name) {
				counters.Rules = append(counters.Rules, report.RuleCounter{
					Group: group.Label(), Rule: index.Describe(&group.Rules[i]), Packets: counted.Packets, Bytes: counted.Bytes,
					LastUsed: uses[policy.RuleKey(&group, group.Rules[i])].Last,
				})
			}
		}
	}
	return counters, nil
}

func idOf(port report.PortStatus) pipeline.PortID {
	if port.Tagged {
		return pipeline.NewPortID(port.OFPort, port.VLAN)
	}
	return pipeline.NewPortID(port.OFPort, 0)
}
