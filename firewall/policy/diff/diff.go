// Package diff is the one place that says whether two policies are the same, and how they differ.
//
// [Changes] and [Digest] compare what the policies say, in a canonical form. Plan, history and a fleet's push use
// them. [Compare] and [SameOnTheWire] go on from there to what the policies do, for "fwctl diff" and for the end of
// a rollback. They sort addresses, protocols and port numbers into classes whose members no rule of either policy
// tells apart, and ask the evaluator about one packet of each combination. So they find every difference, and none
// that is only one of wording. [Reach] takes the same classes to one policy, and lists all that it allows.
package diff

import (
	"cmp"
	"context"
	"net/netip"
	"slices"
	"time"

	"github.com/ovsfw/ovsfw/firewall/policy"
)

// UnknownPorts is the name under which the VMs that neither policy names are compared.
const UnknownPorts = "(unknown ports)"

// Report is how two policies differ.
type Report struct {
	Same        bool          `json:"same"`
	Differences []*Difference `json:"differences"`
	// Settings are what changes besides the verdicts on new IP connections.
	Settings []Setting `json:"settings"`
}

// Difference is the connections at one port whose verdict changes in one way, by one pair of rules.
type Difference struct {
	Port      string           `json:"port"`
	Direction policy.Direction `json:"direction"`
	Family    policy.Family    `json:"ethertype"`
	Old       Outcome          `json:"old"`
	New       Outcome          `json:"new"`
	// Traffic and Remote hold every such connection, and may hold others that a further rule decides.
	Traffic string `json:"traffic"`
	Remote  string `json:"remote"`
	// Local is set if only addresses that the port gains or loses, or that a rule names as its own end, are concerned.
	Local   string `json:"local,omitempty"`
	Example string `json:"example"`
	// From is zero unless the difference begins only when a rule expires.
	From time.Time `json:"from,omitzero"`

	example  policy.Packet
	services extent
	peers    []*class
	// locals are the port's addresses at which it was found, unless it was found atOthers too: at one that the port
	// neither gains nor loses, and not byLocalPrefix.
	locals                  []*class
	atOthers, byLocalPrefix bool
}

// Outcome is what a policy does to the example.
type Outcome struct {
	// Verdict is "allow", "drop", "reject", or "audit" for what passes only because of audit mode.
	Verdict string `json:"verdict"`
	Helper  string `json:"helper,omitempty"`
	Reason  string `json:"reason"`
}

func outcomeOf(v policy.Verdict) Outcome {
	outcome := Outcome{Verdict: policy.ActionOf(v, false).String(), Reason: v.Reason}
	if v.Audited {
		outcome.Verdict = "audit"
	} else if v.Rule != nil {
		outcome.Helper = v.Rule.Helper
	}
	return outcome
}

// A side is one of the two policies.
type side struct {
	*policy.Policy
	index   *policy.Index
	remotes map[policy.Remote]*remote
}

// A pair is one port as the old and the new policy have it.
type pair struct {
	name  string
	ports [2]*policy.Port
}

type comparison struct {
	sides [2]*side
	sets  *sets
	// found has the current port's differences, by what they have in common.
	found map[cause]*Difference
	// described has the words for each combination of classes.
	described map[string]string
	report    *Report
	effects   map[ruleIn]string
	standIns  nameStandIns
}

// Compare takes two valid policies as they would be enforced from now on. It fails only if ctx ends.
func Compare(ctx context.Context, old, next *policy.Policy, now time.Time) (*Report, error) {
	c := newComparison(old, next, now)
	pairs := c.pairs()
	c.compareSettings(pairs)
	for _, p := range pairs {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		first := len(c.report.Differences)
		c.comparePair(p)
		for _, d := range c.report.Differences[first:] {
			d.Traffic = d.services.describe()
			d.Remote = c.describePeers(d)
			d.Example = c.standIns.formatPacket(d.example)
			if !d.atOthers {
				d.Local = c.describeClasses(d.locals, d.Family)
			}
		}
	}
	c.report.Same = c.report.isEmpty()
	return c.report, nil
}

func (r *Report) isEmpty() bool { return len(r.Differences)+len(r.Settings) == 0 }

func (c *comparison) comparePair(p pair) {
	c.found = map[cause]*Difference{}
	for _, direction := range []policy.Direction{policy.Ingress, policy.Egress} {
		for _, family := range []policy.Family{policy.IPv4, policy.IPv6} {
			c.comparePort(p, direction, family)
		}
	}
}

func newComparison(old, next *policy.Policy, now time.Time) *comparison {
	c := &comparison{
		sets: newSets(), effects: map[ruleIn]string{}, described: map[string]string{},
		report: &Report{Differences: []*Difference{}, Settings: []Setting{}},
	}
	var both []*policy.Policy
	both, c.standIns = policy.WithStandInsForNames(slices.Concat(old.AllNames(), next.AllNames()), old.WithoutExpired(now), next.WithoutExpired(now))
	for i, p := range policy.WithStandIns(both...) {
		c.sides[i] = &side{p, policy.NewIndex(p), map[policy.Remote]*remote{}}
	}
	return c
}

// pairs matches the ports by name, and those that are left by MAC: a new name changes nothing.
func (c *comparison) pairs() []pair {
	old := c.sides[0]
	next := c.sides[1]
	left := map[string]*policy.Port{}
	for i := range old.Ports {
		left[old.Ports[i].Name] = &old.Ports[i]
	}
	var pairs []pair
	for i := range next.Ports {
		port := &next.Ports[i]
		pairs = append(pairs, pair{port.Label(), [2]*policy.Port{left[port.Name], port}})
		delete(left, port.Name)
	}
	for i := range old.Ports {
		port := &old.Ports[i]
		if left[port.Name] == nil {
			continue
		}
		renamed := slices.IndexFunc(pairs, func(p pair) bool {
			return p.ports[0] == nil && p.ports[1].MAC == port.MAC && p.ports[1].VLAN == port.VLAN
		})
		if renamed >= 0 {
			pairs[renamed].ports[0] = port
		} else {
			pairs = append(pairs, pair{port.Label(), [2]*policy.Port{port, next.unnamed(port)}})
		}
	}
	for i := range pairs {
		if p := &pairs[i]; p.ports[0] == nil {
			p.ports[0] = old.unnamed(p.ports[1])
		}
	}
	stranger := &policy.Port{
		MAC: policy.MAC{2, 0, 0, 0, 0, 1}, LearnedIPs: []netip.Addr{netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr("2001:db8::1")},
	}
	return append(pairs, pair{UnknownPorts, [2]*policy.Port{old.unnamed(stranger), next.unnamed(stranger)}})
}

// unnamed returns what the policy makes of a VM that it does not name, taking it to learn the addresses that it has.
func (s *side) unnamed(vm *policy.Port) *policy.Port {
	template := cmp.Or(s.UnknownPorts, &policy.Template{})
	port := &policy.Port{
		MAC: vm.MAC, SecurityGroups: template.SecurityGroups, Learn: template.Learn, Audit: template.Audit,
		Unfiltered: s.UnknownPorts == nil, FromTemplate: true,
	}
	if template.Closed {
		port.Closed = "unknown_ports is closed"
	}
	for _, ip := range vm.OwnIPs() {
		if port.Unfiltered || template.Closed || ip.Is4() && template.Learn.DHCP || ip.Is6() && template.Learn.IPv6 {
			port.LearnedIPs = append(port.LearnedIPs, ip)
		}
	}
	return port
}
