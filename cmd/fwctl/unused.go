package main

import (
	"context"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/ovsfw/ovsfw/firewall"
	"github.com/ovsfw/ovsfw/firewall/fleet"
	"github.com/ovsfw/ovsfw/firewall/inspect"
	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/firewall/report"
)

func (a *app) unusedCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "unused",
		Short: "List the rules that have decided no packet",
		Long: `List the rules that have never decided a packet, or with --for none in that time.

The host keeps each rule's last use through restarts. With --etcd, a rule is unused
only if it is so on every host of the fleet.`,
		Example: "  fwctl unused --for 30d\n  fwctl unused --for 30d --etcd https://etcd1:2379",
		Args:    cobra.NoArgs,
	}
	length := command.Flags().Duration("for", 0, "also list the rules whose last use is more than this `TIME` ago")
	cluster := addFleetChoice(command)
	command.RunE = func(command *cobra.Command, _ []string) error {
		var since time.Time
		if command.Flags().Changed("for") {
			since = time.Now().Add(-*length)
		}
		unused, err := a.findUnused(command.Context(), cluster, since)
		if err != nil {
			return err
		}
		if i := slices.IndexFunc(unused, func(r report.UnusedRule) bool { return r.WatchedSince.After(since) }); i >= 0 && *length > 0 {
			a.warn([]string{"some of these have been watched for less than that time"})
		}
		return a.print(map[string]any{"rules": unused}, func(out page) {
			out.table([]string{"GROUP", "RULE", "LAST USED", "WATCHED SINCE"}, rowsOf(unused, func(r report.UnusedRule) []string {
				return []string{r.Group, r.Rule, timeOr(r.LastUsed, "never"), timeOr(r.WatchedSince, "not yet")}
			}))
			out.linef("%s", plural(len(unused), "unused rule"))
		})
	}
	return command
}

func (a *app) findUnused(ctx context.Context, cluster *fleet.Cluster, since time.Time) (unused []report.UnusedRule, err error) {
	if cluster.URLs == nil {
		err = a.withPolicy(ctx, &sourceFlags{}, func(host *firewall.Host, p *policy.Policy) error {
			uses, err := host.RecordUses(ctx, p)
			unused = inspect.Unused(p, uses, since)
			return err
		})
		return unused, err
	}
	if !since.IsZero() { // A use in the same hour may have been later.
		since = since.Add(-fleet.UseResolution)
	}
	err = withFleet(ctx, *cluster, func(admin *fleet.Admin) error {
		p, err := admin.Read(ctx)
		if err != nil {
			return err
		}
		uses, warnings, err := admin.Uses(ctx)
		a.warn(warnings)
		unused = inspect.Unused(p, uses, since)
		return err
	})
	return unused, err
}
