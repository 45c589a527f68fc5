package state

import (
	"cmp"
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

// Lock locks a file, whose directory it creates, in the name of holder. The lock ends with unlock,
// which is never nil, or when the process dies.
func Lock(ctx context.Context, path, holder string) (unlock func(), err error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return func() {}, fmt.Errorf("cannot create the state directory: %w; run as root, or set --state-dir", err)
	}
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return func() {}, fmt.Errorf("cannot lock the bridge: %w", err)
	}
	if err := awaitLock(ctx, file); err != nil {
		return func() {}, errors.Join(err, file.Close())
	}
	// The name is a courtesy: on a full disk the lock works without it.
	_ = file.Truncate(0)
	_, _ = fmt.Fprintf(file, "%s (pid %d)\n", holder, os.Getpid())
	return func() { _ = file.Close() }, nil
}

// awaitLock gives up only if one holder keeps the lock for long. A queue that moves may take any time.
func awaitLock(ctx context.Context, file *os.File) error {
	var holder string
	var since time.Time
	for start := time.Now(); ; time.Sleep(min(5*time.Millisecond+time.Since(start)/20, 250*time.Millisecond)) {
		err := unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB)
		if err == nil {
			return nil
		}
		if !errors.Is(err, unix.EWOULDBLOCK) {
			return fmt.Errorf("cannot lock %s: %w", file.Name(), err)
		}
		name, _ := os.ReadFile(file.Name())
		if now := cmp.Or(strings.TrimSpace(string(name)), "another fwctl"); now != holder {
			holder = now
			since = time.Now()
		}
		patience := 30 * time.Second
		if strings.HasPrefix(holder, Daemon) {
			patience = 300 * time.Millisecond // Long enough for one that is exiting.
		}
		if time.Since(since) > patience || ctx.Err() != nil {
			return fmt.Errorf("the bridge is locked by %s: %w", holder, ErrHeld)
		}
	}
}
