package pipeline

import (
	"net/netip"
	"slices"

	"github.com/ovsfw/ovsfw/firewall/flow"
	"github.com/ovsfw/ovsfw/firewall/policy"
)

type station struct {
	vlan uint16
	mac  policy.MAC
}

// handOver fills table 73: a frame for a filtered port goes to that port's ingress tables, and
// any other goes back to ordinary forwarding.
func (c *compiler) handOver() {
	stations := c.stations()
	onProvider := map[station]int{}
	for at, holders := range stations {
		if holders[0].Provider {
			onProvider[station{holders[0].ProviderVLAN, at.mac}]++
		}
	}
	openMACs := map[policy.MAC]bool{}
	for _, open := range c.Open {
		openMACs[open.MAC] = true
	}
	for at, holders := range stations {
		var receive []flow.Actions
		for _, f := range holders {
			receive = append(receive, f.enter(), flow.Resubmit(TableArrival))
		}
		to := flow.Any.ToMAC(at.mac)
		first := holders[0]
		onVLAN := to.Is(vlanReg, uint32(at.vlan))
		c.add(TableHandOver, priorityToFiltered, onVLAN, receive...)
		if copies := c.copyToUplinks(first); copies != "" {
			c.add(TableHandOver, priorityMigrating, onVLAN.Untagged(), copies, flow.Do(receive...))
		}
		// A distributed router's frames reach this bridge with the provider's tag, or with none.
		// Where two physical networks have the tag and the MAC, nothing says whose frame it is.
		if first.Provider && first.ProviderVLAN != at.vlan && onProvider[station{first.ProviderVLAN, at.mac}] == 1 {
			provider := to.Is(vlanReg, uint32(first.ProviderVLAN)).VLAN(first.ProviderVLAN)
			c.add(TableHandOver, priorityProviderTag, provider, vlanReg.Set(uint32(at.vlan)), flow.Do(receive...))
		}
		// NORMAL must not get the frame if it could deliver it. An untagged port receives every VLAN, a frame on
		// VLAN 0 may be from an access port that was plugged in since, and any port may have changed its VLAN.
		if at.vlan != 0 && (c.MACsRepeat || openMACs[at.mac] || isVirtualRouter(at.mac)) {
			to = to.Is(vlanReg, 0)
		}
		c.add(TableHandOver, priorityKeepFromNormal, to, flow.Drop)
	}
	c.handToClusters()
	c.holdBackForReturning()
	for _, closed := range c.Closed {
		if closed.VLAN != 0 && !closed.MAC.IsZero() {
			c.add(TableHandOver, priorityKeepFromNormal, flow.Any.ToMAC(closed.MAC).Is(vlanReg, uint32(closed.VLAN)), flow.Drop)
		}
	}
	c.add(TableHandOver, priorityHandBack, flow.Any, c.handBack())
}

// DropsAMAC reports whether a bundle leaves the frames for some MAC to NORMAL, on a VLAN on which it did not before.
// That is never so for a new port, whose flows take the place of those that waited for it.
func DropsAMAC(bundle flow.Bundle) bool {
	added := map[policy.MAC][]flow.Match{}
	for _, f := range bundle.Add {
		if f.Table != TableHandOver {
			continue
		}
		_, isForOneSender := f.Match.MatchedInPort()
		if mac, ok := f.Match.MatchedToMAC(); ok && !isForOneSender {
			added[mac] = append(added[mac], f.Match)
		}
	}
	return slices.ContainsFunc(bundle.Delete, func(deleted flow.Key) bool {
		if deleted.Table != TableHandOver {
			return false
		}
		mac, ok := deleted.Match.MatchedToMAC()
		return ok && !slices.ContainsFunc(added[mac], func(m flow.Match) bool { return shareAVLAN(m, deleted.Match) })
	})
}

func shareAVLAN(a, b flow.Match) bool {
	ofA, aHasOne := a.Matched(vlanReg)
	ofB, bHasOne := b.Matched(vlanReg)
	return !aHasOne || !bHasOne || ofA == ofB
}

// holdBackForReturning drops the frames for an unplugged VM that have nowhere else to go. NORMAL would flood
// them, and so reach the VM's new port before that is filtered.
func (c *compiler) holdBackForReturning() {
	for _, mac := range c.Returning {
		if len(c.WayOut) == 0 {
			c.add(TableHandOver, priorityReturning, flow.Any.ToMAC(mac), flow.Drop)
		}
		for _, port := range c.WayOut {
			c.add(TableHandOver, priorityReturning, flow.Any.ToMAC(mac).InPort(port), flow.Drop)
		}
	}
}

// isVirtualRouter reports whether a MAC is one of VRRP's or CARP's, which every network uses again.
func isVirtualRouter(mac policy.MAC) bool { return [4]byte(mac[:4]) == [4]byte{0, 0, 0x5e, 0} }

// stations returns the ports that answer to each MAC. Several may share a pair's MAC, as VRRP
// routers do, but a pair never draws the traffic of another port's own MAC.
func (c *compiler) stations() map[station][]*Filtered {
	stations := make(map[station][]*Filtered, len(c.Filtered))
	for i := range c.Filtered {
		f := &c.Filtered[i]
		at := station{f.VLAN, f.Port.MAC}
		stations[at] = append(stations[at], f)
	}
	for i := range c.Filtered {
		f := &c.Filtered[i]
		for _, pair := range f.Port.AddressPairs {
			at := station{f.VLAN, pair.MAC}
			owned := len(stations[at]) > 0 && stations[at][0].Port.MAC == pair.MAC
			if !pair.MAC.IsZero() && !pair.MAC.IsMulticast() && !owned && !slices.Contains(stations[at], f) {
				stations[at] = append(stations[at], f)
			}
		}
	}
	return stations
}

// handToClusters serves unicast addresses at a multicast MAC. As a flood, their packets would miss
// conntrack, and the answers would be invalid.
func (c *compiler) handToClusters() {
	receive := map[station]flow.Actions{}
	prefixes := map[station][]netip.Prefix{}
	for _, f := range c.Filtered {
		served := map[station]bool{}
		for _, pair := range f.Port.AddressPairs {
			at := station{f.VLAN, pair.MAC}
			if !pair.IsClustered() {
				continue
			}
			if !served[at] {
				served[at] = true
				receive[at] = flow.Do(receive[at], f.enter(), flow.Resubmit(TableArrival))
			}
			prefixes[at] = append(prefixes[at], pair.Prefix)
		}
	}
	// Members elsewhere get a copy, unless NORMAL would flood that to the filtered ports too.
	var toOthers flow.Actions
	if !c.policy.PassFloods {
		toOthers = flow.Clone(c.handBack())
	}
	for at, actions := range receive {
		for _, prefix := range prefixes[at] {
			c.add(TableHandOver, priorityToFiltered, flow.Any.ToMAC(at.mac).Is(vlanReg, uint32(at.vlan)).To(prefix), toOthers, actions)
		}
	}
}

// copyToUplinks serves a migrating VM's local peers: it is plugged on two hosts and runs on one.
func (c *compiler) copyToUplinks(f *Filtered) flow.Actions {
	if !f.Port.Migrating || f.VLAN == 0 {
		return ""
	}
	actions := []flow.Actions{flow.PushVLAN(f.VLAN)}
	for _, open := range c.Open {
		if open.Uplink {
			actions = append(actions, flow.Output(open.OFPort))
		}
	}
	return flow.Clone(actions...)
}
