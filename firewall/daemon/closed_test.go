package daemon

import (
	"context"
	"log/slog"
	"sync"
	"testing"
	"time"

	"github.com/ovsfw/ovsfw/firewall"
	"github.com/ovsfw/ovsfw/firewall/bridge/ovsdb"
	"github.com/ovsfw/ovsfw/firewall/flow"
	"github.com/ovsfw/ovsfw/firewall/pipeline"
	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/firewall/state"
	"github.com/ovsfw/ovsfw/fixtures/policytest"
	"github.com/ovsfw/ovsfw/fixtures/want"
)

func TestAPolicyThatLeavesOutARunningVMWaitsUntilThatIsUnplugged(t *testing.T) {
	running(t, func(h *host) {
		short := policytest.TwoVMs(54)
		short.Ports = short.Ports[:1]
		want.Fails(t, h.enforce(short), `leaves out port "b"`)
		h.pass(time.Minute)
		h.expect(policytest.TwoVMs(53), `"port_security_enabled: false", or write "unknown_ports: open"`)
		h.Unplug("b")
		h.pass(time.Second)
		h.expect(short, "")
		want.Equal(t, "warnings", h.logged(`if its VM is plugged again, it is open" port=b`), 1)
	})
}

func TestAChangeThatIsInIsNeverCalledRefused(t *testing.T) {
	running(t, func(h *host) {
		p := policytest.TwoVMs(54)
		p.PassFloods = false
		h.Plug("c", 3)
		p.Ports = append(p.Ports, policytest.VM("c", 3))
		p.Ports[2].SecurityGroups = []string{"a"}
		h.Before("Commit", func() { h.Fail("SetNoFlood", errBroken) })
		want.Fails(t, h.enforce(p), "the new flows are in, but")
		h.Heal()
		h.pass(heartbeat)
		h.expect(p, "")
		want.Equal(t, "refusals in the log", h.logged("refused"), 0)
	})
}

func TestThePacketLogAndRejectGetTheirConnectionsBack(t *testing.T) {
	running(t, func(h *host) {
		for _, id := range []uint16{pipeline.LogID, pipeline.RejectID} {
			h.DropListener(id)
			h.pass(heartbeat)
			want.Equal(t, "someone listens again", h.HasListener(id), true)
			h.expect(policytest.TwoVMs(53), "")
		}
	})
}

// standBy stops the daemon, and starts a standby that lasts until the test calls stop.
func (h *host) standBy() (stop func()) {
	h.stop()
	ctx, cancel := context.WithCancel(h.t.Context())
	var running sync.WaitGroup
	running.Go(func() {
		firewall.RunStandby(ctx, firewall.StandbyConfig{
			Place: h.config.Place, Log: slog.New(slog.DiscardHandler), AgentGrace: firewall.AgentGrace, Connect: h.Connect, DaemonRuns: func() bool { return false },
		})
	})
	return func() { cancel(); running.Wait() }
}

func TestTheStandbyMendsWhatADaemonWould(t *testing.T) {
	running(t, func(h *host) {
		defer h.standBy()()
		for name, damage := range map[string]func(){
			"deleted flows": func() { h.DeleteFlows(func(f flow.Flow) bool { return f.Table == 82 }) },
			"a restart":     h.Restart,
			"a new number":  func() { h.Unplug("a"); h.Plug("a", 7) },
		} {
			h.pass(time.Second)
			damage()
			h.pass(3 * time.Second)
			want.Equal(t, "enforced after "+name, h.enforces(policytest.TwoVMs(53)), true)
		}
	})
}

func TestWithoutADaemonARuleEndsAndALeaseDoesNot(t *testing.T) {
	running(t, func(h *host) {
		const day = 24 * time.Hour
		p := policytest.TwoVMs(53, 54)
		p.SecurityGroups[0].Rules[1].Expires = time.Now().Add(day)
		p.Ports[0].Learn.DHCP = true
		want.NoError(t, h.enforce(p))
		h.stop()
		stored := want.Got(h.config.Place.Store().Load())(t)
		stored.Policy.Learned = []policy.Learned{{MAC: p.Ports[0].MAC, Address: policytest.Outsiders[0], By: "dhcp", Until: time.Now().Add(time.Hour)}}
		want.NoError(t, h.config.Place.Store().Keep(stored))

		defer h.standBy()()
		timeouts := func() (seconds uint16) {
			for _, f := range h.State().Flows {
				seconds = max(seconds, f.Timeout)
			}
			return seconds
		}
		h.pass(time.Hour)
		want.Equal(t, "the time-out of what ends in 23 hours", timeouts(), 0)
		h.pass(6 * time.Hour)
		want.Equal(t, "that has a time-out 17 hours before its end", timeouts() > 17*3600, true)
		h.pass(17*time.Hour + time.Second)
		stored = want.Got(h.config.Place.Store().Load())(t)
		want.Equal(t, "rules, leases and time-outs", []int{len(stored.Policy.SecurityGroups[0].Rules), len(stored.Policy.Learned), int(timeouts())}, []int{1, 1, 0})
	})
}

func TestAWatchersAgentIsKeptOffTheBridgeWhileTheDaemonIsDown(t *testing.T) {
	bubble(t, func(h *host) {
		h.EditDatabase(func(view *ovsdb.View) { view.HasController = true })
		h.start()
		neutrons := record(policytest.TwoVMs(53))
		neutrons.Source = state.Neutron
		want.NoError(h.t, h.daemon.enforceRecord(h.t.Context(), neutrons))
		stop := h.standBy()
		h.pass(firewall.AgentGrace - time.Second)
		want.Equal(h.t, "parked during a restart", h.State().View.ControllerParked, false)
		h.pass(2 * time.Second)
		want.Equal(h.t, "parked after that", h.State().View.ControllerParked, true)
		stop()
		h.start()
		h.pass(time.Second)
		want.Equal(h.t, "parked once the daemon is back", h.State().View.ControllerParked, false)
	})
}
