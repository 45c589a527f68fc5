package policyfile

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v4"

	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/firewall/policyfile/yamltree"
)

// These are the kinds of value that keys.go gives to its keys.

// scalar is a single value that a function parses. It is written as its type encodes in JSON.
func scalar[V any](parse func(string) (V, error), s schema) value[V] {
	return value[V]{
		read: func(p *parser, node *yaml.Node, key string) (parsed V) {
			if text := p.text(node, key); text != "" {
				var err error
				if parsed, err = parse(text); err != nil {
					p.failf(node, "%s: %v", key, err)
				}
			}
			return parsed
		},
		write:  func(v V) any { return v },
		schema: s,
	}
}

func (v value[V]) writtenAs(write func(V) any) value[V] {
	v.write = write
	return v
}

// checkedBy adds a look at what has been read without a fault.
func (v value[V]) checkedBy(check func(p *parser, node *yaml.Node, key string, read V)) value[V] {
	read := v.read
	v.read = func(p *parser, node *yaml.Node, key string) V {
		faults := len(p.faults)
		result := read(p, node, key)
		if len(p.faults) == faults {
			check(p, node, key, result)
		}
		return result
	}
	return v
}

// converted is a value that a file spells as a W, and the model holds as a V.
func converted[W, V any](v value[W], fromFile func(W) V, toFile func(V) W) value[V] {
	return value[V]{
		read:   func(p *parser, node *yaml.Node, key string) V { return fromFile(v.read(p, node, key)) },
		write:  func(held V) any { return v.write(toFile(held)) },
		schema: v.schema,
	}
}

// listOf also takes a single value, for a list of one.
func listOf[V any](item value[V]) value[[]V] {
	return value[[]V]{
		read: func(p *parser, node *yaml.Node, key string) []V {
			nodes := p.items(node, key)
			items := make([]V, 0, min(len(nodes), maxFaults)) // A longer list may be junk, which is never read to its end.
			for _, itemNode := range nodes {
				if p.gaveUp() {
					break
				}
				items = append(items, item.read(p, itemNode, key))
			}
			return items
		},
		write: func(items []V) any {
			written := make([]any, len(items))
			for i := range items {
				written[i] = item.write(items[i])
			}
			return written
		},
		schema: arrayOf(item.schema),
	}
}

// oneOrMore is a list that narrows a rule, and so must not be empty. It is written without brackets if it has only one.
func oneOrMore[V any](item value[V]) value[[]V] {
	list := listOf(item)
	return value[[]V]{
		read: func(p *parser, node *yaml.Node, key string) []V {
			items := list.read(p, node, key)
			if len(items) == 0 {
				p.failf(node, "%s is empty; to match any, remove the key", key)
			}
			return items
		},
		write: func(items []V) any {
			if len(items) == 1 {
				return item.write(items[0])
			}
			return list.write(items)
		},
		schema: anyOf(item.schema, schema{"type": "array", "items": item.schema, "minItems": 1}),
	}
}

// keyword is one of some words, in any letter case.
func keyword[V ~string](words ...V) value[V] {
	known := make([]string, len(words))
	for i, word := range words {
		known[i] = string(word)
	}
	return scalar(func(text string) (V, error) {
		for _, word := range known {
			if strings.EqualFold(text, word) {
				return V(word), nil
			}
		}
		return "", fmt.Errorf("unknown value %.64q; %s", text, hint(strings.ToLower(text), known))
	}, schema{"enum": known})
}

// choice is a flag that is spelled as one of two words.
func choice(off, on string) value[bool] {
	return converted(keyword(off, on), func(word string) bool { return word == on }, func(bool) string { return on })
}

func number[V uint8 | uint16 | uint32]() value[V] {
	return scalar(parseNumber[V], between(0, uint64(^V(0))))
}

func parseNumber[V uint8 | uint16 | uint32](text string) (V, error) {
	parsed, err := strconv.ParseUint(strings.TrimSpace(text), 10, 64)
	if most := uint64(^V(0)); err != nil || parsed > most {
		return 0, fmt.Errorf("%.64q is not a whole number from 0 to %d", text, most)
	}
	return V(parsed), nil
}

func parsePriority(text string) (int32, error) {
	parsed, err := strconv.ParseInt(text, 10, 32)
	if err != nil {
		return 0, fmt.Errorf("%.64q is not a whole number from %d to %d", text, math.MinInt32, math.MaxInt32)
	}
	return int32(parsed), nil
}

func parseBoolean(text string) (bool, error) {
	switch strings.ToLower(text) {
	case "true", "yes", "on":
		return true, nil
	case "false", "no", "off":
		return false, nil
	}
	return true, fmt.Errorf("%.64q is neither true nor false", text)
}

func not(b bool) bool { return !b }

var (
	line = scalar(func(text string) (string, error) { return text, nil }, schema{"type": "string", "minLength": 1})

	boolean = scalar(parseBoolean, schema{"type": "boolean", "default": false})
	// negated is for a key that is true when left out.
	negated = converted(scalar(parseBoolean, schema{"type": "boolean", "default": true}), not, not)
	octet   = converted(number[uint8](), policy.Exactly, func(o policy.Octet) uint8 { return o.Value })

	priority = scalar(parsePriority, schema{"type": "integer", "minimum": math.MinInt32, "maximum": math.MaxInt32, "default": 0})

	action = converted(keyword("allow", "drop", "reject"),
		func(word string) policy.Action { return policy.Action(strings.TrimPrefix(word, "allow")) }, policy.Action.String)
	learning = converted(listOf(keyword("dhcp", "ipv6")), func(words []string) policy.Learn {
		return policy.Learn{DHCP: slices.Contains(words, "dhcp"), IPv6: slices.Contains(words, "ipv6")}
	}, policy.Learn.Words)
	serving = converted(listOf(keyword("dhcp", "router_advertisements", "dns")), func(words []string) policy.Serves {
		return policy.Serves{
			DHCP: slices.Contains(words, "dhcp"), RouterAdvertisements: slices.Contains(words, "router_advertisements"), DNS: slices.Contains(words, "dns"),
		}
	}, policy.Serves.Words)

	expiry = scalar(policy.ParseTime, schema{"type": "string", "format": "date-time"}).checkedBy(warnIfPast)
)

func warnIfPast(p *parser, node *yaml.Node, _ string, end time.Time) {
	if !end.After(time.Now()) {
		p.warnf(node, "the rule expired at %s, and has no effect", end.Format(time.RFC3339))
	}
}

var externalIDs = value[map[string]string]{
	read: func(p *parser, node *yaml.Node, key string) map[string]string {
		if yamltree.Resolve(node).Kind != yaml.MappingNode || len(yamltree.Pairs(node)) == 0 {
			p.failf(node, "%s must be a mapping with at least one key, such as {iface-id: UUID}", key)
			return nil
		}
		ids := map[string]string{}
		for _, pair := range yamltree.Pairs(node) {
			if _, repeated := ids[pair.Name]; repeated {
				p.failf(pair.Key, "%.64s is given twice", pair.Name)
			}
			ids[p.text(pair.Key, "a key of "+key)] = p.text(pair.Value, key)
		}
		return ids
	},
	write:  func(ids map[string]string) any { return ids },
	schema: schema{"type": "object", "minProperties": 1, "additionalProperties": line.schema},
}
