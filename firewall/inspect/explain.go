package inspect

import (
	"cmp"
	"context"
	"net/netip"
	"slices"

	"github.com/ovsfw/ovsfw/ctmark"
	"github.com/ovsfw/ovsfw/firewall/binding"
	"github.com/ovsfw/ovsfw/firewall/judge"
	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/internal/question"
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

	Listeners []Side
	StandIn   bool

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
	// Audit is the verdict that the port would give if it were not in audit mode, where that differs.
	Audit string `json:"audit,omitempty"`
	// Blocked is set if "fwctl block" has cut the other end off.
	Blocked bool `json:"blocked,omitempty"`
	// Learned is set if the port's address is one that it has learned.
	Learned bool `json:"learned,omitempty"`
	// Group and Rule decide the connection. If no rule does, they are the nearest one that allows, and
	// Mismatch says what keeps it from matching.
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
	answer, err := question.NewAsker(p).Ask(policy.Test{
		From: q.From, To: q.To, Family: q.Family, Protocol: q.Protocol,
		Port: q.Port, SourcePort: q.SourcePort, ICMPType: q.ICMPType, ICMPCode: q.ICMPCode,
	})
	if err != nil {
		return nil, err
	}
	outcome, _ := answer.Outcome(false)
	e := &Explanation{
		Verdict: outcome.String(), Packet: answer.Packet, Connections: []Connection{}, OtherHolders: []Holder{}, question: q,
		Sender: explainSide(answer, answer.Sender), Receiver: explainSide(answer, answer.Receiver), StandIn: answer.StandIn,
	}
	for _, listener := range answer.Listeners {
		e.Listeners = append(e.Listeners, *explainSide(answer, listener))
	}
	for _, end := range []question.Endpoint{answer.From, answer.To} {
		for _, port := range question.OtherHolders(p, end) {
			e.OtherHolders = append(e.OtherHolders, Holder{end.Address, port.Label()})
		}
	}
	return e, nil
}

func (e *Explanation) sides() []*Side {
	return slices.DeleteFunc([]*Side{e.Sender, e.Receiver}, func(s *Side) bool { return s == nil })
}

func explainSide(answer *question.Answer, at *question.Side) *Side {
	if at == nil {
		return nil
	}
	verdict := at.Verdict
	side := &Side{
		Port: at.Port.Label(), Verdict: question.Action(verdict, false).String(), Reason: verdict.Reason,
		Blocked: verdict.Blocked, Learned: !answer.StandIn && slices.Contains(at.Port.LearnedIPs, at.Address),
		port: at.Port, direction: at.Direction, mac: at.MAC, packet: at.Packet,
	}
	if verdict.Audited {
		side.Audit = question.Action(verdict, true).String()
	}
	if verdict.NoRule {
		verdict = answer.Index.Nearest(at.Port, at.Direction, at.Packet)
	}
	if verdict.Rule != nil {
		side.Group, side.Rule = verdict.Group.Label(), answer.Index.Describe(verdict.Rule)
		if at.Verdict.NoRule {
			side.Mismatch = verdict.Reason
		}
	}
	return side
}

// Verify adds to an explanation of p the live flows' verdicts and the live conntrack entries.
func (in Inspector) Verify(ctx context.Context, p *policy.Policy, e *Explanation) error {
	if e.StandIn { // The switch knows nothing of a made-up address.
		return nil
	}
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
		if !verdict.Allow && side.Verdict == policy.Reject.String() { // The flows drop either way. The answer is the daemon's.
			side.Switch = side.Verdict
		}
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
