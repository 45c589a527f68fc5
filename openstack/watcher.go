package openstack

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/ovsfw/ovsfw/firewall/policy"
)

// Sink is the daemon, as the watcher sees it.
type Sink interface {
	Offer(*policy.Policy)
	// Report takes a failure, or nil when the last policy offered is still Neutron's.
	Report(error)
	// PortIDs returns the iface-ids on the bridge, sorted, or nil if they are not known yet.
	PortIDs() []string
	PortsChanged() <-chan struct{}
}

// WatchOptions tune [Cloud.Watch].
type WatchOptions struct {
	// Interval is the time between polls; 0 is 2 s.
	Interval time.Duration
	// Bus, unless nil, says when to fetch. While it is up, polls are about SafetyNet apart; 0 is 1 min.
	Bus       *Bus
	SafetyNet time.Duration
	// RereadBus, unless nil, is asked for the bus's settings again after each failure to connect.
	RereadBus func() (*Bus, error)
	// AgentAtWork, unless nil, says when the watcher may be on the bus.
	AgentAtWork *Gate
	// Reload, unless nil, asks for a fetch at once, or after the pause that a failure calls for.
	Reload <-chan os.Signal
	// Log may be nil.
	Log *slog.Logger
}

type watcher struct {
	*Cloud
	WatchOptions
	sink     Sink
	listener *listener
	offered  *policy.Policy
}

// Watch offers the host's policy whenever it changes, until ctx ends. A failure offers nothing.
func (c *Cloud) Watch(ctx context.Context, options WatchOptions, sink Sink) {
	options.Interval = cmp.Or(options.Interval, 2*time.Second)
	options.SafetyNet = cmp.Or(options.SafetyNet, time.Minute)
	log := cmp.Or(options.Log, slog.New(slog.DiscardHandler))
	w := &watcher{Cloud: c, WatchOptions: options, sink: sink, listener: newListener(log)}
	if options.Bus != nil {
		var listening sync.WaitGroup
		listening.Go(func() { w.listener.run(ctx, options) })
		defer listening.Wait()
	}
	// However fast a cloud changes, a host asks no more often than this.
	limiter := rate.NewLimiter(rate.Every(min(options.Interval, time.Second)), 10)
	retry := newBackoff(options.Interval / 2)
	cause := woken
	for limiter.Wait(ctx) == nil {
		select {
		case <-options.Reload: // It came during a pause, and this fetch answers it.
			cause = reloaded
		default:
		}
		err := w.fetch(ctx, cause)
		if err == nil {
			retry.Reset()
			cause = w.wait(ctx)
			continue
		}
		cause = woken
		if c.takeRotatedCredentials() {
			log.Info("the credentials have changed; trying the new ones")
			continue
		}
		if ctx.Err() == nil {
			sink.Report(err)
		}
		pause := retry.NextBackOff()
		if errors.Is(err, errNoKnownPort) { // The next port may be a known one, and must not wait.
			w.awaitPorts(ctx, pause)
			continue
		}
		if failure := new(apiError); errors.As(err, &failure) {
			pause = max(pause, failure.retryAfter)
		} else {
			c.network = nil // The catalog may name a new endpoint by now.
		}
		sleep(ctx, pause)
	}
}

func (w *watcher) awaitPorts(ctx context.Context, longest time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(longest):
	case <-w.sink.PortsChanged():
	}
}

// A cause is the reason for a fetch.
type cause int

const (
	polled cause = iota
	ruleChanged
	woken
	reloaded
)

func (w *watcher) fetch(ctx context.Context, why cause) error {
	ids := w.sink.PortIDs()
	if ids == nil {
		return nil
	}
	if why == reloaded {
		w.logsDue = time.Time{}
		w.takeRotatedCredentials()
	}
	p, err := w.load(ctx, ids, why == ruleChanged)
	switch {
	case err != nil:
		return err
	case p == w.offered:
		w.sink.Report(nil)
		return nil
	case why == polled && w.listener.up.Load() && len(w.listener.events) == 0:
		w.listener.doubt() // No message told of this change. Neutron may have moved to new exchanges.
	}
	w.offered = p
	w.sink.Offer(p)
	return nil
}

// wait judges messages only between fetches, so that each meets the snapshot that came after it.
func (w *watcher) wait(ctx context.Context) cause {
	pause := w.Interval
	if w.listener.up.Load() {
		pause = jitter(w.SafetyNet)
	}
	poll := time.NewTimer(pause)
	interests := w.last.interests()
	defer poll.Stop()
	for {
		select {
		case <-ctx.Done():
			return woken
		case <-poll.C:
			return polled
		case <-w.sink.PortsChanged():
			return woken
		case <-w.Reload:
			return reloaded
		case <-w.listener.missed:
			return woken
		case event := <-w.listener.events:
			why := interests.weigh(event)
			for range len(w.listener.events) {
				why = max(why, interests.weigh(<-w.listener.events))
			}
			if why != polled {
				return why
			}
		}
	}
}

// interests has, for each kind of resource, the IDs whose mention in a message concerns this host.
type interests map[string]map[value]bool

func (s *snapshot) interests() interests {
	in := interests{kindRule: {}, kindGroup: {}, kindPort: {}, kindAddressGroup: {}}
	if s == nil {
		return in
	}
	for _, id := range slices.Concat(s.portIDs, s.remoteIDs) {
		in[kindPort][value(id)] = true
	}
	for _, member := range s.members {
		in[kindPort][member.ID] = true
	}
	for _, group := range s.groups {
		in[kindGroup][group.ID] = true
		in[kindRule][group.ID] = true
		for _, rule := range group.Rules {
			in[kindRule][rule.ID] = true
			in[kindAddressGroup][rule.RemoteAddressGroup.value] = true
		}
	}
	return in
}

// weigh returns polled for a message that can wait for the next poll.
func (in interests) weigh(e event) cause {
	switch {
	case !slices.ContainsFunc(e.ids, func(id value) bool { return id != "" && in[e.kind][id] }):
		return polled
	case e.kind == kindPort:
		return woken
	}
	return ruleChanged
}
