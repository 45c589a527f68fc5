package pipeline

// The flows' priorities, table by table, the highest first. Within a table, the highest flow that matches wins.

// Most helper tables need no more than these.
const (
	priorityFirst     = 100 // Settles the matter before anything else is looked at.
	priorityException = 60  // One port's or one protocol's exception to the usual flows.
	priorityUsual     = 50  // Flows that never overlap, or that all do the same.
	priorityLast      = 0   // What becomes of the rest.
)

// Table 60. Neutron's agent forwards at up to 20, and answers DHCP from 101.
const (
	priorityAside        = 101 // Just above the flows of Neutron's driver.
	priorityFiltered     = 100
	priorityClosed       = 99
	priorityClosedForNow = 98 // A VM that no policy names, for as long as it is in quarantine.
	priorityUnnamedVLAN  = 97 // The frames of a trunk that belong to no filtered port.
	priorityNativeVLAN   = 87 // An open port's frames that belong on its own VLAN.
	priorityTrunkedVLAN  = 86
	priorityOpenPort     = 85 // The rest of an open port's frames.
	priorityReplugged    = 81 // A MAC of the policy, at a port that is not known yet.
	priorityNewPort      = 80
)

// Tables 71, 73 and 81 begin with these.
const (
	priorityRejoin      = 130 // A fragment that must meet the others again before it goes anywhere.
	priorityHandedBack  = 120
	priorityQuarantined = 116
	priorityBlocked     = 115 // Before conntrack, and before all that needs no rule.
)

// Table 71.
const (
	priorityUntag           = 110
	priorityTagged          = 100
	priorityLearnRequest    = 70
	priorityHeldAssertion   = 67
	priorityUnheldAssertion = 66
	priorityOwnAddress      = 65
	priorityOwnMAC          = 50
)

// Tables 72 and 82. Where there is a list of cases, it counts down from its priority.
const (
	priorityImpostor  = 130
	priorityLeftOver  = 125 // From Neutron's driver, at a takeover.
	priorityStateless = 120
	priorityInherit   = 110
	priorityMirrored  = 106
	priorityForged    = 104
	priorityFollow    = 99 // Later fragments follow the first.
	priorityJudge     = 96
	priorityVerdict   = 80
)

// Table 73.
const (
	priorityCopyAnswer     = 108 // The learner's copies, after which the packet comes here again.
	priorityMigrating      = 105
	priorityToFiltered     = 100
	priorityProviderTag    = 95
	priorityKeepFromNormal = 90
	priorityReturning      = 85
	priorityCopyFlood      = 60 // The learner's copy of a DHCP server's broadcast.
	priorityMulticast      = 50
	priorityHandBack       = 1 // At 0, a drop flow of Neutron's driver would replace it.
)

// Table 81.
const (
	priorityTunnelled        = 110
	priorityArrivingFragment = 105
	priorityNeedsNoRule      = 100
	priorityPortsOwnArrival  = 96 // What one port gets because it learns or serves.
	priorityDHCPReply        = 95
	priorityToRules          = 90
)

// The flood table.
const (
	priorityBondEcho      = 100
	priorityLiveMember    = 90
	priorityOtherMember   = 80
	priorityFromBond      = 70
	priorityFloodFragment = 60
	priorityFloodNonIP    = 40
)

// Other helper tables.
const (
	priorityTrackFragment = 110
	priorityFirstFragment = 90
	priorityLaterFragment = 80
	prioritySentFragment  = 70
	priorityJoinedReturn  = 71
	priorityJoinedInherit = 70
	priorityHoldFragment  = 75
	priorityHoldAnswer    = 70
	priorityByTuple       = 60
	priorityUnheldClaim   = 20
	priorityStray         = 11
	priorityUnaddressedIP = 10 // IP from an address that is not the port's.
)
