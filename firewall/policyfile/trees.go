package policyfile

import (
	"bytes"
	"net/netip"

	"go.yaml.in/yaml/v4"

	"github.com/ovsfw/ovsfw/firewall/policyfile/yamltree"
)

// A tree is one file of a directory, as far as it can be read without the others. It is kept until the file changes,
// so that an edit costs little more than the file that has it.
type tree struct {
	data      []byte
	documents []*yaml.Node
	cost      yamltree.Budget
	// prefixes has the address groups' lists that have been read without a fault or a warning.
	prefixes map[*yaml.Node][]netip.Prefix
}

// parseTree takes the file's earlier tree, or nil.
func parseTree(f file, earlier *tree, budget *yamltree.Budget) (*tree, *yamltree.Error) {
	if earlier != nil && bytes.Equal(earlier.data, f.data) && !budget.Plus(earlier.cost).Spent() {
		*budget = budget.Plus(earlier.cost)
		return earlier, nil
	}
	before := *budget
	documents, fault := budget.Parse(f.name, f.data)
	if fault != nil {
		return nil, fault
	}
	return &tree{f.data, documents, budget.Minus(before), map[*yaml.Node][]netip.Prefix{}}, nil
}

// keptWithItsTree is for a list of prefixes that can be long.
func keptWithItsTree(list value[[]netip.Prefix]) value[[]netip.Prefix] {
	read := list.read
	list.read = func(p *parser, node *yaml.Node, key string) []netip.Prefix {
		kept := p.trees[p.file].prefixes
		if kept[node] != nil {
			return kept[node]
		}
		remarks := len(p.faults) + len(p.warnings)
		prefixes := read(p, node, key)
		if len(p.faults)+len(p.warnings) == remarks && remarks < maxFaults { // Past that, they are no longer noted.
			kept[node] = prefixes
		}
		return prefixes
	}
	return list
}
