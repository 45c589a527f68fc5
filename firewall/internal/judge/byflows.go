package judge

import (
	"cmp"
	"context"
	"net/netip"
	"strings"

	"github.com/ovsfw/ovsfw/firewall/internal/binding"
	"github.com/ovsfw/ovsfw/firewall/internal/bridge"
	"github.com/ovsfw/ovsfw/firewall/internal/flow"
	"github.com/ovsfw/ovsfw/firewall/internal/pipeline"
	"github.com/ovsfw/ovsfw/firewall/policy"
)

// ByFlows returns the ports that the flows in dump filter, whether ovsfw or Neutron wrote them.
// They judge by asking the switch what it would do to the connection if it were not marked.
func ByFlows(ctx context.Context, tracer Tracer, view *bridge.View, dump []flow.Flow) ([]*Port, error) {
	sources, receivers := pipeline.Sources(dump), pipeline.Receivers(dump)
	inherited := pipeline.PortsOf(pipeline.NewSurvey(dump).Held).InheritedZones
	owners := binding.RecordedZones(view.ExternalIDs)
	var ports []*Port
	for i := range view.Interfaces {
		iface := &view.Interfaces[i]
		addresses, filtered := sources[iface.OFPort]
		if !filtered {
			continue
		}
		if len(addresses) == 0 { // Without anti-spoofing flows, any address may be the port's.
			addresses = []policy.Address{{Prefix: netip.MustParsePrefix("0.0.0.0/0")}, {Prefix: netip.MustParsePrefix("::/0")}}
		}
		for i := range addresses {
			addresses[i].MAC = cmp.Or(addresses[i].MAC, receivers[iface.OFPort], binding.AttachedMAC(iface))
		}
		probe := NewProbe(tracer, iface, Established)
		zone, err := probe.zone(ctx, addresses)
		if err != nil {
			return nil, err
		}
		port := &Port{Interface: iface.Name, Sources: addresses, Zones: []uint16{zone, inherited[zone]}, Allows: probe.Allows}
		if _, name, recorded := strings.Cut(owners[zone], " "); recorded && name != iface.ExternalIDs["iface-id"] {
			port.Names = append(port.Names, name)
		}
		port.Names = append(port.Names, iface.Name, iface.ExternalIDs["iface-id"])
		ports = append(ports, port)
	}
	return ports, nil
}
