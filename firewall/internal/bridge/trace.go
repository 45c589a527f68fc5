package bridge

import "context"

// Trace asks what the flows would do to a packet, given in ofproto/trace's syntax, if conntrack
// answered with state.
func (b *Bridge) Trace(ctx context.Context, packet, state string) (string, error) {
	return b.Control(ctx, "ofproto/trace", b.name, packet, "--ct-next", state)
}
