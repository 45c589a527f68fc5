package main

import (
	"cmp"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/ovsfw/ovsfw/firewall"
)

// An app is one run of fwctl.
type app struct {
	stdout, stderr io.Writer
	config         firewall.Config
	output         string
	// settings are those of ovsfw.service.
	settings unitSettings
	// untriedSource is the flag of the service's source, if a command was given none and cannot take that one.
	untriedSource string
	// streaming is set by commands that print results as they come, one JSON value to a line.
	streaming bool
	// started is set once the command line has been accepted.
	started bool
}

func (a *app) rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "fwctl",
		Short: "A stateful security-group firewall for Open vSwitch",
		Long: `fwctl is ovsfw, a stateful security-group firewall for Open vSwitch.

It turns a policy file, or Neutron's security groups, into one atomic change of
a bridge's flows. In an outage on a node that runs Neutron's own firewall, start
with "fwctl sweep --dry-run".

The switch's sockets are looked for in $OVS_RUNDIR, or /var/run/openvswitch. What
neither a flag nor the environment says comes from the service's settings, in
/etc/ovsfw or $FWCTL_CONFIG_DIR: the bridge, and the policy file for check,
doctor, plan and apply.

Exit status: 0 done, 1 failed, 2 bad usage or bad policy.`,
		Version:           buildVersion(),
		SilenceUsage:      true,
		SilenceErrors:     true,
		DisableAutoGenTag: true,
		PersistentPreRunE: func(command *cobra.Command, _ []string) error {
			if a.output != "text" && a.output != "json" {
				return fmt.Errorf("--output must be text or json, not %q", a.output)
			}
			if err := a.takeDefaults(command); err != nil {
				return err
			}
			if err := cmp.Or(command.ValidateRequiredFlags(), command.ValidateFlagGroups()); err != nil {
				return err
			}
			if err := a.config.Validate(); err != nil {
				return err
			}
			a.started = true
			return nil
		},
	}
	root.SetOut(a.stdout)
	root.SetErr(a.stderr)
	a.config.RunDir = cmp.Or(os.Getenv("OVS_RUNDIR"), "/var/run/openvswitch")
	flags := root.PersistentFlags()
	flags.StringVar(&a.config.Bridge, "bridge", cmp.Or(os.Getenv("FWCTL_BRIDGE"), "br-int"), "the bridge `NAME` ($FWCTL_BRIDGE, or the service's)")
	flags.StringVar(&a.config.StateDir, "state-dir", cmp.Or(os.Getenv("FWCTL_STATE_DIR"), "/var/lib/ovsfw"),
		"the `DIR` of the last good policy and the lock ($FWCTL_STATE_DIR)")
	flags.StringVarP(&a.output, "output", "o", "text", "the `FORMAT` of results: text or json")
	_ = root.RegisterFlagCompletionFunc("output", cobra.FixedCompletions([]string{"text", "json"}, cobra.ShellCompDirectiveNoFileComp))

	for _, group := range []struct {
		title    string
		commands []*cobra.Command
	}{
		{"Enforce:", []*cobra.Command{a.applyCommand(), a.daemonCommand(), a.planCommand(), a.stepAsideCommand(), a.removeCommand()}},
		{"Diagnose and mend:", []*cobra.Command{
			a.doctorCommand(), a.statusCommand(), a.sweepCommand(), a.explainCommand(), a.watchCommand(),
		}},
		{"See who talks to whom:", []*cobra.Command{
			a.topCommand(), a.connectionsCommand(), a.countersCommand(), a.unusedCommand(), a.reachCommand(), a.graphCommand(),
		}},
		{"Act at once, and go back:", []*cobra.Command{
			a.reloadCommand(), a.blockCommand(), a.unblockCommand(), a.quarantineCommand(), a.releaseCommand(), a.forgetCommand(),
			a.historyCommand(), a.rollbackCommand(), a.confirmCommand(),
		}},
		{"Policy files:", []*cobra.Command{
			a.checkCommand(), a.importCommand(), a.exportCommand(), a.schemaCommand(), a.diffCommand(), a.suggestCommand(),
		}},
		{"Many hosts:", a.fleetCommands()},
		{"For the service and for hooks:", a.hostCommands()},
	} {
		root.AddGroup(&cobra.Group{ID: group.title, Title: group.title})
		for _, command := range group.commands {
			command.GroupID = group.title
			root.AddCommand(command)
		}
	}
	root.AddCommand(a.versionCommand(), manCommand())
	acceptDays(root)
	return root
}
