package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/ovsfw/ovsfw/firewall"
	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/firewall/report"
)

func (a *app) applyCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "apply [SOURCE]",
		Short: "Bring the bridge to the policy in one bundle, sweep, and exit",
		Long: `Bring the bridge to the policy in one bundle, sweep, and exit.

When apply returns, packets meet the new policy. If the policy or the bundle is
refused, the old policy stands. Apply again after plugging a port, or run the
daemon. SOURCE is -f FILE, --os-cloud NAME, --openstack or --etcd URL, or else
the service's file.

With --confirm-within, the policy before comes back unless "fwctl confirm" is run
in time, even if the terminal dies. That works while the daemon runs, too.`,
		Example: "  fwctl apply -f /etc/ovsfw/policy.yaml --bridge vmbr0",
		Args:    cobra.NoArgs,
	}
	from := addEnforcingFlags(command)
	within := command.Flags().Duration("confirm-within", 0, `go back unless "fwctl confirm" is run within this `+"`TIME`, such as 60s")
	command.RunE = func(command *cobra.Command, _ []string) error {
		if command.Flags().Changed("confirm-within") && (*within <= 0 || from.file == "") {
			return usagef("--confirm-within needs a time above 0, and a policy from -f FILE")
		}
		return a.withPolicy(command.Context(), from, func(host *firewall.Host, p *policy.Policy) error {
			if *within > 0 {
				release, err := a.startGuard(command.Context())
				if err != nil {
					return err
				}
				defer release()
			}
			applied, err := host.Apply(command.Context(), p, *within)
			if err != nil {
				return err
			}
			a.warn(applied.Warnings)
			return a.print(applied, func(out page) {
				filtered := 0
				for _, port := range applied.Ports {
					if port.State == "filtered" {
						filtered++
					} else if port.Reason != "" {
						out.linef("port %s: %s: %s", port.Name, port.State, port.Reason)
					}
				}
				out.linef("%s: %s filtered; %s; %s cleared",
					a.config.Bridge, plural(filtered, "port"), flowSummary(applied.Flows), plural(applied.MarksCleared, "mark"))
			})
		})
	}
	return command
}

func flowSummary(count report.FlowCount) string {
	if count.Added+count.Deleted == 0 {
		return plural(count.Total, "flow") + ", unchanged"
	}
	return fmt.Sprintf("%s, %d added or changed, %d deleted", plural(count.Total, "flow"), count.Added, count.Deleted)
}

func (a *app) stepAsideCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "step-aside",
		Short: "Make room for Neutron's own firewall driver, and filter until it is ready",
		Long: `Make room for Neutron's own firewall driver, and filter until it is ready.

Stop the agent and the daemon first. Then start the agent with firewall_driver =
openvswitch, and run "fwctl remove --wait 10m". With --for-iptables the driver may
be iptables_hybrid. To stay with ovsfw after all, start the daemon again.`,
		Args: cobra.NoArgs,
	}
	forIptables := command.Flags().Bool("for-iptables", false, "refuse unless iptables_hybrid could filter every VM")
	dryRun := command.Flags().BoolP("dry-run", "n", false, "only say whether it would be refused; the daemon may still run")
	command.RunE = func(command *cobra.Command, _ []string) error {
		return a.withHost(command.Context(), &sourceFlags{}, func(host *firewall.Host, _ *policy.Policy) error {
			if *dryRun {
				if err := host.CanStepAside(command.Context(), *forIptables); err != nil {
					return err
				}
				return a.print(map[string]bool{"aside": false}, func(out page) { out.linef("%s: ovsfw can step aside", a.config.Bridge) })
			}
			if err := host.StepAside(command.Context(), *forIptables); err != nil {
				return err
			}
			driver := "openvswitch"
			if *forIptables {
				driver = "iptables_hybrid"
			}
			return a.print(map[string]bool{"aside": true}, func(out page) {
				out.linef("%s: still filtered; now start the agent with firewall_driver = %s", a.config.Bridge, driver)
			})
		})
	}
	return command
}

func (a *app) removeCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "remove",
		Short: "Take ovsfw off the bridge, which then forwards unfiltered",
		Long: `Take ovsfw off the bridge, which then forwards unfiltered.

This deletes ovsfw's flows, its conntrack entries and the last good policy.
Other owners' flows stay. Stop the daemon first.`,
		Args: cobra.NoArgs,
	}
	wait := command.Flags().Duration("wait", 0, "after step-aside, first wait up to this `TIME` until Neutron's driver is in charge")
	command.RunE = func(command *cobra.Command, _ []string) error {
		ctx := command.Context()
		return a.withHost(ctx, &sourceFlags{}, func(host *firewall.Host, _ *policy.Policy) error {
			if command.Flags().Changed("wait") {
				if err := host.AwaitSuccessor(ctx, *wait); err != nil {
					return err
				}
			}
			deleted, err := host.Remove(ctx)
			if err != nil {
				return err
			}
			a.warnIfStranded(ctx, host)
			return a.print(map[string]int{"flows_deleted": deleted}, func(out page) {
				out.linef("%s: %s deleted; ovsfw filters nothing here", a.config.Bridge, plural(deleted, "flow"))
			})
		})
	}
	return command
}
