package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/ovsfw/ovsfw/firewall"
	"github.com/ovsfw/ovsfw/firewall/graph"
	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/firewall/policy/diff"
	"github.com/ovsfw/ovsfw/firewall/report"
)

func (a *app) graphCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "graph [SOURCE]",
		Short: "Draw who may talk to whom, or who does",
		Long: `Draw who may open connections to whom, on standard output.

There is a box for each group, with its ports, and for each outside network. The
services are on the arrows, and what is open to the world is red. It needs no
switch, unless there is no SOURCE: then it draws this host's last good policy.
With --live it draws the connections that this host has now.`,
		Example: "  fwctl graph -f policy.yaml > policy.svg\n  fwctl graph --live > now.svg\n  fwctl graph --os-cloud prod --format dot | dot -Tpdf > cloud.pdf",
		Args:    cobra.NoArgs,
	}
	from := addSourceFlags(command)
	from.examinesOnly = true
	format := command.Flags().String("format", "svg", "`svg`, or dot for Graphviz")
	live := command.Flags().Bool("live", false, "draw this host's connections")
	mayStall := addForceFlag(command)
	command.RunE = func(command *cobra.Command, _ []string) (err error) {
		draw := map[string]func(*graph.Picture) []byte{"svg": (*graph.Picture).SVG, "dot": (*graph.Picture).Dot}[*format]
		if draw == nil {
			return usagef("--format must be svg or dot, not %.32q", *format)
		}
		var picture *graph.Picture
		if *live {
			picture, err = a.drawLive(command.Context(), from, *mayStall)
		} else {
			picture, err = a.drawAllowed(command.Context(), from)
		}
		switch {
		case err != nil:
			return err
		case a.output == "json":
			return a.print(picture, nil)
		}
		_, err = a.stdout.Write(draw(picture))
		return err
	}
	return command
}

func (a *app) drawAllowed(ctx context.Context, from *sourceFlags) (*graph.Picture, error) {
	p, routes, err := a.reach(ctx, from, diff.Question{})
	if err != nil {
		return nil, err
	}
	return graph.Allowed(diff.WithUnknownPorts(p), routes), nil
}

func (a *app) drawLive(ctx context.Context, from *sourceFlags, mayStall bool) (picture *graph.Picture, err error) {
	err = a.withPolicyAsEnforced(ctx, from, func(host *firewall.Host, p *policy.Policy) error {
		var talks []report.Talk
		host.MayStall = mayStall
		warnings, err := host.Talks(ctx, p, "", func(talk report.Talk) { talks = append(talks, talk) })
		a.warn(warnings)
		picture = graph.Live(p, talks)
		return err
	})
	return picture, err
}
