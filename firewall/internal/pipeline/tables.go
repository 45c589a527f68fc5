// Package pipeline compiles a policy into flows. docs/pipeline.md walks a packet through them.
package pipeline

import "github.com/ovsfw/ovsfw/firewall/internal/flow"

// Tables that Neutron's operators know.
const (
	tableEntry    = 0  // Shared. On a bridge without an agent, leads to table 60.
	tableCanary   = 23 // The agent's. Its one flow carries the agent's cookie.
	TableClassify = 60 // Shared. Finds the sender's port and VLAN.
	TableSource   = 71 // Checks the sender's addresses.
	TableEgress   = 72 // Decides egress.
	TableHandOver = 73 // Finds the receivers.
	TableArrival  = 81 // Admits what needs no rule.
	TableIngress  = 82 // Decides ingress.
)

// Helper tables.
const (
	tableAddressed    = 170 + iota // What a sender with a valid address may do without a rule.
	tableUnaddressed               // What a sender with only a valid MAC may do.
	tableARPSender                 // The MACs that a port may name in ARP.
	tableAdvertised                // The addresses that a port may advertise.
	tableTrack                     // Conntrack, if the port is stateful.
	tablePortGroups                // A port's groups.
	tableGroupRemotes              // A group's remotes.
	tableFindPeer                  // Picks the address that must be a member.
	tableSources                   // Members, by source address.
	tableDestinations              // Members, by destination address.
	tableFindRule                  // Picks the rule table.
	tableRequests                  // Rules, as the opening side's packets meet them.
	tableReplies                   // Rules, as replies meet them.
	tableTurn                      // Tries a portless connection the other way round.
	tableFlood                     // Copies multicast to filtered ports.
	tableDeliver                   // Removes the VLAN tag.
	tableLearn                     // Keeps the sender's MAC in the learning table.
	tableOutput                    // Outputs.
	tableDrops                     // Counts drops by port and reason.
	tableWatch                     // Empty, unless "fwctl watch" runs.
)

// Registers. Neutron's agent uses those below 5.
var (
	regPort = flow.Bits{Register: 5, Width: 32} // The filtered port being judged.
	regVLAN = flow.Bits{Register: 6, Width: 32} // The packet's local VLAN.

	regZones   = flow.Bits{Register: 7, Width: 32}
	regZone    = flow.Bits{Register: 7, Width: 16}             // The zone in use; 0 is stateless.
	regOwnZone = flow.Bits{Register: 7, Offset: 16, Width: 16} // The port's zone.

	regGroup  flow.Wide = 4 // reg8 and reg9: the group being tried.
	regRemote flow.Wide = 5 // reg10 and reg11: the remote being tried, or 0.

	// reg12 is about the packet's way through the bridge.
	regPath      = flow.Bits{Register: 12, Width: 32}
	handedBack   = flow.Bits{Register: 12, Offset: 0, Width: 1} // Ordinary forwarding takes over.
	fromFiltered = flow.Bits{Register: 12, Offset: 1, Width: 1}
	fromTunnel   = flow.Bits{Register: 12, Offset: 2, Width: 1} // Tagged inside a dot1q-tunnel port.
	flooding     = flow.Bits{Register: 12, Offset: 3, Width: 1}
	bondCheck    = flow.Bits{Register: 12, Offset: 4, Width: 2}
	floodBatch   = flow.Bits{Register: 12, Offset: 16, Width: 16}

	// reg13 is about one port's verdict, and starts afresh for each.
	regVerdict   = flow.Bits{Register: 13, Width: 32}
	allowed      = flow.Bits{Register: 13, Offset: 0, Width: 1}
	judged       = flow.Bits{Register: 13, Offset: 1, Width: 1}
	turned       = flow.Bits{Register: 13, Offset: 2, Width: 1} // A reply, judged again as a request.
	ingressRules = flow.Bits{Register: 13, Offset: 3, Width: 1} // Whose rules: ingress or egress.
	view         = flow.Bits{Register: 13, Offset: 4, Width: 2}
	inheritance  = flow.Bits{Register: 13, Offset: 6, Width: 2}
	arriving     = flow.Bits{Register: 13, Offset: 8, Width: 1} // Which way the packet goes.

	regReason     = flow.Bits{Register: 14, Width: 32} // Why the packet is dropped.
	regLiveMember = flow.Bits{Register: 15, Width: 16} // The bond member whose floods count.
)

// Values of view: how the packet relates to the one that opened its connection.
const (
	asRequest = iota
	asReply
	asRelated
)

// Values of inheritance: how far the search in the predecessor's zone has come.
const (
	inOwnZone = iota
	inInheritedZone
	backInOwnZone
)

// Values of bondCheck.
const (
	bondUnchecked = iota
	bondChecking
	bondChecked
)

// Reason says why a packet was dropped.
type Reason uint32

// The reasons.
const (
	Spoofed Reason = 1 + iota
	Invalid
	Revoked
	NoRule
)

var reasonNames = map[Reason]string{Spoofed: "spoofed", Invalid: "invalid", Revoked: "revoked", NoRule: "no_rule"}

func (r Reason) String() string { return reasonNames[r] }

var ipFamilies = []uint16{flow.IPv4, flow.IPv6}
