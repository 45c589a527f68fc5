package lab

import (
	"fmt"
	"strings"

	"github.com/ovsfw/ovsfw/firewall/policy"
)

// IPIP is the protocol number of IP-in-IP.
const IPIP = 4

// Tunnel is the scene of the incident: a VM whose IP-in-IP peer is behind the host's uplink.
type Tunnel struct {
	*Switch
	Node, Peer *VM
	// In is from the peer, who opens the tunnel.
	In, Out Packet
}

// NewTunnel plugs the two ends into a switch.
func NewTunnel(s *Switch) *Tunnel {
	t := &Tunnel{Switch: s, Node: s.Plug("node", 33, "tag=49"), Peer: s.Plug("uplink", 35, "")}
	t.In = Between(t.Peer.Address, t.Node.Address, IPIP, 0, 0)
	t.Out, t.In.VLANs = t.In.Reply(), []uint16{49}
	return t
}

// Traffic is the tunnel in use both ways, with a stream beside it that no policy here allows.
type Traffic struct{ in, out, denied *Stream }

// Tally counts packets.
type Tally struct{ Sent, LostIn, LostOut, Denied, Leaked int }

// Start sends traffic until [Traffic.Stop].
func (t *Tunnel) Start() Traffic {
	t.Node.Await(t.Peer.Send(t.In))
	denied := t.In.With(func(p *Packet) { p.Protocol, p.SourcePort, p.DestinationPort = policy.UDP, 999, 23 })
	return Traffic{t.Peer.Stream(t.Node, t.In), t.Node.Stream(t.Peer, t.Out), t.Peer.Stream(t.Node, denied)}
}

// Halt ends the traffic.
func (t Traffic) Halt() {
	t.in.Halt()
	t.out.Halt()
	t.denied.Halt()
}

// Stop ends the traffic, and counts it.
func (t Traffic) Stop() (tally Tally) {
	t.Halt()
	tally.Denied, tally.Leaked = t.denied.Stop()
	sentIn, arrivedIn := t.in.Stop()
	sentOut, arrivedOut := t.out.Stop()
	tally.Sent, tally.LostIn, tally.LostOut = sentIn+sentOut, sentIn-arrivedIn, sentOut-arrivedOut
	return tally
}

// TunnelPolicy returns the nth in a series of policies that all let a node and its peer tunnel.
// Every fifth edit swaps the group that allows it for another of 200 members.
func TunnelPolicy(n int, name string, node, peer Address) string {
	swap := n / 5 % 2
	members := []string{peer.IP.String()}
	for i := range 199 {
		members = append(members, fmt.Sprintf("10.%d.%d.%d", 100+swap, n%3, i+1))
	}
	return fmt.Sprintf(`version: 1
security_groups:
  - {name: nodes%d, members: [%s], rules: []}
  - name: k8s
    rules:
      - {direction: egress, protocol: ipip, remote_group: nodes%[1]d}
      - {direction: ingress, protocol: ipip, remote_group: nodes%[1]d}
      - {direction: ingress, protocol: udp, ports: %[3]d-%[4]d}
ports:
  - {name: %s, interface: %[5]s, mac_address: "%s", fixed_ips: [%s], security_groups: [k8s]}
`, swap, strings.Join(members, ", "), 1000+n%30000, 1000+n%30000+n%7, name, node.MAC, node.IP)
}

// Policy writes the nth [TunnelPolicy] to a file, and returns its path.
func (t *Tunnel) Policy(n int) string {
	return t.WriteFile("policy.yaml", TunnelPolicy(n, t.Node.Name, t.Node.Address, t.Peer.Address))
}
