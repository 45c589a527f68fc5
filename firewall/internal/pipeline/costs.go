package pipeline

import (
	"github.com/ovsfw/ovsfw/firewall/internal/flow"
	"github.com/ovsfw/ovsfw/firewall/policy"
)

// costs works out what groups take of the switch, without building their flows.
type costs struct {
	index   *policy.Index
	groups  map[string]*groupCost
	members map[policy.Remote]int
}

type groupCost struct {
	// ingress and egress are the most table lookups that the group adds to one verdict.
	ingress, egress int
	// flows are those of its rules, before ranges that overlap are merged.
	flows   int
	remotes []policy.Remote
}

func newCosts(index *policy.Index) *costs {
	return &costs{index, map[string]*groupCost{}, map[policy.Remote]int{}}
}

func (c *costs) ofGroup(name string) *groupCost {
	if cost := c.groups[name]; cost != nil {
		return cost
	}
	group, cost := c.index.Group(name), &groupCost{}
	lookups := func(direction policy.Direction) int {
		direct, named := remotesOf(group, direction)
		for _, remote := range named {
			cost.remotes = append(cost.remotes, remote)
		}
		return 1 + 2*int(bit(direct)) + 4*len(named)
	}
	cost.ingress, cost.egress = lookups(policy.Ingress), lookups(policy.Egress)
	ways := 1 + int(bit(!group.Stateless)) // A stateful rule has a flow for its replies too.
	for i := range group.Rules {
		rule := &group.Rules[i]
		families := int(bit(rule.Covers(policy.IPv4)) + bit(rule.Covers(policy.IPv6)))
		cost.flows += ways * families * countBlocks(rule.Ports) * countBlocks(rule.SourcePorts)
	}
	c.groups[name] = cost
	return cost
}

func countBlocks(ranges []policy.PortRange) (count int) {
	for _, r := range ranges {
		count += flow.CountBlocks(r.First, r.Last)
	}
	return max(count, 1)
}

// lookups returns the most table lookups that one of a port's verdicts can take.
func (c *costs) lookups(port *policy.Port) (ingress, egress int) {
	for _, name := range port.SecurityGroups {
		cost := c.ofGroup(name)
		ingress, egress = ingress+cost.ingress, egress+cost.egress
	}
	return ingress, egress
}

// memberFlows is one flow by source and one by destination for each of a remote's addresses.
func (c *costs) memberFlows(remote policy.Remote) int {
	if _, known := c.members[remote]; !known {
		c.members[remote] = 2 * len(c.index.Members(remote))
	}
	return c.members[remote]
}

// ownFlows is the most that a port needs for itself and its addresses.
func ownFlows(port *policy.Port) int { return 16 + 8*len(port.Sources()) }
