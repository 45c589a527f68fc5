package plan

import (
	"fmt"
	"slices"

	"github.com/ovsfw/ovsfw/firewall/bridge/ovsdb"
	"github.com/ovsfw/ovsfw/firewall/iptables"
	"github.com/ovsfw/ovsfw/firewall/report"
)

// HybridPlugs names the interfaces that lead to a VM through a Linux bridge, where iptables may filter.
func HybridPlugs(view *ovsdb.View) (names []string) {
	for i := range view.Interfaces {
		if iface := &view.Interfaces[i]; isHybrid(iface) {
			names = append(names, iface.Name)
		}
	}
	return names
}

func isHybrid(iface *ovsdb.Interface) bool {
	return iptables.IsPlug(iface.Name, iface.ExternalIDs["iface-id"])
}

func iptablesIsInCharge(view *ovsdb.View, held Holdings, rules iptables.Rules) bool {
	return held.Charge == NoFirewall && slices.ContainsFunc(HybridPlugs(view), rules.Filters)
}

// FindsIptablesInCharge reports whether Neutron's iptables driver, and no other firewall, filters before the change.
func (c *Change) FindsIptablesInCharge() bool {
	return iptablesIsInCharge(c.View, c.Before.Holdings, c.Iptables)
}

// ServedPlugs names the hybrid plugs that have their policy once the change is in, and need iptables no longer.
func (c *Change) ServedPlugs() (names []string) {
	for _, port := range c.Binding.Ports {
		if (port.State == Filtered || port.State == Unfiltered) && isHybrid(port.Interface) {
			names = append(names, port.Interface.Name)
		}
	}
	return names
}

// IptablesUnread is why nobody can tell whether iptables still filters. It is nil if that does not matter.
func (c *Change) IptablesUnread() error {
	if c.Iptables.Err == nil || c.View.IptablesCleaned {
		return nil
	}
	return fmt.Errorf("old rules may filter the VMs that are plugged the hybrid way, and iptables cannot be read: %w", c.Iptables.Err)
}

// firstIptablesZone is where that driver's zones begin.
const firstIptablesZone = 4097

// giveSuccessorZones chooses the zone in which Neutron's iptables driver is to find each port's connections.
// Ports that share one would take each other's packets for answers.
func (b Bridge) giveSuccessorZones(c *Change) {
	taken := map[uint16]bool{}
	for zone := range RecordedZones(b.View.ExternalIDs) {
		taken[zone] = true
	}
	for _, plug := range HybridPlugs(b.View) {
		taken[b.Iptables.Zone(plug)] = true
	}
	ids := map[uint16]string{}
	for _, port := range c.Binding.Ports {
		taken[port.InheritedZone] = true
		if port.Zone != 0 && isHybrid(port.Interface) && !b.Iptables.Filters(port.Interface.Name) {
			ids[port.Interface.OFPort] = port.Interface.ExternalIDs["iface-id"]
		}
	}
	c.SuccessorZones = map[string]uint16{}
	next := uint16(firstIptablesZone)
	for i := range c.Binding.Layout.Filtered {
		f := &c.Binding.Layout.Filtered[i]
		id, isPlug := ids[f.OFPort]
		if !isPlug {
			continue
		}
		for taken[next] {
			next++
		}
		taken[next] = true
		f.SuccessorZone = next
		c.SuccessorZones[id] = next
	}
}

// checkForIptables refuses a way back to Neutron's iptables driver if that could not filter every VM.
func (c *Change) checkForIptables() error {
	var direct []string
	for _, port := range c.Binding.Ports {
		if port.State == Filtered && !isHybrid(port.Interface) {
			direct = append(direct, port.Label())
		}
	}
	if len(direct) == 0 {
		return nil
	}
	slices.Sort(direct)
	const shown = 10
	return fmt.Errorf("iptables would not filter the ports that are plugged directly: %s. Migrate their VMs away first, "+
		"or go back to firewall_driver = openvswitch", report.ListSome(shown, direct))
}
