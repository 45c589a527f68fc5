package pipeline

import (
	"github.com/ovsfw/ovsfw/firewall/flow"
	"github.com/ovsfw/ovsfw/firewall/policy"
)

// The reason's register is free until a packet is dropped, and holds its two ports meanwhile.
var (
	sourcePortField      = flow.Bits{Register: reasonReg.Register, Width: 16}
	destinationPortField = flow.Bits{Register: reasonReg.Register, Offset: 16, Width: 16}
)

// turnRound lets a denied reply open the connection anew from its own side, if a first packet from there
// would look no different. A tunnel has one entry for both directions, and who opened it is chance. So it
// is for UDP from a port to the same port, such as IKE's. In TCP only a SYN opens.
func (c *compiler) turnRound() {
	const dccp, udpLite = 33, 136
	tryRules := flow.Resubmit(tablePortGroups)
	for _, ip := range ipFamilies {
		c.add(tableTurn, priorityException, flow.Any.TCP(ip, flow.SYN, flow.ACK), tryRules)
		c.add(tableTurn, priorityUsual, flow.Any.Protocol(ip, policy.UDP), flow.CopyUDPPorts(sourcePortField, destinationPortField), flow.Resubmit(tableCompare))
		for _, protocol := range []uint8{policy.ICMP, policy.TCP, dccp, policy.ICMPv6, policy.SCTP, udpLite} {
			c.add(tableTurn, priorityUsual, flow.Any.Protocol(ip, protocol), flow.Drop)
		}
	}
	c.add(tableTurn, priorityLast, flow.Any, tryRules)
	c.comparePorts(tryRules)
}

// comparePorts goes a bit at a time, as a flow cannot compare one field with another. While the lowest
// bits agree it shifts both numbers, and they were equal if nothing is left.
func (c *compiler) comparePorts(ifEqual flow.Actions) {
	next := flow.Do(sourcePortField.ShiftRight(), destinationPortField.ShiftRight(), flow.Resubmit(tableCompare))
	c.add(tableCompare, priorityException, flow.Any.Is(reasonReg, 0), ifEqual)
	for value := range uint32(2) {
		c.add(tableCompare, priorityUsual, flow.Any.Is(sourcePortField.Lowest(), value).Is(destinationPortField.Lowest(), value), next)
	}
}
