package policyfile

import (
	"fmt"
	"net/netip"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/internal/yamltree"
)

const (
	formatVersion = 1
	// maxPortPairs bounds a rule's ports times its source_ports. Each pair costs a flow or more.
	maxPortPairs = 1_000_000
)

var (
	topKeys = []string{
		"version", "security_groups", "address_groups", "ports", "permitted_ethertypes", "conntrack_limit", "flood",
	}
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
	// lacksPorts has the files without a "ports" key.
	lacksPorts map[string]bool
	// entries keeps the mappings that descend has been through, as many problems can be in one.
	entries map[*yaml.Node][]yamltree.Pair
}

// parsed is a valid policy, with what it takes to tell whether a later one has lost a port.
type parsed struct {
	policy *policy.Policy
	// filtered has the file of each port that has port security.
	filtered   map[selector]string
	lacksPorts map[string]bool
}

func parse(files []file) (*parsed, error) {
	p := &parser{
		places:     map[string][]place{},
		settings:   map[string]string{},
		lacksPorts: map[string]bool{},
		entries:    map[*yaml.Node][]yamltree.Pair{},
	}
	roots := p.readTrees(files)
	for _, root := range roots {
		p.file = root.file
		p.document(root.node)
	}
	// With a part unread, every name from it would be reported as unknown.
	if len(roots) == len(files) && !p.gaveUp() {
		p.validate()
		p.limitPortPairs()
	}
	if err := p.err(); err != nil {
		return nil, err
	}
	whole := p.policy // A copy, so that the syntax trees do not live as long as the policy.
	result := &parsed{policy: &whole, filtered: map[selector]string{}, lacksPorts: p.lacksPorts}
	for i := range whole.Ports {
		if port := &whole.Ports[i]; !port.Unfiltered {
			result.filtered[selectorOf(port)] = p.places["ports"][i].file
		}
	}
	return result, nil
}

// readTrees returns the root of each file that has one, or none if together they pass a limit.
func (p *parser) readTrees(files []file) []place {
	var budget yamltree.Budget
	var roots []place
	for _, f := range files {
		p.file = f.name
		documents, err := budget.Parse(f.name, f.data)
		switch {
		case err != nil:
			p.faults = append(p.faults, err)
		case len(documents) > 1:
			p.failf(documents[1], "a second YAML document starts here; a policy file holds one")
		default:
			roots = append(roots, place{f.name, documents[0]})
		}
		if budget.Spent() || p.gaveUp() {
			return nil
		}
	}
	return roots
}

func (p *parser) validate() {
	for _, problem := range p.policy.Problems() {
		switch warnings := len(p.policy.Notices); {
		case p.gaveUp():
			return
		case !problem.Warning:
			p.failAt(problem.Path, problem.Message)
		case warnings < maxFaults:
			at := p.locate(problem.Path)
			p.policy.Notices = append(p.policy.Notices, yamltree.At(at.file, at.node, "%s", problem.Message).Error())
		case warnings == maxFaults:
			p.policy.Notices = append(p.policy.Notices, "there are more warnings than these")
		}
	}
}

// limitPortPairs is no part of the policy's own validation, which a stored policy must always pass.
func (p *parser) limitPortPairs() {
	for i, group := range p.policy.SecurityGroups {
		for j, rule := range group.Rules {
			ports, sourcePorts := len(rule.Ports), len(rule.SourcePorts)
			if int64(ports)*int64(sourcePorts) > maxPortPairs {
				p.failAt([]any{"security_groups", i, "rules", j}, fmt.Sprintf(
					"group %.255q: %d ports times %d source_ports is more than the limit of %d flows; use ranges",
					group.Name, ports, sourcePorts, maxPortPairs))
			}
		}
	}
}

func (p *parser) failAt(path []any, message string) {
	at := p.locate(path)
	p.file = at.file
	p.failf(at.node, "%s", message)
}

// locate finds the place of a [policy.Problem].
func (p *parser) locate(path []any) place {
	section, _ := path[0].(string)
	position, _ := path[1].(int)
	item := p.places[section][position]
	return place{item.file, p.descend(item.node, path[2:]...)}
}

// descend follows a path as far as it exists.
func (p *parser) descend(node *yaml.Node, path ...any) *yaml.Node {
	for _, step := range path {
		child := p.child(yamltree.Resolve(node), step)
		if child == nil {
			break
		}
		node = child
	}
	return node
}

// child returns a list's item by its position, a mapping's value by its key, or nil.
func (p *parser) child(node *yaml.Node, step any) *yaml.Node {
	if position, ok := step.(int); ok && node.Kind == yaml.SequenceNode {
		return node.Content[position]
	}
	if node.Kind != yaml.MappingNode {
		return nil
	}
	if p.entries[node] == nil {
		p.entries[node] = yamltree.Pairs(node)
	}
	for _, pair := range p.entries[node] {
		if strings.ToLower(pair.Name) == step {
			return pair.Value
		}
	}
	return nil
}

func section[T any](p *parser, list *[]T, key string, node *yaml.Node, decode func(*yaml.Node) T) {
	if *list == nil {
		*list = []T{} // "ports: []" says something that a missing key does not.
	}
	for _, item := range p.items(node, key) {
		if p.gaveUp() {
			return
		}
		*list = append(*list, decode(item))
		p.places[key] = append(p.places[key], place{p.file, item})
	}
}

func (p *parser) document(root *yaml.Node) {
	before, keys, versioned := len(p.faults), 0, false
	p.lacksPorts[p.file] = true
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
			delete(p.lacksPorts, p.file)
			section(p, &p.policy.Ports, key, value, p.port)
		case "permitted_ethertypes":
			section(p, &p.policy.PermittedEthertypes, key, value, func(item *yaml.Node) uint16 {
				return scalar(&p.decoder, item, key, policy.ParseEthertype)
			})
		case "conntrack_limit":
			setting(p, &p.policy.ConntrackLimit, key, value, uint32(p.number(value, key, 32)))
		case "flood":
			setting(p, &p.policy.PassFloods, key, value, p.keyword(value, key, "filter", "pass") == "pass")
		}
	})
	if !versioned && p.descend(root, "version") == root {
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
	if len(d.faults) > before { // The policy is refused already. Spare the user errors that only follow.
		pair.Prefix = policy.HostPrefix(netip.IPv4Unspecified())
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
