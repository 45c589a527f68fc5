package main

import (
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
		refreshes := !*once && a.output == "text" && terminalWidth(a.stdout) > 0
		show := func(host *firewall.Host, p *policy.Policy) error {
			host.MayStall = *mayStall
			top, err := host.Top(ctx, p, append(names, "")[0], *interval)
			if err != nil {
				return err
			}
			if refreshes {
				fmt.Fprint(a.stdout, clearScreen)
			}
			return a.printTop(top, *rows, *interval)
		}
		for {
			err := a.withPolicy(ctx, &sourceFlags{}, show)
			switch {
			case refreshes && ctx.Err() != nil:
				return nil //nolint:nilerr // The interrupt is how it ends.
			case !refreshes || err != nil:
				return err
			}
		}
	}
	return command
}

func (a *app) printTop(top *report.Top, rows int, interval time.Duration) error {
	a.warn(top.Warnings)
	peers := len(top.Peers)
	top.Peers = top.Peers[:min(rows, peers)]
	top.Services = top.Services[:min(rows, len(top.Services))]
	return a.print(top, func(out page) {
		if peers == 0 {
			out.linef("no connections, and no drops in %s", interval.String())
			return
		}
		header := func(what string) []string {
			return []string{"PORT", "DIRECTION", what, "CONNECTIONS", "BYTES", "DROPS IN " + interval.String(), "VERDICT", "REASON"}
		}
		out.sparseTable(header("PEER"), rowsOf(top.Peers, talkRow))
		if peers > rows {
			out.linef("and %d more", peers-rows)
		}
		out.linef("")
		out.sparseTable(header("SERVICE"), rowsOf(top.Services, talkRow))
	})
}

func talkRow(t report.Talk) []string {
	what := t.Service
	switch {
	case t.PeerPort != "":
		what = fmt.Sprintf("%s (%s)", t.Peer, t.PeerPort)
	case t.Peer.IsValid():
		what = t.Peer.String()
	case what == "":
		what = "not IP"
	}
	return []string{t.Port, string(t.Direction), what, fmt.Sprint(t.Connections), blankIfZero(t.Bytes), fmt.Sprint(t.Dropped), t.Verdict, t.Reason}
}
