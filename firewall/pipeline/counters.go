package pipeline

import (
	"slices"

	"github.com/ovsfw/ovsfw/firewall/flow"
	"github.com/ovsfw/ovsfw/firewall/policy"
)

func drop(reason Reason) flow.Actions {
	return flow.Do(reasonReg.Set(uint32(reason)), flow.Resubmit(tableDrops))
}

// countDrops gives each port a flow, and so a counter, for each reason that it can have. A flooded copy
// that a port does not want is no fault, and is neither counted nor answered.
func (c *compiler) countDrops() {
	anyBlock := slices.ContainsFunc(c.policy.Blocks, func(b policy.Block) bool { return !b.IsQuarantine() })
	for _, f := range c.Filtered {
		port := f.match().Is(floodingBit, 0)
		search := c.costs.search(f.Port)
		report := flow.Resubmit(tableWatch)
		if logsDrops(c.policy, f.Port) {
			report = flow.Do(droppedBit.Set(1), flow.Resubmit(tableLog), report)
		}
		canHave := map[Reason]bool{Denied: search.uses(denies), Blocked: anyBlock, Quarantined: c.isQuarantined(&f), WrongVLAN: c.hasTrunks}
		for reason := Spoofed; reason <= LastReason; reason++ {
			if reason < Denied || canHave[reason] {
				c.add(tableDrops, priorityUsual, port.Is(reasonReg, uint32(reason)), report)
			}
		}
		if search.uses(rejects) {
			c.add(tableDrops, priorityException, port.Is(reasonReg, uint32(Denied)).Is(rejectBit, 1), c.asSent(meterReject.copyTo(RejectID, f.OFPort)), report)
		}
	}
}

// RuleTables are those whose flows [RuleTraffic] reads, and CountedTables has that of [Drops] too.
var (
	RuleTables    = []uint8{tableRequests, tableReplies}
	CountedTables = []uint8{tableDrops, tableRequests, tableReplies}
)

// Drops returns the packets dropped, by port and reason.
func Drops(dump []flow.Flow) map[PortID]map[Reason]uint64 {
	drops := map[PortID]map[Reason]uint64{}
	for _, f := range dump {
		port, _ := f.Match.Matched(portReg)
		reason, _ := f.Match.Matched(reasonReg)
		if f.Table != tableDrops || Reason(reason).String() == "" || f.Priority == priorityFirst { // That one only corrects the reason.
			continue
		}
		if drops[PortID(port)] == nil {
			drops[PortID(port)] = map[Reason]uint64{}
		}
		drops[PortID(port)][Reason(reason)] += f.Packets
	}
	return drops
}

// Traffic is what a rule has decided.
type Traffic struct {
	Packets, Bytes uint64
	// InUse is false if the switch has no flows of the rule's group, because no VM here is in it.
	InUse bool
}

// RuleTraffic returns what each rule has decided, replies included, by group name and position.
// A packet that several rules match counts for one of them.
func RuleTraffic(p *policy.Policy, dump []flow.Flow) map[string][]Traffic {
	counted := make(map[flow.Key]Traffic, len(dump))
	for _, f := range dump {
		counted[f.Key] = Traffic{f.Packets, f.Bytes, true}
	}
	traffic := map[string][]Traffic{}
	for i := range p.SecurityGroups {
		rules := make([]Traffic, len(p.SecurityGroups[i].Rules))
		inUse := false
		for _, set := range setsOf(&p.SecurityGroups[i]) {
			ruleFlows(set, func(key flow.Key, rule int) bool {
				rules[rule].Packets += counted[key].Packets
				rules[rule].Bytes += counted[key].Bytes
				inUse = inUse || counted[key].InUse
				delete(counted, key)
				return true
			})
		}
		for rule := range rules {
			rules[rule].InUse = inUse
		}
		traffic[p.SecurityGroups[i].Name] = rules
	}
	return traffic
}
