package main

import (
	"cmp"
	"context"
	"errors"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/ovsfw/ovsfw/firewall"
	"github.com/ovsfw/ovsfw/firewall/fleet"
	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/firewall/state"
)

// blockFlags say whose block is meant, of how much, and where.
type blockFlags struct {
	cluster                *fleet.Cluster
	owner, network         string
	given                  func(flag string) bool
	ipv4Length, ipv6Length uint8
}

func addBlockFlags(command *cobra.Command) *blockFlags {
	f := &blockFlags{cluster: addFleetChoice(command), given: command.Flags().Changed}
	flags := command.Flags()
	flags.StringVar(&f.owner, "owner", policy.DefaultOwner, "the `NAME` of whoever the block belongs to, such as a jail")
	flags.StringVar(&f.network, "network", "", "only on this `NETWORK`: under Neutron its ID, and otherwise its VLAN")
	flags.Uint8Var(&f.ipv4Length, "ipv4-length", 32, "for an IPv4 address, take its whole network of so many `BITS`")
	flags.Uint8Var(&f.ipv6Length, "ipv6-length", 128, "for an IPv6 address, take its whole network of so many `BITS`")
	return f
}

// identify reads a command's address, if it has one.
func (f *blockFlags) identify(args []string) (id policy.BlockID, err error) {
	id.Owner = f.owner
	if err := policy.CheckOwner(f.owner); err != nil {
		return id, usagef("--owner: %v", err)
	}
	if f.ipv4Length < 8 || f.ipv4Length > 32 || f.ipv6Length < 16 || f.ipv6Length > 128 {
		return id, usagef("--ipv4-length must be from 8 to 32, and --ipv6-length from 16 to 128")
	}
	switch {
	case len(args) == 0 && f.given("network"):
		return id, usagef("--network goes with an address")
	case len(args) == 0:
		return id, nil
	case f.given("network"): // An empty one is a script's unset variable, and must not mean every network.
		if id.Network, err = policy.ParseNetwork(f.network); err != nil {
			return id, usagef("--network: %v", err)
		}
	}
	if id.Prefix, err = parseBlocked(args[0]); err != nil || !id.Prefix.IsSingleIP() {
		return id, err
	}
	ip := id.Prefix.Addr()
	length := int(f.ipv6Length)
	if ip.Is4() {
		length = int(f.ipv4Length)
	}
	if length < ip.BitLen() {
		id.Prefix = netip.PrefixFrom(ip, length).Masked()
		id.Culprit = ip
	}
	return id, nil
}

// place is what the output calls where a command acts.
func (a *app) place(cluster *fleet.Cluster) string {
	if cluster.URLs != nil {
		return "the fleet"
	}
	return a.config.Bridge
}

func (a *app) blockCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "block [ADDRESS]",
		Short: "Cut an address or prefix off from every filtered port, or list the blocks",
		Long: `Cut an address or prefix off from every filtered port, or list the blocks.

A block holds both ways, whatever the rules say, and cuts running connections. A VM
whose own address it is, is cut off at that address. A block works under any source,
and outlives edits and restarts. An address stays blocked while any owner blocks it.
An owner who blocks it again replaces the time at which that block ends. With
--network it spares the other networks, where the address may be someone else's.`,
		Example: "  fwctl block 203.0.113.7 --for 1h\n  fwctl block 2001:db8:bad::/48\n  fwctl block",
		Args:    cobra.MaximumNArgs(1),
	}
	length := command.Flags().Duration("for", 0, "end the block after this `TIME`, such as 90s or 12h (default: never)")
	f := addBlockFlags(command)
	command.RunE = func(command *cobra.Command, args []string) error {
		ctx := command.Context()
		timed := command.Flags().Changed("for")
		if timed && (*length <= 0 || len(args) == 0) {
			return usagef("--for needs an address, and a time above 0")
		}
		id, err := f.identify(args)
		if err != nil {
			return err
		}
		if len(args) == 0 {
			return a.listBlocks(ctx, f, command.Flags().Changed("owner"))
		}
		block := policy.Block{Prefix: id.Prefix, Owner: id.Owner, Culprit: id.Culprit, Network: id.Network, Shared: f.cluster.URLs != nil}
		if timed {
			block.Until = time.Now().Add(*length).UTC()
		}
		if block.Shared {
			err = withFleet(ctx, *f.cluster, func(admin *fleet.Admin) error { return admin.Block(ctx, block) })
		} else {
			_, err = firewall.Block(ctx, a.config, block)
		}
		if err != nil {
			return err
		}
		a.warnOfEmptyNetwork(ctx, block)
		return a.print(block, func(out page) {
			end := "with no end"
			if timed {
				end = "until " + timeOr(block.Until, "")
			}
			if block.Owner != policy.DefaultOwner {
				end = "by " + block.Owner + " " + end
			}
			if block.Network != "" {
				end = "on " + block.Network.Describe() + " " + end
			}
			out.linef("%s: %s is blocked %s", a.place(f.cluster), policy.FormatPrefix(block.Prefix), end)
		})
	}
	return command
}

// warnOfEmptyNetwork is no refusal, because a VM of that network may yet come here.
func (a *app) warnOfEmptyNetwork(ctx context.Context, block policy.Block) {
	if block.Network == "" || block.Shared {
		return
	}
	p, err := firewall.LastGood(ctx, a.config)
	if err == nil && !slices.ContainsFunc(p.Ports, func(port policy.Port) bool { return block.Network.Has(&port) }) {
		a.warn([]string{"no port of this host is on " + block.Network.Describe() + " now"})
	}
}

// unblocked is what "unblock" says of one prefix.
type unblocked struct {
	Prefix netip.Prefix `json:"unblocked"`
	// StillBlockedBy are the owners whose blocks of the same prefix stay.
	StillBlockedBy []string `json:"still_blocked_by,omitempty"`
}

func (a *app) unblockCommand() *cobra.Command {
	command := &cobra.Command{
		Use:     "unblock ADDRESS | --all",
		Short:   "End an owner's block of an address or prefix, or all of that owner's",
		Example: "  fwctl unblock 203.0.113.7\n  fwctl unblock --owner fail2ban-sshd --all",
		Args:    cobra.MaximumNArgs(1),
	}
	all := command.Flags().Bool("all", false, "lift every block of the owner's")
	f := addBlockFlags(command)
	command.RunE = func(command *cobra.Command, args []string) error {
		ctx := command.Context()
		if *all == (len(args) > 0) {
			return usagef("unblock needs either an address or --all")
		}
		request, err := f.identify(args)
		if err != nil {
			return err
		}
		if f.cluster.URLs != nil {
			err = withFleet(ctx, *f.cluster, func(admin *fleet.Admin) error { return admin.Unblock(ctx, request) })
		} else {
			_, err = firewall.Unblock(ctx, a.config, request)
		}
		switch {
		case *all && (err == nil || errors.Is(err, state.ErrNoPolicy)):
			return a.print(map[string]string{"unblocked_owner": f.owner}, func(out page) {
				out.linef("%s: %s blocks nothing now", a.place(f.cluster), f.owner)
			})
		case err != nil:
			return err
		}
		left, _ := a.readBlocks(ctx, f) // The block is lifted, whether the others can be read or not.
		result := unblocked{request.Prefix, request.OtherOwners(left)}
		return a.print(result, func(out page) {
			outcome := "is unblocked"
			if len(result.StillBlockedBy) > 0 {
				outcome = "has one block less, and is still blocked by " + strings.Join(result.StillBlockedBy, " and ")
			}
			out.linef("%s: %s %s", a.place(f.cluster), policy.FormatPrefix(request.Prefix), outcome)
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
	prefix = policy.Unmap(prefix)
	if err != nil || prefix.Addr().Is4In6() {
		return prefix, usagef("%.64q is not an IP address or prefix", text)
	}
	if prefix != prefix.Masked() {
		return prefix, usagef("%s has bits after its length; write %s or %s", prefix, prefix.Addr(), prefix.Masked())
	}
	return prefix, nil
}

func (a *app) readBlocks(ctx context.Context, f *blockFlags) (blocks []policy.Block, err error) {
	if f.cluster.URLs != nil {
		err = withFleet(ctx, *f.cluster, func(admin *fleet.Admin) (err error) {
			blocks, err = admin.Blocks(ctx)
			return err
		})
		return blocks, err
	}
	p, err := firewall.LastGood(ctx, a.config)
	if err != nil {
		return nil, err
	}
	return p.Blocks, nil
}

func (a *app) listBlocks(ctx context.Context, f *blockFlags, ofOneOwner bool) error {
	all, err := a.readBlocks(ctx, f)
	if err != nil {
		return err
	}
	blocks := slices.DeleteFunc(append([]policy.Block{}, all...), func(b policy.Block) bool { return b.IsQuarantine() || ofOneOwner && b.Owner != f.owner })
	slices.SortFunc(blocks, func(x, y policy.Block) int {
		return cmp.Or(x.Prefix.Compare(y.Prefix), cmp.Compare(x.Network, y.Network), cmp.Compare(x.Owner, y.Owner), x.Culprit.Compare(y.Culprit))
	})
	return a.print(blocks, func(out page) {
		if len(blocks) == 0 {
			out.linef("%s: nothing is blocked", a.place(f.cluster))
		}
		out.table([]string{"ADDRESS", "UNTIL", "ON", "OWNER"}, rowsOf(blocks, blockRow))
	})
}

func blockRow(b policy.Block) []string {
	place := "this host"
	owner := cmp.Or(b.Owner, "anyone")
	if b.Shared {
		place = "the fleet"
	}
	if b.Network != "" {
		place += ", " + b.Network.Describe()
	}
	if b.Culprit.IsValid() {
		owner += ", for " + b.Culprit.String()
	}
	return []string{policy.FormatPrefix(b.Prefix), timeOr(b.Until, "no end"), place, owner}
}
