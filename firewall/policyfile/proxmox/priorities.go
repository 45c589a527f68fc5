package proxmox

import (
	"slices"

	"go4.org/netipx"

	"github.com/ovsfw/ovsfw/firewall/policy"
)

// In Proxmox the first rule that matches decides. Order matters only between two rules that can match one packet and
// do different things, and a rule that denies wins within a priority anyway. So each rule gets the lowest priority that
// keeps it ahead of those later ones, in every list that has it. Most get 0.

// A rule is one of the policy's, with what it takes to order it.
type rule struct {
	policy.Rule
	remote, local end
	// after has the earlier rules that must beat this one.
	after []*rule
}

func (r *rule) copy() *rule {
	fresh := *r
	fresh.Priority = 0
	fresh.after = nil
	return &fresh
}

// mayMeet reports whether some packet can match both rules.
func (r *rule) mayMeet(other *rule) bool {
	overlap := func(a, b *netipx.IPSet) bool { return a == nil || b == nil || a.Overlaps(b) }
	differ := func(a, b policy.Octet) bool { return a.Set && b.Set && a != b }
	sharesProtocol := slices.ContainsFunc(r.AllProtocols(), func(a policy.Octet) bool {
		return slices.ContainsFunc(other.AllProtocols(), func(b policy.Octet) bool { return !differ(a, b) })
	})
	sharesFamily := r.Covers(policy.IPv4) && other.Covers(policy.IPv4) || r.Covers(policy.IPv6) && other.Covers(policy.IPv6)
	return r.Direction == other.Direction && sharesProtocol && sharesFamily && !differ(r.ICMPType, other.ICMPType) && !differ(r.ICMPCode, other.ICMPCode) &&
		policy.RangesOverlap(r.Ports, other.Ports) && policy.RangesOverlap(r.SourcePorts, other.SourcePorts) &&
		overlap(r.remote.set, other.remote.set) && overlap(r.local.set, other.local.set)
}

// An ordering is one try to keep the order of a list. It can be undone.
type ordering struct{ before map[*rule]rule }

// keepOrder raises priorities so that a list keeps its meaning, as the earlier lists do. If those have some of its
// rules the other way round, it changes nothing and returns false.
func keepOrder(list []*rule) bool {
	o := ordering{map[*rule]rule{}}
	for i, earlier := range slices.Backward(list) { // From the end, a priority seldom has to be raised twice.
		for _, later := range list[i+1:] {
			if earlier.Action == later.Action || !earlier.mayMeet(later) || slices.Contains(later.after, earlier) {
				continue
			}
			o.remember(later)
			later.after = append(later.after, earlier)
			if !o.raise(earlier, later, later) {
				o.undo()
				return false
			}
		}
	}
	return true
}

// raise makes r beat another rule, and so on for those that must beat r. It fails if that comes round to the origin.
func (o ordering) raise(r, over, origin *rule) bool {
	if r.Beats(&over.Rule) {
		return true
	}
	if r == origin {
		return false
	}
	o.remember(r)
	r.Priority = over.Priority
	if !r.Beats(&over.Rule) {
		r.Priority++
	}
	return !slices.ContainsFunc(r.after, func(earlier *rule) bool { return !o.raise(earlier, r, origin) })
}

func (o ordering) remember(r *rule) {
	if _, known := o.before[r]; !known {
		o.before[r] = *r
	}
}

func (o ordering) undo() {
	for r, before := range o.before {
		*r = before
	}
}
