package plan

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/ovsfw/ovsfw/firewall/bridge/ovsdb"
	"github.com/ovsfw/ovsfw/firewall/pipeline"
	"github.com/ovsfw/ovsfw/firewall/policy"
)

// ID is what the flows know a plugged port by.
func (p *Port) ID() pipeline.PortID {
	if p.Policy == nil {
		return pipeline.NewPortID(p.Interface.OFPort, 0)
	}
	return pipeline.NewPortID(p.Interface.OFPort, p.Policy.VLAN)
}

// vlanAt returns a port's VLAN, if it is plugged at an interface.
func vlanAt(port *policy.Port, iface *ovsdb.Interface) uint16 {
	return cmp.Or(port.VLAN, iface.NativeVLAN())
}

// taggingOf takes a port that is plugged. An interface without any VLAN settings carries every VLAN, but is treated as
// a trunk only if a port names one of them.
func taggingOf(port *Port, anyNamesAVLAN bool) pipeline.Tagging {
	switch iface := port.Interface; {
	case iface.VLANMode == "access", iface.VLANMode == "trunk" && !anyNamesAVLAN:
		return pipeline.NoTrunk
	case port.VLAN != iface.NativeVLAN():
		return pipeline.AlwaysTagged
	case iface.VLANMode == "native-tagged" && port.VLAN != 0:
		return pipeline.NativeTagged
	}
	return pipeline.NativeUntagged
}

// vlanFault says why the switch does not give a port its VLAN at an interface, or is "".
func vlanFault(port *policy.Port, iface *ovsdb.Interface) string {
	vlan := vlanAt(port, iface)
	isCarried := len(iface.Trunks) == 0 || slices.Contains(iface.Trunks, vlan) || iface.VLANMode != "trunk" && vlan == iface.Tag
	switch {
	case iface.VLANMode == "dot1q-tunnel":
		return fmt.Sprintf("interface %s has vlan_mode dot1q-tunnel, which cannot be filtered; use access or trunk", iface.Name)
	case iface.VLANMode == "access" && port.VLAN != 0:
		return fmt.Sprintf("interface %s is an access port, whose frames have no tag; remove the port's vlan, or make the interface a trunk", iface.Name)
	case iface.VLANMode == "access" || isCarried:
		return ""
	case vlan == 0:
		return fmt.Sprintf("interface %s has vlan_mode trunk with a list of trunks, and so no untagged frames; give the port a vlan", iface.Name)
	}
	return fmt.Sprintf("VLAN %d is not among the trunks of interface %s", vlan, iface.Name)
}

// sortTrunks looks at the ports that share an interface.
func (b *binder) sortTrunks() {
	trunks := map[*ovsdb.Interface]bool{}
	for _, port := range b.Ports {
		if port.Interface != nil && port.Policy != nil && port.Policy.VLAN != 0 {
			trunks[port.Interface] = true
		}
	}
	for i := range b.Ports {
		switch port := &b.Ports[i]; {
		case port.State == Unfiltered && trunks[port.Interface]:
			b.refuse(port, policy.WholeInterfaceOnly)
		case port.Interface != nil:
			port.Tagging = taggingOf(port, trunks[port.Interface])
		}
	}
}
