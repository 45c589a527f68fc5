package sweep

import (
	"context"

	"github.com/ovsfw/ovsfw/firewall/plan"
	"github.com/ovsfw/ovsfw/firewall/policy"
)

// ByPolicy returns the filtered ports of a binding, judging by the policy that was bound.
func ByPolicy(p *policy.Policy, bound *plan.Binding, held plan.Holdings) []*Port {
	index := policy.NewIndex(p)
	var ports []*Port
	for _, b := range bound.Ports {
		if b.State != plan.Filtered {
			continue
		}
		zones := []uint16{b.Zone, b.InheritedZone}
		if !held.Installed { // Neutron's driver has a zone for each VLAN.
			zones = append(zones, b.VLAN)
		}
		ports = append(ports, &Port{
			Label: b.Label(), Names: b.Names(), Interface: b.Interface.Name, VLAN: b.Policy.VLAN, ID: b.Interface.ExternalIDs["iface-id"],
			Sources: b.Policy.Sources(), Zones: zones, knowsRules: true,
			Allows: func(_ context.Context, direction policy.Direction, _ policy.MAC, packet policy.Packet) (policy.Verdict, error) {
				return index.Judge(b.Policy, direction, packet), nil
			},
		})
	}
	return ports
}

// Survives says whether a connection that packet opened would go on both ways at a port.
func Survives(index *policy.Index, port plan.Port, direction policy.Direction, packet policy.Packet) policy.Verdict {
	if port.State == plan.Closed {
		return policy.Verdict{Reason: "the port is closed: " + port.Reason}
	}
	verdict := index.Judge(port.Policy, direction, packet)
	reply := packet
	back := policy.Egress
	if direction == policy.Egress {
		back = policy.Ingress
	}
	reply.Source = packet.Destination
	reply.Destination = packet.Source
	reply.SourcePort = packet.DestinationPort
	reply.DestinationPort = packet.SourcePort
	reply.ICMPType, _ = policy.ICMPReply(packet.Protocol, packet.ICMPType)
	switch {
	case !verdict.Allow || port.State != plan.Filtered:
	case direction == policy.Ingress && !port.Policy.Owns(packet.Destination):
		return policy.Verdict{Reason: packet.Destination.String() + " is not an address of the port"}
	case index.Stateless(port.Policy) && !index.Judge(port.Policy, back, reply).Allow:
		return policy.Verdict{Reason: "the port is stateless, and no rule allows the replies"}
	}
	return verdict
}
