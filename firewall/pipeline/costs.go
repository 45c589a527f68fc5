package pipeline

import (
	"slices"
	"strconv"
	"strings"

	"github.com/ovsfw/ovsfw/firewall/flow"
	"github.com/ovsfw/ovsfw/firewall/policy"
)

// costs works out what groups take of the switch, without building their flows.
type costs struct {
	index    *policy.Index
	groups   map[string]*groupCost
	members  map[policy.Remote]int
	searches map[string]*search
}

type groupCost struct {
	sets []*ruleSet
	// flows are those of its rules, before ranges that overlap are merged.
	flows   int
	remotes []use
}

func newCosts(index *policy.Index) *costs {
	return &costs{index, map[string]*groupCost{}, map[policy.Remote]int{}, map[string]*search{}}
}

func (c *costs) ofGroup(name string) *groupCost {
	if cost := c.groups[name]; cost != nil {
		return cost
	}
	group := c.index.Group(name)
	cost := &groupCost{sets: setsOf(group)}
	for _, set := range cost.sets {
		for _, direction := range directions {
			for _, remote := range set.remotes[direction] {
				cost.remotes = append(cost.remotes, set.use(remote))
			}
		}
	}
	ways := 1 + int(bit(!group.Stateless)) // A stateful rule has a flow for its replies too.
	for i := range group.Rules {
		rule := &group.Rules[i]
		cost.flows += ways * countScopes(rule) * countBlocks(rule.Ports) * countBlocks(rule.SourcePorts)
	}
	c.groups[name] = cost
	return cost
}

// countScopes counts the combinations of a rule's families, protocols and prefixes.
func countScopes(rule *policy.Rule) (count int) {
	for _, family := range []policy.Family{policy.IPv4, policy.IPv6} {
		if rule.Covers(family) {
			remotes := len(policy.PrefixesIn(family, rule.RemotePrefixes))
			locals := len(policy.PrefixesIn(family, rule.LocalPrefixes))
			count += len(rule.AllProtocols()) * max(remotes, 1) * max(locals, 1)
		}
	}
	return count
}

func countBlocks(ranges []policy.PortRange) (count int) {
	for _, r := range ranges {
		if setsZeroApart(r) {
			count++
			r.First = 1
		}
		count += flow.CountBlocks(r.First, r.Last)
	}
	return max(count, 1)
}

// search returns the same value for all ports whose packets meet the same rules in the same way.
func (c *costs) search(port *policy.Port) *search {
	groups := groupsOf(port)
	key := strings.Join(groups, "\n") + "\n\n" + strings.Join(port.LoggedGroups, "\n") + "\n\n" + strconv.FormatBool(port.Audit)
	if c.searches[key] != nil {
		return c.searches[key]
	}
	s := &search{}
	for _, name := range groups {
		for _, set := range c.ofGroup(name).sets {
			// In audit mode a denial is logged as what it is there.
			logged := (set.logged || slices.Contains(port.LoggedGroups, name)) && (!port.Audit || !denies(set.effect))
			s.add(try{ruleSet: set, logged: logged})
		}
	}
	for _, tries := range [][]try{s.first, s.last} {
		slices.SortStableFunc(tries, func(a, b try) int { return inOrder(a.atPort(), b.atPort()) })
	}
	if port.Audit {
		s.spend(2)
	}
	if !c.index.Stateless(port) {
		s.numberTiers()
		s.takeShortcut()
	}
	c.searches[key] = s
	return s
}

// What one try of a set costs in table lookups, besides the one that finds the set.
const (
	lookupsPerDirect = 2 // For all of its rules that name no group.
	lookupsPerRemote = 4
	lookupsPerLog    = 3
)

func (s *search) add(t try) {
	switch {
	case t.effect == effect{} && !t.logged:
		s.plain = append(s.plain, t.ruleSet)
	case t.priority < 0:
		s.last = append(s.last, t)
	default:
		s.first = append(s.first, t)
	}
	lookups := func(direction policy.Direction) int {
		return 1 + lookupsPerDirect*int(bit(t.direct[direction])) + lookupsPerRemote*len(t.remotes[direction]) + lookupsPerLog*int(bit(t.logged))
	}
	s.ingress += lookups(policy.Ingress)
	s.egress += lookups(policy.Egress)
}

func (s *search) spend(lookups int) { s.ingress, s.egress = s.ingress+lookups, s.egress+lookups }

// takeShortcut does so only where there is room, as it changes no verdict.
func (s *search) takeShortcut() {
	lookups := 2 + 4*len(s.plain)
	if slices.ContainsFunc(s.plain, (*ruleSet).hasRemotes) && max(s.ingress, s.egress)+lookups <= maxLookups {
		s.shortcut = true
		s.spend(lookups)
	}
}

// lookups returns the most table lookups that one of a port's verdicts can take.
func (c *costs) lookups(port *policy.Port) (ingress, egress int) {
	s := c.search(port)
	return s.ingress, s.egress
}

// memberFlows is one flow by source and one by destination for each of a remote's addresses, and those for its label.
func (c *costs) memberFlows(remote policy.Remote) int {
	if _, known := c.members[remote]; !known {
		c.members[remote] = 4 + 2*c.index.CountMembers(remote)
	}
	return c.members[remote]
}

// The most flows that a port needs for itself.
const (
	flowsPerPort       = 21
	flowsPerSource     = 8
	flowsForLearning   = 15
	flowsForServing    = 13
	flowsForTrunk      = 5
	flowsForAnyAddress = 15
)

func ownFlows(port *policy.Port) int {
	flows := flowsPerPort + flowsPerSource*len(port.Sources())
	if port.Learn != (policy.Learn{}) {
		flows += flowsForLearning + len(port.AddressPairs) + len(port.Sources())
	}
	if port.VLAN != 0 {
		flows += flowsForTrunk
	}
	if port.AnyAddress {
		flows += flowsForAnyAddress + len(port.Sources())
	}
	if port.Serves != (policy.Serves{}) {
		flows += flowsForServing
	}
	return flows
}
