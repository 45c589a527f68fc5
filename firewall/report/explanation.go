package report

import "net/netip"

// Explanation says whether a connection is allowed, and why.
type Explanation struct {
	// Verdict is the policy's: "allow", "drop" or "reject". It is "unknown" if it rests on an end in Unjudged.
	Verdict string `json:"verdict"`
	Packet  string `json:"packet"`
	// Sender and Receiver are nil for an address that is no port of the policy.
	Sender   *Side `json:"sender"`
	Receiver *Side `json:"receiver"`
	// Unjudged says, for "sender" or "receiver", why an end that may be filtered elsewhere was not judged.
	Unjudged map[string]string `json:"unjudged,omitempty"`
	// Unreachable, unless empty, is why the packet does not get to the receiver, whatever the rules say.
	Unreachable string `json:"unreachable,omitempty"`
	// Notes say what happens between the ends.
	Notes []string `json:"notes,omitempty"`
	// Differs is set if the switch was asked, and does something else than the policy says.
	Differs     bool         `json:"switch_differs"`
	Connections []Connection `json:"connections"`
	// OtherHolders may use either address too, by an address pair. Their own rules apply to that.
	OtherHolders []Holder `json:"other_holders"`
	// Listeners has every port but the sender, if the packet goes to a multicast or broadcast address.
	Listeners []Side `json:"listeners,omitempty"`
	// StandIn is set if the packet has a made-up address, for a port or a name that has none yet.
	StandIn bool `json:"stand_in,omitempty"`
	// Refused has what the daemon has lately refused to either port, and to any port that wanted either address.
	Refused []RefusedAddress `json:"refused_addresses,omitempty"`
}

// Side is the verdict at one end.
type Side struct {
	Port string `json:"port"`
	// PortID is Neutron's, or another platform's iface-id.
	PortID  string `json:"port_id,omitempty"`
	Verdict string `json:"verdict"`
	Reason  string `json:"reason"`
	// Audit is the verdict that the port would give if it were not in audit mode, where that differs.
	Audit string `json:"audit,omitempty"`
	// Blocked is set if "fwctl block" has cut the other end off.
	Blocked bool `json:"blocked,omitempty"`
	// Quarantined is set if "fwctl quarantine" has cut the port off.
	Quarantined bool `json:"quarantined,omitempty"`
	// Learned is set if the port's address is one that it has learned.
	Learned bool `json:"learned,omitempty"`
	// Name is the DNS name by which the other end is in the rule's address group.
	Name string `json:"name,omitempty"`
	// Group and Rule decide the connection. If no rule does, they are the nearest one that allows, and
	// Mismatch says what keeps it from matching.
	Group    string `json:"group,omitempty"`
	Rule     string `json:"rule,omitempty"`
	Mismatch string `json:"mismatch,omitempty"`
	// Switch is the verdict of the live flows, if they were asked.
	Switch string `json:"switch,omitempty"`
}

// Holder is a port that may use an address for which another answers.
type Holder struct {
	Address netip.Addr `json:"address"`
	Port    string     `json:"port"`
}
