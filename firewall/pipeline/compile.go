package pipeline

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/ovsfw/ovsfw/firewall/flow"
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
	// names has what each ID stands for.
	names     map[uint64]policy.Remote
	hasTrunks bool
	err       error
}

func newCompiler(p *policy.Policy, layout Layout, expectedFlows int) *compiler {
	index := policy.NewIndex(p)
	return &compiler{
		Layout: &layout, policy: p, index: index, costs: newCosts(index), names: map[uint64]policy.Remote{}, hasTrunks: layout.anyTrunk(),
		flows: make(map[flow.Key]flow.Actions, min(expectedFlows, maxFlows)), // Growing the map would double the time.
	}
}

// Compile returns every flow that enforces a valid policy, all in the set's Flows. It depends on its
// arguments alone, and not on the order of anything in them.
func Compile(p *policy.Policy, layout Layout) (flow.Set, error) {
	set, err := new(Cache).Compile(p, layout)
	flows := make(map[flow.Key]flow.Actions, set.Len())
	maps.Insert(flows, set.All())
	return flow.Set{Cookie: set.Cookie, Flows: flows}, err
}

// compilePorts returns all flows but those of rules and members, for which an outline of the policy is enough.
func compilePorts(in portsInput) (*flow.Part, error) {
	c := newCompiler(in.outline, in.layout, 300+22*len(in.layout.Filtered)+4*len(in.layout.Open))
	c.classify()
	c.checkSources()
	c.track()
	c.decide(egressSide)
	c.decide(ingressSide)
	c.sortSenders()
	c.turnRound()
	c.portGroups()
	c.findPeersAndRules()
	c.handOver()
	c.flood()
	c.admitArrivals()
	c.admitServers()
	c.joinFragments()
	c.copyForLearning()
	c.deliver()
	c.holdAnswers()
	c.refuseForgedAnswers()
	c.block()
	c.quarantine()
	c.audit()
	c.log()
	c.countDrops()
	c.bypassSuccessor()
	if c.Aside {
		c.stepAside()
	}
	return flow.NewPart(c.flows), c.err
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

// addUntil adds a flow that ends at a time, unless that is zero. Of equal flows, the one that lasts longest stays.
func (c *compiler) addUntil(end time.Time, key flow.Key, actions flow.Actions) {
	if !end.IsZero() {
		if other, exists := c.flows[key]; exists && (other.End().IsZero() || other.End().After(end)) {
			return
		}
	}
	c.add(key.Table, key.Priority, key.Match, actions.Until(end))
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

func (f *Filtered) match() flow.Match { return flow.Any.Is(portReg, uint32(f.ID())) }

// enter makes this the port being judged.
func (f *Filtered) enter() flow.Actions {
	return flow.Do(portReg.Set(uint32(f.ID())), zonesReg.Set(zoneField.With(uint32(f.Zone))|ownZoneField.With(f.ownZone())))
}

func (f *Filtered) ownZone() uint32 { return uint32(cmp.Or(f.OwnZone, f.Zone)) }

func bit(set bool) uint32 {
	if set {
		return 1
	}
	return 0
}
