package pipeline

import (
	"github.com/ovsfw/ovsfw/firewall/flow"
)

// Neutron's driver fills its tables piece by piece, and two pipelines in one table make a third that
// is neither. So on the way back ours steps aside into tables of its own, and stays in charge through
// table 60. Deleting its flows there then hands the whole bridge over at one stroke.

var asideTables = map[uint8]uint8{
	TableSource: tableAsideSource, TableEgress: tableAsideEgress, TableHandOver: tableAsideHandOver,
	TableArrival: tableAsideArrival, TableIngress: tableAsideIngress,
}

func (c *compiler) stepAside() {
	compiled := c.flows
	retarget := flow.Retargeter(asideTables)
	c.flows = make(map[flow.Key]flow.Actions, len(compiled))
	fresh := flow.Any.Is(handedBackBit, 0)
	handedBack := flow.Any.Is(handedBackBit, 1)
	for key, actions := range compiled {
		if table, moves := asideTables[key.Table]; moves {
			key.Table = table
		} else if key.Table == TableClassify && key.Match != handedBack {
			key.Table = tableAsideClassify
		}
		c.flows[key] = retarget(actions)
	}
	c.add(TableClassify, priorityAside, fresh, flow.Resubmit(tableAsideClassify))

	// The driver will take each of its ports' packets, also those that we hand back.
	for _, f := range c.Filtered {
		c.add(TableClassify, priorityAside, handedBack.InPort(f.OFPort), flow.Normal)
	}
	for _, open := range c.Open {
		if !open.Uplink {
			c.add(TableClassify, priorityAside, handedBack.InPort(open.OFPort), flow.Normal)
		}
	}
	c.teachSuccessor()
}

// teachSuccessor shows each allowed packet to the zones in which Neutron's drivers will look for its connection.
// That of the openvswitch driver has the number of the VLAN. A reply opens none: that would turn it round.
func (c *compiler) teachSuccessor() {
	c.add(tableTeach, priorityFirst, flow.Any.Is(zoneField, 0), flow.Drop)
	c.add(tableTeach, priorityFirst, flow.Any.Is(togetherBit, 1), flow.Drop)
	vlan := flow.Bits{Register: vlanReg.Register, Width: 16}
	for role, teach := range map[uint32]flow.Actions{asRequest: flow.Commit(vlan, ""), asReply: flow.Show(vlan)} {
		for _, ip := range ipFamilies {
			packets := judged.Is(roleField, role).Ethertype(ip)
			c.add(tableTeach, priorityUsual, packets, teach)
			for _, f := range c.Filtered {
				if f.SuccessorZone != 0 {
					c.add(tableTeach, priorityException, packets.And(f.match()), teach, flow.Clone(vlanReg.Set(uint32(f.SuccessorZone)), teach))
				}
			}
		}
	}
}

// bypassSuccessor keeps packets moving if Neutron's driver starts before we have stepped aside. Its
// flows in table 60 lead back to us what we have handed back.
func (c *compiler) bypassSuccessor() {
	for _, table := range []uint8{TableSource, TableHandOver} {
		c.add(table, priorityHandedBack, flow.Any.Is(handedBackBit, 1), flow.Normal)
	}
}
