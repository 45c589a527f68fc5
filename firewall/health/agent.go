package health

import (
	"regexp"
	"slices"

	"github.com/ovsfw/ovsfw/firewall/flow"
	"github.com/ovsfw/ovsfw/firewall/pipeline"
	"github.com/ovsfw/ovsfw/firewall/policy"
)

// An agentJob is a kind of flow by which Neutron's agent drops, changes or forwards packets on
// purpose. Its other flows only lead on to table 60, and need no excuse.
//
// A job is known by its shape and not by its cookie. The agent has several, and anyone can copy them.
type agentJob struct {
	tables   []uint8
	priority uint16
	// fields are those that it matches, and actions what it does.
	fields, actions *regexp.Regexp
	// fromVMs is set if it may take a filtered port's packets, and not only those of the agent's own.
	fromVMs bool
	// only, unless nil, has the packets that the agent sends there.
	only []flow.Match
	// forOneMAC is set if it outputs to the holder of one MAC. The pipeline hands back no such frame
	// for a port of ours.
	forOneMAC bool
	// matchesMore is set if it also matches fields that package flow does not know.
	matchesMore bool
}

func whole(pattern string) *regexp.Regexp { return regexp.MustCompile("^(" + pattern + ")$") }

const setsVLAN = `(push_vlan:0x8100,)?set_field:\d+->vlan_vid`

var agentJobs = []agentJob{
	// From a physical network, only its VLANs that have a port here come in, with their local tags.
	{tables: []uint8{0}, priority: 3, fields: whole("in_port vlan_tci"), actions: whole(setsVLAN + `,goto_table:(58|59|60)`)},
	{tables: []uint8{0}, priority: 2, fields: whole("in_port"), actions: whole("drop")},
	{tables: []uint8{0}, priority: 65535, fields: whole("vlan_tci"), actions: whole("drop")},

	// Forged ARP and neighbour advertisements.
	{tables: []uint8{24}, priority: 0, fields: whole(""), actions: whole("drop"), fromVMs: true, only: []flow.Match{arp, advertisement}},

	// A distributed router's frames from other hosts get the gateway's MAC back, and skip NORMAL.
	{tables: []uint8{1, 2}, priority: 20, fields: whole("vlan_tci dl_dst"), actions: whole(`set_field:[\w:]+->eth_src,goto_table:(58|59|60)`)},
	{tables: []uint8{1, 2}, priority: 1, fields: whole(""), actions: whole("drop")},
	{tables: []uint8{3, 4}, priority: 5, fields: whole("vlan_tci dl_dst"), actions: whole(`set_field:[\w:]+->eth_dst,pop_vlan,output:\d+`)},
	// An ARP reply to the host's own router MAC is readdressed to the gateway that asked.
	{
		tables: []uint8{0}, priority: 99, fields: whole("dl_dst dl_type( nw_proto)?"), actions: whole(`set_field:[\w:]+->eth_dst,goto_table:(58|59|60)`),
		fromVMs: true, matchesMore: true,
	},
	{tables: []uint8{60}, priority: 20, fields: whole("vlan_tci dl_dst"), actions: whole(`(pop_vlan,)?output:\d+`), forOneMAC: true},

	// With explicitly_egress_direct, unicast goes straight to a local port or to the uplink.
	{tables: []uint8{61}, priority: 12, fields: whole("(reg6|vlan_tci) dl_dst"), actions: whole(`(pop_vlan,)?output:\d+`), forOneMAC: true},
	{tables: []uint8{62}, priority: 10, fields: whole("in_port dl_src dl_dst"), actions: whole(setsVLAN + `,output:\d+`), fromVMs: true},

	// The distributed DHCP extension answers a VM's requests itself.
	{tables: []uint8{77, 78}, priority: 100, fields: whole("in_port dl_src dl_type nw_proto tp_src tp_dst"), actions: whole(`CONTROLLER:\d+`), fromVMs: true},
	{tables: []uint8{77, 78}, priority: 0, fields: whole(""), actions: whole("drop"), fromVMs: true, only: dhcpRequests},
}

// agentsJob returns the job that a rule does, or nil.
func (b *bridge) agentsJob(r *rule) *agentJob {
	for i := range agentJobs {
		job := &agentJobs[i]
		if r.exact == job.matchesMore || r.Priority != job.priority || !slices.Contains(job.tables, r.Table) {
			continue
		}
		if job.fields.MatchString(r.match.Fields()) && job.actions.MatchString(string(r.Actions)) && b.keepsTo(job, r) {
			return job
		}
	}
	return nil
}

// deadVLAN is where the agent parks ports that are down or not wired yet.
var deadVLAN = flow.Any.VLAN(4095)

var (
	arp           = flow.Any.Ethertype(flow.ARP)
	advertisement = flow.Any.ICMP(flow.IPv6, 136)
	dhcpRequests  = []flow.Match{
		flow.Any.Protocol(flow.IPv4, policy.UDP).ToPorts(flow.One(67)), flow.Any.Protocol(flow.IPv6, policy.UDP).ToPorts(flow.One(547)),
	}
)

// keepsTo checks the values that a job's shape leaves open.
func (b *bridge) keepsTo(job *agentJob, r *rule) bool {
	switch {
	case job.priority == 65535:
		return deadVLAN.Covers(r.match)
	case job.matchesMore:
		return arp.Covers(r.match)
	case job.forOneMAC: // A flow for a port that has left can point at another with its number.
		port, _ := r.steps[len(r.steps)-1].OutputPort()
		mac, oneMAC := r.match.MatchedToMAC()
		return oneMAC && (!b.manages(port) || slices.Contains(b.macs[port], mac) && b.isOnPortsNetwork(r, port))
	}
	return true
}

// isOnPortsNetwork is true of a closed port too: the agent writes such a flow before it tags the port.
func (b *bridge) isOnPortsNetwork(r *rule, port uint16) bool {
	i := slices.IndexFunc(b.Binding.Layout.Filtered, func(f pipeline.Filtered) bool { return f.OFPort == port })
	if i < 0 {
		return true
	}
	f := b.Binding.Layout.Filtered[i]
	return flow.Any.VLAN(f.VLAN).Covers(r.match) || flow.Any.Is(pipeline.VLANReg, uint32(f.VLAN)).Covers(r.match) ||
		f.Provider && flow.Any.VLAN(f.ProviderVLAN).Covers(r.match)
}

func (f *follower) isAgentsBusiness(r *rule, packets flow.Match) bool {
	if r.job == nil || !r.job.fromVMs && f.manages(f.port) {
		return false
	}
	return r.job.only == nil || slices.ContainsFunc(r.job.only, func(kind flow.Match) bool { return kind.Covers(packets) })
}

// agentDropsMisses is true of the tables for a distributed router's ARP, and for a VM's own MACs. The
// latter holds for ports that the policy leaves to the agent; a filtered one needs its flows there.
func (f *follower) agentDropsMisses(table uint8) bool {
	return f.Binding.BesideAgent && !f.manages(f.port) && (table == 3 || table == 4 || table == 25)
}
