package pipeline

import (
	"github.com/ovsfw/ovsfw/firewall/flow"
)

// A port that may use any address cannot tell by the addresses which end of a connection is its own. Somebody could
// send it a packet that a rule admits, with the ends swapped, and then reach any service with the "replies".
// So the entries of such a port record which ways their requests have crossed it, and a reply must go the other way.

// crossed returns the marks of a connection whose requests have gone a side's way.
func crossed(arriving bool) (plain, withHelper flow.MarkBit) {
	if arriving {
		return cameInMark, helpedIngressMark
	}
	return wentOutMark, helpedEgressMark
}

// Crossings reads from an entry's mark which ways its requests have crossed such a port. Neither is set for any other.
func Crossings(mark uint32) (cameIn, wentOut bool) {
	has := func(plain, withHelper flow.MarkBit) bool { return mark&(1<<plain|1<<withHelper) != 0 }
	return has(crossed(true)), has(crossed(false))
}

// recordsCrossings is false in a shared zone, where a request and its reply may cross different ports.
func (f *Filtered) recordsCrossings() bool {
	return f.Port.AnyAddress && f.Zone != 0 && uint32(f.Zone) == f.ownZone()
}

// noteCrossings leaves an older entry without marks as it is, since its requests may be going both ways.
func (c *compiler) noteCrossings(s side) []branch {
	thisWay, _ := crossed(s.arriving)
	otherWay, _ := crossed(!s.arriving)
	noted := branch{then: flow.Do(flow.Commit(zoneField, flow.Do(flow.ClearMark, thisWay.Set())), s.accept)}
	for _, f := range c.Filtered {
		if f.recordsCrossings() {
			request := allowed.And(f.match()).Is(roleField, asRequest).HasMark(thisWay, false)
			noted.when = append(noted.when, whenIP(request.State(flow.New, 0)).when...)
			noted.when = append(noted.when, whenIP(request.HasMark(otherWay, true)).when...)
		}
	}
	if noted.when == nil {
		return nil
	}
	return []branch{noted}
}

func (c *compiler) refuseMirroredReplies(s side) {
	thisWay, helpedThisWay := crossed(s.arriving)
	otherWay, helpedOtherWay := crossed(!s.arriving)
	for _, f := range c.Filtered {
		if f.recordsCrossings() {
			reply := f.match().Is(judgedBit, 0).State(flow.Reply, flow.Related).HasMark(otherWay, false).HasMark(helpedOtherWay, false)
			c.add(s.table, priorityMirrored, reply.HasMark(thisWay, true), drop(Spoofed))
			c.add(s.table, priorityMirrored, reply.HasMark(helpedThisWay, true), drop(Spoofed))
		}
	}
}
