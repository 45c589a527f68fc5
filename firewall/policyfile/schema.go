package policyfile

import (
	"encoding/json"
	"maps"
)

// A schema is a piece of JSON Schema.
type schema map[string]any

// Schema returns the JSON Schema of a policy file. It is for editors: [Load] checks more, and
// also accepts keywords in any letter case.
func Schema() string {
	whole := policyKeys.schema()
	whole["$schema"] = "https://json-schema.org/draft/2020-12/schema"
	whole["title"] = "ovsfw policy file"
	encoded, _ := json.MarshalIndent(whole, "", "  ") // It holds only strings, numbers, lists and maps.
	return string(encoded) + "\n"
}

func (o object[T]) schema() schema {
	var properties mapping
	var required []string
	needs := map[string][]string{}
	for _, k := range o.keys {
		properties = append(properties, entry{k.name, k.schema})
		if k.isRequired {
			required = append(required, k.name)
		}
		if len(k.needs) > 0 {
			needs[k.name] = k.needs
		}
	}
	s := schema{"type": "object", "additionalProperties": false, "properties": properties}
	if len(required) > 0 {
		s["required"] = required
	}
	if len(needs) > 0 {
		s["dependentRequired"] = needs
	}
	return s
}

func (s schema) described(about string) schema {
	if about == "" {
		return s
	}
	described := maps.Clone(s)
	described["description"] = about
	return described
}

func anyOf(choices ...schema) schema { return schema{"anyOf": choices} }
func arrayOf(item schema) schema     { return schema{"type": "array", "items": item} }
func matching(pattern string) schema { return schema{"type": "string", "pattern": pattern} }

func between(least, most uint64) schema {
	return schema{"type": "integer", "minimum": least, "maximum": most}
}
