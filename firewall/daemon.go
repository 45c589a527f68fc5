package firewall

import (
	"cmp"
	"context"
	"log/slog"
	"os"
	"time"

	"github.com/ovsfw/ovsfw/firewall/bridge"
	"github.com/ovsfw/ovsfw/firewall/control"
	"github.com/ovsfw/ovsfw/firewall/daemon"
	"github.com/ovsfw/ovsfw/firewall/enforce"
	"github.com/ovsfw/ovsfw/firewall/policy"
)

// DaemonOptions tune a daemon.
type DaemonOptions struct {
	// Resync is the time between full comparisons with the switch; 0 is a minute.
	Resync time.Duration
	// EndRestoreWait clears the switch's flow-restore-wait once the flows are in.
	EndRestoreWait bool
	// LogFile, unless empty, gets the packet log in place of [Config.Log].
	LogFile string
	// Alive, unless nil, is called each time the loop has gone round, at least every few seconds.
	Alive func()
	// Reload, unless nil, is a buffered channel on which the daemon asks its source to read again. The
	// source's first [Daemon.Offer] or [Daemon.Report] after it has taken the value is the answer.
	Reload chan<- os.Signal
}

// Daemon keeps a bridge at the latest good policy that it has been offered. Its methods are safe
// for concurrent use.
type Daemon struct {
	config Config
	daemon *daemon.Daemon
}

// NewDaemon locks the bridge and loads its last good policy. Call [Daemon.Run] next.
func NewDaemon(ctx context.Context, config Config, options DaemonOptions) (*Daemon, error) {
	if err := config.check(); err != nil {
		return nil, err
	}
	if options.Alive == nil {
		options.Alive = func() {}
	}
	d, err := daemon.New(ctx, daemon.Config{
		Place: config.place(), Log: cmp.Or(config.Log, slog.New(slog.DiscardHandler)),
		Resync: cmp.Or(options.Resync, time.Minute), EndRestoreWait: options.EndRestoreWait, Alive: options.Alive,
		Source: config.choices().Source, Reload: options.Reload,
		LogFile: options.LogFile,
		Connect: func(ctx context.Context, wake func()) (enforce.Switch, error) {
			return bridge.Open(ctx, config.RunDir, config.Bridge, wake)
		},
		Listening: func(ctx context.Context) bool { return bridge.Listening(ctx, config.RunDir, config.Bridge) },
		Serve:     control.Serve,
	})
	if err != nil {
		return nil, err
	}
	return &Daemon{config, d}, nil
}

// Run works until ctx ends, and leaves the flows in place. It waits for a switch that is not
// there, and fails only if another writer holds the bridge.
func (d *Daemon) Run(ctx context.Context) error { return d.daemon.Run(ctx) }

// Offer hands the daemon a policy, and returns at once. Of a burst, only the last is committed.
func (d *Daemon) Offer(p *policy.Policy) { d.daemon.Offer(d.config.choices().With(p)) }

// Enforce offers a policy, and returns when the switch has confirmed it or a later one.
func (d *Daemon) Enforce(ctx context.Context, p *policy.Policy) error {
	return exported(d.daemon.Enforce(ctx, d.config.choices().With(p)))
}

// Report tells the daemon that its source failed or, with nil, that it has nothing new.
func (d *Daemon) Report(err error) { d.daemon.Report(err) }

// PortIDs returns the iface-ids on the bridge, sorted, or nil until the bridge has been seen.
func (d *Daemon) PortIDs() []string { return d.daemon.PortIDs() }

// PortsChanged signals to one receiver that [Daemon.PortIDs] has changed.
func (d *Daemon) PortsChanged() <-chan struct{} { return d.daemon.PortsChanged() }

// Claims returns the addresses that the plugged ports have leased or claimed, and those that the source
// has granted to them and that they have not given up. Under the source [Fleet] the daemon grants
// nothing by itself: it enforces the [policy.Policy.Learned] that it is offered.
func (d *Daemon) Claims() []policy.Learned { return d.daemon.Claims() }

// ClaimsChanged signals to one receiver that [Daemon.Claims], or the ports that are plugged, have changed.
func (d *Daemon) ClaimsChanged() <-chan struct{} { return d.daemon.ClaimsChanged() }

// Current returns the latest policy that came from Neutron, whether enforced yet or not, or nil.
func (d *Daemon) Current() *policy.Policy {
	if record := d.daemon.Newest(); record != nil && record.CoversAllPorts() {
		return record.Policy
	}
	return nil
}

// Status is the daemon's own view. It costs the switch nothing, and so counts no connections.
func (d *Daemon) Status() *Status { return asStatus(d.daemon.Status()) }
