// Package state keeps a bridge's last good policy on disk, and the lock on the bridge.
package state

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/ovsfw/ovsfw/firewall/policy"
)

const version = 1

// Record is a policy with the choices under which it was enforced.
type Record struct {
	Accepted      time.Time      `json:"accepted"`
	Source        string         `json:"source"`
	CloseNewPorts bool           `json:"close_new_ports"`
	Cookie        uint64         `json:"cookie,string"`
	FirstZone     uint16         `json:"first_zone"`
	LastZone      uint16         `json:"last_zone"`
	Policy        *policy.Policy `json:"policy"`
}

// The checksum finds damage that leaves the JSON valid, such as one changed digit.
type envelope struct {
	Version int             `json:"version"`
	CRC32   uint32          `json:"crc32"`
	Record  json.RawMessage `json:"record"`
}

// Encode returns the record as it is stored.
func (r *Record) Encode() []byte {
	body, _ := json.Marshal(r) // It holds no type whose encoding can fail.
	return fmt.Appendf(nil, `{"version":%d,"crc32":%d,"record":%s}`+"\n", version, crc32.ChecksumIEEE(body), body)
}

// Decode reads a stored record, and checks it.
func Decode(data []byte) (*Record, error) {
	var stored envelope
	if err := json.Unmarshal(data, &stored); err != nil {
		return nil, fmt.Errorf("it is damaged: %w", err)
	}
	if stored.Version != version {
		return nil, fmt.Errorf("it has format version %d, and this fwctl reads version %d", stored.Version, version)
	}
	var record Record
	if crc32.ChecksumIEEE(bytes.TrimSpace(stored.Record)) != stored.CRC32 {
		return nil, errors.New("it is damaged: wrong checksum")
	}
	if err := json.Unmarshal(stored.Record, &record); err != nil {
		return nil, fmt.Errorf("it is damaged: %w", err)
	}
	if record.Policy == nil || record.FirstZone >= record.LastZone {
		return nil, errors.New("it is incomplete")
	}
	return &record, record.Policy.Validate()
}

// Store is one bridge's files in the state directory.
//
// A policy is staged before its commit and kept after it. So whenever the process dies, the
// newest file is never older than the flows, and a restart cannot undo a change.
type Store struct{ Dir, Bridge string }

const (
	kept     = ".json"
	staged   = ".next.json"
	outdated = ".outdated.json"
)

func (s Store) path(suffix string) string { return filepath.Join(s.Dir, s.Bridge+suffix) }

// Load returns the last good policy, or nil. One that is known to be older than the flows is
// returned only with evenOutdated, which is for a bridge that has lost its flows.
func (s Store) Load(evenOutdated bool) (*Record, error) {
	if record, _ := s.read(staged); record != nil { // A damaged one never reached the switch.
		return record, nil
	}
	record, err := s.read(kept)
	if record == nil && err == nil && evenOutdated {
		return s.read(outdated)
	}
	return record, err
}

func (s Store) read(suffix string) (*Record, error) {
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

// Recover finishes what a dead process left half done. Call it after taking the lock.
func (s Store) Recover() error {
	if record, _ := s.read(staged); record == nil {
		return nil
	}
	return s.Keep()
}

// Stage writes an encoded record that is about to be committed.
func (s Store) Stage(encoded []byte) error {
	if err := os.WriteFile(s.path(staged), encoded, 0o600); err != nil {
		s.Discard()
		return fmt.Errorf("cannot store the policy: %w", err)
	}
	return nil
}

// SetAside marks the kept policy as older than the flows. This works on a full disk too.
func (s Store) SetAside() { _ = os.Rename(s.path(kept), s.path(outdated)) }

// Discard forgets the staged policy, because it was refused.
func (s Store) Discard() { _ = os.Remove(s.path(staged)) }

// Keep makes the staged policy the last good one, durably.
func (s Store) Keep() error {
	err := syncFile(s.path(staged))
	if err == nil {
		err = os.Rename(s.path(staged), s.path(kept))
	}
	if err == nil {
		_ = os.Remove(s.path(outdated))
		err = syncFile(s.Dir)
	}
	if err != nil {
		return fmt.Errorf("cannot store the policy: %w", err)
	}
	return nil
}

// Forget removes every stored policy.
func (s Store) Forget() error {
	for _, suffix := range []string{staged, kept, outdated} {
		if err := os.Remove(s.path(suffix)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

func syncFile(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}

// Holds reports whether the kept file is exactly this record.
func (s Store) Holds(record *Record) bool {
	have, err := os.ReadFile(s.path(kept))
	return err == nil && bytes.Equal(have, record.Encode())
}
