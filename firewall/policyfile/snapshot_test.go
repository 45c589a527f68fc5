package policyfile

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"
)

// readWhileEditing takes a snapshot, and calls edit after each file that it reads.
func readWhileEditing(d *directory, edit func(name string)) (string, error) {
	files, err := readSnapshot(d.path, func(name string) ([]byte, error) {
		defer edit(filepath.Base(name))
		return readFile(name)
	})
	if err != nil {
		return "", err
	}
	result, err := parse(files, newMemory(nil))
	if err != nil {
		return "", err
	}
	return summary(result.policy), nil
}

func TestASnapshotNeverMixesTwoMoments(t *testing.T) {
	for _, target := range []string{"a.yaml", "0-new.yaml"} {
		d, moved := newDirectory(t), false
		got, err := readWhileEditing(d, func(string) {
			if !moved { // Port b moves to a file that was read already, or was not listed.
				moved = true
				d.remove("a.yaml")
				d.replace(target, portsFile("a", "b"))
				d.replace("b.yaml", "version: 1\nports: []")
			}
		})
		if got != "1 a b" || err != nil {
			t.Errorf("%s: got %q, %v", target, got, err)
		}
	}
}

func TestASnapshotRereadsOnlyWhatChanged(t *testing.T) {
	d, reads := newDirectory(t), 0
	got, err := readWhileEditing(d, func(name string) {
		reads++
		if name != "a.yaml" {
			d.replace("a.yaml", portsFile("a", strings.Repeat("c", reads)))
		}
	})
	if got != "1 a b ccc" || err != nil || reads != 4 {
		t.Errorf("got %q, %v after %d reads", got, err, reads)
	}
}

func TestASnapshotGivesUpOnAFileThatChangesUnderEveryRead(t *testing.T) {
	d := newDirectory(t)
	if got, err := readWhileEditing(d, func(name string) { d.append(name, "#") }); !errors.Is(err, errBeingWritten) {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestADirectorysFilesAreLimitedInNumberAndSize(t *testing.T) {
	entries, err := fs.ReadDir(fstest.MapFS{"a.yaml": {}}, ".")
	must(t, err)
	for len(entries) <= maxFiles {
		entries = append(entries, entries...)
	}
	_, err = policyFiles("d", entries)
	expectError(t, err, "limit of 50000")

	d, large := newDirectory(t), make([]byte, 16<<20)
	for n := range 2 {
		d.replace(fmt.Sprint(n, ".yaml"), "")
	}
	_, err = readSnapshot(d.path, func(string) ([]byte, error) { return large, nil })
	expectError(t, err, "limit of 64 MiB")
}
