package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/user"
	"regexp"
	"time"

	"github.com/spf13/cobra"

	"github.com/ovsfw/ovsfw/firewall"
	"github.com/ovsfw/ovsfw/firewall/daemon"
	"github.com/ovsfw/ovsfw/firewall/fleet"
)

var digestStart = regexp.MustCompile(`^[0-9a-f]{6,64}$`)

// addRolloutFlags adds what every command has that publishes.
func addRolloutFlags(command *cobra.Command) *fleet.Rollout {
	rollout := &fleet.Rollout{}
	flags := command.Flags()
	flags.BoolVar(&rollout.Wait, "wait", false, "return when every live host enforces the policy")
	flags.DurationVar(&rollout.Timeout, "timeout", time.Minute, "the longest wait for hosts")
	flags.BoolVarP(&rollout.DryRun, "dry-run", "n", false, "print what would change, and publish nothing")
	flags.StringVar(&rollout.Expect, "expect", "", "refuse unless the fleet has the policy with this `DIGEST`")
	flags.StringVarP(&rollout.Note, "message", "m", "", "keep this `TEXT` in the fleet's history")
	command.PreRunE = func(*cobra.Command, []string) error {
		switch {
		case rollout.Timeout <= 0:
			return usagef("--timeout must be above 0")
		case flags.Changed("expect") && !digestStart.MatchString(rollout.Expect): // A script's variable may be empty.
			return usagef(`--expect needs at least 6 digits of a policy's digest, as "fwctl fleet status" prints it`)
		case len(rollout.Note) > fleet.MaxNote:
			return usagef("a note can have %d bytes", fleet.MaxNote)
		}
		rollout.User = whoAmI()
		return nil
	}
	return rollout
}

// whoAmI names the person behind sudo too.
func whoAmI() string {
	name := fmt.Sprint("uid ", os.Getuid())
	if current, err := user.Current(); err == nil {
		name = current.Username
	}
	host, _ := os.Hostname()
	return cmp.Or(os.Getenv("SUDO_USER"), name) + "@" + host
}

func (a *app) pushCommand(cluster *fleet.Cluster) *cobra.Command {
	command := &cobra.Command{
		Use:   "push -f FILE --etcd URL",
		Short: "Check a policy, publish it whole, and print what changes",
		Long: `Check a policy with its tests, publish it whole with the lists that it names, and
print what changes.

With --confirm-within, every host goes back to the policy before unless
"fwctl fleet confirm" comes in time, even if it can no longer reach etcd.

The exit status is 2 for a bad policy. It is 1 if another push came first, if the
fleet's policy is not the one to --expect, or if a host that is waited for refuses
the policy, is unhealthy or is late. If that host is a canary, the policy is withdrawn.`,
		Example: `  fwctl fleet push -f policy.yaml --dry-run --etcd https://etcd1:2379
  fwctl fleet push -f policy.yaml --expect 3fa1c07be2d4 -m "open 8443" --wait --etcd https://etcd1:2379`,
		Args: cobra.NoArgs,
	}
	var path string
	addFileFlag(command, &path)
	_ = command.MarkFlagRequired("file")
	rollout := addRolloutFlags(command)
	flags := command.Flags()
	flags.StringSliceVar(&rollout.Canaries, "canary", nil, "try the policy on `HOST[,HOST]` first")
	flags.DurationVar(&rollout.CanaryTime, "canary-time", 5*time.Second, "how long the canaries must stay healthy")
	flags.DurationVar(&rollout.ConfirmWithin, "confirm-within", 0, `go back unless "fwctl fleet confirm" is run within this `+"`TIME`")
	flags.BoolVar(&rollout.ListsOnly, "lists-only", false, "take only the lists from the file, and keep the rest of the fleet's policy")
	command.MarkFlagsMutuallyExclusive("canary", "confirm-within")
	command.RunE = func(command *cobra.Command, _ []string) error {
		switch {
		case flags.Changed("canary") && len(rollout.Canaries) == 0: // A script's variable may be empty.
			return usagef("--canary needs a host")
		case flags.Changed("confirm-within") && rollout.ConfirmWithin <= 0:
			return usagef("--confirm-within needs a time above 0")
		}
		ctx := command.Context()
		p, err := daemon.FileSource{Path: path}.Read(ctx, nil)
		if err == nil {
			err = firewall.Check(p, true)
		}
		if err != nil {
			return err
		}
		a.warn(p.Notices)
		return withFleet(ctx, *cluster, func(admin *fleet.Admin) error { return a.printPublished(admin.Push(ctx, p, *rollout)) })
	}
	return command
}

func (a *app) fleetConfirmCommand(cluster *fleet.Cluster) *cobra.Command {
	command := &cobra.Command{
		Use:     "confirm --etcd URL",
		Short:   `Keep the policy of "fleet push --confirm-within"`,
		Example: "  fwctl fleet confirm --etcd https://etcd1:2379",
		Args:    cobra.NoArgs,
	}
	rollout := addRolloutFlags(command)
	command.RunE = func(command *cobra.Command, _ []string) error {
		ctx := command.Context()
		return withFleet(ctx, *cluster, func(admin *fleet.Admin) error {
			result, err := admin.Confirm(ctx, *rollout)
			return a.printOutcome(result, err, func(out page) {
				out.linef("policy %s %s%s", result.Policy, orIfDry(result, "stays", "would stay"), enforcedOn(result))
			})
		})
	}
	return command
}

func (a *app) fleetRollbackCommand(cluster *fleet.Cluster) *cobra.Command {
	command := &cobra.Command{
		Use:   "rollback --etcd URL",
		Short: "Publish the policy before",
		Long: `Publish the policy before the current one. Each use goes back one more, up to five.
After a trial, or a push that has died and left its canaries behind, this only
withdraws that policy.`,
		Example: "  fwctl fleet rollback --wait --etcd https://etcd1:2379",
		Args:    cobra.NoArgs,
	}
	rollout := addRolloutFlags(command)
	command.RunE = func(command *cobra.Command, _ []string) error {
		ctx := command.Context()
		return withFleet(ctx, *cluster, func(admin *fleet.Admin) error { return a.printPublished(admin.Rollback(ctx, *rollout)) })
	}
	return command
}

// printOutcome prints a result even beside an error, which then is about the hosts.
func (a *app) printOutcome(result *fleet.Published, err error, text func(page)) error {
	if result == nil {
		return err
	}
	a.warn(result.Warnings)
	return errors.Join(err, a.print(result, text))
}

func (a *app) printPublished(result *fleet.Published, err error) error {
	return a.printOutcome(result, err, func(out page) {
		printChanges(out, result.Changes)
		if len(result.Changes) == 0 {
			out.linef("nothing has changed")
		}
		replaces := ""
		if result.Replaces != "" && result.Replaces != result.Policy {
			replaces = " in place of " + result.Replaces
		}
		out.linef("%s policy %s%s%s", orIfDry(result, "published", "would publish"), result.Policy, replaces, enforcedOn(result))
		if !result.ConfirmBy.IsZero() && !result.DryRun {
			out.linef(`it goes back at %s unless "fwctl fleet confirm" comes first`, timeOr(result.ConfirmBy, ""))
		}
	})
}

func orIfDry(result *fleet.Published, done, planned string) string {
	if result.DryRun {
		return planned
	}
	return done
}

func enforcedOn(result *fleet.Published) string {
	if len(result.Enforcing) == 0 {
		return ""
	}
	return ", enforced on " + plural(len(result.Enforcing), "host")
}

func (a *app) fleetHistoryCommand(cluster *fleet.Cluster) *cobra.Command {
	return &cobra.Command{
		Use:     "history --etcd URL",
		Short:   "List the pushes and rollbacks, each with its time, user and note",
		Example: "  fwctl fleet history --etcd https://etcd1:2379",
		Args:    cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			return withFleet(command.Context(), *cluster, func(admin *fleet.Admin) error {
				events, err := admin.History(command.Context())
				if err != nil {
					return err
				}
				return a.print(events, func(out page) {
					if len(events) == 0 {
						out.linef("the fleet has no history")
					}
					out.table([]string{"TIME", "ACTION", "POLICY", "CHANGES", "USER", "NOTE"}, rowsOf(events, func(e fleet.Event) []string {
						return []string{timeOr(e.Time, ""), e.Action, e.Policy, blankIfZero(e.Changes), e.User, e.Note}
					}))
				})
			})
		},
	}
}
