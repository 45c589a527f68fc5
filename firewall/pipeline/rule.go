package pipeline

import (
	"math"
	"net/netip"

	"github.com/ovsfw/ovsfw/firewall/flow"
	"github.com/ovsfw/ovsfw/firewall/policy"
)

// A clause is a rule in one family without its destination ports, as it matches the packets
// of the side that opens a connection, and the replies. Reply is empty if there can be none.
type clause struct{ request, reply flow.Match }

type portClause struct {
	clause
	ports flow.Block
	// expires keeps a rule that ends from standing in for one that lasts longer.
	expires int64
}

// ruleFlows yields the flows of a set's rules, each with its rule's position in the group, until yield
// returns false. They overlap freely, as they all have one action.
func ruleFlows(set *ruleSet, yield func(key flow.Key, rule int) bool) {
	group := set.group
	emit := func(c clause, rule int) bool {
		return yield(flow.Key{Table: tableRequests, Priority: priorityUsual, Match: c.request}, rule) &&
			(c.reply == "" || group.Stateless || yield(flow.Key{Table: tableReplies, Priority: priorityUsual, Match: c.reply}, rule))
	}
	type scope struct {
		direction policy.Direction
		remote    policy.Remote
	}
	scopes := map[scope]flow.Match{}
	withPorts := make(map[portClause]int, len(set.positions))
	widest := uint16(0xffff)
	for _, i := range set.positions {
		rule := &group.Rules[i]
		s := scope{rule.Direction, rule.Remote()}
		if scopes[s] == "" {
			scopes[s] = set.match(s.direction).IsWide(remoteReg, idOf(s.remote))
		}
		for _, c := range fragmentClauses(rule, scopes[s]) {
			if !emit(c, i) {
				return
			}
		}
		for _, c := range clauses(rule, scopes[s]) {
			if len(rule.Ports) == 0 && !emit(c, i) {
				return
			}
			for _, block := range blocks(rule.Ports) {
				key := portClause{c, block, rule.Expires.Unix()}
				if _, repeated := withPorts[key]; !repeated && len(withPorts) <= maxFlows {
					withPorts[key] = i
					widest &= block.Mask
				}
			}
		}
	}
	for c, rule := range withPorts {
		// Ranges that overlap would otherwise cost a flow for each of their many small blocks.
		// A map that overflowed is emitted whole, so that the compiler refuses it.
		covered := false
		for wider := c; wider.ports.Mask != widest && !covered && len(withPorts) <= maxFlows; {
			wider.ports = wider.ports.Wider()
			_, covered = withPorts[wider]
		}
		if !covered && !emit(clause{c.request.ToPorts(c.ports), c.reply.FromPorts(c.ports)}, rule) {
			return
		}
	}
}

func blocks(ranges []policy.PortRange) []flow.Block {
	var all []flow.Block
	for _, r := range ranges {
		if setsZeroApart(r) {
			all = append(all, flow.One(0))
			r.First = 1
		}
		all = append(all, flow.Blocks(r.First, r.Last)...)
	}
	return all
}

// setsZeroApart reports whether a range needs a flow of its own for port 0. One that has that port takes no
// fragment, since that is what the switch reads in a fragment whose ports it does not know.
func setsZeroApart(r policy.PortRange) bool {
	return r.First == 0 && r.Last > 0 && r.Last < math.MaxUint16
}

// clauses returns one for each combination of a rule's families, protocols, prefixes and blocks of source ports.
func clauses(rule *policy.Rule, scope flow.Match) (all []clause) {
	isIngress := rule.Direction == policy.Ingress
	for _, family := range []policy.Family{policy.IPv4, policy.IPv6} {
		if !rule.CanMatch(family) {
			continue
		}
		var found []clause
		for _, protocol := range rule.ProtocolsIn(family) {
			found = append(found, headers(rule, family, protocol, scope))
		}
		found = narrow(found, policy.PrefixesIn(family, rule.AllRemotePrefixes()), atAddress(isIngress))
		found = narrow(found, policy.PrefixesIn(family, rule.LocalPrefixes), atAddress(!isIngress))
		all = append(all, narrow(found, blocks(rule.SourcePorts), fromPorts)...)
	}
	return all
}

// narrow returns each clause once for each of the values. Without values, the clauses stay as they are.
func narrow[V any](wide []clause, values []V, to func(clause, V) clause) (narrowed []clause) {
	if len(values) == 0 {
		return wide
	}
	for _, c := range wide {
		for _, value := range values {
			narrowed = append(narrowed, to(c, value))
		}
	}
	return narrowed
}

func fromPorts(c clause, block flow.Block) clause {
	return clause{c.request.FromPorts(block), c.reply.ToPorts(block)}
}

// atAddress narrows the address of the side that opens the connection, or of the other.
func atAddress(ofOpener bool) func(clause, netip.Prefix) clause {
	inRequest, inReply := flow.Match.To, flow.Match.From
	if ofOpener {
		inRequest, inReply = inReply, inRequest
	}
	return func(c clause, prefix netip.Prefix) clause {
		c.request = inRequest(c.request, prefix)
		if c.reply != "" {
			c.reply = inReply(c.reply, prefix)
		}
		return c
	}
}

// fragmentClauses widens a rule that denies some ports, or an ICMP type, to the fragments of its protocol in
// which the switch does not know those fields. A padded packet could otherwise escape the rule.
func fragmentClauses(rule *policy.Rule, scope flow.Match) []clause {
	if rule.Action == policy.Allow || len(rule.Ports)+len(rule.SourcePorts) == 0 && !rule.ICMPType.Set {
		return nil
	}
	widened := *rule
	widened.SourcePorts = nil
	widened.ICMPType = policy.Octet{}
	all := clauses(&widened, scope)
	for i, c := range all {
		all[i] = clause{c.request.Illegible(), c.reply.Illegible()}
	}
	return all
}

func headers(rule *policy.Rule, family policy.Family, protocol policy.Octet, scope flow.Match) clause {
	ethertype := flow.IPv4
	if family == policy.IPv6 {
		ethertype = flow.IPv6
	}
	match := scope.Ethertype(ethertype)
	if protocol.Set {
		match = match.Protocol(ethertype, protocol.Value)
	}
	c := clause{match, match}
	if !rule.ICMPType.Set {
		return c
	}
	replyType, answered := policy.ICMPReply(protocol.Value, rule.ICMPType.Value)
	c = clause{c.request.ICMP(ethertype, rule.ICMPType.Value), c.reply.ICMP(ethertype, replyType)}
	if rule.ICMPCode.Set {
		c = clause{c.request.ICMPCode(rule.ICMPCode.Value), c.reply.ICMPCode(rule.ICMPCode.Value)}
	}
	if !answered {
		c.reply = ""
	}
	return c
}
