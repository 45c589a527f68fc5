package inspect

import (
	"cmp"
	"context"
	"slices"
	"sync"

	"github.com/ovsfw/ovsfw/ctmark"
	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/firewall/report"
	"github.com/ovsfw/ovsfw/firewall/sweep"
)

// SweepOptions narrow a sweep. A list that is empty chooses everything.
type SweepOptions struct {
	// Policy judges the entries. Without one, the flows on the bridge do.
	Policy *policy.Policy
	DryRun bool
	// Ports are names of ports or interfaces, or iface-ids.
	Ports     []string
	Zones     []uint16
	Protocols []uint8
	// Progress, unless nil, is called after each entry.
	Progress func(done, total int)
}

// Sweep clears the invalid mark of each connection that is allowed, and changes nothing else.
// It works under ovsfw's flows and under those of Neutron's driver, and needs no lock or state.
func (in Inspector) Sweep(ctx context.Context, options SweepOptions) (Swept, error) {
	view, err := in.Bridge.View()
	if err != nil {
		return Swept{}, err
	}
	// The ports are found while the table is read, since each takes about as long.
	j := &sweepJudge{protocols: options.Protocols}
	ready := sync.OnceValue(func() (err error) {
		if j.judgedPorts, err = in.judgedPorts(ctx, options.Policy, options.Ports); err == nil {
			j.Judge = sweep.NewJudge(j.ports)
		}
		return err
	})
	go ready() //nolint:errcheck // The calls below get the same error.
	sweep := ctmark.Sweep{Judge: j.decide, DryRun: options.DryRun, Progress: options.Progress}
	sweep.Prepare = func(ctx context.Context, batch []ctmark.Entry) error {
		if err := ready(); err != nil {
			return err
		}
		return j.prepare(ctx, batch)
	}
	if len(options.Zones) > 0 {
		sweep.Zones = map[uint16]bool{}
		for _, zone := range options.Zones {
			sweep.Zones[zone] = true
		}
	}
	results, err := in.Bridge.SweepMarks(ctx, view, sweep)
	return Swept{results, j}, cmp.Or(ready(), err)
}

// Swept is the marked entries that a sweep has chosen.
type Swept struct {
	Results []*ctmark.Result
	judge   *sweepJudge
}

// Connections describes them one at a time, since all the descriptions together can take hundreds of megabytes.
func (s Swept) Connections(yield func(report.Connection) bool) {
	for _, result := range s.Results {
		connection := newConnection(result.Entry, s.judge.Ends(result.Entry), *result.Judgement)
		connection.Action = string(result.Action)
		if !yield(connection) {
			return
		}
	}
}

// A sweepJudge decides the entries that a sweep's options choose.
type sweepJudge struct {
	*sweep.Judge
	*judgedPorts
	protocols []uint8
}

func (j *sweepJudge) choose(entry ctmark.Entry) (ends []sweep.End, chosen bool) {
	ends = j.Ends(entry)
	return ends, (len(j.protocols) == 0 || slices.Contains(j.protocols, entry.Protocol)) && j.hasChosenPort(ends)
}

func (j *sweepJudge) prepare(ctx context.Context, batch []ctmark.Entry) error {
	if j.flows == nil {
		return nil
	}
	cases := make([]sweep.Case, 0, len(batch))
	for _, entry := range batch {
		if ends, chosen := j.choose(entry); chosen {
			cases = append(cases, sweep.Case{Tuple: entry.Tuple, Ends: ends})
		}
	}
	return j.flows.Prepare(ctx, cases)
}

func (j *sweepJudge) decide(ctx context.Context, entry ctmark.Entry) (ctmark.Judgement, bool, error) {
	ends, chosen := j.choose(entry)
	if !chosen {
		return ctmark.Judgement{}, false, nil
	}
	judgement, err := j.Decide(ctx, entry, ends)
	return judgement, true, err
}
