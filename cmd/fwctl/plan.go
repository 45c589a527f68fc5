package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/ovsfw/ovsfw/firewall"
	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/firewall/policy/diff"
	"github.com/ovsfw/ovsfw/firewall/report"
)

func (a *app) planCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "plan [SOURCE]",
		Short: "Show what apply would change, and change nothing",
		Long: `Show what apply would change, and change nothing: ports, rules and members,
the live connections that would be cut, and any port that would lose its filter.
SOURCE is -f FILE, --os-cloud NAME, --openstack or --etcd URL, or else the
service's file.`,
		Example: "  fwctl plan -f policy.yaml\n  fwctl plan -f policy.yaml --flows",
		Args:    cobra.NoArgs,
	}
	from := addEnforcingFlags(command)
	flows := command.Flags().Bool("flows", false, "print the bundle too")
	command.RunE = func(command *cobra.Command, _ []string) error {
		return a.withPolicy(command.Context(), from, func(host *firewall.Host, p *policy.Policy) error {
			plan, err := host.Plan(command.Context(), p)
			if err != nil {
				return err
			}
			a.warn(plan.Warnings)
			if !*flows {
				plan.Bundle = ""
			}
			return a.print(plan, func(out page) { printPlan(out, plan) })
		})
	}
	return command
}

func printChanges(out page, changes []diff.Change) {
	signs := map[string]string{"add": "+", "remove": "-"}
	for _, change := range changes {
		out.linef("%s %-6s %s: %s", signs[change.Action], change.Kind, change.Name, change.Detail)
	}
}

func printPlan(out page, plan *report.Plan) {
	printChanges(out, plan.Changes)
	if len(plan.Changes) == 0 {
		out.linef("No change to the policy.")
	}
	if len(plan.Cut) > 0 {
		out.linef("\nThis would cut %s:", plural(len(plan.Cut), "live connection"))
		out.table([]string{"PORT", "CONNECTION", "REASON"}, rowsOf(plan.Cut, func(c report.Connection) []string { return []string{c.Port, c.Tuple, c.Reason} }))
	}
	out.linef("")
	fmt.Fprint(out, plan.Bundle)
	for _, name := range plan.Unfiltered {
		out.linef("%s %s is filtered now, and would be open to all traffic", "UNFILTERED:", name)
	}
	out.linef("%s", flowSummary(plan.Flows))
}
