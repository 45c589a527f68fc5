package lab

import (
	"fmt"
	"slices"

	"github.com/ovsfw/ovsfw/firewall/policy"
)

// AgentData is a policy in the form in which Neutron's server hands it to an agent.
type AgentData struct {
	Devices map[string]map[string]any   `json:"devices"`
	Rules   map[string][]map[string]any `json:"security_groups"`
	Members map[string]map[string][]any `json:"sg_member_ips"`
}

// NewAgentData converts a policy whose ports are named after their iface-ids.
func NewAgentData(p *policy.Policy) AgentData {
	data := AgentData{map[string]map[string]any{}, map[string][]map[string]any{}, map[string]map[string][]any{}}
	index := policy.NewIndex(p)
	for _, port := range p.Ports {
		pairs, remotes := []map[string]any{}, []string{}
		for _, pair := range port.Addresses()[len(port.FixedIPs):] {
			pairs = append(pairs, map[string]any{"ip_address": policy.FormatPrefix(pair.Prefix), "mac_address": pair.MAC})
		}
		for _, name := range port.SecurityGroups {
			group := index.Group(name)
			if data.Rules[name] == nil {
				data.Rules[name] = agentRules(group)
			}
			for _, rule := range group.Rules {
				if remote := rule.Remote(); remote.Name != "" && data.Members[remote.Name] == nil {
					data.Members[remote.Name] = agentMembers(p, index, remote)
				}
				if rule.RemoteGroup != "" && !slices.Contains(remotes, rule.RemoteGroup) {
					remotes = append(remotes, rule.RemoteGroup)
				}
			}
		}
		data.Devices[port.Name] = map[string]any{
			"device": port.Name, "id": port.Name, "mac_address": port.MAC, "fixed_ips": port.FixedIPs,
			"allowed_address_pairs": pairs, "port_security_enabled": !port.Unfiltered,
			"security_groups": append([]string{}, port.SecurityGroups...), "security_group_source_groups": remotes,
		}
	}
	return data
}

// DriverRequest is the same as the body that our driver sends to fwctl.
func (d AgentData) DriverRequest() map[string]any {
	var ports []any
	for _, device := range d.Devices {
		ports = append(ports, device)
	}
	return map[string]any{"ports": ports, "rules": d.Rules, "members": d.Members}
}

func agentMembers(p *policy.Policy, index *policy.Index, remote policy.Remote) map[string][]any {
	members := map[string][]any{"IPv4": {}, "IPv6": {}}
	addresses := index.Members(remote)
	if !remote.IsAddressGroup {
		addresses = slices.Clone(index.Group(remote.Name).Members)
		for _, port := range p.Ports {
			if slices.Contains(port.SecurityGroups, remote.Name) {
				addresses = append(addresses, port.Addresses()...)
			}
		}
	}
	for _, address := range addresses {
		pair, family := []any{policy.FormatPrefix(address.Prefix), nil}, string(policy.FamilyOf(address.Prefix.Addr()))
		if !address.MAC.IsZero() {
			pair[1] = address.MAC
		}
		members[family] = append(members[family], pair)
	}
	return members
}

// SplitRules returns a group's rules as Neutron holds them: one family and one range to a rule.
func SplitRules(group *policy.SecurityGroup) (rules []policy.Rule) {
	for _, rule := range group.Rules {
		for _, family := range []policy.Family{policy.IPv4, policy.IPv6} {
			for i := 0; rule.Covers(family) && i < max(len(rule.Ports), 1); i++ {
				one := rule
				one.Family, one.Protocol, one.Ports = family, rule.Protocol.In(family), rule.Ports[i:min(i+1, len(rule.Ports))]
				rules = append(rules, one)
			}
		}
	}
	return rules
}

func agentRules(group *policy.SecurityGroup) []map[string]any {
	rules := []map[string]any{}
	for _, r := range SplitRules(group) {
		rule := map[string]any{"direction": r.Direction, "ethertype": r.Family, "stateful": !group.Stateless}
		set := func(present bool, key string, value any) {
			if present {
				rule[key] = value
			}
		}
		set(r.Protocol.Set, "protocol", fmt.Sprint(r.Protocol.Value))
		set(r.ICMPType.Set, "port_range_min", r.ICMPType)
		set(r.ICMPCode.Set, "port_range_max", r.ICMPCode)
		set(r.RemotePrefix.IsValid() && r.Direction == policy.Ingress, "source_ip_prefix", r.RemotePrefix)
		set(r.RemotePrefix.IsValid() && r.Direction == policy.Egress, "dest_ip_prefix", r.RemotePrefix)
		set(r.RemoteGroup != "", "remote_group_id", r.RemoteGroup)
		set(r.RemoteAddressGroup != "", "remote_address_group_id", r.RemoteAddressGroup)
		for _, ports := range r.Ports {
			rule["port_range_min"], rule["port_range_max"] = ports.First, ports.Last
		}
		rules = append(rules, rule)
	}
	return rules
}
