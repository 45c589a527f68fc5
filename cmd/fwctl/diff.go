package main

import (
	"errors"
	"time"

	"github.com/spf13/cobra"

	"github.com/ovsfw/ovsfw/firewall/daemon"
	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/firewall/policy/diff"
)

func (a *app) diffCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "diff OLD NEW",
		Short: "Say what one policy file allows that the other does not",
		Long: `Say what one policy file, or directory, allows that the other does not, with an
example packet for each difference. This needs no switch and no root.

It compares meaning: renamed groups, reordered rules and split ranges are no
difference, and neither are descriptions, tests or what is logged.`,
		Example: "  fwctl diff policy.yaml new.yaml\n  git show main:policy.yaml | fwctl diff --exit-code - policy.yaml",
		Args:    cobra.ExactArgs(2),
	}
	exitCode := command.Flags().Bool("exit-code", false, "exit with status 1 if there is a difference")
	command.RunE = func(command *cobra.Command, paths []string) error {
		if paths[0] == "-" && paths[1] == "-" {
			return usagef("only one of the policies can come from standard input")
		}
		old, oldErr := a.despiteTests(daemon.FileSource{Path: paths[0]}.Read(command.Context(), nil))
		next, nextErr := a.despiteTests(daemon.FileSource{Path: paths[1]}.Read(command.Context(), nil))
		if err := errors.Join(oldErr, nextErr); err != nil {
			return err
		}
		a.warn(next.Notices)
		report, err := diff.Compare(command.Context(), old, next, time.Now())
		if err != nil {
			return err
		}
		err = a.print(report, func(out page) { printDiff(out, report) })
		if err == nil && *exitCode && !report.Same {
			return errReported
		}
		return err
	}
	return command
}

func printDiff(out page, report *diff.Report) {
	if report.Same {
		out.linef("no difference: both policies allow the same")
	}
	for _, d := range report.Differences {
		preposition := "from"
		if d.Direction == policy.Egress {
			preposition = "to"
		}
		out.linef("%s: %s -> %s: %s %s %s %s %s", d.Port, d.Old.Verdict, d.New.Verdict, d.Direction, d.Family, d.Traffic, preposition, d.Remote)
		if d.Local != "" {
			out.linef("  only at the port's address: %s", d.Local)
		}
		if !d.From.IsZero() {
			out.linef("  from: %s, when a rule expires", d.From.Format(time.RFC3339))
		}
		out.linef("  example: %s", d.Example)
		out.linef("  old: %s", d.Old.Reason)
		out.linef("  new: %s", d.New.Reason)
	}
	for _, s := range report.Settings {
		if s.Port == "" {
			out.linef("%s: %s -> %s", s.Key, s.Old, s.New)
		} else {
			out.linef("%s: %s: %s -> %s", s.Port, s.Key, s.Old, s.New)
		}
	}
}
