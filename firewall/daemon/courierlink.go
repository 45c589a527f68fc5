package daemon

import (
	"context"
	"net/netip"
	"sync"
	"time"

	"github.com/ovsfw/ovsfw/ctmark"
	"github.com/ovsfw/ovsfw/firewall"
	"github.com/ovsfw/ovsfw/firewall/pipeline"
)

// These are the courier's parts that last as long as one connection to the bridge.

// start has the answers come this way until stop is called, by the goroutine that commits. Gone is closed if the switch ends that.
func (c *courier) start(ctx context.Context, bridge firewall.Switch) (stop func(), gone <-chan struct{}, err error) {
	stopListening, gone, err := bridge.Listen(ctx, pipeline.NamesID, c.hear)
	if err != nil {
		return nil, nil, err
	}
	c.connect(bridge)
	working, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() { every(working, pipeline.ListeningLife/5, c.beatWithLock) })
	running.Go(func() { every(working, max(c.leastTime/10, time.Second), func() { c.endOverdue(working, bridge) }) })
	return func() {
		cancel()
		running.Wait()
		c.handBack(context.WithoutCancel(ctx), bridge)
		stopListening()
		c.connect(nil)
	}, gone, nil
}

func every(ctx context.Context, period time.Duration, work func()) {
	for sleep(ctx, period); ctx.Err() == nil; sleep(ctx, period) {
		work()
	}
}

func (c *courier) connect(packets firewall.Packets) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.packets = packets
}

func (c *courier) beatWithLock() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.beat()
}

// handBack lets the answers go straight to the VMs again, and delivers those that are on their way through the daemon.
func (c *courier) handBack(ctx context.Context, bridge firewall.Switch) {
	c.mu.Lock()
	latest := c.latest
	wasListening := len(c.askers) > 0
	c.askers = nil
	for port, replies := range c.held {
		for _, h := range replies {
			h.isLate = true
		}
		c.release(port)
	}
	c.mu.Unlock()
	if wasListening {
		ctx, cancel := context.WithTimeout(ctx, pipeline.ListeningLife) // By then the flow has ended by itself.
		defer cancel()
		if firewall.StopHoldingAnswers(ctx, bridge, latest.View) == nil {
			sleep(ctx, copyLag)
		}
	}
}

// endOverdue removes the addresses whose time has passed, and that no connection has. While conntrack cannot be read, all stay.
func (c *courier) endOverdue(ctx context.Context, datapath firewall.Datapath) {
	now := time.Now()
	c.mu.Lock()
	inUse := c.ledger.Overdue(now)
	latest := c.latest
	askers := c.askers
	c.mu.Unlock()
	if len(inUse) == 0 || latest == nil {
		return
	}
	zones := map[uint16]bool{}
	for _, f := range latest.Binding.Layout.Filtered {
		if askers[f.ID()] != nil {
			zones[f.Zone] = true
			zones[f.InheritedZone] = true
		}
	}
	delete(zones, 0)
	if len(zones) > 0 {
		if crowded, err := datapath.IsCrowded(ctx, latest.View); crowded || err != nil {
			return
		}
		err := datapath.WalkConnections(ctx, latest.View, ctmark.Filter{Zones: zones}, func(e ctmark.Entry) {
			for _, ip := range []netip.Addr{e.Source, e.Destination} {
				if _, isOverdue := inUse[ip]; isOverdue && !e.Ended && !e.Marked() {
					inUse[ip] = true
				}
			}
		})
		if err != nil {
			return
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.ledger.End(inUse, now)
	c.resolvedChanged.raise()
}
