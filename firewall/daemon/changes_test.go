package daemon

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"testing"
	"time"

	"github.com/ovsfw/ovsfw/firewall"
	"github.com/ovsfw/ovsfw/firewall/bridge/openflow"
	"github.com/ovsfw/ovsfw/firewall/overlay"
	"github.com/ovsfw/ovsfw/firewall/pipeline"
	"github.com/ovsfw/ovsfw/firewall/plan"
	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/firewall/state"
	"github.com/ovsfw/ovsfw/fixtures/fakeswitch"
	"github.com/ovsfw/ovsfw/fixtures/frametest"
	"github.com/ovsfw/ovsfw/fixtures/policytest"
	"github.com/ovsfw/ovsfw/fixtures/want"
)

func (h *host) order(order overlay.Order) error {
	_, err := h.daemon.Carry(h.t.Context(), order)
	return err
}

// learning is TwoVMs(53) in which a learns, and has these addresses.
func learning(addresses ...netip.Addr) *policy.Policy {
	p := policytest.TwoVMs(53)
	p.Ports[0].Learn, p.Ports[0].LearnedIPs = policy.Learn{DHCP: true, IPv6: true}, addresses
	return p
}

var client = frametest.End{MAC: policytest.VM("a", 1).MAC, IP: netip.MustParseAddr("10.0.0.50")}

// hear gives the daemon a frame that came from a port on a VLAN.
func (h *host) hear(port uint16, vlan uint32, frame []byte) {
	h.Deliver(pipeline.LearnID, openflow.PacketIn{InPort: port, Registers: [16]uint32{6: vlan}, Frame: frame})
}

// lease has a ask for an hour's lease, and the answer come from a port on a VLAN.
func (h *host) lease(port uint16, vlan uint32) {
	h.hear(1, 5, frametest.Request(client.MAC, client.MAC, 1))
	h.hear(port, vlan, frametest.Ack(frametest.End{MAC: policy.MAC{2}, IP: netip.MustParseAddr("10.0.0.254")}, frametest.Everyone, client, 1, time.Hour))
	h.pass(time.Second)
}

func TestALeaseOutlivesEditsAndRestartsAndEndsInTime(t *testing.T) {
	running(t, func(h *host) {
		want.NoError(t, h.enforce(learning()))
		h.lease(1, 5)
		h.lease(9, 6)
		h.hear(2, 5, frametest.Claim(client.MAC, netip.MustParseAddr("fd00::1")))
		h.pass(time.Second)
		h.expect(learning(), "") // Not from itself, not from another VLAN, and not by a neighbour's claim.
		h.lease(9, 5)
		h.expect(learning(client.IP), "")
		for _, upset := range []func(){h.Restart, h.start, func() {}} {
			upset()
			h.pass(time.Second)
			want.NoError(t, h.enforce(learning()))
			h.pass(time.Second)
			h.expect(learning(client.IP), "")
		}
		want.Equal(t, "status", h.daemon.Status().Learned[0].Port, "a")
		h.pass(time.Until(h.daemon.Status().Learned[0].Until) - time.Millisecond)
		h.expect(learning(client.IP), "")
		h.pass(time.Millisecond)
		h.expect(learning(), "")
		want.Equal(t, "log lines", []int{h.logged("msg=learned"), h.logged("msg=forgot")}, []int{1, 1})
	})
}

func TestAnAddressThatTheSwitchHasNoRoomForIsTriedAgain(t *testing.T) {
	running(t, func(h *host) {
		want.NoError(t, h.enforce(learning()))
		h.LimitTable(pipeline.TableSource, 0)
		h.lease(9, 5)
		h.calls()
		h.pass(2 * heartbeat)
		h.expect(learning(), "is not enforced")
		want.Equal(t, "bundles tried", h.calls()["Commit"], 2)
		h.Heal()
		h.pass(heartbeat)
		h.expect(learning(client.IP), "")
	})
}

func TestMetersComeAndGoWithTheirFlowsAndOthersStay(t *testing.T) {
	running(t, func(h *host) {
		theirs := map[uint32]openflow.Meter{7: {Rate: 9, Burst: 10}, 50000: {Rate: 1000, Burst: 1000}}
		h.Edit(func(s *fakeswitch.State) { s.Meters[7], s.Meters[50000] = theirs[7], theirs[50000] })
		h.start()
		count := 0
		h.Before("Commit", func() { count = len(h.State().Meters) })
		want.NoError(t, h.enforce(learning()))
		want.Equal(t, "meters before the bundle", count, 2+9)
		want.NoError(t, h.enforce(policytest.TwoVMs(53)))
		want.Equal(t, "meters after it", h.State().Meters, theirs)

		want.NoError(t, h.enforce(learning()))
		h.Restart()
		h.pass(time.Second)
		want.Equal(t, "meters after a restart", len(h.State().Meters), 9)
		h.stop()
		want.Got(firewall.Remove(h.t.Context(), want.Got(h.Connect(h.t.Context(), func() {}))(t), h.config.Place))(t)
		want.Equal(t, "meters after remove", len(h.State().Meters), 0)
	})
}

func TestInAFleetOnlyTheSourceGrants(t *testing.T) {
	running(t, func(h *host) {
		offer := func(learned []policy.Learned) {
			r := record(learning())
			r.Source, r.Policy.Learned = state.Fleet, learned
			want.NoError(t, h.daemon.enforceRecord(h.t.Context(), r))
			want.Equal(t, "what was offered", h.daemon.Offered() == r, true)
		}
		offer(nil)
		<-h.daemon.ClaimsChanged()
		h.lease(9, 5)
		<-h.daemon.ClaimsChanged()
		h.expect(learning(), "")
		offer(h.daemon.Claims())
		h.pass(time.Second)
		h.expect(learning(client.IP), "")
		h.Unplug("a")
		<-h.daemon.ClaimsChanged()
		want.Equal(t, "claims and MACs", fmt.Sprint(h.daemon.Claims(), h.daemon.PluggedMACs()), "[] [fa:16:3e:00:00:02]")
	})
}

func TestImportedAddressesMeetTheSameChecks(t *testing.T) {
	running(t, func(h *host) {
		want.NoError(t, h.enforce(learning()))
		want.Fails(t, h.order(overlay.Order{Learned: []policy.Learned{
			{MAC: client.MAC, Address: netip.MustParseAddr("10.0.0.2"), By: "dhcp"}, {MAC: client.MAC, Address: client.IP, By: "dhcp"},
		}}), `10.0.0.2 was not learned: port "b" has it`)
		want.Equal(t, "enforced on return", h.enforces(learning(client.IP)), true)
	})
}

func TestRulesAndBlocksEndInTimeAndBlocksOutliveEdits(t *testing.T) {
	running(t, func(h *host) {
		brief, lasting := netip.MustParsePrefix("192.0.2.1/32"), policy.Block{Prefix: netip.MustParsePrefix("2001:db8::/32")}
		want.NoError(t, h.order(overlay.Order{Block: &policy.Block{Prefix: brief, Until: time.Now().Add(61 * time.Second)}}))
		want.NoError(t, h.order(overlay.Order{Block: &lasting}))
		h.start()
		p := policytest.TwoVMs(53, 54)
		p.SecurityGroups[0].Rules[1].Expires = time.Now().Add(61 * time.Second)
		want.NoError(t, h.enforce(p))
		h.pass(61*time.Second - 1)
		now := h.daemon.InForce().Policy
		want.Equal(t, "rules and blocks", []int{len(now.SecurityGroups[0].Rules), len(now.Blocks)}, []int{2, 2})
		h.pass(1)
		left := policytest.TwoVMs(53)
		lasting.Owner = policy.DefaultOwner
		left.Blocks = []policy.Block{lasting}
		h.expect(left, "")
		want.Equal(t, "blocks", h.daemon.InForce().Policy.Blocks, left.Blocks)
		want.Equal(t, "the policy's age", h.daemon.Status().PolicyAge, 61)
		h.Stop()
		want.Fails(t, h.order(overlay.Order{Unblock: lasting.Prefix}), "gone")
	})
}

func TestARollbackHoldsUntilTheSourceChanges(t *testing.T) {
	running(t, func(h *host) {
		at := func(port int) { t.Helper(); h.pass(time.Second); h.expect(policytest.TwoVMs(port), "") }
		back := overlay.Order{Rollback: new(0)}
		want.Fails(t, h.order(back), "no earlier policy")
		for _, port := range []int{54, 54, 55} {
			want.NoError(t, h.enforce(policytest.TwoVMs(port)))
		}
		want.NoError(t, h.order(back))
		at(54)
		want.NoError(t, h.order(back))
		h.start()
		want.NoError(t, h.enforce(policytest.TwoVMs(55)))
		at(53)
		want.Contains(t, fmt.Sprint(h.daemon.Status().Warnings), "rolled back")
		want.NoError(t, h.enforce(policytest.TwoVMs(56)))
		at(56)
		want.NoError(t, h.order(back)) // To the one that was in force, and not to the one that was given up.
		at(53)
		want.Fails(t, h.order(overlay.Order{Rollback: new(9)}), "no policy 9")
		want.NoError(t, h.order(overlay.Order{Rollback: new(4)}))
		at(56)
		want.Equal(t, "warnings at the source's own policy", h.daemon.Status().Warnings, []string{})

		for port := range 30 {
			want.NoError(t, h.enforce(policytest.TwoVMs(100+port)))
		}
		want.Equal(t, "policies kept", len(want.Got(h.config.Place.Store().History().List())(t)), state.HistoryLength)
	})
}

func TestADaemonThatStartsDuringATrialHonoursItsDeadline(t *testing.T) {
	for name, story := range map[string]struct {
		startAfter time.Duration
		confirm    bool
		offer, end int
	}{
		"in time": {0, false, 54, 53}, "too late": {time.Hour, false, 54, 53}, "confirmed": {0, true, 54, 54},
		"an edit is on trial too": {0, false, 55, 53}, "an edit is confirmed": {0, true, 55, 55},
	} {
		t.Log(name)
		running(t, func(h *host) {
			h.stop()
			for _, port := range []int{60, 54} { // What was never confirmed is nothing to go back to.
				bridge := want.Got(h.Connect(h.t.Context(), func() {}))(t)
				want.NoError(t, bridge.MonitorFlows(h.t.Context(), pipeline.IsTimedEvent))
				_, _, err := firewall.Apply(h.t.Context(), bridge, h.config.Place, record(policytest.TwoVMs(port)), time.Minute)
				want.NoError(t, err)
			}
			h.pass(story.startAfter)
			h.start()
			want.NoError(t, h.enforce(policytest.TwoVMs(story.offer)))
			want.Equal(t, "the offer is enforced at first", h.enforces(policytest.TwoVMs(story.offer)), story.startAfter == 0)
			if story.confirm {
				want.NoError(t, h.order(overlay.Order{Confirm: true}))
			}
			h.pass(time.Minute)
			h.expect(policytest.TwoVMs(story.end), "")
			want.Fails(t, h.order(overlay.Order{Confirm: true}), map[bool]string{true: "gone back already", false: "no policy awaits"}[story.end == 53])
		})
	}
}

func TestReloadIsAnsweredByWhatTheSourceFindsAfterIt(t *testing.T) {
	bubble(t, func(h *host) {
		requests := make(chan os.Signal, 1)
		h.config.Choices.Source, h.config.Reload = state.File, requests
		h.start()
		reload := func(source func()) error {
			go func() {
				time.Sleep(time.Second)
				h.daemon.Report(errors.New("from an earlier look"))
				<-requests
				source()
			}()
			return h.daemon.Reload(h.t.Context())
		}
		refused := func(err error, words string) {
			t.Helper()
			want.Fails(t, err, words)
			want.Equal(t, "it is a refusal", errors.As(err, new(*plan.PolicyError)), true)
		}
		want.NoError(t, reload(func() { h.daemon.offerRecord(record(policytest.TwoVMs(53))) }))
		want.Equal(t, "enforced on return", h.enforces(policytest.TwoVMs(53)), true)
		refused(reload(func() { h.daemon.Report(errBroken) }), "broken")
		h.LimitTable(tableRequests, 3)
		refused(reload(func() { h.daemon.offerRecord(record(policytest.TwoVMs(53, 54))) }), "TABLE_FULL")
		refused(reload(func() { h.daemon.Report(nil) }), "TABLE_FULL")
		want.Fails(t, reload(func() {}), "has not answered")
	})
}
