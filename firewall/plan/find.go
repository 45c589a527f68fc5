package plan

import (
	"maps"
	"slices"
	"strings"

	"github.com/ovsfw/ovsfw/firewall/bridge/ovsdb"
	"github.com/ovsfw/ovsfw/firewall/policy"
)

const attachedMAC = "attached-mac"

// AttachedMAC returns the MAC that the platform recorded for an interface, or none.
func AttachedMAC(iface *ovsdb.Interface) policy.MAC {
	mac, _ := policy.ParseMAC(iface.ExternalIDs[attachedMAC])
	return mac
}

type label struct{ key, value string }

// newLabel evens out the ways in which platforms and people spell MACs and UUIDs.
func newLabel(key, value string) label {
	if key == attachedMAC {
		if mac, err := policy.ParseMAC(value); err == nil {
			value = mac.String()
		}
	} else if len(value) == 36 && strings.Count(value, "-") == 4 {
		value = strings.ToLower(value)
	}
	return label{key, value}
}

type finder struct {
	byName  map[string]*ovsdb.Interface
	byLabel map[label][]*ovsdb.Interface
	// portMACs are those of the policy's ports, and namers the ports that name each interface.
	portMACs map[policy.MAC]bool
	namers   map[string]*policy.Port
	// manyHosts is set if each of them may have an interface of the same name.
	manyHosts bool
}

func newFinder(view *ovsdb.View, p *policy.Policy, manyHosts bool) finder {
	f := finder{
		byName: make(map[string]*ovsdb.Interface, len(view.Interfaces)), byLabel: make(map[label][]*ovsdb.Interface, len(view.Interfaces)),
		portMACs: make(map[policy.MAC]bool, len(p.Ports)), namers: make(map[string]*policy.Port, len(p.Ports)), manyHosts: manyHosts,
	}
	asked := map[string]bool{attachedMAC: true}
	for i := range p.Ports {
		port := &p.Ports[i]
		for key := range port.ExternalIDs {
			asked[key] = true
		}
		if !port.FromTemplate { // The template takes only what the others leave.
			f.portMACs[port.MAC] = true
			f.namers[port.Interface] = port
		}
	}
	for i := range view.Interfaces {
		iface := &view.Interfaces[i]
		if iface.OFPort == 0 {
			continue
		}
		f.byName[iface.Name] = iface
		for key, value := range iface.ExternalIDs {
			if asked[key] {
				l := newLabel(key, value)
				f.byLabel[l] = append(f.byLabel[l], iface)
			}
		}
	}
	return f
}

// find can return several interfaces: XCP-ng gives a VM both a vif and a tap for one port.
func (f finder) find(port *policy.Port) []*ovsdb.Interface {
	switch {
	case port.Interface != "":
		return f.findNamed(port)
	case len(port.ExternalIDs) > 0:
		return f.findLabelled(port.ExternalIDs)
	}
	return f.findLabelled(map[string]string{attachedMAC: port.MAC.String()})
}

// findNamed follows a VM that has come back under another interface name, as libvirt's do. It gives
// up the named interface only if it is clearly another VM's: otherwise that would lose its filter.
func (f finder) findNamed(port *policy.Port) []*ovsdb.Interface {
	named := f.byName[port.Interface]
	if named != nil && !isAnothers(named, port) {
		return []*ovsdb.Interface{named}
	}
	var moved []*ovsdb.Interface
	if !port.MAC.IsZero() && !port.Unfiltered {
		moved = slices.DeleteFunc(f.findLabelled(map[string]string{attachedMAC: port.MAC.String()}), func(iface *ovsdb.Interface) bool {
			namer := f.namers[iface.Name] // It may have the same MAC on another VLAN.
			return namer != nil && !isAnothers(iface, namer)
		})
	}
	if named != nil && len(moved) == 0 && !f.portMACs[AttachedMAC(named)] && !f.manyHosts {
		return []*ovsdb.Interface{named}
	}
	return moved
}

// isAnothers reports whether the platform has recorded another MAC for the interface than the port's.
func isAnothers(iface *ovsdb.Interface, port *policy.Port) bool {
	mac := AttachedMAC(iface)
	return !mac.IsZero() && !port.MAC.IsZero() && mac != port.MAC
}

func (f finder) findLabelled(wanted map[string]string) []*ovsdb.Interface {
	var found []*ovsdb.Interface
	for i, key := range slices.Collect(maps.Keys(wanted)) {
		matching := f.byLabel[newLabel(key, wanted[key])]
		if i == 0 {
			found = slices.Clone(matching)
		} else {
			found = slices.DeleteFunc(found, func(iface *ovsdb.Interface) bool { return !slices.Contains(matching, iface) })
		}
	}
	return found
}
