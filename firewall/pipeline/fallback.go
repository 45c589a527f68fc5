package pipeline

import (
	"github.com/ovsfw/ovsfw/firewall/flow"
	"github.com/ovsfw/ovsfw/firewall/policy"
)

// Priorities of the [Fallback] in table 0.
const (
	priorityToShut   = 400
	priorityFromOpen = 300
	priorityFromShut = 200
	priorityForward  = 100
)

// Fallback returns the few flows that serve a bare bridge when nothing can compile its policy. The host and its
// uplinks work. A VM of the policy cannot send wherever it is plugged, and those with the MACs in local get no
// unicast. The flows are ours by their match, so the next bundle deletes them.
func Fallback(layout Layout, local []policy.MAC) (flows []flow.Flow) {
	if layout.EntryPriority == 0 { // Forwarding is another owner's job.
		return nil
	}
	add := func(priority uint16, match flow.Match, actions flow.Actions) {
		flows = append(flows, flow.Flow{Key: flow.Key{Table: TableEntry, Priority: priority, Match: match.Is(handedBackBit, 0)}, Actions: actions})
	}
	for _, mac := range local {
		add(priorityToShut, flow.Any.ToMAC(mac), flow.Drop)
	}
	for _, open := range layout.Open { // An uplink may bring frames of the policy's VMs on other hosts.
		add(priorityFromOpen, flow.Any.InPort(open.OFPort), flow.Normal)
	}
	for _, mac := range layout.namedMACs() {
		add(priorityFromShut, flow.Any.FromMAC(mac), flow.Drop)
	}
	add(priorityForward, flow.Any, flow.Normal)
	return flows
}
