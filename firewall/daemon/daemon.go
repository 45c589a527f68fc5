// Package daemon is "fwctl daemon". It decides when to run the transaction of package firewall: on an offer from a
// [Source], on an order, on any change of the bridge, and at intervals.
//
// One goroutine runs the loop. Each round takes what the inbox has, reads the bridge, and works out everything from
// that whole state. What results goes on the board, from which status and metrics read. The learner, the courier
// of DNS answers, the sweeper and the packet log run beside the loop, so that none of them delays an edit. [Service] adds systemd and the source.
package daemon

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"os"
	"slices"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/ovsfw/ovsfw/firewall"
	"github.com/ovsfw/ovsfw/firewall/bridge"
	"github.com/ovsfw/ovsfw/firewall/control"
	"github.com/ovsfw/ovsfw/firewall/learn"
	"github.com/ovsfw/ovsfw/firewall/overlay"
	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/firewall/socket"
	"github.com/ovsfw/ovsfw/firewall/state"
)

// Options tune a daemon.
type Options struct {
	// Resync is the time between full comparisons with the switch.
	Resync time.Duration
	// KeepNames, unless 0, replaces [DefaultKeepNames].
	KeepNames time.Duration
	// EndRestoreWait clears the switch's flow-restore-wait once the flows are in.
	EndRestoreWait bool
	// LogFile, unless empty, gets the packet log in place of the daemon's own log.
	LogFile string
	// Alive is called each time the loop has gone round, at least every few seconds.
	Alive func()
	// Reload, unless nil, is a buffered channel on which the daemon asks its source to read again. The
	// source's first [Daemon.Offer] or [Daemon.Report] after it has taken the value is the answer.
	Reload chan<- os.Signal
}

// Config is all that a daemon needs. [Open] fills it in for a real switch.
type Config struct {
	Options
	Place state.Place
	Log   *slog.Logger
	// Choices are those under which each offered policy is enforced.
	Choices state.Record

	// Connect opens the bridge, which calls wake when anything on it changes.
	Connect func(ctx context.Context, wake func()) (firewall.Switch, error)
	// Listening reports, at less cost, whether Connect is worth a try.
	Listening func(ctx context.Context) bool
	// Serve is [control.Serve].
	Serve func(path string, d control.Daemon) (stop func(), err error)
}

// Open is [New] for a bridge of the real switch.
func Open(ctx context.Context, config firewall.Config, options Options) (*Daemon, error) {
	if err := config.Validate(); err != nil {
		return nil, err
	}
	return New(ctx, Config{
		Options: options,
		Place:   config.Place(),
		Log:     config.Log,
		Choices: config.Choices(),
		Connect: func(ctx context.Context, wake func()) (firewall.Switch, error) {
			return bridge.Open(ctx, config.RunDir, config.Bridge, wake)
		},
		Listening: func(ctx context.Context) bool { return bridge.Listening(ctx, config.RunDir, config.Bridge) },
		Serve:     control.Serve,
	})
}

// Daemon keeps a bridge at the latest good policy that it has been offered. The methods besides Run are safe
// for concurrent use: they leave work in the inbox, or read the board.
type Daemon struct {
	*board
	config  Config
	inbox   *inbox
	learner *learner
	courier *courier
	// bridgeChanged wakes the loop.
	bridgeChanged wakeup

	// The rest is for the loop's goroutine alone, and outlasts its connections to the switch.
	store     *state.Store
	stateDir  stateDirHold
	takeovers firewall.Takeovers
	// unrecorded is what the history has yet to take, or nil.
	unrecorded *succession
}

// A wakeup wakes one receiver, however often it was raised meanwhile.
type wakeup chan struct{}

func newWakeup() wakeup { return make(wakeup, 1) }

func (s wakeup) raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// New locks the bridge and loads its last good policy. Call [Daemon.Run] next.
func New(ctx context.Context, config Config) (*Daemon, error) {
	d := &Daemon{
		board:  newBoard(config.Place.Bridge, config.Log),
		config: config,
		store:  config.Place.Store(),
		inbox: &inbox{
			arrived: newWakeup(), reload: config.Reload, fromFile: config.Choices.Source == state.File, reloaders: map[chan error]bool{},
		},
		bridgeChanged: newWakeup(),
	}
	if err := d.lockStateDir(ctx); err != nil && !state.IsDiskFault(err) {
		return nil, err
	}
	recoverErr := d.store.Recover()
	record, err := d.store.Load()
	d.note(storeTrouble, errors.Join(err, recoverErr))
	last := cmp.Or(record, d.store.LoadOutdated())
	d.learner = newLearner(config.Log, ownLearned(last, config.Choices.Source))
	d.courier = newCourier(overlay.AdditionsOf(last).Resolved, cmp.Or(config.KeepNames, DefaultKeepNames))
	if record != nil {
		d.startFrom(record)
		_ = d.store.History().Begin(d.source) // The first offer reports a failing disk.
	}
	if err := d.occupyStateDir(ctx); err != nil && !state.IsDiskFault(err) {
		d.releaseStateDir()
		return nil, err
	}
	return d, nil
}

const (
	// A switch that is away is looked for often, because its ports are dead until we are back.
	absentPoll     = 20 * time.Millisecond
	longestBackoff = 2 * time.Second
)

// Run works until ctx ends, and leaves the flows in place. It waits for a switch that is not
// there, and fails only if another writer holds the bridge.
func (d *Daemon) Run(ctx context.Context) error {
	defer d.releaseStateDir()
	retry := &backoff.ExponentialBackOff{InitialInterval: absentPoll, Multiplier: 2, MaxInterval: longestBackoff}
	for {
		connected := time.Now()
		err := d.runConnected(ctx)
		if ctx.Err() != nil {
			return nil
		}
		if errors.Is(err, state.ErrHeld) {
			return err
		}
		d.note(switchTrouble, err)
		d.inbox.failWaiters(err)
		d.endRound()
		d.config.Alive()
		if errors.Is(err, socket.ErrAbsent) || time.Since(connected) > time.Minute {
			retry.Reset()
		}
		sleep(ctx, retry.NextBackOff())
		d.awaitSwitch(ctx, err)
	}
}

// awaitSwitch returns after a second at the latest, so that the loop stays alive and its error fresh.
func (d *Daemon) awaitSwitch(ctx context.Context, absence error) {
	for start := time.Now(); time.Since(start) < time.Second && ctx.Err() == nil && !d.config.Listening(ctx); {
		d.inbox.failWaiters(absence)
		sleep(ctx, absentPoll)
	}
}

func sleep(ctx context.Context, pause time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(pause):
	}
}

// Offer hands the daemon a policy, and returns at once. Of a burst, only the last is committed.
func (d *Daemon) Offer(p *policy.Policy) { d.offerRecord(d.config.Choices.With(p)) }

func (d *Daemon) offerRecord(record *state.Record) { d.submit(&offer{record: record}) }

// Enforce offers a policy, and returns when the switch has confirmed it or a later one.
func (d *Daemon) Enforce(ctx context.Context, p *policy.Policy) error {
	return d.enforceRecord(ctx, d.config.Choices.With(p))
}

func (d *Daemon) enforceRecord(ctx context.Context, record *state.Record) error {
	done := make(chan error, 1)
	d.submit(&offer{record, []chan error{done}})
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (d *Daemon) submit(o *offer) {
	d.note(sourceTrouble, nil)
	d.inbox.submit(o)
}

// Report tells the daemon that its source failed or, with nil, that it has nothing new.
func (d *Daemon) Report(err error) {
	d.note(sourceTrouble, err)
	if err == nil && d.inbox.pending() == nil {
		d.confirmPolicy()
	}
	d.inbox.answerReloaders(err)
}

// Newest returns the last policy offered, whether it is enforced yet or not, or nil.
func (d *Daemon) Newest() *state.Record {
	if offered := d.inbox.pending(); offered != nil {
		return offered.record
	}
	return d.Offered()
}

// FleetPolicy returns the policy that is enforced, as it was offered, if it came from a fleet. Else it is nil.
func (d *Daemon) FleetPolicy() *policy.Policy {
	if record := d.Offered(); record != nil && record.IsShared() {
		return record.Policy
	}
	return nil
}

// Current returns the latest policy that came from Neutron, whether enforced yet or not, or nil.
func (d *Daemon) Current() *policy.Policy {
	if record := d.Newest(); record != nil && record.CoversAllPorts() {
		return record.Policy
	}
	return nil
}

// ownLearned returns the addresses with which the ledger begins. In a fleet, they come back from its policy.
func ownLearned(record *state.Record, source state.Source) []policy.Learned {
	switch {
	case record == nil, record.IsShared() && source == state.Fleet:
		return nil
	case record.IsShared(): // The host has left a fleet, and will never hear of the end of a lease elsewhere.
		return slices.DeleteFunc(slices.Clone(record.Policy.Learned), func(l policy.Learned) bool { return l.By != learn.ByDAD && l.Until.IsZero() })
	}
	return record.Policy.Learned
}
