package main

import (
	"context"
	"net/netip"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/ovsfw/ovsfw/firewall"
	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/internal/fleet"
)

func (a *app) blockCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "block [ADDRESS]",
		Short: "Cut an address or prefix off from every filtered port, or list the blocks",
		Long: `Cut an address or prefix off from every filtered port, or list the blocks.

A block holds both ways, whatever the rules say, and cuts running connections.
It works under any source, and outlives edits and restarts. Blocking an address
again replaces the time at which its block ends.`,
		Example: "  fwctl block 203.0.113.7 --for 1h\n  fwctl block 2001:db8:bad::/48\n  fwctl block",
		Args:    cobra.MaximumNArgs(1),
	}
	length := command.Flags().Duration("for", 0, "end the block after this `TIME`, such as 90s or 12h (default: never)")
	cluster := addFleetChoice(command)
	command.RunE = func(command *cobra.Command, args []string) error {
		timed := command.Flags().Changed("for")
		if timed && (*length <= 0 || len(args) == 0) {
			return usagef("--for needs an address, and a time above 0")
		}
		if len(args) == 0 {
			return a.listBlocks(command.Context(), *cluster)
		}
		prefix, err := parseBlocked(args[0])
		if err != nil {
			return err
		}
		block := policy.Block{Prefix: prefix}
		if timed {
			block.Until = time.Now().Add(*length).UTC()
		}
		if cluster.URLs != nil {
			return a.blockInFleet(command.Context(), *cluster, block)
		}
		ordered, err := firewall.Block(command.Context(), a.config, block.Prefix, block.Until)
		if err != nil {
			return err
		}
		if timed && !ordered.ByDaemon {
			a.warn([]string{"no daemon runs, so the block lasts until the first change after its time"})
		}
		return a.print(block, func(out page) {
			out.linef("%s: %s is blocked until %s", a.config.Bridge, policy.FormatPrefix(prefix), blockEnd(block))
		})
	}
	return command
}

func (a *app) unblockCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "unblock ADDRESS",
		Short: "End the block of an address or prefix",
		Args:  cobra.ExactArgs(1),
	}
	cluster := addFleetChoice(command)
	command.RunE = func(command *cobra.Command, args []string) error {
		prefix, err := parseBlocked(args[0])
		if err != nil {
			return err
		}
		if cluster.URLs != nil {
			return a.unblockInFleet(command.Context(), *cluster, prefix)
		}
		if _, err := firewall.Unblock(command.Context(), a.config, prefix); err != nil {
			return err
		}
		return a.print(map[string]netip.Prefix{"unblocked": prefix}, func(out page) {
			out.linef("%s: %s is unblocked", a.config.Bridge, policy.FormatPrefix(prefix))
		})
	}
	return command
}

// parseBlocked refuses a prefix with host bits: 198.51.100.7/2 is more likely a slip than a quarter of the internet.
func parseBlocked(text string) (netip.Prefix, error) {
	if ip, err := netip.ParseAddr(text); err == nil && ip.Zone() == "" {
		return policy.HostPrefix(ip.Unmap()), nil // A server on a socket for both families logs IPv4 as mapped.
	}
	prefix, err := netip.ParsePrefix(text)
	if err != nil || prefix.Addr().Is4In6() {
		return prefix, usagef("%.64q is not an IP address or prefix", text)
	}
	if prefix != prefix.Masked() {
		return prefix, usagef("%s has bits after its length; write %s or %s", prefix, prefix.Addr(), prefix.Masked())
	}
	return prefix, nil
}

func (a *app) listBlocks(ctx context.Context, cluster fleet.Cluster) error {
	if cluster.URLs != nil {
		return withFleet(ctx, cluster, func(admin *fleet.Admin) error {
			blocks, err := admin.Blocks(ctx)
			if err != nil {
				return err
			}
			return a.printBlocks("the fleet", blocks)
		})
	}
	p, err := firewall.LastGood(ctx, a.config)
	if err != nil {
		return err
	}
	return a.printBlocks(a.config.Bridge, p.Blocks)
}

func (a *app) printBlocks(place string, blocks []policy.Block) error {
	blocks = append([]policy.Block{}, blocks...)
	slices.SortFunc(blocks, func(x, y policy.Block) int { return x.Prefix.Compare(y.Prefix) })
	return a.print(blocks, func(out page) {
		if len(blocks) == 0 {
			out.linef("%s: nothing is blocked", place)
		}
		out.table([]string{"ADDRESS", "UNTIL", "ON"}, rowsOf(blocks, func(b policy.Block) []string {
			return []string{policy.FormatPrefix(b.Prefix), blockEnd(b), map[bool]string{false: "this host", true: "the fleet"}[b.Shared]}
		}))
	})
}

func blockEnd(block policy.Block) string {
	if block.Until.IsZero() {
		return "unblocked"
	}
	return block.Until.UTC().Format(time.RFC3339)
}
