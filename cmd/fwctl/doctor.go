package main

import (
	"github.com/kballard/go-shellquote"
	"github.com/spf13/cobra"

	"github.com/ovsfw/ovsfw/cmd/fwctl/doctor"
)

func (a *app) doctorCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "doctor [SOURCE]",
		Short: "Say whether ovsfw can run here, and what will differ",
		Long: `Say whether ovsfw can run here, and what will differ. This changes nothing.

Doctor looks at the switch and at other owners' flows, and beside Neutron's agent
at its settings, its extensions and hybrid plugs. Give it the SOURCE that the
daemon will have, and it also tries the policy or the credentials, the message
bus or the driver's socket. In driver mode it has the driver ask Neutron for the
policy, which needs no credentials. Each finding comes with its mend.

The exit status is 1 if any finding is a failure, and 0 otherwise.`,
		Example: `  fwctl doctor --bridge vmbr0 -f policy.yaml
  fwctl doctor --os-cloud prod --transport-url-file /etc/neutron/neutron.conf
  fwctl doctor --driver-socket /run/ovsfw/driver.sock --driver-socket-owner neutron`,
		Args: cobra.NoArgs,
	}
	from := addEnforcingFlags(command)
	from.required = false
	from.addLinkFlags(command)
	agentConfig := command.Flags().StringArray("agent-config", nil, "a `FILE` or directory of the agent's settings; repeat it in the agent's order")
	previewLine := command.Flags().String("preview-command", "", "in driver mode, the `COMMAND` that runs ovsfw_neutron.preview beside the agent")
	command.RunE = func(command *cobra.Command, _ []string) error {
		chosen, err := from.configure(&a.config)
		if err != nil {
			return err
		}
		preview, err := shellquote.Split(*previewLine)
		if err != nil {
			return usagef("--preview-command: %v", err)
		}
		report := doctor.Doctor{
			Config: a.config, Source: chosen, UntriedSource: a.untriedSource, AgentConfig: *agentConfig, Preview: preview,
		}.Examine(command.Context())
		if err := a.print(report, func(out page) { printReport(out, report) }); err != nil || report.Ready {
			return err
		}
		return errReported
	}
	return command
}

func printReport(out page, report *doctor.Report) {
	for _, finding := range report.Findings {
		out.linef("%s %s: %s", finding.Level+":", finding.Check, finding.Message)
		if finding.Mend != "" {
			out.linef("    mend: %s", finding.Mend)
		}
	}
	if report.Ready {
		out.linef("ovsfw can run here.")
	} else {
		out.linef("Mend the failures before you run ovsfw here.")
	}
}
