package pipeline

import (
	"github.com/ovsfw/ovsfw/firewall/flow"
)

// deliver sends an accepted frame to the port in portReg, untagged unless that is on a trunk.
func (c *compiler) deliver() {
	c.add(tableDeliver, priorityUsual, flow.Any.Tagged(), flow.Resubmit(tableLearn), flow.Clone(flow.PopVLAN, flow.Resubmit(tableOutput)))
	c.add(tableDeliver, priorityLast, flow.Any, flow.Resubmit(tableLearn), flow.Resubmit(tableOutput))
	c.add(tableOutput, priorityFirst, flow.Any.Tagged(), flow.Drop) // A second tag.
	c.add(tableOutput, priorityLast, flow.Any.Is(floodingBit, 0), flow.Bits{Register: portReg.Register, Width: 16}.Output())
	for _, f := range c.Filtered {
		if f.Tagging.GetsTags() {
			c.add(tableOutput, priorityUsual, f.match().Is(floodingBit, 0), f.output())
		}
	}
	c.learnSenders()
}

// learnSenders makes up for delivery that bypasses NORMAL. The sender's MAC would age out, and
// the VM's replies be flooded. Given a frame addressed to its own sender, NORMAL learns the MAC
// and outputs nothing.
func (c *compiler) learnSenders() {
	learn := flow.Clone(flow.SourceToDestination, flow.Normal)
	fromOpen := flow.Any.Is(fromFilteredBit, 0).Is(floodingBit, 0)
	c.add(tableLearn, priorityLast, fromOpen, learn)
	c.add(tableLearn, priorityFirst, flow.Any.FromMulticast(), flow.Drop)
	for _, vlan := range c.UnlearnedVLANs {
		c.add(tableLearn, priorityFirst, flow.Any.Is(vlanReg, uint32(vlan)), flow.Drop)
	}
	// A distributed router has one MAC on every host, which must stay learned on the local port.
	for _, open := range c.Open {
		if !open.LocalMAC.IsZero() {
			c.add(tableLearn, priorityException, fromOpen.InPort(open.OFPort).FromMAC(open.LocalMAC), learn)
			c.add(tableLearn, priorityUsual, flow.Any.FromMAC(open.LocalMAC), flow.Drop)
		}
	}
}
