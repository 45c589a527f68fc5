package main

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/ovsfw/ovsfw/ctmark"
	"github.com/ovsfw/ovsfw/firewall"
	"github.com/ovsfw/ovsfw/firewall/inspect"
	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/firewall/report"
)

type sweepSummary struct {
	Marked int `json:"marked"`
	// Cleared counts, in a dry run, those that would be.
	Cleared int `json:"cleared"`
	Kept    int `json:"kept"`
	Unknown int `json:"unknown"`
	Gone    int `json:"gone"`
}

type sweepReport struct {
	Host   string `json:"host"`
	DryRun bool   `json:"dry_run"`
	// Entries keeps the place of those that are printed one at a time.
	Entries [0]report.Connection `json:"entries"`
	Summary sweepSummary         `json:"summary"`
}

func (a *app) sweepCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "sweep [SOURCE]",
		Short: "Clear wrong conntrack marks, and nothing else",
		Long: `Clear wrong conntrack marks, and nothing else.

A connection marked invalid stays dead even though the rules allow it. Sweep asks
the bridge's flows about each marked entry, and clears the mark only if they
allow the connection. It changes no flow, and leaves alone what it cannot judge.

It works on a node that runs Neutron's own firewall, and needs no daemon, policy
or credentials. With a SOURCE, that policy judges in place of the flows.

With --exit-code the status is 3 if there were wrong marks, for asking many hosts.`,
		Example: "  fwctl sweep --dry-run\n  fwctl sweep --protocol ipip --port tap03cc0613-8d\n  fwctl sweep --interval 10s",
		Args:    cobra.NoArgs,
	}
	from := addSourceFlags(command)
	flags := command.Flags()
	var options inspect.SweepOptions
	flags.BoolVarP(&options.DryRun, "dry-run", "n", false, "only show what would be cleared")
	flags.StringSliceVar(&options.Ports, "port", nil, "only this port, by its `NAME`, interface or iface-id")
	zones := flags.UintSlice("zone", nil, "only this conntrack `ZONE`")
	protocols := flags.StringSlice("protocol", nil, "only this `PROTOCOL`, by name or number")
	interval := flags.Duration("interval", 0, "keep sweeping, this far apart")
	exitCode := flags.Bool("exit-code", false, "exit with status 3 if a mark was cleared, or would be")
	command.MarkFlagsMutuallyExclusive("exit-code", "interval")
	command.RunE = func(command *cobra.Command, _ []string) (err error) {
		if options.Zones, options.Protocols, err = parseSweepFilters(*zones, *protocols); err != nil {
			return err
		}
		if *interval < 0 {
			return usagef("--interval cannot be negative")
		}
		slack.Store(tightSlack)
		ctx := command.Context()
		a.streaming = *interval > 0
		for first := true; ; first = false {
			switch cleared, err := a.sweepOnce(ctx, from, options, first); {
			case err == nil && *exitCode && cleared > 0:
				return errFound
			case *interval == 0 || first && err != nil:
				return err
			case err != nil && ctx.Err() == nil: // The switch may be restarting.
				a.warn([]string{err.Error()})
			}
			select {
			case <-ctx.Done():
				return nil
			case <-time.After(*interval):
			}
		}
	}
	return command
}

func parseSweepFilters(zoneFlags []uint, protocolFlags []string) (zones []uint16, protocols []uint8, err error) {
	for _, zone := range zoneFlags {
		if zone > 65535 {
			return nil, nil, usagef("--zone %d is not from 0 to 65535", zone)
		}
		zones = append(zones, uint16(zone))
	}
	for _, text := range protocolFlags {
		protocol, err := policy.ParseProtocol(text)
		if err != nil {
			return nil, nil, usageError{error: err}
		}
		if !protocol.Set {
			return zones, nil, nil
		}
		protocols = append(protocols, protocol.Value)
		if protocol.Value == policy.ICMP {
			protocols = append(protocols, policy.ICMPv6)
		}
	}
	return zones, protocols, nil
}

func (a *app) sweepOnce(ctx context.Context, from *sourceFlags, options inspect.SweepOptions, evenIfEmpty bool) (cleared int, err error) {
	err = a.withHost(ctx, from, func(host *firewall.Host, p *policy.Policy) error {
		if p != nil {
			options.Policy = host.WithAdditions(ctx, p)
		}
		shown := time.Now()
		options.Progress = func(done, total int) {
			if time.Since(shown) > 2*time.Second {
				shown = time.Now()
				fmt.Fprintf(a.stderr, "judged %d of %d marked entries\n", done, total)
			}
		}
		swept, err := host.Sweep(ctx, options)
		if len(swept.Results) == 0 && (err != nil || !evenIfEmpty) {
			return err
		}
		hostname, _ := os.Hostname() // The entries matter more.
		report := sweepReport{Host: hostname, DryRun: options.DryRun, Summary: summarise(swept.Results)}
		cleared = report.Summary.Cleared
		if a.output != "text" {
			return cmp.Or(err, printLongJSON(a, report, swept.Connections))
		}
		report.print(newPage(a.stdout), swept)
		return err
	})
	return cleared, err
}

func summarise(entries []*ctmark.Result) sweepSummary {
	summary := sweepSummary{Marked: len(entries)}
	for _, entry := range entries {
		switch action := entry.Action; {
		case action == ctmark.Cleared || action == ctmark.WouldClear:
			summary.Cleared++
		case action == ctmark.Gone:
			summary.Gone++
		case entry.Verdict == ctmark.Unknown:
			summary.Unknown++
		default:
			summary.Kept++
		}
	}
	return summary
}

func (r sweepReport) print(out page, swept inspect.Swept) {
	s := r.Summary
	if s.Marked == 0 {
		out.linef("No marked entries.")
		return
	}
	wronglyMarked := map[string]bool{}
	out.longTable([]string{"PORT", "ZONE", "TUPLE", "VERDICT", "REASON", "ACTION"}, func(yield func([]string) bool) {
		swept.Connections(func(c report.Connection) bool {
			for _, id := range c.PortIDs {
				if ctmark.Action(c.Action) == ctmark.WouldClear {
					wronglyMarked[id] = true
				}
			}
			return yield([]string{c.Port, fmt.Sprint(c.Zone), c.Tuple, c.Verdict, c.Reason, c.Action})
		})
	})
	cleared := "cleared"
	if r.DryRun {
		cleared = "would be cleared (dry run)"
	}
	out.linef("%s: %d %s, %d kept, %d could not be judged, %d gone", plural(s.Marked, "marked entry"), s.Cleared, cleared, s.Kept, s.Unknown, s.Gone)
	if len(wronglyMarked) > 0 {
		out.linef("Wrongly marked on host %s, at the ports with these IDs: %s", r.Host, strings.Join(slices.Sorted(maps.Keys(wronglyMarked)), " "))
	}
}
