package policytest

import (
	"net/netip"

	"github.com/ovsfw/ovsfw/firewall/policy"
)

// VM returns a port in a group of its own name, with the addresses fa:16:3e:00:00:N and 10.0.0.N.
func VM(name string, n byte) policy.Port {
	return policy.Port{
		Name: name, Interface: name, MAC: policy.MAC{0xfa, 0x16, 0x3e, 0, 0, n},
		FixedIPs: []netip.Addr{netip.AddrFrom4([4]byte{10, 0, 0, n})}, SecurityGroups: []string{name},
	}
}

// TwoVMs returns a policy in which VM a (1) admits the UDP ports, and VM b (2) may send anything.
func TwoVMs(ports ...int) *policy.Policy {
	a := policy.SecurityGroup{Name: "a"}
	for _, port := range ports {
		a.Rules = append(a.Rules, ingress(policy.UDP, port, 0))
	}
	b := policy.SecurityGroup{Name: "b", Rules: []policy.Rule{{Direction: policy.Egress, Family: policy.Both}}}
	return &policy.Policy{SecurityGroups: []policy.SecurityGroup{a, b}, Ports: []policy.Port{VM("a", 1), VM("b", 2)}}
}

// OddPorts returns a rule of count ports times count source ports, none of which can be merged.
func OddPorts(count int) policy.Rule {
	rule := policy.Rule{Direction: policy.Ingress, Family: policy.Both, Protocol: policy.Exactly(policy.TCP)}
	for n := range uint16(count) {
		rule.Ports = append(rule.Ports, policy.PortRange{First: 2*n + 1, Last: 2*n + 1})
	}
	rule.SourcePorts = rule.Ports
	return rule
}
