package pipeline

import (
	"fmt"
	"maps"

	"github.com/ovsfw/ovsfw/firewall/policy"
)

// The limits of the switch. docs/limits.md states them.
const (
	// flowBudget is for ports, rules and members. The few flows that every bridge has come on top.
	flowBudget = 1_000_000
	// maxLookups is the budget for one verdict. The switch drops a packet after 4,096 table lookups,
	// and one pass can hold three verdicts: a reply's, the same turned round, and its receivers'.
	maxLookups = 1300
	// An OpenFlow message has 64 KiB, and each output takes 16 bytes of it.
	maxFloodedPorts = 4000
	// outputsPerTag is what it takes besides to give a copy its tag.
	outputsPerTag = 3

	// What handing a frame to one port costs, besides the rules of a stateless one.
	lookupsPerStatefulReceiver  = 4
	lookupsPerStatelessReceiver = 8
)

// A Budget admits ports one by one, for as long as the switch can serve them all. So a port that
// asks too much is the only one to be turned away, and [Compile] never meets a limit.
type Budget struct {
	*costs
	passFloods bool

	flows       int
	paidGroups  map[string]bool
	paidRemotes map[use]bool
	portsOn     map[uint16]int
	// receivers has the lookups that a frame to each MAC takes.
	receivers map[station]int
}

// NewBudget returns the whole budget for a policy, whose index is given.
func NewBudget(p *policy.Policy, index *policy.Index) *Budget {
	return &Budget{
		costs: newCosts(index), passFloods: p.PassFloods,
		paidGroups: map[string]bool{}, paidRemotes: map[use]bool{}, portsOn: map[uint16]int{}, receivers: map[station]int{},
	}
}

// A bill is the flows that a port needs, with the part that needs most.
type bill struct {
	flows, largestFlows int
	largest             func() string
	groups              map[string]bool
	remotes             map[use]bool
}

func (b *bill) add(flows int, name func() string) {
	b.flows += flows
	if flows > b.largestFlows {
		b.largestFlows = flows
		b.largest = name
	}
}

// bill leaves out the groups and remotes that are paid for.
func (b *Budget) bill(port *policy.Port, paidGroups map[string]bool, paidRemotes map[use]bool) bill {
	due := bill{groups: map[string]bool{}, remotes: map[use]bool{}}
	due.add(ownFlows(port), func() string { return "its own addresses" })
	for _, name := range port.SecurityGroups {
		if paidGroups[name] || due.groups[name] {
			continue
		}
		due.groups[name] = true
		cost := b.ofGroup(name)
		label := b.index.Group(name).Label()
		due.add(cost.flows, func() string { return fmt.Sprintf("the rules of group %q", label) })
		due.flows += 3 * len(cost.sets) // One that finds a set's remotes in each direction, and one that logs.
		for _, remote := range cost.remotes {
			if !paidRemotes[remote] && !due.remotes[remote] {
				due.remotes[remote] = true
				due.add(b.memberFlows(remote.Remote), func() string { return fmt.Sprintf("the members of %q, which group %q names", remote.Name, label) })
			}
		}
	}
	return due
}

// Flows is what a port would need if it were alone on the bridge.
func (b *Budget) Flows(port *policy.Port) int { return b.bill(port, nil, nil).flows }

// Fits says why a port could not be served even if it were alone.
func (b *Budget) Fits(port *policy.Port) error {
	if lookups := max(b.lookups(port)); lookups > maxLookups {
		return fmt.Errorf("its %d groups take %d table lookups a packet, and the switch allows %d "+
			"(up to 3 for a group, and 4 for each remote group or address group that it names); merge some",
			len(port.SecurityGroups), lookups, maxLookups)
	}
	if due := b.bill(port, nil, nil); due.flows > flowBudget {
		return fmt.Errorf("it needs more than %d flows, %d of them for %s", flowBudget, due.largestFlows, due.largest())
	}
	return nil
}

// Admit pays for a port on a VLAN, or says why it cannot.
func (b *Budget) Admit(port *policy.Port, vlan uint16) error {
	if err := b.Fits(port); err != nil {
		return err
	}
	due := b.bill(port, b.paidGroups, b.paidRemotes)
	if b.flows+due.flows > flowBudget {
		return fmt.Errorf("with the other ports it needs more than %d flows, %d of them for %s", flowBudget, due.largestFlows, due.largest())
	}
	if (!b.passFloods || port.VLAN != 0) && b.portsOn[vlan] >= maxFloodedPorts {
		return fmt.Errorf(`VLAN %d has %d filtered ports already, which is all that "flood: filter" can serve`, vlan, maxFloodedPorts)
	}
	lookups := b.receiverLookups(port)
	macs := pairMACs(port)
	for mac := range macs {
		if spent := b.receivers[station{vlan, mac}]; spent > 0 && spent+lookups > maxLookups {
			return fmt.Errorf("too many ports hold the MAC %s: a frame to it may take %d table lookups, which is %d stateful ports",
				mac, maxLookups, maxLookups/lookupsPerStatefulReceiver)
		}
	}

	b.flows += due.flows
	maps.Copy(b.paidGroups, due.groups)
	maps.Copy(b.paidRemotes, due.remotes)
	b.portsOn[vlan] += 1 + outputsPerTag*int(bit(port.VLAN != 0))
	for mac := range macs {
		b.receivers[station{vlan, mac}] += lookups
	}
	return nil
}

func (b *Budget) receiverLookups(port *policy.Port) int {
	if !b.index.Stateless(port) { // Conntrack gives its verdict a pass of its own.
		return lookupsPerStatefulReceiver
	}
	ingress, _ := b.lookups(port)
	return lookupsPerStatelessReceiver + ingress
}

// pairMACs returns the MACs besides its own at which a port receives.
func pairMACs(port *policy.Port) map[policy.MAC]bool {
	macs := map[policy.MAC]bool{}
	for _, pair := range port.AddressPairs {
		if pair.IsClustered() || !pair.MAC.IsZero() && !pair.MAC.IsMulticast() && pair.MAC != port.MAC {
			macs[pair.MAC] = true
		}
	}
	return macs
}
