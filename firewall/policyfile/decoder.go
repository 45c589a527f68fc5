package policyfile

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/ovsfw/ovsfw/firewall/policy"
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
func (d *decoder) err() error {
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
	return &Error{lines}
}

// otherNames are what Neutron's API, and habit, call our keys.
var otherNames = map[string]string{
	"port": "ports", "port_range_min": "ports", "port_range_max": "ports", "port_range": "ports", "dst_port": "ports",
	"remote_ip": "remote_ip_prefix", "cidr": "remote_ip_prefix", "remote_group_id": "remote_group", "proto": "protocol",
	"remote_address_group_id": "remote_address_group", "mac": "mac_address", "ip": "ip_address", "groups": "security_groups",
	"security_group_rules": "rules", "port_security": "port_security_enabled", "ips": "fixed_ips", "deny": "drop", "accept": "allow",
	"exclude": "except", "until": "expires", "dhcpv6": "ipv6", "slaac": "ipv6", "ra": "router_advertisements",
}

// fields calls use for each entry of a mapping that has one of the keys and a value.
func (d *decoder) fields(node *yaml.Node, what string, keys []string, use func(key string, value *yaml.Node)) {
	if yamltree.Resolve(node).Kind != yaml.MappingNode {
		d.failf(node, "%s must be a mapping with keys such as %s", what, strings.Join(keys[:2], " and "))
		return
	}
	var seen uint32
	for _, pair := range yamltree.Pairs(node) {
		key := strings.ToLower(pair.Name)
		position, value := slices.Index(keys, key), yamltree.Resolve(pair.Value)
		switch {
		case d.gaveUp():
			return
		case position < 0 && len(d.faults) >= maxHints:
			d.failf(pair.Key, "unknown key %.64q in %s", pair.Name, what)
			continue
		case position < 0:
			d.failf(pair.Key, "unknown key %.64q in %s; %s", pair.Name, what, hint(key, keys))
			continue
		case seen&(1<<position) != 0:
			d.failf(pair.Key, "%s is given twice", key)
		case yamltree.IsNull(value) || value.Kind == yaml.ScalarNode && strings.TrimSpace(value.Value) == "":
			d.failf(pair.Value, "%s has no value; give it one, or remove the key", key)
		default:
			use(key, pair.Value)
		}
		seen |= 1 << position
	}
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

// scalar parses a value with one of the policy package's parsers.
func scalar[T any](d *decoder, node *yaml.Node, key string, parse func(string) (T, error)) (value T) {
	if text := d.text(node, key); text != "" {
		var err error
		value, err = parse(text)
		if err != nil {
			d.failf(node, "%s: %v", key, err)
		}
	}
	return value
}

func each[T any](d *decoder, node *yaml.Node, key string, decode func(*yaml.Node) T) []T {
	items := d.items(node, key)
	values := make([]T, 0, min(len(items), maxFaults)) // A longer list may be junk, which is never read to its end.
	for _, item := range items {
		if d.gaveUp() {
			break
		}
		values = append(values, decode(item))
	}
	return values
}

func scalars[T any](d *decoder, node *yaml.Node, key string, parse func(string) (T, error)) []T {
	return each(d, node, key, func(item *yaml.Node) T { return scalar(d, item, key, parse) })
}

func (d *decoder) keyword(node *yaml.Node, key string, words ...string) string {
	return scalar(d, node, key, func(text string) (string, error) {
		for _, word := range words {
			if strings.EqualFold(text, word) {
				return word, nil
			}
		}
		return "", fmt.Errorf("unknown value %.64q; %s", text, hint(strings.ToLower(text), words))
	})
}

// keywords returns which of the words a list has.
func (d *decoder) keywords(node *yaml.Node, key string, words ...string) map[string]bool {
	given := map[string]bool{}
	for _, item := range d.items(node, key) {
		given[d.keyword(item, key, words...)] = true
	}
	return given
}

func (d *decoder) names(node *yaml.Node, key string) []string {
	return each(d, node, key, func(item *yaml.Node) string { return d.text(item, key) })
}

func (d *decoder) prefix(node *yaml.Node, key string) netip.Prefix {
	return scalar(d, node, key, func(text string) (netip.Prefix, error) {
		if doubt := lengthDoubt(text); doubt != "" {
			d.warnf(node, "%s: %s", key, doubt)
		}
		return policy.ParsePrefix(text)
	})
}

// lengthDoubt finds a host's address with a length that has likely lost a digit, as /2 for /32 or /24.
// An interface's address with its network's length, such as 10.1.2.3/24, is common and means what it says.
func lengthDoubt(text string) string {
	prefix, err := netip.ParsePrefix(text)
	largestNetwork := 16
	if prefix.Addr().Is4() {
		largestNetwork = 8
	}
	if err != nil || prefix == prefix.Masked() || prefix.Bits() >= largestNetwork {
		return ""
	}
	return fmt.Sprintf("%s means all of %s; write that if you mean it, or else mend the length", prefix, prefix.Masked())
}

func (d *decoder) prefixes(node *yaml.Node, key string) []netip.Prefix {
	return each(d, node, key, func(item *yaml.Node) netip.Prefix { return d.prefix(item, key) })
}

func (d *decoder) boolean(node *yaml.Node, key string) bool {
	return scalar(d, node, key, func(text string) (bool, error) {
		switch strings.ToLower(text) {
		case "true", "yes", "on":
			return true, nil
		case "false", "no", "off":
			return false, nil
		}
		return true, fmt.Errorf("%.64q is neither true nor false", text)
	})
}

func (d *decoder) number(node *yaml.Node, key string, bits int) uint64 {
	return scalar(d, node, key, func(text string) (uint64, error) { return parseNumber(text, bits) })
}

func parseNumber(text string, bits int) (uint64, error) {
	value, err := strconv.ParseUint(strings.TrimSpace(text), 10, bits)
	if err != nil {
		return 0, fmt.Errorf("%.64q is not a whole number from 0 to %d", text, uint64(1)<<bits-1)
	}
	return value, nil
}
