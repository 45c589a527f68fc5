package inspect

import (
	"cmp"
	"context"
	"slices"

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
	return report.Connection{
		Port: judgement.Port, PortIDs: ids, Zone: entry.Zone, Protocol: policy.ProtocolName(entry.Protocol),
		Source: entry.Source, Destination: entry.Destination,
		SourcePort: entry.SourcePort, DestinationPort: entry.DestinationPort,
		Tuple: sweep.Packet(entry.Tuple).String(), Marked: entry.Marked(),
		Verdict: string(judgement.Verdict), Reason: judgement.Reason,
	}
}

// Connections lists the live connections of the named ports, or of all, each with the rule of
// the policy that admits it.
func (in Inspector) Connections(ctx context.Context, p *policy.Policy, names []string) ([]report.Connection, error) {
	found, err := in.judgedPorts(ctx, p, names)
	if err != nil {
		return nil, err
	}
	chosen := func(_ ctmark.Entry, ends []sweep.End) bool { return found.hasChosenPort(ends) }
	return in.judgeConnections(ctx, found.view, found.ports, chosen)
}

// A choice picks connections, given the ports at their ends.
type choice func(ctmark.Entry, []sweep.End) bool

func (in Inspector) judgeConnections(ctx context.Context, view *ovsdb.View, ports []*sweep.Port, chosen choice) ([]report.Connection, error) {
	j := sweep.NewJudge(ports)
	connections := []report.Connection{}
	var judgeErr error
	err := in.Bridge.WalkConnections(ctx, view, ctmark.Filter{Zones: j.Zones()}, func(entry ctmark.Entry) {
		if ends := j.Ends(entry); judgeErr == nil && chosen(entry, ends) {
			var judgement ctmark.Judgement
			judgement, judgeErr = j.Decide(ctx, entry, ends)
			connections = append(connections, newConnection(entry, ends, judgement))
		}
	})
	slices.SortFunc(connections, func(a, b report.Connection) int {
		return cmp.Or(cmp.Compare(a.Port, b.Port), cmp.Compare(a.Tuple, b.Tuple))
	})
	return connections, cmp.Or(err, judgeErr)
}
