package openstack

import (
	"encoding/json"
	"errors"
	"maps"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/firewall/policyfile/yamltree"
)

const maxImportFaults = 100

// Importer gathers a policy from saved replies of the API, and from the JSON or YAML of
// "openstack security group show", "port show" and "address group show". The zero value is ready.
type Importer struct {
	file   string
	faults []error
	budget yamltree.Budget

	groups        map[value]neutronGroup
	rules         map[value][]neutronRule
	ports         map[value]neutronPort
	addressGroups map[value]neutronAddressGroup
}

// Add reads one file. [Importer.Policy] reports its faults.
func (im *Importer) Add(name string, data []byte) {
	if im.groups == nil {
		im.groups = map[value]neutronGroup{}
		im.rules = map[value][]neutronRule{}
		im.ports = map[value]neutronPort{}
		im.addressGroups = map[value]neutronAddressGroup{}
	}
	if im.gaveUp() {
		return
	}
	im.file = name
	documents, err := im.budget.Parse(name, data)
	if err != nil {
		im.faults = append(im.faults, err)
	}
	for _, document := range documents {
		if im.gaveUp() {
			return
		}
		im.read(document)
	}
}

// Policy returns a valid policy, or every fault as "FILE:LINE:COLUMN: what is wrong".
func (im *Importer) Policy() (*policy.Policy, error) {
	if len(im.faults) > 0 {
		return nil, errors.Join(im.faults...)
	}
	b := &builder{Policy: policy.Policy{Settings: policy.Settings{PassFloods: true}}}
	for id, rules := range im.rules {
		group := im.groups[id]
		group.ID = id
		group.Rules = append(group.Rules, rules...)
		im.groups[id] = group
	}
	for _, id := range slices.Sorted(maps.Keys(im.groups)) {
		group := im.groups[id]
		group.Rules = sortByID(group.Rules, func(r neutronRule) value { return r.ID })
		b.addGroup(group, nil)
	}
	for _, id := range slices.Sorted(maps.Keys(im.addressGroups)) {
		b.addAddressGroup(im.addressGroups[id])
	}
	for _, id := range slices.Sorted(maps.Keys(im.ports)) {
		port := im.ports[id]
		b.addPort(&port)
	}
	p := b.finish()
	return p, p.Validate()
}

// gaveUp reports whether the input is refused, and reading on would only waste time and memory.
func (im *Importer) gaveUp() bool { return len(im.faults) >= maxImportFaults || im.budget.Spent() }

func (im *Importer) failf(node *yaml.Node, format string, args ...any) {
	if !im.gaveUp() {
		im.faults = append(im.faults, yamltree.At(im.file, node, format, args...))
	}
}

var (
	wrappers = []string{"security_group", "security_groups", "security_group_rule", "security_group_rules", "port", "ports", "address_group", "address_groups"}
	// apiNames are the API's for what the command line calls otherwise.
	apiNames = map[string]string{
		"rules": "security_group_rules", "security_group_ids": "security_groups", "ether_type": "ethertype",
		"is_port_security_enabled": "port_security_enabled", "is_admin_state_up": "admin_state_up",
	}
	// A slip in one of these keys would leave out a limit, and so widen a rule.
	narrowingKeys = []string{"protocol", "ethertype", "port_range_min", "port_range_max", "remote_ip_prefix", "remote_group_id", "remote_address_group_id"}
	// Neutron keeps adding keys, so others are ignored unless they look like a limit.
	narrows = regexp.MustCompile(`^(remote|port|proto|icmp|ether|cidr|(dst|src)_)`)
)

func (im *Importer) fields(node *yaml.Node) map[string]*yaml.Node {
	fields := map[string]*yaml.Node{}
	if yamltree.Resolve(node).Kind != yaml.MappingNode {
		return fields
	}
	for _, pair := range yamltree.Pairs(node) {
		key := strings.ToLower(pair.Name)
		if renamed := apiNames[key]; renamed != "" {
			key = renamed
		}
		if fields[key] != nil {
			im.failf(pair.Key, "%.64s is given twice; put each resource in a file of its own, or after \"---\"", pair.Name)
		}
		fields[key] = pair.Value
	}
	return fields
}

func (im *Importer) read(node *yaml.Node) {
	if list := yamltree.Resolve(node); list.Kind == yaml.SequenceNode {
		for i, before := 0, len(im.faults); i < len(list.Content) && len(im.faults) == before; i++ {
			im.read(list.Content[i])
		}
		return
	}
	fields := im.fields(node)
	switch {
	case fields["ip protocol"] != nil || fields["port range"] != nil || strings.Contains(node.Value, "IP Protocol"):
		im.failf(node, `this is "security group rule list", which prints ICMP type 0 like any type; import "openstack security group show -f json" instead`)
	case fields["id"] == nil && im.unwrap(fields):
	case fields["id"] != nil && fields["mac_address"] != nil:
		im.readPort(node, fields)
	case fields["id"] != nil && fields["security_group_rules"] != nil:
		im.readGroup(node, fields)
	case fields["id"] != nil && fields["addresses"] != nil:
		var group neutronAddressGroup
		im.decode(node, fields, &group, func(b *builder) { b.addAddressGroup(group) })
		im.addressGroups[group.ID] = group
	case fields["security_group_id"] != nil && fields["direction"] != nil:
		rule := im.readRule(node)
		im.rules[rule.Group] = append(im.rules[rule.Group], rule)
	default:
		im.failf(node, `this is not a whole security group, port or address group; import the output of "openstack ... show -f json"`)
	}
}

func (im *Importer) unwrap(fields map[string]*yaml.Node) (found bool) {
	for _, key := range wrappers {
		if fields[key] != nil {
			im.read(fields[key])
			found = true
		}
	}
	return found
}

func (im *Importer) readPort(node *yaml.Node, fields map[string]*yaml.Node) {
	var port neutronPort
	im.checkBooleans(fields, "port_security_enabled", "admin_state_up")
	im.decode(node, fields, &port, func(b *builder) { b.addPort(&port) })
	im.ports[port.ID] = port
}

func (im *Importer) readGroup(node *yaml.Node, fields map[string]*yaml.Node) {
	rules := yamltree.Resolve(fields["security_group_rules"])
	delete(fields, "security_group_rules")
	var group neutronGroup
	im.checkBooleans(fields, "stateful")
	im.decode(node, fields, &group, func(*builder) {})
	if rules.Kind != yaml.SequenceNode {
		im.failf(rules, "the rules are not a list; use a newer openstack client, or the API's reply")
		return
	}
	for _, rule := range rules.Content {
		if im.gaveUp() {
			return
		}
		group.Rules = append(group.Rules, im.readRule(rule))
	}
	im.groups[group.ID] = group
}

func (im *Importer) readRule(node *yaml.Node) (rule neutronRule) {
	fields := im.fields(node)
	for _, key := range slices.Sorted(maps.Keys(fields)) {
		if nearest := yamltree.Nearest(key, narrowingKeys); nearest != "" && fields[nearest] == nil && !slices.Contains(narrowingKeys, key) {
			im.failf(fields[key], "unknown key %.64q in a rule; did you mean %q?", key, nearest)
		} else if narrows.MatchString(key) && !slices.Contains(narrowingKeys, key) && !yamltree.IsNull(fields[key]) {
			im.failf(fields[key], "unknown key %.64q in a rule; Neutron's are %s", key, strings.Join(narrowingKeys, ", "))
		}
	}
	im.decode(node, fields, &rule, func(b *builder) {
		if _, err := convertRule(&rule); err != nil {
			b.malformedf("%v", err)
		}
	})
	return rule
}

func (im *Importer) checkBooleans(fields map[string]*yaml.Node, keys ...string) {
	for _, key := range keys {
		if fields[key] == nil || yamltree.IsNull(fields[key]) {
			continue
		}
		switch text := strings.ToLower(strings.TrimSpace(yamltree.Resolve(fields[key]).Value)); text {
		case "true", "yes", "on", "up":
		case "false", "no", "off", "down":
			fields[key] = &yaml.Node{Kind: yaml.ScalarNode, Value: "false"}
		default:
			im.failf(fields[key], "%s must be true or false, not %.32q", key, text)
		}
	}
}

// decode fills a resource, and reports what try finds malformed in it.
func (im *Importer) decode(node *yaml.Node, fields map[string]*yaml.Node, resource any, try func(*builder)) {
	object := map[string]any{}
	for key, field := range fields {
		object[key] = plain(field)
	}
	data, err := json.Marshal(object)
	if err == nil {
		err = json.Unmarshal(data, resource)
	}
	if mismatch := new(json.UnmarshalTypeError); errors.As(err, &mismatch) {
		im.failf(node, "%s holds a %s, where Neutron has a list or an object", mismatch.Field, mismatch.Value)
	} else if err != nil {
		im.failf(node, "%v", err)
	} else if id, given := object["id"]; given && (id == nil || id == "") {
		im.failf(node, "id is empty")
	}
	var trial builder
	try(&trial)
	for _, fault := range trial.malformed {
		im.failf(node, "%s", fault)
	}
}

// plain turns a node into what JSON holds, with every scalar as the text that was typed.
func plain(node *yaml.Node) any {
	switch node = yamltree.Resolve(node); {
	case yamltree.IsNull(node):
		return nil
	case node.Kind == yaml.SequenceNode:
		items := make([]any, len(node.Content))
		for i, item := range node.Content {
			items[i] = plain(item)
		}
		return items
	case node.Kind == yaml.MappingNode:
		object := map[string]any{}
		for _, pair := range yamltree.Pairs(node) {
			object[pair.Name] = plain(pair.Value)
		}
		return object
	}
	return strings.TrimSpace(node.Value)
}
