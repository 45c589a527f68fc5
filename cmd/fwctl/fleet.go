package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/ovsfw/ovsfw/firewall/fleet"
)

func addEtcdFlags(flags *pflag.FlagSet, cluster *fleet.Cluster, purpose string) {
	flags.StringSliceVar(&cluster.URLs, "etcd", nil, purpose+", in the etcd at `URL[,URL]`")
	flags.StringVar(&cluster.Prefix, "etcd-prefix", fleet.DefaultPrefix, "the `PREFIX` of the fleet's keys in etcd")
}

// withFleet runs work on a connection to etcd.
func withFleet(ctx context.Context, cluster fleet.Cluster, work func(*fleet.Admin) error) error {
	admin, err := fleet.Open(ctx, cluster)
	if err == nil {
		defer admin.Close()
		err = work(admin)
	}
	if errors.As(err, new(fleet.Refusal)) {
		return usageError{error: err}
	}
	return fleet.WithMend(err)
}

func (a *app) fleetCommands() []*cobra.Command {
	command := &cobra.Command{
		Use:   "fleet",
		Short: "Publish one policy to many hosts through etcd, and see who enforces it",
		Long: `Publish one policy to many hosts through etcd, and see who enforces it.

Each host runs "fwctl daemon --etcd URL". These commands need no switch and no
root. TLS and login come from ETCDCTL_CACERT, ETCDCTL_CERT, ETCDCTL_KEY,
ETCDCTL_USER and ETCDCTL_PASSWORD.`,
		Example: "  fwctl fleet push -f policy.yaml --wait --etcd https://etcd1:2379\n  fwctl fleet status --etcd https://etcd1:2379",
		Args:    cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			return usagef("fleet needs a command: push, confirm, rollback, history, status or forget")
		},
	}
	cluster := &fleet.Cluster{}
	addEtcdFlags(command.PersistentFlags(), cluster, "the fleet")
	command.AddCommand(a.pushCommand(cluster), a.fleetConfirmCommand(cluster), a.fleetRollbackCommand(cluster), a.fleetHistoryCommand(cluster),
		a.fleetStatusCommand(cluster), a.fleetForgetCommand(cluster))
	return []*cobra.Command{command}
}

func (a *app) fleetStatusCommand(cluster *fleet.Cluster) *cobra.Command {
	return &cobra.Command{
		Use:   "status --etcd URL",
		Short: "Show each host's policy, health and last contact, and where each port is",
		Long: `Show each host's policy, health and last contact, and where each port is.
The exit status is 1 if a host is behind, unhealthy or gone.`,
		Example: "  fwctl fleet status --etcd https://etcd1:2379",
		Args:    cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			return withFleet(command.Context(), *cluster, func(admin *fleet.Admin) error {
				status, err := admin.Status(command.Context())
				if err != nil {
					return err
				}
				if err := a.print(status, func(out page) { printFleet(out, status) }); err != nil || status.Healthy {
					return err
				}
				return errReported
			})
		},
	}
}

func printFleet(out page, status *fleet.Status) {
	health := "unhealthy"
	published := "no policy"
	if status.Healthy {
		health = "healthy"
	}
	if status.Policy != nil {
		published = fmt.Sprintf("policy %s, pushed %s", status.Policy.Name(), status.Policy.Pushed.Format(time.RFC3339))
	}
	if status.Trial != nil {
		published = fmt.Sprintf("policy %s on trial, in place of %s", status.Trial.Name(), published)
	}
	out.linef("%s: %s, %s", health, plural(len(status.Hosts), "host"), published)
	out.table([]string{"HOST", "STATE", "POLICY", "PORTS", "LAST CONTACT", "FWCTL"}, rowsOf(status.Hosts, func(h *fleet.Host) []string {
		contact := ""
		if !h.LastContact.IsZero() {
			contact = fmt.Sprint(max(time.Since(h.LastContact), 0).Truncate(time.Second), " ago")
		}
		return []string{h.ID, h.State, h.Policy, fmt.Sprint(len(h.Ports)), contact, h.Version}
	}))
	out.table([]string{"PORT", "HOST"}, rowsOf(status.Ports, func(p fleet.Placement) []string {
		places := slices.Clone(p.Hosts)
		for _, host := range p.Gone {
			places = append(places, host+" (gone)")
		}
		return []string{p.Name, cmp.Or(strings.Join(places, ", "), "nowhere")}
	}))
	out.table([]string{"OPEN VM", "HOST", "STATE"}, rowsOf(status.Open, func(vm fleet.OpenVM) []string {
		return []string{vm.Name, vm.Host, vm.State}
	}))
	for _, problem := range status.Problems {
		out.linef("%s %s", "problem:", problem)
	}
	for _, warning := range status.Warnings {
		out.linef("%s %s", "warning:", warning)
	}
}

func (a *app) fleetForgetCommand(cluster *fleet.Cluster) *cobra.Command {
	return &cobra.Command{
		Use:     "forget HOST --etcd URL",
		Short:   "Delete the records and the learned addresses of a host that has left for good",
		Example: "  fwctl fleet forget hv7 --etcd https://etcd1:2379",
		Args:    cobra.ExactArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			return withFleet(command.Context(), *cluster, func(admin *fleet.Admin) error {
				if err := admin.Forget(command.Context(), args[0]); err != nil {
					return err
				}
				return a.print(map[string]string{"forgotten": args[0]}, func(out page) { out.linef("forgot host %s", args[0]) })
			})
		},
	}
}

// addFleetChoice lets a command act on the whole fleet, in the place of this host.
func addFleetChoice(command *cobra.Command) *fleet.Cluster {
	cluster := &fleet.Cluster{}
	flags := command.Flags()
	addEtcdFlags(flags, cluster, "act on every host of the fleet")
	command.PreRunE = func(*cobra.Command, []string) error {
		if len(cluster.URLs) == 0 && (flags.Changed("etcd") || flags.Changed("etcd-prefix")) {
			return usagef("--etcd needs the URL of a member")
		}
		return nil
	}
	return cluster
}
