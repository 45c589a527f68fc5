package policyfile

import (
	"bytes"
	"errors"
	"fmt"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"
	"go4.org/netipx"

	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/internal/yamltree"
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
	warnings []string
}

// lists reads a policy's lists, and keeps them from one reading of the policy to the next.
type lists struct {
	// named has those of the latest reading, and earlier those of the one before, by their paths.
	named, earlier map[string]*list
	total          int
}

// read returns the list at an absolute path. It reads the file only if that has changed.
func (l *lists) read(path string) (*list, error) {
	if l.named == nil {
		l.named = map[string]*list{}
	}
	if known := l.named[path]; known != nil && known.stamp != (stamp{}) {
		return known, nil
	}
	now := stampOf(path)
	if known := l.earlier[path]; known != nil && known.stamp == now && now != (stamp{}) {
		l.named[path] = known
		return known, nil
	}
	l.named[path] = &list{} // So that it is watched even if it cannot be read.
	data, err := readFile(path)
	if err == nil && stampOf(path) != now {
		err = errBeingWritten
	}
	if err != nil {
		return nil, unreadable(path, err)
	}
	fresh := parseList(path, data)
	fresh.stamp = now
	if known := l.earlier[path]; known != nil && slices.Equal(known.prefixes, fresh.prefixes) {
		fresh.prefixes = known.prefixes // A list is often fetched anew with only another date in it.
	}
	l.named[path] = fresh
	return fresh, nil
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
	var found *list
	if err == nil {
		found, err = p.lists.read(path)
	}
	if err != nil {
		p.failf(node, "file: %v", err)
		return "", nil
	}
	p.lists.total += len(found.prefixes)
	if p.lists.total > maxListed {
		p.failf(node, "the policy's lists have more prefixes than the limit of %d", maxListed)
	}
	p.faults, p.warnings = append(p.faults, found.faults...), append(p.warnings, found.warnings...)
	return path, found.prefixes
}

// parseList reads an address, a prefix or a range from each line. One bad line refuses the whole list,
// as does a list with no entry: both are what a failed download looks like.
func parseList(name string, data []byte) *list {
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
		place := func(message string) *yamltree.Error {
			return yamltree.At(name, &yaml.Node{Line: number, Column: strings.Index(line, entry) + 1}, "%s", message)
		}
		var err error
		result.prefixes, err = appendEntry(result.prefixes, entry)
		if err != nil {
			result.faults = append(result.faults, place(err.Error()))
		} else if doubt := lengthDoubt(entry); doubt != "" && len(result.warnings) < maxListFaults {
			result.warnings = append(result.warnings, place(doubt).Error())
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
		prefixes = append(prefixes, prefix)
	}
	if len(prefixes) > maxListed {
		return prefixes, errLongList
	}
	return prefixes, nil
}
