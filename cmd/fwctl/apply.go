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
in time, even if the terminal dies.`,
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
	return &cobra.Command{
		Use:   "step-aside",
		Short: "Make room for Neutron's own firewall driver, and filter until it is ready",
		Long: `Make room for Neutron's own firewall driver, and filter until it is ready.

Stop the agent and the daemon first. Then start the agent with firewall_driver =
openvswitch. When it has cleaned the bridge of stale flows, run "fwctl remove".
To stay with ovsfw after all, start the daemon again.`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			return a.withHost(command.Context(), &sourceFlags{}, func(host *firewall.Host, _ *policy.Policy) error {
				if err := host.StepAside(command.Context()); err != nil {
					return err
				}
				return a.print(map[string]bool{"aside": true}, func(out page) {
					out.linef("%s: still filtered; now start the agent with firewall_driver = openvswitch", a.config.Bridge)
				})
			})
		},
	}
}

func (a *app) removeCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "remove",
		Short: "Take ovsfw off the bridge, which then forwards unfiltered",
		Long: `Take ovsfw off the bridge, which then forwards unfiltered.

This deletes ovsfw's flows, its conntrack entries and the last good policy.
Other owners' flows stay. Stop the daemon first.`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			return a.withHost(command.Context(), &sourceFlags{}, func(host *firewall.Host, _ *policy.Policy) error {
				deleted, err := host.Remove(command.Context())
				if err != nil {
					return err
				}
				a.warnIfStranded(command.Context(), host)
				return a.print(map[string]int{"flows_deleted": deleted}, func(out page) {
					out.linef("%s: %s deleted; ovsfw filters nothing here", a.config.Bridge, plural(deleted, "flow"))
				})
			})
		},
	}
}
