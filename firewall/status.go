package firewall

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/ovsfw/ovsfw/ctmark"
	"github.com/ovsfw/ovsfw/firewall/internal/binding"
	"github.com/ovsfw/ovsfw/firewall/internal/bridge"
	"github.com/ovsfw/ovsfw/firewall/internal/state"
	"github.com/ovsfw/ovsfw/firewall/policy"
)

// Status is the health of a bridge.
type Status struct {
	Bridge string `json:"bridge"`
	// Healthy is set when there are no Problems.
	Healthy  bool     `json:"healthy"`
	Problems []string `json:"problems"`
	Warnings []string `json:"warnings"`
	Datapath string   `json:"datapath,omitempty"`
	Source   Source   `json:"source,omitempty"`
	// PolicyAge is the seconds since the source last confirmed the policy that is enforced.
	PolicyAge float64 `json:"policy_age_seconds"`
	Flows     int     `json:"flows"`
	// Drift is the number of flows and port flags that differ from the policy now.
	Drift int          `json:"drift"`
	Ports []PortStatus `json:"ports"`
	// Daemon is nil if none is running.
	Daemon *DaemonStatus `json:"daemon"`
}

// DaemonStatus is what a daemon has done since it started.
type DaemonStatus struct {
	PID     int       `json:"pid"`
	Started time.Time `json:"started"`
	// LastError stays after its cause has gone.
	LastError    string  `json:"last_error,omitempty"`
	Commits      uint64  `json:"commits"`
	CommitTime   float64 `json:"commit_seconds"`
	FlowsChanged uint64  `json:"flows_changed"`
	Failures     uint64  `json:"failures"`
	DriftRepairs uint64  `json:"drift_repairs"`
	MarksCleared uint64  `json:"marks_cleared"`
}

// PortStatus is a port on one interface.
type PortStatus struct {
	Name      string `json:"name"`
	Interface string `json:"interface,omitempty"`
	// State is "filtered", "unfiltered", "closed" or "waiting".
	State          string `json:"state"`
	Reason         string `json:"reason,omitempty"`
	OFPort         uint16 `json:"ofport,omitempty"`
	VLAN           uint16 `json:"vlan,omitempty"`
	Zone           uint16 `json:"zone,omitempty"`
	Connections    int    `json:"connections"`
	ConntrackLimit uint32 `json:"conntrack_limit,omitempty"`
}

func (in *intent) ports() []PortStatus {
	ports := make([]PortStatus, len(in.bound.Ports))
	for i, p := range in.bound.Ports {
		ports[i] = PortStatus{Name: p.Label(), State: p.State, Reason: p.Reason, VLAN: p.VLAN, Zone: p.Zone, ConntrackLimit: in.bound.Zones.Limits[p.Zone]}
		if p.Interface != nil {
			ports[i].Interface, ports[i].OFPort = p.Interface.Name, p.Interface.OFPort
		}
	}
	slices.SortFunc(ports, func(a, b PortStatus) int {
		return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.Interface, b.Interface))
	})
	return ports
}

func (h *Host) warnings(in *intent) []string {
	warnings := append([]string{}, in.record.Policy.Notices...)
	if !in.view.Secure {
		warnings = append(warnings, fmt.Sprintf("bridge %s has no fail_mode=secure, so it forwards unfiltered while the switch restarts", h.config.Bridge))
	}
	if h.survey.Bypasses > 0 && in.bound.Layout.EntryPriority > 0 {
		warnings = append(warnings, fmt.Sprintf("%d flows of other owners in table 0 forward packets before the firewall sees them", h.survey.Bypasses))
	}
	if actions := h.survey.Overridden(); actions != "" && in.bound.Layout.EntryPriority > 0 {
		warnings = append(warnings, fmt.Sprintf("another owner's catch-all flow in table 0 (actions=%.80s) gets no packets: ovsfw forwards with NORMAL", actions))
	}
	if in.view.Userspace && hasSCTPPorts(in.record.Policy) {
		warnings = append(warnings, "the userspace datapath may track SCTP by addresses alone; port rules then hold only for a peer's first association")
	}
	for _, port := range in.bound.Ports {
		if port.State == binding.Closed && port.Policy != nil && port.Policy.Closed != "" {
			warnings = append(warnings, fmt.Sprintf("port %q is closed: %s", port.Label(), port.Reason))
		}
	}
	return warnings
}

func hasSCTPPorts(p *policy.Policy) bool {
	return slices.ContainsFunc(p.SecurityGroups, func(group policy.SecurityGroup) bool {
		return !group.Stateless && slices.ContainsFunc(group.Rules, func(rule policy.Rule) bool {
			return rule.Protocol == policy.Exactly(policy.SCTP) && len(rule.Ports) > 0
		})
	})
}

func (in *intent) problems() []string {
	problems := append([]string{}, in.bound.Faults...)
	if in.view.RestoreWait {
		problems = append(problems, "flow-restore-wait is set, so the switch handles no new packets")
	}
	return problems
}

// ReadStatus asks the daemon, if there is one, and checks the bridge for itself. What goes wrong
// on the way becomes a problem in the result.
func ReadStatus(ctx context.Context, config Config) *Status {
	status := readStatus(ctx, config)
	// A daemon may be between taking a change and committing it.
	for tries := 0; tries < 5 && status.Daemon != nil && status.Drift > 0; tries++ {
		time.Sleep(200 * time.Millisecond)
		status = readStatus(ctx, config)
	}
	return status
}

func readStatus(ctx context.Context, config Config) *Status {
	status := &Status{Bridge: config.Bridge, Problems: []string{}, Warnings: []string{}, Ports: []PortStatus{}}
	err := askDaemon(ctx, config, routeStatus, status.decode)
	var record *state.Record
	if err == nil {
		record, err = lastGood(ctx, config)
	}
	var h *Host
	if err == nil {
		h, err = Open(ctx, config)
	}
	if err == nil {
		defer h.Close()
		err = h.inspect(ctx, record, status)
	}
	if err != nil {
		status.Problems = append(status.Problems, err.Error())
	}
	slices.Sort(status.Problems)
	status.Problems = slices.Compact(status.Problems)
	status.Healthy = len(status.Problems) == 0
	return status
}

func (h *Host) inspect(ctx context.Context, record *state.Record, status *Status) error {
	if record == nil {
		return ErrNoPolicy
	}
	if err := h.look(ctx); err != nil {
		return err
	}
	in, err := h.prepare(record)
	if err != nil {
		return err
	}
	flags, err := h.wrongFloodFlags(ctx, in)
	if err != nil {
		return err
	}
	status.Datapath, status.Source, status.Flows = datapathName(in.view), Source(record.Source), len(h.survey.Held.Flows)
	status.Ports, status.Warnings, status.Problems = in.ports(), h.warnings(in), append(status.Problems, in.problems()...)
	if status.Daemon == nil {
		status.PolicyAge = time.Since(record.Accepted).Seconds()
	}
	if status.Drift = in.bundle.Len() + len(flags); status.Drift > 0 {
		status.Problems = append(status.Problems, fmt.Sprintf("the bridge has drifted: %d flows or port flags differ from the policy", status.Drift))
	}
	err = h.countConnections(ctx, in.view, status.Ports)
	for _, port := range status.Ports {
		if port.ConntrackLimit > 0 && port.Connections >= int(port.ConntrackLimit) {
			status.Warnings = append(status.Warnings, fmt.Sprintf("port %q is at its limit of %d connections", port.Name, port.ConntrackLimit))
		}
	}
	return err
}

func datapathName(view *bridge.View) string {
	if view.Userspace {
		return "userspace"
	}
	return "kernel"
}

func (h *Host) countConnections(ctx context.Context, view *bridge.View, ports []PortStatus) error {
	zones, counts := map[uint16]bool{}, map[uint16]int{}
	for _, port := range ports {
		if port.Zone != 0 {
			zones[port.Zone] = true
		}
	}
	err := h.conntrack(view).Walk(ctx, ctmark.Filter{Zones: zones}, func(e ctmark.Entry) { counts[e.Zone]++ })
	for i := range ports {
		ports[i].Connections = counts[ports[i].Zone]
	}
	return err
}
