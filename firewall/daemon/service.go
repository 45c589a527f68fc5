package daemon

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/cenkalti/backoff/v5"
	systemd "github.com/coreos/go-systemd/v22/daemon"
	"golang.org/x/sync/errgroup"

	"github.com/ovsfw/ovsfw/firewall"
	"github.com/ovsfw/ovsfw/firewall/state"
)

const (
	startRetry = 2 * time.Second
	// readyAnyway is how long systemd is kept waiting for a first policy, or for the switch.
	readyAnyway = 10 * time.Second
)

// Service is a daemon with all that feeds it and watches it.
type Service struct {
	// Config must have a Log.
	Config  firewall.Config
	Options Options
	Source  Source
	// MetricsAddress may be empty.
	MetricsAddress string
	Version        string
}

// Run works until ctx ends, and leaves the flows in place.
func (s Service) Run(ctx context.Context) error {
	reload := make(chan os.Signal, 1)
	signal.Notify(reload, syscall.SIGHUP)
	defer signal.Stop(reload)

	// With a last good policy, a part that cannot start is tried again, because exiting could leave
	// the bridge bare. Without one, running on would hide a mistake.
	_, err := firewall.LastGood(ctx, s.Config)
	persist := !errors.Is(err, state.ErrNoPolicy)
	if !persist {
		if err := s.Source.Check(); err != nil {
			return err
		}
	}

	var d *Daemon
	s.Options.Reload = reload
	s.Options.Alive = notifySystemd(func() bool { return d.Status().Flows > 0 })
	if d, err = Open(ctx, s.Config, s.Options); err != nil {
		return err
	}
	log := s.Config.Log
	log.Info("started", "version", s.Version, "bridge", s.Config.Bridge, "source", s.Config.Source)
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return d.Run(ctx) })
	group.Go(func() error {
		return runPart(ctx, persist, d.Report, func() error { return s.Source.Follow(ctx, d, reload) })
	})
	group.Go(func() error {
		firewall.KeepRecordingUses(ctx, s.Config, s.Options.Resync, d.InForce)
		return nil
	})
	if s.MetricsAddress != "" {
		report := func(err error) { log.Error("no metrics yet", "error", err) }
		group.Go(func() error {
			return runPart(ctx, persist, report, func() error { return serveMetrics(ctx, s.MetricsAddress, s.Config, d, s.Source) })
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	_, _ = systemd.SdNotify(false, systemd.SdNotifyStopping)
	log.Info("stopped; the flows stay in place")
	return nil
}

// runPart runs something that fails only if it cannot start. With persist it tries until ctx ends,
// and reports each new error.
func runPart(ctx context.Context, persist bool, report func(error), part func() error) error {
	if !persist {
		return part()
	}
	reported := ""
	reportIfNew := func(err error, _ time.Duration) {
		if err.Error() != reported {
			reported = err.Error()
			report(err)
		}
	}
	_, _ = backoff.Retry(ctx, func() (struct{}, error) { return struct{}{}, part() }, // It gives up only when ctx ends.
		backoff.WithBackOff(backoff.NewConstantBackOff(startRetry)), backoff.WithMaxElapsedTime(0), backoff.WithNotify(reportIfNew))
	return nil
}

// notifySystemd returns what the loop calls after each round. It holds back READY until the flows
// are in, so that units which are ordered after ours find the bridge filtered.
func notifySystemd(flowsAreIn func() bool) func() {
	var last time.Time
	ready := false
	start := time.Now()
	return func() {
		// Without systemd there is nobody to tell, and that is no failure.
		if !ready && (flowsAreIn() || time.Since(start) > readyAnyway) {
			ready = true
			_, _ = systemd.SdNotify(false, systemd.SdNotifyReady)
		}
		if time.Since(last) > time.Second {
			last = time.Now()
			_, _ = systemd.SdNotify(false, systemd.SdNotifyWatchdog)
		}
	}
}
