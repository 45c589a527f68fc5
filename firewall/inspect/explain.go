package inspect

import (
	"cmp"
	"context"
	"slices"

	"github.com/ovsfw/ovsfw/ctmark"
	"github.com/ovsfw/ovsfw/firewall/control"
	"github.com/ovsfw/ovsfw/firewall/plan"
	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/firewall/report"
	"github.com/ovsfw/ovsfw/firewall/sweep"
)

// Explanation is the report, with what it takes to ask the switch the same question.
type Explanation struct {
	report.Explanation
	question policy.Test
	answer   *policy.Answer
}

func verdictWord(allow bool) string {
	if allow {
		return string(ctmark.Allowed)
	}
	return string(ctmark.Denied)
}

// Explain answers by a valid policy alone. [Inspector.Verify] adds what the switch says.
func Explain(p *policy.Policy, q policy.Test) (*Explanation, error) {
	answer, err := policy.NewAsker(p).Ask(q)
	if err != nil {
		return nil, err
	}
	e := explain(p, q, answer)
	if !answer.From.Port.SharesNetworkWith(answer.To.Port) {
		e.Notes = append(e.Notes, onlyIfRouted+"; --os-cloud asks Neutron")
	}
	return e, nil
}

const onlyIfRouted = "the ports are on different networks, so nothing passes unless a router joins them"

// ExplainAlong is [Explain] for a question whose way through a cloud is known.
func ExplainAlong(p *policy.Policy, path policy.Path, q policy.Test) *Explanation {
	e := explain(p, q, policy.NewAsker(p).AskAlong(path, q))
	e.Notes = append(e.Notes, path.Notes...)
	if path.Broken != "" {
		e.Verdict = policy.Drop.String()
		e.Unreachable = path.Broken
	}
	return e
}

func explain(p *policy.Policy, q policy.Test, answer *policy.Answer) *Explanation {
	outcome, _ := answer.Outcome(false)
	e := &Explanation{question: q, answer: answer}
	e.Explanation = report.Explanation{
		Verdict:      outcome.String(),
		Packet:       answer.Packet.String(),
		Sender:       explainSide(answer, answer.Sender),
		Receiver:     explainSide(answer, answer.Receiver),
		Connections:  []report.Connection{},
		OtherHolders: []report.Holder{},
		StandIn:      answer.StandIn,
	}
	for _, block := range p.Blocks {
		isNamed := slices.ContainsFunc(p.Ports, func(port policy.Port) bool { return block.Holds(&port) })
		if block.IsQuarantine() && !isNamed && (answer.Sender == nil || answer.Receiver == nil) {
			e.Notes = append(e.Notes, "a VM that the policy does not name is in quarantine, "+block.Port+"; if it has one of these addresses, the packet is dropped")
		}
	}
	for _, listener := range answer.Listeners {
		e.Listeners = append(e.Listeners, *explainSide(answer, listener))
	}
	for _, end := range []policy.Endpoint{answer.From, answer.To} {
		for _, port := range policy.OtherHolders(p, end) {
			e.OtherHolders = append(e.OtherHolders, report.Holder{Address: end.Address, Port: port.Label()})
		}
	}
	return e
}

func explainSide(answer *policy.Answer, at *policy.Side) *report.Side {
	if at == nil {
		return nil
	}
	verdict := at.Verdict
	side := &report.Side{
		Port: at.Port.Label(), PortID: at.Port.ExternalIDs["iface-id"], Verdict: policy.ActionOf(verdict, false).String(), Reason: verdict.Reason,
		Blocked: verdict.Blocked, Quarantined: verdict.Quarantined,
		Learned: !answer.StandIn && slices.Contains(at.Port.LearnedIPs, at.Address),
		Name:    answer.Index.NameFor(verdict.Rule, at.Direction, at.Packet),
	}
	if verdict.Audited {
		side.Audit = policy.ActionOf(verdict, true).String()
	}
	if verdict.NoRule {
		verdict = answer.Index.Nearest(at.Port, at.Direction, at.Packet)
	}
	if verdict.Rule != nil {
		side.Group = verdict.Group.Label()
		side.Rule = answer.Index.Describe(verdict.Rule)
		if at.Verdict.NoRule {
			side.Mismatch = verdict.Reason
		}
	}
	return side
}

// Verify adds to an explanation of p the live flows' verdicts and the live conntrack entries.
func (in Inspector) Verify(ctx context.Context, p *policy.Policy, e *Explanation) error {
	if status, err := control.Status(ctx, in.Place); err == nil { // Only a daemon refuses addresses.
		e.Refused = slices.DeleteFunc(status.Refused, func(r report.RefusedAddress) bool { return !e.concerns(r) })
	}
	if e.StandIn { // The switch knows nothing of a made-up address.
		return nil
	}
	c, err := in.readAndBind(ctx, p)
	if err != nil {
		return err
	}
	for side, asked := range map[*report.Side]*policy.Side{e.Sender: e.answer.Sender, e.Receiver: e.answer.Receiver} {
		if side == nil {
			continue
		}
		if err := in.askSwitch(ctx, c.Binding, asked, side); err != nil {
			return err
		}
		e.Differs = e.Differs || side.Switch != "" && side.Switch != side.Verdict
	}
	e.noteVLANs(c.Binding)
	connections, leftOut, err := in.judgeConnections(ctx, c.View, sweep.ByPolicy(p, e.onTheEndsVLANs(c.Binding), c.Before.Holdings), e.isAbout)
	e.Connections = connections
	e.Notes = append(e.Notes, leftOut...)
	return err
}

func (e *Explanation) isEnd(port plan.Port) bool {
	return port.Interface != nil && port.Policy != nil && (port.Policy == e.answer.From.Port || port.Policy == e.answer.To.Port)
}

// onTheEndsVLANs leaves out other tenants, whose connections may have the same addresses.
func (e *Explanation) onTheEndsVLANs(bound *plan.Binding) *plan.Binding {
	if e.answer.From.Port == nil && e.answer.To.Port == nil {
		return bound
	}
	vlans := map[uint16]bool{}
	for _, port := range bound.Ports {
		if e.isEnd(port) {
			vlans[port.VLAN] = true
		}
	}
	return &plan.Binding{Ports: slices.DeleteFunc(slices.Clone(bound.Ports), func(port plan.Port) bool { return !vlans[port.VLAN] })}
}

// noteVLANs is for a policy that does not say on which networks its ports are.
func (e *Explanation) noteVLANs(bound *plan.Binding) {
	vlans := map[uint16]bool{}
	for _, port := range bound.Ports {
		if e.isEnd(port) && port.Policy.Network == "" {
			vlans[port.VLAN] = true
		}
	}
	if len(vlans) > 1 {
		e.Notes = append(e.Notes, onlyIfRouted)
	}
}

func (e *Explanation) concerns(refused report.RefusedAddress) bool {
	return slices.ContainsFunc([]policy.Endpoint{e.answer.From, e.answer.To}, func(end policy.Endpoint) bool {
		return end.Address == refused.Address || end.Port != nil && end.Port.Label() == refused.Port
	})
}

// askSwitch sets a side's Switch, unless its port is not plugged or the policy itself closes it.
func (in Inspector) askSwitch(ctx context.Context, bound *plan.Binding, asked *policy.Side, side *report.Side) error {
	closed := func(reason string) {
		side.Switch = verdictWord(false)
		side.Reason = side.Reason + "; but the port is closed: " + reason
	}
	i := slices.IndexFunc(bound.Ports, func(b plan.Port) bool { return b.Policy == asked.Port })
	if i < 0 {
		closed("another port names its interface")
		return nil
	}
	switch port := bound.Ports[i]; port.State {
	case plan.Closed:
		if port.Policy.Closed == "" && !side.Quarantined {
			closed(port.Reason)
		}
	case plan.Filtered, plan.Unfiltered:
		probe := sweep.NewProbe(in.Bridge, port.Interface, port.Policy.VLAN, stateOf(asked.Packet))
		verdict, err := probe.Allows(ctx, asked.Direction, asked.MAC, asked.Packet)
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
func (e *Explanation) isAbout(entry ctmark.Entry, _ []sweep.End) bool {
	packet := e.answer.Packet
	forward := entry.Source == packet.Source && entry.Destination == packet.Destination
	switch {
	case entry.Protocol != packet.Protocol:
		return false
	case policy.HasPorts(entry.Protocol):
		sourcePort := cmp.Or(e.question.SourcePort, entry.SourcePort)
		return forward && entry.DestinationPort == packet.DestinationPort && entry.SourcePort == sourcePort
	case policy.IsICMP(entry.Protocol):
		return forward
	}
	// A tunnel has one entry for both directions.
	return forward || entry.Source == packet.Destination && entry.Destination == packet.Source
}

// stateOf is what conntrack says of a packet that it has not seen before.
func stateOf(packet policy.Packet) string {
	if _, isRequest := policy.ICMPReply(packet.Protocol, packet.ICMPType); policy.IsICMP(packet.Protocol) && !isRequest {
		return sweep.Invalid
	}
	return sweep.Opening
}
