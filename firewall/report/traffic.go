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
	// State, Age and Bytes are there as far as the datapath keeps them. Age and Expires are in seconds.
	State   string `json:"state,omitempty"`
	Age     *int64 `json:"age_seconds,omitempty"`
	Expires uint32 `json:"expires_in_seconds,omitempty"`
	Bytes   uint64 `json:"bytes,omitempty"`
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
	// LastUsed is zero if the rule has not been seen to decide a packet.
	LastUsed time.Time `json:"last_used,omitzero"`
}

// UnusedRule is one that has not decided a packet for some time.
type UnusedRule struct {
	Group string `json:"group"`
	Rule  string `json:"rule"`
	// LastUsed is zero if it never has. WatchedSince is zero if no host has had a VM with the rule.
	LastUsed     time.Time `json:"last_used,omitzero"`
	WatchedSince time.Time `json:"watched_since,omitzero"`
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
	// Headers has no addresses for a frame that is not IP.
	Headers policy.Packet `json:"-"`
}

// Top is the busiest traffic of some ports, most first.
type Top struct {
	Peers    []Talk   `json:"peers"`
	Services []Talk   `json:"services"`
	Warnings []string `json:"warnings"`
}

// Talk is the traffic of one port with one peer, or of one service, that has one verdict.
type Talk struct {
	Port      string           `json:"port"`
	Direction policy.Direction `json:"direction"`
	Peer      netip.Addr       `json:"peer,omitzero"`
	// PeerPort is the name of the port that has that address.
	PeerPort    string `json:"peer_port,omitempty"`
	Service     string `json:"service,omitempty"`
	Connections int    `json:"connections"`
	Bytes       uint64 `json:"bytes,omitempty"`
	// Dropped counts the packets that were seen to be dropped meanwhile.
	Dropped int    `json:"dropped"`
	Verdict string `json:"verdict"`
	// Reason is the most common one.
	Reason string `json:"reason"`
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
