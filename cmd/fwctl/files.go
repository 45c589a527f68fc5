package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/ovsfw/ovsfw/firewall"
	"github.com/ovsfw/ovsfw/firewall/daemon"
	"github.com/ovsfw/ovsfw/firewall/migrate"
	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/firewall/policyfile"
	"github.com/ovsfw/ovsfw/firewall/text"
	"github.com/ovsfw/ovsfw/openstack"
)

type checkReport struct {
	Valid          bool     `json:"valid"`
	Errors         []string `json:"errors"`
	Warnings       []string `json:"warnings"`
	SecurityGroups int      `json:"security_groups"`
	Rules          int      `json:"rules"`
	AddressGroups  int      `json:"address_groups"`
	Ports          int      `json:"ports"`
}

func (a *app) checkCommand() *cobra.Command {
	command := &cobra.Command{
		Use:     "check [-f FILE]",
		Short:   "Validate a policy file",
		Long:    "Validate a policy file, or a directory of them, by default the service's.\nThis needs no switch and no root. Each error is printed as FILE:LINE:COLUMN,\nand the exit status is then 2.",
		Example: "  fwctl check -f policy.yaml",
		Args:    cobra.NoArgs,
	}
	var path string
	addFileFlag(command, &path)
	_ = command.MarkFlagRequired("file")
	forFleet := command.Flags().Bool("fleet", false, "check it as \"fleet push\" does: its ports need not all fit on one bridge")
	strict := command.Flags().Bool("strict", false, "fail on warnings too, for CI")
	command.RunE = func(command *cobra.Command, _ []string) error {
		report := checkReport{Errors: []string{}, Warnings: []string{}}
		p, err := daemon.FileSource{Path: path}.Read(command.Context(), nil)
		if err == nil {
			err = firewall.Check(p, *forFleet)
		}
		if err != nil {
			report.Errors = strings.Split(err.Error(), "\n")
			return errors.Join(err, a.print(report, func(page) {}))
		}
		report.Valid = true
		report.Warnings = append(report.Warnings, p.Notices...)
		report.SecurityGroups = len(p.SecurityGroups)
		report.AddressGroups = len(p.AddressGroups)
		report.Ports = len(p.Ports)
		for _, group := range p.SecurityGroups {
			report.Rules += len(group.Rules)
		}
		a.warn(p.Notices)
		if *strict && len(p.Notices) > 0 {
			err := fmt.Errorf("the policy has %s, and --strict allows none", plural(len(p.Notices), "warning"))
			report.Valid = false
			report.Errors = []string{err.Error()}
			return errors.Join(usageError{err, true}, a.print(report, func(page) {}))
		}
		return a.print(report, func(out page) {
			out.linef("valid: %s with %s, %s, %s", plural(report.SecurityGroups, "security group"), plural(report.Rules, "rule"),
				plural(report.AddressGroups, "address group"), plural(report.Ports, "port"))
		})
	}
	return command
}

func (a *app) printPolicy(p *policy.Policy, comment string) error {
	a.warn(p.Notices)
	for _, port := range p.Ports {
		if port.Closed != "" {
			a.warn([]string{fmt.Sprintf("port %q is written with no groups, because it is closed: %s", port.Label(), port.Closed)})
		}
	}
	marshal := policyfile.Marshal
	if a.output == "json" {
		marshal = policyfile.MarshalJSON
		comment = ""
	}
	data, err := marshal(p)
	if err == nil {
		_, err = fmt.Fprintf(a.stdout, "%s%s", comment, data)
	}
	return err
}

func (a *app) exportCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "export [SOURCE] [PORT...]",
		Short: "Write a policy file from a source, or a starter from the bridge's ports",
		Long: `Write a policy file to standard output.

With a cloud as SOURCE, it is the policy of the named ports, wherever they are.
Without names, it is that of the ports on this bridge, or where there is no switch,
of the whole cloud.

With no SOURCE, it is a starter file with the VMs on the bridge, the addresses that
they are heard to use, and notes on what it would cut.`,
		Example: "  fwctl export --bridge vmbr0 > policy.yaml\n  fwctl export --os-cloud prod\n  fwctl export --last-good",
	}
	from := addSourceFlags(command)
	lastGood := command.Flags().Bool("last-good", false, "export the policy that was last enforced")
	inlineLists := command.Flags().Bool("inline-lists", false, "write the addresses of each list, in place of its file's name")
	listen := command.Flags().Duration("listen", 5*time.Second, "for a starter, the `TIME` to listen to the VMs")
	command.MarkFlagsMutuallyExclusive("last-good", "file", "os-cloud", "openstack", "etcd")
	command.RunE = func(command *cobra.Command, ports []string) error {
		ctx := command.Context()
		return a.withUnreadSession(from, func(s *session) (err error) {
			cloud, isCloud := s.source.(*openstack.CloudSource)
			switch {
			case len(ports) > 0 && !isCloud:
				return usagef("ports can be named only with --os-cloud or --openstack")
			case *lastGood:
				s.policy, err = firewall.LastGood(ctx, a.config)
			case isCloud && (len(ports) > 0 || s.hasNoSwitch()):
				s.policy, err = cloud.Read(ctx, func() ([]string, error) { return cloud.FindPorts(ctx, ports) })
			default:
				err = a.readPolicy(ctx, s)
			}
			if err != nil {
				return err
			}
			switch {
			case s.policy != nil && *inlineLists:
				return a.printPolicy(s.policy.WithListsInline(), "")
			case s.policy != nil:
				return a.printPolicy(s.policy.WithListsAsWritten(), "")
			}
			host, err := s.host(ctx)
			if err != nil {
				return err
			}
			return a.printStarter(ctx, host, *listen)
		})
	}
	return command
}

func (a *app) printStarter(ctx context.Context, host *firewall.Host, listen time.Duration) error {
	starter, err := host.Starter(ctx, listen, migrate.DomainNames(migrate.LibvirtStatusDir))
	if err != nil {
		return err
	}
	a.warn(starter.Notes) // The file is usually on its way to a disk, unread.
	return a.printPolicy(starter.Policy, asComment(starter.Notes))
}

func asComment(notes []string) (comment string) {
	for _, note := range notes {
		comment += "# " + text.Escape(note) + "\n"
	}
	return comment
}

func (a *app) schemaCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "schema",
		Short:   "Print the policy file's JSON Schema, for editors",
		Example: "  fwctl schema > policy.schema.json",
		Args:    cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			_, err := fmt.Fprint(a.stdout, policyfile.Schema())
			return err
		},
	}
}
