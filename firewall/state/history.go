package state

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/google/renameio/v2"

	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/firewall/policy/diff"
)

// HistoryLength is how many policies are kept.
const HistoryLength = 20

// History is the last policies that a bridge's source gave, one to a file. The newest is the source's own.
// An entry that the disk does not take waits in the switch's directory, or a rollback would skip its policy.
type History struct{ dir, spareDir string }

// Entry is one of them. All of it is in its file's name, so a listing reads no policy.
type Entry struct {
	// Number counts up from 1, and Before is the policy that was in force when this one came, or 0.
	Number, Before int
	Digest         string
}

const entryName = "%d-after-%d-%16s.json"

// History returns the bridge's earlier policies.
func (s *Store) History() History { return History{s.path(".history"), s.path(inMemory + ".history")} }

func (e Entry) in(dir string) string {
	return filepath.Join(dir, fmt.Sprintf(entryName, e.Number, e.Before, e.Digest))
}

func (e Entry) write(dir string, data []byte) (err error) {
	if err = os.MkdirAll(dir, 0o700); err == nil {
		err = os.WriteFile(e.in(dir), data, 0o600)
	}
	if err != nil {
		_ = os.Remove(e.in(dir))
	}
	return err
}

// digestMark begins each digest of a canonical form. An entry without it is named after a hash of its whole JSON.
const digestMark = "v"

// Digest identifies a policy in the history. What its lists contain does not count.
func Digest(p *policy.Policy) string { return digestMark + diff.Digest(p, diff.ForHistory)[:15] }

// DigestOf returns the [Digest] of an entry's policy.
func (h History) DigestOf(e Entry) string {
	if !strings.HasPrefix(e.Digest, digestMark) {
		if record, err := h.Read(e); err == nil {
			return Digest(record.Policy)
		}
	}
	return e.Digest
}

// Find returns the policy of the newest entry with a digest, or nil.
func (h History) Find(digest string) *policy.Policy {
	entries, _ := h.List() // Without them, it is not found.
	for _, e := range entries {
		if e.Digest == digest {
			if record, err := h.Read(e); err == nil {
				return record.Policy
			}
		}
	}
	return nil
}

// List returns the entries, the newest first.
func (h History) List() ([]Entry, error) {
	entries, err := entriesIn(h.dir)
	waiting, _ := entriesIn(h.spareDir)
	entries = append(entries, waiting...)
	slices.SortFunc(entries, func(a, b Entry) int { return cmp.Compare(b.Number, a.Number) })
	return slices.Compact(entries), err
}

func entriesIn(dir string) (entries []Entry, err error) {
	files, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("cannot read the history: %w", err)
	}
	for _, file := range files {
		var e Entry
		if _, err := fmt.Sscanf(file.Name(), entryName, &e.Number, &e.Before, &e.Digest); err == nil {
			entries = append(entries, e)
		}
	}
	return entries, nil
}

// moveToDisk stores the entries that wait, as far as there is room.
func (h History) moveToDisk() {
	waiting, _ := entriesIn(h.spareDir)
	for _, e := range waiting {
		if data, err := os.ReadFile(e.in(h.spareDir)); err == nil && e.write(h.dir, data) == nil {
			_ = os.Remove(e.in(h.spareDir))
		}
	}
}

// Read returns an entry's record.
func (h History) Read(e Entry) (*Record, error) {
	var record *Record
	data, err := os.ReadFile(e.in(h.spareDir))
	if err != nil {
		data, err = os.ReadFile(e.in(h.dir))
	}
	if err == nil {
		record, err = Decode(data)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot use policy %d of the history: %w", e.Number, err)
	}
	return record, nil
}

// NumberInForce returns the number of a record that is enforced, or 0 if the entries lack it.
func NumberInForce(record *Record, entries []Entry) int {
	switch {
	case record == nil || !record.HasHistory() || len(entries) == 0:
		return 0
	case record.RolledBackFrom != "":
		return record.Restored
	}
	return entries[0].Number
}

// Add notes that a source's record has come into force after another, which may be nil, unless the
// source gave the same before. It does not wait for the disk: after a crash, [History.Read] finds damage.
func (h History) Add(source, before *Record) error {
	if !source.HasHistory() {
		return nil
	}
	entries, err := h.List()
	if err != nil {
		return err
	}
	e := Entry{Number: 1, Before: NumberInForce(before, entries), Digest: Digest(source.Policy)}
	if len(entries) > 0 {
		if h.DigestOf(entries[0]) == e.Digest {
			return nil
		}
		e.Number = entries[0].Number + 1
		if before != nil && before.Draft { // That has no number of its own.
			e.Before = before.DraftAfter
		}
	}
	if before != nil && source.Policy.DropsAListOf(before.Policy) {
		h.keepLists(entries, e.Before, before.Policy)
	}
	data := source.Encode()
	if err = e.write(h.dir, data); IsDiskFault(err) {
		err = e.write(h.spareDir, data)
	}
	if err != nil {
		return fmt.Errorf("cannot add the policy to the history: %w", err)
	}
	for _, old := range entries[min(len(entries), HistoryLength-1):] {
		if old.Number != e.Before {
			_ = os.Remove(old.in(h.dir)) // The next policy tries again.
			_ = os.Remove(old.in(h.spareDir))
		}
	}
	return nil
}

// keepLists gives an entry the last content of its lists, which no later policy will have for a rollback.
func (h History) keepLists(entries []Entry, number int, inForce *policy.Policy) {
	for _, e := range entries {
		if e.Number != number {
			continue
		}
		if record, err := h.Read(e); err == nil { // On any failure, the entry keeps older content.
			record.Policy = record.Policy.WithListsOf(inForce)
			_ = renameio.WriteFile(e.in(h.dir), record.Encode(), 0o600, renameio.WithTempDir(filepath.Dir(h.dir)))
		}
	}
}

// Begin puts a record into a history that is empty, as it is after an upgrade.
func (h History) Begin(source *Record) error {
	if entries, err := h.List(); err != nil || len(entries) > 0 || source.RolledBackFrom != "" {
		return err
	}
	return h.Add(source, nil)
}
