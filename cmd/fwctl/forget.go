package main

import (
	"context"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ovsfw/ovsfw/firewall"
	"github.com/ovsfw/ovsfw/firewall/overlay"
	"github.com/ovsfw/ovsfw/firewall/policy"
)

func (a *app) forgetCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "forget PORT [ADDRESS] | forget ADDRESS",
		Short: "Forget a learned address, or all of a port's",
		Long: `Forget a learned address, or all of a port's.

The address is free for another VM at once. A VM that rightly has it gets it back
with its next packet; to keep it from one, use "fwctl block". In a fleet, run this
on the VM's host.`,
		Example: "  fwctl forget 192.0.2.77\n  fwctl forget web1",
		Args:    cobra.RangeArgs(1, 2),
		RunE: func(command *cobra.Command, args []string) error {
			ctx := command.Context()
			return a.withPolicy(ctx, &sourceFlags{}, func(host *firewall.Host, p *policy.Policy) error {
				which, err := parseForgotten(ctx, host, p, args)
				if err != nil {
					return usageError{error: err}
				}
				forgotten := []netip.Addr{}
				holders := map[string]bool{}
				for _, l := range p.Learned {
					if which.Has(l) {
						forgotten = append(forgotten, l.Address)
						holders[l.MAC.String()] = true
					}
				}
				if len(holders) > 1 {
					return usagef("the VMs %s have %s, each on its VLAN; name one's port too", strings.Join(slices.Sorted(maps.Keys(holders)), " and "), args[0])
				}
				if len(forgotten) == 0 {
					return fmt.Errorf(`nothing is learned for %s; "fwctl status" lists what is`, strings.Join(args, " "))
				}
				if _, err := firewall.Forget(ctx, a.config, which); err != nil {
					return err
				}
				return a.print(map[string]any{"forgotten": forgotten}, func(out page) {
					for _, ip := range forgotten {
						out.linef("%s: %s is forgotten", a.config.Bridge, ip)
					}
				})
			})
		},
	}
}

func parseForgotten(ctx context.Context, host *firewall.Host, p *policy.Policy, args []string) (which overlay.Forgotten, err error) {
	which.Address, err = netip.ParseAddr(args[len(args)-1])
	if len(args) == 1 && err == nil {
		return which, nil
	}
	if len(args) == 2 && err != nil {
		return which, fmt.Errorf("%.64q is not an IP address", args[1])
	}
	port, err := p.FindPort(host.PortName(ctx, p, args[0]))
	if err == nil {
		which.MAC = port.MAC
	} else if mac, notAMAC := policy.ParseMAC(args[0]); notAMAC == nil { // Of a VM that has left the policy.
		which.MAC, err = mac, nil
	}
	if err == nil && which.MAC.IsZero() {
		err = fmt.Errorf("%.64q learns nothing", args[0])
	}
	return which, err
}
