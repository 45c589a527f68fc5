package firewall_test

// An enforcer remembers what the switch has. These tests are about when it must forget.

import (
	"testing"

	"github.com/ovsfw/ovsfw/firewall"
	"github.com/ovsfw/ovsfw/fixtures/fakeswitch"
	"github.com/ovsfw/ovsfw/fixtures/policytest"
	"github.com/ovsfw/ovsfw/fixtures/want"
)

func TestABundleThatCouldNotBeConfirmedIsSettledByTheNextTransaction(t *testing.T) {
	h := newHost(t)
	e, edit := firewall.NewEnforcer(h.connect(), h.place.Store()), firewall.Request{Record: record(policytest.TwoVMs(54))}
	want.NoError(t, e.Run(t.Context(), firewall.Request{Record: record(policytest.TwoVMs(53))}).Err)
	h.LoseReply(fakeswitch.Arrives)
	h.Fail("Flows", errBroken)
	want.Equal(t, "outcome", e.Run(t.Context(), edit).Outcome, firewall.Unknown)
	h.Heal()
	result := e.Run(t.Context(), edit)
	want.Equal(t, "flows to change", result.Change.Bundle.Len(), 0)
	want.Equal(t, "a sweep is due", result.SweepDue, true)
	want.Equal(t, "a stale cache", h.State().CacheIsStale, false)
}

func TestLimitsThatWereSetInPartAreSetAgain(t *testing.T) {
	h := newHost(t)
	e := firewall.NewEnforcer(h.connect(), h.place.Store())
	limit := func(limit uint32) error {
		limited := record(policytest.TwoVMs(53))
		limited.Policy.ConntrackLimit = limit
		return e.Run(t.Context(), firewall.Request{Record: limited}).LimitErr
	}
	want.NoError(t, limit(5))
	h.Fail("LimitZones", errBroken)
	want.Fails(t, limit(7), "broken")
	zone := h.zoneOf("a")
	h.Edit(func(s *fakeswitch.State) { s.Limits[zone] = 7 })
	h.Heal()
	want.NoError(t, limit(5))
	want.Equal(t, "a's limit", h.State().Limits[zone], 5)
}
