package policyfile

import (
	"context"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/fsnotify/fsnotify"

	"github.com/ovsfw/ovsfw/firewall/policy"
)

const (
	// A file changed in place is read once it has been quiet for this long, in case a script is
	// appending to it piece by piece.
	quietAfterWrite = 100 * time.Millisecond
	// Some editors move a file away before they write the new one. That gap is no failure.
	quietAfterLoss = 500 * time.Millisecond
	// longestWait ends the wait for quiet under a steady stream of changes.
	longestWait = time.Second
	// A change this soon after the last one was read is part of a burst, which waits for quiet too.
	burstGap = 5 * time.Millisecond
	// writerPatience is how long a writer may keep the files from being read before that is reported.
	writerPatience = 5 * time.Second
	// pollInterval covers file systems that send no events, such as Proxmox's /etc/pve.
	pollInterval = 2 * time.Second
	eventBuffer  = 1024
)

// Sink takes what a source finds.
type Sink interface {
	Offer(*policy.Policy)
	// Report takes a failure, or nil when the last policy offered is still the source's.
	Report(error)
}

// A follower decides when to read the files. Its hold decides whether what was read may be offered.
type follower struct {
	path    string
	sink    Sink
	watcher *fsnotify.Watcher
	hold    hold
	known   *memory
	// listPaths are the lists that the last load named. They are followed as the policy's files are.
	listPaths []string

	// loaded has the stamps of the last load, and seen those of the last check.
	loaded, seen map[string]stamp
	// firstChange is when the files began to differ from loaded.
	firstChange time.Time
	lastLoad    time.Time
	// loadAt is when the files will have been quiet for long enough, and holdEnds when a policy
	// on hold may be admitted. Each is zero if there is nothing to wait for.
	loadAt, holdEnds time.Time
	// failure is why the last load gave no policy, or nil.
	failure error
}

// Follow offers the policy at path now and whenever it or one of its lists changes, until ctx ends.
// A value on reload makes it read the files again at once. A policy that unfilters a port is offered only
// when the files have said so for a second. InForce is as for [LoadAfter].
func Follow(ctx context.Context, inForce func() *policy.Policy, path string, reload <-chan os.Signal, sink Sink) {
	f := &follower{path: path, sink: sink, known: newMemory(inForce)}
	watcher, err := fsnotify.NewBufferedWatcher(eventBuffer)
	if err != nil { // Polling covers a host that is out of watches.
		f.run(ctx, nil, reload)
		return
	}
	defer watcher.Close()
	go func() {
		for range watcher.Errors { // Lost events do not matter: the files themselves are compared.
		}
	}()
	f.watcher = watcher
	f.run(ctx, watcher.Events, reload)
}

func (f *follower) run(ctx context.Context, events <-chan fsnotify.Event, reload <-chan os.Signal) {
	f.load(ctx)
	for {
		select {
		case <-ctx.Done():
			return
		case <-reload:
			f.load(ctx)
		case <-events:
			for range len(events) { // One check covers them all.
				<-events
			}
		case <-time.After(f.pause()):
		}
		f.check(ctx)
	}
}

// pause returns how long there is nothing to do, unless a file changes.
func (f *follower) pause() time.Duration {
	pause := pollInterval
	for _, deadline := range []time.Time{f.loadAt, f.holdEnds} {
		if !deadline.IsZero() {
			pause = min(pause, time.Until(deadline))
		}
	}
	return pause
}

func reached(deadline time.Time) bool { return !deadline.IsZero() && !time.Now().Before(deadline) }

// check compares the files with those last seen, and does what is due.
func (f *follower) check(ctx context.Context) {
	current := f.stamps()
	changed := !maps.Equal(current, f.seen)
	fileGone := lostFile(f.seen, current)
	if changed {
		f.schedule(current)
	}
	quiet := f.loadAt.IsZero()
	switch {
	case reached(f.loadAt), quiet && reached(f.holdEnds):
		f.load(ctx)
	case reached(f.holdEnds), changed && f.hold.active(), fileGone:
		f.trackAbsences()
	case quiet && (isReadFailure(f.failure) || f.known.lists.someUnreadable()) && time.Since(f.lastLoad) >= pollInterval:
		f.load(ctx)
	case quiet && f.failure == nil && !f.hold.active():
		f.sink.Report(nil)
	}
}

// stamps returns those of the policy's files and of its lists.
func (f *follower) stamps() map[string]stamp {
	stamps, err := stampAll(f.path)
	if err != nil { // A directory that cannot be listed counts as empty, and load says why.
		stamps = map[string]stamp{}
	}
	for _, path := range f.listPaths {
		stamps[path] = stampOf(path)
	}
	return stamps
}

// followLists goes over to the lists that a load has just named, as they were when it read them.
func (f *follower) followLists() {
	for _, path := range f.listPaths {
		delete(f.seen, path)
	}
	f.listPaths = nil
	for path, list := range f.known.lists.named {
		if _, isPolicyFile := f.seen[path]; !isPolicyFile {
			f.seen[path] = list.stamp
			f.listPaths = append(f.listPaths, path)
		}
	}
	if len(f.listPaths) > 0 {
		f.watch()
	}
}

// isReadFailure reports whether err may pass without a change to the files, as an I/O error can.
func isReadFailure(err error) bool { return errors.As(err, new(syscall.Errno)) }

// schedule sets the time of the next load, after a change.
func (f *follower) schedule(current map[string]stamp) {
	if f.loadAt.IsZero() {
		f.firstChange = time.Now()
	}
	// A file that comes back after a gap has a new inode, but was not renamed into place.
	quiet := max(quietPeriod(f.loaded, current), quietPeriod(f.seen, current))
	if f.firstChange.Sub(f.lastLoad) < burstGap {
		quiet = max(quiet, quietAfterWrite)
	}
	f.seen = current
	f.loadAt = time.Now().Add(min(quiet, longestWait-time.Since(f.firstChange)))
}

// quietPeriod is zero if all that happened is that whole files were renamed over old ones.
func quietPeriod(earlier, later map[string]stamp) time.Duration {
	if lostFile(earlier, later) {
		return quietAfterLoss
	}
	for name, now := range later {
		before := earlier[name]
		isNew := before == stamp{}
		if now != before && (isNew || now.size == 0 || now.inode == before.inode) {
			return quietAfterWrite
		}
	}
	return 0
}

func lostFile(earlier, later map[string]stamp) bool {
	for name, before := range earlier {
		if before != (stamp{}) && later[name] == (stamp{}) {
			return true
		}
	}
	return false
}

// load reads the files, and offers their policy, puts it on hold or reports a failure.
func (f *follower) load(ctx context.Context) {
	if f.loadAt.IsZero() {
		f.firstChange = time.Now()
	}
	f.loadAt = time.Time{}
	f.holdEnds = time.Time{}
	f.seen = f.stamps()
	f.watch()
	next, err := f.read(ctx)
	f.followLists()
	if ctx.Err() != nil {
		return
	}
	if errors.Is(err, errBeingWritten) {
		f.loadAt = time.Now().Add(quietAfterWrite)
		if time.Since(f.firstChange) >= writerPatience {
			f.sink.Report(err)
		}
		return
	}
	f.loaded = f.seen
	f.lastLoad = time.Now()
	f.failure = err
	if err != nil {
		f.hold.restart()
		f.sink.Report(err)
		return
	}
	f.submit(next)
}

// trackAbsences reads files that are not quiet yet, so that a port's time on hold runs from the
// moment when it went, and ends if it comes back. All else is left to the load that is due.
func (f *follower) trackAbsences() {
	f.holdEnds = time.Time{}
	if f.hold.inForce == nil {
		return
	}
	next, err := f.readUpdate()
	switch {
	case err != nil:
	case len(droppedPorts(f.hold.inForce, next)) == 0:
		f.hold.restart()
	default:
		f.submit(next)
	}
}

func (f *follower) submit(next *parsed) {
	if admitted := f.hold.admit(next, time.Now()); admitted != nil {
		f.sink.Offer(admitted.policy)
	}
	f.holdEnds = f.hold.deadline()
}

func (f *follower) read(ctx context.Context) (*parsed, error) {
	if f.hold.inForce != nil {
		return f.readUpdate()
	}
	return loadSettled(ctx, f.path, f.known)
}

// readUpdate refuses files that look cut short beside the policy in force.
func (f *follower) readUpdate() (*parsed, error) {
	next, err := loadOnce(f.path, f.known)
	if err != nil {
		return nil, err
	}
	for _, name := range slices.Sorted(maps.Values(droppedPorts(f.hold.inForce, next))) {
		if next.lacksPorts[name] {
			return nil, cutShort(name)
		}
	}
	return next, nil
}

// watch follows directories, which outlive an editor's rename, and those that links point into.
// Polling covers a watch that cannot be added.
func (f *follower) watch() {
	if f.watcher == nil {
		return
	}
	wanted := map[string]bool{filepath.Dir(f.path): true, filepath.Clean(f.path): true}
	for _, path := range f.listPaths {
		wanted[filepath.Dir(path)] = true
	}
	for name := range f.seen {
		if target, err := filepath.EvalSymlinks(name); err == nil {
			wanted[filepath.Dir(target)] = true
		}
	}
	for _, path := range f.watcher.WatchList() { // A link that moves on with each release would use up the host's watches.
		if !wanted[path] {
			_ = f.watcher.Remove(path)
		}
	}
	for path := range wanted {
		_ = f.watcher.Add(path)
	}
}
