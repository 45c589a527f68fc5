package policyfile

import (
	"bytes"
	"encoding/json"
	"errors"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/ovsfw/ovsfw/firewall/policy"
)

var errNoPolicy = errors.New("there is no policy")

// MarshalJSON writes a valid policy as a policy file in JSON, with names in place of IDs.
// A closed port becomes one with no groups. What the daemon adds is left out: the ports that come
// from unknown_ports, learned addresses, and blocks. A list is named by its file, if it has one.
func MarshalJSON(p *policy.Policy) ([]byte, error) {
	if p == nil {
		return nil, errNoPolicy
	}
	data, err := json.MarshalIndent(policyKeys.write(forFile(p)), "", "  ")
	return append(data, '\n'), err
}

// Marshal is [MarshalJSON] in YAML, with a rule to a line.
func Marshal(p *policy.Policy) ([]byte, error) {
	if p == nil {
		return nil, errNoPolicy
	}
	data, err := json.Marshal(policyKeys.write(forFile(p)))
	var root yaml.Node
	if err == nil {
		err = yaml.Unmarshal(data, &root)
	}
	if err != nil {
		return nil, err
	}
	restyle(&root, 0)
	if top := root.Content[0].Content; len(p.Tests) > 0 {
		for _, test := range top[len(top)-1].Content {
			test.Style = yaml.FlowStyle
		}
	}
	out, err := yaml.Dump(&root, yaml.WithIndent(2), yaml.WithCompactSeqIndent(false), yaml.WithLineWidth(-1))
	return bytes.TrimPrefix(out, []byte("---\n")), err
}

func restyle(node *yaml.Node, depth int) {
	const inlineFrom = 4 // The document, its root, a top-level list, an item, and then the item's values.
	node.Style = 0
	switch holdsMappings := slices.ContainsFunc(node.Content, func(n *yaml.Node) bool { return n.Kind == yaml.MappingNode }); {
	case node.Kind == yaml.ScalarNode && node.Tag == "!!str" && strings.ContainsAny(node.Value, ":\n"):
		node.Style = yaml.DoubleQuotedStyle // Older YAML readers take some MACs for numbers.
	case node.Kind != yaml.ScalarNode && depth >= inlineFrom && !holdsMappings && (len(node.Content) <= 8 || node.Kind == yaml.MappingNode):
		node.Style = yaml.FlowStyle
	}
	for _, child := range node.Content {
		restyle(child, depth+1)
	}
}
