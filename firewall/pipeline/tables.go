// Package pipeline compiles a policy into flows. docs/pipeline.md walks a packet through them.
package pipeline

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
	tableWindow     = tableTeach + 1 + iota // Has a timed flow for each port whose connections may be picked up.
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
	tableJoined    // What a packet that came in fragments may do without a rule, and may not.
	tableSpoil     // Makes a first fragment that is not allowed spoil its packet.
	tableRejoin    // Joins the fragments a second time.
	tableRejoined  // Drops those of a spoilt packet.
	tableAnswers   // Copies to the daemon what concerns its own questions.
	tableScreen    // What a port in quarantine may still send and get.
	tableRetag     // Puts the tag back on a frame from a trunk.
	tableListening // Has a timed flow while a daemon waits for the resolvers' answers.

	lastTable = 215
)
