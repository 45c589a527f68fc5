package main

import (
	"cmp"
	"context"
	"net/netip"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/ovsfw/ovsfw/firewall"
	"github.com/ovsfw/ovsfw/firewall/fleet"
	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/firewall/report"
)

func (a *app) quarantineCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "quarantine [PORT]",
		Short: "Cut one VM off, or list those that are",
		Long: `Cut one VM off, running connections too, or list those that are.

Only connections from the --allow-from prefixes still pass, if the VM's rules allow
them. The VM itself opens none. A quarantine beats every rule, works under any
source, and outlives edits and restarts. With --etcd it follows the VM from host
to host. A second quarantine of a VM replaces the first.`,
		Example: "  fwctl quarantine web1 --allow-from 192.0.2.7\n  fwctl quarantine web1 --for 2h --etcd https://etcd1:2379\n  fwctl quarantine",
		Args:    cobra.MaximumNArgs(1),
	}
	flags := command.Flags()
	allowFrom := flags.StringSlice("allow-from", nil, "an address or `PREFIX` that may still connect; give it once for each")
	length := flags.Duration("for", 0, "end the quarantine after this `TIME`, such as 90s or 12h (default: never)")
	cluster := addFleetChoice(command)
	command.RunE = func(command *cobra.Command, args []string) (err error) {
		ctx := command.Context()
		switch {
		case flags.Changed("for") && (*length <= 0 || len(args) == 0):
			return usagef("--for needs a port, and a time above 0")
		case flags.Changed("allow-from") && (len(*allowFrom) == 0 || len(args) == 0): // A script's variable may be empty.
			return usagef("--allow-from needs a port, and an address or prefix")
		case len(args) == 0:
			return a.listQuarantines(ctx, cluster)
		}
		asked := policy.Block{Port: args[0], Shared: cluster.URLs != nil}
		for _, text := range *allowFrom {
			prefix, err := parseBlocked(text)
			if err != nil {
				return err
			}
			asked.AllowFrom = append(asked.AllowFrom, prefix)
		}
		if *length > 0 {
			asked.Until = time.Now().Add(*length).UTC()
		}
		if asked.Shared {
			err = withFleet(ctx, *cluster, func(admin *fleet.Admin) error { return admin.Quarantine(ctx, asked) })
		} else {
			_, err = firewall.Quarantine(ctx, a.config, asked)
		}
		if err != nil {
			return err
		}
		return a.print(quarantineReport(asked), func(out page) {
			out.linef("%s: %s is %s", a.place(cluster), asked.Port, (&policy.Quarantine{AllowFrom: asked.AllowFrom, Until: asked.Until}).Describe())
		})
	}
	return command
}

func quarantineReport(b policy.Block) report.Quarantine {
	return report.Quarantine{Port: b.Port, AllowFrom: append([]netip.Prefix{}, b.AllowFrom...), Until: b.Until, Shared: b.Shared}
}

func (a *app) releaseCommand() *cobra.Command {
	command := &cobra.Command{
		Use:     "release PORT",
		Short:   "End a VM's quarantine",
		Example: "  fwctl release web1",
		Args:    cobra.ExactArgs(1),
	}
	cluster := addFleetChoice(command)
	command.RunE = func(command *cobra.Command, args []string) (err error) {
		ctx := command.Context()
		name := args[0]
		switch {
		case name == "":
			return usagef("release needs a port")
		case cluster.URLs != nil:
			err = withFleet(ctx, *cluster, func(admin *fleet.Admin) error { return admin.Release(ctx, name) })
		default:
			_, err = firewall.Release(ctx, a.config, name)
		}
		if err != nil {
			return err
		}
		if p, err := firewall.LastGood(ctx, a.config); cluster.URLs == nil && err == nil {
			if port, err := p.FindPort(name); err == nil && policy.NewIndex(p).QuarantineOf(port) != nil {
				a.warn([]string{name + " is still in the whole fleet's quarantine; release it with --etcd"})
			}
		}
		return a.print(map[string]string{"released": name}, func(out page) { out.linef("%s: %s is released", a.place(cluster), name) })
	}
	return command
}

func (a *app) listQuarantines(ctx context.Context, cluster *fleet.Cluster) (err error) {
	var p *policy.Policy
	if cluster.URLs != nil {
		p, err = fleet.HostSource{Member: fleet.Member{Cluster: *cluster}}.Read(ctx, nil)
	} else {
		p, err = firewall.LastGood(ctx, a.config)
	}
	if err != nil {
		return fleet.WithMend(err)
	}
	list := []report.Quarantine{}
	for _, block := range p.Blocks {
		if block.IsQuarantine() {
			block.Port = block.Label(p)
			list = append(list, quarantineReport(block))
		}
	}
	slices.SortStableFunc(list, func(x, y report.Quarantine) int { return cmp.Compare(x.Port, y.Port) })
	return a.print(list, func(out page) {
		if len(list) == 0 {
			out.linef("%s: no VM is in quarantine", a.place(cluster))
		}
		out.table([]string{"PORT", "ALLOW FROM", "UNTIL", "ON"}, rowsOf(list, func(q report.Quarantine) []string {
			place := "this host"
			if q.Shared {
				place = "the fleet"
			}
			return []string{q.Port, cmp.Or(policy.FormatPrefixes(q.AllowFrom), "nobody"), timeOr(q.Until, "no end"), place}
		}))
	})
}
