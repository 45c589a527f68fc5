package health

import (
	"slices"
	"strconv"
	"strings"

	"github.com/ovsfw/ovsfw/firewall/flow"
	"github.com/ovsfw/ovsfw/firewall/pipeline"
)

// maxVisits bounds the work for one stream. Neutron's agent takes a few for each of its tables.
const maxVisits = 20_000

// A fate is what becomes of a set of packets from some table on.
type fate struct {
	// losses are the ways in which some never arrive. They do not count if another copy does.
	losses []finding
	// offences count whatever else happens.
	offences []finding
}

type position struct {
	table   uint8
	packets flow.Match
}

// A follower takes one stream through the tables. The stream gives it port, handedBack and needed.
type follower struct {
	*bridge
	stream
	// fates has nil for a position that is being followed, so that coming back to it is a loop.
	fates map[position]*fate
}

func (b *bridge) follow(s stream) []finding {
	f := &follower{b, s, map[position]*fate{}}
	start := uint8(pipeline.TableEntry)
	if s.handedBack {
		start = pipeline.TableClassify
	}
	found := f.enter(start, s.packets, nil)
	return slices.Concat(found.losses, found.offences)
}

// enter follows packets that the rule from has sent to a table.
func (f *follower) enter(table uint8, packets flow.Match, from *rule) fate {
	if pipeline.OwnsTable(table) {
		return fate{offences: []finding{{from, deliversUnfiltered}}}
	}
	at := position{table, packets}
	found, visited := f.fates[at]
	switch {
	case visited && found == nil:
		return fate{offences: f.ifNeeded(packets, from, loops)}
	case !visited && len(f.fates) >= maxVisits:
		return fate{offences: []finding{{from, notUnderstood}}}
	case !visited:
		f.fates[at] = nil
		found = f.lookUp(table, packets, from)
		f.fates[at] = found
	}
	return *found
}

// lookUp tries each rule that some of the packets can meet, down to one that takes all the rest.
func (f *follower) lookUp(table uint8, packets flow.Match, from *rule) *fate {
	var all fate
	var above []*rule
	var last *rule
	for _, r := range f.rulesFor(table, f.port) {
		if last != nil && r.Priority < last.Priority { // Among equals the switch may pick any.
			break
		}
		if !r.match.Overlaps(packets) {
			continue
		}
		taken := packets.And(r.match)
		found := f.run(r, taken)
		if len(found.losses)+len(found.offences) > 0 && !isHidden(r, taken, above) {
			all.losses = addNew(all.losses, found.losses)
			all.offences = addNew(all.offences, found.offences)
		}
		above = append(above, r)
		if r.exact && r.match.Covers(packets) {
			last = r
		}
	}
	if last == nil && !f.agentDropsMisses(table) {
		all.losses = append(all.losses, f.ifNeeded(packets, from, leadsNowhere)...)
	}
	return &all
}

func isHidden(r *rule, packets flow.Match, above []*rule) bool {
	return slices.ContainsFunc(above, func(other *rule) bool {
		return other.Priority > r.Priority && other.exact && other.match.Covers(packets)
	})
}

func addNew(findings, more []finding) []finding {
	for _, found := range more {
		if len(findings) < 4*maxReported && !slices.Contains(findings, found) {
			findings = append(findings, found)
		}
	}
	return findings
}

func (f *follower) ifNeeded(packets flow.Match, r *rule, h harm) []finding {
	if !f.needed(packets) {
		return nil
	}
	return []finding{{r, h}}
}

// run follows packets through a rule's actions.
func (f *follower) run(r *rule, packets flow.Match) fate {
	if r.entersPipeline {
		return fate{}
	}
	trip := &trip{follower: f, rule: r, excused: f.isAgentsBusiness(r, packets)}
	trip.take(r.steps, packets)
	switch {
	case trip.arrived:
		trip.losses = nil
	case !trip.jumped && !trip.excused:
		trip.losses = f.ifNeeded(packets, r, swallows)
	}
	return trip.fate
}

// A trip is the way of some packets through one rule's actions.
type trip struct {
	*follower
	fate
	rule *rule
	// excused is set if it is the agent's job to drop, change or forward these packets.
	excused bool
	// arrived is set once a copy of every packet has got where it should, and jumped after any jump.
	arrived, jumped bool
}

// These take no packet anywhere, and change nothing that the pipeline reads. A copy for a controller
// or a collector stays on the host, and a meter is a rate limit.
var harmless = []string{
	"drop", "note", "meter", "set_queue", "pop_queue", "mod_nw_tos", "mod_nw_ecn", "write_metadata", "clear_actions",
	"learn", "fin_timeout", "sample", "controller", "CONTROLLER", "IN_PORT", "ct_clear",
}

var (
	rewritingVerbs = []string{"push_vlan", "pop_vlan", "push_mpls", "pop_mpls", "dec_ttl", "mod_nw_ttl"}
	harmlessFields = []string{"ip_dscp", "nw_tos", "nw_ecn", "ip_ecn", "pkt_mark", "metadata", "tun_"}
)

func (t *trip) take(steps []flow.Step, packets flow.Match) {
	for _, step := range steps {
		jump, isJump := step.Jump(t.rule.Table)
		field, writes := step.Written()
		switch {
		case step.Verb == "clone":
			t.take(flow.Actions(step.Argument).Steps(), packets)
		case step.Verb == "ct":
			t.track(step, packets)
		case isJump:
			t.jump(jump, packets)
			packets = packets.WithoutRegisters(pipeline.HandedBackBit) // That table may have set some.
		case writes:
			packets = t.write(step, field, packets)
		case slices.Contains(rewritingVerbs, step.Verb):
			packets = t.rewrite(packets)
		case !slices.Contains(harmless, step.Verb):
			t.output(step, packets)
		}
	}
}

func (t *trip) offend(h harm) { t.offences = addNew(t.offences, []finding{{t.rule, h}}) }

func (t *trip) jump(jump flow.Jump, packets flow.Match) {
	t.jumped = true
	if jump.InPort != "" && jump.InPort != "IN_PORT" && jump.InPort != strconv.Itoa(int(t.port)) {
		t.offend(notUnderstood) // The pipeline would take them for another port's.
		return
	}
	found := t.enter(jump.Table, packets, t.rule)
	t.arrived = t.arrived || len(found.losses) == 0
	t.losses = addNew(t.losses, found.losses)
	t.offences = addNew(t.offences, found.offences)
}

func (t *trip) track(step flow.Step, packets flow.Match) {
	if _, commits := step.Option("commit"); commits && t.mayBeAPortsZone(step) {
		t.offend(notUnderstood) // The entry would let the replies through.
	}
	if _, translates := step.Option("nat"); translates {
		packets = t.rewrite(packets)
	}
	if jump, isJump := step.Jump(t.rule.Table); isJump {
		t.jump(jump, packets.Tracked())
	}
}

func (t *trip) mayBeAPortsZone(step flow.Step) bool {
	text, given := step.Option("zone")
	zone, err := strconv.ParseUint(text, 10, 16)
	_, isAPorts := t.Binding.Zones.Limits[uint16(zone)]
	return given && (err != nil || isAPorts)
}

// The register of our marks goes by these names too.
var ourRegister = []string{"reg12", "nxm_nx_reg12", "xreg6", "oxm_of_pkt_reg6", "xxreg3", "nxm_nx_xxreg3"}

func (t *trip) write(step flow.Step, field string, packets flow.Match) flow.Match {
	bits, value, isLoad := step.Loaded()
	switch {
	case slices.Contains(ourRegister, field), strings.Contains(field, "in_port"):
		t.offend(notUnderstood)
	case isLoad:
		return packets.Is(bits, value)
	case strings.Contains(field, "reg"):
		return packets.WithoutRegisters(pipeline.HandedBackBit)
	case !slices.ContainsFunc(harmlessFields, func(name string) bool { return strings.Contains(field, name) }):
		return t.rewrite(packets)
	}
	return packets
}

// rewrite takes any changed header for harm: a forged one could be made good, and a good one bad.
func (t *trip) rewrite(packets flow.Match) flow.Match {
	switch {
	case t.excused:
	case t.handedBack: // With a filtered port's MAC, NORMAL would deliver them there.
		t.offend(deliversUnfiltered)
	case t.manages(t.port) || t.needed(packets):
		t.offend(rewrites)
	}
	return packets.WithoutHeaders()
}

// output takes an action that is not known here, such as a group, to output anywhere.
func (t *trip) output(step flow.Step, packets flow.Match) {
	port, toOnePort := step.OutputPort()
	normal := step.Verb == string(flow.Normal)
	floods := step.Verb == "FLOOD" || step.Verb == "ALL"
	switch beforePipeline := !t.handedBack; {
	case !toOnePort && !normal && !floods:
		t.offend(notUnderstood)
	case beforePipeline && t.manages(t.port): // Past the sender's rules.
		t.offend(forwardsEarly)
	case beforePipeline && normal && t.needed(packets): // Past the receiver's.
		t.offend(forwardsEarly)
	case normal:
		t.arrived = true
	case floods, t.manages(port):
		t.offend(deliversUnfiltered)
	}
}
