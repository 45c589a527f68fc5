package policy

import "net/netip"

// A Path is the way of a connection between two ends that are known, where a router may translate its addresses.
type Path struct {
	// Sender and Receiver are names of ports, or empty for an end outside.
	Sender, Receiver string
	// Sent has the addresses as the packet leaves the sender, and Received as it reaches the receiver.
	Sent, Received Addresses
	// Routed is set if the ends are on different networks, and so do not see each other's MACs.
	Routed bool
	// Broken, unless empty, is why the packet does not get to the receiver.
	Broken string
	// Notes say what happens on the way.
	Notes []string
}

// Addresses are those of one packet.
type Addresses struct{ Source, Destination netip.Addr }

// AskAlong answers a question about a path. The question's own ends are not looked at.
func (a *Asker) AskAlong(path Path, q Test) *Answer {
	from := a.endpointAt(path.Sender, path.Sent.Source)
	to := a.endpointAt(path.Receiver, path.Received.Destination)
	answer := a.between(from, to, q)
	if !path.Routed {
		return answer
	}
	answer.Packet = packetOf(q, path.Sent.Source, path.Sent.Destination)
	answer.Sender = a.side(from, Egress, answer.Packet, MAC{})
	answer.Receiver = a.side(to, Ingress, packetOf(q, path.Received.Source, path.Received.Destination), MAC{})
	return answer
}

func (a *Asker) endpointAt(name string, ip netip.Addr) Endpoint {
	end := Endpoint{Address: ip}
	for i := range a.policy.Ports {
		if port := &a.policy.Ports[i]; port.Name == name {
			end.Port = port
			end.MAC = port.macAt(ip)
		}
	}
	return end
}

// SharesNetworkWith reports whether two ports are on one network, or could be. A nil one could.
func (p *Port) SharesNetworkWith(other *Port) bool {
	if p == nil || other == nil {
		return true
	}
	return (p.Network == "" || other.Network == "" || p.Network == other.Network) && VLAN(p.VLAN).MayBe(VLAN(other.VLAN))
}
