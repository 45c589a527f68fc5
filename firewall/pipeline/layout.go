package pipeline

import "github.com/ovsfw/ovsfw/firewall/policy"

// Layout is where a policy's ports are on a bridge, and what else is there.
type Layout struct {
	Filtered []Filtered
	Closed   []Closed
	Open     []Open

	Cookie uint64
	// EntryPriority is that of the flow from table 0 to 60, or 0 if someone else provides one.
	EntryPriority uint16
	// CloseNewPorts drops what comes from ports that are in none of the lists.
	CloseNewPorts bool
	// Awaited are the MACs of the policy's ports that are not plugged, and would not be open.
	Awaited []policy.MAC
	// Returning are those of them that may be plugged here at any moment. It is empty if the bridge has several
	// ports behind which they could be. WayOut is otherwise the one such port, or the members of the one bond.
	Returning []policy.MAC
	WayOut    []uint16
	// MACsRepeat is set where networks that know nothing of each other may use the same MACs.
	MACsRepeat bool
	// FragmentsApart is set if conntrack hands on the fragments of a packet, and not the packet.
	FragmentsApart bool
	// SCTPByAddress is set if conntrack cannot tell two associations between the same addresses apart.
	SCTPByAddress bool
	// UnlearnedVLANs are those in which the bridge does no MAC learning.
	UnlearnedVLANs []uint16
	// SpareZone is a conntrack zone that holds no connections.
	SpareZone uint16
	// Aside leaves the tables of Neutron's driver empty, for it to fill.
	Aside bool
}

// Filtered is an interface whose packets the policy decides. A policy port may have several.
type Filtered struct {
	Port   *policy.Port
	OFPort uint16
	// VLAN is 0 for an untagged port.
	VLAN    uint16
	Tagging Tagging
	// Zone is the one in use, and 0 for a stateless port.
	Zone uint16
	// OwnZone, unless 0, is the one that the port would use if it shared no address.
	OwnZone uint16
	// InheritedZone, unless 0, is where the port's older connections are.
	InheritedZone uint16
	// SuccessorZone, unless 0, is where Neutron's iptables driver will look for them after a step aside.
	SuccessorZone uint16
	// Provider is set on a VLAN or flat network, whose ID (0 if flat) is ProviderVLAN.
	Provider     bool
	ProviderVLAN uint16
}

// Closed is an interface that passes nothing. VLAN and MAC may be zero.
type Closed struct {
	OFPort uint16
	VLAN   uint16
	MAC    policy.MAC
	// ForNow is set for a VM that no policy names, and that is rightly open again after its quarantine.
	ForNow bool
}

// Open is an unfiltered interface.
type Open struct {
	OFPort uint16
	Mode   Mode
	Tag    uint16
	// Trunks are the VLANs of a trunk or native port, sorted; none means all.
	Trunks []uint16
	// Uplink marks a patch port to one of the agent's other bridges.
	Uplink bool
	// MAC, unless zero, is the one that the platform has recorded.
	MAC policy.MAC
	// LocalMAC, unless zero, belongs to this port even when frames from elsewhere carry it.
	LocalMAC policy.MAC
	// Bond lists the members of a bond without LACP, the active one first.
	Bond []uint16
}

// Mode is how an unfiltered port treats VLANs.
type Mode uint8

// The modes. Native stands for both native-tagged and native-untagged.
const (
	Trunk Mode = iota
	Access
	Native
	Dot1QTunnel
)
