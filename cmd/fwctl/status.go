package main

import (
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/ovsfw/ovsfw/firewall/inspect"
	"github.com/ovsfw/ovsfw/firewall/report"
)

func (a *app) statusCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "status",
		Short: "Show ports, policy age, last error, drift and conntrack use",
		Long: `Show ports, policy age, last error, drift and conntrack use.

Status compares the bridge with the last good policy, with or without a daemon,
and names any other owner's flow that takes packets past the policy or loses them.
It exits with status 1 if there is a problem.`,
		Args: cobra.NoArgs,
	}
	wait := command.Flags().Duration("wait", 0, "return as soon as it is healthy, or after this `TIME`")
	command.RunE = func(command *cobra.Command, _ []string) error {
		ctx := command.Context()
		deadline := time.Now().Add(*wait)
		status := inspect.Status(ctx, a.config.Place())
		for !status.Healthy && time.Now().Before(deadline) && ctx.Err() == nil {
			time.Sleep(min(200*time.Millisecond, time.Until(deadline)))
			status = inspect.Status(ctx, a.config.Place())
		}
		if err := a.print(status, func(out page) { printStatus(out, status) }); err != nil || status.Healthy {
			return err
		}
		return errReported
	}
	return command
}

func printStatus(out page, status *report.Status) {
	out.linef("%s: %s", status.Bridge, map[bool]string{true: "healthy", false: "unhealthy"}[status.Healthy])
	for _, problem := range status.Problems {
		out.linef("%s %s", "problem:", problem)
	}
	for _, warning := range status.Warnings {
		out.linef("%s %s", "warning:", warning)
	}
	if status.Source != "" {
		out.linef("policy:  from %s, age %s", status.Source, time.Duration(status.PolicyAge)*time.Second)
		out.linef("flows:   %d on the %s datapath, %d drifted", status.Flows, status.Datapath, status.Drift)
	}
	if k := status.KernelDatapath; k != nil {
		out.linef("kernel:  %d hits, %d misses, %d lost; %s", k.Hits, k.Misses, k.Lost, plural(int(k.Flows), "datapath flow"))
	}
	if d := status.Daemon; d == nil {
		out.linef("daemon:  not running")
	} else {
		out.linef("daemon:  pid %d, up %s; %s, %s, %s cleared", d.PID, time.Since(d.Started).Round(time.Second),
			plural(int(d.Commits), "commit"), plural(int(d.DriftRepairs), "drift repair"), plural(int(d.MarksCleared), "mark"))
		if d.LastError != "" && !slices.Contains(status.Problems, d.LastError) {
			out.linef("last error, now over: %s", d.LastError)
		} else if d.LastError != "" {
			out.linef("last error: %s", d.LastError)
		}
	}
	if len(status.Ports) > 0 {
		out.linef("")
	}
	out.table([]string{"PORT", "INTERFACE", "STATE", "VLAN", "ZONE", "CONNECTIONS", "NOTE"}, rowsOf(status.Ports, func(p report.PortStatus) []string {
		use := fmt.Sprint(p.Connections)
		if p.Zone == 0 {
			use = ""
		} else if p.ConntrackLimit > 0 {
			use += fmt.Sprint("/", p.ConntrackLimit)
		}
		return []string{p.Name, p.Interface, p.State, blankIfZero(p.VLAN), blankIfZero(p.Zone), use, p.Reason}
	}))
	if len(status.Learned) > 0 {
		out.linef("")
	}
	out.table([]string{"PORT", "LEARNED", "BY", "UNTIL"}, rowsOf(status.Learned, func(l report.LearnedAddress) []string {
		until := ""
		if !l.Until.IsZero() {
			until = l.Until.Format(time.RFC3339)
		}
		return []string{l.Port, l.Address.String(), l.By, until}
	}))
	if len(status.Resolved) > 0 {
		out.linef("")
	}
	out.table([]string{"NAME", "ADDRESS", "ASKED BY", "UNTIL"}, rowsOf(status.Resolved, func(r report.ResolvedAddress) []string {
		return []string{r.Name, r.Address.String(), r.Port, r.Until.Format(time.RFC3339)}
	}))
	if len(status.Refused) > 0 {
		out.linef("")
	}
	out.table([]string{"PORT", "REFUSED", "LAST TRIED", "REASON"}, rowsOf(status.Refused, func(r report.RefusedAddress) []string {
		return []string{r.Port, r.Address.String(), r.LastTried.Format(time.RFC3339), r.Reason}
	}))
}
