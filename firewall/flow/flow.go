// Package flow holds OpenFlow flows as values that can be compared, and turns the difference
// between two sets of them into one ordered bundle.
package flow

import (
	"bufio"
	"bytes"
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/digitalocean/go-openvswitch/ovs"
)

// Key is what identifies a flow in a switch.
type Key struct {
	Table    uint8
	Priority uint16
	Match    Match
}

// Flow is a flow as a switch reports it.
type Flow struct {
	Key
	Cookie  uint64
	Actions Actions
	// Expires is set for a flow with a time-out.
	Expires bool
	// Timeout, unless 0, is the hard time-out in seconds with which a bundle adds the flow.
	Timeout uint16
	Packets uint64
	Bytes   uint64
}

// Bundle is one atomic change.
type Bundle struct {
	// Add has the flows that allow before those that drop or mark by ct_mark.
	Add    []Flow
	Delete []Key
	// Purge deletes the flows of a table that have a cookie, and a match at least as narrow as the one
	// given. It ends timed flows, and repeats some deletions: a match written in OpenFlow 1.0, such as
	// vlan_tci=0, can have no exact spelling in 1.4, and then a strict deletion misses it.
	Purge []Flow
	// Timed flows go in first, as they only allow.
	Timed []Timed
}

// A Timed flow is one that the switch deletes by itself. No [Set] holds it, and no change counts it.
type Timed struct {
	Flow
	Seconds uint16
}

// IsEmpty reports whether there is nothing to send.
func (b Bundle) IsEmpty() bool { return b.Len()+len(b.Purge)+len(b.Timed) == 0 }

// Len is the number of flows that the bundle changes.
func (b Bundle) Len() int { return len(b.Add) + len(b.Delete) }

// Diff returns the bundle that turns held into want.
func Diff(held, want Set) Bundle {
	var b Bundle
	if held.Cookie == want.Cookie {
		held, want = held.withoutPartsOf(want), want.withoutPartsOf(held)
	}
	b.Add = slices.Grow(b.Add, max(0, want.Len()-held.Len()))
	kept := 0
	for key, actions := range want.All() {
		current, found := held.get(key)
		if found {
			kept++
		}
		if current != actions || held.Cookie != want.Cookie {
			b.Add = append(b.Add, Flow{Key: key, Cookie: want.Cookie, Actions: actions})
		}
	}
	if kept < held.Len() {
		for key := range held.All() {
			if _, wanted := want.get(key); !wanted {
				b.Delete = append(b.Delete, key)
			}
		}
	}
	slices.SortFunc(b.Delete, compareKeys)
	for _, key := range b.Delete {
		if cookie, planted := held.Planted[key]; planted && cookie != want.Cookie && key.Match.mentionsVLAN() {
			b.Purge = append(b.Purge, Flow{Key: Key{Table: key.Table}, Cookie: cookie})
		}
	}
	slices.SortFunc(b.Add, func(x, y Flow) int { return compareKeys(x.Key, y.Key) })
	var later [3][]Flow
	b.Add = slices.DeleteFunc(b.Add, func(f Flow) bool {
		rank := f.markRank()
		if rank > 0 {
			later[rank] = append(later[rank], f)
		}
		return rank > 0
	})
	b.Add = append(append(b.Add, later[1]...), later[2]...)
	return b
}

// Keys returns those of the flows that the bundle adds or deletes.
func (b Bundle) Keys() []Key {
	keys := slices.Clone(b.Delete)
	for _, f := range b.Add {
		keys = append(keys, f.Key)
	}
	return keys
}

func (m Match) mentionsVLAN() bool {
	if m.isForeign() {
		return strings.Contains(string(m), "vlan")
	}
	_, found := m.seek(vlan)
	return found
}

// markRank orders a bundle: ordinary flows, those that clear the mark, those that obey or set it.
func (f Flow) markRank() int {
	mark, _ := f.Match.number(ctMark)
	switch {
	case f.Actions.Contains(ClearMark):
		return 1
	case mark&(1<<InvalidMark) != 0 || f.Actions.Contains(SetMark):
		return 2
	}
	return 0
}

func compareKeys(a, b Key) int {
	return cmp.Or(cmp.Compare(a.Table, b.Table), cmp.Compare(b.Priority, a.Priority), cmp.Compare(a.Match, b.Match))
}

// MarshalText returns what [Bundle.Write] writes.
func (b Bundle) MarshalText() ([]byte, error) {
	var out bytes.Buffer
	err := b.Write(&out)
	return out.Bytes(), err
}

// Write writes the bundle as input for "ovs-ofctl --bundle add-flows".
func (b Bundle) Write(to io.Writer) error {
	out := bufio.NewWriter(to)
	for _, lease := range b.Timed {
		line, err := lease.text()
		if err != nil {
			return err
		}
		fmt.Fprintf(out, "add hard_timeout=%d,%s\n", lease.Seconds, line)
	}
	for _, f := range b.Add {
		line, err := f.text()
		if err != nil {
			return err
		}
		if f.Timeout > 0 {
			line = fmt.Sprintf("hard_timeout=%d,%s", f.Timeout, line)
		}
		fmt.Fprintln(out, "add", line)
	}
	for _, key := range b.Delete {
		line, err := Flow{Key: key, Actions: Drop}.text()
		if err != nil {
			return err
		}
		// A deletion names neither time-out nor actions, which the library always writes last.
		fmt.Fprintln(out, "delete_strict", line[:strings.LastIndex(line, ",idle_timeout=")])
	}
	for _, f := range b.Purge {
		fmt.Fprintf(out, "delete table=%d,%s\n", f.Table, strings.Join(append(f.Match.words(), fmt.Sprintf("cookie=%#x/-1", f.Cookie)), ","))
	}
	return out.Flush()
}

func (f Flow) text() (string, error) {
	protocol, matches := f.Match.library()
	text, err := (&ovs.Flow{
		Table: int(f.Table), Priority: int(f.Priority), Cookie: f.Cookie,
		Protocol: protocol, Matches: matches, Actions: []ovs.Action{verbatim(f.Actions)},
	}).MarshalText()
	if err != nil {
		return "", fmt.Errorf("flow in table %d: %w", f.Table, err)
	}
	return string(text), nil
}

// String names a flow for people, in ovs-ofctl's syntax.
func (f Flow) String() string {
	terms := []string{fmt.Sprintf("table=%d,priority=%d", f.Table, f.Priority)}
	if f.Cookie != 0 {
		terms = append(terms, fmt.Sprintf("cookie=%#x", f.Cookie))
	}
	return strings.Join(append(append(terms, f.Match.words()...), "actions="+string(f.Actions)), ",")
}

// words spells out the match in ovs-ofctl's syntax.
func (m Match) words() (words []string) {
	protocol, matches := m.library()
	if protocol != "" {
		words = append(words, string(protocol))
	}
	for _, match := range matches {
		text, _ := match.MarshalText() // What the switch printed can be printed again.
		words = append(words, string(text))
	}
	return words
}

// verbatim is text that is already in the switch's syntax.
type verbatim string

func (v verbatim) MarshalText() ([]byte, error) { return []byte(v), nil }
func (v verbatim) GoString() string             { return string(v) }
