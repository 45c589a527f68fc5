package ovsdb

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/ovsfw/ovsfw/firewall/socket"
)

// View is what OVSDB says about a bridge at one moment. It is read-only.
type View struct {
	Bridge string
	// SystemID identifies the host's switch, and may be empty.
	SystemID string
	Version  Version
	// Userspace is set for the userspace datapath, and clear for the kernel's.
	Userspace bool
	// DatapathType is such as "system", and Datapath is its name for dpctl.
	DatapathType, Datapath string
	Secure                 bool
	HasController          bool
	MulticastSnooping      bool
	RestoreWait            bool
	HardwareOffload        bool
	// Guarded is set if the package holds the switch back at each start, until the flows are in.
	// HeldByPackage says that RestoreWait is that hold, which the package also ends.
	Guarded, HeldByPackage bool
	// ControllerParked is set while [Database.ParkControllers] keeps the bridge from its controller.
	ControllerParked bool
	// LacksController is set if the bridge has controllers, and none is connected. The switch says so within 5 s.
	LacksController bool
	// FailsOpen is set while the switch will forward everything, because it has lost its controllers.
	FailsOpen bool
	// MirrorVLANs are those into which a mirror floods its copies.
	MirrorVLANs []uint16
	// IptablesCleaned is set once Neutron's driver has deleted the iptables rules of hybrid plugs.
	IptablesCleaned bool
	Protocols       []string
	UnlearnedVLANs  []uint16
	// FlowTables has the UUID of the settings of each table that has any.
	FlowTables  map[int]string
	ExternalIDs map[string]string
	// Neighbours has the external_ids of the other bridges by name. They may share a conntrack table.
	Neighbours map[string]map[string]string
	// Interfaces are sorted by name.
	Interfaces []Interface
}

// IsOpenAtRestart reports whether nothing keeps the bridge from forwarding by itself when the switch starts.
func (v *View) IsOpenAtRestart() bool { return !v.Secure && !v.Guarded }

// Version is the three numbers of ovs-vswitchd. It is zero if the switch has not said.
type Version [3]int

// Before reports whether v is older than major.minor, or not known.
func (v Version) Before(major, minor int) bool { return slices.Compare(v[:], []int{major, minor}) < 0 }

// RevalidatesInUserspace reports whether that datapath's cache is sure to follow the flows. In older releases the
// revalidator can change another entry than it means to, which leaves a stale verdict.
func (v Version) RevalidatesInUserspace() bool {
	firstMended := map[[2]int]int{{2, 17}: 8, {3, 0}: 5, {3, 1}: 3, {3, 2}: 1}
	return !v.Before(2, 17) && v[2] >= firstMended[[2]int(v[:2])]
}

// ParseVersion reads one such as "3.5.0".
func ParseVersion(text string) (v Version) {
	if n, _ := fmt.Sscanf(text, "%d.%d.%d", &v[0], &v[1], &v[2]); n < 2 {
		return Version{}
	}
	return v
}

// Interface is an interface, with the settings of its port.
type Interface struct {
	Name string
	Type string
	// Driver is the kernel's, such as "tun" or "veth", if the switch knows it.
	Driver string
	// OFPort is 0 while the switch has not attached the interface.
	OFPort      uint16
	ExternalIDs map[string]string

	// VLANMode is never empty: it is the mode that the switch infers, if none is set.
	VLANMode   string
	Tag        uint16
	Trunks     []uint16
	PortConfig map[string]string
	// Bond lists the attached members of the interface's bond, the active one first.
	Bond []uint16
	LACP bool
	// MirrorOutput is set if a mirror sends its copies to the port.
	MirrorOutput bool
}

// NativeVLAN is the one on which the switch puts the interface's untagged frames, or 0.
func (i *Interface) NativeVLAN() uint16 {
	if i.VLANMode == "trunk" {
		return 0
	}
	return i.Tag
}

// PortIDs returns the iface-id of each interface, sorted.
func (v *View) PortIDs() []string {
	ids := []string{}
	for _, iface := range v.Interfaces {
		if id := iface.ExternalIDs["iface-id"]; id != "" {
			ids = append(ids, id)
		}
	}
	slices.Sort(ids)
	return slices.Compact(ids)
}

func (t *tables) view(name string, version Version) (*View, error) {
	v := &View{Bridge: name, Version: version, Neighbours: map[string]map[string]string{}}
	var row *bridgeRow
	for _, other := range t.bridges {
		if other.Name == name {
			row = other
		} else {
			v.Neighbours[other.Name] = other.ExternalIDs
		}
	}
	if row == nil {
		return nil, socket.Absent(fmt.Sprintf("there is no bridge %q; name yours with --bridge", name))
	}
	datapath := cmp.Or(row.DatapathType, "system")
	v.Userspace = datapath != "system"
	v.DatapathType = datapath
	v.Datapath = datapath + "@ovs-" + datapath
	v.Secure = valueOf(row.FailMode) == "secure"
	v.HasController = len(row.Controller) > 0
	v.MulticastSnooping = row.McastSnooping
	v.Protocols = row.Protocols
	v.ExternalIDs = row.ExternalIDs
	v.UnlearnedVLANs = vlans(row.FloodVLANs)
	v.IptablesCleaned = row.OtherConfig["iptables_cleaned"] == "true"
	v.FlowTables = row.FlowTables
	v.ControllerParked = slices.ContainsFunc(t.controllersOf(v.Bridge), (*controllerRow).isParked)
	v.LacksController = t.lacksItsControllers(row)
	v.FailsOpen = !v.Secure && v.LacksController
	for _, id := range row.Mirrors {
		if mirror := t.mirrors[id]; mirror != nil && mirror.OutputVLAN != nil {
			v.MirrorVLANs = append(v.MirrorVLANs, uint16(*mirror.OutputVLAN))
		}
	}
	for _, root := range t.roots {
		v.RestoreWait = root.OtherConfig[restoreWaitKey] == "true"
		v.HardwareOffload = root.OtherConfig["hw-offload"] == "true"
		v.SystemID = root.ExternalIDs["system-id"]
		v.Guarded = root.ExternalIDs[guardedKey] == "true"
		v.HeldByPackage = root.ExternalIDs[holdKey] == "true"
	}
	for _, id := range row.Ports {
		if port := t.ports[id]; port != nil {
			v.Interfaces = append(v.Interfaces, t.interfacesOf(port)...)
		}
	}
	slices.SortFunc(v.Interfaces, func(a, b Interface) int { return cmp.Compare(a.Name, b.Name) })
	return v, nil
}

func (t *tables) lacksItsControllers(bridge *bridgeRow) bool {
	controllers := t.controllersOf(bridge.Name)
	return len(controllers) > 0 && !slices.ContainsFunc(controllers, func(c *controllerRow) bool { return c.Connected })
}

func (t *tables) interfacesOf(port *portRow) []Interface {
	common := Interface{
		VLANMode: valueOf(port.VLANMode), Tag: uint16(valueOf(port.Tag)), Trunks: vlans(port.Trunks),
		PortConfig: port.OtherConfig, LACP: cmp.Or(valueOf(port.LACP), "off") != "off",
	}
	if common.VLANMode == "" && port.Tag != nil {
		common.VLANMode = "access"
	}
	common.VLANMode = cmp.Or(common.VLANMode, "trunk")
	for _, mirror := range t.mirrors {
		common.MirrorOutput = common.MirrorOutput || valueOf(mirror.OutputPort) == port.UUID
	}
	var members []Interface
	var active, standby []uint16
	for _, id := range slices.Sorted(slices.Values(port.Interfaces)) {
		row := t.interfaces[id]
		if row == nil {
			continue
		}
		member := common
		member.Name = row.Name
		member.Type = row.Type
		member.Driver = row.Status["driver_name"]
		member.ExternalIDs = row.ExternalIDs
		member.OFPort = uint16(max(valueOf(row.OFPort), 0))
		members = append(members, member)
		if member.OFPort != 0 && valueOf(row.MACInUse) == valueOf(port.ActiveMember) {
			active = append(active, member.OFPort)
		} else if member.OFPort != 0 {
			standby = append(standby, member.OFPort)
		}
	}
	for i := range members {
		if len(members) > 1 {
			members[i].Bond = slices.Concat(active, standby)
		}
	}
	return members
}

func vlans(numbers []int) []uint16 {
	var ids []uint16
	for _, number := range numbers {
		ids = append(ids, uint16(number))
	}
	slices.Sort(ids)
	return ids
}

func valueOf[T any](optional *T) (value T) {
	if optional != nil {
		value = *optional
	}
	return value
}
