package flow

import (
	"iter"
	"strings"
)

// A Match is also a set of packets. These are the operations on such sets.

// terms yields each field of a match that is not foreign.
func (m Match) terms() iter.Seq2[field, [2]string] {
	return func(yield func(field, [2]string) bool) {
		for rest := string(m); rest != ""; {
			f := field(rest[0])
			size := fields[rest[0]].size
			if !yield(f, [2]string{rest[1 : 1+size], rest[1+size : 1+2*size]}) {
				return
			}
			rest = rest[1+2*size:]
		}
	}
}

// Known returns m without the fields that this package does not know. Unless whole, the result
// has more packets than m. The other operations here take only known matches.
func (m Match) Known() (known Match, whole bool) {
	if !m.isForeign() {
		return m, true
	}
	for term := range strings.SplitSeq(string(m[1:]), ",") {
		name, text, _ := strings.Cut(term, "=")
		if narrower, ok := known.parseTerm(name, text); ok {
			known = narrower
		}
	}
	return known, false
}

// Overlaps reports whether some packet is in both.
func (m Match) Overlaps(other Match) bool {
	for f, term := range other.terms() {
		value, mask, _ := m.get(f)
		for i := range len(value) {
			if (value[i]^term[0][i])&mask[i]&term[1][i] != 0 {
				return false
			}
		}
	}
	return true
}

// Covers reports whether every packet of other is in m.
func (m Match) Covers(other Match) bool {
	for f, term := range m.terms() {
		value, mask, found := other.get(f)
		if !found {
			return false
		}
		for i := range len(value) {
			if (value[i]^term[0][i]|^mask[i])&term[1][i] != 0 {
				return false
			}
		}
	}
	return true
}

// And returns the packets that are in both of two matches that overlap.
func (m Match) And(other Match) Match {
	for f, term := range other.terms() {
		m = m.with(f, []byte(term[0]), []byte(term[1]))
	}
	return m
}

func (m Match) without(drop func(field) bool) (wider Match) {
	for f, term := range m.terms() {
		if !drop(f) {
			wider = wider.with(f, []byte(term[0]), []byte(term[1]))
		}
	}
	return wider
}

// WithoutRegisters returns m for any value of the registers but one.
func (m Match) WithoutRegisters(but Bits) Match {
	return m.without(func(f field) bool { return f >= reg0 && f < ctState && f != reg0+field(but.Register) })
}

// WithoutHeaders returns m for any content of the packet.
func (m Match) WithoutHeaders() Match { return m.without(func(f field) bool { return f >= vlan }) }

// Untracked narrows m to packets that conntrack has not seen.
func (m Match) Untracked() Match {
	return m.without(isConntrack).withNumber(ctState, 0, 0xff).withNumber(ctMark, 0, 1<<32-1)
}

// Tracked returns m for whatever conntrack may answer.
func (m Match) Tracked() Match { return m.without(isConntrack).State(tracked, 0) }

func isConntrack(f field) bool { return f >= ctState && f < vlan }

// Fields names the fields of a known match, such as "in_port dl_dst".
func (m Match) Fields() string {
	var names []string
	for f := range m.terms() {
		names = append(names, fields[f].name)
	}
	return strings.Join(names, " ")
}
