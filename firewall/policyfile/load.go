// Package policyfile reads, writes and follows policy files. docs/policy-file.md has the format.
package policyfile

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/internal/yamltree"
)

// maxDirectoryBytes bounds all the files of a directory together.
const maxDirectoryBytes = 4 * yamltree.MaxBytes

// Error lists what is wrong with a policy, each fault as "FILE:LINE:COLUMN: what is wrong".
type Error struct{ Faults []string }

func (e *Error) Error() string { return strings.Join(e.Faults, "\n") }

type file struct {
	name string
	data []byte
}

// Parse reads one file's content. The policy is valid, and its warnings are in Notices.
func Parse(name string, data []byte) (*policy.Policy, error) { return parse([]file{{name, data}}) }

// Load reads a policy file, or a directory of them as one policy. "-" is standard input.
func Load(path string) (*policy.Policy, error) {
	files, err := readAll(path)
	if err != nil {
		return nil, err
	}
	return parse(files)
}

// list returns the files that make up the policy at path.
func list(path string) ([]string, error) {
	if info, err := os.Stat(path); err != nil || !info.IsDir() {
		return []string{path}, nil //nolint:nilerr // Reading the file gives the better error.
	}
	entries, err := os.ReadDir(path)
	var names []string
	for _, entry := range entries {
		// Editors keep their drafts and locks under hidden names, or other endings.
		if name := entry.Name(); !strings.HasPrefix(name, ".") && slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(name))) {
			names = append(names, filepath.Join(path, name))
		}
	}
	if len(names) == 0 {
		return nil, cmp.Or(err, errors.New("the directory has no .yaml, .yml or .json file"))
	}
	return names, err
}

func readAll(path string) ([]file, error) {
	names, err := list(path)
	if err != nil {
		return nil, unreadable(path, err)
	}
	var files []file
	total := 0
	for _, name := range names {
		data, err := read(name)
		if total += len(data); err == nil && total > maxDirectoryBytes {
			err = fmt.Errorf("the directory's files are larger than the limit of %d MiB", maxDirectoryBytes>>20)
		}
		if err != nil {
			return nil, unreadable(name, err)
		}
		files = append(files, file{name, data})
	}
	return files, nil
}

func unreadable(path string, err error) error {
	if detail := new(fs.PathError); errors.As(err, &detail) {
		err = detail.Err
	}
	return fmt.Errorf("%s: %w", path, err)
}

var errBeingWritten = errors.New("another process is still writing it")

func read(name string) ([]byte, error) {
	if name == "-" {
		return yamltree.ReadAll(os.Stdin)
	}
	f, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	// The first half of a policy can be a valid one that filters fewer ports. The kernel refuses
	// a read lease while the file is open for writing, and holds off writers while we have it.
	if _, err := unix.FcntlInt(f.Fd(), unix.F_SETLEASE, unix.F_RDLCK); errors.Is(err, unix.EAGAIN) && grantsLeases(f) {
		return nil, errBeingWritten
	}
	return yamltree.ReadAll(f)
}

// grantsLeases is false for network file systems, which refuse one for reasons of their own.
func grantsLeases(f *os.File) bool {
	var stat unix.Statfs_t
	network := []uint32{unix.NFS_SUPER_MAGIC, unix.CIFS_SUPER_MAGIC, unix.SMB2_SUPER_MAGIC}
	return unix.Fstatfs(int(f.Fd()), &stat) == nil && !slices.Contains(network, uint32(stat.Type))
}
