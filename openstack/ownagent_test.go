package openstack

import (
	"context"
	"encoding/json"
	"log/slog"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ovsfw/ovsfw/fixtures/want"
)

type tendedHost struct {
	*fakeCloud
	agent               object
	gate                Gate
	offBridge, isAiling atomic.Bool
	stop                context.CancelFunc
}

func tend(t *testing.T, f *fakeCloud, c *Cloud) *tendedHost {
	h := &tendedHost{fakeCloud: f, agent: object{"id": "a", "host": "hv1", "alive": true, "heartbeat_timestamp": "1", "description": "rack 7"}}
	f.resources["agents"] = []object{{"id": "0", "host": "hv0", "alive": false}, h.agent}
	f.fault = func(w http.ResponseWriter, r *http.Request) bool {
		var body struct{ Agent object }
		if r.Method != http.MethodPut || r.URL.Path != "/v2.0/agents/a" || json.NewDecoder(r.Body).Decode(&body) != nil {
			return false
		}
		h.agent["description"] = body.Agent["description"]
		return json.NewEncoder(w).Encode(body) == nil
	}
	tender := &agentTender{
		cloud: c, host: "hv1", log: slog.New(slog.DiscardHandler), atWork: &h.gate, onBridge: func() bool { return !h.offBridge.Load() },
		health: func() health { return health{"1.2", !h.isAiling.Load(), "the disk [/var] is full"} },
	}
	var ctx context.Context
	ctx, h.stop = context.WithCancel(t.Context())
	go tender.run(ctx)
	return h
}

// after lets time pass, and returns the agent's description, and whether the watcher may be on the bus.
func (h *tendedHost) after(pause time.Duration) (description any, open bool) {
	time.Sleep(pause)
	synctest.Wait()
	open, _ = h.gate.look()
	h.set(func() { description = h.agent["description"] })
	return description, open
}

func TestTheWatcherShowsItsHealthBesideTheOperatorsDescription(t *testing.T) {
	withoutNetwork(t, func(t *testing.T, f *fakeCloud, c *Cloud, _ *fakeSink) {
		h := tend(t, f, c)
		description, _ := h.after(0)
		want.Equal[any](t, "at first", description, "rack 7 [ovsfw 1.2: healthy]")
		h.isAiling.Store(true)
		description, _ = h.after(2 * time.Second)
		want.Equal[any](t, "with a problem", description, "rack 7 [ovsfw 1.2: unhealthy: the disk [/var) is full]")
		before := c.Requests()
		h.after(10 * time.Minute)
		want.Equal(t, "about one request a minute", c.Requests()-before < 15, true)
		h.stop()
		description, _ = h.after(time.Second)
		want.Equal[any](t, "after a stop", description, "rack 7")
	})
}

func TestTheWatcherIsOnTheBusOnlyWhileItsAgentIsAtWork(t *testing.T) {
	withoutNetwork(t, func(t *testing.T, f *fakeCloud, c *Cloud, _ *fakeSink) {
		h := tend(t, f, c)
		onBus, release := h.gate.whileOpen(t.Context())
		defer release()
		for _, step := range []struct {
			what   string
			change func()
			pause  time.Duration
			open   bool
		}{
			{"at first", func() {}, time.Second, true},
			{"the agent stops", func() { h.offBridge.Store(true) }, 2 * time.Second, false},
			{"it is back on the bridge, and stuck at the bus", func() { h.offBridge.Store(false) }, time.Minute, false},
			{"it reports", func() { h.agent["heartbeat_timestamp"] = "2" }, 7 * time.Second, true},
			{"it hangs unseen", func() { h.agent["alive"] = false }, 80 * time.Second, false},
			{"it is revived", func() { h.agent["alive"] = true }, 7 * time.Second, true},
		} {
			h.set(step.change)
			_, open := h.after(step.pause)
			want.Equal(t, step.what, open, step.open)
		}
		want.Equal(t, "the first time on the bus has ended", onBus.Err() != nil, true)
	})
}

func TestATagNeverPushesTheOperatorsWordsOut(t *testing.T) {
	tag := health{Version: "1.2", Problem: strings.Repeat("é", 120)}.tag()
	for _, length := range []int{0, 150, 240, 255} {
		own := strings.Repeat("x", length)
		tagged := retag(own, tag)
		want.Equal(t, "it fits", len([]rune(tagged)) <= maxDescription, true)
		want.Equal(t, "it has a tag", strings.Contains(tagged, "[ovsfw 1.2: unhealthy"), length <= 150)
		want.Equal(t, "without the tag", retag(tagged, ""), own)
	}
}
