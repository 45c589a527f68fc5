package policyfile

import (
	"fmt"
	"net/netip"
	"slices"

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
	var own []netip.Addr
	for _, port := range ports {
		own = append(own, port.FixedIPs...)
	}
	for _, spared := range group.Except {
		own = slices.DeleteFunc(own, spared.Contains)
	}
	slices.SortFunc(own, netip.Addr.Compare)
	learner := slices.IndexFunc(ports, func(port policy.Port) bool { return port.Learn != policy.Learn{} && len(port.FixedIPs) == 0 })
	sparesPrivate := slices.ContainsFunc(group.Except, func(spared netip.Prefix) bool { return spared.Addr().IsPrivate() })
	for _, entry := range group.Listed {
		if next, _ := slices.BinarySearchFunc(own, entry.Masked().Addr(), netip.Addr.Compare); next < len(own) && entry.Contains(own[next]) {
			holder := slices.IndexFunc(ports, func(port policy.Port) bool { return slices.Contains(port.FixedIPs, own[next]) })
			return fmt.Sprintf("%s, where port %q is", entry, ports[holder].Name)
		}
		if learner >= 0 && !sparesPrivate && entry.Addr().IsPrivate() && !entry.IsSingleIP() {
			return fmt.Sprintf("the private network %s, where %q may learn its address", entry, ports[learner].Name)
		}
	}
	return ""
}
