package main

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"os/signal"
	"syscall"
	"time"

	systemd "github.com/coreos/go-systemd/v22/daemon"
	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/ovsfw/ovsfw/firewall"
	"github.com/ovsfw/ovsfw/firewall/policyfile"
	"github.com/ovsfw/ovsfw/openstack"
)

type daemonFlags struct {
	*source
	options                     firewall.DaemonOptions
	watch                       openstack.WatchOptions
	transportURL, transportFile string
	metricsAddress              string
	shadow                      bool
}

func (a *app) daemonCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "daemon SOURCE",
		Short: "Keep the bridge at the policy as the policy, the ports and the switch change",
		Long: `Keep the bridge at the policy as the policy, the ports and the switch change.

The daemon starts from the last good policy, and keeps it whenever its source is
broken or away. It repairs flows that others change. Stopping it leaves the flows
in place. SIGHUP reads a policy file again. It logs to standard error, in JSON
with --output json.

SOURCE is -f FILE, --os-cloud NAME, --openstack or --driver-socket PATH.`,
		Example: `  fwctl daemon -f /etc/ovsfw/policy.d --bridge vmbr0
  fwctl daemon --os-cloud prod --transport-url-file /etc/neutron/neutron.conf
  fwctl daemon --driver-socket /run/ovsfw/driver.sock`,
		Args: cobra.NoArgs,
	}
	f, flags := &daemonFlags{source: newEnforcingSource(command)}, command.Flags()
	flags.StringVar(&f.driverSocket, "driver-socket", "", "take the policy from Neutron's agent, on the socket `PATH`")
	flags.DurationVar(&f.watch.Interval, "poll-interval", 2*time.Second, "the time between polls of Neutron")
	flags.DurationVar(&f.watch.SafetyNet, "bus-poll-interval", time.Minute, "the same, while the message bus is up")
	flags.StringVar(&f.transportURL, "transport-url", "", "be woken by Neutron's RabbitMQ at this `URL`, in oslo's syntax")
	flags.StringVar(&f.transportFile, "transport-url-file", "", "the same, from a `FILE` with the URL, or from neutron.conf")
	flags.StringVar(&f.metricsAddress, "metrics-address", "", "serve /metrics and /healthz at `HOST:PORT`")
	flags.DurationVar(&f.options.Resync, "resync", time.Minute, "the time between full comparisons with the switch")
	flags.BoolVar(&f.options.EndRestoreWait, "end-restore-wait", false, "clear the switch's flow-restore-wait once the flows are in")
	flags.BoolVar(&f.shadow, "shadow", false, "change nothing, and report where the live flows and the policy disagree")
	command.MarkFlagsMutuallyExclusive("transport-url", "transport-url-file")
	command.MarkFlagsMutuallyExclusive("shadow", "driver-socket")
	command.MarkFlagsMutuallyExclusive("shadow", "metrics-address")
	command.RunE = func(command *cobra.Command, _ []string) error {
		a.config.Log = slog.New(slog.NewTextHandler(a.stderr, nil))
		if a.output == "json" {
			a.config.Log = slog.New(slog.NewJSONHandler(a.stderr, nil))
		}
		if err := f.check(&a.config); err != nil {
			return err
		}
		if f.shadow {
			return a.runShadow(command.Context(), f)
		}
		return a.runDaemon(command.Context(), f)
	}
	return command
}

func (f *daemonFlags) check(config *firewall.Config) (err error) {
	if err := f.configure(config, true); err != nil {
		return err
	}
	if min(f.watch.Interval, f.watch.SafetyNet, f.options.Resync) <= 0 || f.file == "-" {
		return usagef("the daemon needs intervals above 0, and cannot follow standard input")
	}
	if f.watch.Log = config.Log; f.transportURL == "" && f.transportFile == "" {
		return nil
	}
	if f.cloud == nil {
		return usagef("the message bus goes with --os-cloud or --openstack")
	}
	text := []byte(f.transportURL)
	if f.transportFile != "" {
		text, err = readInput(f.transportFile)
	}
	if err == nil {
		f.watch.Bus, err = openstack.ParseBus(string(text))
	}
	if err != nil {
		return usageError{error: err}
	}
	return nil
}

func (a *app) runDaemon(ctx context.Context, f *daemonFlags) error {
	reload := make(chan os.Signal, 1)
	signal.Notify(reload, syscall.SIGHUP)
	if _, err := firewall.LastGood(ctx, a.config); f.file != "" && errors.Is(err, firewall.ErrNoPolicy) {
		// With no policy to fall back on, running on would only hide the mistake.
		if _, err := policyfile.Load(f.file); errors.As(err, new(*policyfile.Error)) {
			return usageError{err, true}
		}
	}
	f.options.Alive = notifySystemd()
	daemon, err := firewall.NewDaemon(ctx, a.config, f.options)
	if err != nil {
		return err
	}
	if f.metricsAddress != "" {
		stop, err := serveMetrics(f.metricsAddress, &collector{daemon, a.config, f.cloud})
		if err != nil {
			return err
		}
		defer stop()
	}
	a.config.Log.Info("started", "version", buildVersion(), "bridge", a.config.Bridge, "source", a.config.Source)
	group, ctx := errgroup.WithContext(ctx)
	switch {
	case f.file != "":
		group.Go(func() error { return policyfile.Follow(ctx, f.file, reload, daemon) })
	case f.cloud != nil:
		group.Go(func() error { f.cloud.Watch(ctx, f.watch, daemon); return nil })
	default:
		stop, err := openstack.ServeDriver(f.driverSocket, f.settings, daemon)
		if err != nil {
			return err
		}
		defer stop()
	}
	group.Go(func() error { return daemon.Run(ctx) })
	if err := group.Wait(); err != nil {
		return err
	}
	_, _ = systemd.SdNotify(false, systemd.SdNotifyStopping)
	a.config.Log.Info("stopped; the flows stay in place")
	return nil
}

// notifySystemd returns what the loop calls after each round. The first round restores the last
// good policy, so units that are ordered after ours find the bridge filtered.
func notifySystemd() func() {
	var last time.Time
	return func() {
		state := systemd.SdNotifyWatchdog
		if last.IsZero() {
			state = systemd.SdNotifyReady + "\n" + state
		}
		if time.Since(last) > time.Second {
			last = time.Now()
			_, _ = systemd.SdNotify(false, state) // Without systemd there is nobody to tell.
		}
	}
}
