package main

import (
	"cmp"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/ovsfw/ovsfw/firewall"
	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/firewall/report"
)

const clearScreen = "\x1b[H\x1b[2J"

func (a *app) topCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "top [PORT]",
		Short: "Show the busiest peers and services, with the rule or the reason for a drop",
		Long: `Show the busiest peers and services of a VM or of the host, most first.

It counts the live connections, and the packets that are dropped while it watches
for --interval. On a terminal it refreshes until it is interrupted.`,
		Example: "  fwctl top web1\n  fwctl top --once --output json",
		Args:    cobra.MaximumNArgs(1),
	}
	flags := command.Flags()
	once := flags.Bool("once", false, "print once and exit, as it does when the output is not a terminal")
	interval := flags.Duration("interval", 2*time.Second, "the `TIME` for which to watch the drops")
	rows := flags.Int("rows", 10, "show so many, `N`, of the peers and of the services")
	mayStall := addForceFlag(command)
	command.RunE = func(command *cobra.Command, names []string) error {
		if *interval <= 0 || *rows < 1 {
			return usagef("--interval and --rows must be above 0")
		}
		ctx := command.Context()
		view := topView{name: append(names, "")[0], rows: *rows, interval: *interval}
		_, height := terminalSize(a.stdout)
		view.refreshes = !*once && a.output == "text" && height > 0
		if view.refreshes && !flags.Changed("rows") {
			const otherLines = 7
			view.rows = max((height-otherLines)/2, 1)
		}
		show := func(host *firewall.Host, p *policy.Policy) error {
			host.MayStall = *mayStall
			top, err := host.Top(ctx, p, view.name, view.interval)
			if err != nil {
				return err
			}
			return a.printTop(top, view)
		}
		for {
			err := a.withPolicy(ctx, &sourceFlags{}, show)
			switch {
			case view.refreshes && ctx.Err() != nil:
				return nil //nolint:nilerr // The interrupt is how it ends.
			case !view.refreshes || err != nil:
				return err
			}
		}
	}
	return command
}

// A topView says what "top" shows, and how. Its name is empty for the whole host.
type topView struct {
	name      string
	rows      int
	interval  time.Duration
	refreshes bool
}

func (a *app) printTop(top *report.Top, view topView) error {
	if view.refreshes {
		fmt.Fprint(a.stdout, clearScreen)
	}
	a.warn(top.Warnings)
	shown := report.Top{Peers: view.first(top.Peers), Services: view.first(top.Services), Warnings: top.Warnings}
	return a.print(shown, func(out page) {
		if len(top.Peers) == 0 {
			out.linef("no connections, and no drops in %s", view.interval.String())
			return
		}
		out.cuts = view.refreshes
		view.printTalks(out, "PEER", top.Peers)
		out.linef("")
		view.printTalks(out, "SERVICE", top.Services)
	})
}

func (v topView) first(talks []report.Talk) []report.Talk { return talks[:min(v.rows, len(talks))] }

func (v topView) printTalks(out page, what string, talks []report.Talk) {
	out.sparseTable([]string{"PORT", "WAY", what, "CONNS", "BYTES", "DROPS", "VERDICT", "REASON"}, rowsOf(v.first(talks), v.row))
	if len(talks) > v.rows {
		out.linef("and %d more", len(talks)-v.rows)
	}
}

func (v topView) row(t report.Talk) []string {
	what := cmp.Or(t.Service, "not IP")
	switch {
	case t.PeerPort != "":
		what = fmt.Sprintf("%s (%s)", t.Peer, t.PeerPort)
	case t.Peer.IsValid():
		what = t.Peer.String()
	}
	if v.name != "" { // The reason needs the room.
		t.Port = ""
	}
	way := map[policy.Direction]string{policy.Ingress: "in", policy.Egress: "out"}[t.Direction]
	return []string{t.Port, way, what, fmt.Sprint(t.Connections), blankIfZero(t.Bytes), fmt.Sprint(t.Dropped), t.Verdict, t.Reason}
}
