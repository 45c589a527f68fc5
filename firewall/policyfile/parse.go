package policyfile

import (
	"fmt"
	"reflect"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/firewall/policyfile/yamltree"
)

const (
	formatVersion = 1
	// maxPortPairs bounds a rule's ports times its source_ports. Each pair costs a flow or more.
	maxPortPairs = 1_000_000
)

var (
	topKeys = []string{
		"version", "security_groups", "address_groups", "ports", "permitted_ethertypes", "conntrack_limit", "flood",
		"unknown_ports", "log_drops", "tests",
	}
	groupKeys        = []string{"name", "rules", "members", "stateful", "description"}
	addressGroupKeys = []string{"name", "addresses", "file", "except", "description"}
	templateKeys     = []string{"security_groups", "learn", "mode"}
	pairKeys         = []string{"ip_address", "mac_address"}
	ruleKeys         = []string{
		"direction", "protocol", "ethertype", "ports", "source_ports", "icmp_type", "icmp_code",
		"remote_ip_prefix", "remote_group", "remote_address_group", "description", "action", "log", "helper", "expires",
	}
	portKeys = []string{
		"name", "mac_address", "interface", "external_ids", "fixed_ips", "security_groups",
		"allowed_address_pairs", "port_security_enabled", "conntrack_limit", "description", "learn", "serves", "mode", "log_drops",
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
	lists   *lists
}

// parsed is a valid policy, with what it takes to tell whether a later one has lost a port.
type parsed struct {
	policy *policy.Policy
	// filtered has the file of each port that has port security.
	filtered   map[selector]string
	lacksPorts map[string]bool
}

func parse(files []file, known *lists) (*parsed, error) {
	known.begin()
	p := &parser{
		lists:      known,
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
	if len(p.faults) == 0 {
		p.runTests()
	}
	if err := p.err(); err != nil {
		return nil, known.explain(err)
	}
	known.forgetUnnamed()
	whole := p.policy // A copy, so that the syntax trees do not live as long as the policy.
	whole.Notices = p.warnings
	result := &parsed{policy: &whole, filtered: map[selector]string{}, lacksPorts: p.lacksPorts}
	for i := range whole.Ports {
		if port := &whole.Ports[i]; !port.Unfiltered {
			result.filtered[selectorOf(port)] = p.places["ports"][i].file
		}
	}
	if whole.UnknownPorts != nil {
		result.filtered[selector{unknownPorts: true}] = "" // Its file need have no "ports".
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
		switch {
		case p.gaveUp():
			return
		case problem.Warning:
			at := p.locate(problem.Path)
			p.file = at.file
			p.warnf(at.node, "%s", problem.Message)
		default:
			p.failAt(problem.Path, problem.Message)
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
		case "log_drops":
			setting(p, &p.policy.LogDrops, key, value, p.boolean(value, key))
		case "unknown_ports":
			setting(p, &p.policy.UnknownPorts, key, value, p.template(value))
			p.policy.OpensUnknownPorts = p.policy.UnknownPorts == nil
			p.places[key] = []place{{p.file, value}}
		case "tests":
			section(p, &p.policy.Tests, key, value, p.test)
		}
	})
	if !versioned && p.descend(root, "version") == root {
		p.failf(root, "the file must have \"version: %d\"", formatVersion)
	} else if keys == 1 && len(p.faults) == before {
		p.failf(root, "the file has a version and nothing else; to filter no port, add \"ports: []\"")
	}
}

func setting[T any](p *parser, current *T, key string, node *yaml.Node, value T) {
	if other := p.settings[key]; other != "" && !reflect.DeepEqual(*current, value) {
		p.failf(node, "%s has another value in %s", key, other)
	}
	*current, p.settings[key] = value, p.file
}

func (d *decoder) template(node *yaml.Node) *policy.Template {
	const key = "unknown_ports"
	if yamltree.Resolve(node).Kind == yaml.ScalarNode {
		if d.keyword(node, key, "open", "closed") == "open" {
			return nil
		}
		return &policy.Template{Closed: true}
	}
	template := &policy.Template{}
	d.fields(node, key, templateKeys, func(key string, value *yaml.Node) {
		switch key {
		case "security_groups":
			template.SecurityGroups = d.names(value, key)
		case "learn":
			template.Learn = d.learn(value, key)
		case "mode":
			template.Audit = d.audits(value, key)
		}
	})
	return template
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

func (p *parser) addressGroup(node *yaml.Node) (group policy.AddressGroup) {
	p.fields(node, "an address group", addressGroupKeys, func(key string, value *yaml.Node) {
		switch key {
		case "name":
			group.Name = p.text(value, key)
		case "description":
			group.Description = p.text(value, key)
		case "addresses":
			group.Addresses = p.prefixes(value, key)
		case "except":
			group.Except = p.prefixes(value, key)
		case "file":
			group.File, group.Listed = p.list(value)
		}
	})
	return group
}
