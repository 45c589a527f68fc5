package pipeline

import (
	"slices"

	"github.com/ovsfw/ovsfw/firewall/flow"
	"github.com/ovsfw/ovsfw/firewall/policy"
)

// The controller IDs at which a daemon gets packets to log, and to reject.
const (
	LogID    = 0x6679
	RejectID = 0x667a
)

// LogRate and rejectRate are in packets a second, for each port.
const (
	LogRate    = 100
	rejectRate = 50
)

// LogMeter returns the meter that holds a port's log to its rate.
func LogMeter(port uint16) uint32 { return meterLog.ID(port) }

func logsDrops(p *policy.Policy, port *policy.Port) bool { return p.LogDrops || port.LogDrops }

// groupsWith returns the names of the groups that have such a rule.
func groupsWith(p *policy.Policy, is func(*policy.Rule) bool) map[string]bool {
	names := map[string]bool{}
	for _, group := range p.SecurityGroups {
		for i := range group.Rules {
			if is(&group.Rules[i]) {
				names[group.Name] = true
			}
		}
	}
	return names
}

func isInAny(port *policy.Port, groups map[string]bool) bool {
	return slices.ContainsFunc(port.SecurityGroups, func(name string) bool { return groups[name] })
}

func logMeters(p *policy.Policy, layout Layout) map[uint32]uint32 {
	logging := groupsWith(p, func(rule *policy.Rule) bool { return rule.Log })
	rejecting := groupsWith(p, func(rule *policy.Rule) bool { return rule.Action == policy.Reject })
	rates := map[uint32]uint32{}
	for _, f := range layout.Filtered {
		if logsDrops(p, f.Port) || f.Port.Audit || len(f.Port.LoggedGroups) > 0 || isInAny(f.Port, logging) {
			rates[meterLog.ID(f.OFPort)] = LogRate
		}
		if isInAny(f.Port, rejecting) {
			rates[meterReject.ID(f.OFPort)] = rejectRate
		}
	}
	return rates
}

// tryAndLog goes through a flow that only an undecided packet meets. So if the packet is decided
// when the set has been tried, the set has decided it.
func (c *compiler) tryAndLog(set *ruleSet) flow.Actions {
	id := c.id(policy.Remote{Name: set.name.Name + "\nlogged"})
	c.add(tableGroupRemotes, priorityUsual, undecided.IsWide(groupReg, id), c.try(set, tableGroupRemotes), flow.Resubmit(tableLogRule))
	return flow.Do(groupReg.Set(id), flow.Resubmit(tableGroupRemotes))
}

// log copies a packet to the daemon at most once for each verdict. A flood's copy stands for many
// ports, and is logged only in audit mode.
func (c *compiler) log() {
	for _, f := range c.Filtered {
		if logsDrops(c.policy, f.Port) || f.Port.Audit || c.costs.search(f.Port).uses(logs) {
			c.add(tableLog, priorityUsual, f.match().Is(loggedBit, 0), meterLog.copyTo(LogID, f.OFPort), loggedBit.Set(1))
		}
	}
	if !c.anyRule(logs) {
		return
	}
	own := flow.Any.Is(floodingBit, 0)
	log := flow.Resubmit(tableLog)
	opening := own.Is(allowedBit, 1).Is(roleField, asRequest)
	for _, match := range []flow.Match{opening.State(flow.New, 0), opening.Is(zoneField, 0), opening.Is(turnedBit, 1), own.Is(deniedBit, 1)} {
		c.add(tableLogRule, priorityUsual, match, log)
	}
}

// audit allows what the rules have not. It logs a connection's first packets, and its first answer: by
// that, a service can be told from a scan.
func (c *compiler) audit() {
	if !c.anyAudit() {
		return
	}
	pass := flow.Do(allow, auditedBit.Set(1))
	firstAnswer := flow.Any.State(flow.Established|flow.Reply, flow.Related).HasMark(answeredMark, false)
	var (
		allowedAnyway = when(flow.Any.Is(allowedBit, 1), flow.Drop)
		stateless     = when(flow.Any.Is(zoneField, 0), pass, flow.Resubmit(tableLog))
		refusal       = whenTCP(flow.Any, flow.RST, 0, pass)
		answer        = when(firstAnswer, pass, answeredBit.Set(1), flow.Resubmit(tableLog))
		opening       = when(flow.Any.State(flow.New, flow.Related).Is(roleField, asRequest), pass, flow.Resubmit(tableLog))
		anyOther      = when(flow.Any, pass)
	)
	c.addInOrder(tableAudit, priorityUsual, allowedAnyway, stateless, refusal, answer, opening, anyOther)
}

// Judged is what the registers say about a packet that the pipeline has copied to a controller.
type Judged struct {
	Port PortID
	// Direction is that of the rules which judged the packet, or else the way that it was going.
	Direction policy.Direction
	// IsReply is set if its connection was opened from the other side.
	IsReply bool
	// Allowed is also set for a packet that is Audited. Reason is 0 for those.
	Allowed, Audited, Answered, Rejected bool
	Reason                               Reason
}

// ReadJudged reads the registers that came with a packet.
func ReadJudged(registers [16]uint32) Judged {
	read := func(b flow.Bits) uint32 { return registers[b.Register] >> b.Offset & (1<<b.Width - 1) }
	port, reason, direction := Dropped(registers)
	j := Judged{Port: port, Direction: direction, Reason: reason}
	if read(judgedBit) == 0 {
		return j
	}
	j.IsReply = read(roleField) == asReply
	j.Direction = policy.Egress
	if read(ingressRulesBit) == 1 {
		j.Direction = policy.Ingress
	}
	j.Allowed = read(allowedBit) == 1
	j.Audited = read(auditedBit) == 1
	j.Answered = read(answeredBit) == 1
	j.Rejected = read(rejectBit) == 1
	switch {
	case j.Allowed && read(droppedBit) == 0:
		j.Reason = 0
	case read(droppedBit) == 0: // The rule has logged it, before the verdict was carried out.
		j.Reason = Denied
	default:
		j.Allowed = false
		j.Audited = false
	}
	return j
}
