package pipeline

import (
	"net/netip"
	"time"

	"go4.org/netipx"

	"github.com/ovsfw/ovsfw/firewall/flow"
)

// block cuts the blocked prefixes off as peers, and the ports' own addresses that lie in them.
func (c *compiler) block() {
	if len(c.policy.Blocks) == 0 {
		return
	}
	own := c.ownAddresses()
	for _, b := range c.policy.Blocks {
		c.dropBlocked(b.Until, flow.Any.To(b.Prefix), flow.Any.From(b.Prefix))
		for _, prefix := range within(own, b.Prefix) {
			c.dropBlocked(b.Until, flow.Any.From(prefix), flow.Any.To(prefix))
		}
	}
}

func (c *compiler) dropBlocked(until time.Time, sent, arriving flow.Match) {
	c.addUntil(until, flow.Key{Table: TableSource, Priority: priorityBlocked, Match: sent}, flow.Do(verdictReg.Set(0), drop(Blocked)))
	c.addUntil(until, flow.Key{Table: TableArrival, Priority: priorityBlocked, Match: arriving}, flow.Do(verdictReg.Set(arrivingBit.With(1)), drop(Blocked)))
}

func (c *compiler) ownAddresses() *netipx.IPSet {
	var builder netipx.IPSetBuilder
	for _, f := range c.Filtered {
		for _, source := range f.Port.Sources() {
			builder.AddPrefix(source.Prefix)
		}
	}
	own, _ := builder.IPSet() // A valid policy has only valid prefixes.
	return own
}

// within returns the part of a set that lies in a prefix.
func within(set *netipx.IPSet, prefix netip.Prefix) []netip.Prefix {
	if !set.OverlapsPrefix(prefix) {
		return nil
	}
	var builder netipx.IPSetBuilder
	builder.AddPrefix(prefix)
	builder.Intersect(set)
	part, _ := builder.IPSet()
	return part.Prefixes()
}
