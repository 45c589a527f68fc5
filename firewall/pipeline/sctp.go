package pipeline

import (
	"time"

	"github.com/ovsfw/ovsfw/firewall/flow"
	"github.com/ovsfw/ovsfw/firewall/policy"
)

// Before Open vSwitch 3.2, conntrack in userspace has one entry for all SCTP between two addresses. The peer of
// one association could then reach every port as if it were answering. So there the flows keep track themselves:
// each allowed packet of an opener adds a timed flow that knows the answers, as a hint does for TCP.
const (
	// associationLife is renewed by each packet of the opener, and SCTP sends heartbeats every 30 s.
	associationLife = 5 * time.Minute
	maxAssociations = 100_000
)

func (c *compiler) whenSCTP(match flow.Match, actions ...flow.Actions) branch {
	both := []flow.Match{match.Protocol(flow.IPv4, policy.SCTP), match.Protocol(flow.IPv6, policy.SCTP)}
	return onlyIf(c.SCTPByAddress, branch{both, flow.Do(actions...)})
}

// chooseSCTPRules is for the first visit to a side's table.
func (c *compiler) chooseSCTPRules(s side) []branch {
	unjudged := flow.Any.Is(judgedBit, 0)
	var (
		// Reading the ports keeps the datapath from caching one verdict for associations that are yet to open.
		unsorted = c.whenSCTP(unjudged.Is(senderField, senderUnsorted),
			flow.CopySCTPPorts(sourcePortField, destinationPortField), flow.Resubmit(tableSender), flow.Resubmit(s.table))
		answer  = c.whenSCTP(unjudged.Is(senderField, senderAnswers), s.judge(!s.arriving, asReply, senderField.With(senderAnswers), tablePortGroups))
		request = c.whenSCTP(unjudged, s.judge(s.arriving, asRequest, senderField.With(senderOpened), tablePortGroups))
	)
	return []branch{unsorted, answer, request}
}

// obeySCTPVerdict is for the second. Conntrack still gets its entry, for the limit, the listing and ICMP errors.
func (c *compiler) obeySCTPVerdict(s side) (branches []branch) {
	answers := timedFlow(tableSender, flow.Any, senderField.Set(senderAnswers), associationLife)
	for _, ip := range ipFamilies {
		branches = append(branches, onlyIf(c.SCTPByAddress, when(allowed.Is(senderField, senderOpened).Protocol(ip, policy.SCTP),
			flow.LearnSCTPAnswers(answers, maxAssociations, zoneField, ip), flow.Commit(zoneField, flow.ClearMark), s.accept)))
	}
	// The entry is every association's, so a packet that is not allowed must not mark it.
	return append(branches, c.whenSCTP(judged.Is(allowedBit, 0).Is(deniedBit, 0), drop(NoRule)), c.whenSCTP(judged.Is(allowedBit, 0), drop(Denied)))
}
