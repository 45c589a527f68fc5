package inspect

import (
	"cmp"
	"context"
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

// Explanation says whether a connection is allowed, and why. Package firewall describes the fields.
type Explanation struct {
	Verdict          string
	Packet           policy.Packet
	Sender, Receiver *Side
	Differs          bool
	Connections      []Connection
	OtherHolders     []Holder

	question Question
}

// Holder is a port that may use an address for which another answers.
type Holder struct {
	Address netip.Addr `json:"address"`
	Port    string     `json:"port"`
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

// Explain answers by a valid policy alone. [Inspector.Verify] adds what the switch says.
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
		Packet: packet, Connections: []Connection{}, OtherHolders: otherHolders(p, from, to), question: q,
		Sender:   explainSide(index, from, policy.Egress, packet, to.mac),
		Receiver: explainSide(index, to, policy.Ingress, packet, from.mac),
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

// Verify adds to an explanation of p the live flows' verdicts and the live conntrack entries.
func (in Inspector) Verify(ctx context.Context, p *policy.Policy, e *Explanation) error {
	c, err := in.readAndBind(ctx, p)
	if err != nil {
		return err
	}
	for _, side := range e.sides() {
		if err := in.askSwitch(ctx, c.Binding, side); err != nil {
			return err
		}
		e.Differs = e.Differs || side.Switch != "" && side.Switch != side.Verdict
	}
	e.Connections, err = in.judgeConnections(ctx, c.View, judge.ByPolicy(p, c.Binding, c.Before.Ports), e.isAbout)
	return err
}

// askSwitch sets a side's Switch, unless its port is not plugged or the policy itself closes it.
func (in Inspector) askSwitch(ctx context.Context, bound *binding.Binding, side *Side) error {
	closed := func(reason string) {
		side.Switch, side.Reason = verdictWord(false), side.Reason+"; but the port is closed: "+reason
	}
	i := slices.IndexFunc(bound.Ports, func(b binding.Port) bool { return b.Policy == side.port })
	if i < 0 {
		closed("another port names its interface")
		return nil
	}
	switch port := bound.Ports[i]; port.State {
	case binding.Closed:
		if port.Policy.Closed == "" {
			closed(port.Reason)
		}
	case binding.Filtered, binding.Unfiltered:
		probe := judge.NewProbe(in.Bridge, port.Interface, stateOf(side.packet))
		verdict, err := probe.Allows(ctx, side.direction, side.mac, side.packet)
		if err != nil {
			return err
		}
		side.Switch = verdictWord(verdict.Allow)
	}
	return nil
}

// isAbout reports whether a live connection is one that the question asks about.
func (e *Explanation) isAbout(entry ctmark.Entry, _ []judge.End) bool {
	forward := entry.Source == e.Packet.Source && entry.Destination == e.Packet.Destination
	switch {
	case entry.Protocol != e.Packet.Protocol:
		return false
	case policy.HasPorts(entry.Protocol):
		sourcePort := cmp.Or(e.question.SourcePort, entry.SourcePort)
		return forward && entry.DestinationPort == e.Packet.DestinationPort && entry.SourcePort == sourcePort
	case policy.IsICMP(entry.Protocol):
		return forward
	}
	// A tunnel has one entry for both directions.
	return forward || entry.Source == e.Packet.Destination && entry.Destination == e.Packet.Source
}

// stateOf is what conntrack says of a packet that it has not seen before.
func stateOf(packet policy.Packet) string {
	if _, isRequest := policy.ICMPReply(packet.Protocol, packet.ICMPType); policy.IsICMP(packet.Protocol) && !isRequest {
		return judge.Invalid
	}
	return judge.Opening
}
