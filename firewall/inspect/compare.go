package inspect

import (
	"context"
	"net/netip"
	"slices"

	"github.com/ovsfw/ovsfw/ctmark"
	"github.com/ovsfw/ovsfw/firewall/plan"
	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/firewall/report"
	"github.com/ovsfw/ovsfw/firewall/sweep"
)

// maxProbes bounds the work that one comparison gives the switch, for each of its two kinds of
// probe. It is shared evenly among the ports.
const maxProbes = 5000

type probe struct {
	direction policy.Direction
	mac       policy.MAC
	packet    policy.Packet
	live      bool
}

// Compare asks the live flows, whoever wrote them, about each port's connections and about
// packets at the edges of its rules. It changes nothing.
func (in Inspector) Compare(ctx context.Context, p *policy.Policy) (differences []report.Difference, probed int, err error) {
	c, err := in.readAndBind(ctx, p)
	if err != nil {
		return nil, 0, err
	}
	share := max(maxProbes/max(len(c.Binding.Layout.Filtered), 1), 1)
	j := sweep.NewJudge(sweep.ByPolicy(p, c.Binding, c.Before.Holdings))
	live := map[string][]probe{}
	err = in.Bridge.WalkConnections(ctx, c.View, ctmark.Filter{Zones: j.Zones()}, func(entry ctmark.Entry) {
		for _, end := range j.Ends(entry) {
			if len(live[end.Names[0]]) < share {
				q := probe{end.Direction, end.Address.MAC, sweep.Packet(entry.Tuple), true}
				live[end.Names[0]] = append(live[end.Names[0]], q)
			}
		}
	})
	if err != nil {
		return nil, 0, err
	}
	index := policy.NewIndex(p)
	for _, port := range c.Binding.Ports {
		if port.State != plan.Filtered && port.State != plan.Unfiltered {
			continue
		}
		tracer := sweep.NewProbe(in.Bridge, port.Interface, port.Policy.VLAN, sweep.Opening)
		for _, q := range append(edgeProbes(index, port.Policy, share), live[port.Policy.Name]...) {
			theirs, err := tracer.Allows(ctx, q.direction, q.mac, q.packet)
			if err != nil {
				return nil, 0, err
			}
			ours := index.Judge(port.Policy, q.direction, q.packet)
			if q.live {
				ours = sweep.Survives(index, port, q.direction, q.packet)
			}
			probed++
			if ours.Allow != theirs.Allow {
				differences = append(differences, report.Difference{
					Port: port.Label(), Direction: q.direction, Packet: q.packet.String(), Live: q.live,
					Switch: verdictWord(theirs.Allow), Policy: verdictWord(ours.Allow), Reason: ours.Reason,
				})
			}
		}
	}
	return differences, probed, nil
}

var outsiders = map[policy.Family]netip.Addr{
	policy.IPv4: netip.MustParseAddr("203.0.113.99"), policy.IPv6: netip.MustParseAddr("2001:db8:ffff::99"),
}

// edgeProbes returns, for each rule, packets just inside and just outside it.
func edgeProbes(index *policy.Index, port *policy.Port, most int) []probe {
	rules := []policy.Rule{{Direction: policy.Ingress, Family: policy.Both}, {Direction: policy.Egress, Family: policy.Both}}
	for _, name := range port.SecurityGroups {
		rules = append(rules, index.Group(name).Rules...)
	}
	var probes []probe
	for _, own := range port.OwnIPs() {
		family := policy.FamilyOf(own)
		for i := 0; i < len(rules) && len(probes) < most; i++ {
			rule := &rules[i]
			if !rule.Covers(family) {
				continue
			}
			for _, peer := range edgePeers(index, rule, own) {
				for _, packet := range edgePackets(rule, family) {
					packet.Source = peer
					packet.Destination = own
					if rule.Direction == policy.Egress {
						packet.Source = own
						packet.Destination = peer
					}
					q := probe{direction: rule.Direction, mac: port.MAC, packet: packet}
					if stateOf(packet) == sweep.Opening && !slices.Contains(probes, q) {
						probes = append(probes, q)
					}
				}
			}
		}
	}
	return probes
}

func edgePeers(index *policy.Index, rule *policy.Rule, own netip.Addr) []netip.Addr {
	peers := []netip.Addr{outsiders[policy.FamilyOf(own)]}
	for _, prefix := range policy.PrefixesIn(policy.FamilyOf(own), rule.AllRemotePrefixes()) {
		if prefix.Bits() > 0 {
			peers = append(peers, prefix.Addr())
		}
	}
	for _, member := range index.Members(rule.Remote()) {
		if ip := member.Prefix.Addr(); len(peers) < 4 && ip != own && ip.Is4() == own.Is4() && member.MAC.IsZero() {
			peers = append(peers, ip)
		}
	}
	return peers
}

func edgePackets(rule *policy.Rule, family policy.Family) []policy.Packet {
	packet := policy.Packet{Protocol: policy.TCP, SourcePort: policy.UsualClientPort, DestinationPort: 9, ICMPType: 8, ICMPCode: rule.ICMPCode.Value}
	if protocol := rule.AllProtocols()[0].In(family); protocol.Set {
		packet.Protocol = protocol.Value
	}
	if rule.ICMPType.Set {
		packet.ICMPType = rule.ICMPType.Value
	} else if family == policy.IPv6 {
		packet.ICMPType = 128
	}
	packets := []policy.Packet{packet}
	for _, r := range rule.Ports {
		for _, packet.DestinationPort = range []uint16{r.First - 1, r.First, r.Last, r.Last + 1} {
			packets = append(packets, packet)
		}
	}
	return packets
}
