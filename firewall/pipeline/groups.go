package pipeline

import (
	"maps"
	"slices"

	"github.com/ovsfw/ovsfw/firewall/flow"
	"github.com/ovsfw/ovsfw/firewall/policy"
)

func (c *compiler) id(remote policy.Remote) uint64 {
	id := idOf(remote)
	if other, taken := c.names[id]; taken && other != remote {
		c.failf("the names %q and %q hash to one ID; rename either", other.Name, remote.Name)
	}
	c.names[id] = remote
	return id
}

// portGroups gives each port one flow that tries its groups.
func (c *compiler) portGroups() {
	written := map[*search]flow.Actions{}
	for _, f := range c.Filtered {
		s := c.costs.search(f.Port)
		if written[s] == "" {
			written[s] = c.trySets(s, f.Port.Audit)
		}
		c.add(tablePortGroups, priorityUsual, f.match(), written[s])
	}
	// When a port stops being filtered, its packets that are inside conntrack still come here.
	for _, open := range c.Open {
		c.add(tablePortGroups, priorityUsual, flow.Any.Is(portReg, uint32(open.OFPort)), allow)
	}
}

func (c *compiler) trySets(s *search, audit bool) flow.Actions {
	tries := c.tryEach(s.first)
	if s.shortcut {
		tries = append(tries, c.shortcut(s.plain))
	}
	for _, set := range s.plain {
		tries = append(tries, c.try(set, tableGroupRemotes))
	}
	if s.shortcut {
		tries = append(tries, flow.Resubmit(tableLabel))
	}
	tries = append(tries, c.tryEach(s.last)...)
	if audit {
		tries = append(tries, flow.Resubmit(tableAudit))
	}
	return flow.Do(tries...)
}

func (c *compiler) tryEach(all []try) (tries []flow.Actions) {
	for _, t := range all {
		if t.opensTier != 0 {
			tries = append(tries, c.enterTier(t.opensTier))
		}
		if t.logged {
			tries = append(tries, c.tryAndLog(t.ruleSet))
		} else {
			tries = append(tries, c.try(t.ruleSet, tableGroupRemotes))
		}
	}
	return tries
}

func (c *compiler) try(set *ruleSet, table uint8) flow.Actions {
	return flow.Do(groupReg.Set(c.id(set.name)), flow.Resubmit(table))
}

// shortcut tries the rules that name no remote, and then those for the remote that the connection's label
// recalls. The label is then right as it is.
func (c *compiler) shortcut(sets []*ruleSet) flow.Actions {
	direct := []flow.Actions{remoteReg.Set(0)}
	recalled := []flow.Actions{flow.Resubmit(tableRecall)}
	for _, set := range sets {
		if len(set.direct) > 0 {
			direct = append(direct, c.try(set, tableFindRule))
		}
		if set.hasRemotes() {
			recalled = append(recalled, c.try(set, tableFindRule))
		}
	}
	return flow.Do(append(slices.Concat(direct, recalled), labelReg.Set(0))...)
}

// usedSets returns each set of each group that a filtered port has, once.
func (c *compiler) usedSets() (sets []*ruleSet) {
	used := map[string]bool{}
	for _, f := range c.Filtered {
		for _, name := range f.Port.SecurityGroups {
			if !used[name] {
				used[name] = true
				sets = append(sets, setsOf(c.index.Group(name))...)
			}
		}
	}
	return sets
}

// rules writes the used sets. It returns the remotes that they name, each with the directions in which
// a connection's label can recall it.
func (c *compiler) rules() map[use]map[policy.Direction]bool {
	recalled := map[use]map[policy.Direction]bool{}
	for _, set := range c.usedSets() {
		c.id(set.name)
		for _, direction := range directions {
			var tries []flow.Actions
			if set.direct[direction] {
				tries = append(tries, remoteReg.Set(0), flow.Resubmit(tableFindRule))
			}
			for _, id := range slices.Sorted(maps.Keys(set.remotes[direction])) {
				remote := set.use(set.remotes[direction][id])
				tries = append(tries, remoteReg.Set(c.id(remote.Remote)), flow.Resubmit(remote.findPeer))
				if recalled[remote] == nil {
					recalled[remote] = map[policy.Direction]bool{}
				}
				if set.effect == (effect{}) && !set.group.Stateless {
					recalled[remote][direction] = true
				}
			}
			if len(tries) > 0 {
				c.add(tableGroupRemotes, priorityUsual, set.match(direction).And(undecided), tries...)
			}
		}
		actions := set.actions()
		ruleFlows(set, func(key flow.Key, rule int) bool {
			c.addUntil(set.group.Rules[rule].Expires, key, actions)
			return c.err == nil
		})
	}
	return recalled
}

func (c *compiler) findPeers(in lookup) {
	for _, ingress := range []bool{false, true} {
		opener := in.destinations
		answerer := in.sources
		if ingress {
			opener, answerer = answerer, opener
		}
		rules := undecided.Is(ingressRulesBit, bit(ingress))
		c.add(in.findPeer, priorityUsual, rules.Is(roleField, asRequest), flow.Resubmit(opener))
		c.add(in.findPeer, priorityUsual, rules.Is(roleField, asReply), flow.Resubmit(answerer))
		c.addForRelated(in.findPeer, rules, opener)
	}
}

func (c *compiler) findPeersAndRules() {
	c.findPeers(forAllowing)
	if c.anyRule(denies) {
		c.findPeers(forDenying)
	}
	note := labelReg.CopyFrom(remoteReg)
	c.add(tableFindRule, priorityUsual, undecided.Is(roleField, asRequest), note, flow.Resubmit(tableRequests))
	c.add(tableFindRule, priorityUsual, undecided.Is(roleField, asReply), note, flow.Resubmit(tableReplies))
	c.addForRelated(tableFindRule, undecided, tableRequests)
	c.findRulesForFragments(note)
}

// addForRelated judges an ICMP error by the connection that it is about, and a data connection by its
// control connection. Only here and for fragments does the pipeline read conntrack's tuple, which hardware cannot offload.
func (c *compiler) addForRelated(table uint8, match flow.Match, next uint8) {
	for _, ip := range ipFamilies {
		c.add(table, priorityUsual, match.Is(roleField, asRelated).State(flow.Related, 0).Ethertype(ip), flow.ResubmitAsConnection(next))
	}
}
