package pipeline

import (
	"slices"

	"github.com/ovsfw/ovsfw/firewall/flow"
	"github.com/ovsfw/ovsfw/firewall/policy"
)

// handBack returns the packet to table 60, where only other owners' flows and NORMAL match it now.
func (c *compiler) handBack() flow.Actions {
	return c.asSent(flow.Do(handedBackBit.Set(1), flow.Resubmit(TableClassify)))
}

// classify fills tables 0 and 60. Each flow there matches handedBackBit, which marks it as ours.
func (c *compiler) classify() {
	fresh := flow.Any.Is(handedBackBit, 0)
	if c.EntryPriority > 0 {
		c.add(TableEntry, c.EntryPriority, fresh, flow.Resubmit(TableClassify))
	}
	trunks := map[uint16]bool{}
	for _, f := range c.Filtered {
		enter := flow.Do(f.enter(), vlanReg.Set(uint32(f.VLAN)), pathReg.Set(fromFilteredBit.With(1)))
		if f.Tagging == NoTrunk {
			c.add(TableClassify, priorityFiltered, fresh.InPort(f.OFPort), enter, flow.Resubmit(TableSource))
		} else {
			c.classifyTrunk(f, fresh.InPort(f.OFPort), enter, !trunks[f.OFPort])
			trunks[f.OFPort] = true
		}
	}
	for _, closed := range c.Closed {
		priority := uint16(priorityClosed)
		if closed.ForNow {
			priority = priorityClosedForNow
		}
		c.add(TableClassify, priority, fresh.InPort(closed.OFPort), flow.Drop)
	}
	for _, open := range c.Open {
		c.classifyOpen(open, fresh.InPort(open.OFPort))
	}
	c.add(TableClassify, priorityOpenPort, fresh.InPort(flow.ControllerPort), onOwnVLAN)
	if c.CloseNewPorts {
		c.add(TableClassify, priorityNewPort, fresh, flow.Drop)
	} else {
		c.add(TableClassify, priorityNewPort, fresh, onOwnVLAN)
		for _, mac := range c.namedMACs() { // A VM of the policy that is plugged anew waits for its flows.
			c.add(TableClassify, priorityReplugged, fresh.FromMAC(mac), flow.Drop)
		}
	}
	c.add(TableClassify, priorityLast, flow.Any.Is(handedBackBit, 1), flow.Normal)
}

func (l *Layout) namedMACs() []policy.MAC {
	macs := slices.Clone(l.Awaited)
	for _, f := range l.Filtered {
		macs = append(macs, f.Port.MAC)
	}
	for _, closed := range l.Closed {
		if !closed.MAC.IsZero() {
			macs = append(macs, closed.MAC)
		}
	}
	return macs
}

var onOwnVLAN = flow.Do(vlanReg.Set(0), flow.Bits{Register: vlanReg.Register, Width: 12}.SetToVLAN(), flow.Resubmit(TableHandOver))

// classifyOpen puts an unfiltered port's frames on the VLAN that NORMAL would, and drops those
// that NORMAL would drop: delivery to filtered ports does not pass through NORMAL.
func (c *compiler) classifyOpen(open Open, from flow.Match) {
	onTag := flow.Do(vlanReg.Set(uint32(open.Tag)), flow.Resubmit(TableHandOver))
	if open.Mode != Trunk {
		c.add(TableClassify, priorityNativeVLAN, from.VLAN(0), onTag)
	}
	switch {
	case open.Mode == Dot1QTunnel:
		c.add(TableClassify, priorityOpenPort, from, fromTunnelBit.Set(1), onTag)
		return
	case open.Mode != Access && len(open.Trunks) == 0:
		c.add(TableClassify, priorityOpenPort, from, onOwnVLAN)
		return
	case open.Mode != Trunk: // Earlier tables may have tagged the frame with the port's own VLAN.
		c.add(TableClassify, priorityNativeVLAN, from.VLAN(open.Tag), onTag)
	}
	for trunks := open.Trunks; len(trunks) > 0; {
		run := 1
		for run < len(trunks) && trunks[run] == trunks[run-1]+1 {
			run++
		}
		for _, block := range flow.Blocks(trunks[0], trunks[run-1]) {
			c.add(TableClassify, priorityTrunkedVLAN, from.VLANs(block), onOwnVLAN)
		}
		trunks = trunks[run:]
	}
	c.add(TableClassify, priorityOpenPort, from, flow.Drop)
}
