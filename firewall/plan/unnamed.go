package plan

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"

	"github.com/ovsfw/ovsfw/firewall/bridge/ovsdb"
	"github.com/ovsfw/ovsfw/firewall/policy"
)

// guestNames are those that libvirt, Proxmox, Incus, OpenNebula and Xen give to a guest's interface. Any
// other veth is as likely to be an uplink.
var guestNames = regexp.MustCompile(`^(vnet\d+|(tap|veth)\d+i\d+|veth[0-9a-f]{8}|one-\d+-\d+|vif\d+\.\d+)$`)

// IsVM reports whether a VM or a container is behind an interface.
func IsVM(iface *ovsdb.Interface) bool {
	switch {
	case iface.OFPort == 0 || len(iface.Bond) > 0:
		return false
	case strings.HasPrefix(iface.Type, "dpdkvhostuser"):
		return true
	case !slices.Contains([]string{"", "system", "dummy", "dpdk", "afxdp", "afxdp-nonpmd"}, iface.Type): // Internal, patch or tunnel.
		return false
	}
	return iface.ExternalIDs[attachedMAC] != "" || iface.Driver == "tun" || guestNames.MatchString(iface.Name)
}

// Strangers returns the MACs of the VMs that the policy's own ports do not name. Taken are the MACs that
// a port from the template cannot have: it would find an interface that is not a stranger's.
func Strangers(p *policy.Policy, view *ovsdb.View, options BindOptions) (strangers, taken map[policy.MAC]bool) {
	strangers = map[policy.MAC]bool{}
	taken = map[policy.MAC]bool{}
	finder := newFinder(view, p, options.ManyHosts)
	named := map[*ovsdb.Interface]bool{}
	for i := range p.Ports {
		taken[p.Ports[i].MAC] = true
		for _, iface := range finder.find(&p.Ports[i]) {
			named[iface] = true
		}
	}
	for i := range view.Interfaces {
		iface := &view.Interfaces[i]
		switch mac := AttachedMAC(iface); {
		case iface.OFPort == 0:
		case named[iface] || !IsVM(iface) || mac.IsZero() || mac.IsMulticast():
			taken[mac] = true
		default:
			strangers[mac] = true
		}
	}
	for mac := range taken {
		delete(strangers, mac)
	}
	return strangers, taken
}

// bindUnnamed sees to an interface that is none of the policy's ports.
func (b *binder) bindUnnamed(iface *ovsdb.Interface) {
	port := Port{Interface: iface, State: Closed}
	template := b.policy.UnknownPorts
	if iface.VLANMode == "access" {
		port.VLAN = iface.Tag
	}
	switch {
	// No VM is behind an internal port: those are the agent's DHCP servers and routers.
	case b.options.CoversAllPorts && iface.ExternalIDs["iface-id"] != "" && iface.Type != "internal" && iface.OFPort != 0:
		port.Reason = "its policy is not known"
		port.VLAN = iface.Tag
	case !IsVM(iface):
		return
	case b.index.QuarantineOf(port.Identity()) != nil:
		port.Reason = closedByQuarantine
	case template == nil:
		port.State = Unfiltered
		port.Reason = "the policy does not name it"
		b.Unnamed = append(b.Unnamed, port)
		return
	case template.Closed:
		port.Reason = "the policy does not name it, and unknown_ports is closed"
	case AttachedMAC(iface).IsZero():
		port.Reason = fmt.Sprintf("unknown_ports needs its MAC; name it in the policy, or run: "+
			`ovs-vsctl set Interface %s external_ids:attached-mac='"MAC"'`, iface.Name)
	default:
		port.Reason = "unknown_ports has not been applied to it, or another port has its MAC"
	}
	b.Ports = append(b.Ports, port)
}

// NearestWaiting describes the port that is most likely meant for an unnamed interface, or returns "".
// With many hosts most ports are waiting, so only a near miss counts.
func (b *Binding) NearestWaiting(iface *ovsdb.Interface, manyHosts bool) string {
	var nearest *policy.Port
	least := 1 << 10
	mac := AttachedMAC(iface)
	if manyHosts {
		least = 2
	}
	for _, port := range b.Ports {
		if port.State != Waiting || port.Policy.FromTemplate {
			continue
		}
		distance := differingDigits(mac, port.Policy.MAC)
		if mac.IsZero() && port.Policy.Interface != "" {
			distance = levenshtein.ComputeDistance(iface.Name, port.Policy.Interface)
		}
		if distance < least {
			nearest = port.Policy
			least = distance
		}
	}
	switch {
	case nearest == nil:
		return ""
	case mac.IsZero() && nearest.Interface != "":
		return fmt.Sprintf("port %q is waiting for %s", nearest.Label(), nearest.Interface)
	case mac.IsZero():
		return fmt.Sprintf("it has no attached-mac, and port %q is waiting for %s", nearest.Label(), nearest.MAC)
	}
	return fmt.Sprintf("its MAC is %s, and port %q is waiting for %s", mac, nearest.Label(), nearest.MAC)
}

func differingDigits(a, b policy.MAC) (count int) {
	for i := range a {
		for _, digit := range []byte{0xf0, 0x0f} {
			if a[i]&digit != b[i]&digit {
				count++
			}
		}
	}
	return count
}
