// Package sweep decides whether a tracked connection is allowed, by a policy or by the flows
// that are on a bridge.
package sweep

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/ovsfw/ovsfw/ctmark"
	"github.com/ovsfw/ovsfw/firewall/pipeline"
	"github.com/ovsfw/ovsfw/firewall/policy"
)

// Port is a filtered port, as far as judging goes.
type Port struct {
	// Label is what to show, and Names are all that a user may call the port.
	Label     string
	Names     []string
	Interface string
	// VLAN is that of a port on a trunk, or 0.
	VLAN uint16
	// ID is the interface's iface-id, if it has one.
	ID      string
	Sources []policy.Address
	// Zones are those that hold the port's connections.
	Zones []uint16
	// Allows judges the first packet of a connection. MAC is the port's in that packet.
	Allows func(ctx context.Context, direction policy.Direction, mac policy.MAC, packet policy.Packet) (policy.Verdict, error)

	// knowsRules is set if a verdict has the rule that gave it.
	knowsRules bool
}

// End is a port that takes part in a connection.
type End struct {
	*Port
	Direction policy.Direction
	// Address is the one by which the port is found to take part.
	Address policy.Address
}

// Judge finds the ports of connections, and asks them.
type Judge struct{ byZone map[uint16]*claims }

// claims are the addresses of a zone's ports. Under Neutron's driver a zone has a whole network's.
type claims struct {
	byPrefix map[netip.Prefix][]End
	// lengths are those of the prefixes, the longest last.
	lengths []int
}

// NewJudge returns a judge over the ports.
func NewJudge(ports []*Port) *Judge {
	j := &Judge{map[uint16]*claims{}}
	for _, port := range ports {
		for _, zone := range port.Zones {
			if zone == 0 {
				continue
			}
			if j.byZone[zone] == nil {
				j.byZone[zone] = &claims{byPrefix: map[netip.Prefix][]End{}}
			}
			j.byZone[zone].add(port)
		}
	}
	return j
}

func (c *claims) add(port *Port) {
	for _, source := range port.Sources {
		prefix := source.Prefix.Masked()
		if ends := c.byPrefix[prefix]; len(ends) == 0 || ends[len(ends)-1].Port != port {
			c.byPrefix[prefix] = append(ends, End{Port: port, Address: source})
		}
		if i, known := slices.BinarySearch(c.lengths, prefix.Bits()); !known {
			c.lengths = slices.Insert(c.lengths, i, prefix.Bits())
		}
	}
}

// owners returns the ports that have the longest prefix for ip.
func (c *claims) owners(ip netip.Addr, direction policy.Direction) []End {
	for _, length := range slices.Backward(c.lengths) {
		if prefix, err := ip.Prefix(length); err == nil && c.byPrefix[prefix] != nil {
			ends := slices.Clone(c.byPrefix[prefix])
			for i := range ends {
				ends[i].Direction = direction
			}
			return ends
		}
	}
	return nil
}

// Zones returns the zones that the ports use.
func (j *Judge) Zones() map[uint16]bool {
	zones := map[uint16]bool{}
	for zone := range j.byZone {
		zones[zone] = true
	}
	return zones
}

// Packet returns the packet that opened a connection.
func Packet(t ctmark.Tuple) policy.Packet {
	return policy.Packet{
		Protocol: t.Protocol, Source: t.Source, Destination: t.Destination,
		SourcePort: t.SourcePort, DestinationPort: t.DestinationPort, ICMPType: t.ICMPType, ICMPCode: t.ICMPCode,
	}
}

// Ends returns the ports in the entry's zone that have the best claim to either address.
func (j *Judge) Ends(entry ctmark.Entry) []End {
	zone := j.byZone[entry.Zone]
	if zone == nil {
		return nil
	}
	senders := zone.owners(entry.Source, policy.Egress)
	receivers := zone.owners(entry.Destination, policy.Ingress)
	// A port with a wide address pair covers both addresses, but is at one end only.
	outranked := func(others []End) func(End) bool {
		return func(end End) bool {
			return slices.ContainsFunc(others, func(other End) bool {
				return other.Port == end.Port && other.Address.Prefix.Bits() > end.Address.Prefix.Bits()
			})
		}
	}
	cameIn, wentOut := pipeline.Crossings(entry.Mark)
	switch {
	case !isOnePort(senders, receivers), !cameIn && !wentOut:
		return append(slices.DeleteFunc(slices.Clone(senders), outranked(receivers)), slices.DeleteFunc(receivers, outranked(senders))...)
	case !wentOut:
		return receivers
	case !cameIn:
		return senders
	}
	return append(senders, receivers...)
}

func isOnePort(senders, receivers []End) bool {
	return len(senders) == 1 && len(receivers) == 1 && senders[0].Port == receivers[0].Port
}

// judge wants a connection allowed both ways if nobody knows which side opened it.
func (end End) judge(ctx context.Context, entry ctmark.Entry) (policy.Verdict, error) {
	verdict, err := end.Allows(ctx, end.Direction, end.Address.MAC, Packet(entry.Tuple))
	if err == nil && !verdict.Allow && pipeline.IsData(entry.Mark, entry.HasHelper) {
		return end.judgeByControl(ctx, entry, verdict)
	}
	if err != nil || !verdict.Allow || !pipeline.IsUnsure(entry.Mark) {
		return verdict, err
	}
	back := policy.Ingress
	if end.Direction == policy.Ingress {
		back = policy.Egress
	}
	verdict, err = end.Allows(ctx, back, end.Address.MAC, Packet(entry.Reversed()))
	if !verdict.Allow {
		verdict.Reason = "either side may have opened it, and " + verdict.Reason
	}
	return verdict, err
}

// Decide asks each of the entry's ends. A connection is allowed only if all of them allow it.
func (j *Judge) Decide(ctx context.Context, entry ctmark.Entry, ends []End) (ctmark.Judgement, error) {
	if j.byZone[entry.Zone] == nil {
		return ctmark.Judgement{Verdict: ctmark.Unknown, Reason: "no filtered port of this bridge uses the zone"}, nil
	}
	if len(ends) == 0 {
		return ctmark.Judgement{Verdict: ctmark.Unknown, Reason: "no port in the zone has either address"}, nil
	}
	if pipeline.IsData(entry.Mark, entry.HasHelper) && !ends[0].knowsRules {
		return ctmark.Judgement{Verdict: ctmark.Unknown, Port: ends[0].Label, Reason: "a data connection, which passes while its helper's rule is there"}, nil
	}
	var names []string
	var allows, denial string
	certain := len(ends) == 2 && ends[0].Direction != ends[1].Direction
	cameIn, wentOut := pipeline.Crossings(entry.Mark)
	for _, end := range ends {
		verdict, err := end.judge(ctx, entry)
		if err != nil {
			return ctmark.Judgement{}, err
		}
		names = append(names, end.Label)
		if verdict.Allow {
			allows = verdict.Reason
		} else {
			denial = verdict.Reason
			certain = certain && (end.Address.Prefix.IsSingleIP() || cameIn && wentOut)
			if len(ends) > 1 {
				denial = fmt.Sprintf("at %s: %s", end.Label, denial)
			}
		}
	}
	judgement := ctmark.Judgement{Verdict: ctmark.Denied, Port: strings.Join(slices.Compact(names), ","), Reason: denial}
	switch {
	case denial == "":
		judgement.Verdict = ctmark.Allowed
		judgement.Reason = allows
	case allows != "" && !certain:
		judgement.Verdict = ctmark.Unknown
		judgement.Reason = "several ports may own it, and they disagree; " + denial
	}
	return judgement, nil
}
