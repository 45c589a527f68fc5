package pipeline

import "github.com/ovsfw/ovsfw/firewall/flow"

// Registers. Neutron's agent uses those below 5.
var (
	portReg = flow.Bits{Register: 5, Width: 32} // The [PortID] of the filtered port being judged.
	vlanReg = flow.Bits{Register: 6, Width: 32} // The packet's local VLAN.

	zonesReg     = flow.Bits{Register: 7, Width: 32}
	zoneField    = flow.Bits{Register: 7, Width: 16}             // The zone in use; 0 is stateless.
	ownZoneField = flow.Bits{Register: 7, Offset: 16, Width: 16} // The zone that is recorded for the port.

	groupReg  flow.Wide = 4 // reg8 and reg9: the group being tried.
	remoteReg flow.Wide = 5 // reg10 and reg11: the remote being tried, or 0.
	// reg14 and reg15, while rules are tried: the remote of the last one, and then the label for it.
	labelReg flow.Wide = 7

	// reg12 is about the packet's way through the bridge.
	pathReg            = flow.Bits{Register: 12, Width: 32}
	handedBackBit      = flow.Bits{Register: 12, Offset: 0, Width: 1}   // Ordinary forwarding takes over.
	fromFilteredBit    = flow.Bits{Register: 12, Offset: 1, Width: 1}   // It has passed a filtered sender's checks.
	fromTunnelBit      = flow.Bits{Register: 12, Offset: 2, Width: 1}   // Tagged inside a dot1q-tunnel port.
	floodingBit        = flow.Bits{Register: 12, Offset: 3, Width: 1}   // It is one port's copy of a flood.
	bondCheckField     = flow.Bits{Register: 12, Offset: 4, Width: 2}   // How far a flood from a bond has been checked.
	floodJoinedBit     = flow.Bits{Register: 12, Offset: 6, Width: 1}   // A flood's fragments have been through conntrack.
	togetherBit        = flow.Bits{Register: 12, Offset: 7, Width: 1}   // A fragment that has yet to rejoin the others.
	strayBit           = flow.Bits{Register: 12, Offset: 8, Width: 1}   // It is from an address that its port may yet learn.
	copiedBit          = flow.Bits{Register: 12, Offset: 9, Width: 1}   // The daemon has had its copy.
	screenedSentBit    = flow.Bits{Register: 12, Offset: 10, Width: 1}  // Its sender's quarantine has let it go on.
	screenedArrivalBit = flow.Bits{Register: 12, Offset: 11, Width: 1}  // Its receiver's has.
	tagPriorityField   = flow.Bits{Register: 12, Offset: 12, Width: 3}  // The priority in the tag that table 60 has taken off.
	heldBit            = flow.Bits{Register: 12, Offset: 15, Width: 1}  // It is a resolver's answer, which the daemon is to deliver.
	floodBatchField    = flow.Bits{Register: 12, Offset: 16, Width: 16} // Which batch of ports a flood is at.

	// reg13 is about one port's verdict, and starts afresh for each.
	verdictReg       = flow.Bits{Register: 13, Width: 32}
	allowedBit       = flow.Bits{Register: 13, Offset: 0, Width: 1}  // A rule has allowed it.
	judgedBit        = flow.Bits{Register: 13, Offset: 1, Width: 1}  // It is on its second visit to table 72 or 82.
	turnedBit        = flow.Bits{Register: 13, Offset: 2, Width: 1}  // A reply, judged again as a request.
	ingressRulesBit  = flow.Bits{Register: 13, Offset: 3, Width: 1}  // Whose rules: ingress or egress.
	roleField        = flow.Bits{Register: 13, Offset: 4, Width: 2}  // Request, reply or related.
	inheritanceField = flow.Bits{Register: 13, Offset: 6, Width: 2}  // How far the search in an older zone has come.
	arrivingBit      = flow.Bits{Register: 13, Offset: 8, Width: 1}  // Which way the packet goes.
	senderField      = flow.Bits{Register: 13, Offset: 9, Width: 2}  // Who opened a connection that is picked up.
	windowBit        = flow.Bits{Register: 13, Offset: 11, Width: 1} // The port may still have its connections picked up.
	deniedBit        = flow.Bits{Register: 13, Offset: 12, Width: 1} // By a rule.
	rejectBit        = flow.Bits{Register: 13, Offset: 13, Width: 1} // The rule that denied it wants an answer sent.
	helperField      = flow.Bits{Register: 13, Offset: 14, Width: 2} // The helper of the rule that allowed it, or 0.
	relabelBit       = flow.Bits{Register: 13, Offset: 16, Width: 1} // The connection needs the label in labelReg.
	auditedBit       = flow.Bits{Register: 13, Offset: 17, Width: 1} // Allowed only by audit mode.
	answeredBit      = flow.Bits{Register: 13, Offset: 18, Width: 1} // The first answer in such a connection.
	forOwnAddressBit = flow.Bits{Register: 13, Offset: 21, Width: 1} // It is for one of the port's own addresses.
	guessedBit       = flow.Bits{Register: 13, Offset: 22, Width: 1} // Only its ports say what senderField does.
	otherReadingBit  = flow.Bits{Register: 13, Offset: 23, Width: 1} // Judged as if that guess were wrong.
	droppedBit       = flow.Bits{Register: 13, Offset: 20, Width: 1} // Logged as a drop.
	loggedBit        = flow.Bits{Register: 13, Offset: 19, Width: 1} // The log has had its copy.
	inTierBit        = flow.Bits{Register: 13, Offset: 24, Width: 1} // The search has reached a tier.
	secondReadingBit = flow.Bits{Register: 13, Offset: 25, Width: 1} // Only the rules above that tier count.
	tierField        = flow.Bits{Register: 13, Offset: 26, Width: 6} // The last tier that the first reading has reached.
	allButTierField  = flow.Bits{Register: 13, Width: 26}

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
	dataMark    // It is a data connection.
	cameInMark  // A request has arrived at a port that may use any address.
	wentOutMark // One has left it.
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
	Quarantined
	WrongVLAN

	// LastReason is for going through them all.
	LastReason = WrongVLAN
)

var reasonNames = map[Reason]string{
	Spoofed: "spoofed", Invalid: "invalid", Revoked: "revoked", NoRule: "no_rule", Denied: "denied", Blocked: "blocked",
	Quarantined: "quarantined", WrongVLAN: "vlan",
}

func (r Reason) String() string { return reasonNames[r] }

// ForSent returns the reason for a frame that a VM has sent with a tag, or without. See [compiler.tagReason].
func (r Reason) ForSent(isTagged bool) Reason {
	if r == Spoofed && isTagged {
		return WrongVLAN
	}
	return r
}

var ipFamilies = []uint16{flow.IPv4, flow.IPv6}
