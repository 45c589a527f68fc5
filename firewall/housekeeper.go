package firewall

import (
	"context"
	"sync"
	"time"

	"github.com/ovsfw/ovsfw/ctmark"
)

// tidyPause spaces out sweeps, each of which reads a whole conntrack table. The pipeline heals
// live connections without them.
const tidyPause = 250 * time.Millisecond

// A housekeeper settles and sweeps after commits, so that the loop need not wait for either.
type housekeeper struct {
	daemon *Daemon
	host   *Host
	work   chan struct{}
	stop   func()

	mu        sync.Mutex
	latest    *intent
	unsettled bool
	expired   map[uint16]bool
}

func startHousekeeper(ctx context.Context, d *Daemon, host *Host) *housekeeper {
	ctx, cancel := context.WithCancel(ctx)
	stopped := make(chan struct{})
	k := &housekeeper{daemon: d, host: host, work: make(chan struct{}, 1), stop: func() { cancel(); <-stopped }}
	go func() {
		defer close(stopped)
		for {
			select {
			case <-ctx.Done():
				return
			case <-k.work:
			}
			if err := k.tidy(ctx); ctx.Err() == nil {
				if d.note(sweepTrouble, err); err != nil {
					sleep(ctx, heartbeat)
					signal(k.work)
				}
			}
			sleep(ctx, tidyPause)
		}
	}()
	return k
}

func (k *housekeeper) follow(in *intent, unsettled bool) {
	k.mu.Lock()
	k.latest, k.unsettled = in, k.unsettled || unsettled
	k.mu.Unlock()
	signal(k.work)
}

func (k *housekeeper) tidy(ctx context.Context) error {
	k.mu.Lock()
	in, unsettled := k.latest, k.unsettled
	k.unsettled = false
	k.mu.Unlock()
	if unsettled {
		if err := k.host.bridge.Settle(ctx, in.view); err != nil {
			return err
		}
	}
	cleared, err := k.host.tidy(ctx, in)
	if cleared > 0 {
		k.daemon.mu.Lock()
		k.daemon.counts.MarksCleared += uint64(cleared)
		k.daemon.mu.Unlock()
		k.daemon.log.Info("swept", "marks_cleared", cleared)
	}
	if err != nil {
		return err
	}
	return k.findExpired(ctx, in)
}

// findExpired looks for ports whose connections from before a takeover have all ended.
func (k *housekeeper) findExpired(ctx context.Context, in *intent) error {
	inherited, expired := map[uint16]bool{}, map[uint16]bool{}
	for _, f := range in.bound.Layout.Filtered {
		if f.InheritedZone != 0 {
			inherited[f.InheritedZone], expired[f.Zone] = true, true
		}
	}
	if len(inherited) == 0 {
		return nil
	}
	err := k.host.conntrack(in.view).Walk(ctx, ctmark.Filter{Zones: inherited}, func(e ctmark.Entry) {
		for _, f := range in.bound.Layout.Filtered {
			if f.InheritedZone == e.Zone && expired[f.Zone] && (f.Port.Owns(e.Source) || f.Port.Owns(e.Destination)) {
				delete(expired, f.Zone)
			}
		}
	})
	if err == nil && len(expired) > 0 {
		k.mu.Lock()
		k.expired = expired
		k.mu.Unlock()
		signal(k.daemon.wake)
	}
	return err
}

func (k *housekeeper) hasExpired() bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	return len(k.expired) > 0
}

// takeExpired returns those ports' own zones.
func (k *housekeeper) takeExpired() map[uint16]bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	expired := k.expired
	k.expired = nil
	return expired
}
