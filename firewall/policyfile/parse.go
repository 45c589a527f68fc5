package policyfile

import (
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/internal/yamltree"
)

const formatVersion = 1

var (
	topKeys          = []string{"version", "security_groups", "address_groups", "ports", "permitted_ethertypes", "conntrack_limit", "flood"}
	groupKeys        = []string{"name", "rules", "members", "stateful", "description"}
	addressGroupKeys = []string{"name", "addresses", "description"}
	pairKeys         = []string{"ip_address", "mac_address"}
	ruleKeys         = []string{
		"direction", "protocol", "ethertype", "ports", "source_ports", "icmp_type", "icmp_code",
		"remote_ip_prefix", "remote_group", "remote_address_group", "description",
	}
	portKeys = []string{
		"name", "mac_address", "interface", "external_ids", "fixed_ips", "security_groups",
		"allowed_address_pairs", "port_security_enabled", "conntrack_limit", "description",
	}
)

type place struct {
	file string
	node *yaml.Node
}

// A parser gathers one policy from its files.
type parser struct {
	decoder
	policy policy.Policy
	// places has the origin of each item of the policy's top-level lists.
	places map[string][]place
	// settings has the file that gave each setting.
	settings map[string]string
}

func parse(files []file) (*policy.Policy, error) {
	p := &parser{places: map[string][]place{}, settings: map[string]string{}}
	whole := true
	for _, f := range files {
		p.file = f.name
		documents, err := yamltree.Parse(f.name, f.data)
		switch {
		case err != nil:
			p.faults, whole = append(p.faults, err), false
		case len(documents) > 1:
			p.failf(documents[1], "a second YAML document starts here; a policy file holds one")
		default:
			p.document(documents[0])
		}
	}
	if whole { // Otherwise every name from the unread file would be reported as unknown.
		p.validate()
	}
	if err := p.err(); err != nil {
		return nil, err
	}
	return &p.policy, nil
}

func (p *parser) validate() {
	for _, problem := range p.policy.Problems() {
		section, _ := problem.Path[0].(string)
		position, _ := problem.Path[1].(int)
		at := p.places[section][position]
		p.file = at.file
		if node := descend(at.node, problem.Path[2:]); problem.Warning {
			p.policy.Notices = append(p.policy.Notices, yamltree.At(at.file, node, "%s", problem.Message).Error())
		} else {
			p.failf(node, "%s", problem.Message)
		}
	}
}

// descend follows a path as far as it exists.
func descend(node *yaml.Node, path []any) *yaml.Node {
	for _, step := range path {
		parent, resolved := node, yamltree.Resolve(node)
		if position, ok := step.(int); ok && resolved.Kind == yaml.SequenceNode {
			node = resolved.Content[position]
		} else if resolved.Kind == yaml.MappingNode {
			pairs := yamltree.Pairs(node)
			if i := slices.IndexFunc(pairs, func(pair yamltree.Pair) bool { return strings.ToLower(pair.Name) == step }); i >= 0 {
				node = pairs[i].Value
			}
		}
		if node == parent {
			break
		}
	}
	return node
}

func section[T any](p *parser, list *[]T, key string, node *yaml.Node, decode func(*yaml.Node) T) {
	if *list == nil {
		*list = []T{} // "ports: []" says something that a missing key does not.
	}
	for _, item := range p.items(node, key) {
		*list, p.places[key] = append(*list, decode(item)), append(p.places[key], place{p.file, item})
	}
}

func (p *parser) document(root *yaml.Node) {
	before, keys, versioned := len(p.faults), 0, false
	p.fields(root, "a policy", topKeys, func(key string, value *yaml.Node) {
		keys++
		switch key {
		case "version":
			versioned = true
			if text := p.text(value, key); text != strconv.Itoa(formatVersion) {
				p.failf(value, "this fwctl reads version %d, not %.16q", formatVersion, text)
			}
		case "security_groups":
			section(p, &p.policy.SecurityGroups, key, value, p.group)
		case "address_groups":
			section(p, &p.policy.AddressGroups, key, value, p.addressGroup)
		case "ports":
			section(p, &p.policy.Ports, key, value, p.port)
		case "permitted_ethertypes":
			section(p, &p.policy.PermittedEthertypes, key, value, func(item *yaml.Node) uint16 { return scalar(&p.decoder, item, key, policy.ParseEthertype) })
		case "conntrack_limit":
			setting(p, &p.policy.ConntrackLimit, key, value, uint32(p.number(value, key, 32)))
		case "flood":
			setting(p, &p.policy.PassFloods, key, value, p.keyword(value, key, "filter", "pass") == "pass")
		}
	})
	if !versioned && descend(root, []any{"version"}) == root {
		p.failf(root, "the file must have \"version: %d\"", formatVersion)
	} else if keys == 1 && len(p.faults) == before {
		p.failf(root, "the file has a version and nothing else; to filter no port, add \"ports: []\"")
	}
}

func setting[T comparable](p *parser, current *T, key string, node *yaml.Node, value T) {
	if other := p.settings[key]; other != "" && *current != value {
		p.failf(node, "%s has another value in %s", key, other)
	}
	*current, p.settings[key] = value, p.file
}

func (d *decoder) group(node *yaml.Node) (group policy.SecurityGroup) {
	d.fields(node, "a security group", groupKeys, func(key string, value *yaml.Node) {
		switch key {
		case "name":
			group.Name = d.text(value, key)
		case "description":
			group.Description = d.text(value, key)
		case "stateful":
			group.Stateless = !d.boolean(value, key)
		case "members":
			group.Members = each(d, value, key, d.pair)
		case "rules":
			group.Rules = each(d, value, key, d.rule)
		}
	})
	return group
}

func (d *decoder) addressGroup(node *yaml.Node) (group policy.AddressGroup) {
	d.fields(node, "an address group", addressGroupKeys, func(key string, value *yaml.Node) {
		switch key {
		case "name":
			group.Name = d.text(value, key)
		case "description":
			group.Description = d.text(value, key)
		case "addresses":
			group.Addresses = scalars(d, value, key, policy.ParsePrefix)
		}
	})
	return group
}

func (d *decoder) pair(node *yaml.Node) (pair policy.Address) {
	if yamltree.Resolve(node).Kind == yaml.ScalarNode {
		return policy.Address{Prefix: scalar(d, node, "address", policy.ParsePrefix)}
	}
	before := len(d.faults)
	d.fields(node, "an address", pairKeys, func(key string, value *yaml.Node) {
		if key == "ip_address" {
			pair.Prefix = scalar(d, value, key, policy.ParsePrefix)
		} else {
			pair.MAC = scalar(d, value, key, policy.ParseMAC)
		}
	})
	if !pair.Prefix.IsValid() && len(d.faults) == before {
		d.failf(node, "ip_address is missing")
	}
	return pair
}

func (d *decoder) port(node *yaml.Node) (port policy.Port) {
	d.fields(node, "a port", portKeys, func(key string, value *yaml.Node) {
		switch key {
		case "name":
			port.Name = d.text(value, key)
		case "description":
			port.Description = d.text(value, key)
		case "interface":
			port.Interface = d.text(value, key)
		case "external_ids":
			port.ExternalIDs = d.externalIDs(value)
		case "mac_address":
			port.MAC = scalar(d, value, key, policy.ParseMAC)
		case "fixed_ips":
			port.FixedIPs = scalars(d, value, key, parseFixedIP)
		case "security_groups":
			port.SecurityGroups = each(d, value, key, func(item *yaml.Node) string { return d.text(item, key) })
		case "allowed_address_pairs":
			port.AddressPairs = each(d, value, key, d.pair)
		case "port_security_enabled":
			port.Unfiltered = !d.boolean(value, key)
		case "conntrack_limit":
			port.ConntrackLimit = uint32(d.number(value, key, 32))
		}
	})
	return port
}

func parseFixedIP(text string) (netip.Addr, error) {
	prefix, err := policy.ParsePrefix(text)
	if err == nil && !prefix.IsSingleIP() {
		err = fmt.Errorf("%.64q is a prefix; give the address alone, or put the prefix in allowed_address_pairs", text)
	}
	return prefix.Addr(), err
}

func (d *decoder) externalIDs(node *yaml.Node) map[string]string {
	if mapping := yamltree.Resolve(node); mapping.Kind != yaml.MappingNode || len(yamltree.Pairs(node)) == 0 {
		d.failf(node, "external_ids must be a mapping with at least one key, such as {iface-id: UUID}")
		return nil
	}
	ids := map[string]string{}
	for _, pair := range yamltree.Pairs(node) {
		if _, repeated := ids[pair.Name]; repeated {
			d.failf(pair.Key, "%.64s is given twice", pair.Name)
		}
		ids[d.text(pair.Key, "a key of external_ids")] = d.text(pair.Value, "external_ids")
	}
	return ids
}
