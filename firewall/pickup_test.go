package firewall_test

import (
	"errors"
	"net/netip"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ovsfw/ovsfw/ctmark"
	"github.com/ovsfw/ovsfw/firewall"
	"github.com/ovsfw/ovsfw/firewall/pipeline"
	"github.com/ovsfw/ovsfw/firewall/plan"
	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/fixtures/fakeswitch"
	"github.com/ovsfw/ovsfw/fixtures/policytest"
	"github.com/ovsfw/ovsfw/fixtures/want"
)

func TestAWindowOpensOnArrivalAndIsRenewedOnlyForASilentPort(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newHost(t)
		h.apply(policytest.TwoVMs(53))
		want.Equal(t, "windows", h.State().LiveLeases(), 2)

		time.Sleep(pipeline.Window)
		result := want.Got(h.try(policytest.TwoVMs(54)))(t)
		want.Equal(t, "windows after an edit", h.State().LiveLeases(), 0)

		h.Edit(func(s *fakeswitch.State) { s.Silent = map[uint16]bool{2: true} })
		want.NoError(t, firewall.RenewWindows(t.Context(), h.connect(), result.Change))
		want.Equal(t, "windows after a renewal", h.State().LiveLeases(), 1)

		want.Got(firewall.Remove(t.Context(), h.connect(), h.place))(t)
		want.Equal(t, "windows after a removal", h.State().LiveLeases(), 0)
	})
}

func stream(zone, sourcePort uint16) ctmark.Entry {
	return ctmark.Entry{Zone: zone, Tuple: ctmark.Tuple{
		Protocol: policy.TCP, Source: netip.MustParseAddr("10.0.0.2"), Destination: netip.MustParseAddr("10.0.0.1"), SourcePort: sourcePort, DestinationPort: 22,
	}}
}

func TestOnlyAPortThatComesBackLosesItsTCPEntries(t *testing.T) {
	h := newHost(t)
	h.apply(policytest.TwoVMs(53))
	a, b := h.zoneOf("a"), h.zoneOf("b")
	h.Edit(func(s *fakeswitch.State) { s.Connections = []ctmark.Entry{stream(a, 40000), stream(b, 40000)} })
	h.track(a, 53, 0)
	h.Unplug("a")
	h.apply(policytest.TwoVMs(53))
	want.Equal(t, "entries while it is away", len(h.State().Connections), 3)

	h.Plug("a", 1)
	h.at("ForgetTCP", func() { want.Equal(t, "two windows and two hints", h.State().LiveLeases(), 4) })
	h.apply(policytest.TwoVMs(53))
	left := h.State().Connections
	want.Equal(t, "entries, and a's stream among them", []any{len(left), slices.Contains(left, stream(a, 40000))}, []any{2, false})
}

func TestAnImportForgetsTCPEntriesOnlyIfOneHasTheWrongOpener(t *testing.T) {
	h := newHost(t)
	c := want.Got(h.try(policytest.TwoVMs(53)))(t).Change
	port := c.Binding.Layout.Filtered[0]
	imported, local := stream(port.Zone, 40000), stream(port.Zone, 40001)
	h.Edit(func(s *fakeswitch.State) { s.Connections = []ctmark.Entry{imported, local} })
	want.NoError(t, firewall.InsertConnections(t.Context(), h.connect(), c.View, port, []ctmark.Entry{imported}))
	want.Equal(t, "entries and leases", []int{len(h.State().Connections), h.State().LiveLeases()}, []int{2, 2 + 2})

	h.Edit(func(s *fakeswitch.State) { s.Connections[0].Tuple = imported.Reversed() })
	want.NoError(t, firewall.InsertConnections(t.Context(), h.connect(), c.View, port, []ctmark.Entry{imported}))
	want.Equal(t, "entries and leases", []int{len(h.State().Connections), h.State().LiveLeases()}, []int{0, 2 + 4})
}

func TestAMissingHelperRefusesAnEditAndNamesTheModule(t *testing.T) {
	h := newHost(t)
	h.apply(policytest.TwoVMs(53))
	h.Edit(func(s *fakeswitch.State) { s.MissingHelper = "tftp" })
	p := policytest.TwoVMs(69)
	p.SecurityGroups[0].Rules[0].Helper = "tftp"
	_, err := h.try(p)
	want.Fails(t, err, "nf_conntrack_tftp")
	want.Equal(t, "a verdict, and the old policy stands", []bool{errors.As(err, new(*plan.PolicyError)), h.enforces(policytest.TwoVMs(53))}, []bool{true, true})

	restored := record(p)
	result := firewall.NewEnforcer(h.connect(), h.place.Store()).Run(t.Context(), firewall.Request{Record: restored, InForce: restored, BestEffort: true})
	want.Equal(t, "with no better policy", result.Outcome, firewall.Committed)
	want.Fails(t, result.LimitErr, "nf_conntrack_tftp")
}

func TestACrowdedTableIsNotListedAfterAnEdit(t *testing.T) {
	h := newHost(t)
	h.Edit(func(s *fakeswitch.State) { s.Crowded = true })
	h.apply(policytest.TwoVMs(53))
	h.apply(policytest.TwoVMs(54))
	calls := h.State().Calls
	want.Equal(t, "listed", slices.Contains(calls, "SweepMarks") || slices.Contains(calls, "WalkConnections"), false)
}
