package pipeline

import "github.com/ovsfw/ovsfw/firewall/internal/flow"

// A fragment gets the verdict of its whole packet. So it goes through conntrack before any flow reads a port
// or an ICMP type, also at a stateless port and in a flood. The kernel then hands on the whole packet. The
// userspace datapath hands on the fragments again, each with its connection's tuple, and there they are
// judged by that. For this the bridge must handle fragments as "nx-match", or it hides those ports too.

// Priorities above the flows that a fragment must skip.
const (
	prioritySentFragment     = 70
	priorityArrivingFragment = 105
	priorityTrackFragment    = 110
	priorityFloodFragment    = 60
	priorityJoined           = 135
	priorityByTuple          = 60
)

func (c *compiler) joinFragments() {
	for _, ip := range ipFamilies {
		fragment := flow.Any.Ethertype(ip).Fragmented()
		c.add(tableAddressed, prioritySentFragment, fragment, verdictReg.Set(inFragmentsBit.With(1)), flow.Resubmit(tableTrack))
		c.add(TableArrival, priorityArrivingFragment, fragment, verdictReg.Set(inFragmentsBit.With(1)|arrivingBit.With(1)), flow.Resubmit(tableTrack))
		if !c.policy.PassFloods { // Once, for all of the copies.
			c.add(tableFlood, priorityFloodFragment, fragment.Is(floodJoinedBit, 0), floodJoinedBit.Set(1), flow.TrackIn(c.SpareZone, tableFlood))
		}
		for _, s := range []side{egressSide, ingressSide} {
			stateless := fragment.Is(arrivingBit, bit(s.arriving)).Is(zoneField, 0).Is(floodingBit, 0)
			c.add(tableTrack, priorityTrackFragment, stateless, flow.TrackIn(c.SpareZone, s.table))

			joined := flow.Any.Is(inFragmentsBit, 1).State(flow.New, flow.Related).Ethertype(ip)
			c.add(s.table, priorityJoined, joined, inFragmentsBit.Set(0), flow.ResubmitAsConnection(tableJoined))
		}
	}
	c.judgeJoinedDHCP()
}

// judgeJoinedDHCP makes up for the tables that the fragments have skipped.
func (c *compiler) judgeJoinedDHCP() {
	sent, arriving := flow.Any.Is(arrivingBit, 0), flow.Any.Is(arrivingBit, 1)
	for _, ip := range ipFamilies {
		c.add(tableJoined, 50, dhcpRequest(sent, ip), egressSide.accept)
		c.add(tableJoined, 50, dhcpReply(sent, ip), drop(Spoofed))
		c.add(tableJoined, 50, dhcpReply(arriving, ip), ingressSide.accept)
		for _, f := range c.Filtered {
			if f.Port.Serves.DHCP {
				c.add(tableJoined, 60, dhcpReply(sent.And(f.match()), ip), egressSide.accept)
				c.add(tableJoined, 60, dhcpRequest(arriving.And(f.match()), ip), ingressSide.accept)
			}
		}
	}
	c.add(tableJoined, 0, sent, flow.Resubmit(egressSide.table))
	c.add(tableJoined, 0, arriving, flow.Resubmit(ingressSide.table))
}

// findRulesForFragments applies where conntrack's tuple is the first packet of the connection as it is being
// judged. It is not for a reply that is turned round, nor for a connection that is picked up.
func (c *compiler) findRulesForFragments(noteRemote flow.Actions) {
	plainly := undecided.Is(turnedBit, 0).Is(senderField, senderUnsorted)
	for _, ip := range ipFamilies {
		fragment := plainly.Ethertype(ip).Fragmented()
		for _, match := range []flow.Match{
			fragment.Is(roleField, asRequest).State(flow.New, flow.Reply|flow.Related),
			fragment.Is(roleField, asRequest).State(flow.Established, flow.Reply|flow.Related),
			fragment.Is(roleField, asReply).State(flow.Established|flow.Reply, flow.Related),
		} {
			c.add(tableFindRule, priorityByTuple, match, noteRemote, flow.ResubmitAsConnection(tableRequests))
		}
	}
}
