package firewall

import (
	"context"

	"github.com/ovsfw/ovsfw/firewall/internal/binding"
	"github.com/ovsfw/ovsfw/firewall/internal/pipeline"
	"github.com/ovsfw/ovsfw/firewall/policy"
)

// Counters are the switch's packet counts. Each starts when its rule or port gets its flows.
type Counters struct {
	Rules []RuleCounter `json:"rules"`
	Ports []PortCounter `json:"ports"`
}

// RuleCounter is what a rule has allowed, replies included, on all ports of its group.
type RuleCounter struct {
	Group   string `json:"group"`
	Rule    string `json:"rule"`
	Packets uint64 `json:"packets"`
	Bytes   uint64 `json:"bytes"`
}

// PortCounter is a filtered port with its drops by reason: spoofed, invalid, revoked and no_rule.
type PortCounter struct {
	PortStatus
	Drops map[string]uint64 `json:"drops"`
}

// Counters reads the counters for p, which should be the policy that is enforced.
func (h *Host) Counters(ctx context.Context, p *policy.Policy) (*Counters, error) {
	dump, err := h.bridge.Dump(ctx, true)
	if err != nil {
		return nil, err
	}
	h.adopt(dump)
	in, err := h.bindToRead(p)
	if err != nil {
		return nil, err
	}
	counters, ports := &Counters{Rules: []RuleCounter{}, Ports: []PortCounter{}}, in.ports()
	if err := h.countConnections(ctx, in.view, ports); err != nil {
		return nil, err
	}
	drops := pipeline.Drops(dump)
	for _, port := range ports {
		if port.State != binding.Filtered {
			continue
		}
		counter := PortCounter{port, map[string]uint64{}}
		for reason := pipeline.Spoofed; reason <= pipeline.NoRule; reason++ {
			counter.Drops[reason.String()] = drops[port.OFPort][reason]
		}
		counters.Ports = append(counters.Ports, counter)
	}
	index, traffic := policy.NewIndex(p), pipeline.RuleTraffic(p, dump)
	for _, group := range p.SecurityGroups {
		for i, counted := range traffic[group.Name] {
			counters.Rules = append(counters.Rules, RuleCounter{group.Label(), index.Describe(&group.Rules[i]), counted.Packets, counted.Bytes})
		}
	}
	return counters, nil
}
