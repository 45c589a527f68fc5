package pipeline

import (
	"fmt"
	"slices"
	"strings"

	"github.com/ovsfw/ovsfw/firewall/flow"
)

// lookupsPerCopy is what a flooded copy costs besides its rules.
const lookupsPerCopy = 10

// flood copies multicast to the filtered ports that allow it. NORMAL serves all other ports, and
// skips these because they are set to no-flood. Copies are judged without conntrack.
func (c *compiler) flood() {
	if !c.judgesFloods() {
		return
	}
	c.add(TableHandOver, priorityMulticast, flow.Any.ToMulticast(), c.toEveryone())
	byVLAN := map[uint16][]*Filtered{}
	for i := range c.Filtered {
		if f := &c.Filtered[i]; c.getsCopies(f) {
			byVLAN[f.VLAN] = append(byVLAN[f.VLAN], f)
		}
	}
	for vlan, ports := range byVLAN {
		onVLAN := flow.Any.Is(vlanReg, uint32(vlan))
		c.floodNonIP(onVLAN, ports)
		c.floodIP(onVLAN, ports)
	}
	c.floodFromBonds()
}

// getsCopies is true under "flood: pass" too for a port in quarantine, and on a trunk, to which NORMAL would bring every VLAN.
func (c *compiler) getsCopies(f *Filtered) bool {
	return !c.policy.PassFloods || c.isQuarantined(f) || f.Tagging != NoTrunk
}

func (c *compiler) judgesFloods() bool {
	return !c.policy.PassFloods || slices.ContainsFunc(c.Filtered, func(f Filtered) bool { return c.getsCopies(&f) })
}

// floodNonIP has one verdict for all ports that are not in quarantine, since rules speak only of IP.
func (c *compiler) floodNonIP(onVLAN flow.Match, ports []*Filtered) {
	copies := []flow.Actions{c.audience(onVLAN, 0, slices.DeleteFunc(slices.Clone(ports), c.isQuarantined))}
	for _, f := range ports {
		if c.isQuarantined(f) {
			copies = append(copies, c.audience(onVLAN, f.ID(), []*Filtered{f}))
		}
	}
	c.add(tableFlood, priorityFloodNonIP, onVLAN, copies...)
}

// toEveryone is what table 73 does with multicast.
func (c *compiler) toEveryone() flow.Actions {
	if !c.judgesFloods() {
		return c.handBack()
	}
	return flow.Do(flow.Clone(c.handBack()), floodingBit.Set(1), zonesReg.Set(0), flow.Resubmit(tableFlood))
}

// audience returns the actions that judge a frame as the port with the ID, for all of the ports.
func (c *compiler) audience(onVLAN flow.Match, id PortID, ports []*Filtered) flow.Actions {
	outputs := make([]flow.Actions, len(ports))
	for i, f := range ports {
		outputs[i] = f.output()
	}
	c.add(tableOutput, priorityUsual, onVLAN.Is(floodingBit, 1).Is(portReg, uint32(id)), outputs...)
	if c.policy.PassFloods && len(ports) > 0 && !c.isQuarantined(ports[0]) {
		return flow.Do(portReg.Set(uint32(id)), flow.Resubmit(tableDeliver))
	}
	return flow.Do(portReg.Set(uint32(id)), flow.Resubmit(TableArrival))
}

// floodIP judges a packet once for all ports that have the same groups, and serve the same.
func (c *compiler) floodIP(onVLAN flow.Match, ports []*Filtered) {
	var alike [][]*Filtered
	positions := map[string]int{}
	for _, f := range ports {
		groups := strings.Join(groupsOf(f.Port), "\n") + "\x00" + strings.Join(f.Port.Serves.Words(), "\n")
		if f.Port.Audit || c.isQuarantined(f) { // Its log, or its screen, needs a copy of its own.
			groups += fmt.Sprint("\n\n", f.ID())
		}
		if _, seen := positions[groups]; !seen {
			positions[groups] = len(alike)
			alike = append(alike, nil)
		}
		alike[positions[groups]] = append(alike[positions[groups]], f)
	}
	batches := [][]flow.Actions{nil}
	spent := 0
	for _, same := range alike {
		cost, _ := c.costs.lookups(same[0].Port)
		spent += cost + lookupsPerCopy
		if spent > maxLookups {
			batches = append(batches, nil)
			spent = cost + lookupsPerCopy
		}
		last := len(batches) - 1
		batches[last] = append(batches[last], c.audience(onVLAN, same[0].ID(), same))
	}
	// A pass through conntrack gives each further batch a budget of lookups of its own.
	for i := 1; i < len(batches); i++ {
		startBatch := flow.Do(floodBatchField.Set(uint32(i)), zoneField.Set(uint32(c.SpareZone)), flow.Track(zoneField, tableFlood))
		batches[0] = append(batches[0], startBatch)
		batches[i] = append([]flow.Actions{zonesReg.Set(0)}, batches[i]...)
	}
	for i, batch := range batches {
		for _, ip := range ipFamilies {
			c.add(tableFlood, priorityUsual, onVLAN.Is(floodBatchField, uint32(i)).Ethertype(ip), batch...)
		}
	}
}

// floodFromBonds does what NORMAL does for a bond without LACP. The switch at its far end floods
// to every member, and sends our own floods back: take one member's copy, and no echo.
func (c *compiler) floodFromBonds() {
	checking := flow.Any.Is(bondCheckField, bondChecking)
	bonded := false
	for _, open := range c.Open {
		if len(open.Bond) == 0 {
			continue
		}
		bonded = true
		c.add(tableFlood, priorityFromBond, flow.Any.InPort(open.OFPort).Is(bondCheckField, bondUnchecked),
			liveMemberField.SetToFirstLive(open.Bond), bondCheckField.Set(bondChecking), flow.Resubmit(tableFlood))
		c.add(tableFlood, priorityLiveMember, checking.InPort(open.OFPort).Is(liveMemberField, uint32(open.OFPort)),
			bondCheckField.Set(bondChecked), flow.Resubmit(tableFlood))
	}
	if !bonded {
		return
	}
	c.add(tableFlood, priorityOtherMember, checking, flow.Drop)
	for _, f := range c.Filtered {
		c.add(tableFlood, priorityBondEcho, checking.Is(vlanReg, uint32(f.VLAN)).FromMAC(f.Port.MAC), flow.Drop)
	}
}
