package plan

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/ovsfw/ovsfw/firewall/bridge/ovsdb"
	"github.com/ovsfw/ovsfw/firewall/pipeline"
	"github.com/ovsfw/ovsfw/firewall/policy"
)

// admitPorts closes the ports that the switch has no room for. Those that are filtered already
// come first, so that a newcomer cannot cut off a running VM, and then those that ask least.
func (b *binder) admitPorts() {
	budget := pipeline.NewBudget(b.policy, b.index)
	var running, newcomers []*Port
	for i := range b.Ports {
		port := &b.Ports[i]
		switch {
		case port.State == Waiting && !port.Policy.Unfiltered && !b.options.ManyHosts:
			if err := budget.Fits(port.Policy); err != nil {
				b.Doubts = append(b.Doubts, fmt.Sprintf("port %q will be closed once it is plugged: %v", port.Label(), err))
			}
		case port.State != Filtered:
		case b.options.Refused[port.Policy.Name] != "":
			b.refuse(port, b.options.Refused[port.Policy.Name])
		case b.held.Filtered[port.ID()]:
			port.Flows, running = budget.Flows(port.Policy), append(running, port)
		default:
			port.Flows, newcomers = budget.Flows(port.Policy), append(newcomers, port)
		}
	}
	for _, queue := range [][]*Port{running, newcomers} {
		slices.SortStableFunc(queue, func(x, y *Port) int {
			return cmp.Or(cmp.Compare(x.Flows, y.Flows), cmp.Compare(x.Policy.Name, y.Policy.Name))
		})
		for _, port := range queue {
			if err := budget.Admit(port.Policy, port.VLAN); err != nil {
				b.refuse(port, err.Error())
			}
		}
	}
}

// Faults returns what a valid policy would meet on any bridge that has all of its ports. Only the
// bridge knows which ports share a network, so here none do.
func Faults(p *policy.Policy, options BindOptions) []string {
	view := &ovsdb.View{}
	positions := map[string]int{}
	for i := range p.Ports {
		port := &p.Ports[i]
		selector := cmp.Or(port.Interface, fmt.Sprint(port.ExternalIDs, port.MAC))
		if position, exists := positions[selector]; exists {
			view.Interfaces[position].VLANMode = "trunk"
			continue
		}
		positions[selector] = len(view.Interfaces)
		iface := ovsdb.Interface{
			Name: cmp.Or(port.Interface, "of "+port.Name), OFPort: uint16(1 + i), VLANMode: "access", Tag: uint16(1 + i%4094),
			ExternalIDs: map[string]string{attachedMAC: port.MAC.String()},
		}
		if port.VLAN != 0 {
			iface.VLANMode = "trunk"
		}
		maps.Copy(iface.ExternalIDs, port.ExternalIDs)
		view.Interfaces = append(view.Interfaces, iface)
	}
	return Bind(p, view, NewSurvey(nil), options).Faults
}

// FaultsOfEachPort names the ports of a valid policy that no bridge could serve, even if each were alone there.
func FaultsOfEachPort(p *policy.Policy) (faults []string) {
	budget := pipeline.NewBudget(p, policy.NewIndex(p))
	for i := range p.Ports {
		if port := &p.Ports[i]; !port.Unfiltered {
			if err := budget.Fits(port); err != nil {
				faults = append(faults, fmt.Sprintf("port %q cannot be filtered: %v", port.Label(), err))
			}
		}
	}
	return faults
}
