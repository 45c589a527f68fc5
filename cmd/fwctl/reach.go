package main

import (
	"context"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/ovsfw/ovsfw/firewall"
	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/firewall/policy/diff"
	"github.com/ovsfw/ovsfw/openstack"
)

func (a *app) reachCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "reach [SOURCE] --from X | --to X",
		Short: "List all that X can reach, or all that can reach X, with the rule",
		Long: `List every port and service that X can reach, or that can reach X, with the rule.

X is a port, a group, an address group, an address, a prefix or "internet". With
both --from and --to, it lists what passes from the one to the other. The answer is
exact, and judges both ends. It needs no switch, unless there is no SOURCE: then it
is about this host's last good policy. With a cloud as SOURCE, it knows the
networks, the routers and the floating IPs.`,
		Example: "  fwctl reach -f policy.yaml --from internet\n  fwctl reach --os-cloud prod --to db1\n  fwctl reach --from web --to db",
		Args:    cobra.NoArgs,
	}
	from := addSourceFlags(command)
	from.examinesOnly = true
	var q diff.Question
	flags := command.Flags()
	flags.StringVar(&q.From, "from", "", "who opens the connections, `X`")
	flags.StringVar(&q.To, "to", "", "who takes them, `X`")
	command.MarkFlagsOneRequired("from", "to")
	command.RunE = func(command *cobra.Command, _ []string) error {
		if flags.Changed("from") && q.From == "" || flags.Changed("to") && q.To == "" { // A script's variable may be empty.
			return usagef(`--from and --to need a port, a group, a prefix or "internet"`)
		}
		p, routes, err := a.reach(command.Context(), from, q)
		if err != nil {
			return err
		}
		return a.print(map[string]any{"routes": routes}, func(out page) { printRoutes(out, routes, p) })
	}
	return command
}

// reach asks a source's whole policy: of a cloud, that of all its ports.
func (a *app) reach(ctx context.Context, from *sourceFlags, q diff.Question) (p *policy.Policy, routes []*diff.Route, err error) {
	err = a.withUnreadSession(from, func(s *session) (err error) {
		cloud, isCloud := s.source.(*openstack.CloudSource)
		switch {
		case s.source == nil:
			p, err = firewall.LastGood(ctx, a.config)
		case isCloud:
			if p, err = cloud.Read(ctx, func() ([]string, error) { return cloud.FindPorts(ctx, nil) }); err == nil {
				q.Ways, err = cloud.ReadWays(ctx, p)
			}
		default:
			err = a.readPolicy(ctx, s)
			p = s.policy
		}
		return err
	})
	if err != nil {
		return nil, nil, err
	}
	if q.Ways == nil && slices.ContainsFunc(p.Ports, func(port policy.Port) bool { return port.Network != "" }) {
		a.warn([]string{"this goes by the rules of this host's ports alone; --os-cloud knows all ports, the routers and the floating IPs"})
	}
	if routes, err = diff.Reach(ctx, p, q, time.Now()); err != nil && ctx.Err() == nil {
		err = usageError{error: err}
	}
	return p, routes, err
}

// printRoutes has one row for what is the same in both families.
func printRoutes(out page, routes []*diff.Route, p *policy.Policy) {
	var rows [][]string
	const familyColumn = 2
	positions := map[[4]string]int{}
	for _, route := range routes {
		for _, service := range route.Services {
			if service.NeedsNoRule {
				continue
			}
			key := [4]string{route.From.Description, route.To.Description, service.Traffic, service.Reason}
			if position, known := positions[key]; !known {
				positions[key] = len(rows)
				rows = append(rows, []string{key[0], key[1], string(route.Family), key[2], key[3]})
			} else if rows[position][familyColumn] != string(route.Family) {
				rows[position][familyColumn] = string(policy.Both)
			}
		}
	}
	if len(rows) == 0 {
		out.linef("nothing, besides DHCP and discovery, which need no rule")
	}
	out.table([]string{"FROM", "TO", "IP", "TRAFFIC", "REASON"}, rows)
	if slices.ContainsFunc(routes, func(route *diff.Route) bool { return route.To.Ports == nil && hasRules(route) }) {
		out.linef("What goes to an address is judged only at the sender.")
	}
	if p.UnknownPorts == nil && !slices.ContainsFunc(p.Ports, func(port policy.Port) bool { return port.Network != "" }) {
		out.linef("A VM that the policy does not name is open, and counts as an address.")
	}
}

func hasRules(route *diff.Route) bool {
	return slices.ContainsFunc(route.Services, func(service *diff.Service) bool { return !service.NeedsNoRule })
}
