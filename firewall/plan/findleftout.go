package plan

import (
	"maps"
	"slices"

	"github.com/ovsfw/ovsfw/firewall/bridge/ovsdb"
	"github.com/ovsfw/ovsfw/firewall/policy"
)

// LeftOut returns the ports that one policy filters or closes on the bridge, and whose interfaces the next does
// not name. A VM that only "unknown_ports: closed" has closed has no Policy.
func LeftOut(last, next *policy.Policy, view *ovsdb.View, options BindOptions) (left []Port) {
	closesUnknown := last.UnknownPorts != nil
	if !closesUnknown && len(last.Ports) <= len(next.Ports) && slices.EqualFunc(last.Ports, next.Ports[:len(last.Ports)], isFoundAlike) {
		return nil
	}
	before := portsByInterface(last, view, options)
	after := portsByInterface(next, view, options)
	for i := range view.Interfaces {
		iface := &view.Interfaces[i]
		if after[iface] != nil {
			continue
		}
		if before[iface] == nil && closesUnknown && IsVM(iface) {
			left = append(left, Port{Interface: iface})
		}
		for _, port := range before[iface] {
			if !port.Unfiltered {
				left = append(left, Port{Policy: port, Interface: iface})
			}
		}
	}
	return left
}

func isFoundAlike(a, b policy.Port) bool {
	return a.Interface == b.Interface && a.MAC == b.MAC && maps.Equal(a.ExternalIDs, b.ExternalIDs)
}

func portsByInterface(p *policy.Policy, view *ovsdb.View, options BindOptions) map[*ovsdb.Interface][]*policy.Port {
	finder := newFinder(view, p, options.ManyHosts)
	ports := map[*ovsdb.Interface][]*policy.Port{}
	for i := range p.Ports {
		for _, iface := range finder.find(&p.Ports[i]) {
			ports[iface] = append(ports[iface], &p.Ports[i])
		}
	}
	return ports
}

// Selector returns a port that would be found at just this interface, also when its VM comes back.
func Selector(iface *ovsdb.Interface) policy.Port {
	if mac := AttachedMAC(iface); !mac.IsZero() {
		return policy.Port{Name: iface.Name, ExternalIDs: map[string]string{attachedMAC: mac.String()}}
	}
	return policy.Port{Name: iface.Name, Interface: iface.Name}
}
