package daemon

// These tests run in a bubble of testing/synctest, whose clock moves only when all goroutines wait.

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ovsfw/ovsfw/ctmark"
	"github.com/ovsfw/ovsfw/firewall/bridge/ovsdb"
	"github.com/ovsfw/ovsfw/firewall/control"
	"github.com/ovsfw/ovsfw/firewall/flow"
	"github.com/ovsfw/ovsfw/firewall/plan"
	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/firewall/state"
	"github.com/ovsfw/ovsfw/fixtures/fakeswitch"
	"github.com/ovsfw/ovsfw/fixtures/policytest"
	"github.com/ovsfw/ovsfw/fixtures/want"
)

const tableRequests = 181

var errBroken = errors.New("broken")

// A host is a fake switch with the VMs a and b, and a daemon that can be stopped and started.
type host struct {
	t *testing.T
	*fakeswitch.Switch
	config Config
	daemon *Daemon
	stop   func()

	mu  sync.Mutex
	log strings.Builder
}

func (h *host) Write(line []byte) (int, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.log.Write(line)
}

func (h *host) logged(words string) int {
	h.mu.Lock()
	defer h.mu.Unlock()
	return strings.Count(h.log.String(), words)
}

// bubble runs a test with a host whose daemon has yet to start.
func bubble(t *testing.T, test func(*host)) {
	synctest.Test(t, func(t *testing.T) {
		h := &host{t: t, Switch: fakeswitch.New(), stop: func() {}}
		h.Plug("a", 1)
		h.Plug("b", 2)
		h.config = Config{
			Place: state.Place{Bridge: "br-int", StateDir: t.TempDir(), RunDir: t.TempDir()},
			Log:   slog.New(slog.NewTextHandler(h, nil)), Options: Options{Resync: time.Minute, Alive: func() {}},
			Connect: h.Connect, Listening: h.Listening,
			Serve: func(string, control.Daemon) (func(), error) { return func() {}, nil },
		}
		defer func() { h.stop() }()
		test(h)
	})
}

// running runs a test with a daemon that enforces TwoVMs(53).
func running(t *testing.T, test func(*host)) {
	bubble(t, func(h *host) {
		h.start()
		want.NoError(h.t, h.enforce(policytest.TwoVMs(53)))
		h.pass(10 * time.Second)
		test(h)
	})
}

// start stops the daemon that runs, and starts another.
func (h *host) start() {
	h.stop()
	ctx, cancel := context.WithCancel(h.t.Context())
	d := want.Got(New(ctx, h.config))(h.t)
	ended := make(chan error)
	go func() { ended <- d.Run(ctx) }()
	h.daemon, h.stop = d, sync.OnceFunc(func() {
		cancel()
		want.NoError(h.t, <-ended)
	})
}

// pass moves the clock, and waits until all that is due has been done.
func (h *host) pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func record(p *policy.Policy) *state.Record {
	return state.Record{Source: state.File, FirstZone: 100, LastZone: 199}.With(p)
}

func (h *host) enforce(p *policy.Policy) error {
	return h.daemon.enforceRecord(h.t.Context(), record(p))
}

// enforces reports whether the switch has the flows and flags of a compile that starts from nothing.
func (h *host) enforces(p *policy.Policy) bool {
	now := h.State()
	view := now.View
	slices.SortFunc(view.Interfaces, func(a, b ovsdb.Interface) int { return strings.Compare(a.Name, b.Name) })
	found := plan.NewSurvey(now.Dump())
	fresh := want.Got(plan.Bridge{View: &view, Survey: plan.NewSurvey(found.Foreign)}.Prepare(record(p)))(h.t)
	zones := fresh.Binding.Zones
	return flow.Diff(found.Held, fresh.Flows).Len()+len(fresh.WrongFlags(now.Ports))+len(zones.Claimed)+len(zones.Released) == 0
}

// expect wants a policy enforced and settled, and the daemon healthy or with one problem that has the words.
func (h *host) expect(p *policy.Policy, problem string) {
	h.t.Helper()
	status := h.daemon.Status()
	want.Equal(h.t, "enforced, with a stale cache, and said to be settled",
		[]bool{h.enforces(p), h.State().CacheIsStale, status.Daemon.Settled}, []bool{true, false, true})
	h.expectProblem(problem)
}

func (h *host) expectProblem(words string) {
	h.t.Helper()
	status := h.daemon.Status()
	if status.Healthy != (words == "") || !strings.Contains(fmt.Sprint(status.Problems), words) {
		h.t.Errorf("want the problem %q, and have %q", words, status.Problems)
	}
}

// calls returns how often the daemon has called a method of the switch since the last time.
func (h *host) calls() map[string]int {
	counts := map[string]int{}
	h.Edit(func(s *fakeswitch.State) {
		for _, method := range s.Calls {
			counts[method]++
		}
		s.Calls = nil
	})
	return counts
}

// markConnection adds a marked connection from b to a port of a.
func (h *host) markConnection(port uint16) {
	entry := ctmark.Entry{Zone: h.daemon.Status().Ports[0].Zone, Mark: 1, Tuple: ctmark.Tuple{
		Protocol: policy.UDP, Source: netip.MustParseAddr("10.0.0.2"), Destination: netip.MustParseAddr("10.0.0.1"), DestinationPort: port,
	}}
	h.Edit(func(s *fakeswitch.State) { s.Connections = append(s.Connections, entry) })
}
