package state

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"
)

// A Note is a small file beside a bridge's policy. Its value is how the file's name ends.
type Note string

// The notes. Those in memory go with the flows and the connections that they are about.
const (
	// Fallback is for the package's script, which shuts the bridge's VMs by it if fwctl cannot.
	Fallback Note = ".fallback"
	// Aside exists while the bridge is on its way back to Neutron's driver.
	Aside Note = ".aside"
	// Zones is a copy of the records in the bridge's external_ids, which network tools clear.
	Zones Note = inMemory + ".zones"
	// Takeover has what it takes to prove one, or to undo it.
	Takeover Note = inMemory + ".takeover"
)

// ReadNote returns "" for a note that is not there.
func (s *Store) ReadNote(note Note) string {
	text, _ := os.ReadFile(s.path(string(note)))
	return string(text)
}

// WriteNote replaces a note at one stroke, or with "" deletes it. It costs nothing if the note says that already.
func (s *Store) WriteNote(note Note, text string) (err error) {
	path := s.path(string(note))
	known, isKnown := s.notes[path]
	switch {
	case isKnown && known == text, !isKnown && s.ReadNote(note) == text:
	case text == "":
		err = os.Remove(path)
	default:
		err = renameio.WriteFile(path, []byte(text), 0o600, renameio.WithTempDir(filepath.Dir(path)))
	}
	if err != nil && (text != "" || !errors.Is(err, fs.ErrNotExist)) {
		return fmt.Errorf("cannot write %s: %w", path, err)
	}
	if s.notes == nil {
		s.notes = map[string]string{}
	}
	s.notes[path] = text
	return nil
}
