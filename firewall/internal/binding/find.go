package binding

import (
	"maps"
	"slices"
	"strings"

	"github.com/ovsfw/ovsfw/firewall/internal/bridge"
	"github.com/ovsfw/ovsfw/firewall/policy"
)

const attachedMAC = "attached-mac"

// AttachedMAC returns the MAC that the platform recorded for an interface, or none.
func AttachedMAC(iface *bridge.Interface) policy.MAC {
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
	byName  map[string]*bridge.Interface
	byLabel map[label][]*bridge.Interface
}

func newFinder(view *bridge.View) finder {
	f := finder{map[string]*bridge.Interface{}, map[label][]*bridge.Interface{}}
	for i := range view.Interfaces {
		iface := &view.Interfaces[i]
		if iface.OFPort == 0 {
			continue
		}
		f.byName[iface.Name] = iface
		for key, value := range iface.ExternalIDs {
			l := newLabel(key, value)
			f.byLabel[l] = append(f.byLabel[l], iface)
		}
	}
	return f
}

// find can return several interfaces: XCP-ng gives a VM both a vif and a tap for one port.
func (f finder) find(port *policy.Port) []*bridge.Interface {
	if port.Interface != "" {
		if iface := f.byName[port.Interface]; iface != nil {
			return []*bridge.Interface{iface}
		}
		return nil
	}
	wanted := port.ExternalIDs
	if len(wanted) == 0 {
		wanted = map[string]string{attachedMAC: port.MAC.String()}
	}
	var found []*bridge.Interface
	for i, key := range slices.Collect(maps.Keys(wanted)) {
		matching := f.byLabel[newLabel(key, wanted[key])]
		if i == 0 {
			found = slices.Clone(matching)
		} else {
			found = slices.DeleteFunc(found, func(iface *bridge.Interface) bool { return !slices.Contains(matching, iface) })
		}
	}
	return found
}
