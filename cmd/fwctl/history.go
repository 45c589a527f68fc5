package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/ovsfw/ovsfw/firewall"
	"github.com/ovsfw/ovsfw/firewall/inspect"
	"github.com/ovsfw/ovsfw/firewall/policy/diff"
	"github.com/ovsfw/ovsfw/firewall/report"
)

func (a *app) historyCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "history",
		Short: "List the last policies that came from a file",
		Long: `List the last policies that came from a file, the newest first.

With --output json, each has all of its changes from the one before.`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			revisions, err := inspect.History(command.Context(), a.config.Place())
			if err != nil {
				return err
			}
			return a.print(revisions, func(out page) {
				if len(revisions) == 0 {
					out.linef("%s: no policy has come from a file", a.config.Bridge)
				}
				out.table([]string{"N", "ACCEPTED", "STATE", "PORTS", "RULES", "CHANGES"}, rowsOf(revisions, revisionRow))
			})
		},
	}
}

func revisionRow(r report.Revision) []string {
	state := map[bool]string{true: "in force"}[r.InForce]
	if r.Damage != "" {
		return []string{fmt.Sprint(r.Number), "", state, "", "", r.Damage}
	}
	return []string{fmt.Sprint(r.Number), r.Accepted.Format(time.RFC3339), state, fmt.Sprint(r.Ports), fmt.Sprint(r.Rules), firstChange(r.Changes)}
}

// firstChange names the first change. An item that goes and comes under one name has been changed.
func firstChange(changes []diff.Change) string {
	if len(changes) == 0 {
		return ""
	}
	first := changes[0]
	rest := changes[1:]
	if len(rest) > 0 && first.Action == "remove" && rest[0].Action == "add" && rest[0].Kind == first.Kind && rest[0].Name == first.Name {
		first = rest[0]
		rest = rest[1:]
		first.Action = "change"
	}
	summary := fmt.Sprintf("%s %s %s: %.80s", first.Action, first.Kind, first.Name, first.Detail)
	if len(rest) > 0 {
		summary += fmt.Sprintf("; and %d more", len(rest))
	}
	return summary
}

func (a *app) rollbackCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "rollback [N]",
		Short: "Go back to a policy of the history, by default the one before",
		Long: `Go back to a policy of the history, by default the one before.

N is a number that "fwctl history" shows. The rollback holds, also through
restarts, until the daemon's source changes or "fwctl apply" is run. It leaves
the file as it is. Blocks and learned addresses stay.`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(command *cobra.Command, args []string) (err error) {
			number := 0
			if len(args) > 0 {
				if number, err = strconv.Atoi(args[0]); err != nil || number < 1 {
					return usagef(`%.32q is not a policy's number; see "fwctl history"`, args[0])
				}
			}
			ordered, err := firewall.Rollback(command.Context(), a.config, number)
			if err != nil {
				return err
			}
			return a.print(ordered, func(out page) {
				switch {
				case ordered.Restored != 0:
					out.linef("%s: back at policy %d, until the source changes", a.config.Bridge, ordered.Restored)
				case number != 0:
					out.linef("%s: at policy %d, which is what the source has", a.config.Bridge, number)
				default:
					out.linef("%s: back at what was in force before", a.config.Bridge)
				}
			})
		},
	}
}

// waitFlag makes "confirm" the process that [app.startGuard] leaves behind.
const waitFlag = "or-go-back"

func (a *app) confirmCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "confirm",
		Short: `Keep the policy of "apply --confirm-within"`,
		Args:  cobra.NoArgs,
	}
	wait := command.Flags().Bool(waitFlag, false, "")
	_ = command.Flags().MarkHidden(waitFlag)
	command.RunE = func(command *cobra.Command, _ []string) error {
		if *wait {
			_, _ = io.Copy(io.Discard, os.Stdin) // It ends when apply is done, or dead.
			return firewall.AwaitConfirmation(command.Context(), a.config)
		}
		if _, err := firewall.Confirm(command.Context(), a.config); err != nil {
			return err
		}
		return a.print(map[string]bool{"confirmed": true}, func(out page) { out.linef("%s: the policy stays", a.config.Bridge) })
	}
	return command
}

// startGuard starts the process that takes back a policy which is not confirmed. It has a session of its
// own, so that it outlives the terminal. It starts before the policy is in, and waits until release is
// called or this process dies.
func (a *app) startGuard(ctx context.Context) (release func(), err error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	guard := exec.CommandContext(context.WithoutCancel(ctx), self,
		"confirm", "--"+waitFlag, "--bridge="+a.config.Bridge, "--state-dir="+a.config.StateDir)
	guard.Env = append(os.Environ(), "OVS_RUNDIR="+a.config.RunDir)
	guard.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	input, err := guard.StdinPipe()
	if err == nil {
		err = guard.Start()
	}
	if err != nil {
		return nil, fmt.Errorf("cannot start the process that would go back: %w", err)
	}
	return func() { _ = input.Close() }, nil
}
