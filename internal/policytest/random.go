// Package policytest makes policies for tests and benchmarks.
package policytest

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"

	"github.com/ovsfw/ovsfw/firewall/policy"
)

// Ports is how many ports a policy has. Port N, from 1, is vmN at fa:16:3e:00:00:N, 10.0.0.N and fd00::N.
const Ports = 3

// Outsiders are addresses that policies may or may not mention.
var Outsiders = []netip.Addr{
	netip.MustParseAddr("10.0.0.100"), netip.MustParseAddr("10.0.1.7"), netip.MustParseAddr("192.0.2.9"), netip.MustParseAddr("198.51.100.1"),
	netip.MustParseAddr("fd00::100"), netip.MustParseAddr("fd00:1::7"), netip.MustParseAddr("2001:db8::9"),
}

// Protocols are those that rules name.
var Protocols = []uint8{policy.TCP, policy.TCP, policy.UDP, policy.UDP, policy.ICMP, policy.SCTP, 4, 47, 50, 112}

// Pick returns one of the choices.
func Pick[T any](r *rand.Rand, choices ...T) T { return choices[r.IntN(len(choices))] }

// PortNumber returns a port from a pool small enough for rules and packets to meet.
func PortNumber(r *rand.Rand) uint16 {
	return Pick[uint16](r, 22, 80, 1021, 8000, 65530) + uint16(r.IntN(6))
}

func prefix(r *rand.Rand) netip.Prefix {
	ip := Pick(r, Outsiders...)
	return netip.PrefixFrom(ip, ip.BitLen()-Pick(r, 0, 1, 8, 9, 24, ip.BitLen())).Masked()
}

// Random returns a valid policy. With stateless, some of its ports may be.
func Random(r *rand.Rand, stateless bool) *policy.Policy {
	const groups = 4
	p := &policy.Policy{AddressGroups: []policy.AddressGroup{{Name: "office", Addresses: []netip.Prefix{prefix(r), prefix(r)}}}}
	for g := range groups {
		group := policy.SecurityGroup{Name: fmt.Sprint("g", g), Stateless: stateless && g == 0}
		for range r.IntN(3) {
			group.Members = append(group.Members, policy.Address{Prefix: policy.HostPrefix(Pick(r, Outsiders...))})
		}
		for range r.IntN(10) {
			group.Rules = append(group.Rules, rule(r, groups))
		}
		p.SecurityGroups = append(p.SecurityGroups, group)
	}
	for n := byte(1); n <= Ports; n++ {
		name := fmt.Sprint("vm", n)
		port := policy.Port{
			Name: name, Interface: name, MAC: policy.MAC{0xfa, 0x16, 0x3e, 0, 0, n},
			FixedIPs: []netip.Addr{netip.AddrFrom4([4]byte{10, 0, 0, n}), netip.AddrFrom16([16]byte{0xfd, 15: n})},
		}
		if r.IntN(2) == 0 {
			pair := netip.PrefixFrom(netip.AddrFrom4([4]byte{10, 8, n, 0}), Pick(r, 24, 32))
			port.AddressPairs = []policy.Address{{Prefix: pair, MAC: Pick(r, port.MAC, policy.MAC{0, 0, 0x5e, 0, 1, n})}}
		}
		for _, group := range p.SecurityGroups {
			if group.Stateless && r.IntN(4) == 0 {
				port.SecurityGroups = []string{group.Name}
				break
			} else if !group.Stateless && r.IntN(3) > 0 {
				port.SecurityGroups = append(port.SecurityGroups, group.Name)
			}
		}
		if r.IntN(10) == 0 {
			port.Unfiltered, port.SecurityGroups = true, nil
		}
		p.Ports = append(p.Ports, port)
	}
	return p
}

// RandomWithDenials is [Random], stateless ports included, with rules that drop, reject and log, source
// ports and helpers, ports that serve or are in audit mode, and exceptions to the address group.
func RandomWithDenials(r *rand.Rand) *policy.Policy {
	p := Random(r, true)
	p.LogDrops = r.IntN(4) == 0
	for range r.IntN(3) {
		ip := Pick(r, Outsiders...)
		hole := netip.PrefixFrom(ip, ip.BitLen()-Pick(r, 0, 0, 3, 8)).Masked()
		p.AddressGroups[0].Except = append(p.AddressGroups[0].Except, hole)
	}
	for g := range p.SecurityGroups {
		group := &p.SecurityGroups[g]
		if r.IntN(2) == 0 { // A denial shows only where something else allows.
			group.Rules = append(group.Rules, policy.Rule{Direction: Pick(r, policy.Ingress, policy.Egress), Family: policy.Both})
		}
		for range r.IntN(4) {
			denial := rule(r, len(p.SecurityGroups))
			denial.Action = Pick(r, policy.Drop, policy.Reject)
			group.Rules = slices.Insert(group.Rules, r.IntN(len(group.Rules)+1), denial)
		}
		for i := range group.Rules {
			group.Rules[i].Log = r.IntN(5) == 0
			refine(r, &group.Rules[i], group.Stateless)
		}
	}
	for i := range p.Ports {
		if port := &p.Ports[i]; !port.Unfiltered {
			port.Audit, port.LogDrops = r.IntN(5) == 0, r.IntN(4) == 0
			port.Serves = policy.Serves{DHCP: r.IntN(3) == 0, RouterAdvertisements: r.IntN(3) == 0}
		}
	}
	return p
}

// FirstSourcePort is where the source ports of probes must begin, for rules to meet them.
const FirstSourcePort = 30000

// refine may give a rule source ports, or a helper.
func refine(r *rand.Rand, rule *policy.Rule, stateless bool) {
	if !rule.Protocol.Set || !policy.HasPorts(rule.Protocol.Value) {
		return
	}
	if r.IntN(4) == 0 {
		middle := uint16(FirstSourcePort + r.IntN(100))
		rule.SourcePorts = []policy.PortRange{Pick(r, policy.PortRange{Last: middle}, policy.PortRange{First: middle, Last: 65535})}
	}
	if rule.Action == policy.Allow && len(rule.Ports) > 0 && !stateless && r.IntN(3) == 0 {
		rule.Helper = map[uint8]string{policy.TCP: "ftp", policy.UDP: "tftp"}[rule.Protocol.Value]
	}
}

// Blocks returns up to two, of outsiders or of the ports' own addresses.
func Blocks(r *rand.Rand, p *policy.Policy) (blocks []policy.Block) {
	for n := range r.IntN(3) {
		ip := Pick(r, Pick(r, Outsiders...), Pick(r, p.Ports[r.IntN(len(p.Ports))].Addresses()...).Prefix.Addr())
		blocks = append(blocks, policy.Block{Prefix: netip.PrefixFrom(ip, ip.BitLen()-n).Masked()})
	}
	return blocks
}

func rule(r *rand.Rand, groups int) policy.Rule {
	rule := policy.Rule{Direction: Pick(r, policy.Ingress, policy.Egress), Family: Pick(r, policy.IPv4, policy.IPv6, policy.Both)}
	switch r.IntN(5) {
	case 0:
		rule.RemotePrefix = prefix(r)
		rule.Family = rule.ImpliedFamily()
	case 1, 2:
		rule.RemoteGroup = fmt.Sprint("g", r.IntN(groups))
	case 3:
		rule.RemoteAddressGroup = "office"
	}
	if r.IntN(6) == 0 {
		return rule
	}
	rule.Protocol = policy.Exactly(Pick(r, Protocols...))
	for n := r.IntN(3); n > 0 && policy.HasPorts(rule.Protocol.Value); n-- {
		a, b := PortNumber(r), PortNumber(r)
		rule.Ports = append(rule.Ports, Pick(r, policy.PortRange{First: a, Last: a}, policy.PortRange{First: min(a, b), Last: max(a, b)}))
	}
	if rule.Protocol.Value == policy.ICMP && rule.Family != policy.Both && r.IntN(2) == 0 {
		rule.ICMPType = policy.Exactly(Pick[uint8](r, 0, 3, 8, 13, 128))
		rule.ICMPCode = Pick(r, policy.Octet{}, policy.Exactly(0), policy.Exactly(1))
	}
	return rule
}
