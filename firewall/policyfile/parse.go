package policyfile

import (
	"fmt"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/firewall/policyfile/yamltree"
)

// maxCombinations bounds the product of the lengths of a rule's lists. Each combination costs a flow or more.
const maxCombinations = 1_000_000

type place struct {
	file string
	node *yaml.Node
}

// A parser gathers one policy from its files.
type parser struct {
	decoder
	policy policy.Policy
	// places has the origin of each setting, and of each item of the policy's top-level lists.
	places map[string][]place
	// lacksPorts has the files without a "ports" key.
	lacksPorts map[string]bool
	// entries keeps the mappings that descend has been through, as many problems can be in one.
	entries map[*yaml.Node][]yamltree.Pair
	lists   *lists
	trees   map[string]*tree
}

// parsed is a valid policy, with what it takes to tell whether a later one has lost a port.
type parsed struct {
	policy *policy.Policy
	// filtered has the file of each port that has port security.
	filtered   map[selector]string
	lacksPorts map[string]bool
}

// A memory is what one reading of a policy leaves to the next.
type memory struct {
	lists lists
	// trees has the policy's own files, by their names.
	trees map[string]*tree
}

// newMemory returns one whose lists fall back on the policy in force. The function, and its result, may be nil.
func newMemory(inForce func() *policy.Policy) *memory {
	return &memory{lists: lists{good: map[string]*list{}, inForce: inForce}}
}

func parse(files []file, known *memory) (*parsed, error) {
	known.lists.begin()
	p := &parser{
		lists:      &known.lists,
		trees:      map[string]*tree{},
		places:     map[string][]place{},
		lacksPorts: map[string]bool{},
		entries:    map[*yaml.Node][]yamltree.Pair{},
	}
	roots := p.readTrees(files, known.trees)
	known.trees = nil
	if len(files) > 1 { // A single file is seldom read again unchanged, and its tree is many times its size.
		known.trees = p.trees
	}
	for _, root := range roots {
		p.file = root.file
		p.document(root.node)
	}
	// With a part unread, every name from it would be reported as unknown.
	if len(roots) == len(files) && !p.gaveUp() {
		p.validate()
		p.limitCombinations()
	}
	if err := p.err(); err != nil {
		return nil, known.lists.explain(err)
	}
	p.runTests()
	p.warnOfListsThatCutVMsOff()
	p.warnOfHiddenRules()
	p.warnOfPortsWithoutAddress()
	p.warnOfUnreachableResolvers()
	if err := p.err(); err != nil {
		err.FailsItsTests = &p.policy
		return nil, known.lists.explain(err)
	}
	known.lists.forgetUnnamed()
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
func (p *parser) readTrees(files []file, earlier map[string]*tree) []place {
	var budget yamltree.Budget
	var roots []place
	for _, f := range files {
		p.file = f.name
		t, err := parseTree(f, earlier[f.name], &budget)
		switch {
		case err != nil:
			p.faults = append(p.faults, err)
		case len(t.documents) > 1:
			p.failf(t.documents[1], "a second YAML document starts here; a policy file holds one")
		default:
			p.trees[f.name] = t
			roots = append(roots, place{f.name, t.documents[0]})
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
			p.warnAt(problem.Path, "%s", problem.Message)
		default:
			p.failAt(problem.Path, problem.Message)
		}
	}
}

// limitCombinations is no part of the policy's own validation, which a stored policy must always pass.
func (p *parser) limitCombinations() {
	for i, group := range p.policy.SecurityGroups {
		for j := range group.Rules {
			if count, factors := combinations(&group.Rules[j]); count > maxCombinations {
				p.failAt([]any{"security_groups", i, "rules", j}, fmt.Sprintf(
					"group %.255q: %s is more than the limit of %d flows; use ranges, or an address group",
					group.Name, strings.Join(factors, " times "), maxCombinations))
			}
		}
	}
}

func combinations(r *policy.Rule) (count float64, factors []string) {
	count = 1
	for _, list := range []struct {
		what   string
		length int
	}{
		{"protocols", len(r.Protocols)}, {"ports", len(r.Ports)}, {"source_ports", len(r.SourcePorts)},
		{"remote prefixes", len(r.RemotePrefixes)}, {"local prefixes", len(r.LocalPrefixes)},
	} {
		if list.length > 1 {
			count *= float64(list.length)
			factors = append(factors, fmt.Sprint(list.length, " ", list.what))
		}
	}
	return count, factors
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

func (p *parser) document(root *yaml.Node) {
	faults := len(p.faults)
	policyKeys.readInto(p, root, &p.policy)
	has := func(key string) bool { return p.descend(root, key) != root }
	p.lacksPorts[p.file] = !has("ports")
	if !has("version") {
		p.failf(root, `the file must have "version: %d"`, formatVersion)
	} else if len(p.faults) == faults && len(yamltree.Pairs(root)) == 1 {
		p.failf(root, `the file has a version and nothing else; to filter no port, add "ports: []"`)
	}
}
