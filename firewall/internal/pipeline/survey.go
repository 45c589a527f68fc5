package pipeline

import (
	"regexp"
	"slices"
	"strconv"

	"github.com/ovsfw/ovsfw/firewall/internal/flow"
	"github.com/ovsfw/ovsfw/firewall/policy"
)

// Survey is what a bridge's flows say about who is there.
type Survey struct {
	// Held is all that a commit may replace or delete: our flows, strays in our tables, and
	// the flows of Neutron's driver.
	Held flow.Set
	// Agent is set if Neutron's agent has its flows on the bridge, under AgentCookie.
	Agent       bool
	AgentCookie uint64
	// Predecessor is set if Neutron's own firewall is filtering ports.
	Predecessor bool
	// Forwards is set if anyone has a flow in table 0.
	Forwards bool
	// CatchAll is another owner's highest flow that matches everything in table 0, or nil.
	CatchAll *flow.Flow
	// Bypasses are other owners' flows in table 0 that forward before the firewall sees a packet.
	Bypasses int
}

// Concerns reports whether a change in the table can call for a new survey.
func Concerns(table uint8) bool {
	return ownsTable(table) || table == tableEntry || table == tableCanary || table == TableClassify
}

func ownsTable(table uint8) bool {
	return table >= TableSource && table <= TableHandOver || table == TableArrival || table == TableIngress ||
		table >= tableAddressed && table <= tableWatch
}

var (
	intoFirewall = regexp.MustCompile(`(resubmit\(,|goto_table:)(7[123]|8[12])\b`)
	intoClassify = regexp.MustCompile(`(resubmit\(,|goto_table:)(59|60)\b`)
	forwarding   = regexp.MustCompile(`\b(NORMAL|FLOOD|ALL|output)\b`)
	loadsVLAN    = regexp.MustCompile(`(0x[0-9a-f]+)->(reg6\b|NXM_NX_REG6\[)`)
	loadsPort    = regexp.MustCompile(`(0x[0-9a-f]+)->(reg5\b|NXM_NX_REG5\[)`)
	loadsZone    = regexp.MustCompile(`load:(0x[0-9a-f]+)->NXM_NX_REG7\[0\.\.15\]`)
)

func loaded(pattern *regexp.Regexp, actions flow.Actions) uint16 {
	found := pattern.FindStringSubmatch(string(actions))
	if found == nil {
		return 0
	}
	value, _ := strconv.ParseUint(found[1], 0, 16)
	return uint16(value)
}

func isOurs(key flow.Key) bool {
	_, marked := key.Match.Matched(handedBack)
	return marked && (key.Table == tableEntry || key.Table == TableClassify)
}

func isPredecessors(key flow.Key, actions flow.Actions) bool {
	return key.Table == TableClassify && !isOurs(key) && intoFirewall.MatchString(string(actions))
}

// NewSurvey sorts out a dump of all of a bridge's flows.
func NewSurvey(dump []flow.Flow) Survey {
	var s Survey
	var cookie uint64
	held, predecessorCookies := make([]flow.Flow, 0, len(dump)), map[uint64]bool{}
	for _, f := range dump {
		s.Forwards = s.Forwards || f.Table == tableEntry
		switch {
		case f.Table == tableWatch && f.Actions == watchActions:
		case isOurs(f.Key):
			held, cookie = append(held, f), f.Cookie
		case ownsTable(f.Table):
			held = append(held, f)
		case isPredecessors(f.Key, f.Actions):
			held, s.Predecessor, predecessorCookies[f.Cookie] = append(held, f), true, true
		case f.Table == tableCanary && f.Match == flow.Any:
			s.Agent, s.AgentCookie = true, f.Cookie
		case f.Table == tableEntry && f.Match == flow.Any && (s.CatchAll == nil || f.Priority > s.CatchAll.Priority):
			s.CatchAll = &f
		}
	}
	for _, f := range dump {
		// Neutron's driver also has tables 91 to 94, which it shares with the logging extension.
		if f.Table >= 91 && f.Table <= 94 && predecessorCookies[f.Cookie] {
			held = append(held, f)
		}
		if f.Table == tableEntry && !isOurs(f.Key) && f.Match != flow.Any && f.Priority >= s.EntryPriority() && forwarding.MatchString(string(f.Actions)) {
			s.Bypasses++
		}
	}
	s.Held = flow.NewSet(held, cookie)
	s.Held.Planted = map[flow.Key]uint64{}
	for _, f := range held {
		if ownsTable(f.Table) && f.Cookie != cookie {
			s.Held.Planted[f.Key] = f.Cookie
		}
	}
	return s
}

// EntryPriority is where our way into the pipeline goes in table 0: just above the flow that
// takes everything, so that other owners' narrower flows still work. It is 0 if that flow leads
// to the pipeline already.
func (s *Survey) EntryPriority() uint16 {
	switch {
	case s.CatchAll == nil:
		return 1
	case intoClassify.MatchString(string(s.CatchAll.Actions)):
		return 0
	}
	return min(s.CatchAll.Priority, 0xfffe) + 1
}

// Overridden returns the actions of another owner's catch-all flow that an entry of ours would hide,
// unless they are the plain forwarding that the pipeline ends in too.
func (s *Survey) Overridden() flow.Actions {
	if s.CatchAll == nil || s.CatchAll.Actions == flow.Normal {
		return ""
	}
	return s.CatchAll.Actions
}

// ForgetsMAC reports whether a bundle may stop table 73 from knowing a MAC.
func ForgetsMAC(bundle flow.Bundle) bool {
	return slices.ContainsFunc(bundle.Delete, func(key flow.Key) bool { return key.Table == TableHandOver })
}

// PlainForwarding is the flow that a new bridge has.
var PlainForwarding = flow.Flow{Key: flow.Key{Table: tableEntry}, Actions: flow.Normal}

func isInheriting(key flow.Key) bool {
	return key.Table == TableEgress && key.Priority == priorityInherit
}

// Ports is what a set of flows does with a bridge's ports.
type Ports struct {
	// Installed is set if the flows are ovsfw's.
	Installed bool
	// Managed are the ports that ovsfw filters or closes.
	Managed map[uint16]bool
	// PredecessorZones has the zone of each port that Neutron's driver filters.
	PredecessorZones map[uint16]uint16
	// InheritedZones maps a port's own zone to the predecessor's, while that is still searched.
	InheritedZones map[uint16]uint16
}

// PortsOf reads a [Survey.Held], or a compiled set.
func PortsOf(held flow.Set) Ports {
	p := Ports{Managed: map[uint16]bool{}, PredecessorZones: map[uint16]uint16{}, InheritedZones: map[uint16]uint16{}}
	for key, actions := range held.Flows {
		if key.Table != TableClassify && !isInheriting(key) {
			continue
		}
		port, fromPort := key.Match.MatchedInPort()
		zone, forZone := key.Match.Matched(regOwnZone)
		switch {
		case isInheriting(key) && forZone:
			p.InheritedZones[uint16(zone)] = loaded(loadsZone, actions)
		case isOurs(key):
			p.Installed = true
			if fromPort && key.Priority >= priorityClosed {
				p.Managed[port] = true
			}
		case fromPort && filtersEgress(actions):
			p.PredecessorZones[port] = loaded(loadsVLAN, actions)
		}
	}
	return p
}

func filtersEgress(actions flow.Actions) bool {
	target := intoFirewall.FindStringSubmatch(string(actions))
	return target != nil && target[2] != strconv.Itoa(TableHandOver)
}

// Sources returns the addresses that each filtered port may send from, according to the flows
// of ovsfw or of Neutron's driver. A port whose flows name no address has an empty list.
func Sources(dump []flow.Flow) map[uint16][]policy.Address {
	sources, portOf := map[uint16][]policy.Address{}, map[uint32]uint16{}
	for _, f := range dump {
		if port, ok := f.Match.MatchedInPort(); ok && f.Table == TableClassify && filtersEgress(f.Actions) {
			sources[port], portOf[uint32(loaded(loadsPort, f.Actions))] = nil, port
		}
	}
	for _, f := range dump {
		prefix, isIP := f.Match.MatchedFrom()
		if f.Table != TableSource || !isIP || f.Match.MatchesProtocol() {
			continue
		}
		port, known := f.Match.MatchedInPort()
		if register, ok := f.Match.Matched(regPort); ok && !known {
			port, known = portOf[register]
		}
		mac, hasMAC := f.Match.MatchedFromMAC()
		if _, filtered := sources[port]; known && filtered && (hasMAC || prefix.Bits() > 0) {
			sources[port] = append(sources[port], policy.Address{Prefix: prefix, MAC: mac})
		}
	}
	return sources
}

// Receivers returns a MAC at which Neutron-style flows deliver to each port.
func Receivers(dump []flow.Flow) map[uint16]policy.MAC {
	macs := map[uint16]policy.MAC{}
	for _, f := range dump {
		if mac, ok := f.Match.MatchedToMAC(); ok && isPredecessors(f.Key, f.Actions) {
			macs[loaded(loadsPort, f.Actions)] = mac
		}
	}
	return macs
}
