package pipeline

import (
	"fmt"

	"github.com/ovsfw/ovsfw/firewall/flow"
	"github.com/ovsfw/ovsfw/firewall/policy"
)

// A MeterKind is a reason to limit some of a port's packets. Each port has a meter of its own for each.
type MeterKind uint8

// The kinds. The first meterKinds have one range of IDs, and there is room for laterKinds in a second.
const (
	meterRequests  MeterKind = iota // DHCP requests that a learning port sends.
	meterLeases                     // Copies of the DHCP replies that it gets.
	meterClaims                     // Copies of those requests, and of its claims to IPv6 addresses.
	meterAnswers                    // Copies of its answers to the daemon.
	meterLog                        // Copies for the packet log.
	meterReject                     // Copies of the packets to answer with a refusal.
	meterStrays                     // Copies of what it sends from addresses that it does not hold.
	meterAnswering                  // Those answers themselves.
	meterQuestions                  // Copies of its questions to the resolvers.
	meterHeld                       // Their answers, on the way through the daemon.
)

// meterUses has each kind's rate in packets a second, and the ports that need it.
var meterUses = map[MeterKind]struct {
	rate     uint32
	isNeeded func(*policy.Policy, *policy.Port) bool
}{
	meterRequests: {50, learns},
	meterLeases:   {100, learns},
	meterClaims:   {100, learns},
	meterStrays:   {100, learns},
}

// The switch takes no ID above its number of meters, which is 200,000 in the kernel. So ports whose
// numbers are meterSlots apart share their meters.
const (
	firstMeter = 1 << 15
	meterKinds = 8
	laterKinds = 2
	meterSlots = 1 << 14
)

// ID returns the meter of this kind for a port's number.
func (k MeterKind) ID(port uint16) uint32 {
	slot := uint32(port) % meterSlots
	if k >= meterKinds {
		return firstMeter + meterSlots*meterKinds + slot*laterKinds + uint32(k-meterKinds)
	}
	return firstMeter + slot*meterKinds + uint32(k)
}

// IsMeterID reports whether [MeterKind.ID] can return id.
func IsMeterID(id uint32) bool {
	return id >= firstMeter && id < firstMeter+meterSlots*(meterKinds+laterKinds)
}

// Meters returns the rate, by ID, of each meter that the flows of [Compile] may use.
func Meters(p *policy.Policy, layout Layout) map[uint32]uint32 {
	rates := logMeters(p, layout)
	for kind, use := range meterUses {
		for _, f := range layout.Filtered {
			if use.isNeeded(p, f.Port) {
				rates[kind.ID(f.OFPort)] = use.rate
			}
		}
	}
	layout.addLearningMeters(rates)
	if p.HasNames() {
		for _, f := range usingNames(policy.NewIndex(p), layout.Filtered) {
			rates[meterQuestions.ID(f.OFPort)] = dnsRate
			rates[meterHeld.ID(f.OFPort)] = dnsRate
		}
	}
	return rates
}

// copyTo sends a copy of the packet to a controller ID. Above the rate only the copy is lost.
func (k MeterKind) copyTo(controller, port uint16) flow.Actions {
	return flow.Actions(fmt.Sprintf("controller(id=%d,meter_id=%d)", controller, k.ID(port)))
}

// limit drops the packet itself above the rate. It must be a flow's first action.
func (k MeterKind) limit(port uint16) flow.Actions {
	return flow.Actions(fmt.Sprintf("meter:%d", k.ID(port)))
}

// CopiesThroughMeter reports whether the actions send a controller a copy through a meter.
func CopiesThroughMeter(actions flow.Actions) bool { return actions.Contains("meter_id=") }
