package state

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/google/renameio/v2"
)

// Store is one bridge's policy files in the state directory. It is not safe for concurrent use.
//
// A policy is staged before its commit and kept after it. So whenever the process dies, the
// newest file is never older than the flows, and a restart cannot undo a change.
//
// If the disk takes no policy, that goes to the switch's directory, which is in memory, and the older one
// on the disk is set aside as outdated. Only a reboot can then lose the newer.
type Store struct {
	dir, runDir, bridge string
	// kept and staged are the records that those files are known to hold.
	kept, staged *Record
	// notes has what each of the small files beside them is known to hold.
	notes map[string]string
}

const (
	keptFile     = ".json"
	stagedFile   = ".next.json"
	outdatedFile = ".outdated.json"
	// Files whose names begin with this are in the switch's directory.
	inMemory  = ".ovsfw"
	spareFile = inMemory + ".json"
)

func (s *Store) path(suffix string) string {
	if strings.HasPrefix(suffix, inMemory) {
		return filepath.Join(s.runDir, s.bridge+suffix)
	}
	return filepath.Join(s.dir, s.bridge+suffix)
}

// Load returns the last good policy, or nil.
func (s *Store) Load() (*Record, error) {
	if record, _ := s.read(stagedFile); record != nil { // A damaged one never reached the switch.
		s.staged = record
		return record, nil
	}
	var err error
	if s.kept, err = s.read(keptFile); s.kept == nil && err == nil {
		return s.read(spareFile)
	}
	return s.kept, err
}

// LoadOutdated returns a policy that is known to be older than the flows were, or nil. It still
// says which ports must not be open, and what is blocked.
func (s *Store) LoadOutdated() *Record {
	record, _ := s.read(outdatedFile)
	if record != nil {
		record.Outdated = true
	}
	return record
}

func (s *Store) read(suffix string) (*Record, error) {
	data, err := os.ReadFile(s.path(suffix))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("cannot read the last good policy: %w", err)
	}
	record, err := Decode(data)
	if err != nil {
		return nil, fmt.Errorf("cannot use the last good policy in %s: %w", s.path(suffix), err)
	}
	return record, nil
}

// Recover keeps what a dead process has staged, and so may have committed. Call it after taking the lock.
func (s *Store) Recover() error {
	s.staged, _ = s.read(stagedFile)
	if s.staged == nil {
		return nil
	}
	return s.Keep(s.staged)
}

// Holds reports whether a restart would find this record.
func (s *Store) Holds(record *Record) bool {
	return record == s.staged || record == s.kept && s.staged == nil
}

// Stage writes a record that is about to be committed. It does not wait for the disk.
func (s *Store) Stage(record *Record, encoded []byte) error {
	if s.staged != nil { // It may be all that there is of the policy in force.
		_ = os.Rename(s.path(stagedFile), s.path(keptFile))
		s.kept = nil
	}
	if err := os.WriteFile(s.path(stagedFile), encoded, 0o600); err != nil {
		s.Discard()
		return fmt.Errorf("cannot store the policy: %w", err)
	}
	s.staged = record
	return nil
}

// Discard forgets the staged policy, because it was refused.
func (s *Store) Discard() {
	s.staged = nil
	_ = os.Remove(s.path(stagedFile))
}

// SetAside is for a record that could not be staged, and works on a full disk too. Undo is for when the
// record is refused after all.
func (s *Store) SetAside(encoded []byte) (undo func()) {
	s.kept = nil
	earlier := s.ReadNote(spareFile)
	if s.WriteNote(spareFile, string(encoded)) != nil {
		_ = s.WriteNote(spareFile, "")
	}
	wasKept := os.Rename(s.path(keptFile), s.path(outdatedFile)) == nil
	return func() {
		_ = s.WriteNote(spareFile, earlier)
		if wasKept {
			_ = os.Rename(s.path(outdatedFile), s.path(keptFile))
		}
	}
}

// Keep makes the record that is enforced the last good one, durably. It does nothing if that is so.
func (s *Store) Keep(record *Record) error {
	var err error
	switch record {
	case s.staged:
		if err = syncFile(s.path(stagedFile)); err == nil {
			err = os.Rename(s.path(stagedFile), s.path(keptFile))
		}
	case s.kept:
		if s.staged == nil {
			return nil
		}
	default:
		err = renameio.WriteFile(s.path(keptFile), record.Encode(), 0o600, renameio.WithTempDir(s.dir))
	}
	if err == nil {
		s.Discard()
		_ = os.Remove(s.path(outdatedFile))
		_ = s.WriteNote(spareFile, "")
		s.History().moveToDisk()
		err = syncFile(s.dir)
	}
	if err != nil {
		// So the next call writes it anew.
		s.kept = nil
		s.staged = nil
		return fmt.Errorf("cannot store the policy: %w", err)
	}
	s.kept = record
	return nil
}

// Verify notices a kept file that has been damaged or deleted, so that [Store.Keep] writes it again.
func (s *Store) Verify() {
	s.notes = nil
	if s.kept == nil {
		return
	}
	if have, _ := os.ReadFile(s.path(keptFile)); !bytes.Equal(have, s.kept.Encode()) {
		s.kept = nil
	}
}

// Forget removes every stored policy.
func (s *Store) Forget() error {
	s.kept = nil
	s.staged = nil
	s.notes = nil
	for _, suffix := range []Note{stagedFile, keptFile, outdatedFile, spareFile, usesFile, Fallback, Aside, Zones, Takeover} {
		if err := os.Remove(s.path(string(suffix))); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return errors.Join(os.RemoveAll(s.History().dir), os.RemoveAll(s.History().spareDir))
}

func syncFile(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}

// Exists reports, without reading it, whether any policy is stored.
func (s *Store) Exists() bool {
	return slices.ContainsFunc([]string{keptFile, stagedFile, outdatedFile, spareFile}, func(suffix string) bool {
		_, err := os.Stat(s.path(suffix))
		return !errors.Is(err, fs.ErrNotExist)
	})
}

// IsOnlyInMemory reports whether the last good policy has found no room on the disk.
func (s *Store) IsOnlyInMemory() bool {
	_, err := os.Stat(s.path(spareFile))
	return err == nil
}
