package bridge

import (
	"context"
	"slices"
)

// tracesAtOnce fit in a socket's buffer. Sent together, they share the rounds of the switch's main
// loop, each of which costs as much as a trace.
const tracesAtOnce = 64

// Trace asks what the flows would do to each packet, given in ofproto/trace's syntax, if conntrack
// answered with state. It gives visit each answer in turn, with the packet's index.
func (b *Bridge) Trace(ctx context.Context, state string, packets []string, visit func(i int, trace string)) error {
	next := 0
	for some := range slices.Chunk(packets, tracesAtOnce) {
		calls := make([][]string, len(some))
		for i, packet := range some {
			calls[i] = []string{b.name, packet, "--ct-next", state}
		}
		traces, err := b.ControlEach(ctx, "ofproto/trace", calls...)
		if err != nil {
			return err
		}
		for _, trace := range traces {
			visit(next, trace)
			next++
		}
	}
	return nil
}
