// Package pipeline compiles a policy into flows. docs/pipeline.md walks a packet through them.
package pipeline

import (
	"github.com/ovsfw/ovsfw/firewall/flow"
)

// Tables that Neutron's operators know.
const (
	TableEntry    = 0  // Shared. On a bridge without an agent, leads to table 60.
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

// Tables that are empty until the pipeline steps aside for Neutron's driver.
const (
	tableAsideClassify = tableWatch + 1 + iota
	tableAsideSource
	tableAsideEgress
	tableAsideHandOver
	tableAsideArrival
	tableAsideIngress
	tableTeach // Shows connections to that driver's zones.
)

// More helper tables.
const (
	tableWindow     = tableTeach + 1 + iota // Has a lease for each port whose connections may be picked up.
	tableSender                             // Says which side of an unknown TCP connection is speaking.
	tableCompare                            // Finds out whether a packet's two ports are equal.
	tableRecall                             // Reads from a connection's label in which remote its peer is.
	tableLabel                              // Finds the label that says so.
	tableLogRule                            // Logs the packet if a rule has just decided it.
	tableAudit                              // Allows what the rules have not.
	tableLog                                // Copies a packet to the daemon's log.
	tableFindDenied                         // These three are tables 177 to 179 for rules that deny.
	tableDeniedSources
	tableDeniedDestinations
	tableJoined   // What a packet that came in fragments may do without a rule, and may not.
	tableSpoil    // Makes a first fragment that is not allowed spoil its packet.
	tableRejoin   // Joins the fragments a second time.
	tableRejoined // Drops those of a spoilt packet.

	lastTable = 215
)

// Registers. Neutron's agent uses those below 5.
var (
	portReg = flow.Bits{Register: 5, Width: 32} // The filtered port being judged.
	vlanReg = flow.Bits{Register: 6, Width: 32} // The packet's local VLAN.

	zonesReg     = flow.Bits{Register: 7, Width: 32}
	zoneField    = flow.Bits{Register: 7, Width: 16}             // The zone in use; 0 is stateless.
	ownZoneField = flow.Bits{Register: 7, Offset: 16, Width: 16} // The zone that is recorded for the port.

	groupReg  flow.Wide = 4 // reg8 and reg9: the group being tried.
	remoteReg flow.Wide = 5 // reg10 and reg11: the remote being tried, or 0.
	// reg14 and reg15, while rules are tried: the remote of the last one, and then the label for it.
	labelReg flow.Wide = 7

	// reg12 is about the packet's way through the bridge.
	pathReg         = flow.Bits{Register: 12, Width: 32}
	handedBackBit   = flow.Bits{Register: 12, Offset: 0, Width: 1} // Ordinary forwarding takes over.
	fromFilteredBit = flow.Bits{Register: 12, Offset: 1, Width: 1}
	fromTunnelBit   = flow.Bits{Register: 12, Offset: 2, Width: 1} // Tagged inside a dot1q-tunnel port.
	floodingBit     = flow.Bits{Register: 12, Offset: 3, Width: 1}
	bondCheckField  = flow.Bits{Register: 12, Offset: 4, Width: 2}
	floodJoinedBit  = flow.Bits{Register: 12, Offset: 6, Width: 1} // A flood's fragments have been through conntrack.
	togetherBit     = flow.Bits{Register: 12, Offset: 7, Width: 1} // A fragment that has yet to rejoin the others.
	floodBatchField = flow.Bits{Register: 12, Offset: 16, Width: 16}

	// reg13 is about one port's verdict, and starts afresh for each.
	verdictReg       = flow.Bits{Register: 13, Width: 32}
	allowedBit       = flow.Bits{Register: 13, Offset: 0, Width: 1}
	judgedBit        = flow.Bits{Register: 13, Offset: 1, Width: 1}
	turnedBit        = flow.Bits{Register: 13, Offset: 2, Width: 1} // A reply, judged again as a request.
	ingressRulesBit  = flow.Bits{Register: 13, Offset: 3, Width: 1} // Whose rules: ingress or egress.
	roleField        = flow.Bits{Register: 13, Offset: 4, Width: 2}
	inheritanceField = flow.Bits{Register: 13, Offset: 6, Width: 2}
	arrivingBit      = flow.Bits{Register: 13, Offset: 8, Width: 1} // Which way the packet goes.
	senderField      = flow.Bits{Register: 13, Offset: 9, Width: 2}
	windowBit        = flow.Bits{Register: 13, Offset: 11, Width: 1}
	deniedBit        = flow.Bits{Register: 13, Offset: 12, Width: 1} // By a rule.
	rejectBit        = flow.Bits{Register: 13, Offset: 13, Width: 1}
	helperField      = flow.Bits{Register: 13, Offset: 14, Width: 2}
	relabelBit       = flow.Bits{Register: 13, Offset: 16, Width: 1}
	auditedBit       = flow.Bits{Register: 13, Offset: 17, Width: 1} // Allowed only by audit mode.
	answeredBit      = flow.Bits{Register: 13, Offset: 18, Width: 1} // The first answer in such a connection.
	forOwnAddressBit = flow.Bits{Register: 13, Offset: 21, Width: 1}
	guessedBit       = flow.Bits{Register: 13, Offset: 22, Width: 1} // Only its ports say what senderField does.
	otherReadingBit  = flow.Bits{Register: 13, Offset: 23, Width: 1} // Judged as if that guess were wrong.
	droppedBit       = flow.Bits{Register: 13, Offset: 20, Width: 1} // Logged as a drop.
	loggedBit        = flow.Bits{Register: 13, Offset: 19, Width: 1}

	reasonReg       = flow.Bits{Register: 14, Width: 32} // Why the packet is dropped.
	liveMemberField = flow.Bits{Register: 15, Width: 16} // The bond member whose floods count.
)

// Values of roleField: how the packet relates to the one that opened its connection.
const (
	asRequest = iota
	asReply
	asRelated
)

// Values of inheritanceField: how far the search in the predecessor's zone has come.
const (
	inOwnZone = iota
	inInheritedZone
	backInOwnZone
)

// Values of senderField: what is known of a TCP connection that conntrack did not see open.
const (
	senderUnsorted = iota
	senderOpened
	senderAnswers
	senderUnsure
)

// The bits of ct_mark besides [flow.InvalidMark]. A data connection starts with those of its control connection.
const (
	unsureMark        flow.MarkBit = 1 + iota // Either side may have opened it, as far as anyone knows.
	answeredMark                              // Audit mode has logged its first answer.
	helpedIngressMark                         // An ingress rule has given it a helper.
	helpedEgressMark
	dataMark // It is a data connection.
)

// Values of bondCheckField.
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
	Denied
	Blocked

	// LastReason is for going through them all.
	LastReason = Blocked
)

var reasonNames = map[Reason]string{
	Spoofed: "spoofed", Invalid: "invalid", Revoked: "revoked", NoRule: "no_rule", Denied: "denied", Blocked: "blocked",
}

func (r Reason) String() string { return reasonNames[r] }

var ipFamilies = []uint16{flow.IPv4, flow.IPv6}
