package openstack

import (
	"errors"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/fixtures/ovstest"
	"github.com/ovsfw/ovsfw/fixtures/want"
)

type fakeSink struct {
	mu       sync.Mutex
	ids      []string
	offers   []*policy.Policy
	failures []time.Time
	failure  error
	changed  chan struct{}
}

func (s *fakeSink) Offer(p *policy.Policy) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.offers = append(s.offers, p)
	s.failure = nil
}

func (s *fakeSink) Report(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.failure = err
	if err != nil {
		s.failures = append(s.failures, time.Now())
	}
}

func (s *fakeSink) PortIDs() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.ids
}

func (s *fakeSink) PortsChanged() <-chan struct{} { return s.changed }

func (s *fakeSink) plug(ids ...string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.ids = ids
	signal(s.changed)
}

// after lets time pass, and returns a copy of what the sink has been given.
func (s *fakeSink) after(pause time.Duration) *fakeSink {
	time.Sleep(pause)
	synctest.Wait()
	s.mu.Lock()
	defer s.mu.Unlock()
	return &fakeSink{offers: slices.Clone(s.offers), failures: slices.Clone(s.failures), failure: s.failure}
}

// withoutNetwork runs a test on the clock of synctest, with a cloud that answers in process.
func withoutNetwork(t *testing.T, test func(*testing.T, *fakeCloud, *Cloud, *fakeSink)) {
	f, c := newCloud(t)
	f.resources["ports"] = f.resources["ports"][:3]
	c.transport = roundTripFunc(func(r *http.Request) (*http.Response, error) {
		recorder := httptest.NewRecorder()
		f.ServeHTTP(recorder, r)
		response := recorder.Result()
		response.Request = r
		return response, nil
	})
	synctest.Test(t, func(t *testing.T) { test(t, f, c, &fakeSink{changed: make(chan struct{}, 1)}) })
}

func (f *fakeCloud) failWith(status int, retryAfter string) {
	f.set(func() {
		f.fault = func(w http.ResponseWriter, _ *http.Request) bool {
			w.Header().Set("Retry-After", retryAfter)
			w.WriteHeader(status)
			return true
		}
	})
}

func TestWatchOffersEachChangeOnce(t *testing.T) {
	withoutNetwork(t, func(t *testing.T, f *fakeCloud, c *Cloud, sink *fakeSink) {
		go c.Watch(t.Context(), WatchOptions{}, sink)
		if got := sink.after(5 * time.Second); len(got.offers) > 0 || c.Requests() > 0 {
			t.Fatalf("before the ports are known: %d offers, %d requests", len(got.offers), c.Requests())
		}
		sink.plug("p000")
		if got := sink.after(0); len(got.offers) != 1 || got.offers[0].Ports[0].Name != "p000" {
			t.Fatalf("after a plug: %+v", got.offers)
		}
		f.set(func() { f.resources["security_groups"][0]["security_group_rules"] = []object{} })
		if got := sink.after(time.Minute); len(got.offers) != 2 || len(got.offers[1].SecurityGroups[0].Rules) > 0 {
			t.Errorf("after an edit: %+v", got.offers)
		}
	})
}

func TestWatchBacksOffAndKeepsThePolicy(t *testing.T) {
	withoutNetwork(t, func(t *testing.T, f *fakeCloud, c *Cloud, sink *fakeSink) {
		sink.plug("p000")
		go c.Watch(t.Context(), WatchOptions{}, sink)
		earlier := len(sink.after(time.Second).failures)
		for range 2 { // The second outage starts from the shortest pause again.
			f.failWith(http.StatusInternalServerError, "")
			failures := sink.after(70 * time.Second).failures[earlier:]
			for i, want := range []time.Duration{1, 2, 4, 8, 10, 10} {
				want *= time.Second
				if pause := failures[i+1].Sub(failures[i]); (pause - want).Abs() > want/4+time.Millisecond {
					t.Errorf("pause %d is %v, want about %v", i, pause, want)
				}
			}
			f.set(func() { f.fault = nil })
			got := sink.after(2 * longestBackoff)
			if len(got.offers) != 1 || got.failure != nil {
				t.Fatalf("after the outage: %d offers, %v", len(got.offers), got.failure)
			}
			earlier = len(got.failures)
		}
	})
}

// The daemon answers a reload only with a word that came after the request left the channel.
func TestWatchTakesAReloadAtOnceOrAfterItsBackoff(t *testing.T) {
	withoutNetwork(t, func(t *testing.T, f *fakeCloud, c *Cloud, sink *fakeSink) {
		reload := make(chan os.Signal, 1)
		sink.plug("p000")
		go c.Watch(t.Context(), WatchOptions{Interval: time.Minute, Reload: reload}, sink)
		sink.after(time.Second)
		f.set(func() { f.resources["security_groups"][0]["security_group_rules"] = []object{} })
		reload <- syscall.SIGHUP
		if got := sink.after(0); len(got.offers) != 2 || len(reload) > 0 {
			t.Fatalf("after a reload: %d offers, and %d requests wait", len(got.offers), len(reload))
		}

		f.set(func() { f.resources["logs"] = []object{networkLog("DROP", "g", nil)} })
		reload <- syscall.SIGHUP
		if got := sink.after(0).offers; !got[len(got)-1].Ports[0].LogDrops {
			t.Fatal("a reload left the network logs for later")
		}

		f.failWith(http.StatusTooManyRequests, "20")
		for want := 1; want <= 2; want++ {
			reload <- syscall.SIGHUP
			if got := sink.after(15 * time.Second); len(got.failures) != want || len(reload) > 0 {
				t.Fatalf("reload %d in an outage: %d failures, and %d requests wait", want, len(got.failures), len(reload))
			}
		}
	})
}

func TestWatchHonoursRetryAfter(t *testing.T) {
	withoutNetwork(t, func(t *testing.T, f *fakeCloud, c *Cloud, sink *fakeSink) {
		sink.plug("p000")
		f.failWith(http.StatusTooManyRequests, "40")
		go c.Watch(t.Context(), WatchOptions{}, sink)
		if got := sink.after(time.Minute).failures; len(got) != 2 || got[1].Sub(got[0]) != 40*time.Second {
			t.Errorf("it failed at %v", got)
		}
	})
}

func TestWithTheBusUpOnlyMessagesThatMatterEndTheWait(t *testing.T) {
	message := ruleMessage(t)
	for _, test := range []struct {
		group value
		body  []byte
		want  cause
	}{
		{"5510ef23-4142-4e3f-aae5-45272eacd2b9", message, ruleChanged},
		{"another", message, polled},
		{"another", []byte("unreadable"), woken},
	} {
		synctest.Test(t, func(t *testing.T) {
			w := &watcher{
				Cloud:        &Cloud{last: &snapshot{groups: []neutronGroup{{ID: test.group}}}},
				WatchOptions: WatchOptions{Interval: time.Second, SafetyNet: time.Minute},
				sink:         &fakeSink{},
				listener:     newListener(slog.New(slog.DiscardHandler)),
			}
			w.listener.up.Store(true)
			w.listener.pass(test.body)
			start := time.Now()
			got := w.wait(t.Context())
			if waited := time.Since(start); got != test.want || (waited >= 45*time.Second) != (got == polled) {
				t.Errorf("group %s: cause %d after %v, want %d", test.group, got, waited, test.want)
			}
		})
	}
}

func TestAKnownPortEndsTheWaitAfterOnlyUnknownOnes(t *testing.T) {
	withoutNetwork(t, func(t *testing.T, _ *fakeCloud, c *Cloud, sink *fakeSink) {
		sink.plug("stranger")
		go c.Watch(t.Context(), WatchOptions{}, sink)
		if got := sink.after(time.Minute); len(got.offers) > 0 || !errors.Is(got.failure, errNoKnownPort) {
			t.Fatalf("with a stranger alone: %d offers, %v", len(got.offers), got.failure)
		}
		sink.plug("p000", "stranger")
		if got := sink.after(0); len(got.offers) != 1 || got.failure != nil {
			t.Errorf("after a plug: %d offers, %v", len(got.offers), got.failure)
		}
	})
}

func TestWatchTakesRotatedCredentialsWithoutAFailure(t *testing.T) {
	f, c := newCloud(t)
	f.set(func() { f.secret = `"s"` })
	sink := &fakeSink{ids: f.ids[:1], changed: make(chan struct{}, 1)}
	go c.Watch(t.Context(), WatchOptions{Interval: 10 * time.Millisecond}, sink)
	awaitOffers := func(count int) {
		ovstest.Until(t, "the policy is offered", func() bool {
			sink.mu.Lock()
			defer sink.mu.Unlock()
			want.NoError(t, sink.failure)
			return len(sink.offers) == count
		})
	}
	awaitOffers(1)
	path := os.Getenv("OS_CLIENT_CONFIG_FILE")
	rotated := strings.Replace(string(want.Got(os.ReadFile(path))(t)), "secret: s", "secret: rotated", 1)
	want.NoError(t, os.WriteFile(path, []byte(rotated), 0o600))
	f.set(func() {
		f.secret = `"rotated"`
		f.token++
		f.resources["security_groups"][0]["security_group_rules"] = []object{}
	})
	awaitOffers(2)
}
