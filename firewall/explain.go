package firewall

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"

	"github.com/ovsfw/ovsfw/ctmark"
	"github.com/ovsfw/ovsfw/firewall/internal/binding"
	"github.com/ovsfw/ovsfw/firewall/internal/judge"
	"github.com/ovsfw/ovsfw/firewall/policy"
)

// Question is a connection to explain.
type Question struct {
	// From and To are IP addresses, or names of ports or interfaces.
	From, To string
	Protocol uint8
	// Family picks among the addresses of named ports. Left out, IPv4 comes first.
	Family policy.Family
	Port   uint16
	// SourcePort 0 stands for an ephemeral port.
	SourcePort uint16
	// ICMPType, if unset, is an echo request.
	ICMPType policy.Octet
	ICMPCode uint8
}

// Explanation says whether a connection is allowed, and why.
type Explanation struct {
	// Verdict is the policy's: "allow" or "drop".
	Verdict string `json:"verdict"`
	Packet  string `json:"packet"`
	// Sender and Receiver are nil for an address that is no port of the policy.
	Sender   *Side `json:"sender"`
	Receiver *Side `json:"receiver"`
	// Differs is set if the switch was asked, and does something else than the policy says.
	Differs     bool         `json:"switch_differs"`
	Connections []Connection `json:"connections"`

	question Question
	packet   policy.Packet
}

// Side is the verdict at one end.
type Side struct {
	Port    string `json:"port"`
	Verdict string `json:"verdict"`
	Reason  string `json:"reason"`
	// Group and Rule allow the connection. For a drop they are the nearest rule, and Mismatch
	// says what keeps it from matching.
	Group    string `json:"group,omitempty"`
	Rule     string `json:"rule,omitempty"`
	Mismatch string `json:"mismatch,omitempty"`
	// Switch is the verdict of the live flows, if they were asked.
	Switch string `json:"switch,omitempty"`

	port      *policy.Port
	direction policy.Direction
	mac       policy.MAC
	packet    policy.Packet
}

func verdictWord(allow bool) string {
	if allow {
		return string(ctmark.Allowed)
	}
	return string(ctmark.Denied)
}

// An endpoint is what a user named: a port, an address, or both.
type endpoint struct {
	port    *policy.Port
	address netip.Addr
	mac     policy.MAC
}

// Explain answers by a valid policy alone. [Host.Verify] adds what the switch says.
func Explain(p *policy.Policy, q Question) (*Explanation, error) {
	from, to, err := resolve(p, q)
	if err != nil {
		return nil, err
	}
	packet := policy.Packet{Protocol: q.Protocol, Source: from.address, Destination: to.address}
	if policy.IsICMP(q.Protocol) {
		packet.Protocol, packet.ICMPType, packet.ICMPCode = policy.ICMP, 8, q.ICMPCode
		if packet.Source.Is6() {
			packet.Protocol, packet.ICMPType = policy.ICMPv6, 128
		}
		if q.ICMPType.Set {
			packet.ICMPType = q.ICMPType.Value
		}
	} else if policy.HasPorts(q.Protocol) {
		packet.SourcePort, packet.DestinationPort = cmp.Or(q.SourcePort, 49152), q.Port
	}
	index := policy.NewIndex(p)
	e := &Explanation{
		Packet: packet.String(), Connections: []Connection{}, question: q, packet: packet,
		Sender: explainSide(index, from, policy.Egress, packet, to.mac), Receiver: explainSide(index, to, policy.Ingress, packet, from.mac),
	}
	e.Verdict = verdictWord(!slices.ContainsFunc(e.sides(), func(s *Side) bool { return s.Verdict != verdictWord(true) }))
	return e, nil
}

func (e *Explanation) sides() []*Side {
	return slices.DeleteFunc([]*Side{e.Sender, e.Receiver}, func(s *Side) bool { return s == nil })
}

func explainSide(index *policy.Index, at endpoint, direction policy.Direction, packet policy.Packet, peer policy.MAC) *Side {
	if at.port == nil {
		return nil
	}
	packet.PeerMAC = peer
	verdict := index.Judge(at.port, direction, packet)
	side := &Side{
		Port: at.port.Label(), Verdict: verdictWord(verdict.Allow), Reason: verdict.Reason,
		port: at.port, direction: direction, mac: at.mac, packet: packet,
	}
	if verdict.NoRule {
		verdict = index.Nearest(at.port, direction, packet)
	}
	if verdict.Rule != nil {
		side.Group, side.Rule = verdict.Group.Label(), index.Describe(verdict.Rule)
		if !verdict.Allow {
			side.Mismatch = verdict.Reason
		}
	}
	return side
}

func resolve(p *policy.Policy, q Question) (from, to endpoint, err error) {
	if from, err = findEndpoint(p, q.From); err != nil {
		return from, to, err
	}
	if to, err = findEndpoint(p, q.To); err != nil {
		return from, to, err
	}
	families := []policy.Family{policy.IPv4, policy.IPv6}
	if q.Protocol == policy.ICMPv6 {
		families = families[1:]
	} else if q.Family != "" {
		families = []policy.Family{q.Family}
	}
	for _, family := range families {
		if a, b := from.in(family), to.in(family); a.address.IsValid() && b.address.IsValid() {
			return a, b, nil
		}
	}
	return from, to, fmt.Errorf("%q and %q have no addresses of one IP version that suits the question", q.From, q.To)
}

// in returns the endpoint with its address in a family, or with none.
func (e endpoint) in(family policy.Family) endpoint {
	candidates := []netip.Addr{e.address}
	if !e.address.IsValid() {
		candidates = e.port.FixedIPs
	}
	e.address = netip.Addr{}
	if i := slices.IndexFunc(candidates, func(ip netip.Addr) bool { return policy.FamilyOf(ip) == family }); i >= 0 {
		e.address = candidates[i]
	}
	return e
}

func findEndpoint(p *policy.Policy, text string) (endpoint, error) {
	ip, err := netip.ParseAddr(text)
	// A pair that spans much of the internet, as a router's does, does not make an address the port's.
	found, longest := endpoint{address: ip.WithZone("")}, 7
	for i := range p.Ports {
		port := &p.Ports[i]
		if err != nil && text != "" && slices.Contains([]string{port.Name, port.Alias, port.Interface}, text) {
			if found.port != nil {
				return found, fmt.Errorf("several ports are called %q; give an ID or an address", text)
			}
			found.port, found.mac = port, port.MAC
		}
		if found.port != nil && slices.Contains(port.FixedIPs, ip) && slices.Contains(found.port.FixedIPs, ip) {
			return found, fmt.Errorf("ports %q and %q both have the address %s; give a port's name", found.port.Label(), port.Label(), ip)
		}
		for _, source := range port.Sources() {
			if source.Prefix.Contains(found.address) && source.Prefix.Bits() > longest {
				found.port, found.mac, longest = port, source.MAC, source.Prefix.Bits()
			}
		}
	}
	if err != nil && found.port == nil {
		return found, fmt.Errorf("%q is neither an IP address nor a port of the policy", text)
	}
	return found, nil
}

// Verify adds to an explanation of p the live flows' verdicts and the live conntrack entries.
func (h *Host) Verify(ctx context.Context, p *policy.Policy, e *Explanation) error {
	if err := h.look(ctx); err != nil {
		return err
	}
	in, err := h.bindToRead(p)
	if err != nil {
		return err
	}
	for _, side := range e.sides() {
		i := slices.IndexFunc(in.bound.Ports, func(b binding.Port) bool { return b.Policy == side.port })
		if i < 0 {
			side.Switch, side.Reason = verdictWord(false), side.Reason+"; but the port is closed: another port names its interface"
		} else if port := in.bound.Ports[i]; port.State == binding.Closed && port.Policy.Closed == "" {
			side.Switch, side.Reason = verdictWord(false), side.Reason+"; but the port is closed: "+port.Reason
		} else if port.State == binding.Filtered || port.State == binding.Unfiltered {
			verdict, err := judge.NewProbe(h.bridge, port.Interface, stateOf(side.packet)).Allows(ctx, side.direction, side.mac, side.packet)
			if err != nil {
				return err
			}
			side.Switch = verdictWord(verdict.Allow)
		}
		e.Differs = e.Differs || side.Switch != "" && side.Switch != side.Verdict
	}
	e.Connections, err = h.judgeConnections(ctx, in.view, judge.ByPolicy(p, in.bound, h.held), func(entry ctmark.Entry, _ []judge.End) bool {
		forward := entry.Source == e.packet.Source && entry.Destination == e.packet.Destination
		if policy.HasPorts(entry.Protocol) {
			forward = forward && entry.DestinationPort == e.packet.DestinationPort && cmp.Or(e.question.SourcePort, entry.SourcePort) == entry.SourcePort
		}
		tunnelBack := !policy.HasPorts(entry.Protocol) && !policy.IsICMP(entry.Protocol) && entry.Source == e.packet.Destination && entry.Destination == e.packet.Source
		return entry.Protocol == e.packet.Protocol && (forward || tunnelBack)
	})
	return err
}

// stateOf is what conntrack says of a packet that it has not seen before.
func stateOf(packet policy.Packet) string {
	if _, isRequest := policy.ICMPReply(packet.Protocol, packet.ICMPType); policy.IsICMP(packet.Protocol) && !isRequest {
		return judge.Invalid
	}
	return judge.Opening
}
