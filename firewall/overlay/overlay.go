// Package overlay is the one step between a source's policy and the transaction. It adds what the host
// knows: ports from the template or from an earlier policy, learned and resolved addresses, blocks and a rollback. It leaves out what has
// expired. It is pure, and the daemon, apply and plan all take it.
package overlay

import (
	"bytes"
	"maps"
	"slices"
	"time"

	"github.com/ovsfw/ovsfw/firewall/bridge/ovsdb"
	"github.com/ovsfw/ovsfw/firewall/learn"
	"github.com/ovsfw/ovsfw/firewall/plan"
	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/firewall/policy/diff"
	"github.com/ovsfw/ovsfw/firewall/state"
)

// Linger is how long a port from the template outlasts its interface. A VM that restarts stays in its
// groups by it, and one that migrates can have its connections exported.
const Linger = 10 * time.Minute

// Additions are what a host carries from one policy to the next.
type Additions struct {
	// Blocks are the host's own, and no fleet's.
	Blocks      []policy.Block
	Learned     []policy.Learned
	Resolved    []policy.Resolved
	TemplateVMs map[policy.MAC]time.Time
	// Last, unless nil, is the record whose running VMs must not lose their filter.
	Last *state.Record
	// LeasesEnd is for a daemon. Without one, a lease may have been renewed unseen.
	LeasesEnd bool
}

// AdditionsOf returns what a record carries. It may be nil.
func AdditionsOf(record *state.Record) Additions {
	if record == nil {
		return Additions{}
	}
	return Additions{
		Blocks: blocksOf(record.Policy, false), Learned: record.Policy.Learned, Resolved: record.Policy.Resolved,
		TemplateVMs: record.TemplateVMs, Last: record,
	}
}

// Record returns what is to be enforced and stored. It replaces any additions that the record has, and
// returns the record itself if nothing differs. So an earlier result can be brought up to date.
func Record(record *state.Record, carried Additions, view *ovsdb.View, now time.Time) *state.Record {
	if record.Policy == nil { // The transaction refuses it.
		return record
	}
	record = EndTrial(record, now)
	p := *bare(record.Policy)
	p.Learned = carried.Learned
	if record.IsShared() {
		p.Learned = record.Policy.Learned
	}
	p.Blocks = append(p.Blocks, carried.Blocks...)
	keepLeftOut(&p, record, carried.Last, view)
	if p.HasNames() {
		p.Resolved = carried.Resolved
	}
	due := record.Policy.NextExpiryOfRules()
	p = *p.WithoutExpiredRules(now)
	if carried.LeasesEnd {
		due = record.Policy.NextExpiry()
		p = *p.WithoutExpired(now)
	}

	templateVMs := addTemplatePorts(&p, record.IsShared(), carried.TemplateVMs, view, now)
	handOut(&p, view, record.IsShared())
	noteTags(&p, view, record.IsShared())
	if p.FloodsFollowPlugs {
		p.PassFloods = len(plan.HybridPlugs(view)) == 0 || view.MulticastSnooping
	}

	next := *record
	next.Policy = &p
	next.TemplateVMs = templateVMs
	if (due.IsZero() || due.After(now)) && maps.EqualFunc(record.TemplateVMs, templateVMs, time.Time.Equal) && diff.SameAdditions(record.Policy, &p) {
		return record
	}
	return &next
}

// NextDue returns when [Record] will change a record by time alone, or zero.
func NextDue(record *state.Record) time.Time {
	times := append(slices.Collect(maps.Values(record.TemplateVMs)), record.Policy.NextExpiry())
	if record.Trial != nil {
		times = append(times, record.Trial.Until)
	}
	times = slices.DeleteFunc(times, time.Time.IsZero)
	if len(times) == 0 {
		return time.Time{}
	}
	return slices.MinFunc(times, time.Time.Compare)
}

// Source returns a record as its source gave it, but for what has expired since.
func Source(record *state.Record) *state.Record {
	source := *record
	source.Policy = bare(record.Policy)
	source.TemplateVMs = nil
	if record.IsShared() {
		source.Policy.Learned = record.Policy.Learned
	}
	return &source
}

// bare returns a copy without additions, whose lists of ports and blocks can be appended to.
func bare(p *policy.Policy) *policy.Policy {
	plain := *p
	plain.Ports = slices.Clip(p.Ports)
	plain.Blocks = blocksOf(p, true)
	plain.Learned = nil
	plain.Resolved = nil
	if slices.ContainsFunc(p.Ports, func(port policy.Port) bool { return port.IsAdded() || port.LearnedIPs != nil || port.Tag != 0 }) {
		plain.Ports = slices.DeleteFunc(slices.Clone(p.Ports), policy.Port.IsAdded)
		for i := range plain.Ports {
			plain.Ports[i].LearnedIPs = nil
			plain.Ports[i].Tag = 0
		}
	}
	if slices.ContainsFunc(p.Ports, isKept) {
		plain.SecurityGroups = slices.DeleteFunc(slices.Clone(p.SecurityGroups), func(g policy.SecurityGroup) bool { return g.Kept })
		plain.AddressGroups = slices.DeleteFunc(slices.Clone(p.AddressGroups), func(g policy.AddressGroup) bool { return g.Kept })
	}
	return &plain
}

func blocksOf(p *policy.Policy, shared bool) (blocks []policy.Block) {
	for _, block := range p.Blocks {
		if block.Shared == shared {
			blocks = append(blocks, block)
		}
	}
	return blocks
}

// addTemplatePorts gives a port to each VM that no other names, and returns those of this host.
func addTemplatePorts(p *policy.Policy, shared bool, before map[policy.MAC]time.Time, view *ovsdb.View, now time.Time) map[policy.MAC]time.Time {
	template := p.UnknownPorts
	if template == nil || template.Closed {
		return nil
	}
	macs, taken := plan.Strangers(p, view, plan.BindOptions{ManyHosts: shared})
	here := map[policy.MAC]time.Time{}
	for mac := range macs {
		here[mac] = time.Time{}
	}
	for mac, until := range before {
		if until.IsZero() {
			until = now.Add(Linger).UTC()
		}
		if !macs[mac] && !taken[mac] && until.After(now) {
			here[mac] = until
			macs[mac] = true
		}
	}
	for _, l := range p.Learned { // A VM on another host is a member of the template's groups too.
		if shared && !taken[l.MAC] && !l.MAC.IsZero() && !l.MAC.IsMulticast() {
			macs[l.MAC] = true
		}
	}
	for i := range p.Ports { // A port may be called by a MAC that is not its own.
		if mac, err := policy.ParseMAC(p.Ports[i].Name); err == nil {
			delete(macs, mac)
		}
	}
	for _, mac := range slices.SortedFunc(maps.Keys(macs), func(a, b policy.MAC) int { return bytes.Compare(a[:], b[:]) }) {
		p.Ports = append(p.Ports, policy.Port{
			Name: mac.String(), MAC: mac, FromTemplate: true,
			SecurityGroups: template.SecurityGroups, Learn: template.Learn, Audit: template.Audit,
		})
	}
	return here
}

// handOut gives each port its share of the learned addresses. The others are dormant.
func handOut(p *policy.Policy, view *ovsdb.View, shared bool) {
	if len(p.Learned) == 0 {
		return
	}
	held := learn.NewRegistry(p, plan.VLANs(p, view, plan.BindOptions{ManyHosts: shared})).Held(p.Learned)
	p.Ports = slices.Clone(p.Ports)
	for i := range p.Ports {
		port := &p.Ports[i]
		for _, ip := range held[port.Name] {
			if !slices.Contains(port.FixedIPs, ip) {
				port.LearnedIPs = append(port.LearnedIPs, ip)
			}
		}
	}
}

// noteTags tells the ports their VLANs, if a block is limited to one.
func noteTags(p *policy.Policy, view *ovsdb.View, shared bool) {
	if !slices.ContainsFunc(p.Blocks, func(b policy.Block) bool { return b.Network.VLAN() != 0 }) {
		return
	}
	vlans := plan.VLANs(p, view, plan.BindOptions{ManyHosts: shared})
	p.Ports = slices.Clone(p.Ports)
	for i := range p.Ports {
		p.Ports[i].Tag = vlans[p.Ports[i].Name].Tag()
	}
}
