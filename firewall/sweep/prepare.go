package sweep

import (
	"context"
	"slices"

	"github.com/ovsfw/ovsfw/ctmark"
	"github.com/ovsfw/ovsfw/firewall/bridge"
)

// A Case is a connection with its ends.
type Case struct {
	ctmark.Tuple
	Ends []End
}

// flowsPerTrace is how many flows can be read and sorted into classes in the time of one trace.
const flowsPerTrace = 100

// Prepare traces what the cases need, so that the ports answer for them at once, and by flows
// that the bridge has had since the call began. An older verdict could clear a mark that a
// revocation has just set.
func (f *Flows) Prepare(ctx context.Context, cases []Case) error {
	if _, err := f.forgetIfChanged(ctx); err != nil {
		return err
	}
	if err := f.classifyIfCheaper(ctx, cases); err != nil {
		return err
	}
	if err := f.traceAll(ctx, cases); err != nil {
		return err
	}
	// Classes are good only for the flows that they were read from.
	if f.classes == nil {
		return nil
	}
	if changed, err := f.forgetIfChanged(ctx); !changed || err != nil {
		return err
	}
	return f.traceAll(ctx, cases)
}

func (f *Flows) forgetIfChanged(ctx context.Context) (changed bool, err error) {
	changes, err := f.bridge.Changes(ctx)
	if !changes.AnyFlow() || err != nil {
		return false, err
	}
	f.classes = nil
	f.asked = map[ctmark.Tuple]bool{}
	for _, probe := range f.probes {
		probe.forget()
	}
	return true, nil
}

// classifyIfCheaper spares a large bridge from being read for the sake of a few entries.
func (f *Flows) classifyIfCheaper(ctx context.Context, cases []Case) error {
	if f.classes != nil {
		return nil
	}
	for _, c := range cases {
		c.SourcePort = 0
		c.ICMPID = 0
		if len(c.Ends) > 0 {
			f.asked[c.Tuple] = true
		}
	}
	count, err := f.bridge.CountFlows(ctx)
	if err != nil || len(f.asked)*flowsPerTrace <= count {
		return err
	}
	f.classes, err = readClasses(ctx, f.bridge)
	for _, probe := range f.probes {
		probe.classes = f.classes
	}
	return err
}

// A query is a question for one port.
type query struct {
	*Probe
	question
}

// traceAll leaves the probes with an answer for every case. It traces one packet of each class,
// then one of each connection that is still open but for the source port, and then the rest.
func (f *Flows) traceAll(ctx context.Context, cases []Case) error {
	open := make([]query, 0, len(cases))
	for _, c := range cases {
		for _, end := range c.Ends {
			open = append(open, query{f.probes[end.Port], question{end.Direction, end.Address.MAC, Packet(c.Tuple)}})
		}
	}
	var err error
	if f.classes != nil {
		open, err = traceOneOfEach(ctx, f.bridge, open, func(q query) classQuestion {
			kind, _ := q.classify(q.question)
			return kind
		})
	}
	if err == nil {
		open, err = traceOneOfEach(ctx, f.bridge, open, query.anySourcePort)
	}
	for i := 0; i < len(open) && err == nil; i++ {
		_, err = open[i].Allows(ctx, open[i].direction, open[i].mac, open[i].packet)
	}
	return err
}

// traceOneOfEach traces, at each port, the first unanswered query of each kind. It returns the others.
func traceOneOfEach[Kind comparable](ctx context.Context, b *bridge.Bridge, queries []query, kindOf func(query) Kind) ([]query, error) {
	type key struct {
		*Probe
		kind Kind
	}
	var first []query
	var frames []string
	seen := map[key]bool{}
	others := slices.DeleteFunc(queries, func(q query) bool {
		if _, known := q.recall(q.question); known {
			return true
		}
		k := key{q.Probe, kindOf(q)}
		if seen[k] {
			return false
		}
		seen[k] = true
		first = append(first, q)
		frames = append(frames, q.frame(q.question))
		return true
	})
	return others, b.Trace(ctx, Established, frames, func(i int, trace string) { first[i].learn(first[i].question, trace) })
}
