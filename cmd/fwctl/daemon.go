package main

import (
	"time"

	"github.com/spf13/cobra"

	"github.com/ovsfw/ovsfw/firewall/daemon"
	"github.com/ovsfw/ovsfw/firewall/report"
)

type daemonFlags struct {
	*sourceFlags
	options        daemon.Options
	metricsAddress string
	shadow         bool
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

SOURCE is -f FILE, --os-cloud NAME, --openstack, --etcd URL or
--driver-socket PATH.`,
		Example: `  fwctl daemon -f /etc/ovsfw/policy.d --bridge vmbr0
  fwctl daemon --os-cloud prod --transport-url-file /etc/neutron/neutron.conf
  fwctl daemon --etcd https://etcd1:2379 --host-id hv1
  fwctl daemon --driver-socket /run/ovsfw/driver.sock`,
		Args: cobra.NoArgs,
	}
	f := &daemonFlags{sourceFlags: addEnforcingFlags(command)}
	flags := command.Flags()
	f.addLinkFlags(command)
	flags.DurationVar(&f.cloud.Watch.Interval, "poll-interval", 2*time.Second, "the time between polls of Neutron")
	flags.DurationVar(&f.cloud.Watch.SafetyNet, "bus-poll-interval", time.Minute, "the same, while the message bus is up")
	flags.StringVar(&f.cloud.Host, "neutron-host", "", "this host's `NAME` in Neutron (default: host in --transport-url-file, or the host name)")
	flags.StringVar(&f.metricsAddress, "metrics-address", "", "serve /metrics and /healthz at `HOST:PORT`")
	flags.DurationVar(&f.options.Resync, "resync", time.Minute, "the time between full comparisons with the switch")
	flags.DurationVar(&f.options.KeepNames, "keep-names", daemon.DefaultKeepNames, "the least `TIME` for which a DNS name keeps an address")
	flags.BoolVar(&f.options.EndRestoreWait, "end-restore-wait", false, "clear the switch's flow-restore-wait once the flows are in")
	flags.StringVar(&f.options.LogFile, "log-file", "", "write the packet log to `FILE`, one JSON object on a line (default: the daemon's log)")
	flags.BoolVar(&f.shadow, "shadow", false, "change nothing, and report where the live flows and the policy disagree")
	command.MarkFlagsMutuallyExclusive("shadow", "driver-socket")
	command.MarkFlagsMutuallyExclusive("shadow", "metrics-address")
	command.RunE = func(command *cobra.Command, _ []string) error {
		a.config.Log = daemon.NewLog(a.stderr, a.output == "json")
		f.cloud.Watch.Log = a.config.Log
		from, err := f.configure(&a.config)
		if err != nil {
			return err
		}
		if min(f.cloud.Watch.Interval, f.cloud.Watch.SafetyNet, f.options.Resync, f.options.KeepNames) <= 0 || f.file == "-" {
			return usagef("the daemon needs intervals above 0, and cannot follow standard input")
		}
		if f.shadow {
			return a.newShadow(f, from).Run(command.Context())
		}
		return daemon.Service{
			Config: a.config, Options: f.options, Source: from, MetricsAddress: f.metricsAddress, Version: buildVersion(),
		}.Run(command.Context())
	}
	return command
}

func (a *app) newShadow(f *daemonFlags, from daemon.Source) *daemon.Shadow {
	a.streaming = true
	report := func(d report.Difference) error {
		return a.print(d, func(out page) {
			out.linef("%s %s %s %s: the switch would %s it, ovsfw would %s it (%s)",
				"DIFFERS:", d.Port, d.Direction, d.Packet, d.Switch, d.Policy, d.Reason)
		})
	}
	return &daemon.Shadow{
		Config: a.config, Source: from, Interval: f.cloud.Watch.Interval, Resync: f.options.Resync, Report: report, Warn: a.warn,
	}
}
