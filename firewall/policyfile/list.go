package policyfile

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"
	"go4.org/netipx"

	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/firewall/policyfile/yamltree"
)

const (
	// maxListed bounds the prefixes of all a policy's lists together. Each costs a flow or two.
	maxListed = 500_000
	// maxListFaults is enough to show what is wrong with a file that is no list.
	maxListFaults = 5
)

// A list is what a file of addresses held when it had the stamp.
type list struct {
	stamp    stamp
	prefixes []netip.Prefix
	faults   []*yamltree.Error
	// err is why the file could not be read.
	err error
}

// lists reads a policy's lists, and keeps them from one reading of the policy to the next.
type lists struct {
	// named has those that the current reading has named, and good the last good content of each, by their paths.
	named, good map[string]*list
	total       int
}

// begin starts a reading of the policy.
func (l *lists) begin() {
	l.named, l.total = map[string]*list{}, 0
	if l.good == nil {
		l.good = map[string]*list{}
	}
}

func (l *lists) forgetUnnamed() { l.good = maps.Clone(l.named) }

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
	found, earlier := l.good[path], l.good[path]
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

// list reads the file that an address group names.
func (p *parser) list(node *yaml.Node) (path string, prefixes []netip.Prefix) {
	path = p.text(node, "file")
	switch {
	case path == "":
		return "", nil
	case strings.Contains(path, "://"):
		p.failf(node, "file must be a path, not a URL; fetch the list with a timer, and name the copy")
		return "", nil
	case !filepath.IsAbs(path) && !isStream(p.file): // A pipe is in no directory, so the current one counts.
		path = filepath.Join(filepath.Dir(p.file), path)
	}
	path, err := filepath.Abs(path)
	if err != nil {
		p.failf(node, "file: %v", err)
		return "", nil
	}
	if p.lists.total > maxListed { // That has been reported.
		return "", nil
	}
	found := p.lists.read(path)
	p.lists.total += len(found.prefixes)
	switch {
	case found.err != nil:
		p.failf(node, "file: %v", found.err)
	case p.lists.total > maxListed:
		p.failf(node, "the policy's lists have more prefixes than the limit of %d", maxListed)
	}
	p.faults = append(p.faults, found.faults...)
	return path, found.prefixes
}

// parseList reads an address, a prefix or a range from each line. One bad line refuses the whole list,
// as does a list with no entry: both are what a failed download looks like.
func parseList(name string, data []byte) *list {
	if len(data) > yamltree.MaxBytes {
		return &list{faults: []*yamltree.Error{yamltree.TooLarge(name)}}
	}
	result, number := &list{}, 0
	text := strings.ReplaceAll(string(bytes.TrimPrefix(data, []byte("\ufeff"))), "\r\n", "\n")
	for line := range strings.Lines(strings.ReplaceAll(text, "\r", "\n")) {
		number++
		if comment := strings.IndexAny(line, "#;"); comment >= 0 {
			line = line[:comment]
		}
		entry := strings.TrimSpace(line)
		if entry == "" {
			continue
		}
		var err error
		result.prefixes, err = appendEntry(result.prefixes, entry)
		if err != nil {
			at := &yaml.Node{Line: number, Column: strings.Index(line, entry) + 1}
			result.faults = append(result.faults, yamltree.At(name, at, "%v", err))
		}
		if len(result.faults) == maxListFaults || errors.Is(err, errWebPage) || errors.Is(err, errLongList) {
			break
		}
	}
	if len(result.prefixes) == 0 && len(result.faults) == 0 {
		const empty = `the list has no address, as after a failed download; for a group that is meant to be empty, remove "file"`
		result.faults = append(result.faults, yamltree.At(name, &yaml.Node{Line: 1, Column: 1}, empty))
	}
	if len(result.faults) > 0 {
		result.prefixes = nil
	}
	result.prefixes = slices.Clip(result.prefixes)
	return result
}

var (
	errWebPage  = errors.New("this is a web page, not a list of addresses; did the download fail?")
	errLongList = fmt.Errorf("the list has more prefixes than the limit of %d", maxListed)
)

func appendEntry(prefixes []netip.Prefix, entry string) ([]netip.Prefix, error) {
	first, last, isRange := strings.Cut(entry, "-")
	switch {
	case strings.HasPrefix(entry, "<"):
		return prefixes, errWebPage
	case isRange:
		span, err := netipx.ParseIPRange(strings.TrimSpace(first) + "-" + strings.TrimSpace(last))
		if err != nil || strings.Contains(entry, "%") {
			return prefixes, fmt.Errorf("%.64q is not an address, a prefix, or a range such as 192.0.2.10-192.0.2.20", entry)
		}
		prefixes = span.AppendPrefixes(prefixes)
	default:
		prefix, err := policy.ParsePrefix(entry)
		if err != nil {
			return prefixes, err
		}
		if doubt := lengthDoubt(entry); doubt != "" { // A download that broke off in the middle of "/24".
			return prefixes, errors.New(doubt)
		}
		prefixes = append(prefixes, prefix)
	}
	if len(prefixes) > maxListed {
		return prefixes, errLongList
	}
	return prefixes, nil
}
