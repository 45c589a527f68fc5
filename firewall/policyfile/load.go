// Package policyfile reads, writes and follows policy files. docs/policy-file.md has the format.
package policyfile

import (
	"context"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/firewall/policyfile/yamltree"
)

// settleAttempts is how often a directory that is being edited is read again, a holdTime apart.
const settleAttempts = 3

// Error lists what is wrong with a policy, each fault as "FILE:LINE:COLUMN: what is wrong".
type Error struct {
	Faults []string
	// FailsItsTests is the policy, if it is valid and only its tests fail. It may be examined, but not enforced.
	FailsItsTests *policy.Policy
}

func (e *Error) Error() string { return strings.Join(e.Faults, "\n") }

// Parse reads one file's content. The policy is valid, and its warnings are in Notices. Its Ports
// are nil only if the file has no "ports" key, which is how a file that was cut short often looks.
// It passes its own tests. The lists that it names are read from the disk, relative to name.
func Parse(name string, data []byte) (*policy.Policy, error) {
	result, err := parse([]file{{name: name, data: data}}, newMemory(nil))
	if err != nil {
		return nil, err
	}
	return result.policy, nil
}

// Load reads a policy file, or a directory of them as one policy. "-" is standard input.
//
// A directory is read as it was at one moment. If it changed in the last second, Load waits for the
// rest of that second and reads it again, in case it is half-way through being copied.
func Load(path string) (*policy.Policy, error) { return LoadAfter(nil, path) }

// LoadAfter is [Load] for a policy that is to replace another. A list that is missing, empty or damaged
// keeps the content that it has there. The function, and its result, may be nil.
func LoadAfter(inForce func() *policy.Policy, path string) (*policy.Policy, error) {
	result, err := loadSettled(context.Background(), path, newMemory(inForce))
	if err != nil {
		return nil, err
	}
	return result.policy, nil
}

// loadSettled is for a reader that has no earlier policy, and so cannot tell that a port is missing.
func loadSettled(ctx context.Context, path string, known *memory) (*parsed, error) {
	first, err := loadOnce(path, known)
	if err != nil || !isDirectory(path) {
		return first, err
	}
	pause := min(holdTime-time.Since(lastChange(path)), holdTime) // A file server's clock may be ahead.
	if pause <= 0 {
		return first, nil
	}
	h := hold{inForce: first}
	for range settleAttempts {
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-time.After(pause):
		}
		next, err := loadOnce(path, known)
		if err != nil {
			return nil, err
		}
		if admitted := h.admit(next, time.Now()); admitted != nil {
			return admitted, nil
		}
		pause = holdTime
	}
	return nil, unreadable(path, errBeingWritten)
}

// lastChange returns when a directory, or one of its policy files, last changed.
func lastChange(directory string) time.Time {
	stamps, _ := stampAll(directory) // If the files have just gone, the directory's own stamp shows it.
	own := stampOf(directory)
	latest := own.changed.Nano()
	for _, s := range stamps {
		latest = max(latest, s.changed.Nano())
	}
	return time.Unix(0, latest)
}

func loadOnce(path string, known *memory) (*parsed, error) {
	files, err := readFiles(path)
	if err != nil {
		return nil, err
	}
	result, err := parse(files, known)
	if err == nil && result.policy.LooksCutShort(0) {
		return nil, cutShort(path)
	}
	return result, err
}

func readFiles(path string) ([]file, error) {
	if !isStream(path) {
		return readSnapshot(path, readFile)
	}
	data, err := ReadInput(path)
	if err != nil {
		return nil, unreadable(path, err)
	}
	return []file{{name: path, data: data}}, nil
}

func cutShort(name string) error { return fmt.Errorf("%s %w", name, policy.ErrCutShort) }

// isStream reports whether path can be read only once, as a pipe can.
func isStream(path string) bool {
	info, err := os.Stat(path)
	return path == "-" || err == nil && !info.IsDir() && !info.Mode().IsRegular()
}

// ReadInput reads a file, or with "-" standard input, up to the size that a policy may have.
func ReadInput(path string) ([]byte, error) {
	if path == "-" {
		return yamltree.ReadAll(os.Stdin)
	}
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return yamltree.ReadAll(f)
}
