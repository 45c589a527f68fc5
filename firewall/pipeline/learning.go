package pipeline

import (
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

func learns(_ *policy.Policy, port *policy.Port) bool     { return port.Learn != policy.Learn{} }
func learnsIPv6(_ *policy.Policy, port *policy.Port) bool { return port.Learn.IPv6 }

// learned returns all that the filtered ports learn between them.
func (l *Layout) learned() policy.Learn {
	return policy.Learn{
		DHCP: slices.ContainsFunc(l.Filtered, func(f Filtered) bool { return f.Port.Learn.DHCP }),
		IPv6: slices.ContainsFunc(l.Filtered, func(f Filtered) bool { return f.Port.Learn.IPv6 }),
	}
}

// addSharedMeters adds the meters of anyPort.
func (l *Layout) addSharedMeters(rates map[uint32]uint32) {
	learned := l.learned()
	if learned.DHCP {
		rates[meterLeases.ID(anyPort)] = sharedRate
	}
	if learned.IPv6 {
		rates[meterDefences.ID(anyPort)] = sharedRate
	}
}

// copyForLearning shows the daemon each DHCP exchange and each claim, on their usual way. The packets
// never wait for it. It takes a reply only after the sender's checks, which stop a VM that may not serve.
func (c *compiler) copyForLearning() {
	send := flow.Resubmit(TableHandOver)
	receive := flow.Resubmit(tableDeliver)
	advertisement := icmpv6(neighbourAdvertisement).ToMulticast()
	for _, f := range c.Filtered {
		if !learns(c.policy, f.Port) {
			continue
		}
		port := f.match()
		unicast := f.match().Is(floodingBit, 0)
		request := flow.Do(meterRequests.limit(f.OFPort), meterClaims.copyTo(LearnID, f.OFPort), send)
		reply := flow.Do(meterLeases.copyTo(LearnID, f.OFPort), receive)
		if f.Port.Learn.DHCP {
			for _, source := range f.Port.Sources() { // From any address: it may renew a lease that we have not seen.
				c.add(TableSource, priorityLearnRequest, dhcpRequest(port.FromMAC(source.MAC), flow.IPv4), request)
			}
			c.add(TableArrival, priorityPortsOwnArrival, dhcpReply(unicast, flow.IPv4), reply)
		}
		if f.Port.Learn.IPv6 {
			c.add(tableAddressed, priorityException, dhcpRequest(port, flow.IPv6), request)
			c.add(TableArrival, priorityPortsOwnArrival, dhcpReply(unicast, flow.IPv6), reply)
			c.add(tableUnaddressed, priorityException, port.ICMP(flow.IPv6, neighbourSolicitation).From(noIPv6), meterClaims.copyTo(LearnID, f.OFPort), send)
			c.add(TableHandOver, priorityCopyFromPort, advertisement.InPort(f.OFPort), meterDefences.copyTo(LearnID, f.OFPort), c.toEveryone())
		}
	}
	// A broadcast is judged once for many ports, so it is copied before.
	learned := c.learned()
	if learned.DHCP {
		c.add(TableHandOver, priorityCopyFlood, dhcpReply(flow.Any, flow.IPv4).ToMulticast().Is(fromTunnelBit, 0), meterLeases.copyTo(LearnID, anyPort), c.toEveryone())
	}
	if learned.IPv6 {
		c.add(TableHandOver, priorityCopyFlood, advertisement, meterDefences.copyTo(LearnID, anyPort), c.toEveryone())
	}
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
