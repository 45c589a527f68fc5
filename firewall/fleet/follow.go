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
	"github.com/ovsfw/ovsfw/firewall/state"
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
	// Uses, unless nil, returns when the host's rules have last decided packets.
	Uses func() state.Uses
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

// A follower is one loop on a host. Only connecting and enforcing, which can take long, run beside it.
//
// Each round takes news from etcd into the intent, hands the intent to the daemon, and writes back the host's claims
// and its report. The host is always in one of three states with etcd:
//
//	dialing ──connected──▶ linked ──first beat──▶ live (it has an etcd lease, and may claim addresses)
//	   ▲                      │                     │
//	   └──── any failure ─────┴─────────────────────┘
//
// In every state it goes on enforcing the intent. Nothing that etcd lacks takes a rule, a block or an address away.
type follower struct {
	Member
	daemon Daemon
	*intent
	contact
	handover

	// policyFault is what is wrong with the manifest, or with its policy.
	policyFault error
	// reportedTrouble is what the daemon has last been told is wrong.
	reportedTrouble string
	// report is what the host says of itself.
	report Report
}

// contact is how a host stands with etcd.
type contact struct {
	self identity
	// link is nil while the host is out of touch. Absence says why, and absentSince since when.
	link        *link
	absence     error
	absentSince time.Time
	// watched is link again, for the timer that notices when the loop stands still.
	watched atomic.Pointer[link]
	dialed  chan dialResult
	retry   backoff.BackOff
	// lastContact is when etcd last answered a beat, and nextBeat when one is due.
	lastContact time.Time
	nextBeat    time.Time
	// etcdIsFull is set from a write that etcd has no room for, until the next beat that succeeds.
	etcdIsFull bool
}

// handover is how a host stands with its daemon.
type handover struct {
	// offered is the last policy that the daemon was given.
	offered        *policy.Policy
	awaitingAnswer bool
	answered       chan error
	lastAnswer     error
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
		Member:   m,
		daemon:   daemon,
		intent:   newIntent(daemon.FleetPolicy(), daemon.Claims()),
		handover: handover{offered: daemon.FleetPolicy(), answered: make(chan error, 1)},
		contact: contact{
			self:        identity{m.ID, time.Now()},
			absentSince: time.Now(),
			dialed:      make(chan dialResult),
			retry:       &backoff.ExponentialBackOff{InitialInterval: 100 * time.Millisecond, Multiplier: 2, RandomizationFactor: 0.5, MaxInterval: longestRetry},
		},
	}
	go f.dial(ctx, 0)
	stall := time.AfterFunc(longestRound, f.giveUpStalledLink)
	defer stall.Stop()
	for pause := shortestLook; ctx.Err() == nil; {
		settled, err := f.round(ctx)
		if !stall.Reset(longestRound) {
			f.reportedTrouble = errStalled.Error()
		}
		if errors.Is(err, rpctypes.ErrNoSpace) { // It can still be read, and the host's lease lives on.
			f.etcdIsFull = true
			f.nextBeat = time.Now().Add(beatInterval)
			f.link.reported = ""
		} else if err != nil {
			f.dropLink(ctx, err)
		}
		pause = min(pause+pause/4, longestLook)
		if settled || f.awaitingAnswer { // The daemon's answer wakes the loop.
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
		changes = f.link.changes
		broken = f.link.broken
	}
	select {
	case <-ctx.Done():
	case <-time.After(pause):
		return false
	case events := <-changes:
		f.link.take(events)
		f.hasNews = true
	case err := <-broken:
		f.dropLink(ctx, err)
	case result := <-f.dialed:
		f.connected(ctx, result)
	case f.lastAnswer = <-f.answered:
		// An offer makes the daemon forget what was wrong with its source.
		f.awaitingAnswer = false
		f.reportedTrouble = ""
	case <-f.daemon.ClaimsChanged():
	case <-reload:
		f.startAfresh()
	}
	return true
}

// startAfresh has the next round fetch the policy again, and offer it even if it is the same.
func (f *follower) startAfresh() {
	f.offered = nil
	f.digest = ""
	f.reportedTrouble = ""
	f.hasNews = true
	f.beatAtOnce()
}

func (c *contact) beatAtOnce() { c.nextBeat = time.Time{} }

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
	f.link = result.link
	f.beatAtOnce()
	f.watched.Store(f.link)
	f.distrust(f.lastContact)
	if f.wasAlone && f.lastContact.IsZero() {
		f.carried.newcomer = f.ID
	}
}

// dropLink leaves the lease to run out, so that a host which only changes members is never gone.
func (f *follower) dropLink(ctx context.Context, err error) {
	if ctx.Err() != nil {
		return
	}
	f.link.close()
	if f.absence == nil {
		f.absentSince = time.Now()
	}
	f.link = nil
	f.absence = err
	go f.dial(ctx, f.retry.NextBackOff())
}

// round works from the whole state, as the daemon's loop does. An error is the link's.
func (f *follower) round(ctx context.Context) (settled bool, err error) {
	beatIsDue := !time.Now().Before(f.nextBeat)
	if f.link != nil && (f.hasNews || beatIsDue) {
		err = f.readPolicy(ctx, beatIsDue)
	}
	f.tellDaemon(beatIsDue)
	settled = f.lookAtDaemon()
	edits := f.settleAddresses(settled)
	if f.offer(ctx) {
		settled = false
	}
	if f.link == nil || err != nil || f.etcdIsFull && !beatIsDue {
		return settled, err
	}
	if err := f.link.writeClaims(ctx, edits); err != nil {
		return settled, err
	}
	if !beatIsDue {
		return settled, f.link.writeReport(ctx, encode(f.report))
	}
	return settled, f.beat(ctx)
}

func (f *follower) beat(ctx context.Context) error {
	start := time.Now()
	couldClaim := f.link.mayClaim()
	if err := f.link.beat(ctx, encode(f.report)); err != nil {
		return err
	}
	if f.Uses != nil {
		f.link.writeUses(ctx, f.Uses())
	}
	f.lastContact = start
	f.nextBeat = start.Add(beatInterval/2 + rand.N(beatInterval/2))
	if f.absence != nil || couldClaim != f.link.mayClaim() {
		// The next round has news for the daemon, or may claim.
		f.absence = nil
		f.claimsAreDue = true
		f.beatAtOnce()
	}
	if f.etcdIsFull {
		// Its claims may not have gone in.
		f.etcdIsFull = false
		f.hasNews = true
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
		f.policyFault = f.link.manifestErr
		return nil
	case m.Serial < f.serial():
		f.policyFault = errors.New(`etcd has an older policy than this host, as after a restore from a backup; "fwctl fleet push" goes on from here`)
		return nil
	case m.Serial == f.unreadable && (!again || time.Since(f.unreadableTried) < 6*beatInterval):
		return nil
	}
	version, confirmBy := m.versionFor(f.ID, time.Now())
	p, err := f.policyOf(ctx, version, m.Serial)
	var fallback *policy.Policy
	if p != nil && !confirmBy.IsZero() {
		if fallback, err = f.policyOf(ctx, m.Current, m.Serial); fallback == nil {
			return err
		}
		f.fallbackDigest = m.Current.Digest
	}
	if p == nil {
		return err
	}
	f.policyFault = nil
	f.unreadable = 0
	f.adopt(p, version.Digest, m.Serial, confirmBy, fallback)
	return nil
}

// policyOf fetches a version, unless the host has it. It returns nil without an error if that is damaged.
func (f *follower) policyOf(ctx context.Context, version Version, serial uint64) (p *policy.Policy, err error) {
	switch {
	case version.Digest == f.digest:
		return f.base, nil
	case version.Digest == f.fallbackDigest && f.base != nil && f.base.Fallback != nil:
		return f.base.Fallback, nil
	}
	packed, err := f.link.fetch(ctx, version)
	if err != nil {
		return nil, err
	}
	if p, f.policyFault = f.unpack(version, packed); p == nil {
		f.unreadable = serial
		f.unreadableTried = time.Now()
	}
	return p, nil
}

// trouble is what keeps the host from knowing that it has the fleet's policy.
func (f *follower) trouble() error {
	switch {
	case f.absence != nil && time.Since(f.absentSince) > quietTime:
		return fmt.Errorf("out of touch with etcd: %w", f.absence)
	case f.link == nil:
		return f.policyFault
	case f.link.displaced:
		return errTwin
	case f.policyFault != nil:
		return f.policyFault
	case f.etcdIsFull:
		return errFull
	}
	return f.link.blocks.err()
}

// tellDaemon reports each trouble once. Without one, it confirms the policy at each beat.
func (f *follower) tellDaemon(beatIsDue bool) {
	switch err := f.trouble(); {
	case err != nil && err.Error() != f.reportedTrouble:
		f.reportedTrouble = err.Error()
		f.daemon.Report(err)
	case err == nil && f.link != nil && !f.awaitingAnswer && f.isOffered() && (beatIsDue || f.reportedTrouble != ""):
		f.reportedTrouble = ""
		f.daemon.Report(nil)
	}
}
