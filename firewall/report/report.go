// Package report holds what ovsfw says about a bridge. The JSON of these types is released.
package report

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/ovsfw/ovsfw/firewall/state"
)

// Status is the health of a bridge.
type Status struct {
	Bridge string `json:"bridge"`
	// Healthy is set when there are no Problems: each port's packets meet the latest policy.
	Healthy  bool         `json:"healthy"`
	Problems []string     `json:"problems"`
	Warnings []string     `json:"warnings"`
	Datapath string       `json:"datapath,omitempty"`
	Source   state.Source `json:"source,omitempty"`
	// PolicyAge is the seconds since the source last confirmed the policy that is enforced.
	PolicyAge float64 `json:"policy_age_seconds"`
	Flows     int     `json:"flows"`
	// Drift is the number of flows and port flags that differ from the policy now.
	Drift int `json:"drift"`
	// Interference is what keeps packets from meeting the policy. Each is also among the Problems.
	Interference []Interference `json:"interference"`
	// KernelDatapath is nil in userspace, and in a daemon's own view.
	KernelDatapath *DatapathStats    `json:"kernel_datapath,omitempty"`
	Ports          []PortStatus      `json:"ports"`
	Learned        []LearnedAddress  `json:"learned"`
	Resolved       []ResolvedAddress `json:"resolved"`
	// Refused and WithoutAddress are known only to a daemon. The second names the learning ports that send in vain.
	Refused        []RefusedAddress `json:"refused_addresses"`
	WithoutAddress []string         `json:"ports_without_address"`
	// Daemon is nil if none is running.
	Daemon *DaemonStatus `json:"daemon"`
}

// NewStatus returns a status whose lists are empty, and not null, in JSON.
func NewStatus(bridge string) *Status {
	return &Status{
		Bridge: bridge, Problems: []string{}, Warnings: []string{},
		Interference: []Interference{}, Ports: []PortStatus{}, Learned: []LearnedAddress{}, Resolved: []ResolvedAddress{},
		Refused: []RefusedAddress{}, WithoutAddress: []string{},
	}
}

// NoAddress is in the warning for each of [Status.WithoutAddress].
const NoAddress = "has no address to send from"

// ConntrackFull begins the problem of a full conntrack table, whoever finds it.
const ConntrackFull = "new connections are dropped"

// Conclude says whether the status is healthy, once all of its problems are in.
func Conclude(s *Status) *Status {
	for _, interference := range s.Interference {
		s.Problems = append(s.Problems, interference.Problem)
	}
	slices.Sort(s.Problems)
	s.Problems = slices.Compact(s.Problems)
	s.Healthy = len(s.Problems) == 0
	return s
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
	// Settled is set while no change is under way, and the datapath's cache obeys the last one.
	Settled bool `json:"settled"`
}

// Audit is the state of a port that is in audit mode, and would otherwise be filtered.
const Audit = "audit"

// PortStatus is a port on one interface.
type PortStatus struct {
	Name      string `json:"name"`
	Interface string `json:"interface,omitempty"`
	// State is "filtered", "audit", "unfiltered", "closed" or "waiting".
	State  string `json:"state"`
	Reason string `json:"reason,omitempty"`
	OFPort uint16 `json:"ofport,omitempty"`
	VLAN   uint16 `json:"vlan,omitempty"`
	// Tagged is set for a port that is that VLAN of a trunk.
	Tagged         bool   `json:"tagged,omitempty"`
	Zone           uint16 `json:"zone,omitempty"`
	Connections    int    `json:"connections"`
	ConntrackLimit uint32 `json:"conntrack_limit,omitempty"`
	// Unnamed is set for a VM that the policy does not name, whatever unknown_ports makes of it.
	Unnamed     bool `json:"unnamed,omitempty"`
	Quarantined bool `json:"quarantined,omitempty"`
}

// LearnedAddress is an address that a port has leased or claimed.
type LearnedAddress struct {
	Port    string     `json:"port"`
	Address netip.Addr `json:"address"`
	// By is "dhcp", "dhcpv6" or "dad".
	By string `json:"by"`
	// Until is the end of the lease, or zero if there is none.
	Until time.Time `json:"until,omitzero"`
}

// ResolvedAddress is an address that a DNS name of the policy has.
type ResolvedAddress struct {
	Name    string     `json:"name"`
	Address netip.Addr `json:"address"`
	// Port is the one that was told first.
	Port string `json:"port"`
	// Until is when it goes, unless a VM is told again, or a connection has it.
	Until time.Time `json:"until"`
}

// RefusedAddress is one that a learning port has lately tried to use, and may not.
type RefusedAddress struct {
	Port      string     `json:"port"`
	Address   netip.Addr `json:"address"`
	Reason    string     `json:"reason"`
	LastTried time.Time  `json:"last_tried"`
}

// The effects of an [Interference].
const (
	Bypass    = "bypass"
	BlackHole = "black_hole"
)

// Interference is a flow or a setting of another owner's, which ovsfw may not mend.
type Interference struct {
	// Effect is "bypass" if denied packets can pass, and "black_hole" if allowed ones can be lost.
	Effect string `json:"effect"`
	// Cause is a flow in ovs-ofctl's syntax, or a setting.
	Cause string `json:"cause"`
	// Problem says it all in a sentence.
	Problem string `json:"problem"`
}

// DatapathStats are the counters of the kernel's datapath, which all bridges of a host share.
type DatapathStats struct {
	// Hits are packets that found a datapath flow, and Misses those that went to ovs-vswitchd.
	Hits   uint64 `json:"hits"`
	Misses uint64 `json:"misses"`
	// Lost are misses that were dropped because ovs-vswitchd did not keep up.
	Lost  uint64 `json:"lost"`
	Flows uint64 `json:"flows"`
}

// FlowCount is the size of a bundle, and of the pipeline after it.
type FlowCount struct {
	Added   int `json:"added"`
	Deleted int `json:"deleted"`
	Total   int `json:"total"`
}

// ListSome names at most so many, and counts the rest.
func ListSome(shown int, names []string) string {
	if len(names) > shown {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:shown], ", "), len(names)-shown)
	}
	return strings.Join(names, ", ")
}
