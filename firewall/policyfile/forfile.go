package policyfile

import (
	"cmp"
	"fmt"
	"net/netip"
	"strings"
	"unicode"

	"github.com/ovsfw/ovsfw/firewall/policy"
)

// forFile returns a copy of a policy with only what a file can say, and with names in place of IDs. A list that is
// nil there is left out of the file, and an empty one is written, to show where things go.
func forFile(p *policy.Policy) policy.Policy {
	var n names
	file := policy.Policy{Settings: p.Settings, Ports: []policy.Port{}}
	for _, group := range p.AddressGroups {
		file.AddressGroups = append(file.AddressGroups, n.addressGroup(group))
	}
	for _, group := range p.SecurityGroups { // First, as a rule may name a later group.
		n.groups.add(group.Name, group.Alias)
	}
	index := policy.NewIndex(p)
	for _, group := range p.SecurityGroups {
		group.Members = index.StatedMembers(group.Name)
		file.SecurityGroups = append(file.SecurityGroups, n.securityGroup(group))
	}
	for _, port := range p.Ports {
		if !port.FromTemplate {
			file.Ports = append(file.Ports, n.port(port))
		}
	}
	if p.UnknownPorts != nil {
		file.UnknownPorts = new(*p.UnknownPorts)
		file.UnknownPorts.SecurityGroups = n.groups.of(p.UnknownPorts.SecurityGroups)
	}
	for _, test := range p.Tests {
		test.From = cmp.Or(n.ports.names[test.From], test.From)
		test.To = cmp.Or(n.ports.names[test.To], test.To)
		test.Description = printable(test.Description)
		file.Tests = append(file.Tests, test)
	}
	return file
}

type names struct{ groups, addressGroups, ports namer }

func (n *names) addressGroup(group policy.AddressGroup) policy.AddressGroup {
	group.Name = n.addressGroups.add(group.Name, group.Alias)
	group.Description = printable(group.Description)
	if hasOnlyNames := len(group.Names) > 0 && len(group.Addresses)+len(group.Listed) == 0; group.File == "" && !hasOnlyNames {
		group.Addresses = append(append([]netip.Prefix{}, group.Addresses...), group.Listed...)
	}
	return group
}

func (n *names) securityGroup(group policy.SecurityGroup) policy.SecurityGroup {
	group.Name = n.groups.names[group.Name]
	group.Description = printable(group.Description)
	group.Rules = append([]policy.Rule{}, group.Rules...)
	for i := range group.Rules {
		rule := &group.Rules[i]
		rule.RemoteGroup = n.groups.names[rule.RemoteGroup]
		rule.RemoteAddressGroup = n.addressGroups.names[rule.RemoteAddressGroup]
		rule.Description = printable(rule.Description)
		rule.Ports = nilIfEmpty(rule.Ports)
		rule.SourcePorts = nilIfEmpty(rule.SourcePorts)
		rule.LocalPrefixes = nilIfEmpty(rule.LocalPrefixes)
	}
	return group
}

func (n *names) port(port policy.Port) policy.Port {
	port.Name = n.ports.add(port.Name, port.Alias)
	port.Description = printable(port.Description)
	port.AddressPairs = nilIfEmpty(port.AddressPairs)
	port.FixedIPs = nilIfEmpty(port.FixedIPs)
	if port.FixedIPs == nil && port.Learn == (policy.Learn{}) && !port.AnyAddress {
		port.FixedIPs = []netip.Addr{}
	}
	if port.Closed != "" { // The nearest that a file comes is a port that nothing allows.
		port.SecurityGroups = nil
		port.Serves = policy.Serves{}
		port.Audit = false
		port.Unfiltered = false
	}
	port.SecurityGroups = n.groups.of(port.SecurityGroups)
	return port
}

func nilIfEmpty[T any](list []T) []T {
	if len(list) == 0 {
		return nil
	}
	return list
}

// A namer gives each ID a readable name that no other has.
type namer struct {
	names map[string]string
	taken map[string]bool
}

func (n *namer) add(id, label string) string {
	if n.names == nil {
		n.names = map[string]string{}
		n.taken = map[string]bool{}
	}
	label = cmp.Or(strings.TrimSpace(fmt.Sprintf("%.50s", printable(label))), id)
	if label != id && n.taken[label] {
		label = fmt.Sprintf("%s-%.8s", label, id)
	}
	for n.taken[label] {
		label += "_"
	}
	n.names[id] = label
	n.taken[label] = true
	return label
}

func printable(text string) string {
	return strings.TrimSpace(strings.Map(func(r rune) rune {
		if !unicode.IsGraphic(r) {
			return ' '
		}
		return r
	}, text))
}

func (n *namer) of(ids []string) []string {
	named := make([]string, len(ids))
	for i, id := range ids {
		named[i] = n.names[id]
	}
	return named
}
