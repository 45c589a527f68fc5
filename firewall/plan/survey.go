package plan

import (
	"maps"
	"slices"

	"github.com/ovsfw/ovsfw/firewall/flow"
	"github.com/ovsfw/ovsfw/firewall/pipeline"
)

// The agent's tables that matter here.
const (
	TableCanary    = 23 // Its one flow carries the agent's cookie.
	tableRateLimit = 58 // This and the next come just before table 60.
)

// Survey is what a bridge's flows say. It is read-only.
type Survey struct {
	// Held is all that a commit may replace or delete: our flows, strays in our tables, and the
	// predecessor's flows.
	Held flow.Set
	// Replaced is Held as the switch has it, but only while the predecessor is in charge, or ready to be.
	Replaced []flow.Flow
	// Timed has the held flows that the switch will delete by itself.
	Timed map[flow.Key]bool
	// Foreign are other owners' flows, which a commit leaves alone.
	Foreign []flow.Flow
	// Ports is what the held flows do with the bridge's ports.
	Holdings

	// Agent is set if Neutron's agent has its flows on the bridge, under AgentCookie.
	Agent       bool
	AgentCookie uint64
	// Forwards is set if anyone has a flow in table 0.
	Forwards bool
	// CatchAll is another owner's highest flow that matches everything in table 0, or nil.
	CatchAll *flow.Flow

	// entered has the tables to which foreign flows lead.
	entered [256]bool
}

// NewSurvey sorts out a dump of a bridge's flows.
func NewSurvey(dump []flow.Flow) *Survey {
	s := &Survey{}
	predecessor := predecessorCookies(dump)
	held := make([]flow.Flow, 0, len(dump))
	var ourCookie uint64
	for _, f := range dump {
		s.Forwards = s.Forwards || f.Table == pipeline.TableEntry
		switch {
		case pipeline.IsTimed(f):
		case pipeline.OwnsSharedFlow(f.Key):
			held = append(held, f)
			ourCookie = f.Cookie
		case pipeline.OwnsTable(f.Table), entersPredecessor(f), servesPredecessor(f, predecessor):
			held = append(held, f)
		default:
			s.addForeign(f)
		}
	}
	s.Held = flow.NewSet(held, ourCookie)
	s.Held.Planted = map[flow.Key]uint64{}
	s.Timed = map[flow.Key]bool{}
	for _, f := range held {
		if f.Expires {
			s.Timed[f.Key] = true
		}
		if pipeline.OwnsTable(f.Table) && f.Cookie != ourCookie {
			s.Held.Planted[f.Key] = f.Cookie
		}
	}
	s.Holdings = portsOf(s.Held)
	if len(predecessor) > 0 && s.Charge != Shared {
		s.Replaced = held
	}
	return s
}

func (s *Survey) addForeign(f flow.Flow) {
	s.Foreign = append(s.Foreign, f)
	for _, table := range f.Actions.Targets(f.Table) {
		s.entered[table] = true
	}
	switch {
	case f.Match != flow.Any:
	case f.Table == TableCanary:
		s.Agent = true
		s.AgentCookie = f.Cookie
	case f.Table == pipeline.TableEntry && (s.CatchAll == nil || f.Priority > s.CatchAll.Priority):
		s.CatchAll = &f
	}
}

// After returns what a survey would find once a bundle has left these flows.
func (s *Survey) After(flows flow.Set, bundle flow.Bundle, hasEntry bool) *Survey {
	next := *s
	next.Held = flows
	next.Forwards = s.Forwards || hasEntry
	next.Replaced = nil
	next.Timed = maps.Clone(s.Timed)
	for _, key := range bundle.Delete {
		delete(next.Timed, key)
	}
	for _, f := range bundle.Add {
		if f.Timeout > 0 {
			next.Timed[f.Key] = true
		} else {
			delete(next.Timed, f.Key)
		}
	}
	tellsOfPorts := func(key flow.Key) bool {
		return key.Table == pipeline.TableClassify || key.Table == pipeline.TableEgress
	}
	if slices.ContainsFunc(bundle.Delete, tellsOfPorts) || slices.ContainsFunc(bundle.Add, func(f flow.Flow) bool { return tellsOfPorts(f.Key) }) {
		next.Holdings = portsOf(flows)
	}
	return &next
}

// Concerns reports whether a change in the table calls for a new survey.
func (s *Survey) Concerns(table uint8) bool {
	return pipeline.OwnsTable(table) || pipeline.SharesTable(table) || table == TableCanary || s.entered[table]
}

// EntryPriority is where our way into the pipeline goes in table 0: just above the flow that
// takes everything, so that other owners' narrower flows still work. It is 0 if that flow leads
// to the pipeline already.
func (s *Survey) EntryPriority() uint16 {
	if s.CatchAll == nil {
		return 1
	}
	leadsToPipeline := func(table uint8) bool { return table >= tableRateLimit && table <= pipeline.TableClassify }
	if slices.ContainsFunc(s.CatchAll.Actions.Targets(pipeline.TableEntry), leadsToPipeline) {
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
