package state

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"
)

// Store is one bridge's policy files in the state directory. It is not safe for concurrent use.
//
// A policy is staged before its commit and kept after it. So whenever the process dies, the
// newest file is never older than the flows, and a restart cannot undo a change.
type Store struct {
	dir, bridge string
	// kept and staged are the records that those files are known to hold.
	kept, staged *Record
}

const (
	keptFile     = ".json"
	stagedFile   = ".next.json"
	outdatedFile = ".outdated.json"
)

func (s *Store) path(suffix string) string { return filepath.Join(s.dir, s.bridge+suffix) }

// Load returns the last good policy, or nil.
func (s *Store) Load() (*Record, error) {
	if record, _ := s.read(stagedFile); record != nil { // A damaged one never reached the switch.
		s.staged = record
		return record, nil
	}
	var err error
	s.kept, err = s.read(keptFile)
	return s.kept, err
}

// LoadOutdated returns a policy that is known to be older than the flows were, or nil. It is
// better than none for a bridge that has lost its flows.
func (s *Store) LoadOutdated() *Record {
	record, _ := s.read(outdatedFile)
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

// SetAside marks the kept policy as older than the flows. This works on a full disk too.
func (s *Store) SetAside() {
	s.kept = nil
	_ = os.Rename(s.path(keptFile), s.path(outdatedFile))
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
		err = syncFile(s.dir)
	}
	if err != nil {
		s.kept, s.staged = nil, nil // So the next call writes it anew.
		return fmt.Errorf("cannot store the policy: %w", err)
	}
	s.kept = record
	return nil
}

// Verify notices a kept file that has been damaged or deleted, so that [Store.Keep] writes it again.
func (s *Store) Verify() {
	if s.kept == nil {
		return
	}
	if have, _ := os.ReadFile(s.path(keptFile)); !bytes.Equal(have, s.kept.Encode()) {
		s.kept = nil
	}
}

// Forget removes every stored policy.
func (s *Store) Forget() error {
	s.kept, s.staged = nil, nil
	for _, suffix := range []string{stagedFile, keptFile, outdatedFile} {
		if err := os.Remove(s.path(suffix)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return os.RemoveAll(s.History().dir)
}

func syncFile(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}
