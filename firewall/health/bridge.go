package health

import (
	"cmp"
	"slices"

	"github.com/ovsfw/ovsfw/firewall/flow"
	"github.com/ovsfw/ovsfw/firewall/pipeline"
	"github.com/ovsfw/ovsfw/firewall/plan"
	"github.com/ovsfw/ovsfw/firewall/policy"
)

// A rule is a flow outside the pipeline, read for following packets through it.
type rule struct {
	flow.Flow
	// match is the flow's without the fields that we do not know. Unless exact, the flow takes fewer.
	match flow.Match
	exact bool
	steps []flow.Step
	// entersPipeline is set for our own flows of table 60 that take a packet in.
	entersPipeline bool
	// job is what Neutron's agent has the flow for, or nil.
	job *agentJob
}

// A slot has the rules of one table that ask for one input port, or with port 0, for none.
type slot struct {
	table uint8
	port  uint16
}

// A bridge is the flows around the pipeline, and the ports whose packets matter.
type bridge struct {
	*plan.Change
	// rules are in order of priority, the highest first.
	rules map[slot][]*rule
	// macs has those at which each filtered or closed port receives.
	macs map[uint16][]policy.MAC
}

func newBridge(c *plan.Change) *bridge {
	b := &bridge{Change: c, rules: map[slot][]*rule{}, macs: map[uint16][]policy.MAC{}}
	for _, f := range c.Binding.Layout.Filtered {
		for _, source := range f.Port.Sources() {
			if !slices.Contains(b.macs[f.OFPort], source.MAC) {
				b.macs[f.OFPort] = append(b.macs[f.OFPort], source.MAC)
			}
		}
	}
	for _, closed := range c.Binding.Layout.Closed {
		b.macs[closed.OFPort] = []policy.MAC{closed.MAC}
	}
	for key, actions := range c.Flows.All(pipeline.TableEntry, pipeline.TableClassify) {
		r := newRule(flow.Flow{Key: key, Actions: actions})
		r.entersPipeline = key.Table == pipeline.TableClassify && actions != flow.Normal
		b.add(r)
	}
	for _, f := range c.Before.Foreign {
		r := newRule(f)
		if c.Binding.BesideAgent {
			r.job = b.agentsJob(r)
		}
		if r.job == nil || !r.job.forOneMAC { // There is one of those for each VM, and every packet would try them all.
			b.add(r)
		}
	}
	for _, rules := range b.rules {
		slices.SortFunc(rules, byPriority)
	}
	return b
}

func byPriority(a, b *rule) int { return cmp.Compare(b.Priority, a.Priority) }

func newRule(f flow.Flow) *rule {
	r := &rule{Flow: f, steps: f.Actions.Steps()}
	r.match, r.exact = f.Match.Known()
	return r
}

func (b *bridge) add(r *rule) {
	if r.steps[0].Verb == "conjunction" { // It takes no packet itself: the flow with its conj_id does.
		return
	}
	port, _ := r.match.MatchedInPort()
	b.rules[slot{r.Table, port}] = append(b.rules[slot{r.Table, port}], r)
}

// rulesFor returns the rules of a table that a port's packets can meet, the highest first.
func (b *bridge) rulesFor(table uint8, port uint16) []*rule {
	rules := slices.Concat(b.rules[slot{table, port}], b.rules[slot{table, 0}])
	slices.SortStableFunc(rules, byPriority)
	return rules
}

func (b *bridge) manages(port uint16) bool { return b.macs[port] != nil }

// A stream is some of one port's packets, with what must and must not become of them.
type stream struct {
	sender  string
	port    uint16
	packets flow.Match
	// handedBack packets have been through the pipeline, and want NORMAL. The others want the pipeline.
	handedBack bool
	// needed reports whether the policy may allow some of these packets, to or from a filtered port.
	needed func(packets flow.Match) bool
}

func always(flow.Match) bool { return true }
func never(flow.Match) bool  { return false }

// streams returns all packets that can come from a filtered or closed port, or go to one.
func (b *bridge) streams() (all []stream) {
	if len(b.macs) == 0 {
		return nil
	}
	names := map[uint16]string{}
	for _, iface := range b.View.Interfaces {
		names[iface.OFPort] = iface.Name
	}
	add := func(port uint16, packets flow.Match, handedBack bool, needed func(flow.Match) bool) {
		all = append(all, stream{names[port], port, packets.InPort(port), handedBack, needed})
	}
	layout := &b.Binding.Layout
	for port := range b.macs {
		add(port, fresh, false, never) // Forged packets too must get nowhere.
	}
	for _, f := range layout.Filtered {
		sent := flow.Any.Untagged()
		if f.Tagging == pipeline.AlwaysTagged {
			sent = flow.Any.Tagged().VLAN(f.VLAN)
		}
		for _, mac := range b.macs[f.OFPort] {
			add(f.OFPort, fresh.And(sent).FromMAC(mac), false, always)
			add(f.OFPort, handedBack.And(sent).FromMAC(mac), true, always)
		}
	}
	for _, open := range layout.Open {
		forFiltered := func(packets flow.Match) bool { return b.mayBeForFiltered(open, packets) }
		add(open.OFPort, fresh, false, forFiltered)
		add(open.OFPort, handedBack, true, never)
		if b.Record.Policy.PassFloods { // NORMAL then delivers them.
			add(open.OFPort, handedBack.ToMulticast(), true, forFiltered)
		}
	}
	return all
}

var (
	handedBack = flow.Any.Is(pipeline.HandedBackBit, 1)
	// fresh is a packet as it enters a bridge.
	fresh = func() flow.Match {
		packets := flow.Any.Untracked()
		for register := range uint8(16) {
			packets = packets.Is(flow.Bits{Register: register, Width: 32}, 0)
		}
		return packets
	}()
)

// mayBeForFiltered reports whether some of an unfiltered port's packets are for a filtered one.
func (b *bridge) mayBeForFiltered(from pipeline.Open, packets flow.Match) bool {
	multicast := packets.Overlaps(flow.Any.ToMulticast())
	return slices.ContainsFunc(b.Binding.Layout.Filtered, func(f pipeline.Filtered) bool {
		toPort := func(mac policy.MAC) bool { return packets.Overlaps(flow.Any.ToMAC(mac)) }
		return mayShareVLAN(from, packets, f) && (multicast || slices.ContainsFunc(b.macs[f.OFPort], toPort))
	})
}

func mayShareVLAN(from pipeline.Open, packets flow.Match, to pipeline.Filtered) bool {
	onTag := from.Mode != pipeline.Trunk && from.Tag == to.VLAN
	if from.Mode == pipeline.Access || from.Mode == pipeline.Dot1QTunnel {
		return onTag
	}
	return onTag || packets.Overlaps(flow.Any.VLAN(to.VLAN)) || to.Provider && packets.Overlaps(flow.Any.VLAN(to.ProviderVLAN))
}
