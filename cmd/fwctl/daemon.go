package main

import (
	"log/slog"
	"time"

	"github.com/spf13/cobra"

	"github.com/ovsfw/ovsfw/firewall"
	"github.com/ovsfw/ovsfw/openstack"
)

type daemonFlags struct {
	*source
	options                     firewall.DaemonOptions
	watch                       openstack.WatchOptions
	transportURL, transportFile string
	metricsAddress, socketOwner string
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
	flags.StringVar(&f.socketOwner, "driver-socket-owner", "", "give that socket to the agent's `USER` (default: root alone)")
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
			if err := f.readAccess(); err != nil {
				return err
			}
			return a.runShadow(command.Context(), f)
		}
		return a.runDaemon(command.Context(), f)
	}
	return command
}

func (f *daemonFlags) check(config *firewall.Config) error {
	if err := f.configure(config, true); err != nil {
		return err
	}
	switch f.watch.Log = config.Log; {
	case min(f.watch.Interval, f.watch.SafetyNet, f.options.Resync) <= 0 || f.file == "-":
		return usagef("the daemon needs intervals above 0, and cannot follow standard input")
	case f.transportURL+f.transportFile != "" && config.Source != firewall.Neutron:
		return usagef("the message bus goes with --os-cloud or --openstack")
	case f.socketOwner != "" && f.driverSocket == "":
		return usagef("--driver-socket-owner goes with --driver-socket")
	}
	return nil
}

// readAccess reads the files that say how to reach Neutron and its bus.
func (f *daemonFlags) readAccess() error {
	err := f.openCloud()
	if err != nil || f.transportURL+f.transportFile == "" {
		return err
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
