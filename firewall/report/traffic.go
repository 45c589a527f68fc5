package report

import (
	"net/netip"
	"time"

	"github.com/ovsfw/ovsfw/firewall/policy"
)

// Connection is a conntrack entry, in the direction in which it was opened.
type Connection struct {
	Port string `json:"port"`
	// PortIDs are the iface-ids of the ports at its ends, which are their IDs in Neutron.
	PortIDs         []string   `json:"port_ids,omitempty"`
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

// Counters are the switch's packet counts. Each starts when its rule or port gets its flows.
type Counters struct {
	Rules []RuleCounter `json:"rules"`
	Ports []PortCounter `json:"ports"`
	// KernelDatapath is nil in userspace, or if it cannot be read.
	KernelDatapath *DatapathStats `json:"kernel_datapath,omitempty"`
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
	PortStatus
	Drops map[string]uint64 `json:"drops"`
}

// Drop is a packet that the firewall dropped.
type Drop struct {
	Time      time.Time        `json:"time"`
	Port      string           `json:"port"`
	Direction policy.Direction `json:"direction"`
	Reason    string           `json:"reason"`
	Packet    string           `json:"packet"`
}

// Difference is a packet on which the live flows and a policy disagree.
type Difference struct {
	Port      string           `json:"port"`
	Direction policy.Direction `json:"direction"`
	Packet    string           `json:"packet"`
	// Live is set for a connection that exists now.
	Live   bool   `json:"live"`
	Switch string `json:"switch"`
	Policy string `json:"policy"`
	Reason string `json:"reason"`
}

// Imported is what became of a file's connections.
type Imported struct {
	Port    string `json:"port"`
	Allowed int    `json:"allowed"`
	// Denied are taken in as revoked, so that they cannot be picked up from the other side.
	Denied int `json:"denied"`
	// Skipped have none of the port's addresses, or the port tracks no connections.
	Skipped int `json:"skipped"`
}
