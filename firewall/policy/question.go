package policy

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
)

// An Asker answers questions about one valid policy. It is not safe for concurrent use.
type Asker struct {
	policy *Policy
	index  *Index
	// standIns asks the same policy with stand-in addresses. It is made when it is first needed.
	standIns *Asker
}

// NewAsker returns an Asker of p, which must not change afterwards.
func NewAsker(p *Policy) *Asker { return &Asker{policy: p, index: NewIndex(p)} }

// Answer is what the ports at both ends do to a connection.
type Answer struct {
	Packet   Packet
	From, To Endpoint
	// Sender and Receiver are nil for an address that is no port of the policy.
	Sender, Receiver *Side
	// Listeners has every other port, if the packet goes to a multicast or broadcast address.
	Listeners []*Side
	// StandIn is set if an address was made up, for a port that has yet to learn its own.
	StandIn bool
	// Index is of the policy that the sides' ports are in.
	Index *Index
}

// Side is the verdict at one port.
type Side struct {
	Endpoint
	Direction Direction
	// Packet has the far end's MAC.
	Packet  Packet
	Verdict Verdict
}

// Ask answers a question. Its Expect is not looked at.
func (a *Asker) Ask(q Test) (*Answer, error) {
	answer, err := a.ask(q)
	if !errors.Is(err, errNoAddresses) {
		return answer, err
	}
	if a.standIns == nil {
		a.standIns = NewAsker(WithStandIns(a.policy)[0])
	}
	answer, err = a.standIns.ask(q)
	if err == nil {
		answer.StandIn = true
	}
	return answer, err
}

func (a *Asker) ask(q Test) (*Answer, error) {
	from, to, err := resolve(a.policy, q)
	if err != nil {
		return nil, err
	}
	if isGroupAddress(from.Address) {
		return nil, fmt.Errorf("nothing is sent from the multicast or broadcast address %s; give the sender's own", from.Address)
	}
	packet := packetOf(q, from.Address, to.Address)
	answer := &Answer{
		Packet: packet, From: from, To: to, Index: a.index,
		Sender: a.side(from, Egress, packet, to.MAC), Receiver: a.side(to, Ingress, packet, from.MAC),
	}
	if to.Port == nil && isGroupAddress(to.Address) {
		answer.Listeners = a.listeners(from, packet)
	}
	return answer, nil
}

func isGroupAddress(ip netip.Addr) bool {
	return ip.IsMulticast() || ip == netip.AddrFrom4([4]byte{255, 255, 255, 255})
}

func packetOf(q Test, source, destination netip.Addr) Packet {
	packet := Packet{Protocol: q.Protocol, Source: source, Destination: destination}
	if IsICMP(q.Protocol) {
		packet.Protocol, packet.ICMPType, packet.ICMPCode = ICMP, 8, q.ICMPCode
		if source.Is6() {
			packet.Protocol, packet.ICMPType = ICMPv6, 128
		}
		if q.ICMPType.Set {
			packet.ICMPType = q.ICMPType.Value
		}
	} else if HasPorts(q.Protocol) {
		packet.SourcePort, packet.DestinationPort = cmp.Or(q.SourcePort, 49152), q.Port
	}
	return packet
}

func (a *Asker) side(at Endpoint, direction Direction, packet Packet, peer MAC) *Side {
	if at.Port == nil {
		return nil
	}
	packet.PeerMAC = peer
	return &Side{at, direction, packet, a.index.Judge(at.Port, direction, packet)}
}

func (a *Asker) listeners(from Endpoint, packet Packet) (sides []*Side) {
	for i := range a.policy.Ports {
		port := &a.policy.Ports[i]
		if port == from.Port {
			continue
		}
		side := a.side(Endpoint{port, packet.Destination, port.MAC}, Ingress, packet, from.MAC)
		if a.policy.PassFloods && port.Closed == "" {
			side.Verdict = Verdict{Allow: true, Reason: `"flood: pass" lets multicast and broadcast in`}
		}
		sides = append(sides, side)
	}
	return sides
}

// ActionOf is what a verdict does to a packet. With enforced, a port in audit mode counts as enforcing.
func ActionOf(v Verdict, enforced bool) Action {
	switch {
	case v.Allow && (!v.Audited || !enforced):
		return Allow
	case v.Reject:
		return Reject
	}
	return Drop
}

// Outcome is what happens to the connection, and the side at which that is decided, if there is one.
//
// A multicast that a port may send is allowed, whoever hears it. One from outside is allowed if any port lets it in.
func (a *Answer) Outcome(enforced bool) (Action, *Side) {
	allows := func(s *Side) bool { return s == nil || ActionOf(s.Verdict, enforced) == Allow }
	decider := cmp.Or(a.Receiver, a.Sender)
	switch {
	case !allows(a.Sender):
		decider = a.Sender
	case a.Sender == nil && len(a.Listeners) > 0:
		decider = a.Listeners[max(slices.IndexFunc(a.Listeners, allows), 0)]
	case decider == nil:
		return Allow, nil
	}
	return ActionOf(decider.Verdict, enforced), decider
}

// ErrVacuous says that a test passes whatever the rules are.
var ErrVacuous = errors.New("neither end is a port of the policy, so no rule is tested")

// Run returns nil if the policy passes a test, with every port enforcing.
func (a *Asker) Run(test Test) error {
	answer, err := a.Ask(test)
	if err != nil {
		return err
	}
	got, side := answer.Outcome(true)
	switch {
	case side == nil && got == test.Expect:
		return ErrVacuous
	case side == nil:
		return fmt.Errorf("expected %s, but neither end is a port of the policy, so nothing filters %s", test.Expect, answer.Packet)
	case got != test.Expect:
		return fmt.Errorf("expected %s, got %s for %s at port %s: %s", test.Expect, got, answer.Packet, side.Port.Label(), side.Verdict.Reason)
	}
	return nil
}
