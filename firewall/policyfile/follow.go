package policyfile

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/fsnotify/fsnotify"

	"github.com/ovsfw/ovsfw/firewall/policy"
)

const (
	// A file changed in place is read once it has been quiet for this long, in case a script is
	// appending to it piece by piece. Under a steady stream it is read after longestWait.
	quietAfterWrite = 100 * time.Millisecond
	// Some editors move a file away before they write the new one. Acting on that gap would
	// leave a VM unfiltered.
	quietAfterLoss = 500 * time.Millisecond
	longestWait    = time.Second
	// A change this soon after the last one was read is part of a burst, which waits likewise.
	burstGap = 5 * time.Millisecond
	// pollInterval covers file systems that send no events, such as Proxmox's /etc/pve.
	pollInterval = 2 * time.Second
)

// Sink takes what a source finds.
type Sink interface {
	Offer(*policy.Policy)
	// Report takes a failure, or nil when the last policy offered is still the source's.
	Report(error)
}

type stamp struct {
	inode   uint64
	size    int64
	changed syscall.Timespec
}

type follower struct {
	path    string
	sink    Sink
	watcher *fsnotify.Watcher

	// loaded is the files as they were last read, and seen as they were last looked at.
	loaded, seen          map[string]stamp
	firstChange, lastLoad time.Time
	due                   time.Time
	failed                bool
}

// Follow offers the policy at path now and whenever it changes, until ctx ends. A value on
// reload makes it read the files again at once.
func Follow(ctx context.Context, path string, reload <-chan os.Signal, sink Sink) {
	f := &follower{path: path, sink: sink}
	var events <-chan fsnotify.Event
	var lost <-chan error
	if watcher, err := fsnotify.NewWatcher(); err == nil { // Polling covers a host that is out of watches.
		defer watcher.Close()
		f.watcher, events, lost = watcher, watcher.Events, watcher.Errors
	}
	f.load()
	for {
		wait := pollInterval
		if !f.due.IsZero() {
			wait = time.Until(f.due)
		}
		select {
		case <-ctx.Done():
			return
		case <-reload:
			f.load()
		case <-events:
		case <-lost: // Lost events do not matter: the files themselves are compared.
		case <-time.After(wait):
		}
		f.look()
	}
}

// watch follows directories, which outlive an editor's rename, and those that links point into.
func (f *follower) watch() {
	if f.watcher == nil {
		return
	}
	_, _ = f.watcher.Add(filepath.Dir(f.path)), f.watcher.Add(f.path) // Polling covers a failure.
	for name := range f.seen {
		if target, err := filepath.EvalSymlinks(name); err == nil {
			_ = f.watcher.Add(filepath.Dir(target))
		}
	}
}

func (f *follower) stamps() map[string]stamp {
	names, _ := list(f.path)
	stamps := map[string]stamp{}
	for _, name := range names {
		var stat syscall.Stat_t
		if syscall.Stat(name, &stat) == nil {
			stamps[name] = stamp{stat.Ino, stat.Size, stat.Ctim}
		}
	}
	return stamps
}

func (f *follower) look() {
	if current := f.stamps(); !maps.Equal(current, f.seen) {
		if f.due.IsZero() {
			f.firstChange = time.Now()
		}
		// A file that comes back after a gap has a new inode, but was not renamed into place.
		quiet := max(quietPeriod(f.loaded, current), quietPeriod(f.seen, current))
		if f.seen = current; f.firstChange.Sub(f.lastLoad) < burstGap {
			quiet = max(quiet, quietAfterWrite)
		}
		if quiet < quietAfterLoss {
			quiet = min(quiet, longestWait-time.Since(f.firstChange))
		}
		f.due = time.Now().Add(quiet)
	}
	if f.due.IsZero() && !f.failed {
		f.sink.Report(nil)
	} else if !f.due.IsZero() && !time.Now().Before(f.due) {
		f.load()
	}
}

// quietPeriod is zero if all that happened is that whole files were renamed over old ones.
func quietPeriod(earlier, later map[string]stamp) (quiet time.Duration) {
	for name := range earlier {
		if _, present := later[name]; !present {
			return quietAfterLoss
		}
	}
	for name, now := range later {
		if before, known := earlier[name]; !known || now != before && (now.size == 0 || now.inode == before.inode) {
			quiet = quietAfterWrite
		}
	}
	return quiet
}

func (f *follower) load() {
	f.seen, f.due = f.stamps(), time.Time{}
	f.watch()
	files, err := readAll(f.path)
	if busy := errors.Is(err, errBeingWritten); busy || quietPeriod(f.seen, f.stamps()) > 0 {
		f.due = time.Now().Add(quietAfterWrite)
		if !busy || time.Since(f.firstChange) < 5*longestWait {
			return
		}
	} else {
		f.loaded = f.seen
	}
	var p *policy.Policy
	if err == nil {
		p, err = parse(files)
	}
	if err == nil && p.Ports == nil {
		err = fmt.Errorf(`%s has no "ports" and may be cut short; to filter no port, add "ports: []"`, f.path)
	}
	if f.lastLoad, f.failed = time.Now(), err != nil; f.failed {
		f.sink.Report(err)
	} else {
		f.sink.Offer(p)
	}
}
