package flow

import (
	"iter"
	"slices"
	"strings"
)

// Set is the flows of one owner: Flows, and those of its Parts. No key is in two places.
type Set struct {
	Cookie uint64
	Flows  map[Key]Actions
	Parts  []*Part
	// Planted has the cookies of flows that others have put in tables which are ours alone.
	Planted map[Key]uint64
}

// A Part is flows that never change. Sets can share one, and [Diff] then need not look into it.
type Part struct {
	flows  map[Key]Actions
	tables [256]bool
}

// NewPart takes the map over.
func NewPart(flows map[Key]Actions) *Part {
	part := &Part{flows: flows}
	for key := range flows {
		part.tables[key.Table] = true
	}
	return part
}

const strayTag = "stray:"

// AsPrinted returns the actions without the tag that [NewSet] may have given them.
func (a Actions) AsPrinted() Actions { return Actions(strings.TrimPrefix(string(a), strayTag)) }

// NewSet collects flows from a switch. Those that no Set could hold, for their time-out or their
// odd cookie, get a tag before their actions, so that a diff replaces or deletes them.
func NewSet(flows []Flow, cookie uint64) Set {
	set := Set{Cookie: cookie, Flows: make(map[Key]Actions, len(flows))}
	for _, f := range flows {
		if f.Cookie != cookie || f.Expires && f.Actions.End().IsZero() {
			f.Actions = strayTag + f.Actions
		}
		set.Flows[f.Key] = f.Actions
	}
	return set
}

// Len is the number of flows.
func (s Set) Len() int {
	count := len(s.Flows)
	for _, part := range s.Parts {
		count += len(part.flows)
	}
	return count
}

// All yields the flows of some tables or, if none is named, of all.
func (s Set) All(tables ...uint8) iter.Seq2[Key, Actions] {
	return func(yield func(Key, Actions) bool) {
		all := []map[Key]Actions{s.Flows}
		for _, part := range s.Parts {
			if len(tables) == 0 || slices.ContainsFunc(tables, func(table uint8) bool { return part.tables[table] }) {
				all = append(all, part.flows)
			}
		}
		for _, flows := range all {
			for key, actions := range flows {
				if (len(tables) == 0 || slices.Contains(tables, key.Table)) && !yield(key, actions) {
					return
				}
			}
		}
	}
}

func (s Set) get(key Key) (Actions, bool) {
	for _, part := range s.Parts {
		if !part.tables[key.Table] {
			continue
		}
		if actions, found := part.flows[key]; found {
			return actions, true
		}
	}
	actions, found := s.Flows[key]
	return actions, found
}

func (s Set) withoutPartsOf(other Set) Set {
	s.Parts = slices.DeleteFunc(slices.Clone(s.Parts), func(part *Part) bool { return slices.Contains(other.Parts, part) })
	return s
}
