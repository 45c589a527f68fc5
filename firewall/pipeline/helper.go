package pipeline

import (
	"maps"
	"slices"

	"github.com/ovsfw/ovsfw/firewall/flow"
	"github.com/ovsfw/ovsfw/firewall/policy"
)

// helpers has each one's value in helperField, and the protocol of its control connection.
var helpers = map[string]struct {
	number   uint32
	protocol uint8
}{"ftp": {1, policy.TCP}, "tftp": {2, policy.UDP}}

// helperBranches gives a control connection its helper, and admits the data connections for as long as a
// rule with a helper allows that control connection. After that, they are judged by their own headers.
func (c *compiler) helperBranches(s side) []branch {
	var (
		orphanedRequest = branch{then: s.judge(s.arriving, asRequest, 0, tablePortGroups)}
		orphanedReply   = branch{then: s.judge(!s.arriving, asReply, 0, tablePortGroups)}
		dataOpens       = whenIP(allowed.State(flow.Related|flow.New, 0), flow.Commit(zoneField, dataMark.Set()), s.accept)
	)
	for _, mark := range []flow.MarkBit{helpedIngressMark, helpedEgressMark} {
		// An ICMP error is related too, but is neither new nor established.
		unhelped := judged.HasMark(mark, true).Is(roleField, asRelated).Is(helperField, 0).Is(auditedBit, 0)
		orphanedRequest.when = append(orphanedRequest.when,
			unhelped.State(flow.Related|flow.New, flow.Reply), unhelped.State(flow.Related|flow.Established, flow.Reply))
		orphanedReply.when = append(orphanedReply.when, unhelped.State(flow.Related|flow.Established|flow.Reply, 0))
	}
	branches := []branch{orphanedRequest, orphanedReply, dataOpens}
	mark := helpedEgressMark
	if s.arriving {
		mark = helpedIngressMark
	}
	for _, name := range slices.Sorted(maps.Keys(helpers)) {
		helper := helpers[name]
		opening := allowed.Is(helperField, helper.number).Is(senderField, senderUnsorted).State(flow.New, flow.Related)
		controlOpens := branch{
			[]flow.Match{opening.Protocol(flow.IPv4, helper.protocol), opening.Protocol(flow.IPv6, helper.protocol)},
			flow.Do(flow.CommitWithHelper(zoneField, mark.Set(), name), s.accept),
		}
		branches = append(branches, onlyIf(c.anyRule(func(e effect) bool { return e.helper == name }), controlOpens))
	}
	return branches
}

// Helpers names those that the filtered ports' rules need.
func Helpers(p *policy.Policy, layout Layout) (names []string) {
	for _, name := range slices.Sorted(maps.Keys(helpers)) {
		groups := groupsWith(p, func(rule *policy.Rule) bool { return rule.Helper == name })
		if slices.ContainsFunc(layout.Filtered, func(f Filtered) bool { return isInAny(f.Port, groups) }) {
			names = append(names, name)
		}
	}
	return names
}

// IsData reports whether an entry is a helper's data connection. In the userspace datapath that cannot be
// given a mark of its own, and is told from its control connection by its lack of a helper.
func IsData(mark uint32, hasHelper bool) bool {
	return mark&(1<<dataMark) != 0 || IsHelped(mark) && !hasHelper
}

// ControlDirection says whose rules judge the control connection of a data connection with this mark.
func ControlDirection(mark uint32) policy.Direction {
	if mark&(1<<helpedIngressMark) != 0 {
		return policy.Ingress
	}
	return policy.Egress
}

// IsHelped reports whether an entry with this mark is a control connection with a helper, or a data connection.
func IsHelped(mark uint32) bool {
	return mark&(1<<helpedIngressMark|1<<helpedEgressMark|1<<dataMark) != 0
}
