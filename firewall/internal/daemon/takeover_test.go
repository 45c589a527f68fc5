package daemon

import (
	"testing"
	"time"

	"github.com/ovsfw/ovsfw/firewall/internal/fakeswitch"
	"github.com/ovsfw/ovsfw/firewall/internal/flow"
	"github.com/ovsfw/ovsfw/firewall/internal/pipeline"
	"github.com/ovsfw/ovsfw/firewall/internal/state"
	"github.com/ovsfw/ovsfw/internal/policytest"
	"github.com/ovsfw/ovsfw/internal/want"
)

const stockFlows = `cookie=0x7,table=0,priority=0,actions=resubmit(,60)
cookie=0x7,table=23,priority=0,actions=drop
cookie=0x8,table=60,priority=100,in_port=1,actions=set_field:0x1->reg5,set_field:0x5->reg6,resubmit(,71)
cookie=0x8,table=71,priority=0,actions=drop`

func TestATakeoverThatWasUndoneIsNotTriedAgainUntilTheFlowsChange(t *testing.T) {
	for _, fromStoredPolicy := range []bool{false, true} {
		bubble(t, func(h *host) {
			p := policytest.TwoVMs(53)
			if fromStoredPolicy {
				want.NoError(h.t, h.config.Place.Store().Keep(record(p)))
			}
			h.AddFlows(stockFlows)
			h.Edit(func(s *fakeswitch.State) { s.CutsOff = func(f flow.Flow) bool { return pipeline.IsHelperTable(f.Table) } })
			before := h.State()
			h.start()
			want.Fails(h.t, h.enforce(p), "no longer reached")
			h.pass(10 * time.Minute)
			h.expectProblem("was not taken over")
			after := h.State()
			want.Equal(h.t, "flows", after.Flows, before.Flows)
			want.Equal(h.t, "flags", after.Ports, before.Ports)
			want.Equal(h.t, "bundles", after.Confirmed, 2)

			h.Edit(func(s *fakeswitch.State) { s.CutsOff = nil })
			h.AddFlows("cookie=0x7,table=60,priority=1,actions=NORMAL")
			h.pass(10 * time.Second)
			h.expect(p, "")
		})
	}
}

func TestATakeoverThatCannotBeProvedIsUndone(t *testing.T) {
	bubble(t, func(h *host) {
		h.AddFlows(stockFlows)
		before := h.State().Flows
		h.Before("Commit", func() { h.Fail("Reach", errBroken) })
		h.start()
		h.daemon.Offer(record(policytest.TwoVMs(53)))
		h.pass(time.Minute)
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
		want.Fails(h.t, h.daemon.Enforce(h.t.Context(), partial), `port "a" would be closed: its policy is not known`)
		want.Equal(h.t, "bundles", h.State().Confirmed, 0)
	})
}
