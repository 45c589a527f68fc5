package inspect

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/ovsfw/ovsfw/ctmark"
	"github.com/ovsfw/ovsfw/firewall/bridge/ovsdb"
	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/firewall/report"
	"github.com/ovsfw/ovsfw/firewall/sweep"
)

func newConnection(entry ctmark.Entry, ends []sweep.End, judgement ctmark.Judgement) report.Connection {
	var ids []string
	for _, end := range ends {
		if end.ID != "" && !slices.Contains(ids, end.ID) {
			ids = append(ids, end.ID)
		}
	}
	var age *int64
	if entry.Started != 0 {
		age = new(max(time.Now().Unix()-entry.Started, 0))
	}
	return report.Connection{
		State: entry.State, Age: age, Expires: entry.Seconds, Bytes: entry.Bytes,
		Port: judgement.Port, PortIDs: ids, Zone: entry.Zone, Protocol: policy.ProtocolName(entry.Protocol),
		Source: entry.Source, Destination: entry.Destination,
		SourcePort: entry.SourcePort, DestinationPort: entry.DestinationPort,
		Tuple: sweep.Packet(entry.Tuple).String(), Marked: entry.Marked(),
		Verdict: string(judgement.Verdict), Reason: judgement.Reason,
	}
}

// Connections lists the live connections of the named ports, or of all, each with the rule of
// the policy that admits it. The warnings name the ports that it had to leave out.
func (in Inspector) Connections(ctx context.Context, p *policy.Policy, names []string) (connections []report.Connection, warnings []string, err error) {
	found, err := in.judgedPorts(ctx, p, names)
	if err != nil {
		return nil, nil, err
	}
	chosen := func(_ ctmark.Entry, ends []sweep.End) bool { return found.hasChosenPort(ends) }
	return in.judgeConnections(ctx, found.view, found.inChosenZones(), chosen)
}

// A choice picks connections, given the ports at their ends.
type choice func(ctmark.Entry, []sweep.End) bool

func (in Inspector) judgeConnections(ctx context.Context, view *ovsdb.View, ports []*sweep.Port, chosen choice) ([]report.Connection, []string, error) {
	j := sweep.NewJudge(ports)
	connections := []report.Connection{}
	var judgeErr error
	warnings, err := in.walk(ctx, view, ports, func(entry ctmark.Entry) {
		if ends := j.Ends(entry); judgeErr == nil && chosen(entry, ends) {
			var judgement ctmark.Judgement
			judgement, judgeErr = j.Decide(ctx, entry, ends)
			connections = append(connections, newConnection(entry, ends, judgement))
		}
	})
	slices.SortFunc(connections, func(a, b report.Connection) int {
		return cmp.Or(cmp.Compare(a.Port, b.Port), cmp.Compare(a.Tuple, b.Tuple))
	})
	return connections, warnings, cmp.Or(err, judgeErr)
}

// walk visits the entries in the ports' zones, and warns of each port that it leaves out.
func (in Inspector) walk(ctx context.Context, view *ovsdb.View, ports []*sweep.Port, visit func(ctmark.Entry)) (warnings []string, err error) {
	zones := sweep.NewJudge(ports).Zones()
	if in.MayStall {
		return nil, in.Bridge.WalkConnections(ctx, view, ctmark.Filter{Zones: zones}, visit)
	}
	leftOut, err := in.Bridge.WalkWithoutStall(ctx, view, zones, visit)
	for _, port := range ports {
		for _, zone := range port.Zones {
			if count := leftOut[zone]; count > 0 {
				warnings = append(warnings, fmt.Sprintf("the %d connections of port %q are left out, because the userspace datapath "+
					`would stop forwarding while it lists them; "fwctl connections" and "fwctl top" do so with --force`, count, port.Label))
			}
		}
	}
	return warnings, err
}
