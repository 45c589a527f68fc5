package policyfile

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/ovsfw/ovsfw/firewall/policyfile/yamltree"
)

const (
	// These bound all the files of a directory together. There is room for a file for each port.
	maxDirectoryBytes = 4 * yamltree.MaxBytes
	maxFiles          = 50_000
	// snapshotAttempts is how often files that change under the reader are read again.
	snapshotAttempts = 20
)

var errBeingWritten = errors.New("another process is still writing it")

type file struct {
	name string
	data []byte
	// stamp was taken before data was read.
	stamp stamp
}

// A stamp changes whenever its file does. It is zero for a file that cannot be reached, such as
// the target of a dangling link.
type stamp struct {
	inode   uint64
	size    int64
	changed syscall.Timespec
}

func stampOf(name string) stamp {
	var stat syscall.Stat_t
	if syscall.Stat(name, &stat) != nil {
		return stamp{}
	}
	return stamp{stat.Ino, stat.Size, stat.Ctim}
}

// stampAll returns the stamps of the files that make up the policy at path, by their names.
func stampAll(path string) (map[string]stamp, error) {
	names := []string{path}
	if isDirectory(path) {
		entries, err := os.ReadDir(path)
		if err == nil {
			names, err = policyFiles(path, entries)
		}
		if err != nil {
			return nil, unreadable(path, err)
		}
	}
	stamps := make(map[string]stamp, len(names))
	for _, name := range names {
		stamps[name] = stampOf(name)
	}
	return stamps, nil
}

func isDirectory(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

func policyFiles(directory string, entries []fs.DirEntry) ([]string, error) {
	var names []string
	for _, entry := range entries {
		// Editors keep their drafts and locks under hidden names, or other endings.
		name := entry.Name()
		ending := strings.ToLower(filepath.Ext(name))
		if !strings.HasPrefix(name, ".") && slices.Contains([]string{".yaml", ".yml", ".json"}, ending) {
			names = append(names, filepath.Join(directory, name))
		}
	}
	switch {
	case len(names) == 0:
		return nil, errors.New("the directory has no .yaml, .yml or .json file")
	case len(names) > maxFiles:
		return nil, fmt.Errorf("the directory has more policy files than the limit of %d", maxFiles)
	}
	return names, nil
}

// readSnapshot returns the files of the policy at path, in order, as they all were at one moment.
//
// That moment is the end of a round of reads: each file was stamped before it was read, and has
// the same stamp afterwards. A later round reads only what changed, and checks those files again
// before the others. So it takes only a short gap in the edits, however large the directory is.
func readSnapshot(path string, read func(name string) ([]byte, error)) ([]file, error) {
	before, err := stampAll(path)
	if err != nil {
		return nil, err
	}
	files := map[string]file{}
	for range snapshotAttempts {
		fresh, readErr := readChanged(files, before, read)
		steady := !slices.ContainsFunc(fresh, func(name string) bool { return stampOf(name) != files[name].stamp })
		after, err := stampAll(path)
		if err != nil {
			return nil, err
		}
		if readErr != nil && maps.Equal(before, after) { // No edit explains the failure.
			return nil, readErr
		}
		if readErr == nil && steady && sameExcept(fresh, before, after) {
			byName := func(a, b file) int { return strings.Compare(a.name, b.name) }
			return slices.SortedFunc(maps.Values(files), byName), nil
		}
		before = after
	}
	return nil, unreadable(path, errBeingWritten)
}

// readChanged brings files up to date with stamps, and returns the sorted names that it read.
func readChanged(files map[string]file, stamps map[string]stamp, read func(string) ([]byte, error)) ([]string, error) {
	maps.DeleteFunc(files, func(name string, f file) bool { return f.stamp != stamps[name] || f.stamp == stamp{} })
	var fresh []string
	total := 0
	for _, name := range slices.Sorted(maps.Keys(stamps)) {
		if _, current := files[name]; !current {
			beforeRead := stampOf(name)
			data, err := read(name)
			if err != nil {
				return fresh, unreadable(name, err)
			}
			files[name] = file{name, data, beforeRead}
			fresh = append(fresh, name)
		}
		total += len(files[name].data)
		if total > maxDirectoryBytes {
			const limit = maxDirectoryBytes >> 20
			return fresh, fmt.Errorf("%s: the directory's files are larger than the limit of %d MiB", name, limit)
		}
	}
	return fresh, nil
}

// sameExcept reports whether two listings have the same names, and the same stamps for all but the
// sorted exceptions.
func sameExcept(exceptions []string, before, after map[string]stamp) bool {
	for name, old := range before {
		now, present := after[name]
		_, excepted := slices.BinarySearch(exceptions, name)
		if !present || now != old && !excepted {
			return false
		}
	}
	return len(before) == len(after)
}

func unreadable(path string, err error) error {
	if detail := new(fs.PathError); errors.As(err, &detail) {
		err = detail.Err
	}
	return fmt.Errorf("%s: %w", path, err)
}

func readFile(name string) ([]byte, error) {
	if info, err := os.Stat(name); err == nil && !info.Mode().IsRegular() {
		return nil, errors.New("is not a regular file") // Opening a pipe could block for ever.
	}
	f, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	// The first half of a policy can be a valid one that filters fewer ports. The kernel refuses
	// a read lease while the file is open for writing, and holds off writers while we have it.
	_, err = unix.FcntlInt(f.Fd(), unix.F_SETLEASE, unix.F_RDLCK)
	if errors.Is(err, unix.EAGAIN) && grantsLeases(f) {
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
