// Package learn finds out which addresses a VM has. It is pure: it is given packets and the time, and returns
// the packets to send.
//
// # The states of an address
//
// Each address is in one of these states for one VM on one VLAN.
//
//	              the VM claims it,                somebody vouches, and
//	              or sends from it                 nobody else has it
//	unknown ──────────────────────────▶ checking ───────────────────────▶ held ◀────▶ dormant
//	   │ ▲                               ▲    │                           ▲ │
//	   │ │ the VM has stopped trying     │    │ a no, or silence          │ │ the lease ends, or a NAK, a release
//	   │ │                  it tries     │    ▼                           │ │ or a decline; another VM rightly
//	   │ └───────────────── again ──── refused ── its holder loses it ───▶│ │ gets it; "fwctl forget"
//	   │                                                                  │ ▼
//	   └────────── a trusted server answers the VM's own request ─────────┘ unknown
//
// Only a held address passes. A dormant one is kept for a VM that the policy does not let have it now, or that is
// on another VLAN. It is held again as soon as that changes, and stands in nobody's way meanwhile.
//
// Three rules decide a check.
//
//   - Traffic heals. A packet from an address that is not held starts a check, as RFC 7513 calls for in its data
//     snooping. So nothing depends on the daemon having seen one particular packet.
//   - Somebody vouches. For IPv4 that is the DHCP server, which is asked as a rebooting client would ask it (RFC 2131,
//     section 4.3.2). For IPv6 it is a router's prefix (RFC 4862), or else a DHCPv6 server's confirmation (RFC 8415,
//     section 18.3.3). A link-local address needs nobody.
//   - We ask, and the guest does not. Whether another machine has an IPv6 address is found out by our own
//     solicitation, and silence counts only if the router's answer to another shows that we could have heard. RFC 6620
//     asks by duplicate address detection, but that makes a booting guest give its address up.
//
// In a fleet, "held" is only this host's claim. The address passes when etcd has granted it: see package fleet.
package learn

import (
	"bytes"
	"cmp"
	"net/netip"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"golang.org/x/time/rate"

	"github.com/ovsfw/ovsfw/firewall/policy"
)

// A VM is a network interface on a VLAN. Two VLANs may have the same MAC.
type VM struct {
	MAC  policy.MAC
	VLAN policy.VLAN
}

func vmOf(l policy.Learned) VM { return VM{l.MAC, l.VLAN} }

func (vm VM) compare(other VM) int {
	return cmp.Or(bytes.Compare(vm.MAC[:], other.MAC[:]), cmp.Compare(vm.VLAN, other.VLAN))
}

// A slot is an address on a VLAN. It has one holder at most.
type slot struct {
	vlan    policy.VLAN
	address netip.Addr
}

// An account is all that is known of one VM's addresses.
type account struct {
	VM
	// entries are held or dormant, in the order in which they came. Published is what [Ledger.Learned] says of them.
	entries   []entry
	published []policy.Learned
	// trials are the addresses that are being checked, or have been refused.
	trials map[netip.Addr]*trial
	// lost has when the VM lost each of its last addresses.
	lost map[netip.Addr]time.Time
	// givenUp are addresses that the VM has lost here, and that a fleet may still list.
	givenUp map[netip.Addr]bool

	// requests are the VM's last ones to a DHCP server, and identity is how it names itself there.
	requests []request
	identity dhcpv4.Options

	// changes paces what is published, and checks the new checks.
	changes, checks *rate.Limiter
	// rollCall is when the VM was last asked which of its addresses it still has.
	rollCall time.Time
	// lastSent is when it last sent from an address that it did not hold, and lastPlugged when it was last seen here.
	lastSent, lastPlugged time.Time
	lastComplained        time.Time
}

type entry struct {
	policy.Learned
	// borrowed is set if only the fleet's word stands behind it.
	borrowed bool
	// silent is set from a roll call until the VM answers it.
	silent bool
	// granted is when a claim was, or zero if that was before the daemon's start.
	granted time.Time
	// unannounced is set until the address is in force, if the switch has dropped what the VM said of it.
	unannounced bool
}

// A trial is an address that is being checked or, with a refusal, one that has been refused.
type trial struct {
	refusal error
	// earlierRefusal is still shown while the address is checked again.
	earlierRefusal error
	// due is when a check takes its next step, or when a refused address may be checked again.
	due time.Time
	// wanted is when the VM last tried to use it.
	wanted time.Time
	// claimed is when the VM last tested it for duplicates.
	claimed time.Time
	// dropped is set if the VM has sent from it, and contested if it was refused because another has it.
	dropped, contested bool
	// asked counts the steps of the check, and refusals the checks that have failed.
	asked, refusals int
	// transaction is that of our own question to a DHCP server, or 0.
	transaction uint32
	// lease, unless nil, is a server's grant that waits for another VM to lose the address.
	lease *policy.Learned
	// calls counts how often that VM has been asked whether it still has it. NextCall is zero once it has answered.
	calls    int
	nextCall time.Time

	// confirmed is set when a DHCPv6 server has said that the address belongs on this link.
	confirmed bool
	// prober is the address from which this check asks.
	prober netip.Addr
	// routerHeard is set when a router has answered there since the last step, and roundsHeard counts such steps.
	routerHeard bool
	roundsHeard int
	// answersBefore is how many answers had come from outside when the check began.
	answersBefore int
}

func (t *trial) isChecking() bool { return t.refusal == nil }

func (t *trial) isRetried() bool {
	return t.contested && t.lease == nil && t.due.Sub(t.wanted) < failOverTime
}

// waits reports whether the trial may go on without a packet from the VM.
func (t *trial) waits() bool { return t.isChecking() || t.isRetried() || t.lease != nil }

// Refusal is an address that a VM has lately tried to use, and may not.
type Refusal struct {
	VM
	Address netip.Addr
	Reason  string
	Wanted  time.Time
}
