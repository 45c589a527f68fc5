package firewall_test

import (
	"fmt"
	"maps"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/ovsfw/ovsfw/firewall"
	"github.com/ovsfw/ovsfw/firewall/bridge/openflow"
	"github.com/ovsfw/ovsfw/firewall/bridge/ovsdb"
	"github.com/ovsfw/ovsfw/firewall/flow"
	"github.com/ovsfw/ovsfw/firewall/plan"
	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/firewall/state"
	"github.com/ovsfw/ovsfw/fixtures/fakeswitch"
	"github.com/ovsfw/ovsfw/fixtures/policytest"
	"github.com/ovsfw/ovsfw/fixtures/want"
)

func TestApplyEnforcesStoresSettlesAndSweeps(t *testing.T) {
	for _, userspace := range []bool{true, false} {
		h := newHost(t)
		h.EditDatabase(func(view *ovsdb.View) { view.Userspace = userspace })
		h.apply(policytest.TwoVMs(53))
		h.track(h.zoneOf("a"), 53, 1)
		h.track(h.zoneOf("a"), 54, 0x11)
		h.track(7, 55, 1)
		h.at("Commit", func() { want.Equal(t, "the policy on disk before its bundle", h.stored(), 54) })
		h.at("SweepMarks", func() { want.Equal(t, "a stale cache at the sweep", h.State().CacheIsStale, false) })

		next := policytest.TwoVMs(54, 55)
		result, cleared, err := firewall.Apply(t.Context(), h.connect(), h.place, record(next), 0)
		want.NoError(t, err)
		want.Equal(t, "the outcome", result.Outcome, firewall.Committed)
		want.Equal(t, "enforced", h.enforces(next), true)
		want.Equal(t, "marks cleared", cleared, 1)
		want.Equal(t, "marks", h.marks(), map[uint16]uint32{53: 1, 54: 0x10, 55: 1})
		want.Equal(t, "no-flood ports", h.noFlood(), []uint16{1, 2})
		_, err = os.Stat(h.place.StateDir + "/br-int.json")
		want.NoError(t, err)
	}
}

func TestARefusalLeavesEverythingAsItWas(t *testing.T) {
	invalid, sameMAC, tooLarge := policytest.TwoVMs(54), policytest.TwoVMs(54), policytest.TwoVMs(54, 55, 56)
	invalid.Ports[0].SecurityGroups = []string{"nope"}
	sameMAC.Ports[1].MAC = sameMAC.Ports[0].MAC
	tooLarge.OpensUnknownPorts = true
	tooLarge.PassFloods, tooLarge.Ports = true, tooLarge.Ports[:1]
	for words, p := range map[string]*policy.Policy{"unknown security group": invalid, "the same MAC": sameMAC, "TABLE_FULL": tooLarge} {
		h := newHost(t)
		h.apply(policytest.TwoVMs(53))
		h.track(h.zoneOf("b"), 9, 0)
		h.LimitTable(tableRequests, 4)
		result, err := h.try(p)
		want.Fails(t, err, words)
		want.Equal(t, words+": outcome and verdict", fmt.Sprint(result.Outcome, firewall.IsRefusal(err)), fmt.Sprint(firewall.Refused, true))
		want.Equal(t, words+": the old policy is enforced", h.enforces(policytest.TwoVMs(53)), true)
		want.Equal(t, words+": the policy on disk", h.stored(), 53)
		want.Equal(t, words+": no-flood ports", h.noFlood(), []uint16{1, 2})
		want.Equal(t, words+": connections", len(h.marks()), 1)
	}
}

func TestAFailureBeforeTheBundleSendsNone(t *testing.T) {
	for _, method := range []string{"CatchUp", "Flows", "Reserve", "EmptyZones", "Record", "Ports"} {
		h := newHost(t)
		h.Fail(method, errBroken)
		result, err := h.try(policytest.TwoVMs(53))
		want.Fails(t, err, "broken")
		want.Equal(t, method+": outcome and verdict", fmt.Sprint(result.Outcome, firewall.IsRefusal(err)), fmt.Sprint(firewall.Refused, false))
		want.Equal(t, method+": flows, and the policy on disk", fmt.Sprint(len(h.State().Flows), h.stored()), "0 0")
	}
}

func TestAFailureAfterTheBundleSaysThatItIsIn(t *testing.T) {
	for _, method := range []string{"Settle", "SweepMarks", "ForgetMACs", "LimitZones", "Changes"} {
		h := newHost(t)
		h.Fail(method, errBroken)
		result, err := h.try(policytest.TwoVMs(53))
		want.Fails(t, err, "the new flows are in, but")
		want.Equal(t, method+": outcome, and the policy on disk", fmt.Sprint(result.Outcome, h.stored()), fmt.Sprint(firewall.Committed, 53))
	}
}

func TestALostReplyIsNoSuccessButIsSettledAndSwept(t *testing.T) {
	for loss, arrives := range map[fakeswitch.Loss]bool{fakeswitch.Arrives: true, fakeswitch.NeverArrives: false} {
		h := newHost(t)
		h.apply(policytest.TwoVMs(53))
		h.track(h.zoneOf("a"), 54, 1)
		h.track(h.zoneOf("b"), 9, 0)
		next := policytest.TwoVMs(54)
		next.Ports, next.OpensUnknownPorts = next.Ports[:1], true
		h.LoseReply(loss)
		result, err := h.try(next)
		want.Fails(t, err, "did not confirm")
		want.Equal(t, "the outcome", result.Outcome, firewall.Unknown)
		want.Equal(t, "the policy that a restart would enforce", h.stored(), 54)
		if arrives {
			want.Equal(t, "a stale cache", h.State().CacheIsStale, false)
			want.Equal(t, "marks", h.marks(), map[uint16]uint32{54: 0})
		} else {
			want.Equal(t, "marks under the old flows", h.marks(), map[uint16]uint32{54: 1, 9: 0})
		}
	}
}

func TestAPolicyThatADeadWriterStagedOutlivesARefusal(t *testing.T) {
	h := newHost(t)
	h.apply(policytest.TwoVMs(53))
	h.LoseReply(fakeswitch.Arrives)
	_, err := h.try(policytest.TwoVMs(54))
	want.Fails(t, err, "did not confirm")
	h.LimitTable(tableRequests, 0)
	_, err = h.try(policytest.TwoVMs(55))
	want.Fails(t, err, "refused")
	want.Equal(t, "the policy on disk", h.stored(), 54)
}

func TestWithoutADiskARestartCannotUndoAChange(t *testing.T) {
	h := newHost(t)
	h.apply(policytest.TwoVMs(53))
	h.breakDisk()
	h.apply(policytest.TwoVMs(53))
	h.at("Commit", func() { want.Equal(t, "the policy that a restart would find at the bundle", h.stored(), 54) })
	h.apply(policytest.TwoVMs(54))
	want.Equal(t, "the policy on disk, written another way", h.stored(), 54)
}

func TestAZoneIsReservedThenEmptiedThenRecorded(t *testing.T) {
	probe := newHost(t)
	probe.apply(policytest.TwoVMs(53))
	first := probe.zoneOf("a") // The one that a port of that name tries first.

	h := newHost(t)
	h.track(first, 1, 0)
	h.at("EmptyZones", func() {
		want.Equal(t, "the record while it is emptied", h.State().View.ExternalIDs[plan.ZoneKey(first)], "reserved")
	})
	h.at("Commit", func() {
		want.Equal(t, "zone and connections at the bundle", fmt.Sprint(h.zoneOf("a"), h.marks()), fmt.Sprint(first, " map[]"))
	})
	h.apply(policytest.TwoVMs(53))

	rival := newHost(t)
	rival.Lag(1) // So only catching up shows the other bridge.
	rival.Before("Reserve", func() {
		rival.EditDatabase(func(view *ovsdb.View) {
			view.Neighbours["br-two"] = map[string]string{plan.ZoneKey(first): "theirs"}
		})
		rival.track(first, 1, 0)
	})
	rival.apply(policytest.TwoVMs(53))
	if zone := rival.zoneOf("a"); zone == first || zone == 0 || len(rival.marks()) != 1 {
		t.Errorf("beside a bridge that took zone %d, the port has %d, and the connections are %v", first, zone, rival.marks())
	}
}

func TestAZoneIsReleasedAfterTheBundleHasSettled(t *testing.T) {
	h := newHost(t)
	limited := policytest.TwoVMs(53)
	limited.ConntrackLimit = 5
	h.apply(limited)
	a, b := h.zoneOf("a"), h.zoneOf("b")
	want.Equal(t, "limits", h.State().Limits, map[uint16]uint32{a: 5, b: 5})
	h.track(a, 53, 0)
	h.track(b, 9, 0)
	limited.Ports, limited.OpensUnknownPorts = limited.Ports[:1], true
	limited.Ports[0].Name = "renamed"
	h.at("EmptyZones", func() {
		want.Equal(t, "enforced and settled by then", h.enforces(limited) && !h.State().CacheIsStale, true)
		want.Equal(t, "its record by then", h.zoneOf("b"), b)
	})
	h.apply(limited)
	want.Equal(t, "connections", h.marks(), map[uint16]uint32{53: 0})
	want.Equal(t, "records", slices.Collect(maps.Keys(plan.RecordedZones(h.State().View.ExternalIDs))), []uint16{h.zoneOf("renamed")})
	want.Equal(t, "limits", h.State().Limits, map[uint16]uint32{a: 5})
}

func TestFloodsAreNeverLostToAFlag(t *testing.T) {
	h, passing := newHost(t), policytest.TwoVMs(53)
	passing.PassFloods = true
	h.at("Commit", func() { want.Equal(t, "on a bridge that forwards nothing yet", h.noFlood(), []uint16{1, 2}) })
	h.apply(policytest.TwoVMs(53))
	h.at("Commit", func() { want.Equal(t, "while the pipeline stops copying floods", h.noFlood(), nil) })
	h.apply(passing)
	h.at("Commit", func() { want.Equal(t, "until the pipeline copies floods", h.noFlood(), nil) })
	h.at("Settle", func() { want.Equal(t, "when the cache is settled", h.noFlood(), []uint16{1, 2}) })
	h.apply(policytest.TwoVMs(53))
}

func TestAPortThatLeavesMidwayStopsNothing(t *testing.T) {
	h := newHost(t)
	h.Before("SetNoFlood", func() { h.Unplug("b") })
	h.apply(policytest.TwoVMs(53))
	want.Equal(t, "no-flood ports", h.noFlood(), []uint16{1})
}

func TestAMACThatAPortLosesIsForgottenOnBothSidesOfTheBundle(t *testing.T) {
	h, paired, virtual := newHost(t), policytest.TwoVMs(53), policy.MAC{0, 0, 0x5e, 0, 1, 1}
	paired.Ports[0].AddressPairs = []policy.Address{{Prefix: netip.MustParsePrefix("10.0.0.250/32"), MAC: virtual}}
	teach := func() { h.Edit(func(s *fakeswitch.State) { s.MACs[virtual] = 1 }) }
	teach()
	h.apply(paired)
	want.Equal(t, "MACs while it is the port's", len(h.State().MACs), 1)
	isForgotten := func(when string) {
		want.Equal(t, "MACs "+when, len(h.State().MACs), 0)
		teach()
	}
	h.at("Settle", teach) // As when the switch counts the packets of a cached flow.
	h.at("Commit", func() {
		isForgotten("at the bundle")
		h.at("Settle", func() { isForgotten("after it") })
	})
	h.apply(policytest.TwoVMs(53))
	want.Equal(t, "MACs and a stale cache after the sweep", fmt.Sprint(h.State().MACs, h.State().CacheIsStale), "map[] false")
}

func TestALimitThatCannotBeSetStopsNothingElse(t *testing.T) {
	h := newHost(t)
	h.Fail("LimitZones", errBroken)
	e, limited := firewall.NewEnforcer(h.connect(), h.place.Store()), record(policytest.TwoVMs(53))
	limited.Policy.ConntrackLimit = 5
	result := e.Run(t.Context(), firewall.Request{Record: limited})
	want.NoError(t, result.Err)
	want.Fails(t, result.LimitErr, "conntrack_limit")
	want.Equal(t, "a stale cache", h.State().CacheIsStale, false)
	h.Heal()
	want.NoError(t, e.Run(t.Context(), firewall.Request{Record: limited, InForce: limited}).LimitErr)
	want.Equal(t, "limits at the next try", len(h.State().Limits), 2)
}

func states(result firewall.Result) string {
	var words []string
	for _, port := range result.Change.Ports() {
		words = append(words, port.Name+" "+port.State)
	}
	return strings.Join(words, ", ")
}

func TestAPortThatTheSwitchHasNoRoomForIsClosedAlone(t *testing.T) {
	h, heavy := newHost(t), record(policytest.TwoVMs(53))
	heavy.Policy.SecurityGroups[0].Rules[0] = policytest.OddPorts(10)
	h.LimitTable(tableRequests, 100)
	e := firewall.NewEnforcer(h.connect(), h.place.Store())
	restore := firewall.Request{Record: heavy, InForce: heavy, BestEffort: true}
	result := e.Run(t.Context(), restore)
	want.NoError(t, result.Err)
	want.Equal(t, "ports", states(result), "a closed, b filtered")
	want.Contains(t, fmt.Sprint(result.Change.Problems()), `port "a": the switch has no room`)

	h.Heal()
	want.Equal(t, "ports at the next event", states(e.Run(t.Context(), restore)), "a closed, b filtered")
	e.Distrust()
	want.Equal(t, "ports at the next full comparison", states(e.Run(t.Context(), restore)), "a filtered, b filtered")
}

func TestARunningPortIsNeverClosedToMakeRoom(t *testing.T) {
	h := newHost(t)
	h.apply(policytest.TwoVMs(53))
	h.LimitTable(tableRequests, 3)
	result := firewall.NewEnforcer(h.connect(), h.place.Store()).Run(t.Context(), firewall.Request{Record: record(policytest.TwoVMs(53, 54)), BestEffort: true})
	want.Fails(t, result.Err, "refused")
	want.Equal(t, "the old policy is enforced", h.enforces(policytest.TwoVMs(53)), true)
}

func TestOnlyNewFaultsRefuseAnEdit(t *testing.T) {
	h := newHost(t)
	h.EditDatabase(func(view *ovsdb.View) { view.Interfaces[1].VLANMode = "dot1q-tunnel" })
	e, inForce := firewall.NewEnforcer(h.connect(), h.place.Store()), record(policytest.TwoVMs(53))
	want.Fails(t, e.Run(t.Context(), firewall.Request{Record: inForce}).Err, "dot1q-tunnel")
	result := e.Run(t.Context(), firewall.Request{Record: record(policytest.TwoVMs(54)), InForce: inForce})
	want.NoError(t, result.Err)
	want.Equal(t, "ports", states(result), "a filtered, b closed")
}

func TestFlowsAreReadAgainOnlyAfterOthersHaveWritten(t *testing.T) {
	h := newHost(t)
	e := firewall.NewEnforcer(h.connect(), h.place.Store())
	inForce := record(policytest.TwoVMs(53))
	want.NoError(t, e.Run(t.Context(), firewall.Request{Record: inForce}).Err)
	rereads := func() bool { return want.Got(e.Observe(t.Context()))(t).Reread }
	restore := func() firewall.Result { return e.Run(t.Context(), firewall.Request{Record: inForce, InForce: inForce}) }
	want.Equal(t, "after our own bundle", rereads(), false)
	want.Equal(t, "a sweep is due though nothing changed", restore().SweepDue, false)

	h.AddFlows("table=20,priority=1,actions=drop")
	want.Equal(t, "after a flow in a table that no packet reaches", rereads(), false)
	h.AddFlows("table=0,priority=9,arp,actions=resubmit(,20)")
	want.Equal(t, "after a flow in table 0", rereads(), true)
	h.AddFlows("table=20,priority=2,actions=NORMAL")
	want.Equal(t, "after a flow in a table that packets reach now", rereads(), true)

	h.Before("Commit", func() { h.AddFlows("table=181,priority=9,actions=NORMAL") })
	inForce = record(policytest.TwoVMs(54))
	restore()
	want.Equal(t, "behind after a flow beside our bundle", e.Behind(), true)
	want.Equal(t, "read again", rereads(), true)
	want.Equal(t, "strays deleted", len(restore().Change.Bundle.Delete), 1)

	h.SetPort(1, openflow.PortState{})
	want.Equal(t, "a port changed", want.Got(e.Observe(t.Context()))(t).PortsChanged, true)
	want.Equal(t, "a sweep is due after a flag alone", restore().SweepDue, true)
	want.Equal(t, "a stale cache", h.State().CacheIsStale, false)
}

func TestTheKernelsCacheIsLeftToTheSweep(t *testing.T) {
	h := newHost(t)
	h.EditDatabase(func(view *ovsdb.View) { view.Userspace = false })
	result := firewall.NewEnforcer(h.connect(), h.place.Store()).Run(t.Context(), firewall.Request{Record: record(policytest.TwoVMs(53))})
	want.Equal(t, "stale, and settling and sweeping due", []bool{h.State().CacheIsStale, result.SettleDue, result.SweepDue}, []bool{true, true, true})
}

func TestRemoveLeavesAPlainBridge(t *testing.T) {
	for _, wiped := range []bool{false, true} {
		h := newHost(t)
		h.AddFlows("table=90,priority=1,actions=drop")
		h.apply(policytest.TwoVMs(53))
		h.track(h.zoneOf("a"), 53, 0)
		left := []string{"table=0,priority=0,actions=NORMAL", "table=90,priority=1,actions=drop"}
		if wiped { // Neutron's agent deletes ours from the tables that it knows.
			h.DeleteFlows(func(f flow.Flow) bool { return f.Table < 90 })
			h.AddFlows("table=71,priority=1,actions=drop")
			left[0] = "table=71,priority=1,actions=drop"
		}
		want.Equal(t, "flows were deleted", want.Got(firewall.Remove(t.Context(), h.connect(), h.place))(t) > 0, true)
		now := h.State()
		var flows []string
		for _, f := range now.Flows {
			flows = append(flows, f.String())
		}
		want.Equal(t, "flows", slices.Sorted(slices.Values(flows)), left)
		want.Equal(t, "flags, records, connections, state and a stale cache",
			fmt.Sprint(h.noFlood(), now.View.ExternalIDs, h.marks(), h.stored(), now.CacheIsStale), "[] map[] map[] 0 false")
	}
}

func TestARefusedRemovalKeepsTheState(t *testing.T) {
	h := newHost(t)
	h.apply(policytest.TwoVMs(53))
	h.LimitTable(0, 1)
	_, err := firewall.Remove(t.Context(), h.connect(), h.place)
	want.Fails(t, err, "refused")
	want.Equal(t, "the policy on disk, and the flags", fmt.Sprint(h.stored(), h.noFlood()), "53 [1 2]")
}

func TestASecondWriterIsTurnedAway(t *testing.T) {
	h := newHost(t)
	for _, path := range []string{h.place.StateLock(), h.place.RunLock()} {
		unlock := want.Got(state.Lock(t.Context(), path, state.Daemon))(t)
		_, err := h.try(policytest.TwoVMs(53))
		want.Fails(t, err, "locked by fwctl daemon")
		unlock()
	}
	h.apply(policytest.TwoVMs(53))
}

func TestATakeoverInheritsZonesUntilTheyHaveDrained(t *testing.T) {
	h := newHost(t)
	h.AddFlows(`cookie=0x9,table=0,priority=0,actions=resubmit(,60)
cookie=0x9,table=60,priority=100,in_port=1,actions=set_field:0x1->reg5,set_field:0x5->reg6,resubmit(,71)
cookie=0x9,table=60,priority=2,actions=resubmit(,94)
cookie=0x9,table=60,priority=1,actions=NORMAL
cookie=0x9,table=71,priority=0,actions=drop
cookie=0x9,table=94,priority=1,actions=NORMAL
cookie=0x8,table=91,priority=50,actions=drop`)
	h.track(5, 53, 0)
	conn, inForce := h.connect(), record(policytest.TwoVMs(53))
	e := firewall.NewEnforcer(conn, h.place.Store())
	result := e.Run(t.Context(), firewall.Request{Record: inForce})
	want.Equal(t, "other owners' flows that stay", len(plan.NewSurvey(h.State().Dump()).Foreign), 3)
	inherited := func() uint16 { return plan.NewSurvey(h.State().Dump()).InheritedZones[h.zoneOf("a")] }
	want.Equal(t, "the inherited zone", inherited(), 5)
	want.Equal(t, "drained while a connection lives", len(want.Got(firewall.DrainedZones(t.Context(), conn, result.Change))(t)), 0)

	h.Edit(func(s *fakeswitch.State) { s.Connections = nil })
	drained := want.Got(firewall.DrainedZones(t.Context(), conn, result.Change))(t)
	want.NoError(t, e.Run(t.Context(), firewall.Request{Record: inForce, InForce: inForce, Drained: drained}).Err)
	want.Equal(t, "the inherited zone once it has drained", inherited(), 0)
}
