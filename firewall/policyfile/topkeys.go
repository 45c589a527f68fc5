package policyfile

import (
	"reflect"
	"strconv"

	"go.yaml.in/yaml/v4"

	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/firewall/policyfile/yamltree"
)

// The files of a directory make one policy. So a key at the top is either a section, to which each file
// adds, or a setting, on which they must agree.

const formatVersion = 1

func section[V any](name string, item value[V], about string, at func(*policy.Policy) *[]V) key[policy.Policy] {
	k := field(name, listOf(item), about, at)
	k.read = func(p *parser, node *yaml.Node, into *policy.Policy) {
		list := at(into)
		if *list == nil {
			*list = []V{} // "ports: []" says something that a missing key does not.
		}
		for _, itemNode := range p.items(node, name) {
			if p.gaveUp() {
				return
			}
			*list = append(*list, item.read(p, itemNode, name))
			p.places[name] = append(p.places[name], place{p.file, itemNode})
		}
	}
	return k
}

func setting[V any](name string, v value[V], about string, at func(*policy.Policy) *V) key[policy.Policy] {
	k := field(name, v, about, at)
	k.read = func(p *parser, node *yaml.Node, into *policy.Policy) {
		given := v.read(p, node, name)
		if earlier := p.places[name]; len(earlier) > 0 && !reflect.DeepEqual(*at(into), given) {
			p.failf(node, "%s has another value in %s", name, earlier[0].file)
		}
		*at(into) = given
		p.places[name] = []place{{p.file, node}}
	}
	return k
}

var versionKey = key[policy.Policy]{
	name: "version",
	read: func(p *parser, node *yaml.Node, _ *policy.Policy) {
		if text := p.text(node, "version"); text != strconv.Itoa(formatVersion) {
			p.failf(node, "this fwctl reads version %d, not %.16q", formatVersion, text)
		}
	},
	write:  func(*policy.Policy) any { return formatVersion },
	schema: schema{"const": formatVersion},
}.required().alwaysWritten()

// unknownPortsKey stands for two fields, since to say "open" is more than to say nothing.
var unknownPortsKey = func() key[policy.Policy] {
	k := setting("unknown_ports", template, "What a VM's port gets if the policy does not name it.",
		func(p *policy.Policy) **policy.Template { return &p.UnknownPorts })
	readTemplate := k.read
	k.read = func(p *parser, node *yaml.Node, into *policy.Policy) {
		readTemplate(p, node, into)
		into.OpensUnknownPorts = into.UnknownPorts == nil
	}
	k.isUnset = func(p *policy.Policy) bool { return !p.SpeaksOfUnknownPorts() }
	return k
}()

// template is nil for "open".
var template = value[*policy.Template]{
	read: func(p *parser, node *yaml.Node, key string) *policy.Template {
		switch {
		case yamltree.Resolve(node).Kind != yaml.ScalarNode:
			return new(templateKeys.read(p, node, key))
		case keyword("open", "closed").read(p, node, key) == "open":
			return nil
		}
		return &policy.Template{Closed: true}
	},
	write: func(t *policy.Template) any {
		switch {
		case t == nil:
			return "open"
		case t.Closed:
			return "closed"
		}
		return templateKeys.write(*t)
	},
	schema: anyOf(keyword("open", "closed").schema, templateKeys.schema()),
}
