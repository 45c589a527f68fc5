package plan

import (
	"fmt"
	"slices"
	"strconv"

	"github.com/ovsfw/ovsfw/firewall/bridge/ovsdb"
	"github.com/ovsfw/ovsfw/firewall/flow"
	"github.com/ovsfw/ovsfw/firewall/iptables"
	"github.com/ovsfw/ovsfw/firewall/pipeline"
	"github.com/ovsfw/ovsfw/firewall/policy"
)

// deadVLAN is where Neutron's agent parks ports that are down or not wired yet.
const deadVLAN = 4095

// IsUnwired reports whether Neutron's agent keeps an interface off every network.
func IsUnwired(iface *ovsdb.Interface) bool { return iface.Tag == 0 || iface.Tag == deadVLAN }

// ProviderVLAN returns the tag of an interface's network on the wire, 0 for a flat one, if the agent
// has recorded that it is not tunnelled.
func ProviderVLAN(iface *ovsdb.Interface) (id uint16, onProvider bool) {
	if kind := iface.PortConfig["network_type"]; kind != "vlan" && kind != "flat" {
		return 0, false
	}
	number, _ := strconv.ParseUint(iface.PortConfig["segmentation_id"], 10, 12)
	return uint16(number), true
}

// BindOptions are the choices that are not in a policy.
type BindOptions struct {
	// CoversAllPorts says that every VM on the bridge belongs in the policy, which names them by ID.
	CoversAllPorts bool
	// ManyHosts says that the policy is also for other bridges, where most of its ports are.
	ManyHosts     bool
	CloseNewPorts bool
	Cookie        uint64
	// FollowAgent replaces Cookie with the agent's, where there is an agent.
	FollowAgent         bool
	FirstZone, LastZone uint16
	// DefaultLimit is for the ports that have no conntrack_limit.
	DefaultLimit uint32
	// CloseAll, unless empty, is why every port that would be filtered is closed.
	CloseAll string
	// Refused has the ports whose flows the switch would not take, by name, each with the reason.
	Refused map[string]string
	// Drained has the own zones of ports whose connections in an inherited zone have all ended.
	Drained map[uint16]bool
	// Iptables says where the connections of hybrid plugs are.
	Iptables iptables.Rules
}

// The states of a port.
const (
	Filtered   = "filtered"
	Unfiltered = "unfiltered"
	Closed     = "closed"
	Waiting    = "waiting"
)

// Port is a policy's port on one interface. A port that is waiting has no interface, and a VM
// that the policy does not know has no Policy.
type Port struct {
	Policy    *policy.Port
	Interface *ovsdb.Interface
	State     string
	Reason    string
	VLAN      uint16
	Tagging   pipeline.Tagging
	// Zone is the one in use: OwnZone, or one that it shares. Each is 0 if the port has none.
	Zone, OwnZone, InheritedZone uint16
	// Flows is about how many a filtered port would need if it were alone.
	Flows int
}

// Label is what people call the port.
func (p *Port) Label() string {
	if p.Policy == nil {
		return p.Interface.Name
	}
	return p.Policy.Label()
}

// Binding is a policy laid over a bridge.
type Binding struct {
	Ports []Port
	// Unnamed are the VMs that the policy does not know, and leaves open.
	Unnamed []Port
	Layout  pipeline.Layout
	Zones   Zones
	// NoFlood says for each filtered or closed interface whether NORMAL must skip it.
	NoFlood map[uint16]bool
	// Faults are what cannot be enforced as written. None of them leaves a port more open.
	Faults []string
	// Doubts are warnings, such as the faults that a waiting port will have.
	Doubts []string
	// BesideAgent is set if Neutron's agent manages the bridge.
	BesideAgent bool
}

type binder struct {
	*Binding
	policy  *policy.Policy
	index   *policy.Index
	held    Holdings
	view    *ovsdb.View
	options BindOptions
}

// Bind lays a valid policy over a bridge, which OVSDB shows as view and its flows as found.
func Bind(p *policy.Policy, view *ovsdb.View, found *Survey, options BindOptions) *Binding {
	b := binder{
		Binding: &Binding{NoFlood: map[uint16]bool{}},
		policy:  p, index: policy.NewIndex(p), held: found.Holdings, view: view, options: options,
	}
	// After a restart of the switch the agent's flows are missing, but its controller is not.
	b.BesideAgent = found.Agent || options.CoversAllPorts && view.HasController
	b.Layout = pipeline.Layout{
		Cookie: options.Cookie, CloseNewPorts: options.CloseNewPorts || p.UnknownPorts != nil,
		UnlearnedVLANs: view.UnlearnedVLANs, SpareZone: options.FirstZone,
		MACsRepeat: b.BesideAgent, FragmentsApart: view.Userspace, SCTPByAddress: view.Userspace && view.Version.Before(3, 2),
	}
	if options.FollowAgent && found.Agent {
		b.Layout.Cookie = found.AgentCookie
	}
	if !b.BesideAgent {
		b.Layout.EntryPriority = found.EntryPriority()
	}
	if view.MulticastSnooping && !p.PassFloods {
		b.faultf(`multicast snooping delivers past "flood: filter"; turn off mcast_snooping_enable, or set "flood: pass"`)
	}
	if view.MulticastSnooping && slices.ContainsFunc(p.Blocks, policy.Block.IsQuarantine) {
		b.Doubts = append(b.Doubts, "with multicast snooping, a port in quarantine gets the groups that it has joined until they age out")
	}
	b.findPorts()
	b.findSharedMACs()
	b.admitPorts()
	b.assignZones()
	b.layOut()
	b.findReturning()
	return b.Binding
}

func (b *binder) faultf(format string, args ...any) {
	b.Faults = append(b.Faults, fmt.Sprintf(format, args...))
}

func (b *binder) findPorts() {
	finder := newFinder(b.view, b.policy, b.options.ManyHosts)
	type lane struct {
		iface *ovsdb.Interface
		vlan  uint16
	}
	owners := map[lane]int{}
	named := map[*ovsdb.Interface]bool{}
	for i := range b.policy.Ports {
		port := &b.policy.Ports[i]
		found := finder.find(port)
		if len(found) == 0 {
			b.Ports = append(b.Ports, Port{Policy: port, State: Waiting, Reason: "not plugged"})
		}
		for _, iface := range found {
			at := lane{iface, vlanAt(port, iface)}
			if position, taken := owners[at]; taken {
				owner := &b.Ports[position]
				what := "interface " + iface.Name
				if port.VLAN != 0 || owner.Policy.VLAN != 0 {
					what = fmt.Sprintf("VLAN %d of %s", at.vlan, what)
				}
				b.refuse(owner, fmt.Sprintf("%s is also port %q", what, port.Label()))
				continue
			}
			owners[at] = len(b.Ports)
			named[iface] = true
			b.Ports = append(b.Ports, b.bind(port, iface))
		}
	}
	for i := range b.view.Interfaces {
		iface := &b.view.Interfaces[i]
		if !named[iface] {
			b.bindUnnamed(iface)
		}
	}
	b.sortTrunks()
}

func (b *binder) refuse(port *Port, reason string) {
	port.State = Closed
	port.Reason = reason
	b.faultf("port %q: %s", port.Label(), reason)
}

func (b *binder) bind(named *policy.Port, iface *ovsdb.Interface) Port {
	port := Port{Policy: named, Interface: iface, State: Closed, VLAN: vlanAt(named, iface)}
	switch {
	case named.Closed != "":
		port.Reason = named.Closed
	case named.Unfiltered && b.index.QuarantineOf(named) != nil:
		port.Reason = closedByQuarantine
	case named.Unfiltered:
		port.State = Unfiltered
	case b.options.CloseAll != "":
		b.refuse(&port, b.options.CloseAll)
	case b.BesideAgent && IsUnwired(iface):
		port.Reason = "Neutron's agent has not given it a VLAN"
	case len(iface.Bond) > 0:
		b.refuse(&port, fmt.Sprintf("interface %s is in a bond, which cannot be filtered", iface.Name))
	case vlanFault(named, iface) != "":
		b.refuse(&port, vlanFault(named, iface))
	default:
		port.State = Filtered
	}
	return port
}

// findSharedMACs closes nothing, or a newcomer could cut off a running VM. Each holder gets the
// MAC's frames, under its own rules.
func (b *binder) findSharedMACs() {
	type station struct {
		vlan uint16
		mac  policy.MAC
	}
	holders := map[station]*policy.Port{}
	for _, port := range b.Ports {
		if port.State != Filtered && port.State != Unfiltered || port.Policy.MAC.IsZero() {
			continue
		}
		at := station{port.VLAN, port.Policy.MAC}
		if other := holders[at]; other != nil && other != port.Policy {
			names := slices.Sorted(slices.Values([]string{other.Label(), port.Label()}))
			b.faultf("ports %q and %q have the same MAC %s on VLAN %d", names[0], names[1], at.mac, at.vlan)
		}
		holders[at] = port.Policy
	}
}

func (b *binder) layOut() {
	for _, port := range b.Ports {
		switch port.State {
		case Waiting:
			if !port.Policy.Unfiltered && !port.Policy.MAC.IsZero() {
				b.Layout.Awaited = append(b.Layout.Awaited, port.Policy.MAC)
			}
		case Filtered:
			f := pipeline.Filtered{
				Port: port.Policy, OFPort: port.Interface.OFPort, VLAN: port.VLAN, Tagging: port.Tagging,
				Zone: port.Zone, OwnZone: port.OwnZone, InheritedZone: port.InheritedZone,
			}
			if id, onProvider := ProviderVLAN(port.Interface); onProvider && b.BesideAgent {
				f.Provider = true
				f.ProviderVLAN = id
			}
			b.Layout.Filtered = append(b.Layout.Filtered, f)
			b.NoFlood[f.OFPort] = !b.policy.PassFloods || b.index.QuarantineOf(f.Port) != nil || f.Tagging != pipeline.NoTrunk
		}
	}
	for _, port := range b.Ports {
		if port.State != Closed {
			continue
		}
		if _, done := b.NoFlood[port.Interface.OFPort]; done { // A trunk drops the VLANs that have no filtered port.
			continue
		}
		closed := pipeline.Closed{OFPort: port.Interface.OFPort, VLAN: port.VLAN, MAC: AttachedMAC(port.Interface)}
		closed.ForNow = port.Policy == nil && port.Reason == closedByQuarantine && b.policy.UnknownPorts == nil
		b.Layout.Closed = append(b.Layout.Closed, closed)
		b.NoFlood[port.Interface.OFPort] = true
	}
	for i := range b.view.Interfaces {
		iface := &b.view.Interfaces[i]
		if _, managed := b.NoFlood[iface.OFPort]; !managed && iface.OFPort != 0 {
			b.Layout.Open = append(b.Layout.Open, b.open(iface))
		}
	}
}

// findReturning looks for the one way to the rest of the network. Any open port but the host's own may be one.
func (b *binder) findReturning() {
	if b.BesideAgent { // New ports are closed there.
		return
	}
	var way []uint16
	for _, iface := range b.view.Interfaces {
		if _, managed := b.NoFlood[iface.OFPort]; managed || iface.OFPort == 0 || iface.OFPort == flow.LocalPort {
			continue
		}
		if len(way) > 0 && !slices.Contains(iface.Bond, way[0]) {
			return
		}
		way = append(way, iface.OFPort)
	}
	slices.Sort(way)
	b.Layout.WayOut, b.Layout.Returning = way, b.Layout.Awaited
	if b.options.ManyHosts { // Most of a fleet's VMs have never been here.
		local := b.LocalMACs(b.view)
		b.Layout.Returning = slices.DeleteFunc(slices.Clone(b.Layout.Awaited), func(mac policy.MAC) bool { return !slices.Contains(local, mac) })
	}
}

var modes = map[string]pipeline.Mode{
	"trunk": pipeline.Trunk, "access": pipeline.Access, "dot1q-tunnel": pipeline.Dot1QTunnel,
	"native-tagged": pipeline.Native, "native-untagged": pipeline.Native,
}

func (b *binder) open(iface *ovsdb.Interface) pipeline.Open {
	open := pipeline.Open{OFPort: iface.OFPort, Mode: modes[iface.VLANMode], Tag: iface.Tag, MAC: AttachedMAC(iface)}
	if open.Mode == pipeline.Trunk || open.Mode == pipeline.Native {
		open.Trunks = iface.Trunks
	}
	if !iface.LACP {
		open.Bond = iface.Bond
	}
	if b.BesideAgent {
		open.Uplink = iface.Type == "patch" && open.Mode == pipeline.Trunk && iface.ExternalIDs["iface-id"] == ""
		open.LocalMAC = AttachedMAC(iface)
	}
	return open
}
