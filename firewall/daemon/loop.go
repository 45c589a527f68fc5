package daemon

import (
	"context"
	"errors"
	"time"

	"github.com/ovsfw/ovsfw/firewall"
	"github.com/ovsfw/ovsfw/firewall/bridge/ovsdb"
	"github.com/ovsfw/ovsfw/firewall/overlay"
	"github.com/ovsfw/ovsfw/firewall/pipeline"
	"github.com/ovsfw/ovsfw/firewall/plan"
	"github.com/ovsfw/ovsfw/firewall/socket"
	"github.com/ovsfw/ovsfw/firewall/state"
)

const (
	// heartbeat is how soon a frozen switch is noticed, and whatever failed is tried again.
	heartbeat = 5 * time.Second
	// While another writer keeps changing flows, they are read at most every shortestRest, and for at
	// most a third of the time. An offer does not wait for that.
	shortestRest = 100 * time.Millisecond
	longestRest  = 2 * time.Second
)

const errConnectionLost = socket.Absent("the connection to ovs-vswitchd is lost")

// A loop is the daemon's work over one connection to the bridge.
type loop struct {
	*Daemon
	bridge   firewall.Switch
	enforcer *firewall.Enforcer
	sweeper  *sweeper
	auditor  auditor

	// view is the last one seen.
	view *ovsdb.View
	// declined is an offer that need not be tried again until something changes, and refusal is why.
	declined *offer
	refusal  error
	// stalled is set while the switch will not take what the host has added to the policy in force.
	stalled bool
	// learnerClosed and packetLogClosed are closed when the switch ends the connection on which each gets its packets.
	learnerClosed, packetLogClosed <-chan struct{}
	// resyncing is set for the round that checks everything, and sweeps whatever it finds.
	resyncing bool
	// lastRead is when a round last had to read the flows, and restUntil when the next one may.
	lastRead, restUntil time.Time
	// windowsRenewed is when the silent ports were last looked for.
	windowsRenewed time.Time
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
	if err := bridge.MonitorFlows(ctx, pipeline.IsLeaseEvent); err != nil {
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
	stopLearning, learnerClosed, err := d.learner.listen(ctx, bridge)
	if err != nil {
		return err
	}
	defer stopLearning()
	l.learnerClosed = learnerClosed
	l.packetLogClosed = packetLogClosed

	beat, resync := time.NewTicker(heartbeat), time.NewTicker(d.config.Resync)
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
		d.setInterference(l.auditor.confirmed())
		d.endRound()
		if err := l.wait(ctx, beat.C, resync.C); err != nil {
			return err
		}
	}
}

// wait returns when another round is due.
func (l *loop) wait(ctx context.Context, beat, resync <-chan time.Time) error {
	if l.enforcer.Behind() {
		l.bridgeChanged.raise()
	}
	bridgeChanged, rested := l.bridgeChanged, (<-chan time.Time)(nil)
	if rest := time.Until(l.restUntil); rest > 0 {
		bridgeChanged, rested = nil, time.After(rest)
	}
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-l.learnerClosed:
		return errConnectionLost
	case <-l.packetLogClosed:
		return errConnectionLost
	case <-l.offered:
	case <-l.learner.learnedChanged:
	case <-l.nextExpiry():
	case <-bridgeChanged:
	case <-rested:
	case <-l.auditor.nextDue():
	case <-resync:
		l.enforcer.Distrust()
		l.resyncing = true
	case <-beat:
		l.declined, l.stalled = nil, false
		_ = l.occupyStateDir(ctx) // It notes a failure itself.
		if err := l.renewWindows(ctx); err != nil {
			return err
		}
		l.checkCapacity(ctx)
		return l.bridge.CatchUp(ctx)
	}
	return nil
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

// round derives everything from the whole state, never from the event that woke it.
func (l *loop) round(ctx context.Context) error {
	errand := l.takeErrand()
	err := l.reconcile(ctx, errand != nil)
	switch {
	case errand == nil:
	case err != nil:
		errand.done <- err
	default:
		err = l.runErrand(ctx, errand)
	}
	return err
}

// reconcile brings the bridge to the newest policy that it takes. Ordered says that an order is to follow.
func (l *loop) reconcile(ctx context.Context, ordered bool) error {
	offered := l.pending()
	if offered != nil || ordered {
		if offered != nil && offered != l.declined && l.view != nil {
			defer l.bridge.ExpectCommit(ctx)()
		}
		if err := l.bridge.CatchUp(ctx); err != nil { // Whoever offers a port has seen it in OVSDB, and so must we.
			return err
		}
	}
	seen, changed, err := l.observe(ctx)
	if err != nil {
		return err
	}
	if offered != nil && l.isWorthATry(offered, seen, changed) {
		err := l.accept(ctx, offered, seen)
		if firewall.IsTakeoverRefused(err) {
			l.declined, l.refusal = offered, err
			// The agent asks again by itself. If it has gone back to Neutron's driver, nobody would update this policy.
			if offered.record.Source == state.Driver {
				l.withdraw(offered)
			}
			l.answer(offered, err)
			return nil
		}
		if !firewall.IsRefusal(err) {
			return err
		}
		l.declined, l.refusal = offered, err
		l.note(policyTrouble, err)
		l.answer(offered, err)
		changed = true // The try may have claimed zones, and changed flags for a moment.
	}
	if inForce := l.InForce(); inForce != nil && (changed || !l.stalled) {
		if next := l.amended(inForce, inForce, seen.View); next != inForce {
			err := l.replace(ctx, next, inForce)
			if l.stalled = firewall.IsRefusal(err) || firewall.IsTakeoverRefused(err); !l.stalled {
				return err
			}
			l.note(amendTrouble, err)
		} else {
			l.stalled = false
			l.note(amendTrouble, nil)
		}
	}
	if !changed && !l.sweeper.hasDrained() {
		return nil
	}
	return l.restore(ctx, seen)
}

func (l *loop) isWorthATry(offered *offer, seen firewall.Observation, changed bool) bool {
	switch {
	case offered != l.declined:
		return true
	case errors.As(l.refusal, new(*plan.PolicyError)):
		return changed
	}
	// The switch refused it. That try claimed zones, so a new view alone may be our own doing.
	return seen.Reread
}

// observe reports whether anything about the bridge is new since the last round.
func (l *loop) observe(ctx context.Context) (seen firewall.Observation, changed bool, err error) {
	start := time.Now()
	if seen, err = l.enforcer.Observe(ctx); err != nil {
		return seen, false, err
	}
	if seen.Reread {
		l.noteDrift(seen.Survey.Held)
		if start.Sub(l.lastRead) < longestRest+time.Second {
			l.restUntil = time.Now().Add(min(max(2*time.Since(start), shortestRest), longestRest))
		}
		l.lastRead = time.Now()
	}
	changed = seen.Reread || seen.PortsChanged || seen.View != l.view
	if seen.View != l.view {
		l.view = seen.View
		l.setPortIDs(seen.View.PortIDs())
	}
	return seen, changed, nil
}

// accept enforces an offer in place of the policy in force.
func (l *loop) accept(ctx context.Context, offered *offer, seen firewall.Observation) error {
	inForce := l.InForce()
	if err := plan.RefuseIfCutShort(offered.record, inForce); err != nil {
		return err
	}
	// With no older policy, closing a port is better than leaving every port unfiltered.
	nothingToKeep := inForce == nil && !seen.Survey.Installed || inForce != nil && inForce.Outdated
	record := overlay.Succeed(offered.record, inForce, l.store.History(), time.Now())
	last := inForce
	if last == nil {
		last = l.store.LoadOutdated()
	}
	result, err := l.enforce(ctx, firewall.Request{
		Record: l.amended(record, last, seen.View), InForce: inForce,
		BestEffort: nothingToKeep || offered.record.CoversAllPorts() || record.RolledBackFrom != "",
	})
	if result.Outcome != firewall.Committed {
		return err
	}
	l.note(policyTrouble, nil)
	l.setOffered(offered.record)
	l.unrecorded = &succession{overlay.Source(offered.record), overlay.EndTrial(inForce, time.Now())}
	l.recordHistory()
	if err == nil {
		l.answer(offered, nil)
		l.auditor.audit(result)
	}
	return err
}

// restore brings the bridge, as it is now, to the policy in force.
func (l *loop) restore(ctx context.Context, seen firewall.Observation) error {
	record := l.InForce()
	if record == nil && !seen.Survey.Installed {
		record = l.store.LoadOutdated() // It closes its ports, which beats a bare bridge.
	}
	if record == nil {
		return nil
	}
	err := l.replace(ctx, record, record)
	if firewall.IsTakeoverRefused(err) { // It has been noted, and is no trouble with the switch.
		return nil
	}
	return err
}

// enforce runs one transaction, and sees to what follows from its result.
func (l *loop) enforce(ctx context.Context, request firewall.Request) (firewall.Result, error) {
	request.Drained = l.sweeper.takeDrained()
	result := l.enforcer.Run(ctx, request)
	if result.Outcome == firewall.Committed {
		l.learner.follow(result.Change)
		l.publish(result)
		if request.Record != request.InForce {
			l.stalled = false
			l.note(amendTrouble, nil)
		}
		l.note(takeoverTrouble, nil)
	} else if firewall.IsTakeoverRefused(result.Err) {
		l.note(takeoverTrouble, result.Err)
	}
	if result.Err != nil {
		return result, result.Err
	}
	l.note(limitTrouble, result.LimitErr)
	l.sweeper.follow(result, l.resyncing)
	l.resyncing = false
	if l.config.EndRestoreWait && result.Change.View.RestoreWait && !result.Change.View.HeldByPackage {
		return result, l.bridge.EndRestoreWait(ctx)
	}
	return result, nil
}

// keepState makes the policy in force durable. It also mends a file that could not be written, or
// that has been damaged since.
func (l *loop) keepState() {
	if latest := l.lastCommitted(); latest != nil {
		l.note(storeTrouble, l.enforcer.Keep(latest))
	} else if record := l.InForce(); record != nil {
		l.note(storeTrouble, l.store.Keep(record))
	}
	l.recordHistory()
}

// A succession is a source's policy that has come into force, after another or none.
type succession struct{ source, before *state.Record }

// recordHistory tries again in each round, until the disk takes it.
func (l *loop) recordHistory() {
	if l.unrecorded == nil {
		return
	}
	err := l.store.History().Add(l.unrecorded.source, l.unrecorded.before)
	l.note(historyTrouble, err)
	if err == nil {
		l.unrecorded = nil
	}
}
