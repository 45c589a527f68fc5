package pipeline

import (
	"github.com/ovsfw/ovsfw/firewall/flow"
)

// deliver sends an accepted frame to the port in portReg, untagged.
func (c *compiler) deliver() {
	c.add(tableDeliver, 50, flow.Any.Tagged(), flow.Resubmit(tableLearn), flow.Clone(flow.PopVLAN, flow.Resubmit(tableOutput)))
	c.add(tableDeliver, 0, flow.Any, flow.Resubmit(tableLearn), flow.Resubmit(tableOutput))
	c.add(tableOutput, 100, flow.Any.Tagged(), flow.Drop) // A second tag.
	c.add(tableOutput, 0, flow.Any.Is(floodingBit, 0), flow.Bits{Register: portReg.Register, Width: 16}.Output())
	c.learnSenders()
}

// learnSenders makes up for delivery that bypasses NORMAL. The sender's MAC would age out, and
// the VM's replies be flooded. Given a frame addressed to its own sender, NORMAL learns the MAC
// and outputs nothing.
func (c *compiler) learnSenders() {
	learn := flow.Clone(flow.SourceToDestination, flow.Normal)
	fromOpen := flow.Any.Is(fromFilteredBit, 0).Is(floodingBit, 0)
	c.add(tableLearn, 0, fromOpen, learn)
	c.add(tableLearn, 100, flow.Any.FromMulticast(), flow.Drop)
	for _, vlan := range c.UnlearnedVLANs {
		c.add(tableLearn, 100, flow.Any.Is(vlanReg, uint32(vlan)), flow.Drop)
	}
	// A distributed router has one MAC on every host, which must stay learned on the local port.
	for _, open := range c.Open {
		if !open.LocalMAC.IsZero() {
			c.add(tableLearn, 60, fromOpen.InPort(open.OFPort).FromMAC(open.LocalMAC), learn)
			c.add(tableLearn, 50, flow.Any.FromMAC(open.LocalMAC), flow.Drop)
		}
	}
}
