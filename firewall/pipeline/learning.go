package pipeline

import (
	"net/netip"
	"slices"

	"github.com/ovsfw/ovsfw/firewall/flow"
	"github.com/ovsfw/ovsfw/firewall/policy"
)

// LearnID is the controller ID at which the daemon gets the packets from which it learns addresses.
const LearnID = 0x6678

// anyPort stands for the senders that have no meter of their own. No interface has the number 0.
const anyPort = 0

// sharedRate is what their copies may come to, of each kind, in packets a second.
const sharedRate = 1000

// VLANOf reads the local VLAN from the registers that came with a packet.
func VLANOf(registers [16]uint32) uint16 { return uint16(registers[vlanReg.Register]) }

func learns(_ *policy.Policy, port *policy.Port) bool { return port.Learn != policy.Learn{} }

// learned returns all that the filtered ports learn between them.
func (l *Layout) learned() policy.Learn {
	return policy.Learn{
		DHCP: slices.ContainsFunc(l.Filtered, func(f Filtered) bool { return f.Port.Learn.DHCP }),
		IPv6: slices.ContainsFunc(l.Filtered, func(f Filtered) bool { return f.Port.Learn.IPv6 }),
	}
}

// addLearningMeters adds the meters that one port needs for the sake of others, and those of anyPort.
func (l *Layout) addLearningMeters(rates map[uint32]uint32) {
	learned := l.learned()
	if learned.DHCP {
		rates[meterLeases.ID(anyPort)] = sharedRate
	}
	if !learned.IPv6 {
		return
	}
	rates[meterAnswers.ID(anyPort)] = sharedRate
	rates[meterAnswering.ID(anyPort)] = sharedRate // For advertisements of routers.
	for _, f := range l.Filtered {
		if answers(f.Port) {
			rates[meterAnswering.ID(f.OFPort)] = answerRate
			rates[meterAnswers.ID(f.OFPort)] = 2 * answerRate
		}
	}
}

// answerRate is how many packets a second a filtered port may send to the daemons' addresses.
const answerRate = 100

// ProberPrefix has the link-local addresses from which the daemon asks its questions. It spells "ov".
var ProberPrefix = netip.MustParsePrefix("fe80::6f76:0:0:0/80")

// ProberMAC is the sender of the daemon's questions for a VM itself: "ovsfw", locally administered.
var ProberMAC = policy.MAC{2, 'o', 'v', 's', 'f', 'w'}

// IsStray reads from the registers that came with a packet whether it is dropped for its address.
func IsStray(registers [16]uint32) bool { return registers[strayBit.Register]&strayBit.With(1) != 0 }

// copyForLearning shows the daemon what it needs, on the packets' usual way. They never wait for it. It takes a reply
// only after the sender's checks, which stop a VM that may not serve.
func (c *compiler) copyForLearning() {
	for _, f := range c.Filtered {
		if learns(c.policy, f.Port) {
			c.copyLeases(f)
			c.copyStrays(f)
			c.copyAssertions(f)
		}
		if f.Port.Learn.IPv6 {
			c.copyClaims(f)
		}
	}
	learned := c.learned()
	if learned.DHCP { // A broadcast is judged once for many ports, so it is copied before.
		c.add(TableHandOver, priorityCopyFlood, dhcpReply(flow.Any, flow.IPv4).ToMulticast().Is(fromTunnelBit, 0), meterLeases.copyTo(LearnID, anyPort), c.toEveryone())
	}
	if learned.IPv6 {
		c.copyAnswers()
	}
}

func (c *compiler) copyLeases(f Filtered) {
	port := f.match()
	unicast := port.Is(floodingBit, 0)
	request := flow.Do(meterRequests.limit(f.OFPort), meterClaims.copyTo(LearnID, f.OFPort), flow.Resubmit(TableHandOver))
	reply := flow.Do(meterLeases.copyTo(LearnID, f.OFPort), flow.Resubmit(tableDeliver))
	if f.Port.Learn.DHCP {
		for _, source := range f.Port.Sources() { // From any address: it may renew a lease that we have not seen.
			c.add(TableSource, priorityLearnRequest, dhcpRequest(port.FromMAC(source.MAC), flow.IPv4), request)
		}
		c.add(TableArrival, priorityPortsOwnArrival, dhcpReply(unicast, flow.IPv4), reply)
		stillHasIt := flow.Any.Is(fromFilteredBit, 1).InPort(f.OFPort).Ethertype(flow.ARP).ToMAC(ProberMAC)
		c.add(TableHandOver, priorityCopyAnswer, stillHasIt, meterClaims.copyTo(LearnID, f.OFPort))
	}
	if f.Port.Learn.IPv6 {
		c.add(tableAddressed, priorityException, dhcpRequest(port, flow.IPv6), request)
		c.add(TableArrival, priorityPortsOwnArrival, dhcpReply(unicast, flow.IPv6), reply)
	}
}

// copyStrays shows the daemon what a port sends from an address that it does not hold, which is still dropped.
func (c *compiler) copyStrays(f Filtered) {
	stray := flow.Do(strayBit.Set(1), meterStrays.copyTo(LearnID, f.OFPort), drop(Spoofed))
	if f.Port.Learn.DHCP {
		c.add(tableUnaddressed, priorityStray, f.match().Ethertype(flow.IPv4), stray)
		c.add(tableUnaddressed, priorityStray, f.match().Ethertype(flow.ARP), stray)
	}
	if f.Port.Learn.IPv6 {
		c.add(tableUnaddressed, priorityStray, f.match().Ethertype(flow.IPv6), stray)
		c.add(tableAdvertised, priorityStray, f.match(), stray)
	}
}

// copyAssertions is for a port that may use any address, and so drops nothing for it. The daemon gets the packets by which
// the VM calls an address its own, and none that it only forwards.
func (c *compiler) copyAssertions(f Filtered) {
	if !f.Port.AnyAddress {
		return
	}
	sender := f.match().FromMAC(f.Port.MAC)
	copyStray := flow.Clone(strayBit.Set(1), meterStrays.copyTo(LearnID, f.OFPort))
	if f.Port.Learn.DHCP {
		c.add(TableSource, priorityUnheldAssertion, sender.Ethertype(flow.ARP), copyStray, flow.Resubmit(tableARPSender))
	}
	if f.Port.Learn.IPv6 {
		advertisement := sender.ICMP(flow.IPv6, neighbourAdvertisement)
		claim := sender.ICMP(flow.IPv6, neighbourSolicitation).From(noIPv6)
		c.add(TableSource, priorityUnheldAssertion, advertisement, copyStray, flow.Resubmit(tableAddressed))
		c.add(TableSource, priorityUnheldAssertion, claim, meterClaims.copyTo(LearnID, f.OFPort), flow.Resubmit(tableAddressed))
	}
	for _, held := range f.Port.HeldSources() {
		if held.Prefix.Addr().Is4() {
			c.add(TableSource, priorityHeldAssertion, sender.ARPFrom(held.Prefix), flow.Resubmit(tableARPSender))
		} else {
			c.add(TableSource, priorityHeldAssertion, sender.Advertises(held.Prefix), flow.Resubmit(tableAddressed))
		}
	}
}

// copyClaims keeps a claim from the link unless the port has the address. A neighbour that is just testing the same
// address would give it up on hearing that, so the daemon asks in the VM's place.
func (c *compiler) copyClaims(f Filtered) {
	claim := f.match().ICMP(flow.IPv6, neighbourSolicitation).From(noIPv6)
	c.add(tableUnaddressed, priorityException, claim, meterClaims.copyTo(LearnID, f.OFPort), flow.Resubmit(tableAdvertised))
	c.add(tableAdvertised, priorityUnheldClaim, f.match().ICMP(flow.IPv6, neighbourSolicitation), flow.Drop)
	for _, source := range f.Port.Sources() {
		if source.Prefix.Addr().Is6() {
			c.add(tableAdvertised, priorityUsual, f.match().Solicits(source.Prefix), flow.Resubmit(TableHandOver))
		}
	}
}

// copyAnswers shows the daemon the answers to its questions, the routers' advertisements, and who asks for its own address.
// Each filtered sender has a meter of its own, so that none can drown another's answer.
func (c *compiler) copyAnswers() {
	// Only these packets have their destination looked at. Otherwise each IPv6 peer would cost a datapath flow.
	for _, kind := range []flow.Match{icmpv6(routerAdvertisement), icmpv6(neighbourSolicitation), icmpv6(neighbourAdvertisement), dhcpReply(flow.Any, flow.IPv6)} {
		c.add(TableHandOver, priorityCopyAnswer, kind.Is(copiedBit, 0).Is(fromTunnelBit, 0),
			copiedBit.Set(1), flow.Resubmit(tableAnswers), flow.Resubmit(TableHandOver))
	}
	answer := flow.Any.To(ProberPrefix)
	fromServers := []flow.Match{icmpv6(routerAdvertisement).ToMulticast(), flow.Any.Solicits(ProberPrefix)}
	c.add(tableAnswers, priorityException, answer.Is(fromFilteredBit, 0), meterAnswers.copyTo(LearnID, anyPort))
	for _, match := range fromServers {
		c.add(tableAnswers, priorityUsual, match.Is(fromFilteredBit, 0), meterAnswering.copyTo(LearnID, anyPort))
	}
	for _, f := range c.Filtered {
		if !answers(f.Port) {
			continue
		}
		copyIt := flow.Do(meterAnswering.limit(f.OFPort), meterAnswers.copyTo(LearnID, f.OFPort))
		c.add(tableAnswers, priorityException, answer.Is(fromFilteredBit, 1).InPort(f.OFPort), copyIt)
		for _, match := range fromServers {
			if f.Port.Serves != (policy.Serves{}) {
				c.add(tableAnswers, priorityUsual, match.Is(fromFilteredBit, 1).InPort(f.OFPort), copyIt)
			}
		}
	}
}

// answers reports whether a port may have IPv6 addresses that the policy does not list one by one.
func answers(port *policy.Port) bool {
	return port.Learn.IPv6 || port.AnyAddress || port.Serves != (policy.Serves{}) || len(port.AddressPairs) > 0
}

// admitServers lifts the bans for the ports that serve, and lets their clients reach them.
func (c *compiler) admitServers() {
	send := flow.Resubmit(TableHandOver)
	receive := flow.Resubmit(tableDeliver)
	for _, f := range c.Filtered {
		port := f.match()
		if f.Port.Serves.DHCP {
			c.add(tableAddressed, priorityException, dhcpReply(port, flow.IPv4), send)
			c.add(tableAddressed, priorityException, dhcpReply(port, flow.IPv6), send)
			c.add(TableArrival, priorityPortsOwnArrival, dhcpRequest(port, flow.IPv4), receive)
			c.add(TableArrival, priorityPortsOwnArrival, dhcpRequest(port, flow.IPv6), receive)
		}
		if f.Port.Serves.RouterAdvertisements {
			c.add(tableAddressed, priorityException, port.ICMP(flow.IPv6, routerAdvertisement), send)
			c.add(tableAddressed, priorityException, port.ICMP(flow.IPv6, redirect), send)
			c.add(TableArrival, priorityPortsOwnArrival, port.ICMP(flow.IPv6, routerSolicitation), receive)
		}
	}
}
