package pipeline

import (
	"github.com/ovsfw/ovsfw/firewall/flow"
	"github.com/ovsfw/ovsfw/firewall/policy"
)

func drop(reason Reason) flow.Actions {
	return flow.Do(reasonReg.Set(uint32(reason)), flow.Resubmit(tableDrops))
}

// countDrops gives each port a flow, and so a counter, for each reason that it can have. A flooded copy
// that a port does not want is no fault, and is neither counted nor answered.
func (c *compiler) countDrops() {
	for _, f := range c.Filtered {
		port := f.match().Is(floodingBit, 0)
		search := c.costs.search(f.Port)
		report := flow.Resubmit(tableWatch)
		if logsDrops(c.policy, f.Port) {
			report = flow.Do(droppedBit.Set(1), flow.Resubmit(tableLog), report)
		}
		for reason := Spoofed; reason <= LastReason; reason++ {
			if reason < Denied || reason == Denied && search.uses(denies) || reason == Blocked && len(c.policy.Blocks) > 0 {
				c.add(tableDrops, priorityUsual, port.Is(reasonReg, uint32(reason)), report)
			}
		}
		if search.uses(rejects) {
			c.add(tableDrops, priorityException, port.Is(reasonReg, uint32(Denied)).Is(rejectBit, 1), meterReject.copyTo(RejectID, f.OFPort), report)
		}
	}
}

// CountedTables are those whose flows [Drops] and [RuleTraffic] read.
var CountedTables = []uint8{tableDrops, tableRequests, tableReplies}

// Drops returns the packets dropped, by port number and reason.
func Drops(dump []flow.Flow) map[uint16]map[Reason]uint64 {
	drops := map[uint16]map[Reason]uint64{}
	for _, f := range dump {
		port, _ := f.Match.Matched(portReg)
		reason, _ := f.Match.Matched(reasonReg)
		if f.Table != tableDrops || Reason(reason).String() == "" {
			continue
		}
		if drops[uint16(port)] == nil {
			drops[uint16(port)] = map[Reason]uint64{}
		}
		drops[uint16(port)][Reason(reason)] += f.Packets
	}
	return drops
}

// Traffic is what a rule has decided.
type Traffic struct{ Packets, Bytes uint64 }

// RuleTraffic returns what each rule has decided, replies included, by group name and position.
// A packet that several rules match counts for one of them.
func RuleTraffic(p *policy.Policy, dump []flow.Flow) map[string][]Traffic {
	counted := map[flow.Key]Traffic{}
	for _, f := range dump {
		if f.Packets > 0 {
			counted[f.Key] = Traffic{f.Packets, f.Bytes}
		}
	}
	traffic := map[string][]Traffic{}
	for i := range p.SecurityGroups {
		rules := make([]Traffic, len(p.SecurityGroups[i].Rules))
		for _, set := range setsOf(&p.SecurityGroups[i]) {
			ruleFlows(set, func(key flow.Key, rule int) bool {
				rules[rule].Packets += counted[key].Packets
				rules[rule].Bytes += counted[key].Bytes
				delete(counted, key)
				return true
			})
		}
		traffic[p.SecurityGroups[i].Name] = rules
	}
	return traffic
}
