package firewall

import (
	"context"
	"errors"

	"github.com/ovsfw/ovsfw/firewall/inspect"
	"github.com/ovsfw/ovsfw/firewall/policy"
)

// Explanation says whether a connection is allowed, and why.
type Explanation struct {
	// Verdict is the policy's: "allow", "drop" or "reject".
	Verdict string `json:"verdict"`
	Packet  string `json:"packet"`
	// Sender and Receiver are nil for an address that is no port of the policy.
	Sender   *Side `json:"sender"`
	Receiver *Side `json:"receiver"`
	// Differs is set if the switch was asked, and does something else than the policy says.
	Differs     bool         `json:"switch_differs"`
	Connections []Connection `json:"connections"`
	// OtherHolders may use either address too, by an address pair. Their own rules apply to that.
	OtherHolders []Holder `json:"other_holders"`
	// Listeners has every port but the sender, if the packet goes to a multicast or broadcast address.
	Listeners []Side `json:"listeners,omitempty"`
	// StandIn is set if the packet has a made-up address, for a port that has yet to learn its own.
	StandIn bool `json:"stand_in,omitempty"`

	inner *inspect.Explanation
}

func asExplanation(e *inspect.Explanation) *Explanation {
	return &Explanation{
		Verdict: e.Verdict, Packet: e.Packet.String(), Sender: (*Side)(e.Sender), Receiver: (*Side)(e.Receiver),
		Differs: e.Differs, Connections: each(e.Connections, asConnection),
		OtherHolders: each(e.OtherHolders, func(h inspect.Holder) Holder { return Holder(h) }), inner: e,
		Listeners: each(e.Listeners, func(s inspect.Side) Side { return Side(s) }), StandIn: e.StandIn,
	}
}

// Explain answers by a valid policy alone. [Host.Verify] adds what the switch says.
func Explain(p *policy.Policy, q Question) (*Explanation, error) {
	e, err := inspect.Explain(p, inspect.Question(q))
	if err != nil {
		return nil, err
	}
	return asExplanation(e), nil
}

// Verify adds to an explanation of p the live flows' verdicts and the live conntrack entries.
func (h *Host) Verify(ctx context.Context, p *policy.Policy, e *Explanation) error {
	if e.inner == nil {
		return errors.New("the explanation did not come from Explain")
	}
	err := h.inspector().Verify(ctx, p, e.inner)
	*e = *asExplanation(e.inner)
	return exported(err)
}
