package pipeline

import (
	"net/netip"
	"slices"
	"time"

	"github.com/ovsfw/ovsfw/firewall/flow"
	"github.com/ovsfw/ovsfw/firewall/policy"
)

// The resolvers' answers to a port that uses names go through the daemon, which delivers each when the flows have its
// addresses. DNS must also work without a daemon. So answers take that way only while a timed flow says that one is
// listening, and the daemon keeps that flow alive with a [Heartbeat].

// NamesID is the controller ID at which the daemon gets those answers, and copies of the questions.
const NamesID = 0x667b

const (
	// ListeningLife is for how long after its last heartbeat the daemon gets the answers.
	ListeningLife = 2 * time.Second
	// dnsRate is how many packets a second an interface may get from the resolvers, and how many of its questions are copied.
	dnsRate = 1000
	// heartbeatType is IEEE's ethertype for local experiments.
	heartbeatType = 0x88b5
)

// Heartbeat is the frame to send through the flows. It renews the timed flow without changing any, so the datapath's cache stays valid.
var Heartbeat = slices.Concat(ProberMAC[:], ProberMAC[:], []byte{heartbeatType >> 8, heartbeatType & 0xff}, make([]byte, 46))

var listening = timedFlow(tableListening, flow.Any, heldBit.Set(1), ListeningLife)

// Listening is what [flow.Bundle.Purge] needs to let the answers go straight to the VMs at once.
var Listening = flow.Flow{Key: flow.Key{Table: tableListening}, Cookie: timedCookie}

// ReadDNS reads from the registers that came with a packet whose it is, and whether it is an answer that must be delivered.
func ReadDNS(registers [16]uint32) (port PortID, isHeld bool) {
	return PortID(registers[portReg.Register]), registers[heldBit.Register]&heldBit.With(1) != 0
}

func usingNames(index *policy.Index, filtered []Filtered) []Filtered {
	return slices.DeleteFunc(slices.Clone(filtered), func(f Filtered) bool { return len(index.NamesOf(f.Port)) == 0 })
}

// fromResolver matches what a resolver sends from its DNS port.
func fromResolver(match flow.Match, resolver netip.Addr) (matches []flow.Match) {
	for _, protocol := range []uint8{policy.UDP, policy.TCP} {
		matches = append(matches, match.From(policy.HostPrefix(resolver)).Protocol(ethertypeOf(resolver), protocol).FromPorts(flow.One(policy.DNSPort)))
	}
	return matches
}

func ethertypeOf(ip netip.Addr) uint16 {
	if ip.Is4() {
		return flow.IPv4
	}
	return flow.IPv6
}

func (c *compiler) holdAnswers() {
	users := usingNames(c.index, c.Filtered)
	if len(users) == 0 {
		return
	}
	c.add(TableHandOver, priorityCopyAnswer, flow.Any.InPort(flow.ControllerPort).ToMAC(ProberMAC).Ethertype(heartbeatType), flow.Learn(listening))
	lookAgain := flow.Clone(verdictReg.Set(0), flow.Resubmit(tableListening), flow.Resubmit(tableOutput))
	for _, f := range users {
		sent := f.match().Is(fromFilteredBit, 1).InPort(f.OFPort).Is(copiedBit, 0)
		reply := f.match().And(allowed).Is(arrivingBit, 1).Is(roleField, asReply).Is(floodingBit, 0)
		for _, resolver := range c.policy.Resolvers {
			question := sent.To(policy.HostPrefix(resolver)).Protocol(ethertypeOf(resolver), policy.UDP).ToPorts(flow.One(policy.DNSPort))
			c.add(TableHandOver, priorityCopyAnswer, question, meterQuestions.copyTo(NamesID, f.OFPort), copiedBit.Set(1), flow.Resubmit(TableHandOver))
			for _, answer := range fromResolver(reply, resolver) {
				c.add(tableOutput, priorityHoldAnswer, answer, lookAgain)
			}
			if c.FragmentsApart {
				c.holdFragments(f, resolver, lookAgain)
			}
		}
		c.add(tableOutput, priorityException, f.match().Is(heldBit, 1), f.asReceived(meterHeld.copyTo(NamesID, f.OFPort)))
	}
}

// holdFragments goes by conntrack's state, since fragments leave their verdict behind when they meet again. Only the first
// is known to be DNS, and is held. The others are copied: the VM can do nothing with them alone.
func (c *compiler) holdFragments(f Filtered, resolver netip.Addr, lookAgain flow.Actions) {
	ip := ethertypeOf(resolver)
	reply := f.match().Is(arrivingBit, 1).Is(floodingBit, 0).From(policy.HostPrefix(resolver)).TrackedAs(ip, policy.UDP).State(flow.Reply, flow.Related)
	c.addInOrder(tableOutput, priorityHoldFragment,
		when(reply.LaterFragment(), meterQuestions.copyTo(NamesID, f.OFPort), flow.Clone(verdictReg.Set(0), flow.Resubmit(tableOutput))),
		when(reply.Protocol(ip, policy.UDP).Fragmented().FromPorts(flow.One(policy.DNSPort)), lookAgain))
}

// refuseForgedAnswers is for table 72.
func (c *compiler) refuseForgedAnswers() {
	for _, resolver := range c.policy.Resolvers {
		for _, f := range c.Filtered {
			if !f.Port.CouldForge(resolver) {
				continue
			}
			for _, answer := range fromResolver(f.match().Is(judgedBit, 0), resolver) {
				c.add(TableEgress, priorityImpostor, answer, drop(Spoofed))
			}
		}
	}
}
