package pipeline

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/ovsfw/ovsfw/firewall/internal/flow"
	"github.com/ovsfw/ovsfw/firewall/policy"
)

// maxFlows is a last guard, above what a [Budget] admits. It is a variable so that its test need
// not build a million flows.
var maxFlows = flowBudget + flowBudget/4

type compiler struct {
	*Layout
	policy *policy.Policy
	index  *policy.Index
	costs  *costs
	flows  map[flow.Key]flow.Actions
	// sets are those that filtered ports try, and names is what each ID stands for.
	sets  map[*ruleSet]bool
	names map[uint64]policy.Remote
	err   error
}

// Compile returns every flow that enforces a valid policy. It depends on its arguments alone,
// and not on the order of anything in them.
func Compile(p *policy.Policy, layout Layout) (flow.Set, error) {
	layout.Filtered, layout.Open = slices.Clone(layout.Filtered), slices.Clone(layout.Open)
	slices.SortFunc(layout.Filtered, func(a, b Filtered) int { return cmp.Compare(a.OFPort, b.OFPort) })
	slices.SortFunc(layout.Open, func(a, b Open) int { return cmp.Compare(a.OFPort, b.OFPort) })
	index := policy.NewIndex(p)
	c := &compiler{
		Layout: &layout, policy: p, index: index, costs: newCosts(index),
		flows: make(map[flow.Key]flow.Actions, estimate(p, &layout)),
		sets:  map[*ruleSet]bool{}, names: map[uint64]policy.Remote{},
	}
	c.classify()
	c.checkSources()
	c.track()
	c.decide(egressSide)
	c.decide(ingressSide)
	c.sortSenders()
	c.turnRound()
	c.portGroups()
	c.rules()
	c.handOver()
	c.flood()
	c.admitArrivals()
	c.admitServers()
	c.copyForLearning()
	c.deliver()
	c.block()
	c.audit()
	c.log()
	c.countDrops()
	c.bypassSuccessor()
	if c.Aside {
		c.stepAside()
	}
	return flow.Set{Cookie: layout.Cookie, Flows: c.flows}, c.err
}

// estimate guesses the number of flows, because growing the map would double a compile's time.
func estimate(p *policy.Policy, layout *Layout) int {
	count := 200 + 22*len(layout.Filtered) + 4*len(layout.Open)
	for _, group := range p.SecurityGroups {
		count += 2 * (len(group.Rules) + len(group.Members))
	}
	return min(count, maxFlows)
}

func (c *compiler) add(table uint8, priority uint16, match flow.Match, actions ...flow.Actions) {
	key := flow.Key{Table: table, Priority: priority, Match: match}
	switch {
	case len(c.flows) >= maxFlows:
		c.failf("the policy needs more than %d flows", maxFlows)
	case len(actions) == 1:
		c.flows[key] = actions[0]
	default:
		c.flows[key] = flow.Do(actions...)
	}
}

// A branch is one case of a table: the packets, and what becomes of them.
type branch struct {
	when []flow.Match
	then flow.Actions
}

func when(match flow.Match, actions ...flow.Actions) branch {
	return branch{[]flow.Match{match}, flow.Do(actions...)}
}

// whenIP is for actions that the switch takes only from a flow which names an IP version.
func whenIP(match flow.Match, actions ...flow.Actions) branch {
	return branch{[]flow.Match{match.Ethertype(flow.IPv4), match.Ethertype(flow.IPv6)}, flow.Do(actions...)}
}

// whenTCP is for segments that have all the flags in set, and none in clear.
func whenTCP(match flow.Match, set, clear flow.Flags, actions ...flow.Actions) branch {
	return branch{[]flow.Match{match.TCP(flow.IPv4, set, clear), match.TCP(flow.IPv6, set, clear)}, flow.Do(actions...)}
}

// onlyIf leaves a branch its place in the order, and gives it flows only where a policy needs them.
func onlyIf(needed bool, b branch) branch {
	if !needed {
		b.when = nil
	}
	return b
}

// anyRule reports whether a filtered port has a rule with such an effect.
func (c *compiler) anyRule(is func(effect) bool) bool {
	return slices.ContainsFunc(c.Filtered, func(f Filtered) bool { return c.costs.search(f.Port).uses(is) })
}

func (c *compiler) anyAudit() bool {
	return slices.ContainsFunc(c.Filtered, func(f Filtered) bool { return f.Port.Audit })
}

// addInOrder gives the first branch the top priority, and each further one the next below.
func (c *compiler) addInOrder(table uint8, top uint16, branches ...branch) {
	for i, b := range branches {
		for _, match := range b.when {
			c.add(table, top-uint16(i), match, b.then)
		}
	}
}

func (c *compiler) failf(format string, args ...any) {
	if c.err == nil {
		c.err = fmt.Errorf(format, args...)
	}
}

func (f *Filtered) match() flow.Match { return flow.Any.Is(portReg, uint32(f.OFPort)) }

// enter makes this the port being judged.
func (f *Filtered) enter() flow.Actions {
	return flow.Do(portReg.Set(uint32(f.OFPort)), zonesReg.Set(zoneField.With(uint32(f.Zone))|ownZoneField.With(f.ownZone())))
}

func (f *Filtered) ownZone() uint32 { return uint32(cmp.Or(f.OwnZone, f.Zone)) }

func bit(set bool) uint32 {
	if set {
		return 1
	}
	return 0
}
