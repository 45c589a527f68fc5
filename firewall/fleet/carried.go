package fleet

import (
	"net/netip"
	"time"
)

// carried are the addresses that a host had granted when it lost touch. The cluster that it finds may
// have lost some, or have older claims, and their hosts need a while to put that right.
type carried struct {
	owned map[netip.Addr]claim
	// since is when the host was last in touch. A claim from after that is news, and not a relic.
	since time.Time
	// caughtUp has the addresses on which etcd's word counts again.
	caughtUp map[netip.Addr]bool
}

func carry(owned map[netip.Addr]claim, since time.Time) *carried {
	return &carried{owned, since, map[netip.Addr]bool{}}
}

// over lays what is carried over what etcd says.
func (c *carried) over(owned map[netip.Addr]claim) map[netip.Addr]claim {
	merged := make(map[netip.Addr]claim, len(owned))
	for address, owner := range owned {
		if had := c.owned[address]; had.MAC == owner.MAC && !owner.Until.IsZero() && had.Until.After(owner.Until) {
			owner.Until = had.Until // It was renewed while etcd was away.
		}
		if c.caughtUp[address] || c.owned[address].MAC == owner.MAC || owner.Since.After(c.since) {
			merged[address] = owner
			c.caughtUp[address] = true
		}
	}
	for address, owner := range c.owned {
		if !c.caughtUp[address] {
			merged[address] = owner
		}
	}
	return merged
}
