package policyfile

import (
	"bytes"
	"encoding/json"
	"fmt"
	"reflect"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/ovsfw/ovsfw/firewall/policyfile/yamltree"
)

// A value is one kind of thing that a key can have: how it is read, written, and described to editors.
type value[V any] struct {
	// read reports its faults to the parser, under the key's name.
	read func(p *parser, node *yaml.Node, key string) V
	// write returns something that encodes as JSON.
	write  func(V) any
	schema schema
}

// A key is one entry of the mapping that stands for a T.
type key[T any] struct {
	name   string
	read   func(p *parser, node *yaml.Node, into *T)
	write  func(from *T) any
	schema schema
	// isUnset reports whether the writer can leave the key out.
	isUnset func(from *T) bool
	// isRequired and needs are for the schema. The reader leaves them to the policy's validation.
	isRequired bool
	needs      []string
}

// field is the usual key, which stands for one field. The field's zero value is what the key means when left out.
func field[T, V any](name string, v value[V], about string, at func(*T) *V) key[T] {
	return key[T]{
		name:    name,
		read:    func(p *parser, node *yaml.Node, into *T) { *at(into) = v.read(p, node, name) },
		write:   func(from *T) any { return v.write(*at(from)) },
		isUnset: func(from *T) bool { return reflect.ValueOf(at(from)).Elem().IsZero() },
		schema:  v.schema.described(about),
	}
}

// property is for a list that the model holds in more than one field.
func property[T, V any](name string, v value[[]V], about string, get func(*T) []V, set func(*T, []V)) key[T] {
	return key[T]{
		name:    name,
		read:    func(p *parser, node *yaml.Node, into *T) { set(into, v.read(p, node, name)) },
		write:   func(from *T) any { return v.write(get(from)) },
		isUnset: func(from *T) bool { return len(get(from)) == 0 },
		schema:  v.schema.described(about),
	}
}

func (k key[T]) required() key[T] {
	k.isRequired = true
	return k
}

func (k key[T]) needing(others ...string) key[T] {
	k.needs = others
	return k
}

func (k key[T]) alwaysWritten() key[T] {
	k.isUnset = func(*T) bool { return false }
	return k
}

// An object is a mapping with fixed keys.
type object[T any] struct {
	// what names it in an error.
	what     string
	keys     []key[T]
	defaults T
	// complete, unless nil, is called when all keys have been read without a fault.
	complete func(p *parser, node *yaml.Node, read *T)
	// standIn, unless nil, returns a valid item in place of one with a fault. The policy is refused already,
	// and this spares the user errors that only follow.
	standIn func(T) T
}

func (o object[T]) value() value[T] {
	return value[T]{read: o.read, write: o.write, schema: o.schema()}
}

func (o object[T]) read(p *parser, node *yaml.Node, _ string) T {
	item := o.defaults
	faults := len(p.faults)
	o.readInto(p, node, &item)
	if len(p.faults) == faults && o.complete != nil {
		o.complete(p, node, &item)
	}
	if len(p.faults) > faults && o.standIn != nil {
		return o.standIn(item)
	}
	return item
}

func (o object[T]) readInto(p *parser, node *yaml.Node, into *T) {
	if yamltree.Resolve(node).Kind != yaml.MappingNode {
		p.failf(node, "%s must be a mapping with keys such as %s", o.what, strings.Join(o.names()[:2], " and "))
		return
	}
	seen := make([]bool, len(o.keys))
	for _, pair := range yamltree.Pairs(node) {
		name := strings.ToLower(pair.Name)
		given := yamltree.Resolve(pair.Value)
		position := o.position(name)
		switch {
		case p.gaveUp():
			return
		case position < 0 && len(p.faults) >= maxHints:
			p.failf(pair.Key, "unknown key %.64q in %s", pair.Name, o.what)
			continue
		case position < 0:
			p.failf(pair.Key, "unknown key %.64q in %s; %s", pair.Name, o.what, hint(name, o.names()))
			continue
		case seen[position]:
			p.failf(pair.Key, "%s is given twice", name)
		case yamltree.IsNull(given) || given.Kind == yaml.ScalarNode && strings.TrimSpace(given.Value) == "":
			p.failf(pair.Value, "%s has no value; give it one, or remove the key", name)
		default:
			o.keys[position].read(p, pair.Value, into)
		}
		seen[position] = true
	}
}

func (o object[T]) position(name string) int {
	for i := range o.keys {
		if o.keys[i].name == name {
			return i
		}
	}
	return -1
}

func (o object[T]) names() (names []string) {
	for _, k := range o.keys {
		names = append(names, k.name)
	}
	return names
}

func (o object[T]) write(item T) any {
	var written mapping
	for _, k := range o.keys {
		if !k.isUnset(&item) {
			written = append(written, entry{k.name, k.write(&item)})
		}
	}
	return written
}

// A mapping is a JSON object that keeps its keys in order.
type mapping []entry

type entry struct {
	name  string
	value any
}

// MarshalJSON implements [json.Marshaler].
func (m mapping) MarshalJSON() ([]byte, error) {
	entries := make([][]byte, len(m))
	for i, e := range m {
		encoded, err := json.Marshal(e.value)
		if err != nil {
			return nil, err
		}
		entries[i] = fmt.Appendf(nil, "%q:%s", e.name, encoded)
	}
	return fmt.Appendf(nil, "{%s}", bytes.Join(entries, []byte(","))), nil
}
