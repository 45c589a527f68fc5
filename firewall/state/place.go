package state

import (
	"errors"
	"path/filepath"
	"syscall"
)

// Place says where a bridge's files are.
type Place struct {
	Bridge   string
	StateDir string
	// RunDir is where the switch's sockets are.
	RunDir string
}

// Store returns the bridge's stored policies.
func (p Place) Store() *Store { return &Store{dir: p.StateDir, runDir: p.RunDir, bridge: p.Bridge} }

// A writer holds the bridge in two places. Writers with different state directories meet in the
// switch's directory, and that one may be removed when the switch restarts.

// StateLock is the path of the first lock.
func (p Place) StateLock() string { return filepath.Join(p.StateDir, p.Bridge+".lock") }

// RunLock is the path of the second.
func (p Place) RunLock() string { return filepath.Join(p.RunDir, p.Bridge+".ovsfw.lock") }

// QueueLock is where orders wait their turn while no daemon runs. They open the bridge only once they have it.
func (p Place) QueueLock() string { return filepath.Join(p.RunDir, p.Bridge+".ovsfw.queue") }

// Socket is where a daemon answers other fwctl commands.
func (p Place) Socket() string { return filepath.Join(p.StateDir, p.Bridge+".sock") }

// SpareSocket is where it answers while the state directory takes no new file.
func (p Place) SpareSocket() string { return filepath.Join(p.RunDir, p.Bridge+".ovsfw.sock") }

// IsDiskFault reports whether err comes from a disk that is full or broken. That is no reason to
// leave a bridge unfiltered, whereas a wrong path or a lack of rights is the user's to mend.
func IsDiskFault(err error) bool {
	for _, fault := range []error{syscall.ENOSPC, syscall.EDQUOT, syscall.EROFS, syscall.EIO, syscall.EUCLEAN, syscall.ESTALE} {
		if errors.Is(err, fault) {
			return true
		}
	}
	return false
}
