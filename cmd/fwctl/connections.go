package main

import (
	"context"
	"errors"
	"fmt"
	"os"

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

--export writes one port's connections to standard output. --import takes them in
on the host to which its VM has moved, and judges each by the policy there.`,
		Example: "  fwctl connections web1\n  ssh old-host fwctl connections --export web1 | fwctl connections --import -",
	}
	from := addSourceFlags(command)
	flags := command.Flags()
	ports := flags.StringSlice("port", nil, "a port's `NAME`, interface or iface-id, as an argument is")
	export := flags.String("export", "", "write the connections of the `PORT` with this name, interface or MAC")
	file := flags.String("import", "", "take in the connections of a `FILE`, or with - of standard input")
	command.MarkFlagsMutuallyExclusive("export", "import", "port")
	command.RunE = func(command *cobra.Command, names []string) error {
		exporting := flags.Changed("export")
		importing := flags.Changed("import")
		if (exporting || importing) && len(names) > 0 {
			return usagef("--export and --import take no other port")
		}
		ctx := command.Context()
		return a.withPolicy(ctx, from, func(host *firewall.Host, p *policy.Policy) error {
			switch {
			case exporting:
				_, err := migrate.Export(ctx, host.Inspector, p, *export, a.stdout)
				return err
			case importing:
				return a.importConnections(ctx, host, p, *file)
			}
			return a.listConnections(ctx, host, p, append(names, *ports...))
		})
	}
	return command
}

func (a *app) listConnections(ctx context.Context, host *firewall.Host, p *policy.Policy, names []string) error {
	connections, err := host.Connections(ctx, p, names)
	if err != nil {
		return err
	}
	return a.print(map[string]any{"connections": connections}, func(out page) {
		out.table([]string{"PORT", "CONNECTION", "VERDICT", "REASON"}, rowsOf(connections, func(c report.Connection) []string {
			if c.Marked {
				c.Reason += " (marked invalid)"
			}
			return []string{c.Port, c.Tuple, c.Verdict, c.Reason}
		}))
		out.linef("%s", plural(len(connections), "connection"))
	})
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
