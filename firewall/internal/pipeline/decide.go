package pipeline

import (
	"slices"

	"github.com/ovsfw/ovsfw/firewall/internal/flow"
	"github.com/ovsfw/ovsfw/firewall/policy"
)

// A side is one of the two mirror-image tables that decide.
type side struct {
	table    uint8
	arriving bool
	accept   flow.Actions
}

var (
	egressSide  = side{TableEgress, false, flow.Resubmit(TableHandOver)}
	ingressSide = side{TableIngress, true, flow.Resubmit(tableDeliver)}
)

var stateless = flow.Any.Is(regZone, 0)

// track looks the packet up in the port's zone, whatever tracking it has met before.
func (c *compiler) track() {
	for _, s := range []side{egressSide, ingressSide} {
		way := flow.Any.Is(arriving, bit(s.arriving))
		c.add(tableTrack, 100, way.Is(regZone, 0), flow.Resubmit(s.table))
		for _, ip := range ipFamilies {
			c.add(tableTrack, 50, way.Ethertype(ip), flow.Track(regZone, s.table))
		}
	}
}

// judge tries one direction's rules on the packet in table next, and comes back with the result.
func (s side) judge(ingress bool, as, flags uint32, next uint8) flow.Actions {
	verdict := judged.With(1) | arriving.With(bit(s.arriving)) | ingressRules.With(bit(ingress)) | view.With(as) | flags
	return flow.Do(regVerdict.Set(verdict), flow.Resubmit(next), flow.Resubmit(s.table))
}

// decide fills table 72 or 82. A packet visits it twice: to be judged, and to meet the verdict.
func (c *compiler) decide(s side) {
	c.refuseImpostors(s)
	c.searchInheritedZone(s)

	// Every packet is judged by today's rules for the direction in which its connection opened.
	before := flow.Any.Is(judged, 0)
	by := func(ingress bool, as uint32) flow.Actions { return s.judge(ingress, as, 0, tablePortGroups) }
	c.add(s.table, 120, stateless.Is(judged, 0), by(s.arriving, asRequest))
	// On the kernel datapath, OVS 3.1 loses the tuple of an error that runs the opener's way. Only
	// the mark can then say that the connection is revoked.
	for _, ip := range ipFamilies {
		c.add(s.table, 96, before.RelatedToUnknown(ip).Unmarked(), s.accept)
	}
	c.add(s.table, 95, before.State(flow.Related|flow.Reply, 0), by(!s.arriving, asRelated))
	c.add(s.table, 95, before.State(flow.Related, flow.Reply), by(s.arriving, asRelated))
	c.add(s.table, 92, before.State(flow.Established|flow.Reply, 0), by(!s.arriving, asReply))
	c.add(s.table, 91, before.State(flow.Established, flow.Reply), by(s.arriving, asRequest))
	c.add(s.table, 90, before.State(flow.New, flow.Reply), by(s.arriving, asRequest))
	c.add(s.table, 85, before, drop(Invalid)) // Matching +inv instead would stop hardware offload.

	after := flow.Any.Is(judged, 1)
	yes := after.Is(allowed, 1)
	c.add(s.table, 80, yes.Is(regZone, 0), s.accept)
	c.add(s.table, 79, after.Is(regZone, 0), drop(NoRule))
	c.add(s.table, 78, yes.State(flow.Related, 0), s.accept)
	for _, ip := range ipFamilies {
		c.add(s.table, 76, yes.Is(turned, 1).Ethertype(ip), flow.CommitAsOriginator(regZone), s.accept)
		c.add(s.table, 74, yes.Marked().Ethertype(ip), flow.Commit(regZone, flow.ClearMark), s.accept)
		c.add(s.table, 72, yes.State(flow.New, 0).Ethertype(ip), flow.Commit(regZone, ""), s.accept)
		c.add(s.table, 40, after.State(flow.Established, 0).Ethertype(ip), flow.Commit(regZone, flow.SetMark), drop(Revoked))
	}
	c.add(s.table, 70, yes, s.accept)
	c.add(s.table, 65, after.State(flow.Related, 0), drop(Revoked))
	c.add(s.table, 60, after.Is(turned, 0).State(flow.Reply, 0), s.judge(s.arriving, asRequest, turned.With(1), tableTurn))
	c.add(s.table, 50, after.Marked(), drop(Revoked))
	c.add(s.table, 0, flow.Any, drop(NoRule))
}

// refuseImpostors drops what no rule may allow. It comes after conntrack, which joins fragments.
func (c *compiler) refuseImpostors(s side) {
	if !s.arriving {
		for _, server := range []flow.Match{dhcpReply, dhcpv6Reply, icmpv6(routerAdvertisement), icmpv6(redirect)} {
			c.add(s.table, 130, server.Is(judged, 0), drop(Spoofed))
		}
		return
	}
	// A forged packet from the VM's own address would make an entry whose replies are inbound,
	// and those are judged by the egress rules. Other VMs may share a pair's address, but what
	// they send from it is for one of this VM's addresses.
	for _, f := range c.Filtered {
		opening := f.match().Is(judged, 0).State(flow.New, flow.Related|flow.Reply)
		for _, ip := range append(slices.Clip(f.Port.FixedIPs), f.Port.LinkLocal()) {
			c.add(s.table, 99, opening.From(policy.HostPrefix(ip)), drop(Spoofed))
		}
		if len(f.Port.AddressPairs) == 0 {
			continue
		}
		for _, own := range f.Port.Sources() {
			c.add(s.table, 98, opening.To(own.Prefix), s.judge(true, asRequest, 0, tablePortGroups))
		}
		for _, pair := range f.Port.AddressPairs {
			c.add(s.table, 97, opening.From(pair.Prefix), drop(Spoofed))
		}
	}
}

const priorityInherit = 110

// searchInheritedZone keeps alive the connections that the previous firewall tracked. A packet
// that its port's zone does not know is looked up there, and returns if that fails too.
func (c *compiler) searchInheritedZone(s side) {
	unknown := flow.Any.Is(judged, 0).State(0, flow.Established|flow.Related)
	for _, f := range c.Filtered {
		if f.InheritedZone == 0 || f.Zone == 0 {
			continue
		}
		c.add(s.table, priorityInherit, unknown.Is(inheritance, inOwnZone).Is(regOwnZone, uint32(f.Zone)),
			regZone.Set(uint32(f.InheritedZone)), inheritance.Set(inInheritedZone), flow.Resubmit(tableTrack))
		c.add(s.table, priorityInherit, unknown.Is(inheritance, inInheritedZone),
			regZone.CopyFrom(regOwnZone), inheritance.Set(backInOwnZone), flow.Resubmit(tableTrack))
	}
}

// turnRound lets a denied reply open the connection from its own side, if the protocol has no
// ports. A tunnel has one entry for both directions, and who opened it is chance.
func (c *compiler) turnRound() {
	const dccp, udpLite = 33, 136
	for _, ip := range ipFamilies {
		for _, protocol := range []uint8{policy.ICMP, policy.TCP, policy.UDP, dccp, policy.ICMPv6, policy.SCTP, udpLite} {
			c.add(tableTurn, 50, flow.Any.Protocol(ip, protocol), flow.Drop)
		}
	}
	c.add(tableTurn, 0, flow.Any, flow.Resubmit(tablePortGroups))
}
