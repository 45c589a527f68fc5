package daemon

import (
	"context"
	"sync"
	"time"

	"github.com/ovsfw/ovsfw/firewall"
	"github.com/ovsfw/ovsfw/firewall/plan"
)

// sweepPause spaces out sweeps, each of which reads a whole conntrack table. The pipeline heals
// live connections without them.
const sweepPause = 250 * time.Millisecond

// A sweeper settles and sweeps after transactions, so that the loop need not wait for either.
type sweeper struct {
	daemon   *Daemon
	datapath firewall.Datapath
	due      wakeup
	stop     func()

	mu     sync.Mutex
	latest *plan.Change
	// unsettled counts the changes that the datapath's cache may not obey yet.
	unsettled int
	drained   map[uint16]bool
}

func startSweeper(ctx context.Context, d *Daemon, datapath firewall.Datapath) *sweeper {
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	s := &sweeper{daemon: d, datapath: datapath, due: newWakeup()}
	s.stop = func() {
		cancel()
		running.Wait()
	}
	running.Go(func() { s.run(ctx) })
	return s
}

// follow takes note of a transaction that has committed. With always, it sweeps even if nothing changed.
func (s *sweeper) follow(result firewall.Result, always bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.latest = result.Change
	if result.SettleDue {
		s.unsettled++
	}
	s.daemon.setSettling(s.unsettled > 0)
	if result.SweepDue || always {
		s.due.raise()
	}
}

func (s *sweeper) run(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-s.due:
		}
		err := s.sweep(ctx)
		if ctx.Err() != nil {
			return
		}
		s.daemon.note(sweepTrouble, err)
		if err != nil {
			sleep(ctx, heartbeat)
			s.due.raise()
		}
		sleep(ctx, sweepPause)
	}
}

func (s *sweeper) sweep(ctx context.Context) error {
	s.mu.Lock()
	c := s.latest
	unsettled := s.unsettled
	s.mu.Unlock()
	if unsettled > 0 {
		if err := s.datapath.Settle(ctx, c.View); err != nil {
			return err
		}
		s.mu.Lock()
		s.unsettled -= unsettled
		s.daemon.setSettling(s.unsettled > 0)
		s.mu.Unlock()
	}

	cleared, err := firewall.Sweep(ctx, s.datapath, c)
	s.daemon.countCleared(cleared)
	if err != nil {
		return err
	}

	drained, err := firewall.DrainedZones(ctx, s.datapath, c)
	if len(drained) > 0 {
		s.mu.Lock()
		s.drained = drained
		s.mu.Unlock()
		s.daemon.bridgeChanged.raise()
	}
	return err
}

func (s *sweeper) hasDrained() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.drained) > 0
}

// takeDrained returns what [firewall.DrainedZones] last found, once.
func (s *sweeper) takeDrained() map[uint16]bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	drained := s.drained
	s.drained = nil
	return drained
}
