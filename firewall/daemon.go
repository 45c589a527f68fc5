package firewall

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/ovsfw/ovsfw/firewall/internal/state"
	"github.com/ovsfw/ovsfw/firewall/policy"
)

// DaemonOptions tune a daemon.
type DaemonOptions struct {
	// Resync is the time between full comparisons with the switch; 0 is a minute.
	Resync time.Duration
	// EndRestoreWait clears the switch's flow-restore-wait once the flows are in.
	EndRestoreWait bool
	// Alive, unless nil, is called each time the loop has gone round, at least every few seconds.
	Alive func()
}

// Daemon keeps a bridge at the latest good policy that it has been offered. One goroutine owns
// the loop; these methods, which are safe for concurrent use, only wake it.
type Daemon struct {
	config       Config
	options      DaemonOptions
	log          *slog.Logger
	wake         chan struct{}
	portsChanged chan struct{}
	lock         *os.File
	stopServing  func()

	mu        sync.Mutex
	offer     *offer
	record    *state.Record
	portIDs   []string
	confirmed time.Time
	busySince time.Time
	latest    *intent
	warnings  []string
	troubles  map[trouble]string
	counts    DaemonStatus
}

// An offer is a policy that is not enforced yet. Later offers replace it, and inherit its waiters.
type offer struct {
	record  *state.Record
	waiters []chan error
}

// A trouble is a part of the daemon that can be failing.
type trouble string

const (
	sourceTrouble trouble = "the source failed, and the last good policy stands"
	policyTrouble trouble = "the new policy was refused, and the last good one stands"
	switchTrouble trouble = "the bridge is out of reach"
	storeTrouble  trouble = "the state directory failed"
	sweepTrouble  trouble = "the sweep failed"
)

// NewDaemon locks the bridge and loads its last good policy. Call [Daemon.Run] next.
func NewDaemon(ctx context.Context, config Config, options DaemonOptions) (*Daemon, error) {
	if err := config.check(); err != nil {
		return nil, err
	}
	options.Resync = cmp.Or(options.Resync, time.Minute)
	d := &Daemon{
		config: config, options: options, log: config.log(), wake: make(chan struct{}, 1), portsChanged: make(chan struct{}, 1),
		troubles: map[trouble]string{}, counts: DaemonStatus{PID: os.Getpid(), Started: time.Now().UTC()},
	}
	var err error
	if d.lock, err = lockStateDir(ctx, config, state.Daemon); err != nil {
		return nil, err
	}
	if d.stopServing, err = d.serve(); err != nil {
		return nil, errors.Join(err, d.lock.Close())
	}
	d.record, err = config.store().Load(false)
	d.note(storeTrouble, errors.Join(err, config.store().Recover()))
	if d.record != nil {
		d.confirmed = d.record.Accepted
	}
	return d, nil
}

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// Offer hands the daemon a policy, and returns at once. Of a burst, only the last is committed.
func (d *Daemon) Offer(p *policy.Policy) { d.submit(p) }

// Enforce offers a policy, and returns when the switch has confirmed it or a later one.
func (d *Daemon) Enforce(ctx context.Context, p *policy.Policy) error {
	done := make(chan error, 1)
	d.submit(p, done)
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (d *Daemon) submit(p *policy.Policy, waiters ...chan error) {
	d.mu.Lock()
	if d.offer != nil {
		waiters, d.offer.waiters = append(waiters, d.offer.waiters...), nil
	}
	d.offer = &offer{d.config.record(p), waiters}
	d.mu.Unlock()
	d.note(sourceTrouble, nil)
	signal(d.wake)
}

// Report tells the daemon that its source failed or, with nil, that it has nothing new.
func (d *Daemon) Report(err error) {
	d.note(sourceTrouble, err)
	d.mu.Lock()
	defer d.mu.Unlock()
	if err == nil && d.offer == nil {
		d.confirmed = time.Now()
	}
}

// PortIDs returns the iface-ids on the bridge, sorted, or nil until the bridge has been seen.
func (d *Daemon) PortIDs() []string {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.portIDs
}

// PortsChanged signals to one receiver that [Daemon.PortIDs] has changed.
func (d *Daemon) PortsChanged() <-chan struct{} { return d.portsChanged }

// Current returns the latest policy that came from Neutron, whether enforced yet or not, or nil.
func (d *Daemon) Current() *policy.Policy {
	d.mu.Lock()
	defer d.mu.Unlock()
	record := d.record
	if d.offer != nil {
		record = d.offer.record
	}
	if record == nil || Source(record.Source) == File {
		return nil
	}
	return record.Policy
}

func (d *Daemon) enforced() *state.Record {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.record
}

// note records that a part is failing or, with nil, working. Only changes are logged.
func (d *Daemon) note(part trouble, err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	before := d.troubles[part]
	if err == nil {
		if delete(d.troubles, part); before != "" {
			d.log.Info("recovered", "from", string(part))
		}
		return
	}
	d.counts.Failures++
	d.troubles[part] = string(part) + ": " + err.Error()
	if d.counts.LastError = d.troubles[part]; d.troubles[part] != before {
		d.log.Error(string(part), "error", err)
	}
}

func (d *Daemon) has(part trouble) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.troubles[part] != ""
}

// stuckAfter is how long one round of the loop may take before the daemon counts as unhealthy.
const stuckAfter = 15 * time.Second

// Status is the daemon's own view. It costs the switch nothing, and so counts no connections.
func (d *Daemon) Status() *Status {
	d.mu.Lock()
	defer d.mu.Unlock()
	counts := d.counts
	status := &Status{Bridge: d.config.Bridge, Daemon: &counts, Problems: []string{}, Warnings: append([]string{}, d.warnings...), Ports: []PortStatus{}}
	if in := d.latest; in != nil {
		status.Datapath, status.Source, status.Flows = datapathName(in.view), Source(in.record.Source), len(in.flows.Flows)
		status.Ports, status.Problems = in.ports(), in.problems()
	} else {
		status.Problems = append(status.Problems, ErrNoPolicy.Error())
	}
	if !d.confirmed.IsZero() {
		status.PolicyAge = time.Since(d.confirmed).Seconds()
	}
	for _, text := range d.troubles {
		status.Problems = append(status.Problems, text)
	}
	if !d.busySince.IsZero() && time.Since(d.busySince) > stuckAfter {
		status.Problems = append(status.Problems, "the daemon is waiting for the switch")
	}
	slices.Sort(status.Problems)
	status.Healthy = len(status.Problems) == 0
	return status
}
