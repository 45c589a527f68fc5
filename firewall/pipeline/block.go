package pipeline

import (
	"net/netip"
	"time"

	"go4.org/netipx"

	"github.com/ovsfw/ovsfw/firewall/flow"
	"github.com/ovsfw/ovsfw/firewall/policy"
)

// block cuts the blocked prefixes off as peers, and the ports' own addresses that lie in them.
func (c *compiler) block() {
	scopes := map[policy.Network]blockScope{}
	for _, b := range c.policy.Blocks {
		if b.IsQuarantine() {
			continue
		}
		scope, known := scopes[b.Network]
		if !known {
			scope = c.scopeOf(b.Network)
			scopes[b.Network] = scope
		}
		for where := range scope.packets {
			c.dropBlocked(b.Until, where.To(b.Prefix), where.From(b.Prefix))
			for _, prefix := range within(scope.own, b.Prefix) {
				c.dropBlocked(b.Until, where.From(prefix), where.To(prefix))
			}
		}
	}
}

func (c *compiler) dropBlocked(until time.Time, sent, arriving flow.Match) {
	c.addUntil(until, flow.Key{Table: TableSource, Priority: priorityBlocked, Match: sent}, flow.Do(verdictReg.Set(0), drop(Blocked)))
	c.addUntil(until, flow.Key{Table: TableArrival, Priority: priorityBlocked, Match: arriving}, flow.Do(verdictReg.Set(arrivingBit.With(1)), drop(Blocked)))
}

// A blockScope is a network's packets, and the addresses of its ports.
type blockScope struct {
	packets map[flow.Match]bool
	own     *netipx.IPSet
}

// scopeOf goes by VLANs, of which Neutron's agent gives each network its own.
func (c *compiler) scopeOf(network policy.Network) blockScope {
	scope := blockScope{packets: map[flow.Match]bool{}}
	var own netipx.IPSetBuilder
	for _, f := range c.Filtered {
		if !network.Has(f.Port) {
			continue
		}
		scope.packets[flow.Any.Is(vlanReg, uint32(f.VLAN))] = true
		for _, source := range f.Port.Sources() {
			own.AddPrefix(source.Prefix)
		}
	}
	if network == "" {
		scope.packets = map[flow.Match]bool{flow.Any: true}
	}
	scope.own, _ = own.IPSet() // A valid policy has only valid prefixes.
	return scope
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
