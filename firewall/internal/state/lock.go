package state

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// Daemon is the holder for which nobody waits.
const Daemon = "fwctl daemon"

// ErrHeld marks the error that another process holds the bridge.
var ErrHeld = errors.New("only one writer may run")

// Lock locks a file, whose directory it creates, in the name of holder. The lock
// ends when the file is closed or the process dies.
func Lock(ctx context.Context, path, holder string) (*os.File, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, fmt.Errorf("cannot create the state directory: %w; run as root, or set --state-dir", err)
	}
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, fmt.Errorf("cannot lock the bridge: %w", err)
	}
	for start := time.Now(); ; time.Sleep(10 * time.Millisecond) {
		err := unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB)
		if err == nil {
			// The name is a courtesy: on a full disk the lock works without it.
			_ = file.Truncate(0)
			_, _ = fmt.Fprintf(file, "%s (pid %d)\n", holder, os.Getpid())
			return file, nil
		}
		other, _ := os.ReadFile(file.Name())
		patience := 30 * time.Second
		if strings.HasPrefix(string(other), Daemon) {
			patience = 300 * time.Millisecond // Long enough for one that is exiting.
		}
		if !errors.Is(err, unix.EWOULDBLOCK) {
			return nil, errors.Join(fmt.Errorf("cannot lock %s: %w", file.Name(), err), file.Close())
		}
		if time.Since(start) > patience || ctx.Err() != nil {
			name := strings.TrimSpace(string(other))
			if name == "" {
				name = "another fwctl"
			}
			return nil, errors.Join(fmt.Errorf("the bridge is locked by %s: %w", name, ErrHeld), file.Close())
		}
	}
}
