package policyfile

import (
	"cmp"
	"errors"
	"io/fs"
	"maps"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/firewall/policyfile/yamltree"
)

// maxListed bounds the prefixes of all a policy's lists together. Each costs a flow or two.
const maxListed = 500_000

// A list is what a file of addresses held when it had the stamp.
type list struct {
	stamp    stamp
	prefixes []netip.Prefix
	faults   []*yamltree.Error
	// err is why the file could not be read.
	err error
}

// fault returns the first thing that is wrong with the file, or nil.
func (l *list) fault() error {
	if len(l.faults) > 0 {
		return l.faults[0]
	}
	return l.err
}

// lists reads a policy's lists, and keeps them from one reading of the policy to the next.
type lists struct {
	// named has those that the current reading has named, and good the last good content of each, by their paths.
	named, good map[string]*list
	total       int
	inForce     func() *policy.Policy
}

// lastGood returns what a list last held, or nil.
func (l *lists) lastGood(group *policy.AddressGroup) []netip.Prefix {
	if good := l.good[group.File]; good != nil {
		return good.prefixes
	}
	if l.inForce == nil {
		return nil
	}
	alone := &policy.Policy{AddressGroups: []policy.AddressGroup{{Name: group.Name, File: group.File}}}
	return alone.WithListsOf(cmp.Or(l.inForce(), &policy.Policy{})).AddressGroups[0].Listed
}

// begin starts a reading of the policy.
func (l *lists) begin() {
	l.named = map[string]*list{}
	l.total = 0
}

func (l *lists) forgetUnnamed() {
	maps.DeleteFunc(l.good, func(path string, _ *list) bool { return l.named[path] == nil })
}

// someUnreadable reports whether a list may come back without a change to its file, as after an I/O error.
func (l *lists) someUnreadable() bool {
	for _, named := range l.named {
		if isReadFailure(named.err) && !errors.Is(named.err, fs.ErrNotExist) {
			return true
		}
	}
	return false
}

// explain adds to a policy's refusal why a list could not be read, so that a follower knows to try again.
func (l *lists) explain(refusal error) error {
	for _, named := range l.named {
		if errors.Is(named.err, errBeingWritten) {
			return named.err
		}
		if named.err != nil {
			refusal = causedError{refusal, named.err}
		}
	}
	return refusal
}

// A causedError has the text of its first error alone.
type causedError struct{ shown, cause error }

func (e causedError) Error() string   { return e.shown.Error() }
func (e causedError) Unwrap() []error { return []error{e.shown, e.cause} }

// read returns the list at an absolute path. It reads the file only if that has changed.
func (l *lists) read(path string) *list {
	if named := l.named[path]; named != nil {
		return named
	}
	found := l.good[path]
	earlier := l.good[path]
	if now := stampOf(path); earlier == nil || earlier.stamp != now {
		found = readList(path, now)
	}
	if len(found.prefixes) > 0 {
		if earlier != nil && earlier != found && slices.Equal(earlier.prefixes, found.prefixes) {
			found.prefixes = earlier.prefixes // A list is often fetched anew with only another date in it.
		}
		l.good[path] = found
	}
	l.named[path] = found
	return found
}

func readList(path string, before stamp) *list {
	data, err := readFile(path)
	if err == nil && stampOf(path) != before {
		err = errBeingWritten
	}
	if err != nil {
		return &list{stamp: before, err: unreadable(path, err)}
	}
	found := parseList(path, data)
	found.stamp = before
	return found
}

// listKey names a file of addresses, and reads it too.
var listKey = func() key[policy.AddressGroup] {
	k := field("file", line, "A list with an address, prefix or range on each line, relative to this file.",
		func(g *policy.AddressGroup) *string { return &g.File })
	k.read = (*parser).list
	return k
}()

func (p *parser) list(node *yaml.Node, group *policy.AddressGroup) {
	group.File = p.listPath(node)
	if group.File == "" || p.lists.total > maxListed { // That has been reported.
		return
	}
	group.FileAsWritten = p.text(node, "file")
	found := p.lists.read(group.File)
	group.Listed = found.prefixes
	if found.fault() != nil && !errors.Is(found.err, errBeingWritten) {
		group.Listed = p.lists.lastGood(group)
	}
	switch {
	case found.fault() == nil:
	case len(group.Listed) > 0: // Its publisher's slip must not hold up the admin's edit.
		group.Stale = found.fault().Error()
	case found.err != nil:
		p.failf(node, "file: %v", found.err)
	default:
		p.faults = append(p.faults, found.faults...)
	}
	p.lists.total += len(group.Listed)
	if p.lists.total > maxListed {
		p.failf(node, "the policy's lists have more prefixes than the limit of %d", maxListed)
	}
}

// listPath returns an absolute path, or "" after a fault.
func (p *parser) listPath(node *yaml.Node) string {
	path := p.text(node, "file")
	switch {
	case path == "":
		return ""
	case strings.Contains(path, "://"):
		p.failf(node, "file must be a path, not a URL; fetch the list with a timer, and name the copy")
		return ""
	case !filepath.IsAbs(path) && !isStream(p.file): // A pipe is in no directory, so the current one counts.
		path = filepath.Join(filepath.Dir(p.file), path)
	}
	path, err := filepath.Abs(path)
	if err != nil {
		p.failf(node, "file: %v", err)
	}
	return path
}
