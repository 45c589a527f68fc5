package plan

import (
	"slices"

	"github.com/ovsfw/ovsfw/firewall/bridge/ovsdb"
	"github.com/ovsfw/ovsfw/firewall/policy"
)

// Names returns all that a user may call the port: those of [policy.Port.Names], and its interface's.
func (p Port) Names() []string {
	var names []string
	if p.Policy != nil {
		names = p.Policy.Names()
	}
	if p.Interface != nil {
		names = append(names, InterfaceNames(p.Interface)...)
	}
	return names
}

// InterfaceNames returns an interface's name, its iface-id and its MAC. Some may be empty.
func InterfaceNames(iface *ovsdb.Interface) []string {
	names := []string{iface.Name, iface.ExternalIDs["iface-id"]}
	if mac := AttachedMAC(iface); !mac.IsZero() {
		names = append(names, mac.String())
	}
	return names
}

// Called returns the port of the policy that a user means by text, once for each of its interfaces.
func (b *Binding) Called(text string) ([]Port, error) {
	named := slices.DeleteFunc(slices.Clone(b.Ports), func(port Port) bool { return port.Policy == nil })
	return policy.Called(text, named, Port.Names)
}

// VLANs returns the VLAN of each of a policy's ports that is plugged, by the port's name.
func VLANs(p *policy.Policy, view *ovsdb.View, options BindOptions) map[string]policy.VLAN {
	vlans := map[string]policy.VLAN{}
	finder := newFinder(view, p, options.ManyHosts)
	for i := range p.Ports {
		for _, iface := range finder.find(&p.Ports[i]) {
			vlans[p.Ports[i].Name] = policy.VLANOf(vlanAt(&p.Ports[i], iface))
		}
	}
	return vlans
}
