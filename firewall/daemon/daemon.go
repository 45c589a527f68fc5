// Package daemon decides when to run the transaction of package firewall: on an offer from a source,
// on any change of the bridge, and at intervals. It keeps the status that results.
package daemon

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/ovsfw/ovsfw/firewall"
	"github.com/ovsfw/ovsfw/firewall/bridge"
	"github.com/ovsfw/ovsfw/firewall/control"
	"github.com/ovsfw/ovsfw/firewall/overlay"
	"github.com/ovsfw/ovsfw/firewall/plan"
	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/firewall/report"
	"github.com/ovsfw/ovsfw/firewall/socket"
	"github.com/ovsfw/ovsfw/firewall/state"
)

// Options tune a daemon.
type Options struct {
	// Resync is the time between full comparisons with the switch.
	Resync time.Duration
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

// Daemon keeps a bridge at the latest good policy that it has been offered. One goroutine owns the
// loop, the store and the home. The methods besides Run are safe for concurrent use, and only wake it.
type Daemon struct {
	// takeovers and unrecorded are for the loop alone, and outlast its connection.
	takeovers  firewall.Takeovers
	unrecorded *succession

	config  Config
	store   *state.Store
	home    home
	learner *learner

	bridgeChanged, offered, portsChanged wakeup

	mu      sync.Mutex
	offer   *offer
	errands []*errand
	// reloaders wait for the source's next word.
	reloaders map[chan error]bool
	// inForce is made of source, which is the last offer that was committed.
	inForce, source *state.Record
	portIDs         []string
	// confirmed is when the source last said that inForce is its policy.
	confirmed time.Time
	// latest is the last change that was committed.
	latest       *plan.Change
	interference []report.Interference
	troubles     map[trouble]string
	counts       report.DaemonStatus
	// busySince is zero between rounds, and settling is set while the sweeper waits for the cache.
	busySince time.Time
	settling  bool
}

// An offer is a policy that is not enforced yet. Later offers replace it, and inherit its waiters.
type offer struct {
	record  *state.Record
	waiters []chan error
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
		config: config, store: config.Place.Store(),
		bridgeChanged: newWakeup(), offered: newWakeup(), portsChanged: newWakeup(),
		reloaders: map[chan error]bool{},
		troubles:  map[trouble]string{}, counts: report.DaemonStatus{PID: os.Getpid(), Started: time.Now().UTC()},
	}
	if err := d.lockStateDir(ctx); err != nil && !state.IsDiskFault(err) {
		return nil, err
	}
	recoverErr := d.store.Recover()
	record, err := d.store.Load()
	d.note(storeTrouble, errors.Join(err, recoverErr))
	if record != nil {
		d.inForce, d.source, d.confirmed = record, overlay.Source(record), record.Accepted
		_ = d.store.History().Begin(d.source) // The first offer reports a failing disk.
	}
	d.learner = newLearner(config.Log)
	if err := d.occupyStateDir(ctx); err != nil && !state.IsDiskFault(err) {
		d.leaveHome()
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
	defer d.leaveHome()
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
		d.turnAway(err)
		d.endRound()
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
		d.turnAway(absence)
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
	d.mu.Lock()
	if d.offer != nil {
		o.waiters = append(o.waiters, d.offer.waiters...)
		d.offer.waiters = nil
	}
	d.offer, o.waiters = o, append(o.waiters, d.takeReloaders()...)
	d.mu.Unlock()
	d.note(sourceTrouble, nil)
	d.offered.raise()
}

func (d *Daemon) pending() *offer {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.offer
}

// answer tells an offer's waiters how it went. An offer that failed stays, to be tried again.
func (d *Daemon) answer(o *offer, err error) {
	if o == nil {
		return
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, waiter := range o.waiters {
		waiter <- err
	}
	o.waiters = nil
	if err == nil && d.offer == o {
		d.offer = nil
	}
}

// withdraw keeps an offer from being tried again.
func (d *Daemon) withdraw(o *offer) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.offer == o {
		d.offer = nil
	}
}

// Report tells the daemon that its source failed or, with nil, that it has nothing new.
func (d *Daemon) Report(err error) {
	d.note(sourceTrouble, err)
	d.mu.Lock()
	defer d.mu.Unlock()
	if err == nil && d.offer == nil {
		d.confirmed = time.Now()
	}
	d.answerReloaders(err)
}

// InForce returns the policy that is enforced, or nil.
func (d *Daemon) InForce() *state.Record {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.inForce
}

// Newest returns the last policy offered, whether it is enforced yet or not, or nil.
func (d *Daemon) Newest() *state.Record {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.offer != nil {
		return d.offer.record
	}
	return d.source
}

// Offered returns the policy that is enforced as its source gave it, or nil.
func (d *Daemon) Offered() *state.Record {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.source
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

func (d *Daemon) setOffered(record *state.Record) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.source = record
}

// PortIDs returns the iface-ids on the bridge, sorted, or nil until the bridge has been seen.
func (d *Daemon) PortIDs() []string {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.portIDs
}

// PortsChanged signals to one receiver that [Daemon.PortIDs] has changed.
func (d *Daemon) PortsChanged() <-chan struct{} { return d.portsChanged }

func (d *Daemon) setPortIDs(ids []string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.portIDs == nil || !slices.Equal(ids, d.portIDs) {
		d.portIDs = ids
		d.portsChanged.raise()
	}
}
