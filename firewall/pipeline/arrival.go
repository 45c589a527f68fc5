package pipeline

import (
	"github.com/ovsfw/ovsfw/firewall/flow"
)

// admitArrivals fills table 81: what a VM may receive without a rule.
func (c *compiler) admitArrivals() {
	accept := flow.Resubmit(tableDeliver)
	c.add(TableArrival, priorityTunnelled, flow.Any.Is(fromTunnelBit, 1), drop(NoRule))
	c.add(TableArrival, priorityNeedsNoRule, flow.Any.Ethertype(flow.ARP), accept)
	for _, ethertype := range c.policy.PermittedEthertypes {
		c.add(TableArrival, priorityNeedsNoRule, flow.Any.Ethertype(ethertype), accept)
	}
	for _, messageType := range []uint8{
		listenerQuery, listenerReport, listenerDone, listenerReportV2,
		routerAdvertisement, neighbourSolicitation, neighbourAdvertisement,
	} {
		c.add(TableArrival, priorityNeedsNoRule, icmpv6(messageType), accept)
	}
	c.add(TableArrival, priorityNeedsNoRule, igmp, accept)
	c.add(TableArrival, priorityDHCPReply, dhcpReply(flow.Any, flow.IPv4), accept)
	c.add(TableArrival, priorityDHCPReply, dhcpReply(flow.Any, flow.IPv6), accept)
	for _, ip := range ipFamilies {
		c.add(TableArrival, priorityToRules, flow.Any.Ethertype(ip), verdictReg.Set(arrivingBit.With(1)), flow.Resubmit(tableTrack))
	}
	c.add(TableArrival, priorityLast, flow.Any, drop(NoRule))
}
