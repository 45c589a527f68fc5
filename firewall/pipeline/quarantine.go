package pipeline

import (
	"net/netip"

	"github.com/ovsfw/ovsfw/firewall/flow"
	"github.com/ovsfw/ovsfw/firewall/policy"
)

// A quarantined port's packets are screened before anything else looks at them. Those that pass come back
// with a bit set, and go the usual way, where the bit keeps the port from opening connections.
//
// Only the two flows that lead to the screen have the quarantine's end. Without them the others do nothing.

func (c *compiler) quarantine() {
	for i := range c.Filtered {
		f := &c.Filtered[i]
		q := c.index.QuarantineOf(f.Port)
		if q == nil {
			continue
		}
		c.screen(f, q, egressSide, TableSource, screenedSentBit)
		c.screen(f, q, ingressSide, TableArrival, screenedArrivalBit)
		c.add(tableScreen, priorityLast, flow.Any, drop(Quarantined))

		// The rules found nothing because they were not asked, so the quarantine is the reason.
		opening := f.match().Is(screenedSentBit, 1).Is(arrivingBit, 0).Is(ingressRulesBit, 0)
		for _, reason := range []Reason{NoRule, Revoked} {
			if f.Zone != 0 {
				c.add(tableDrops, priorityFirst, opening.Is(reasonReg, uint32(reason)), drop(Quarantined))
			}
		}
	}
}

func (c *compiler) screen(f *Filtered, q *policy.Quarantine, s side, table uint8, screenedBit flow.Bits) {
	c.addUntil(q.Until, flow.Key{Table: table, Priority: priorityQuarantined, Match: f.match().Is(screenedBit, 0)},
		flow.Do(verdictReg.Set(arrivingBit.With(bit(s.arriving))), flow.Resubmit(tableScreen)))

	packets := f.match().Is(arrivingBit, bit(s.arriving))
	goOn := flow.Do(screenedBit.Set(1), flow.Resubmit(table), screenedBit.Set(0)) // The frame may have another receiver.
	for _, match := range spared(q, s) {
		c.add(tableScreen, priorityUsual, packets.And(match), goOn)
	}
	if f.Zone != 0 { // A stateless port answers by its egress rules.
		c.add(tablePortGroups, priorityException, packets.Is(screenedBit, 1).Is(ingressRulesBit, 0), flow.Drop)
	}
}

var broadcastIPv4 = netip.MustParsePrefix("255.255.255.255/32")

// spared returns the packets of those who may still connect, and the least of ARP, DHCP and discovery that they need.
func spared(q *policy.Quarantine, s side) (matches []flow.Match) {
	for _, prefix := range q.AllowFrom {
		if s.arriving {
			matches = append(matches, flow.Any.From(prefix))
		} else {
			matches = append(matches, flow.Any.To(prefix))
		}
	}
	if q.Spares(policy.IPv4) {
		dhcp := dhcpRequest(flow.Any, flow.IPv4).To(broadcastIPv4)
		if s.arriving {
			dhcp = dhcpReply(flow.Any, flow.IPv4)
		}
		matches = append(matches, flow.Any.Ethertype(flow.ARP), dhcp)
	}
	switch {
	case !q.Spares(policy.IPv6):
	case s.arriving:
		matches = append(matches, dhcpReply(flow.Any, flow.IPv6),
			icmpv6(listenerQuery), icmpv6(routerAdvertisement), icmpv6(neighbourSolicitation), icmpv6(neighbourAdvertisement))
	default:
		for _, link := range []netip.Prefix{policy.LinkMulticast, policy.LinkLocal} {
			matches = append(matches, dhcpRequest(flow.Any, flow.IPv6).To(link))
			for _, messageType := range []uint8{listenerReport, listenerReportV2, routerSolicitation, neighbourSolicitation, neighbourAdvertisement} {
				matches = append(matches, icmpv6(messageType).To(link))
			}
		}
	}
	return matches
}

func (c *compiler) isQuarantined(f *Filtered) bool { return c.index.QuarantineOf(f.Port) != nil }
