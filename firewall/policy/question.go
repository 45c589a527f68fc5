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
	// StandIn is set if an address was made up, for a port or a name that has none yet.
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
	asker, from, to, err := a.resolve(q)
	if err != nil {
		return nil, err
	}
	for text, end := range map[string]Endpoint{q.From: from, q.To: to} {
		best, _ := holdersOf(asker.policy, text, end)
		if best = nearest(best, from, to, end); len(best) > 1 && slices.Contains(end.Port.OwnIPs(), end.Address) {
			return nil, fmt.Errorf("ports %q and %q both have the address %s; give a port's name", best[0].Port.Label(), best[1].Port.Label(), end.Address)
		}
	}
	answer := asker.between(from, to, q)
	answer.StandIn = asker != a
	return answer, nil
}

// nearest leaves of an end's holders those on the other end's network, if there are any.
func nearest(holders []Endpoint, from, to, end Endpoint) []Endpoint {
	if end == from {
		return onNetworkOf(to, holders)
	}
	return onNetworkOf(from, holders)
}

// resolve finds both ends, and who can answer for them: a itself, or the one with stand-in addresses.
func (a *Asker) resolve(q Test) (asker *Asker, from, to Endpoint, err error) {
	asker = a
	from, to, err = resolve(a.policy, q)
	if errors.Is(err, errNoAddresses) {
		if a.standIns == nil {
			a.standIns = NewAsker(WithStandIns(a.policy)[0])
		}
		asker = a.standIns
		if names := slices.DeleteFunc([]string{from.Name, to.Name}, func(name string) bool { return name == "" }); len(names) > 0 {
			withNames, _ := WithStandInsForNames(names, asker.policy)
			asker = NewAsker(withNames[0])
		}
		from, to, err = resolve(asker.policy, q)
	}
	if err == nil && isGroupAddress(from.Address) {
		err = fmt.Errorf("nothing is sent from the multicast or broadcast address %s; give the sender's own", from.Address)
	}
	return asker, from, to, err
}

func (a *Asker) between(from, to Endpoint, q Test) *Answer {
	packet := packetOf(q, from.Address, to.Address)
	answer := &Answer{
		Packet: packet, From: from, To: to, Index: a.index,
		Sender: a.side(from, Egress, packet, to.MAC), Receiver: a.side(to, Ingress, packet, from.MAC),
	}
	if to.Port == nil && isGroupAddress(to.Address) {
		answer.Listeners = a.listeners(from, packet)
	}
	return answer
}

func isGroupAddress(ip netip.Addr) bool {
	return ip.IsMulticast() || ip == netip.AddrFrom4([4]byte{255, 255, 255, 255})
}

func packetOf(q Test, source, destination netip.Addr) Packet {
	packet := Packet{Protocol: q.Protocol, Source: source, Destination: destination}
	if IsICMP(q.Protocol) {
		packet.Protocol = ICMP
		packet.ICMPType = 8
		packet.ICMPCode = q.ICMPCode
		if source.Is6() {
			packet.Protocol = ICMPv6
			packet.ICMPType = 128
		}
		if q.ICMPType.Set {
			packet.ICMPType = q.ICMPType.Value
		}
	} else if HasPorts(q.Protocol) {
		packet.SourcePort = cmp.Or(q.SourcePort, UsualClientPort)
		packet.DestinationPort = q.Port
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
		if port == from.Port || !port.SharesNetworkWith(from.Port) {
			continue
		}
		side := a.side(Endpoint{Port: port, Address: packet.Destination, MAC: port.MAC}, Ingress, packet, from.MAC)
		if a.policy.PassFloods && port.Closed == "" && a.index.QuarantineOf(port) == nil {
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
