package fleet

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"sync/atomic"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/cenkalti/backoff/v5"
	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/firewall/report"
)

// Daemon is what a host's follower needs of a [daemon.Daemon].
type Daemon interface {
	Enforce(context.Context, *policy.Policy) error
	Report(error)
	Status() *report.Status
	FleetPolicy() *policy.Policy
	Claims() []policy.Learned
	ClaimsChanged() <-chan struct{}
	PluggedMACs() []policy.MAC
}

// Member is a host as it takes part in a fleet.
type Member struct {
	Cluster Cluster
	ID      string
	// Version is that of fwctl.
	Version string
	// Turns, unless nil, is a semaphore for unpacking policies. It is for members that share one process.
	Turns chan struct{}
}

func (m Member) unpack(v Version, packed []byte) (*policy.Policy, error) {
	if m.Turns != nil {
		m.Turns <- struct{}{}
		defer func() { <-m.Turns }()
	}
	return unpack(v, packed)
}

const (
	// beatInterval sets what an idle fleet costs etcd, and how soon a host notices a partition.
	beatInterval = 5 * time.Second
	// The daemon is looked at often while a change is under way, and less and less often after that.
	shortestLook = 5 * time.Millisecond
	longestLook  = 2 * time.Second
	// quietTime is how long a host may be between two members without saying so.
	quietTime    = 2 * time.Second
	longestRetry = 3 * time.Second
	// longestRound is far more than the largest policy takes to fetch.
	longestRound = time.Minute
	// A cluster that does not answer may be overloaded, and many hosts that hurry back would keep it so.
	longestRest = 15 * time.Second
)

// A follower is one loop. Only connecting and enforcing, which can take long, run beside it.
type follower struct {
	Member
	daemon Daemon
	self   identity
	*intent

	// link is nil while the host is out of touch. Absence says why, and absentSince since when.
	link        *link
	absence     error
	absentSince time.Time
	dialed      chan dialResult
	retry       backoff.BackOff
	// touched is when etcd last answered a beat, and nextBeat when one is due.
	touched, nextBeat time.Time

	// fault is what is wrong with the manifest, or with its policy. Told is what the daemon has heard.
	fault error
	told  string

	// offered is the last policy that the daemon was given. It has yet to answer while busy is set.
	offered  *policy.Policy
	busy     bool
	answered chan error
	answer   error

	report Report
	// full is set from a write that etcd has no room for, until the next beat that succeeds.
	full bool
	// watched is link again, for the timer that notices when the loop stands still.
	watched atomic.Pointer[link]
}

type dialResult struct {
	link *link
	err  error
	took time.Duration
}

// Follow keeps the daemon at the fleet's policy, and tells the fleet about it, until ctx ends. A value
// on reload has everything read and offered anew.
func (m Member) Follow(ctx context.Context, daemon Daemon, reload <-chan os.Signal) {
	f := &follower{
		Member: m, daemon: daemon, self: identity{m.ID, time.Now()}, intent: newIntent(daemon.FleetPolicy()),
		offered: daemon.FleetPolicy(), absentSince: time.Now(), dialed: make(chan dialResult), answered: make(chan error, 1),
		retry: &backoff.ExponentialBackOff{InitialInterval: 100 * time.Millisecond, Multiplier: 2, RandomizationFactor: 0.5, MaxInterval: longestRetry},
	}
	go f.dial(ctx, 0)
	stall := time.AfterFunc(longestRound, f.giveUpStalledLink)
	defer stall.Stop()
	for pause := shortestLook; ctx.Err() == nil; {
		settled, err := f.round(ctx)
		if !stall.Reset(longestRound) {
			f.told = errStalled.Error()
		}
		if errors.Is(err, rpctypes.ErrNoSpace) { // It can still be read, and the host's lease lives on.
			f.full = true
			f.nextBeat = time.Now().Add(beatInterval)
			f.link.reported = ""
		} else if err != nil {
			f.lose(ctx, err)
		}
		if pause = min(pause+pause/4, longestLook); settled || f.busy { // The daemon's answer wakes the loop.
			pause = longestLook
		}
		if f.wait(ctx, pause, reload) {
			pause = shortestLook
		}
	}
	if f.link != nil {
		f.link.leave()
	}
}

var errStalled = fmt.Errorf("the host has not followed etcd for %s", longestRound)

// giveUpStalledLink is for a call that outlasts all deadlines. The host's lease then runs out, so that the fleet sees it too.
func (f *follower) giveUpStalledLink() {
	f.daemon.Report(errStalled)
	if l := f.watched.Load(); l != nil {
		l.close()
	}
}

// wait reports whether anything has happened.
func (f *follower) wait(ctx context.Context, pause time.Duration, reload <-chan os.Signal) bool {
	var changes <-chan []*mvccpb.Event
	var broken <-chan error
	if f.link != nil {
		changes, broken = f.link.changes, f.link.broken
	}
	select {
	case <-ctx.Done():
	case <-time.After(pause):
		return false
	case events := <-changes:
		f.link.take(events)
		f.stale = true
	case err := <-broken:
		f.lose(ctx, err)
	case result := <-f.dialed:
		f.connected(ctx, result)
	case f.answer = <-f.answered:
		f.busy, f.told = false, "" // An offer makes the daemon forget what was wrong with its source.
	case <-f.daemon.ClaimsChanged():
	case <-reload:
		f.offered, f.digest, f.told, f.stale, f.nextBeat = nil, "", "", true, time.Time{}
	}
	return true
}

func (f *follower) dial(ctx context.Context, pause time.Duration) {
	sleep(ctx, pause)
	start := time.Now()
	l, err := f.Cluster.link(ctx, f.self)
	select {
	case f.dialed <- dialResult{l, err, time.Since(start)}:
	case <-ctx.Done():
		if l != nil {
			l.close()
		}
	}
}

func (f *follower) connected(ctx context.Context, result dialResult) {
	if result.err != nil {
		f.absence = result.err
		pause := f.retry.NextBackOff()
		if result.took >= requestTimeout {
			pause += rand.N(min(time.Since(f.absentSince), longestRest))
		}
		go f.dial(ctx, pause)
		return
	}
	f.link, f.nextBeat = result.link, time.Time{}
	f.watched.Store(f.link)
	f.distrust(f.touched)
}

// lose leaves the lease to run out, so that a host which only changes members is never gone.
func (f *follower) lose(ctx context.Context, err error) {
	if ctx.Err() != nil {
		return
	}
	f.link.close()
	if f.absence == nil {
		f.absentSince = time.Now()
	}
	f.link, f.absence = nil, err
	go f.dial(ctx, f.retry.NextBackOff())
}

// round works from the whole state, as the daemon's loop does. An error is the link's.
func (f *follower) round(ctx context.Context) (settled bool, err error) {
	beatIsDue := !time.Now().Before(f.nextBeat)
	if f.link != nil && (f.stale || beatIsDue) {
		err = f.readPolicy(ctx, beatIsDue)
	}
	f.tellDaemon(beatIsDue)
	settled = f.lookAtDaemon()
	edits := f.settleAddresses(settled)
	if f.offer(ctx) {
		settled = false
	}
	if f.link == nil || err != nil || f.full && !beatIsDue {
		return settled, err
	}
	if err := f.link.writeClaims(ctx, edits); err != nil {
		return settled, err
	}
	if !beatIsDue {
		return settled, f.link.tell(ctx, encode(f.report))
	}
	return settled, f.beat(ctx)
}

func (f *follower) beat(ctx context.Context) error {
	start, couldClaim := time.Now(), f.link.mayClaim()
	if err := f.link.beat(ctx, encode(f.report)); err != nil {
		return err
	}
	f.touched, f.nextBeat = start, start.Add(beatInterval/2+rand.N(beatInterval/2))
	if f.absence != nil || couldClaim != f.link.mayClaim() {
		f.absence, f.nextBeat, f.unclaimed = nil, time.Time{}, true // The next round has news for the daemon, or may claim.
	}
	if f.full {
		f.full, f.stale = false, true // Its claims may not have gone in.
	}
	f.retry.Reset()
	return nil
}

// readPolicy takes the manifest's policy, unless the host must keep its own. One that could not be
// read is tried again when asked, since a push may have mended it.
func (f *follower) readPolicy(ctx context.Context, again bool) error {
	m := f.link.manifest
	switch {
	case m == nil:
		f.fault = f.link.manifestErr
		return nil
	case m.Serial < f.serial():
		f.fault = errors.New(`etcd has an older policy than this host, as after a restore from a backup; "fwctl fleet push" goes on from here`)
		return nil
	case m.Serial == f.unreadable && (!again || time.Since(f.tried) < 6*beatInterval):
		return nil
	}
	version, p := m.versionFor(f.ID), f.base
	if version.Digest != f.digest {
		packed, err := f.link.fetch(ctx, version)
		if err != nil {
			return err
		}
		if p, f.fault = f.unpack(version, packed); f.fault != nil {
			f.unreadable, f.tried = m.Serial, time.Now()
			return nil //nolint:nilerr // The link is not at fault.
		}
	}
	f.fault, f.unreadable = nil, 0
	f.adopt(p, version.Digest, m.Serial)
	return nil
}

// trouble is what keeps the host from knowing that it has the fleet's policy.
func (f *follower) trouble() error {
	switch {
	case f.absence != nil && time.Since(f.absentSince) > quietTime:
		return fmt.Errorf("out of touch with etcd: %w", f.absence)
	case f.link == nil:
		return f.fault
	case f.link.displaced:
		return errTwin
	case f.fault != nil:
		return f.fault
	case f.full:
		return errFull
	}
	return f.link.blocks.err()
}

// tellDaemon reports each trouble once. Without one, it confirms the policy at each beat.
func (f *follower) tellDaemon(beatIsDue bool) {
	switch err := f.trouble(); {
	case err != nil && err.Error() != f.told:
		f.told = err.Error()
		f.daemon.Report(err)
	case err == nil && f.link != nil && !f.busy && f.isOffered() && (beatIsDue || f.told != ""):
		f.told = ""
		f.daemon.Report(nil)
	}
}
