package pipeline

import (
	"crypto/sha256"
	"encoding/binary"
	"maps"
	"slices"

	"github.com/ovsfw/ovsfw/firewall/internal/flow"
	"github.com/ovsfw/ovsfw/firewall/policy"
)

var allow = allowedBit.Set(1)

// idOf derives an ID from a name, so that it needs no record and survives restarts.
func idOf(remote policy.Remote) uint64 {
	if remote.Name == "" {
		return 0
	}
	sum := sha256.Sum256(append([]byte(remote.Name), byte(bit(remote.IsAddressGroup))))
	return binary.BigEndian.Uint64(sum[:]) | 1
}

func (c *compiler) id(remote policy.Remote) uint64 {
	id := idOf(remote)
	if other, taken := c.names[id]; taken && other != remote {
		c.failf("the names %q and %q hash to one ID; rename either", other.Name, remote.Name)
	}
	c.names[id] = remote
	return id
}

func groupsOf(port *policy.Port) []string {
	names := slices.Clone(port.SecurityGroups)
	slices.Sort(names)
	return slices.Compact(names)
}

// portGroups gives each port one flow that tries its groups.
func (c *compiler) portGroups() {
	for _, f := range c.Filtered {
		var tries []flow.Actions
		for _, name := range groupsOf(f.Port) {
			if c.groups[name] == "" {
				c.groups[name] = flow.Do(groupReg.Set(c.id(policy.Remote{Name: name})), flow.Resubmit(tableGroupRemotes))
			}
			tries = append(tries, c.groups[name])
		}
		c.add(tablePortGroups, 50, f.match(), tries...)
	}
	// When a port stops being filtered, its packets that are inside conntrack still come here.
	for _, open := range c.Open {
		c.add(tablePortGroups, 50, flow.Any.Is(portReg, uint32(open.OFPort)), allow)
	}
}

// rules writes each used group once, and each remote that those groups name once.
func (c *compiler) rules() {
	undecided := flow.Any.Is(allowedBit, 0)
	remotes := map[uint64]policy.Remote{}
	for name := range c.groups {
		group := c.index.Group(name)
		for _, direction := range []policy.Direction{policy.Ingress, policy.Egress} {
			direct, named := remotesOf(group, direction)
			var tries []flow.Actions
			if direct {
				tries = append(tries, remoteReg.Set(0), flow.Resubmit(tableFindRule))
			}
			for _, id := range slices.Sorted(maps.Keys(named)) {
				remotes[c.id(named[id])] = named[id]
				tries = append(tries, remoteReg.Set(id), flow.Resubmit(tableFindPeer))
			}
			if len(tries) > 0 {
				c.add(tableGroupRemotes, 50, groupMatch(group, direction).Is(allowedBit, 0), tries...)
			}
		}
		ruleFlows(group, func(key flow.Key, _ int) bool {
			c.add(key.Table, key.Priority, key.Match, allow)
			return c.err == nil
		})
	}
	for id, remote := range remotes {
		c.members(flow.Any.IsWide(remoteReg, id), c.index.Members(remote))
	}

	for _, ingress := range []bool{false, true} {
		opener, answerer := uint8(tableDestinations), uint8(tableSources)
		if ingress {
			opener, answerer = answerer, opener
		}
		rules := undecided.Is(ingressRulesBit, bit(ingress))
		c.add(tableFindPeer, 50, rules.Is(roleField, asRequest), flow.Resubmit(opener))
		c.add(tableFindPeer, 50, rules.Is(roleField, asReply), flow.Resubmit(answerer))
		c.addForRelated(tableFindPeer, rules, opener)
	}
	c.add(tableFindRule, 50, flow.Any.Is(roleField, asRequest), flow.Resubmit(tableRequests))
	c.add(tableFindRule, 50, flow.Any.Is(roleField, asReply), flow.Resubmit(tableReplies))
	c.addForRelated(tableFindRule, flow.Any, tableRequests)
}

// addForRelated judges an ICMP error by the connection that it is about. Only here does the
// pipeline read conntrack's tuple, which hardware cannot offload.
func (c *compiler) addForRelated(table uint8, match flow.Match, next uint8) {
	for _, ip := range ipFamilies {
		c.add(table, 50, match.Is(roleField, asRelated).State(flow.Related, 0).Ethertype(ip), flow.ResubmitAsConnection(next))
	}
}

func (c *compiler) members(remote flow.Match, members []policy.Address) {
	found := flow.Resubmit(tableFindRule)
	for _, member := range members {
		from, to := remote.From(member.Prefix), remote.To(member.Prefix)
		if !member.MAC.IsZero() { // Errors about a connection come from any router on its way.
			c.add(tableSources, 50, from.Is(roleField, asRelated), found)
			c.add(tableDestinations, 50, to.Is(roleField, asRelated), found)
			from, to = from.FromMAC(member.MAC), to.ToMAC(member.MAC)
		}
		c.add(tableSources, 50, from, found)
		c.add(tableDestinations, 50, to, found)
	}
}

func groupMatch(group *policy.SecurityGroup, direction policy.Direction) flow.Match {
	return flow.Any.IsWide(groupReg, idOf(policy.Remote{Name: group.Name})).Is(ingressRulesBit, bit(direction == policy.Ingress))
}

// remotesOf reports whether any rule names no group, and returns the groups that the others name.
func remotesOf(group *policy.SecurityGroup, direction policy.Direction) (direct bool, named map[uint64]policy.Remote) {
	named = map[uint64]policy.Remote{}
	for i := range group.Rules {
		switch rule := &group.Rules[i]; {
		case rule.Direction != direction:
		case rule.Remote().Name == "":
			direct = true
		default:
			named[idOf(rule.Remote())] = rule.Remote()
		}
	}
	return direct, named
}
