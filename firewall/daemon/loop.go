package daemon

import (
	"context"
	"fmt"
	"time"

	"github.com/ovsfw/ovsfw/firewall"
	"github.com/ovsfw/ovsfw/firewall/bridge/ovsdb"
	"github.com/ovsfw/ovsfw/firewall/overlay"
	"github.com/ovsfw/ovsfw/firewall/pipeline"
	"github.com/ovsfw/ovsfw/firewall/socket"
	"github.com/ovsfw/ovsfw/firewall/state"
)

// heartbeat is how soon a frozen switch is noticed, and whatever failed is tried again.
const heartbeat = 5 * time.Second

const errConnectionLost = socket.Absent("the connection to ovs-vswitchd is lost")

// A loop is the daemon's work over one connection to the bridge.
type loop struct {
	*Daemon
	bridge   firewall.Switch
	enforcer *firewall.Enforcer
	sweeper  *sweeper
	auditor  auditor
	pace     readPace

	// view is the last one seen.
	view *ovsdb.View
	// declined need not be tried again until something changes.
	declined declinedOffer
	// stalled is set while the switch will not take what the host has added to the policy in force.
	stalled bool
	// compared is nil unless the flows of a large bridge are being read for the next resync.
	compared <-chan firewall.Comparison
	// resyncing is set for the round that checks everything, and sweeps whatever it finds.
	resyncing bool
	// windowsRenewed is when the silent ports were last looked for.
	windowsRenewed time.Time
}

type declinedOffer struct {
	*offer
	refusal error
}

// A readPace spaces out the reading of flows while another writer keeps changing them: at most every
// shortestRest, and for at most a third of the time. An offer does not wait for that.
type readPace struct{ lastRead, restUntil time.Time }

const (
	shortestRest = 100 * time.Millisecond
	longestRest  = 2 * time.Second
)

// noteRead is for a reading that began at start, and has just ended.
func (p *readPace) noteRead(start time.Time) {
	if start.Sub(p.lastRead) < longestRest+time.Second {
		p.restUntil = time.Now().Add(min(max(2*time.Since(start), shortestRest), longestRest))
	}
	p.lastRead = time.Now()
}

// signals are the channels that a loop waits on, besides its daemon's.
type signals struct {
	beat, resync <-chan time.Time
	// These are closed when the switch ends the connection on which each gets its packets.
	learnerClosed, courierClosed, packetLogClosed <-chan struct{}
}

func (d *Daemon) runConnected(ctx context.Context) error {
	bridge, err := d.config.Connect(ctx, d.bridgeChanged.raise)
	if err != nil {
		return err
	}
	defer bridge.Close()
	unlock, err := state.Lock(ctx, d.config.Place.RunLock(), state.Daemon)
	if err != nil && !state.IsDiskFault(err) {
		return err
	}
	defer unlock()
	defer d.serveSpare()()
	if err := bridge.MonitorFlows(ctx, pipeline.IsTimedEvent); err != nil {
		return err
	}
	stopPacketLog, packetLogClosed, err := d.startPacketLog(ctx, bridge)
	if err != nil {
		return err
	}
	defer stopPacketLog()
	l := &loop{Daemon: d, bridge: bridge, enforcer: firewall.NewEnforcer(bridge, d.store), sweeper: startSweeper(ctx, d, bridge)}
	defer l.sweeper.stop()
	l.enforcer.Takeovers = &d.takeovers
	l.enforcer.Tampered = func(table uint8) { d.note(driftTrouble, fmt.Errorf("another writer has changed table %d", table)) }
	stopLearning, learnerClosed, err := d.learner.listen(ctx, bridge)
	if err != nil {
		return err
	}
	defer stopLearning()
	stopCourier, courierClosed, err := d.courier.start(ctx, bridge)
	if err != nil {
		return err
	}
	defer stopCourier()

	beat := time.NewTicker(heartbeat)
	resync := time.NewTicker(d.config.Resync)
	defer beat.Stop()
	defer resync.Stop()
	for {
		d.beginRound()
		comparing := l.resyncing
		if err := l.round(ctx); err != nil {
			return err
		}
		if comparing { // Otherwise one that outlasts the period would never let the daemon rest.
			resync.Reset(d.config.Resync)
		}
		l.keepState()
		if l.view.ControllerParked { // That was for the time without a daemon.
			if err := bridge.ParkControllers(ctx, false); err != nil {
				return err
			}
		}
		d.note(switchTrouble, nil)
		if !l.enforcer.Behind() {
			d.note(driftTrouble, nil)
		}
		d.setInterference(l.auditor.confirmed())
		d.endRound()
		d.config.Alive()
		if err := l.wait(ctx, signals{beat.C, resync.C, learnerClosed, courierClosed, packetLogClosed}); err != nil {
			return err
		}
	}
}

// wait returns when another round is due.
func (l *loop) wait(ctx context.Context, on signals) error {
	if l.enforcer.WantsComparison() {
		l.compared = l.enforcer.BeginComparison(ctx)
	}
	if l.enforcer.Behind() {
		l.bridgeChanged.raise()
	}
	bridgeChanged := l.bridgeChanged
	rested := (<-chan time.Time)(nil)
	if rest := time.Until(l.pace.restUntil); rest > 0 {
		bridgeChanged = nil
		rested = time.After(rest)
	}
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-on.learnerClosed:
		return errConnectionLost
	case <-on.courierClosed:
		return errConnectionLost
	case <-on.packetLogClosed:
		return errConnectionLost
	case <-l.inbox.arrived:
	case <-l.learner.learnedChanged:
	case <-l.courier.resolvedChanged:
	case <-l.nextExpiry():
	case <-bridgeChanged:
	case <-rested:
	case <-l.auditor.nextDue():
	case <-on.resync:
		l.beginResync(ctx)
	case comparison := <-l.compared:
		l.compared = nil
		l.enforcer.EndComparison(comparison)
		l.resyncing = true
	case <-on.beat:
		l.declined = declinedOffer{}
		l.stalled = false
		_ = l.occupyStateDir(ctx) // It notes a failure itself.
		if err := l.renewWindows(ctx); err != nil {
			return err
		}
		l.checkCapacity(ctx)
		return l.bridge.CatchUp(ctx)
	}
	return nil
}

func (l *loop) beginResync(ctx context.Context) {
	if l.compared == nil {
		l.compared = l.enforcer.BeginComparison(ctx)
	}
	if l.compared == nil {
		l.enforcer.Distrust()
		l.resyncing = true
	}
}

func (l *loop) checkCapacity(ctx context.Context) {
	if capacity, err := l.enforcer.CheckCapacity(ctx, l.view); err == nil { // The round meets any trouble with the switch.
		l.note(conntrackTrouble, capacity.Err())
	}
}

// nextExpiry fires when time alone changes the policy in force. If the clock is set, a heartbeat notices.
func (l *loop) nextExpiry() <-chan time.Time {
	if record := l.InForce(); record != nil && !l.stalled {
		if due := overlay.NextDue(record); !due.IsZero() {
			return time.After(time.Until(due))
		}
	}
	return nil
}
