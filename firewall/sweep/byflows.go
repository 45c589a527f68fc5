package sweep

import (
	"cmp"
	"context"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/ovsfw/ovsfw/ctmark"
	"github.com/ovsfw/ovsfw/firewall/bridge"
	"github.com/ovsfw/ovsfw/firewall/bridge/ovsdb"
	"github.com/ovsfw/ovsfw/firewall/flow"
	"github.com/ovsfw/ovsfw/firewall/pipeline"
	"github.com/ovsfw/ovsfw/firewall/plan"
	"github.com/ovsfw/ovsfw/firewall/policy"
)

// Flows judges by asking the switch what it would do to a connection if it were not marked.
type Flows struct {
	// Ports are those that the flows filter, whether ovsfw or Neutron wrote them.
	Ports []*Port

	bridge  *bridge.Bridge
	probes  map[*Port]*Probe
	classes *classes
	// asked has the connections, source port aside, that were traced for want of classes.
	asked map[ctmark.Tuple]bool
}

// ByFlows finds the filtered ports in a dump that has the flows for [plan.Holdings] and
// [plan.Sources].
func ByFlows(ctx context.Context, b *bridge.Bridge, view *ovsdb.View, dump []flow.Flow) (*Flows, error) {
	if err := b.MonitorFlows(ctx, pipeline.IsTimedEvent); err != nil {
		return nil, err
	}
	sources := plan.Sources(dump)
	receivers := plan.Receivers(dump)
	held := plan.NewSurvey(dump).Holdings
	owners := plan.RecordedZones(view.ExternalIDs)
	f := &Flows{bridge: b, probes: map[*Port]*Probe{}, asked: map[ctmark.Tuple]bool{}}
	confirmed := map[uint16]bool{}
	interfaces := map[uint16]*ovsdb.Interface{}
	for i := range view.Interfaces {
		interfaces[view.Interfaces[i].OFPort] = &view.Interfaces[i]
	}
	for _, id := range slices.Sorted(maps.Keys(sources)) {
		iface := interfaces[id.OFPort()]
		if iface == nil {
			continue
		}
		addresses := sources[id]
		stock := held.PredecessorZones[iface.OFPort]
		if len(addresses) == 0 { // Without anti-spoofing flows, any address may be the port's.
			addresses = []policy.Address{{Prefix: netip.MustParsePrefix("0.0.0.0/0")}, {Prefix: netip.MustParsePrefix("::/0")}}
			stock = 0 // Or its flows are half written, and it has no zone.
		}
		for i := range addresses {
			addresses[i].MAC = cmp.Or(addresses[i].MAC, receivers[iface.OFPort], plan.AttachedMAC(iface))
		}
		// Under Neutron's driver a network's ports share a zone, so one trace confirms it for all.
		probe := NewProbe(b, iface, id.VLAN(), Established)
		zone := stock
		if !confirmed[stock] {
			var err error
			if zone, err = probe.zone(ctx, addresses); err != nil {
				return nil, err
			}
			confirmed[stock] = stock != 0 && zone == stock
		}
		own := held.OwnZones[id]
		zone = cmp.Or(zone, held.ZonesInUse[own]) // A quarantine drops the traced packet before conntrack.
		port := &Port{
			Interface: iface.Name, ID: iface.ExternalIDs["iface-id"],
			Sources: addresses, Zones: []uint16{zone, held.InheritedZones[own]}, Allows: probe.Allows,
		}
		if _, name, recorded := strings.Cut(owners[own], " "); recorded && name != iface.ExternalIDs["iface-id"] {
			port.Names = append(port.Names, name)
		}
		port.Names = append(port.Names, plan.InterfaceNames(iface)...)
		port.Label = port.Names[0]
		f.Ports = append(f.Ports, port)
		f.probes[port] = probe
	}
	return f, nil
}
