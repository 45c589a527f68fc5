package main

import (
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/ovsfw/ovsfw/firewall"
	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/firewall/report"
)

func (a *app) countersCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "counters [PORT]",
		Short: "Show what each rule has decided, and each port has dropped",
		Long: `Show the packets that each rule has decided, and that each port has dropped:

  spoofed      sent from an address that is not the port's, or as a router or DHCP server
  invalid      fits no connection, such as a SYN-ACK without a SYN
  revoked      belongs to a connection that the rules no longer allow
  no_rule      no rule allows it
  denied       a rule drops or rejects it
  blocked      from or to an address that "fwctl block" has cut off
  quarantined  "fwctl quarantine" has cut the port off

With a port, it shows that port and the rules of its groups. A rule has one
counter for all ports of its group.`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(command *cobra.Command, names []string) error {
			return a.withPolicy(command.Context(), &sourceFlags{}, func(host *firewall.Host, p *policy.Policy) error {
				counters, err := host.Counters(command.Context(), p, append(names, "")[0])
				if err != nil {
					return err
				}
				return a.print(counters, func(out page) {
					out.table([]string{"GROUP", "RULE", "PACKETS", "BYTES", "LAST USED"}, rowsOf(counters.Rules, func(r report.RuleCounter) []string {
						return []string{r.Group, r.Rule, fmt.Sprint(r.Packets), fmt.Sprint(r.Bytes), timeOr(r.LastUsed, "never")}
					}))
					out.linef("")
					header := []string{"DROPS AT", "SPOOFED", "INVALID", "REVOKED", "NO RULE", "DENIED", "BLOCKED", "QUARANTINED", "VLAN"}
					out.table(header, rowsOf(counters.Ports, func(p report.PortCounter) []string {
						row := []string{p.Name}
						for _, reason := range []string{"spoofed", "invalid", "revoked", "no_rule", "denied", "blocked", "quarantined", "vlan"} {
							row = append(row, fmt.Sprint(p.Drops[reason]))
						}
						return row
					}))
				})
			})
		},
	}
}

func (a *app) watchCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "watch [PORT]",
		Short: "Log dropped packets as they happen, with port and reason",
		Long: `Log dropped packets as they happen, with port and reason, until interrupted.

It goes on while ports come and go, and while the switch restarts. The datapath
holds the copies to --rate, which all who watch share. When nobody watches,
nothing is copied.`,
		Example: "  fwctl watch web1",
		Args:    cobra.MaximumNArgs(1),
	}
	rate := command.Flags().Uint16("rate", 20, "the most packets a second, `N`")
	port := command.Flags().String("port", "", "a port's `NAME`, interface or iface-id, as the argument is")
	command.RunE = func(command *cobra.Command, names []string) error {
		if *rate == 0 {
			return usagef("--rate must be at least 1")
		}
		a.streaming = true
		return a.withPolicy(command.Context(), &sourceFlags{}, func(host *firewall.Host, p *policy.Policy) error {
			return host.Watch(command.Context(), p, append(names, *port)[0], int(*rate), func(drop report.Drop) {
				_ = a.print(drop, func(out page) { // A closed pipe ends the process by itself.
					out.linef("%s %s %s %s: %s", drop.Time.Format(time.TimeOnly+".000"), drop.Port, drop.Direction, drop.Reason, drop.Packet)
				})
			})
		})
	}
	return command
}
