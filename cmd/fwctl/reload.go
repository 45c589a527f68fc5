package main

import (
	"github.com/spf13/cobra"

	"github.com/ovsfw/ovsfw/firewall"
)

func (a *app) reloadCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "reload",
		Short: "Make the daemon read its source now, and say what came of it",
		Long: `Make the daemon read its source now, and say what came of it.

Reload returns when the switch has confirmed the policy. It exits with status 2
if the daemon refused it, and then the last good policy stands, or if a list
could not be read.`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			held, err := firewall.Reload(command.Context(), a.config)
			if err != nil {
				return err
			}
			outcome := "the source's policy is enforced"
			if held {
				outcome = "the source has not changed, so the rollback holds"
				if record, err := firewall.LastRecord(command.Context(), a.config); err == nil && record.Draft {
					outcome = "the source has not changed, so the policy that was applied in its place holds"
				}
			}
			return a.print(map[string]bool{"reloaded": true, "rolled_back": held}, func(out page) { out.linef("%s: %s", a.config.Bridge, outcome) })
		},
	}
}
