package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"os/user"
	"path/filepath"
	"strconv"
	"syscall"
	"time"

	systemd "github.com/coreos/go-systemd/v22/daemon"
	"golang.org/x/sync/errgroup"

	"github.com/ovsfw/ovsfw/firewall"
	"github.com/ovsfw/ovsfw/firewall/policyfile"
	"github.com/ovsfw/ovsfw/openstack"
)

const (
	startRetry = 2 * time.Second
	// readyAnyway is how long systemd is kept waiting for a first policy, or for the switch.
	readyAnyway = 10 * time.Second
)

// A service is the daemon with its source and its metrics.
type service struct {
	*daemonFlags
	collector
	// hasFallback is set if there is a last good policy. A part that cannot start is then tried
	// again, because exiting could leave the bridge bare. Without one, running on hides a mistake.
	hasFallback bool
}

func (a *app) runDaemon(ctx context.Context, f *daemonFlags) (err error) {
	collectLessOften() // An edit's garbage is as large as the live heap, and each would pay for a collection.
	reload := make(chan os.Signal, 1)
	signal.Notify(reload, syscall.SIGHUP)
	_, err = firewall.LastGood(ctx, a.config)
	s := &service{f, collector{config: a.config}, !errors.Is(err, firewall.ErrNoPolicy)}
	if f.file != "" && !s.hasFallback {
		if _, err := policyfile.Load(f.file); errors.As(err, new(*policyfile.Error)) {
			return usageError{err, true}
		}
	}
	f.options.Alive = notifySystemd(func() bool { return s.daemon.Status().Flows > 0 })
	if s.daemon, err = firewall.NewDaemon(ctx, a.config, f.options); err != nil {
		return err
	}
	a.config.Log.Info("started", "version", buildVersion(), "bridge", a.config.Bridge, "source", a.config.Source)
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return s.daemon.Run(ctx) })
	group.Go(func() error { return s.follow(ctx, reload) })
	if f.metricsAddress != "" {
		report := func(err error) { a.config.Log.Error("no metrics yet", "error", err) }
		group.Go(func() error {
			return s.keepUp(ctx, report, func() (func(), error) { return serveMetrics(f.metricsAddress, &s.collector) })
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	_, _ = systemd.SdNotify(false, systemd.SdNotifyStopping)
	a.config.Log.Info("stopped; the flows stay in place")
	return nil
}

func (s *service) follow(ctx context.Context, reload <-chan os.Signal) error {
	switch {
	case s.file != "":
		policyfile.Follow(ctx, s.file, reload, s.daemon)
		return nil
	case s.driverSocket != "":
		return s.keepUp(ctx, s.daemon.Report, func() (func(), error) {
			stop, err := s.serveDriver()
			if err == nil {
				s.daemon.Report(nil)
			}
			return stop, err
		})
	}
	return s.keepUp(ctx, s.daemon.Report, func() (func(), error) {
		err := s.readAccess()
		if err == nil {
			s.watched.Store(s.cloud)
			s.cloud.Watch(ctx, s.watch, s.daemon)
		}
		return func() {}, err
	})
}

// keepUp starts a part, and stops it when ctx ends.
func (s *service) keepUp(ctx context.Context, report func(error), start func() (stop func(), err error)) error {
	for reported := ""; ; {
		stop, err := start()
		if err == nil {
			<-ctx.Done()
			stop()
			return nil
		}
		if !s.hasFallback {
			return err
		}
		if err.Error() != reported {
			reported = err.Error()
			report(err)
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(startRetry):
		}
	}
}

func (s *service) serveDriver() (stop func(), err error) {
	if s.socketOwner == "" {
		return openstack.ServeDriver(s.driverSocket, s.settings, s.daemon)
	}
	uid, err := strconv.Atoi(s.socketOwner)
	if err != nil {
		account, err := user.Lookup(s.socketOwner)
		if err != nil {
			return nil, usagef("--driver-socket-owner: %w", err)
		}
		uid, _ = strconv.Atoi(account.Uid)
	}
	if dir := filepath.Dir(s.driverSocket); os.Mkdir(dir, 0o711) == nil {
		if err := os.Chmod(dir, 0o711); err != nil { // Whatever the umask, the owner must get through.
			return nil, err
		}
	}
	if stop, err = openstack.ServeDriver(s.driverSocket, s.settings, s.daemon); err != nil {
		return nil, err
	}
	if err := os.Lchown(s.driverSocket, uid, -1); err != nil {
		stop()
		return nil, fmt.Errorf("cannot give the driver socket to %s: %w", s.socketOwner, err)
	}
	return stop, nil
}

// notifySystemd returns what the loop calls after each round. It holds back READY until the flows
// are in, so that units which are ordered after ours find the bridge filtered.
func notifySystemd(flowsAreIn func() bool) func() {
	var last time.Time
	ready, start := false, time.Now()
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
