package policytest

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/ovsfw/ovsfw/firewall/policy"
)

// Workloads are the names that [NewWorkload] knows. docs/performance.md describes them.
var Workloads = []string{"typical", "k8s", "wide", "ranges"}

// Workload is a policy that grows. Each edit leaves earlier snapshots as they were.
type Workload struct {
	Networks int
	// Members has every member in order, local or not. Member m is on network m % Networks.
	Members []Member
	groups  []policy.SecurityGroup
	dual    bool
	added   uint16
}

// Member is a port on this host or on another.
type Member struct {
	policy.Port
	Network int
	Local   bool
}

func ingress(protocol uint8, first, last int) policy.Rule {
	rule := policy.Rule{Direction: policy.Ingress, Family: policy.IPv4, Protocol: policy.Exactly(protocol)}
	if first > 0 {
		rule.Ports = []policy.PortRange{{First: uint16(first), Last: uint16(max(first, last))}}
	}
	return rule
}

func tcpFrom(port int, a, b, c int) policy.Rule {
	rule := ingress(policy.TCP, port, 0)
	rule.RemotePrefix = netip.PrefixFrom(netip.AddrFrom4([4]byte{byte(a), byte(b), byte(c), 0}), 24)
	return rule
}

var anyEgress = []policy.Rule{{Direction: policy.Egress, Family: policy.IPv4}, {Direction: policy.Egress, Family: policy.IPv6}}

// NewWorkload returns one of [Workloads].
func NewWorkload(name string) *Workload {
	w := &Workload{Networks: 1, groups: []policy.SecurityGroup{{Name: "default"}}}
	var rules []policy.Rule
	ports, members := 100, 0
	switch name {
	case "typical":
		w.Networks, w.dual, ports, members = 5, true, 50, 200
		rules = append(slices.Clone(anyEgress), policy.Rule{Direction: policy.Ingress, Family: policy.IPv4, RemoteGroup: "default"},
			policy.Rule{Direction: policy.Ingress, Family: policy.IPv6, RemoteGroup: "default"})
		for g := range 10 {
			app := policy.SecurityGroup{Name: fmt.Sprint("app", g)}
			for r := range 20 {
				app.Rules = append(app.Rules, tcpFrom(8000+20*g+r, 172, 16+g, r))
			}
			w.groups = append(w.groups, app)
		}
	case "k8s":
		members, rules = 2000, kubernetes()
	case "wide":
		for r := range 1000 {
			rules = append(rules, ingress(policy.TCP, 10000+2*r, 0))
		}
	case "ranges":
		ports = 400
		for last := 3000; last <= 4000; last++ {
			rules = append(rules, ingress(policy.TCP, 3000, last))
		}
	}
	return w.fill(rules, ports, members)
}

// Scaled returns k8s with 1,000 rules, and all of it times a factor.
func Scaled(factor int) *Workload {
	rules := kubernetes()
	for r := len(rules); r < 1000*factor; r++ {
		rules = append(rules, ingress(policy.TCP, 10300+2*r, 0))
	}
	return (&Workload{Networks: 1, groups: []policy.SecurityGroup{{Name: "default"}}}).fill(rules, 100*factor, 2000*factor)
}

func kubernetes() []policy.Rule {
	rules := []policy.Rule{ingress(4, 0, 0), ingress(policy.ICMP, 0, 0), ingress(policy.TCP, 2379, 2380)}
	for _, port := range []int{179, 6443, 9100, 10250} {
		rules = append(rules, ingress(policy.TCP, port, 0))
	}
	for _, port := range []int{53, 4789, 8472} {
		rules = append(rules, ingress(policy.UDP, port, 0))
	}
	for i := range rules {
		rules[i].RemoteGroup = "default"
	}
	for r := range 18 {
		rules = append(rules, tcpFrom(30000+r, 172, 16, r))
	}
	return append(rules, anyEgress...)
}

func (w *Workload) fill(rules []policy.Rule, ports, members int) *Workload {
	w.groups[0].Rules = rules
	for m := range max(ports, members) {
		w.AddMember(m < ports)
	}
	return w
}

// AddMember adds the next member. Addresses are scattered, so that no two share a prefix.
func (w *Workload) AddMember(local bool) Member {
	m := len(w.Members)
	network, host := m%w.Networks, uint16(m*7919%32749*2+2)
	port := policy.Port{
		Name: fmt.Sprint("p", m), Interface: fmt.Sprint("p", m), MAC: policy.MAC{0xfa, 0x16, 0x3e, 0, byte(m >> 8), byte(m)}, SecurityGroups: []string{"default"},
		FixedIPs: []netip.Addr{netip.AddrFrom4([4]byte{10, byte(network), byte(host >> 8), byte(host)})},
	}
	if w.dual {
		port.FixedIPs = append(port.FixedIPs, netip.AddrFrom16([16]byte{0xfd, 3: byte(network), 14: byte(host >> 8), byte(host)}))
	}
	if local && len(w.groups) > 1 {
		port.SecurityGroups = append(port.SecurityGroups, w.groups[1+m/5%10].Name)
	}
	w.Members = append(w.Members, Member{port, network, local})
	return w.Members[m]
}

// AddRule admits another TCP port from 192.0.2.0/24, in a group of member 0.
func (w *Workload) AddRule() (group string, rule policy.Rule) {
	edited := &w.groups[min(1, len(w.groups)-1)]
	rule = tcpFrom(9999-2*int(w.added), 192, 0, 2)
	edited.Rules, w.added = append(slices.Clip(edited.Rules), rule), w.added+1
	return edited.Name, rule
}

// HasRemotes reports whether any rule depends on who is a member.
func (w *Workload) HasRemotes() bool {
	return slices.ContainsFunc(w.groups[0].Rules, func(rule policy.Rule) bool { return rule.RemoteGroup != "" })
}

// Policy returns the workload as it is now, with floods passed as Neutron and OVN pass them.
func (w *Workload) Policy() *policy.Policy {
	p := &policy.Policy{Settings: policy.Settings{PassFloods: true}, SecurityGroups: slices.Clone(w.groups)}
	for _, member := range w.Members {
		if member.Local {
			p.Ports = append(p.Ports, member.Port)
		} else {
			p.SecurityGroups[0].Members = append(p.SecurityGroups[0].Members, member.Addresses()...)
		}
	}
	return p
}
