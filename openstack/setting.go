package openstack

import (
	"fmt"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/ovsfw/ovsfw/firewall/policyfile/yamltree"
)

// A setting is a value in a file or a variable. The zero value is one that is not set.
type setting struct {
	// file is empty for a variable.
	file, key string
	node      *yaml.Node
}

// errorf gives the setting's place and key. It never cites the value, which may be a password.
func (s setting) errorf(format string, args ...any) error {
	if s.file == "" {
		return fmt.Errorf("%s %s", s.key, fmt.Sprintf(format, args...))
	}
	return yamltree.At(s.file, s.node, "%s %s", s.key, fmt.Sprintf(format, args...))
}

func (s setting) isSet() bool {
	return s.node != nil && !yamltree.IsNull(s.node) && (s.node.Kind != yaml.ScalarNode || s.node.Value != "")
}

// entries returns those of a mapping. Of a repeated key, the last counts.
func (s setting) entries() ([]setting, error) {
	if !s.isSet() {
		return nil, nil
	}
	if s.node.Kind != yaml.MappingNode {
		return nil, s.errorf("must be a mapping")
	}
	var entries []setting
	for _, pair := range yamltree.Pairs(s.node) {
		entries = append(entries, setting{s.file, pair.Name, yamltree.Resolve(pair.Value)})
	}
	return entries, nil
}

// find follows keys down through mappings.
func (s setting) find(keys ...string) (setting, error) {
	for _, key := range keys {
		entries, err := s.entries()
		if err != nil {
			return setting{}, err
		}
		s = setting{}
		for _, entry := range entries {
			if entry.key == key {
				s = entry
			}
		}
	}
	return s, nil
}

// items returns those of a list.
func (s setting) items() []setting {
	var items []setting
	for _, node := range s.node.Content {
		items = append(items, setting{s.file, s.key, yamltree.Resolve(node)})
	}
	return items
}

// The client reads YAML 1.1, in which these are no text unless they have quotes.
var (
	yamlTrue   = regexp.MustCompile(`^(true|True|TRUE|yes|Yes|YES|on|On|ON)$`)
	yamlFalse  = regexp.MustCompile(`^(false|False|FALSE|no|No|NO|off|Off|OFF)$`)
	yamlNumber = regexp.MustCompile(`^[-+]?(0b[01_]+|0x[\da-fA-F_]+|0[0-7_]*|[1-9][\d_]*(:[0-5]?\d)*|` +
		`(\d[\d_]*(:[0-5]?\d)*\.[\d_]*|\.\d[\d_]*)([eE][-+]\d+)?|\.(inf|Inf|INF|nan|NaN|NAN))$`)
	// The client turns a number back into text. These come out as they were typed; 0123 and 1.50 do not.
	stableNumber = regexp.MustCompile(`^(0|-?[1-9]\d*|-?[1-9]\d{0,7}\.(0|\d{0,6}[1-9]))$`)
)

func (s setting) isPlain() bool {
	return s.isSet() && s.node.Kind == yaml.ScalarNode && s.node.Style == 0
}

func (s setting) isTrue() bool  { return s.isPlain() && yamlTrue.MatchString(s.node.Value) }
func (s setting) isFalse() bool { return s.isPlain() && yamlFalse.MatchString(s.node.Value) }

// saysTrue is for the keys at which the client also takes the word in quotes.
func (s setting) saysTrue() bool {
	return s.isTrue() || s.isSet() && strings.EqualFold(s.node.Value, "true")
}

// text refuses a value that the client would send otherwise than it was typed.
func (s setting) text() (string, error) {
	if !s.isSet() {
		return "", nil
	}
	text := s.node.Value
	isRespelled := s.isPlain() && yamlNumber.MatchString(text) && !stableNumber.MatchString(text)
	hasOtherTag := s.node.Style&yaml.TaggedStyle != 0 && s.node.ShortTag() != "!!str"
	switch {
	case s.node.Kind != yaml.ScalarNode:
		return "", s.errorf("must be one value, not a list or a mapping")
	case isRespelled || hasOtherTag || s.isTrue() || s.isFalse():
		return "", s.errorf("is not text to YAML, so the openstack client would change it; put it in quotes")
	}
	return text, nil
}
