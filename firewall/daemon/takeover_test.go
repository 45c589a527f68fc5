package daemon

import (
	"testing"
	"time"

	"github.com/ovsfw/ovsfw/firewall/flow"
	"github.com/ovsfw/ovsfw/firewall/pipeline"
	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/firewall/state"
	"github.com/ovsfw/ovsfw/fixtures/fakeswitch"
	"github.com/ovsfw/ovsfw/fixtures/policytest"
	"github.com/ovsfw/ovsfw/fixtures/want"
)

const stockFlows = `cookie=0x7,table=0,priority=0,actions=resubmit(,60)
cookie=0x7,table=23,priority=0,actions=drop
cookie=0x8,table=60,priority=100,in_port=1,actions=set_field:0x1->reg5,set_field:0x5->reg6,resubmit(,71)
cookie=0x8,table=71,priority=0,actions=drop`

// cutOffByOurFlows returns the state of a bridge on which no packet would get anywhere after a takeover.
func (h *host) cutOffByOurFlows() fakeswitch.State {
	h.AddFlows(stockFlows)
	h.Edit(func(s *fakeswitch.State) {
		s.CutsOff = func(f flow.Flow) bool { return pipeline.IsHelperTable(f.Table) }
	})
	return h.State()
}

func TestATakeoverThatWasUndoneIsTriedEverMoreSeldom(t *testing.T) {
	for _, fromStoredPolicy := range []bool{false, true} {
		bubble(t, func(h *host) {
			p := policytest.TwoVMs(53)
			if fromStoredPolicy {
				want.NoError(h.t, h.config.Place.Store().Keep(record(p)))
			}
			before := h.cutOffByOurFlows()
			h.start()
			want.Fails(h.t, h.enforce(p), "no longer reached")
			for range 600 { // In driver mode the agent is at work meanwhile.
				h.AddFlows("cookie=0x7,table=23,priority=0,actions=drop")
				h.pass(time.Second)
			}
			h.expectProblem("was not taken over")
			after := h.State()
			want.Equal(h.t, "flows", after.Flows, before.Flows)
			want.Equal(h.t, "flags", after.Ports, before.Ports)
			want.Equal(h.t, "bundles, for tries after 0, 1, 3 and 7 minutes", after.Confirmed, 8)

			h.Edit(func(s *fakeswitch.State) { s.CutsOff = nil })
			h.pass(6 * time.Minute)
			h.expect(p, "")
		})
	}
}

func TestATakeoverIsCheckedAndUndoneWhateverBecomesOfTheReplies(t *testing.T) {
	for name, fault := range map[string]func(*host){
		"the takeover's is lost": func(h *host) { h.LoseReply(fakeswitch.Arrives) },
		"the undoing is lost": func(h *host) {
			h.Before("Commit", func() { h.Before("Commit", func() { h.LoseReply(fakeswitch.NeverArrives) }) })
		},
		"the flows cannot be read": func(h *host) {
			h.LoseReply(fakeswitch.Arrives)
			h.Before("Commit", func() { h.Fail("Flows", errBroken) })
		},
	} {
		bubble(t, func(h *host) {
			before := h.cutOffByOurFlows()
			fault(h)
			h.start()
			h.daemon.offerRecord(record(policytest.TwoVMs(53)))
			h.pass(10 * time.Second)
			h.Heal()
			h.pass(30 * time.Second)
			h.expectProblem("was not taken over")
			want.Equal(h.t, name+": flows", h.State().Flows, before.Flows)
			want.Equal(h.t, name+": flags", h.State().Ports, before.Ports)
		})
	}
}

func TestATakeoverThatCannotBeProvedIsUndone(t *testing.T) {
	bubble(t, func(h *host) {
		h.AddFlows(stockFlows)
		before := h.State().Flows
		h.Before("Commit", func() { h.Fail("Reach", errBroken) })
		h.start()
		h.daemon.offerRecord(record(policytest.TwoVMs(53)))
		h.pass(30 * time.Second)
		want.Equal(h.t, "flows", h.State().Flows, before)
		h.Heal()
		h.pass(time.Minute)
		h.expect(policytest.TwoVMs(53), "")
	})
}

func TestATakeoverClosesNoRunningPortThatTheSourceDoesNotKnow(t *testing.T) {
	bubble(t, func(h *host) {
		h.AddFlows(stockFlows)
		h.start()
		partial := record(policytest.TwoVMs(53))
		partial.Source, partial.Policy.Ports = state.Neutron, partial.Policy.Ports[1:]
		want.Fails(h.t, h.daemon.enforceRecord(h.t.Context(), partial), `port "a" would be closed: its policy is not known`)
		want.Equal(h.t, "bundles", h.State().Confirmed, 0)
	})
}

func TestATakeoverUnfiltersNoRunningPortThatAFileLeavesOut(t *testing.T) {
	bubble(t, func(h *host) {
		h.AddFlows(stockFlows)
		h.start()
		partial := policytest.TwoVMs(53)
		partial.Ports = partial.Ports[1:]
		want.Fails(h.t, h.enforce(partial), `port "a" would lose its filter`)
		want.Equal(h.t, "bundles", h.State().Confirmed, 0)

		meant := policytest.TwoVMs(53)
		meant.Ports[0] = policy.Port{Name: "a", Interface: "a", MAC: meant.Ports[0].MAC, Unfiltered: true}
		want.NoError(h.t, h.enforce(meant))
	})
}

// The operator has given up, and the agent has Neutron's driver again. Nobody would update that policy.
func TestTheAgentsRefusedPolicyTakesNothingOverLater(t *testing.T) {
	bubble(t, func(h *host) {
		before := h.cutOffByOurFlows()
		h.start()
		offered := record(policytest.TwoVMs(53))
		offered.Source = state.Driver
		want.Fails(h.t, h.daemon.enforceRecord(h.t.Context(), offered), "no longer reached")
		h.Edit(func(s *fakeswitch.State) { s.CutsOff = nil })
		h.pass(10 * time.Minute)
		want.Equal(h.t, "flows", h.State().Flows, before.Flows)
		h.expectProblem("was not taken over")
		want.NoError(h.t, h.daemon.enforceRecord(h.t.Context(), offered))
	})
}
