package fleet

import (
	"time"
)

// carried are the addresses that a host had granted when it lost touch. The cluster that it finds may
// have lost some, or have older claims, and their hosts need a while to put that right.
type carried struct {
	owned ownership
	// since is when the host was last in touch. A claim from after that is news, and not a relic.
	since time.Time
	// newcomer, unless empty, is a host that has been on its own. Its claims from before that are relics too.
	newcomer string
	began    time.Time
	// caughtUp has the claims for whose addresses etcd's word counts again.
	caughtUp ownership
}

func carry(owned ownership, since time.Time) *carried {
	return &carried{owned: owned, since: since, began: time.Now(), caughtUp: ownership{}}
}

func (c *carried) hasCaughtUp(on claim) bool { return !c.caughtUp.ownerOf(on).MAC.IsZero() }

func (c *carried) isNews(owner claim) bool {
	if c.newcomer != "" && owner.host == c.newcomer {
		return owner.Since.After(c.began)
	}
	return owner.Since.After(c.since)
}

// over lays what is carried over what etcd says.
func (c *carried) over(owned ownership) ownership {
	merged := make(ownership, len(owned))
	for _, owner := range owned.all() {
		had := c.owned.ownerOf(owner)
		if had.MAC == owner.MAC && !owner.Until.IsZero() && had.Until.After(owner.Until) {
			owner.Until = had.Until // It was renewed while etcd was away.
		}
		if c.hasCaughtUp(owner) || had.MAC == owner.MAC || c.isNews(owner) {
			merged.give(owner)
			c.caughtUp.give(owner)
		}
	}
	for _, owner := range c.owned.all() {
		if !c.hasCaughtUp(owner) {
			merged.give(owner)
		}
	}
	return merged
}
