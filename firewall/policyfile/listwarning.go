package policyfile

import (
	"fmt"
	"net/netip"
	"slices"

	"go4.org/netipx"

	"github.com/ovsfw/ovsfw/firewall/policy"
)

// warnOfListsThatCutVMsOff finds a list of bad addresses that has a VM's own network. Several well-known
// lists have the private ranges, since those are bogus on the internet.
func (p *parser) warnOfListsThatCutVMsOff() {
	for i := range p.policy.AddressGroups {
		group := &p.policy.AddressGroups[i]
		if len(group.Listed) == 0 {
			continue
		}
		if covered := coveredNetwork(group, portsThatDeny(&p.policy, group.Name)); covered != "" {
			p.warnAt([]any{"address_groups", i, "file"}, `a rule denies the list %q, which has %s; to spare that network, add it to "except"`, group.Name, covered)
		}
	}
}

// portsThatDeny returns those with a rule that drops or rejects an address group. One stands for unknown_ports.
func portsThatDeny(p *policy.Policy, addressGroup string) []policy.Port {
	denying := map[string]bool{}
	for _, group := range p.SecurityGroups {
		denying[group.Name] = slices.ContainsFunc(group.Rules, func(r policy.Rule) bool {
			return r.Action != policy.Allow && r.RemoteAddressGroup == addressGroup
		})
	}
	ports := slices.Clone(p.Ports)
	if template := p.UnknownPorts; template != nil {
		ports = append(ports, policy.Port{Name: "unknown_ports", SecurityGroups: template.SecurityGroups, Learn: template.Learn})
	}
	return slices.DeleteFunc(ports, func(port policy.Port) bool {
		return !slices.ContainsFunc(port.SecurityGroups, func(name string) bool { return denying[name] })
	})
}

// coveredNetwork describes the first entry of the list that holds one of the ports, or may. It is "" if none does.
func coveredNetwork(group *policy.AddressGroup, ports []policy.Port) string {
	var builder netipx.IPSetBuilder
	for _, port := range ports {
		for _, ip := range port.FixedIPs {
			builder.Add(ip)
		}
	}
	for _, spared := range group.Except {
		builder.RemovePrefix(spared)
	}
	own, _ := builder.IPSet() // A valid policy has only valid addresses.
	learner := slices.IndexFunc(ports, func(port policy.Port) bool { return port.Learn != policy.Learn{} && len(port.FixedIPs) == 0 })
	sparesPrivate := slices.ContainsFunc(group.Except, func(spared netip.Prefix) bool { return spared.Addr().IsPrivate() })
	for _, entry := range group.Listed {
		if own.OverlapsPrefix(entry) {
			holder := slices.IndexFunc(ports, func(port policy.Port) bool { return slices.ContainsFunc(port.FixedIPs, entry.Contains) })
			return fmt.Sprintf("%s, where port %q is", entry, ports[holder].Name)
		}
		if learner >= 0 && !sparesPrivate && entry.Addr().IsPrivate() && !entry.IsSingleIP() {
			return fmt.Sprintf("the private network %s, where %q may learn its address", entry, ports[learner].Name)
		}
	}
	return ""
}
