package daemon

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/ovsfw/ovsfw/firewall"
	"github.com/ovsfw/ovsfw/firewall/bridge/openflow"
	"github.com/ovsfw/ovsfw/firewall/learn"
	"github.com/ovsfw/ovsfw/firewall/pipeline"
	"github.com/ovsfw/ovsfw/firewall/plan"
	"github.com/ovsfw/ovsfw/firewall/policy"
)

// A learner takes packets to the ledger, beside the loop. It wakes the loop only when addresses have
// changed, so a guest that floods it delays no edit.
type learner struct {
	// learnedChanged is for the loop, and claimsChanged for a fleet.
	learnedChanged, claimsChanged wakeup

	mu     sync.Mutex
	ledger *learn.Ledger
	// places has where each filtered port's MAC is, and plugged the MACs of all that have an interface.
	places  map[policy.MAC][]pipeline.Filtered
	plugged map[policy.MAC]bool
	shared  bool
	timer   *time.Timer
	log     *slog.Logger
	crashes rate.Sometimes
}

func newLearner(log *slog.Logger) *learner {
	l := &learner{learnedChanged: newWakeup(), claimsChanged: newWakeup(), ledger: learn.NewLedger(nil), log: log, crashes: rate.Sometimes{Interval: time.Minute}}
	l.ledger.Refused = func(port string, ip netip.Addr, why error) {
		log.Warn("an address was not learned", "port", port, "address", ip, "reason", why)
	}
	return l
}

// listen hears the bridge's packets until stop is called. Gone is closed if the switch ends that.
func (l *learner) listen(ctx context.Context, packets firewall.Packets) (stop func(), gone <-chan struct{}, err error) {
	return packets.Listen(ctx, pipeline.LearnID, func(packet openflow.PacketIn) {
		for _, ip := range l.hear(learn.Parse(packet.Frame), packet) {
			_ = packets.SendFrame(packet.InPort, learn.Probe(ip)) // The loop finds out that the switch is gone.
		}
	})
}

func (l *learner) hear(event learn.Event, packet openflow.PacketIn) (probes []netip.Addr) {
	switch event.Kind {
	case learn.Nothing:
		return nil
	case learn.Crash:
		l.crashes.Do(func() {
			l.log.Error("a packet crashed its parser, and nothing was learned from it", "ofport", packet.InPort, "panic", event.Panic)
		})
		return nil
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	places := l.places[event.MAC]
	isFromPort := slices.ContainsFunc(places, func(f pipeline.Filtered) bool { return f.OFPort == packet.InPort })
	isOnItsVLAN := slices.ContainsFunc(places, func(f pipeline.Filtered) bool { return f.VLAN == pipeline.VLANOf(packet.Registers) })
	switch event.Kind {
	case learn.Request, learn.Claim:
		if !isFromPort {
			return nil
		}
	case learn.Reply: // A port that serves DHCP cannot give itself a lease.
		if isFromPort || !isOnItsVLAN {
			return nil
		}
	}
	probes = l.ledger.Hear(event, time.Now())
	l.advance()
	return probes
}

// advance needs the lock.
func (l *learner) advance() {
	changed, next := l.ledger.Advance(time.Now())
	if changed {
		l.learnedChanged.raise()
		l.claimsChanged.raise()
	}
	if l.timer != nil {
		l.timer.Stop()
	}
	if !next.IsZero() {
		l.timer = time.AfterFunc(time.Until(next), func() {
			l.mu.Lock()
			defer l.mu.Unlock()
			l.advance()
		})
	}
}

// follow takes note of a change that is committed.
func (l *learner) follow(c *plan.Change) {
	places := map[policy.MAC][]pipeline.Filtered{}
	plugged := map[policy.MAC]bool{}
	for _, f := range c.Binding.Layout.Filtered {
		places[f.Port.MAC] = append(places[f.Port.MAC], f)
	}
	for _, port := range c.Binding.Ports {
		if port.Policy != nil && port.Interface != nil && !port.Policy.MAC.IsZero() {
			plugged[port.Policy.MAC] = true
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.plugged == nil && !c.Record.IsShared() { // The first commit has what was learned before, under any source.
		refused := l.ledger.Refused
		l.ledger = learn.NewLedger(c.Record.Policy.Learned)
		l.ledger.Refused = refused
	}
	before := l.ledger.Learned()
	moved := l.plugged == nil || !maps.Equal(plugged, l.plugged)
	l.places = places
	l.plugged = plugged
	l.shared = c.Record.IsShared()
	if l.shared {
		l.ledger.FollowFleet(c.Record.Policy, plugged, time.Now())
	} else {
		l.ledger.Follow(c.Record.Policy, plugged, time.Now())
	}
	if moved || !slices.EqualFunc(before, l.ledger.Learned(), policy.Learned.Equal) {
		l.claimsChanged.raise()
	}
}

// add takes in what a VM has learned on another host. It goes on after a refusal.
func (l *learner) add(list []policy.Learned) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	var refusals []error
	for _, learned := range list {
		if !learned.Until.IsZero() && learned.Until.Before(time.Now()) {
			continue
		}
		if err := l.ledger.Add(learned); err != nil {
			refusals = append(refusals, fmt.Errorf("%s was not learned: %w", learned.Address, err))
		}
	}
	l.advance()
	return errors.Join(refusals...)
}

// learned returns the ledger's addresses, and whether it has met a policy yet.
func (l *learner) learned() (all []policy.Learned, following bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.ledger.Learned(), l.plugged != nil
}

// Claims returns the addresses that the plugged ports claim or hold.
func (d *Daemon) Claims() []policy.Learned {
	d.learner.mu.Lock()
	defer d.learner.mu.Unlock()
	return slices.DeleteFunc(d.learner.ledger.Learned(), func(l policy.Learned) bool { return !d.learner.plugged[l.MAC] })
}

// PluggedMACs returns the MACs of the policy's ports that have an interface here, sorted. It is nil until
// a policy has been committed.
func (d *Daemon) PluggedMACs() []policy.MAC {
	d.learner.mu.Lock()
	defer d.learner.mu.Unlock()
	if d.learner.plugged == nil {
		return nil
	}
	macs := slices.AppendSeq([]policy.MAC{}, maps.Keys(d.learner.plugged))
	slices.SortFunc(macs, func(a, b policy.MAC) int { return bytes.Compare(a[:], b[:]) })
	return macs
}

// ClaimsChanged signals to one receiver that [Daemon.Claims] or [Daemon.PluggedMACs] has changed.
func (d *Daemon) ClaimsChanged() <-chan struct{} { return d.learner.claimsChanged }
