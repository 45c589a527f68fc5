package policy

import (
	"bytes"
	"cmp"
	"net/netip"
	"path/filepath"
	"slices"
)

// List is a long list of prefixes. It is stored as one string, which costs a fraction of an array's time.
type List []netip.Prefix

// MarshalText implements [encoding.TextMarshaler].
func (l List) MarshalText() ([]byte, error) {
	text := make([]byte, 0, len("255.255.255.255/32 ")*len(l))
	for _, prefix := range l {
		text = append(prefix.AppendTo(text), ' ')
	}
	return bytes.TrimSpace(text), nil
}

// UnmarshalText implements [encoding.TextUnmarshaler].
func (l *List) UnmarshalText(text []byte) error {
	*l = nil
	for word := range bytes.FieldsSeq(text) {
		prefix, err := netip.ParsePrefix(string(word))
		if err != nil {
			return err
		}
		*l = append(*l, prefix)
	}
	return nil
}

// WithListsOf returns the policy with the present content of its lists, as far as a later policy has them. A list
// is known by its path or, if its directory has moved, by its group and its file's name.
func (p *Policy) WithListsOf(later *Policy) *Policy { return p.withLists(later.sameList) }

// WithVeryListsOf is [Policy.WithListsOf] by the path alone. A copy of a list elsewhere may be another on purpose.
func (p *Policy) WithVeryListsOf(later *Policy) *Policy { return p.withLists(later.veryList) }

func (p *Policy) withLists(find func(*AddressGroup) *AddressGroup) *Policy {
	updated := *p
	updated.AddressGroups = slices.Clone(p.AddressGroups)
	for i := range updated.AddressGroups {
		if group, fresh := &updated.AddressGroups[i], find(&p.AddressGroups[i]); fresh != nil {
			group.File = fresh.File
			group.Listed = fresh.Listed
			group.Stale = fresh.Stale
		}
	}
	return &updated
}

func (p *Policy) veryList(group *AddressGroup) *AddressGroup {
	if same := p.sameList(group); same != nil && same.File == group.File {
		return same
	}
	return nil
}

// HasTheListsOf reports whether each list of another policy is in this one too, under the same path.
func (p *Policy) HasTheListsOf(other *Policy) bool {
	return !slices.ContainsFunc(other.AddressGroups, func(group AddressGroup) bool { return group.File != "" && p.veryList(&group) == nil })
}

// HasLists reports whether any address group names a file.
func (p *Policy) HasLists() bool {
	return slices.ContainsFunc(p.AddressGroups, func(group AddressGroup) bool { return group.File != "" })
}

// DropsAListOf reports whether an earlier policy has a list that this one lacks.
func (p *Policy) DropsAListOf(earlier *Policy) bool {
	return slices.ContainsFunc(earlier.AddressGroups, func(group AddressGroup) bool { return group.File != "" && p.sameList(&group) == nil })
}

func (p *Policy) sameList(group *AddressGroup) (moved *AddressGroup) {
	for i := range p.AddressGroups {
		switch other := &p.AddressGroups[i]; {
		case group.File == "" || other.File == "":
		case other.File == group.File:
			return other
		case other.Name == group.Name && filepath.Base(other.File) == filepath.Base(group.File):
			moved = other
		}
	}
	return moved
}

// WithListsAsWritten returns the policy with its lists under the paths that its file has, which mean the same in
// any checkout.
func (p *Policy) WithListsAsWritten() *Policy {
	renamed := *p
	renamed.AddressGroups = slices.Clone(p.AddressGroups)
	for i := range renamed.AddressGroups {
		group := &renamed.AddressGroups[i]
		group.File = cmp.Or(group.FileAsWritten, group.File)
	}
	return &renamed
}

// WithListsInline returns the policy as if its lists had no files.
func (p *Policy) WithListsInline() *Policy {
	inline := *p
	inline.AddressGroups = slices.Clone(p.AddressGroups)
	for i := range inline.AddressGroups {
		inline.AddressGroups[i].File = ""
	}
	return &inline
}
