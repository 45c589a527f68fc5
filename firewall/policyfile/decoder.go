package policyfile

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/ovsfw/ovsfw/firewall/policyfile/yamltree"
)

const (
	// maxFaults bounds the list of errors for a file that is wrong throughout.
	maxFaults = 500
	// maxHints is how many of them may list the keys that are known.
	maxHints = 50
)

// A decoder reads values from a syntax tree, and collects the faults as it goes on.
type decoder struct {
	file     string
	faults   []*yamltree.Error
	warnings []string
}

// gaveUp reports whether there are so many faults that reading on would only waste time and memory.
func (d *decoder) gaveUp() bool { return len(d.faults) > maxFaults }

func (d *decoder) failf(node *yaml.Node, format string, args ...any) {
	if !d.gaveUp() {
		d.faults = append(d.faults, yamltree.At(d.file, node, format, args...))
	}
}

func (d *decoder) warnf(node *yaml.Node, format string, args ...any) {
	switch count := len(d.warnings); {
	case count < maxFaults:
		d.warnings = append(d.warnings, yamltree.At(d.file, node, format, args...).Error())
	case count == maxFaults:
		d.warnings = append(d.warnings, "there are more warnings than these")
	}
}

// err lists the faults in file order. A second fault at one place only follows from the first.
func (d *decoder) err() *Error {
	if len(d.faults) == 0 {
		return nil
	}
	compare := func(a, b *yamltree.Error) int {
		return cmp.Or(cmp.Compare(a.File, b.File), cmp.Compare(a.Line, b.Line), cmp.Compare(a.Column, b.Column))
	}
	truncated := d.gaveUp()
	slices.SortStableFunc(d.faults, compare)
	var lines []string
	for _, fault := range slices.CompactFunc(d.faults, func(a, b *yamltree.Error) bool { return compare(a, b) == 0 }) {
		lines = append(lines, fault.Error())
	}
	if truncated {
		lines = append(lines, "there are more errors than these")
	}
	return &Error{Faults: lines}
}

// otherNames are what Neutron's API, and habit, call our keys.
var otherNames = map[string]string{
	"port": "ports", "port_range_min": "ports", "port_range_max": "ports", "port_range": "ports", "dst_port": "ports",
	"remote_ip": "remote_ip_prefix", "cidr": "remote_ip_prefix", "remote_group_id": "remote_group", "proto": "protocol",
	"remote_address_group_id": "remote_address_group", "mac": "mac_address", "ip": "ip_address", "groups": "security_groups",
	"security_group_rules": "rules", "port_security": "port_security_enabled", "ips": "fixed_ips", "deny": "drop", "accept": "allow",
	"prio": "priority", "local_ip": "local_ip_prefix", "tag": "vlan", "vlan_id": "vlan", "domains": "names", "fqdn": "names",
	"exclude": "except", "until": "expires", "dhcpv6": "ipv6", "slaac": "ipv6", "ra": "router_advertisements",
}

func hint(word string, known []string) string {
	nearest := yamltree.Nearest(word, known)
	if slices.Contains(known, otherNames[word]) {
		nearest = otherNames[word]
	}
	if nearest != "" {
		return fmt.Sprintf("did you mean %q?", nearest)
	}
	return "use one of: " + strings.Join(known, ", ")
}

// items returns a list's items. A single value stands for a list of one.
func (d *decoder) items(node *yaml.Node, key string) []*yaml.Node {
	switch list := yamltree.Resolve(node); list.Kind {
	case yaml.SequenceNode:
		return list.Content
	case yaml.ScalarNode:
		return []*yaml.Node{node}
	default:
		d.failf(node, "%s must be a list; does each item start with a dash?", key)
		return nil
	}
}

// text returns a scalar without the spaces around it, or "" after a fault.
func (d *decoder) text(node *yaml.Node, key string) string {
	scalar := yamltree.Resolve(node)
	text := strings.TrimSpace(scalar.Value)
	switch {
	case scalar.Kind != yaml.ScalarNode:
		d.failf(node, "%s must be a single value, not a list or a mapping", key)
	case text == "" || yamltree.IsNull(scalar):
		d.failf(node, "%s has an empty value", key)
	default:
		return text
	}
	return ""
}
