package lab

import (
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"

	"github.com/ovsfw/ovsfw/firewall/policy"
)

// A Crowd is many clients behind one router, and the VM that they come to. The VM has an open port,
// 443, and a group of 200 members that may open anything.
type Crowd struct {
	*Switch
	Server, Router *VM
	// Members are on other hosts, at scattered addresses in both families.
	Members []Address
}

// NewCrowd plugs the two ports in, on VLAN 1.
func NewCrowd(s *Switch) *Crowd {
	c := &Crowd{Switch: s, Server: s.Plug("server", 1, "tag=1"), Router: s.Plug("router", 254, "tag=1")}
	for n := range 200 {
		host := 300 + 5*n
		high, low := byte(host>>8), byte(host)
		c.Members = append(c.Members, Address{
			policy.MAC{0xfa, 0x16, 0x3e, 1, high, low}, netip.AddrFrom4([4]byte{10, 0, high, low}), netip.AddrFrom16([16]byte{0xfd, 14: high, low}),
		})
	}
	return c
}

// Policy has the members' group first, so that a search in order would look every client up in it.
func (c *Crowd) Policy() *policy.Policy {
	cluster, web := policy.SecurityGroup{Name: "cluster"}, policy.SecurityGroup{Name: "web"}
	for _, family := range []policy.Family{policy.IPv4, policy.IPv6} {
		cluster.Rules = append(cluster.Rules,
			policy.Rule{Direction: policy.Egress, Family: family}, policy.Rule{Direction: policy.Ingress, Family: family, RemoteGroup: "cluster"})
		web.Rules = append(web.Rules,
			policy.Rule{Direction: policy.Ingress, Family: family, Protocol: policy.Exactly(policy.TCP), Ports: []policy.PortRange{{First: 443, Last: 443}}})
	}
	for _, m := range c.Members {
		cluster.Members = append(cluster.Members, policy.Address{Prefix: policy.HostPrefix(m.IP), MAC: m.MAC}, policy.Address{Prefix: policy.HostPrefix(m.IPv6), MAC: m.MAC})
	}
	return &policy.Policy{SecurityGroups: []policy.SecurityGroup{cluster, web}, Ports: []policy.Port{
		{Name: "server", Interface: "server", MAC: c.Server.MAC, FixedIPs: []netip.Addr{c.Server.IP, c.Server.IPv6}, SecurityGroups: []string{"cluster", "web"}},
		{Name: "router", Interface: "router", MAC: c.Router.MAC, Unfiltered: true},
	}}
}

// Origins are the kinds of client that [Crowd.Clients] knows.
var Origins = []string{"from the internet", "near the members", "over IPv6"}

// Clients returns a first packet to the open port from each of some addresses.
func (c *Crowd) Clients(origin string, count int) (packets []Packet) {
	r := rand.New(rand.NewPCG(17, 0))
	for n := range count {
		from, to, random := Address{MAC: c.Router.MAC}, c.Server.Address, func() byte { return byte(r.Uint32()) }
		switch slices.Index(Origins, origin) {
		case 0:
			from.IP = netip.AddrFrom4([4]byte{11 + byte(r.IntN(110)), random(), random(), random()})
		case 1:
			host := 301 + n + n/4 // Every address but the members'.
			from.IP = netip.AddrFrom4([4]byte{10, 0, byte(host >> 8), byte(host)})
		default:
			from.IP, to = netip.AddrFrom16([16]byte{0x2a, random(), random(), random(), 12: random(), random(), random(), random()}), to.V6()
		}
		packets = append(packets, Between(from, to, policy.TCP, uint16(32768+r.IntN(28000)), 443))
	}
	return packets
}

// Tunnels returns a packet from each member to each of five addresses, which it adds to the server's port.
func (c *Crowd) Tunnels(p *policy.Policy) (packets []Packet) {
	for n := range byte(5) {
		to := Address{MAC: c.Server.MAC, IP: netip.AddrFrom4([4]byte{10, 0, 0, 11 + n})}
		p.Ports[0].FixedIPs = append(p.Ports[0].FixedIPs, to.IP)
		for _, member := range c.Members {
			packets = append(packets, Between(Address{MAC: c.Router.MAC, IP: member.IP}, to, IPIP, 0, 0))
		}
	}
	return packets
}

// Exchange sends the packets to the server, and its answers back, some at a time. All must arrive.
func (c *Crowd) Exchange(packets []Packet) {
	c.T.Helper()
	deliver := func(from, to *VM, some []Packet, as func(Packet) Packet) {
		var tokens []Token
		for _, p := range some {
			tokens = append(tokens, from.Send(as(p)))
		}
		for i, token := range tokens {
			if !to.Await(token) {
				c.T.Fatalf("%s did not get %s", to.Name, as(some[i]).Packet)
			}
		}
	}
	for some := range slices.Chunk(packets, 25) {
		deliver(c.Router, c.Server, some, func(p Packet) Packet { return p })
		deliver(c.Server, c.Router, some, Packet.Reply)
	}
}

// DatapathFlows is how many an exchange of the packets makes, from an empty cache.
func (c *Crowd) DatapathFlows(packets []Packet) int {
	c.T.Helper()
	c.Run("ovs-vsctl set Open_vSwitch . other_config:max-idle=600000") // None may age out before the count.
	c.Settle()
	c.Exchange(packets)
	return strings.Count(c.Run("ovs-appctl dpctl/dump-flows"), "actions:")
}
