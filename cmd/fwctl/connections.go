package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/ovsfw/ovsfw/firewall"
	"github.com/ovsfw/ovsfw/firewall/migrate"
	"github.com/ovsfw/ovsfw/firewall/plan"
	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/firewall/report"
)

func (a *app) connectionsCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "connections [PORT...]",
		Short: "List live connections, each with the rule that admits it, or move them to another host",
		Long: `List the live connections of the named ports, or of all, each with the rule that
admits it. The rules are the last good policy's, unless a source is named.

The kernel keeps a connection's age and bytes only once it is told to:
sysctl net.netfilter.nf_conntrack_timestamp=1 net.netfilter.nf_conntrack_acct=1

--export writes one port's connections to standard output. --import takes them in
on the host to which its VM has moved, and judges each by the policy there.`,
		Example: "  fwctl connections web1\n  ssh old-host fwctl connections --export web1 | fwctl connections --import -",
	}
	from := addSourceFlags(command)
	flags := command.Flags()
	ports := flags.StringSlice("port", nil, "a port's `NAME`, interface or iface-id, as an argument is")
	export := flags.String("export", "", "write the connections of the `PORT` with this name, interface or MAC")
	file := flags.String("import", "", "take in the connections of a `FILE`, or with - of standard input")
	mayStall := addForceFlag(command)
	command.MarkFlagsMutuallyExclusive("export", "import", "port")
	command.RunE = func(command *cobra.Command, names []string) error {
		exporting := flags.Changed("export")
		importing := flags.Changed("import")
		if (exporting || importing) && len(names) > 0 {
			return usagef("--export and --import take no other port")
		}
		ctx := command.Context()
		return a.withPolicyAsEnforced(ctx, from, func(host *firewall.Host, p *policy.Policy) error {
			switch {
			case exporting:
				_, err := migrate.Export(ctx, host.Inspector, p, *export, a.stdout)
				return err
			case importing:
				return a.importConnections(ctx, host, p, *file)
			}
			host.MayStall = *mayStall
			return a.listConnections(ctx, host, p, append(names, *ports...))
		})
	}
	return command
}

func addForceFlag(command *cobra.Command) *bool {
	return command.Flags().Bool("force", false, "on the userspace datapath, list a port with over 5,000 connections too, though forwarding stops meanwhile")
}

func (a *app) listConnections(ctx context.Context, host *firewall.Host, p *policy.Policy, names []string) error {
	connections, warnings, err := host.Connections(ctx, p, names)
	if err != nil {
		return err
	}
	a.warn(warnings)
	return a.print(map[string]any{"connections": connections}, func(out page) {
		out.sparseTable([]string{"PORT", "CONNECTION", "STATE", "AGE", "EXPIRES IN", "BYTES", "VERDICT", "REASON"}, rowsOf(connections, connectionRow))
		out.linef("%s", plural(len(connections), "connection"))
	})
}

func connectionRow(c report.Connection) []string {
	var age, expires string
	if c.Age != nil {
		age = (time.Duration(*c.Age) * time.Second).String()
	}
	if c.Expires > 0 {
		expires = (time.Duration(c.Expires) * time.Second).String()
	}
	if c.Marked {
		c.Reason += " (marked invalid)"
	}
	return []string{c.Port, c.Tuple, c.State, age, expires, blankIfZero(c.Bytes), c.Verdict, c.Reason}
}

func (a *app) importConnections(ctx context.Context, host *firewall.Host, p *policy.Policy, name string) (err error) {
	in := os.Stdin
	if name != "-" {
		if in, err = os.Open(name); err != nil {
			return usageError{error: err}
		}
		defer in.Close()
	}
	imported, err := migrate.Import(ctx, host, p, in)
	if errors.As(err, new(*plan.PolicyError)) {
		return fmt.Errorf("%s: %w; nothing was imported", in.Name(), err)
	}
	if err != nil {
		return err
	}
	return a.print(imported, func(out page) {
		out.linef("port %s: %s allowed, %d denied, %d skipped", imported.Port, plural(imported.Allowed, "connection"), imported.Denied, imported.Skipped)
	})
}
