package pipeline

import (
	"slices"

	"github.com/ovsfw/ovsfw/firewall/flow"
)

// Each VLAN of a VM's trunk is a port of its own. Table 60 takes the tag off, so that all other tables see the frame
// as any port's, and drop it if it has a second tag. The tag goes back on where the frame leaves the pipeline.

// A PortID tells the filtered ports apart in the flows: the interface's number, and above it the policy's vlan.
type PortID uint32

// NewPortID takes 0 for a port without a vlan.
func NewPortID(ofport, vlan uint16) PortID { return PortID(vlan)<<16 | PortID(ofport) }

// OFPort is the interface's number.
func (id PortID) OFPort() uint16 { return uint16(id) }

// VLAN is 0 for a port without a vlan.
func (id PortID) VLAN() uint16 { return uint16(id >> 16) }

// ID returns the port's.
func (f *Filtered) ID() PortID { return NewPortID(f.OFPort, f.Port.VLAN) }

// Tagging is how a port's frames look on its interface.
type Tagging uint8

// The taggings. On a trunk the native VLAN has the untagged frames, and also those with its own tag.
const (
	NoTrunk Tagging = iota
	NativeUntagged
	NativeTagged
	AlwaysTagged
)

// GetsTags reports whether frames reach the VM with a tag.
func (t Tagging) GetsTags() bool { return t == NativeTagged || t == AlwaysTagged }

func (l *Layout) anyTrunk() bool {
	return slices.ContainsFunc(l.Filtered, func(f Filtered) bool { return f.Tagging != NoTrunk })
}

// classifyTrunk takes what a frame of the port's VLAN is to do. The interface's first port counts the other frames.
func (c *compiler) classifyTrunk(f Filtered, from flow.Match, enter flow.Actions, isFirst bool) {
	toSource := flow.Resubmit(TableSource)
	if f.Tagging != AlwaysTagged {
		c.add(TableClassify, priorityFiltered, from.VLAN(0), enter, toSource)
	}
	if f.VLAN != 0 {
		c.add(TableClassify, priorityFiltered, from.Tagged().VLAN(f.VLAN), enter, tagPriorityField.SetToTagPriority(), flow.PopVLAN, toSource)
	}
	if f.Tagging == AlwaysTagged {
		c.add(tableRetag, priorityUsual, flow.Any.InPort(f.OFPort).Is(vlanReg, uint32(f.VLAN)), flow.PushVLAN(f.VLAN), tagPriorityField.ToTagPriority())
	}
	if isFirst {
		c.add(TableClassify, priorityUnnamedVLAN, from, enter, drop(WrongVLAN))
	}
}

// asSent runs actions on the frame as its sender wrote it.
func (c *compiler) asSent(actions flow.Actions) flow.Actions {
	if !c.hasTrunks {
		return actions
	}
	return flow.Clone(flow.Resubmit(tableRetag), actions)
}

// asReceived runs actions on the frame as the port is to get it.
func (f *Filtered) asReceived(actions flow.Actions) flow.Actions {
	if !f.Tagging.GetsTags() {
		return actions
	}
	return flow.Clone(flow.PushVLAN(f.VLAN), actions)
}

func (f *Filtered) output() flow.Actions { return f.asReceived(flow.Output(f.OFPort)) }

// tagReason is why a frame with a tag of its own is dropped. Only a bridge with trunks has counters for that.
func (c *compiler) tagReason() Reason {
	if c.hasTrunks {
		return WrongVLAN
	}
	return Spoofed
}
