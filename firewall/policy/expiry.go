package policy

import (
	"net/netip"
	"slices"
	"time"
)

// NextExpiry returns the earliest time at which a rule, a block or a learned address ends, which may be
// past. It is zero if nothing ends, or p is nil.
func (p *Policy) NextExpiry() time.Time {
	var next time.Time
	if p == nil {
		return next
	}
	consider := func(end time.Time) { next = earlier(next, end) }
	for i := range p.SecurityGroups {
		for j := range p.SecurityGroups[i].Rules {
			consider(p.SecurityGroups[i].Rules[j].Expires)
		}
	}
	for _, block := range p.Blocks {
		consider(block.Until)
	}
	for _, learned := range p.Learned {
		consider(learned.Until)
	}
	return next
}

// WithoutExpired returns the policy without the rules, blocks and learned addresses that end at now or
// before. It returns p itself if there are none, and never changes it.
func (p *Policy) WithoutExpired(now time.Time) *Policy {
	past := func(end time.Time) bool { return !end.IsZero() && !end.After(now) }
	if !past(p.NextExpiry()) {
		return p
	}
	left := *p
	left.SecurityGroups = slices.Clone(p.SecurityGroups)
	for i := range left.SecurityGroups {
		group := &left.SecurityGroups[i]
		group.Rules = without(group.Rules, func(r Rule) bool { return past(r.Expires) })
	}
	left.Blocks = without(p.Blocks, func(b Block) bool { return past(b.Until) })
	left.Learned = without(p.Learned, func(l Learned) bool { return past(l.Until) })
	if len(left.Learned) < len(p.Learned) {
		left.Ports = withoutLost(p.Ports, p.Learned, left.Learned)
	}
	return &left
}

// withoutLost takes from the ports the addresses that were learned before, and are not any more.
func withoutLost(ports []Port, before, after []Learned) []Port {
	lost := map[Address]bool{}
	for _, learned := range before {
		lost[Address{HostPrefix(learned.Address), learned.MAC}] = true
	}
	for _, learned := range after {
		delete(lost, Address{HostPrefix(learned.Address), learned.MAC})
	}
	ports = slices.Clone(ports)
	for i := range ports {
		port := &ports[i]
		port.LearnedIPs = without(port.LearnedIPs, func(ip netip.Addr) bool { return lost[Address{HostPrefix(ip), port.MAC}] })
	}
	return ports
}

// without is [slices.DeleteFunc] for a list that others share. An emptied list is nil, as it is once stored.
func without[T any](list []T, goes func(T) bool) []T {
	if !slices.ContainsFunc(list, goes) {
		return list
	}
	return append([]T(nil), slices.DeleteFunc(slices.Clone(list), goes)...)
}

// WithoutExpiredRules is [Policy.WithoutExpired] for rules and blocks alone. It is for a host without a
// daemon, where a lease may have been renewed unseen.
func (p *Policy) WithoutExpiredRules(now time.Time) *Policy {
	if due := p.NextExpiryOfRules(); due.IsZero() || due.After(now) {
		return p
	}
	leaseless := *p
	leaseless.Learned = nil
	left := leaseless.WithoutExpired(now)
	left.Learned = p.Learned
	return left
}

// NextExpiryOfRules is [Policy.NextExpiry] for rules and blocks alone.
func (p *Policy) NextExpiryOfRules() time.Time {
	return (&Policy{SecurityGroups: p.SecurityGroups, Blocks: p.Blocks}).NextExpiry()
}

// earlier takes the zero time for never.
func earlier(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}

// NextExpiryOf returns when the first of the rules that gave the verdicts expires, or zero. Until then they hold.
func NextExpiryOf(verdicts ...Verdict) (next time.Time) {
	for _, verdict := range verdicts {
		if verdict.Rule != nil {
			next = earlier(next, verdict.Rule.Expires)
		}
	}
	return next
}
