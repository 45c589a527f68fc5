package main

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/ovsfw/ovsfw/firewall"
	"github.com/ovsfw/ovsfw/firewall/inspect"
	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/firewall/report"
	"github.com/ovsfw/ovsfw/openstack"
)

func (a *app) explainCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "explain [SOURCE] --from IP --to IP [--protocol P] [--port N]",
		Short: "Say whether a connection is allowed, and why",
		Long: `Say whether a connection is allowed, and why, at the sender and at the receiver.

Explain names the rule that decides the connection, or the nearest one if none
does. It also asks the switch, says so if that differs, and shows live conntrack
entries. With no SOURCE it uses the last good policy. With -f FILE it needs no
switch. The exit status is 0 for any verdict.

With --os-cloud or --openstack it needs no switch either. An end is then any port
of the cloud, by its name, ID, address or floating IP, and explain follows
Neutron's routers between the two.`,
		Example: "  fwctl explain --from web1 --to db1 --protocol tcp --port 5432\n  fwctl explain -f policy.yaml --from 10.19.0.35 --to node1 --protocol ipip",
		Args:    cobra.NoArgs,
	}
	from := addSourceFlags(command)
	from.examinesOnly = true
	flags := command.Flags()
	var q policy.Test
	flags.StringVar(&q.From, "from", "", "the sender: an `IP` address, a port, PORT@IP or a DNS name")
	flags.StringVar(&q.To, "to", "", "the receiver: an `IP` address, a port, PORT@IP or a DNS name")
	protocol := flags.String("protocol", "", "the `PROTOCOL`, by name or number (default: tcp)")
	flags.Var((*portFlag)(&q.Port), "port", "the destination port, `N`, for tcp, udp and sctp")
	flags.Var((*portFlag)(&q.SourcePort), "source-port", "the source port, `N` (default: an ephemeral one)")
	icmpType := flags.Uint8("icmp-type", 0, "the ICMP type, `N` (default: echo request)")
	flags.Uint8Var(&q.ICMPCode, "icmp-code", 0, "the ICMP code, `N`")
	ipv6 := flags.BoolP("ipv6", "6", false, "use the IPv6 addresses of named ports")
	for _, name := range []string{"from", "to"} {
		_ = command.MarkFlagRequired(name)
	}
	command.RunE = func(command *cobra.Command, _ []string) error {
		number, err := policy.ParseProtocol(cmp.Or(*protocol, "tcp"))
		switch {
		case err != nil:
			return usageError{error: err}
		case !number.Set:
			return usagef("--protocol must name one protocol")
		case policy.HasPorts(number.Value) != flags.Changed("port"):
			return usagef("--port goes with tcp, udp and sctp, and they need it")
		}
		q.Protocol = number.Value
		q.ICMPType = policy.Octet{Value: *icmpType, Set: flags.Changed("icmp-type")}
		if *ipv6 {
			q.Family = policy.IPv6
		}
		return a.withUnreadSession(from, func(s *session) error { return a.explain(command.Context(), s, q) })
	}
	return command
}

// A portFlag is a uint16 flag that also takes the name of a service.
type portFlag uint16

func (f *portFlag) String() string { return strconv.Itoa(int(*f)) }
func (*portFlag) Type() string     { return "uint16" }

func (f *portFlag) Set(text string) error {
	if port, isService := policy.ServicePort(text); isService {
		*f = portFlag(port)
		return nil
	}
	number, err := strconv.ParseUint(text, 0, 16)
	if err != nil {
		return errors.New("a port is a number from 0 to 65535, or a known service such as ssh")
	}
	*f = portFlag(number)
	return nil
}

// explain does without the switch if a source gives the policy.
func (a *app) explain(ctx context.Context, s *session, q policy.Test) error {
	ask := a.askPolicy
	if _, isCloud := s.source.(*openstack.CloudSource); isCloud {
		ask = askCloud
	}
	p, explanation, err := ask(ctx, s, q)
	if err != nil {
		return err
	}
	if host, err := s.host(ctx); err == nil {
		if err := host.Verify(ctx, p, explanation); err != nil {
			a.warn([]string{"the switch was not fully asked: " + err.Error()})
		}
	}
	return a.print(explanation, func(out page) { printExplanation(out, &explanation.Explanation) })
}

// askPolicy asks a file's or a fleet's policy, or else the last good one.
func (a *app) askPolicy(ctx context.Context, s *session, q policy.Test) (*policy.Policy, *inspect.Explanation, error) {
	if err := a.readPolicy(ctx, s); err != nil {
		return nil, nil, err
	}
	p := s.policy
	fromCloud := false
	host, hostErr := s.host(ctx)
	switch {
	case p == nil && hostErr != nil:
		return nil, nil, hostErr
	case p == nil:
		last, err := firewall.LastRecord(ctx, a.config)
		if err != nil {
			return nil, nil, err
		}
		p = last.Policy
		fromCloud = last.CoversAllPorts()
	case hostErr == nil:
		p = host.WithAdditions(ctx, p)
	default:
		p = p.WithoutExpired(time.Now())
	}
	if hostErr == nil {
		q.From = host.PortName(ctx, p, q.From)
		q.To = host.PortName(ctx, p, q.To)
	}
	explanation, err := inspect.Explain(p, q)
	if err != nil {
		return nil, nil, usageError{error: err}
	}
	if fromCloud {
		explanation.DoubtCloudEnds(p)
	}
	return p, explanation, nil
}

// askCloud reads the policy of both ends, wherever they are. On a host of the cloud, that host's blocks count too.
func askCloud(ctx context.Context, s *session, q policy.Test) (*policy.Policy, *inspect.Explanation, error) {
	cloud := s.source.(*openstack.CloudSource)
	host, hostErr := s.host(ctx)
	var local []string
	if hostErr == nil {
		local, _ = host.PortIDs() // Without them, the switch is not asked.
		q.From = host.PortID(q.From)
		q.To = host.PortID(q.To)
	}
	path, err := cloud.Trace(ctx, q)
	if err != nil {
		return nil, nil, err
	}
	ids := slices.DeleteFunc(append(local, path.Sender, path.Receiver), func(id string) bool { return id == "" })
	slices.Sort(ids)
	p, err := cloud.Read(ctx, func() ([]string, error) { return slices.Compact(ids), nil })
	if err != nil {
		return nil, nil, err
	}
	if hostErr == nil {
		p = host.WithAdditions(ctx, p)
	}
	return p, inspect.ExplainAlong(p, path, q), nil
}

func printExplanation(out page, e *report.Explanation) {
	out.linef("%s: %s", e.Verdict, e.Packet)
	asked := false
	for i, side := range []*report.Side{e.Sender, e.Receiver} {
		role := []string{"sender", "receiver"}[i]
		switch {
		case side != nil:
			printSide(out, role, side)
			asked = asked || side.Switch != ""
		case e.Unjudged[role] != "":
			out.linef("  %s: unknown: %s", role, e.Unjudged[role])
		case role == "sender" || len(e.Listeners) == 0:
			out.linef("  %s: not a port of this policy, so not filtered here", role)
		}
	}
	for i := range e.Listeners {
		printSide(out, "listener", &e.Listeners[i])
	}
	if e.Unreachable != "" {
		out.linef("  network: drop: %s", e.Unreachable)
	}
	for _, note := range e.Notes {
		out.linef("  note: %s", note)
	}
	if e.StandIn {
		out.linef("  note: a port or a name has no known address yet, so a made-up one stands in, which is in no prefix")
	}
	for _, refused := range e.Refused {
		out.linef("  note: what port %s sends from %s is dropped, as it was refused that address: %s", refused.Port, refused.Address.String(), refused.Reason)
	}
	for _, holder := range e.OtherHolders {
		out.linef("  also: port %s may use %s by an address pair; name it to ask its rules", holder.Port, holder.Address.String())
	}
	if !asked {
		out.linef("  switch: not asked")
	} else if !e.Differs {
		out.linef("  switch: agrees")
	}
	for _, c := range e.Connections {
		note := ""
		if contradicts(c, e.Sender) || contradicts(c, e.Receiver) {
			note = "; " + c.Verdict + ": " + c.Reason
		}
		if c.Marked {
			note += `, marked invalid; see "fwctl sweep --dry-run"`
		}
		out.linef("  conntrack: %s in zone %d of %s%s", c.Tuple, c.Zone, c.Port, note)
	}
}

// contradicts reports whether a port lets a running connection pass, such as a helper's, and would not let a new one.
func contradicts(c report.Connection, side *report.Side) bool {
	return side != nil && side.Port == c.Port && c.Verdict == policy.Allow.String() && side.Verdict != c.Verdict
}

func printSide(out page, role string, side *report.Side) {
	if side.Audit != "" {
		out.linef("  %s %s: %s, in audit mode; it would %s: %s", role, side.Port, side.Verdict, side.Audit, side.Reason)
	} else {
		out.linef("  %s %s: %s: %s", role, side.Port, side.Verdict, side.Reason)
	}
	if side.Learned {
		out.linef("    its address is a learned one")
	}
	if side.Name != "" {
		out.linef("    the other end has its address by the name %s", side.Name)
	}
	if side.Mismatch != "" {
		out.linef("    nearest rule, in group %s: %s (%s)", side.Group, side.Rule, side.Mismatch)
	}
	if side.Switch != "" && side.Switch != side.Verdict {
		out.linef("    %s the switch's flows would %s it; see \"fwctl status\" and \"fwctl plan\"", "DIFFERS:", side.Switch)
	}
}
