package yamltree

import (
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
	"go.yaml.in/yaml/v4"
)

// Resolve follows an alias.
func Resolve(node *yaml.Node) *yaml.Node {
	if node.Kind == yaml.AliasNode {
		return node.Alias
	}
	return node
}

// IsNull reports whether the node is null, ~ or nothing at all.
func IsNull(node *yaml.Node) bool {
	node = Resolve(node)
	return node.Kind == yaml.ScalarNode && node.ShortTag() == "!!null"
}

// Pair is an entry of a mapping. Name is its key, trimmed.
type Pair struct {
	Name       string
	Key, Value *yaml.Node
}

// Pairs returns a mapping's entries, with those that "<<" merges in and that it does not override.
// A key that the mapping itself repeats is returned each time.
func Pairs(mapping *yaml.Node) []Pair {
	content := Resolve(mapping).Content
	pairs := make([]Pair, 0, len(content)/2)
	var merged []*yaml.Node
	for entry := range slices.Chunk(content, 2) {
		key := Resolve(entry[0])
		value := Resolve(entry[1])
		sources := []*yaml.Node{value}
		if value.Kind == yaml.SequenceNode {
			sources = value.Content
		}
		if key.Value == "<<" && key.ShortTag() == "!!merge" && !slices.ContainsFunc(sources, isNotMapping) {
			merged = append(merged, sources...)
		} else {
			pairs = append(pairs, Pair{strings.TrimSpace(key.Value), entry[0], entry[1]})
		}
	}
	if len(merged) == 0 {
		return pairs
	}
	taken := map[string]bool{}
	for _, pair := range pairs {
		taken[pair.Name] = true
	}
	for _, source := range merged {
		for _, pair := range Pairs(source) {
			if !taken[pair.Name] {
				pairs = append(pairs, pair)
				taken[pair.Name] = true
			}
		}
	}
	return pairs
}

func isNotMapping(node *yaml.Node) bool { return Resolve(node).Kind != yaml.MappingNode }

// Nearest returns the known word that word is likely a slip for, or "".
func Nearest(word string, known []string) string {
	nearest := ""
	least := min(len(word)/3, 2) + 1
	for _, candidate := range known {
		if len(word) > 2*len(candidate) {
			continue
		}
		distance := levenshtein.ComputeDistance(word, candidate)
		if distance == 2 && len(word) == len(candidate) {
			distance = 1 // Most likely two letters swapped.
		}
		if distance < least {
			nearest = candidate
			least = distance
		}
	}
	return nearest
}
