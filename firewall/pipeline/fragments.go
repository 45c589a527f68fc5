package pipeline

import (
	"github.com/ovsfw/ovsfw/firewall/flow"
	"github.com/ovsfw/ovsfw/firewall/policy"
)

// A fragment gets the verdict of its whole packet. So it goes through conntrack before any flow reads a port
// or an ICMP type, also at a stateless port and in a flood. The kernel then hands on the whole packet.

func (c *compiler) joinFragments() {
	for _, ip := range ipFamilies {
		fragment := flow.Any.Ethertype(ip).Fragmented()
		c.add(tableAddressed, prioritySentFragment, fragment, verdictReg.Set(0), flow.Resubmit(tableTrack))
		c.add(TableArrival, priorityArrivingFragment, fragment, verdictReg.Set(arrivingBit.With(1)), flow.Resubmit(tableTrack))
		if c.judgesFloods() { // Once, for all of the copies.
			c.add(tableFlood, priorityFloodFragment, fragment.Is(floodJoinedBit, 0), floodJoinedBit.Set(1), flow.TrackIn(c.SpareZone, tableFlood))
		}
		c.addInOrder(tableTrack, priorityTrackFragment,
			when(fragment.Is(floodingBit, 1), flow.Resubmit(tableJoined)),
			when(fragment.Is(zoneField, 0), flow.TrackIn(c.SpareZone, tableJoined)),
			when(fragment, togetherBit.Set(0), flow.Track(zoneField, tableJoined)))
	}
	c.judgeJoinedDHCP()
	if c.FragmentsApart {
		c.keepFragmentsTogether()
	}
}

// judgeJoinedDHCP makes up for the tables that the fragments have skipped.
func (c *compiler) judgeJoinedDHCP() {
	sent := flow.Any.Is(arrivingBit, 0)
	arriving := flow.Any.Is(arrivingBit, 1)
	for _, ip := range ipFamilies {
		c.add(tableJoined, priorityUsual, dhcpRequest(sent, ip), egressSide.accept)
		c.add(tableJoined, priorityUsual, dhcpReply(arriving, ip), ingressSide.accept)
		for _, f := range c.Filtered {
			if f.Port.Serves.DHCP {
				c.add(tableJoined, priorityException, dhcpReply(sent.And(f.match()), ip), egressSide.accept)
				c.add(tableJoined, priorityException, dhcpRequest(arriving.And(f.match()), ip), ingressSide.accept)
			}
		}
	}
	c.add(tableJoined, priorityLast, sent, flow.Resubmit(egressSide.table))
	c.add(tableJoined, priorityLast, arriving, flow.Resubmit(ingressSide.table))
}

// keepFragmentsTogether is for the userspace datapath, whose conntrack hands on the fragments again. Only the first
// has ports, and the others learn nothing of it but whether the whole is valid. So the first is judged, and spoilt
// unless it is allowed. Then all go through conntrack once more, and pass or fail together.
//
// The bridge must handle fragments as "nx-match", or it hides the first one's ports too.
func (c *compiler) keepFragmentsTogether() {
	together := flow.Any.Is(togetherBit, 1)
	rejoin := flow.Do(togetherBit.Set(0), flow.Clone(flow.Resubmit(tableRejoin)))
	for _, ip := range ipFamilies {
		for _, protocol := range c.spoilable(ip) {
			c.add(tableJoined, priorityFirstFragment, flow.Any.Is(togetherBit, 0).TrackedAs(ip, protocol).Fragmented(),
				togetherBit.Set(1), flow.Resubmit(tableJoined), flow.Resubmit(tableSpoil))
			c.add(tableSpoil, priorityUsual, together.Protocol(ip, protocol), togetherBit.Set(0), flow.Clone(flow.Spoil(protocol), flow.Resubmit(tableRejoin)))
		}
		// The others follow the first as far as its zone may still change.
		later := together.Ethertype(ip).LaterFragment()
		c.add(tableJoined, priorityLaterFragment, later.Is(zoneField, 0), rejoin)
		c.add(TableEgress, priorityFollow, later, rejoin)
		c.add(TableIngress, priorityFollow, later, rejoin)

		// Conntrack keeps fragments apart by zone, so each copy of a flood needs its own. It leaves nothing there.
		c.addInOrder(tableRejoin, priorityUsual,
			when(flow.Any.Ethertype(ip).Is(floodingBit, 1), flow.Track(flow.Bits{Register: portReg.Register, Width: 16}, tableRejoined)),
			when(flow.Any.Ethertype(ip).Is(zoneField, 0), flow.TrackIn(c.SpareZone, tableRejoined)),
			when(flow.Any.Ethertype(ip), flow.CommitAndTrack(zoneField, tableRejoined)))
	}
	c.add(tableSpoil, priorityLast, together, rejoin)
	c.add(TableHandOver, priorityRejoin, together, rejoin)
	c.add(tableDeliver, priorityRejoin, together, rejoin)
	for _, s := range []side{egressSide, ingressSide} {
		c.add(tableRejoined, priorityUsual, flow.Any.Is(arrivingBit, bit(s.arriving)).State(0, flow.Invalid), s.accept)
	}
}

// spoilable returns the protocols whose rules read more than a later fragment has.
func (c *compiler) spoilable(ip uint16) []uint8 {
	protocols := []uint8{policy.TCP, policy.UDP, policy.ICMP}
	if ip == flow.IPv6 {
		protocols[2] = policy.ICMPv6
	}
	if !c.SCTPByAddress {
		protocols = append(protocols, policy.SCTP)
	}
	return protocols
}

// findRulesForFragments applies where conntrack's tuple is the first packet of the connection as it is being
// judged. It is not for a reply that is turned round, nor for a connection that is picked up.
func (c *compiler) findRulesForFragments(noteRemote flow.Actions) {
	if !c.FragmentsApart {
		return
	}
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
