package daemon

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/ovsfw/ovsfw/firewall"
	"github.com/ovsfw/ovsfw/firewall/bridge/openflow"
	"github.com/ovsfw/ovsfw/firewall/bridge/ovsdb"
	"github.com/ovsfw/ovsfw/firewall/flow"
	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/fixtures/fakeswitch"
	"github.com/ovsfw/ovsfw/fixtures/policytest"
	"github.com/ovsfw/ovsfw/fixtures/want"
)

// A history is a host to which random things happen.
type history struct {
	*host
	*rand.Rand
	// offers are numbered by a description. acknowledged is the last whose waiter was told of success.
	offers       []*policy.Policy
	acknowledged int
	// commits is how many the daemons that have ended reported.
	commits uint64
}

func (h *history) nextPolicy() *policy.Policy {
	p := policytest.Random(h.Rand, true)
	p.OpensUnknownPorts = true
	p.Ports, p.PassFloods = p.Ports[:1+h.IntN(len(p.Ports))], h.IntN(3) == 0
	p.SecurityGroups[0].Description = strconv.Itoa(len(h.offers))
	h.offers = append(h.offers, p)
	return p
}

func numberOf(p *policy.Policy) int {
	number, _ := strconv.Atoi(p.SecurityGroups[0].Description)
	return number
}

// enforceOne checks the answer against what really happened. The clock stands still from the answer to
// the check, so no fault falls between them.
func (h *history) enforceOne() {
	h.pass(3 * time.Second) // What was lost before has landed by now.
	p := h.nextPolicy()
	err := h.enforce(p)
	switch {
	case err == nil:
		h.acknowledged = numberOf(p)
		want.Equal(h.t, "a policy that was acknowledged is enforced", h.enforces(p), true)
	case firewall.IsRefusal(err):
		want.Equal(h.t, "a policy that was refused is in force", h.daemon.InForce() != nil && h.daemon.InForce().Policy == p, false)
	}
}

func (h *history) restartDaemon() {
	h.stop()
	h.commits += h.daemon.Status().Daemon.Commits
	h.start()
	if record := h.daemon.InForce(); h.acknowledged >= 0 && (record == nil || numberOf(record.Policy) < h.acknowledged) {
		h.t.Errorf("a restart went back behind policy %d, to %+v", h.acknowledged, record)
	}
}

func (h *history) events() map[string]func() {
	vm := func() (string, uint8) {
		n := 1 + h.IntN(policytest.Ports)
		return fmt.Sprint("vm", n), uint8(n)
	}
	methods := []string{"Flows", "Changes", "Reserve", "Record", "EmptyZones", "Ports", "SetNoFlood", "Settle", "SweepMarks", "LimitZones", "CatchUp"}
	return map[string]func(){
		"enforce":       h.enforceOne,
		"enforce again": h.enforceOne,
		"offer":         func() { h.daemon.offerRecord(record(h.nextPolicy())) },
		"plug":          func() { h.Plug(vm()) },
		"unplug": func() {
			name, _ := vm()
			h.Unplug(name)
		},
		"retag": func() {
			h.EditDatabase(func(view *ovsdb.View) { view.Interfaces[h.IntN(len(view.Interfaces))].Tag = uint16(5 + h.IntN(2)) })
		},
		"delete flows": func() {
			table := policytest.Pick[uint8](h.Rand, 0, 60, 71, 82, tableRequests)
			h.DeleteFlows(func(f flow.Flow) bool { return f.Table == table })
		},
		"plant a flow": func() { h.AddFlows(fmt.Sprintf("table=82,priority=%d,actions=NORMAL", 200+h.IntN(9))) },
		"clear a flag": func() {
			if _, n := vm(); h.State().Ports[uint16(n)].NoFlood {
				h.SetPort(uint16(n), openflow.PortState{})
			}
		},
		"restart the switch": h.Restart,
		"stop the switch":    h.Stop,
		"restart the daemon": h.restartDaemon,
		"lose a reply":       func() { h.LoseReply(fakeswitch.Loss(1 + h.IntN(3))) },
		"refuse":             func() { h.LimitTable(tableRequests, 5+h.IntN(20)) },
		"fail":               func() { h.Fail(policytest.Pick(h.Rand, methods...), errBroken) },
		"lag":                func() { h.Lag(time.Duration(1+h.IntN(20)) * time.Millisecond) },
		"heal":               h.Heal,
		"heal again":         h.Heal,
	}
}

func TestAnyHistoryEndsInTheFlowsOfAFreshCompile(t *testing.T) {
	for seed := range uint64(60) {
		bubble(t, func(host *host) {
			h := &history{host: host, Rand: rand.New(rand.NewPCG(seed, 12)), acknowledged: -1}
			var story []string
			defer func() {
				if h.t.Failed() {
					h.t.Logf("seed %d: %q", seed, story)
				}
			}()
			h.Unplug("a")
			h.Unplug("b")
			h.Plug("uplink", 200)
			h.Plug("vm1", 1)
			h.EditDatabase(func(view *ovsdb.View) { view.Userspace = seed%2 == 0 })
			h.start()
			h.enforceOne()
			events := h.events()
			for range 30 {
				name := policytest.Pick(h.Rand, slices.Sorted(maps.Keys(events))...)
				story = append(story, name)
				events[name]()
				time.Sleep(time.Duration(h.IntN(2)*h.IntN(100)) * time.Millisecond)
			}
			h.Heal()
			h.pass(h.config.Resync + heartbeat)

			last := h.daemon.Newest().Policy
			h.expect(last, "")
			want.Equal(h.t, "the stored policy", numberOf(want.Got(h.config.Place.Store().Load())(h.t).Policy), numberOf(last))
			want.Equal(h.t, "commits reported", h.commits+h.daemon.Status().Daemon.Commits, uint64(h.State().Confirmed))
		})
	}
}
