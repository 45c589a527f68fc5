package firewall_test

import (
	"testing"

	"github.com/ovsfw/ovsfw/firewall"
	"github.com/ovsfw/ovsfw/firewall/flow"
	"github.com/ovsfw/ovsfw/fixtures/fakeswitch"
	"github.com/ovsfw/ovsfw/fixtures/policytest"
	"github.com/ovsfw/ovsfw/fixtures/want"
)

func besideALongList(port int) firewall.Request {
	return firewall.Request{Record: record(policytest.BesideALongList(port))}
}

func TestAComparisonBesideEditsFindsOnlyWhatOthersDid(t *testing.T) {
	unannounced := func(edit func(flows map[flow.Key]flow.Flow)) func(host) {
		return func(h host) { h.Edit(func(s *fakeswitch.State) { edit(s.Flows) }) }
	}
	for name, test := range map[string]struct {
		mishap  func(host)
		rereads bool
	}{
		"nothing": {func(host) {}, false},
		"a lost flow": {unannounced(func(flows map[flow.Key]flow.Flow) {
			for key := range flows {
				if key.Table == 71 {
					delete(flows, key)
					return
				}
			}
		}), true},
		"another owner's flow": {unannounced(func(flows map[flow.Key]flow.Flow) {
			key := flow.Key{Table: 0, Priority: 9, Match: flow.Any}
			flows[key] = flow.Flow{Key: key, Actions: flow.Normal}
		}), true},
		"a failure to read": {func(h host) { h.Fail("Flows", errBroken) }, true},
	} {
		h := newHost(t)
		e := firewall.NewEnforcer(h.connect(), h.place.Store())
		want.NoError(t, e.Run(t.Context(), besideALongList(53)).Err)
		test.mishap(h)
		edited := make(chan struct{})
		h.Before("Flows", func() { <-edited })
		compared := e.BeginComparison(t.Context())
		want.NoError(t, e.Run(t.Context(), besideALongList(54)).Err)
		close(edited)
		e.EndComparison(<-compared)
		want.Equal(t, name+": the flows must be read again", e.Behind(), test.rereads)
	}
}

func TestASmallBridgeIsComparedInTheTransaction(t *testing.T) {
	h := newHost(t)
	e := firewall.NewEnforcer(h.connect(), h.place.Store())
	want.NoError(t, e.Run(t.Context(), firewall.Request{Record: record(policytest.TwoVMs(53))}).Err)
	want.Equal(t, "no comparison runs", e.BeginComparison(t.Context()) == nil, true)
}

func TestALargeBundleIsFollowedByAComparisonUnlessOthersWroteToo(t *testing.T) {
	for _, othersWrite := range []bool{false, true} {
		h := newHost(t)
		e := firewall.NewEnforcer(h.connect(), h.place.Store())
		if othersWrite {
			h.Before("Settle", func() { h.AddFlows("table=71,priority=9,actions=drop") })
		}
		want.NoError(t, e.Run(t.Context(), besideALongList(53)).Err)
		want.Equal(t, "a comparison is wanted", e.WantsComparison(), true)
		compared := e.BeginComparison(t.Context())
		want.Equal(t, "the next change waits for a reading", e.Behind(), othersWrite)
		if !othersWrite {
			<-compared
		}
	}
}
