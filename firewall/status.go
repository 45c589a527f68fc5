package firewall

import (
	"context"

	"github.com/ovsfw/ovsfw/firewall/inspect"
	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/firewall/report"
)

// Status is the health of a bridge.
type Status struct {
	Bridge string `json:"bridge"`
	// Healthy is set when there are no Problems: each port's packets meet the latest policy.
	Healthy  bool     `json:"healthy"`
	Problems []string `json:"problems"`
	Warnings []string `json:"warnings"`
	Datapath string   `json:"datapath,omitempty"`
	Source   Source   `json:"source,omitempty"`
	// PolicyAge is the seconds since the source last confirmed the policy that is enforced.
	PolicyAge float64 `json:"policy_age_seconds"`
	Flows     int     `json:"flows"`
	// Drift is the number of flows and port flags that differ from the policy now.
	Drift int `json:"drift"`
	// Interference is what keeps packets from meeting the policy. Each is also among the Problems.
	Interference []Interference `json:"interference"`
	// KernelDatapath is nil in userspace, and in a daemon's own view.
	KernelDatapath *DatapathStats   `json:"kernel_datapath,omitempty"`
	Ports          []PortStatus     `json:"ports"`
	Learned        []LearnedAddress `json:"learned"`
	// Daemon is nil if none is running.
	Daemon *DaemonStatus `json:"daemon"`
}

func asStatus(s *report.Status) *Status {
	return &Status{
		Bridge: s.Bridge, Healthy: s.Healthy, Problems: s.Problems, Warnings: s.Warnings,
		Datapath: s.Datapath, Source: Source(s.Source), PolicyAge: s.PolicyAge, Flows: s.Flows, Drift: s.Drift,
		Interference:   each(s.Interference, func(i report.Interference) Interference { return Interference(i) }),
		Learned:        each(s.Learned, func(l report.LearnedAddress) LearnedAddress { return LearnedAddress(l) }),
		KernelDatapath: (*DatapathStats)(s.KernelDatapath), Ports: each(s.Ports, asPort), Daemon: (*DaemonStatus)(s.Daemon),
	}
}

// ReadStatus asks the daemon, if there is one, and checks the bridge for itself. What goes wrong
// on the way becomes a problem in the result.
func ReadStatus(ctx context.Context, config Config) *Status {
	if err := config.check(); err != nil {
		status := report.NewStatus(config.Bridge)
		status.Problems = append(status.Problems, err.Error())
		return asStatus(status)
	}
	return asStatus(inspect.Status(ctx, config.place()))
}

// Counters are the switch's packet counts. Each starts when its rule or port gets its flows.
type Counters struct {
	Rules []RuleCounter `json:"rules"`
	Ports []PortCounter `json:"ports"`
	// KernelDatapath is nil in userspace, or if it cannot be read.
	KernelDatapath *DatapathStats `json:"kernel_datapath,omitempty"`
}

// PortCounter is a filtered port with its drops by reason: spoofed, invalid, revoked and no_rule.
type PortCounter struct {
	PortStatus
	Drops map[string]uint64 `json:"drops"`
}

// Counters reads the counters for p, which should be the policy that is enforced.
func (h *Host) Counters(ctx context.Context, p *policy.Policy) (*Counters, error) {
	c, err := h.inspector().Counters(ctx, p)
	if err != nil {
		return nil, exported(err)
	}
	return &Counters{
		Rules:          each(c.Rules, func(r inspect.RuleCounter) RuleCounter { return RuleCounter(r) }),
		Ports:          each(c.Ports, func(p inspect.PortCounter) PortCounter { return PortCounter{PortStatus(p.Port), p.Drops} }),
		KernelDatapath: (*DatapathStats)(c.KernelDatapath),
	}, nil
}
