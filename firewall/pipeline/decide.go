package pipeline

import (
	"slices"

	"github.com/ovsfw/ovsfw/firewall/flow"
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

// track looks the packet up in the port's zone, whatever tracking it has met before.
func (c *compiler) track() {
	for _, s := range []side{egressSide, ingressSide} {
		way := flow.Any.Is(arrivingBit, bit(s.arriving))
		c.add(tableTrack, priorityFirst, way.Is(zoneField, 0), flow.Resubmit(s.table))
		for _, ip := range ipFamilies {
			c.add(tableTrack, priorityUsual, way.Ethertype(ip), flow.Track(zoneField, s.table))
		}
	}
}

// judge tries one direction's rules on the packet in table next, and comes back with the result.
func (s side) judge(ingress bool, role, flags uint32, next uint8) flow.Actions {
	return flow.Do(verdictReg.Set(s.newVerdict(ingress, role)|flags), flow.Resubmit(next), flow.Resubmit(s.table))
}

func (s side) newVerdict(ingress bool, role uint32) uint32 {
	return judgedBit.With(1) | arrivingBit.With(bit(s.arriving)) | ingressRulesBit.With(bit(ingress)) | roleField.With(role)
}

// turn judges a reply as if it opened its connection.
func (s side) turn() flow.Actions {
	return s.judge(s.arriving, asRequest, turnedBit.With(1), tableTurn)
}

// decide fills table 72 or 82. A packet visits it twice: to be judged, and to meet the verdict.
func (c *compiler) decide(s side) {
	if c.Aside {
		s.accept = flow.Do(flow.Resubmit(tableTeach), s.accept)
	}
	c.refuseImpostors(s)
	c.refuseMirroredReplies(s)
	c.finishForPredecessor(s)
	c.searchInheritedZone(s)
	c.chooseRules(s)
	c.obeyVerdict(s)
	c.add(s.table, priorityLast, flow.Any, drop(NoRule))
}

// chooseRules is the first visit. Every packet is judged by today's rules for the direction in
// which its connection was opened.
func (c *compiler) chooseRules(s side) {
	unjudged := flow.Any.Is(judgedBit, 0)
	thisWay := func(role uint32) flow.Actions { return s.judge(s.arriving, role, 0, tablePortGroups) }
	otherWay := func(role uint32) flow.Actions { return s.judge(!s.arriving, role, 0, tablePortGroups) }
	asAnswer := func(sender uint32) flow.Actions {
		return s.judge(!s.arriving, asReply, senderField.With(sender), tablePortGroups)
	}
	unknown := unjudged.State(flow.New, flow.Reply)
	c.add(s.table, priorityStateless, unjudged.Is(zoneField, 0), thisWay(asRequest))

	var (
		// On the kernel datapath, OVS 3.1 loses the tuple of an error that runs the opener's way.
		// Only the mark can then say that the connection is revoked.
		errorWithoutTuple = branch{[]flow.Match{
			unjudged.RelatedToUnknown(flow.IPv4).Unmarked(), unjudged.RelatedToUnknown(flow.IPv6).Unmarked(),
		}, s.accept}
		// What is related to a connection with a helper can open either way, so the mark says whose rules judge.
		helpedIn  = when(unjudged.State(flow.Related, 0).HasMark(helpedIngressMark, true), s.judge(true, asRelated, 0, tablePortGroups))
		helpedOut = when(unjudged.State(flow.Related, 0).HasMark(helpedEgressMark, true), s.judge(false, asRelated, 0, tablePortGroups))

		errorToOpener   = when(unjudged.State(flow.Related|flow.Reply, 0), otherWay(asRelated))
		errorFromOpener = when(unjudged.State(flow.Related, flow.Reply), thisWay(asRelated))

		stillUnsure = when(unjudged.State(flow.Established, 0).HasMark(unsureMark, true), asAnswer(senderUnsure))
		reply       = when(unjudged.State(flow.Established|flow.Reply, 0), otherWay(asReply))
		request     = when(unjudged.State(flow.Established, flow.Reply), thisWay(asRequest))

		midStream = whenTCP(unknown.Is(senderField, senderUnsorted), 0, flow.SYN,
			flow.Resubmit(tableWindow), flow.Resubmit(tableSender), flow.Resubmit(s.table))
		answer = when(unknown.Is(senderField, senderAnswers), asAnswer(senderAnswers))
		// Both ports are in one range, so the sender is as likely to be the opener as not.
		evenOdds = when(unknown.Is(senderField, senderUnsure).Is(guessedBit, 1),
			s.judge(!s.arriving, asReply, senderField.With(senderUnsure)|guessedBit.With(1), tablePortGroups))
		unsure  = when(unknown.Is(senderField, senderUnsure), asAnswer(senderUnsure))
		opening = when(unknown, thisWay(asRequest))

		// A SYN is invalid while an older connection has its tuple. It may replace one that is denied.
		straySYN = whenTCP(unjudged, flow.SYN, flow.ACK|flow.RST|flow.FIN, otherWay(asReply))
		// Matching +inv instead would stop hardware offload.
		invalid = when(unjudged, drop(Invalid))
	)
	c.addInOrder(s.table, priorityJudge, slices.Concat(
		c.chooseSCTPRules(s),
		[]branch{errorWithoutTuple, helpedIn, helpedOut, errorToOpener, errorFromOpener},
		[]branch{stillUnsure, reply, request},
		[]branch{midStream}, c.readOtherWay(s, unknown), []branch{answer, evenOdds, unsure, opening},
		[]branch{straySYN, invalid},
	)...)
}

// The second visit's matches.
var (
	judged   = flow.Any.Is(judgedBit, 1)
	allowed  = judged.Is(allowedBit, 1)
	unturned = judged.Is(turnedBit, 0)
)

// validStates are those of which a packet has one, unless it is invalid.
const validStates = flow.New | flow.Established | flow.Related

// obeyVerdict is the second visit.
func (c *compiler) obeyVerdict(s side) {
	var (
		statelessAllowed = when(allowed.Is(zoneField, 0), s.accept)
		statelessDenied  = onlyIf(c.anyRule(denies), when(judged.Is(zoneField, 0).Is(deniedBit, 1), drop(Denied)))
		statelessNoRule  = when(judged.Is(zoneField, 0), drop(NoRule))
	)
	stateless := []branch{statelessAllowed, statelessDenied, statelessNoRule}
	c.addInOrder(s.table, priorityVerdict, slices.Concat(
		stateless, c.outrankBranches(s), c.obeyOtherReading(s), c.obeySCTPVerdict(s), c.helperBranches(s), c.allowBranches(s), c.dropBranches(s),
	)...)
}

func (c *compiler) allowBranches(s side) []branch {
	commit := func(changes ...flow.Actions) flow.Actions {
		return flow.Do(flow.Commit(zoneField, flow.Do(changes...)), s.accept)
	}
	var (
		errorAllowed = when(allowed.State(flow.Related, 0), s.accept)
		turnedRound  = whenIP(allowed.Is(turnedBit, 1), flow.CommitAsOriginator(zoneField), s.accept)
		tupleInUse   = when(allowed.State(0, validStates), drop(Invalid))

		// An answer makes no entry, which would take its sender for the opener. The opener's next packet does.
		answerPickedUp = when(allowed.Is(senderField, senderAnswers), s.accept)
		allowedOneWay  = when(allowed.Is(senderField, senderUnsure).Is(roleField, asReply),
			s.judge(s.arriving, asRequest, senderField.With(senderUnsure), tablePortGroups))
		// No rule speaks of the other reading, so the sender counts as the opener, which it could be anyway.
		takenForOpener = when(judged.And(undecided).Is(senderField, senderUnsure).Is(guessedBit, 1),
			s.judge(s.arriving, asRequest, senderField.With(senderOpened), tablePortGroups))
		// A reset makes no entry either. It answers a probe, whose sender could then go on to scan through the entry.
		reset        = whenTCP(allowed.State(flow.New, 0), flow.RST, 0, s.accept)
		openedUnsure = whenIP(allowed.State(flow.New, 0).Is(senderField, senderUnsure), commit(unsureMark.Set()))

		answered   = onlyIf(c.anyAudit(), whenIP(allowed.Is(answeredBit, 1), commit(flow.ClearMark, answeredMark.Set())))
		relabelled = whenIP(allowed.Is(relabelBit, 1), commit(flow.ClearMark, labelReg.ToLabel()))
		healed     = whenIP(allowed.Marked(), commit(flow.ClearMark))
		opened     = whenIP(allowed.State(flow.New, 0), flow.Commit(zoneField, ""), s.accept)
		continued  = when(allowed, s.accept)
	)
	return slices.Concat(
		[]branch{errorAllowed, turnedRound, tupleInUse},
		[]branch{answerPickedUp, allowedOneWay, takenForOpener, reset, openedUnsure},
		c.noteCrossings(s),
		[]branch{answered, relabelled, healed, opened, continued},
	)
}

func (c *compiler) dropBranches(s side) []branch {
	turn := s.turn()
	mark := flow.Commit(zoneField, flow.SetMark)
	whole := judged.Is(togetherBit, 0) // A first fragment would wait in conntrack, and then pass with the others.
	byRule := judged.Is(deniedBit, 1)
	anyDenies := c.anyRule(denies)
	var (
		errorDenied = when(judged.State(flow.Related, 0), drop(Revoked))

		// What a rule denies stays cut both ways, and only a SYN can take its tuple over.
		reopened  = onlyIf(anyDenies, whenTCP(byRule.Is(turnedBit, 0).Is(roleField, asReply), flow.SYN, flow.ACK, turn))
		deniedNow = onlyIf(anyDenies, whenIP(whole.And(byRule).State(flow.Established, 0).Unmarked(), mark, drop(Denied)))
		denied    = onlyIf(anyDenies, when(byRule, drop(Denied)))

		replyDenied   = branch{[]flow.Match{unturned.State(flow.Reply, 0), unturned.State(0, validStates)}, turn}
		revokedBefore = when(judged.Marked(), drop(Revoked))
		revokedNow    = whenIP(whole.State(flow.Established, 0), mark, drop(Revoked))
	)
	return []branch{errorDenied, reopened, deniedNow, denied, replyDenied, revokedBefore, revokedNow}
}

// refuseImpostors drops what no rule may allow. It comes after conntrack, which joins fragments.
func (c *compiler) refuseImpostors(s side) {
	if !s.arriving {
		for _, server := range []flow.Match{dhcpReply(flow.Any, flow.IPv4), dhcpReply(flow.Any, flow.IPv6), icmpv6(routerAdvertisement), icmpv6(redirect)} {
			c.add(s.table, priorityImpostor, server.Is(judgedBit, 0), drop(Spoofed))
		}
		return
	}
	// A forged packet from the VM's own address would make an entry whose replies are inbound,
	// and those are judged by the egress rules. Other VMs may share a pair's address, but what
	// they send from it is for one of this VM's addresses.
	for _, f := range c.Filtered {
		opening := f.match().Is(judgedBit, 0).State(flow.New, flow.Related|flow.Reply)
		for _, ip := range append(f.Port.OwnIPs(), f.Port.LinkLocal()) {
			c.add(s.table, priorityForged, opening.From(policy.HostPrefix(ip)), drop(Spoofed))
		}
		sharesZone := uint32(f.Zone) != f.ownZone()
		if len(f.Port.AddressPairs) == 0 && !sharesZone {
			continue
		}
		opening = opening.Is(forOwnAddressBit, 0)
		for _, own := range f.Port.Sources() {
			c.add(s.table, priorityForged-1, opening.To(own.Prefix), forOwnAddressBit.Set(1), flow.Resubmit(s.table))
		}
		for _, pair := range f.Port.AddressPairs {
			c.add(s.table, priorityForged-2, opening.From(pair.Prefix), drop(Spoofed))
		}
		// What is for another address makes no entry, whose replies could open a port that shares the zone.
		if sharesZone {
			c.add(s.table, priorityForged-3, opening, zoneField.Set(0), s.judge(true, asRequest, 0, tablePortGroups))
		}
	}
}

// searchInheritedZone keeps alive the connections from before a port changed its zone, as at a takeover.
// A packet that the zone in use does not know is looked up in the old one, and returns if that fails too.
func (c *compiler) searchInheritedZone(s side) {
	unknown := flow.Any.Is(judgedBit, 0).State(0, flow.Established|flow.Related)
	for _, f := range c.Filtered {
		if f.InheritedZone == 0 || f.Zone == 0 {
			continue
		}
		search := func(from uint32, zone uint16, to uint32) {
			packets := unknown.Is(inheritanceField, from).Is(ownZoneField, f.ownZone())
			lookThere := flow.Do(zoneField.Set(uint32(zone)), inheritanceField.Set(to), flow.Resubmit(tableTrack))
			c.add(s.table, priorityInherit, packets, lookThere)
			if c.FragmentsApart { // A first fragment of DHCP gets no further than this table, and must go where the others do.
				c.add(tableJoined, priorityJoinedInherit, packets, lookThere)
			}
		}
		search(inOwnZone, f.InheritedZone, inInheritedZone)
		search(inInheritedZone, f.Zone, backInOwnZone)
		// The userspace datapath takes a packet through conntrack 6 times at most. Fragments must meet there once more
		// for each port, so those that open a connection go back without a lookup.
		if c.FragmentsApart {
			opening := unknown.State(flow.New, 0).Is(togetherBit, 1).Is(inheritanceField, inInheritedZone).Is(ownZoneField, f.ownZone())
			c.add(tableJoined, priorityJoinedReturn, opening, zoneField.Set(uint32(f.Zone)), inheritanceField.Set(backInOwnZone), flow.Resubmit(tableJoined))
		}
	}
}

// finishForPredecessor serves the packets that Neutron's driver sent to conntrack just before a takeover. They come
// here without a zone of ours, and so are judged as stateless, which is right for all but the answers.
func (c *compiler) finishForPredecessor(s side) {
	leftOver := flow.Any.Is(fromFilteredBit, 0)
	if s.arriving {
		leftOver = flow.Any.Is(arrivingBit, 0)
	}
	c.add(s.table, priorityLeftOver, leftOver.State(flow.Established|flow.Reply, 0).Unmarked(), s.accept)
}
