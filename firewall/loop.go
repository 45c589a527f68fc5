package firewall

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/ovsfw/ovsfw/firewall/internal/bridge"
	"github.com/ovsfw/ovsfw/firewall/internal/flow"
	"github.com/ovsfw/ovsfw/firewall/internal/pipeline"
	"github.com/ovsfw/ovsfw/firewall/internal/state"
)

const (
	// heartbeat is how soon a frozen switch is noticed, and a refused policy tried again.
	heartbeat = 5 * time.Second
	// A switch that is away is looked for often, because its ports are dead until we are back.
	absentBackoff  = 20 * time.Millisecond
	failureBackoff = 2 * time.Second
	// repairPause keeps a fight with another writer from taking a whole core.
	repairPause = 100 * time.Millisecond
)

// Run works until ctx ends, and leaves the flows in place. It waits for a switch that is not
// there, and fails only if another writer holds the bridge.
func (d *Daemon) Run(ctx context.Context) error {
	defer d.lock.Close()
	defer d.stopServing()
	pause := absentBackoff
	for {
		connected := time.Now()
		err := d.runConnected(ctx)
		if ctx.Err() != nil {
			return nil
		}
		if errors.Is(err, state.ErrHeld) {
			return err
		}
		d.note(switchTrouble, err)
		d.answer(d.pending(), err)
		d.rest()
		if pause = min(2*pause, failureBackoff); errors.Is(err, bridge.ErrAbsent) || time.Since(connected) > time.Minute {
			pause = absentBackoff
		}
		sleep(ctx, pause)
		for tries := 0; tries < 50 && ctx.Err() == nil && bridge.Listening(ctx, d.config.RunDir, d.config.Bridge) != nil; tries++ {
			d.answer(d.pending(), err)
			sleep(ctx, absentBackoff)
		}
	}
}

func sleep(ctx context.Context, pause time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(pause):
	}
}

// A loop is the daemon's work over one connection to the bridge.
type loop struct {
	*Daemon
	host   *Host
	keeper *housekeeper

	view *bridge.View
	// done is the last intent that was carried out in full.
	done *intent
	// unsure is set when the switch may hold other flows than the host has on record.
	unsure     bool
	refused    *offer
	unstored   bool
	lastRepair time.Time
}

func (d *Daemon) runConnected(ctx context.Context) error {
	host, err := open(ctx, d.config, func() { signal(d.wake) })
	if err != nil {
		return err
	}
	defer host.Close()
	lock, err := lockRunDir(ctx, d.config, state.Daemon)
	if err != nil {
		return err
	}
	defer lock.Close()
	if err := host.bridge.MonitorFlows(ctx); err != nil {
		return err
	}
	l := &loop{Daemon: d, host: host, keeper: startHousekeeper(ctx, d, host), unsure: true}
	defer l.keeper.stop()
	beat, resync := time.NewTicker(heartbeat), time.NewTicker(d.options.Resync)
	defer beat.Stop()
	defer resync.Stop()
	for {
		d.mu.Lock()
		d.busySince = time.Now()
		d.mu.Unlock()
		if err := l.round(ctx); err != nil {
			return err
		}
		d.note(switchTrouble, nil)
		d.rest()
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-d.wake:
		case <-resync.C:
			l.unsure, l.done, l.unstored = true, nil, true
		case <-beat.C:
			l.refused = nil
			if err := host.bridge.CatchUp(ctx); err != nil {
				return err
			}
		}
	}
}

func (d *Daemon) rest() {
	d.mu.Lock()
	d.busySince = time.Time{}
	d.mu.Unlock()
	if d.options.Alive != nil {
		d.options.Alive()
	}
}

func (d *Daemon) pending() *offer {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.offer
}

// answer tells an offer's waiters how it went. An offer that failed stays, to be tried again.
func (d *Daemon) answer(o *offer, err error) {
	if o == nil {
		return
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, waiter := range o.waiters {
		waiter <- err
	}
	if o.waiters = nil; err == nil && d.offer == o {
		d.offer = nil
	}
}

// round derives everything from the whole state, never from the event that woke it.
func (l *loop) round(ctx context.Context) error {
	offered := l.pending()
	if offered != nil && offered != l.refused && l.done != nil {
		defer l.host.bridge.ExpectCommit(ctx)()
	}
	if offered != nil { // Whoever offers a port has seen it in OVSDB, and so must we.
		if err := l.host.bridge.CatchUp(ctx); err != nil {
			return err
		}
	}
	changed, err := l.observe(ctx)
	if err != nil {
		return err
	}
	if offered != nil && (offered != l.refused || changed) {
		err := l.accept(ctx, offered)
		if !isRefusal(err) {
			return err
		}
		l.refused = offered
		l.note(policyTrouble, err)
		l.answer(offered, err)
	}
	record := l.enforced()
	if record == nil && !l.host.held.Installed && changed {
		record, _ = l.config.store().Load(true) // An old policy beats none on a bare bridge.
	}
	if record != nil && (changed || l.done == nil || l.keeper.hasExpired()) {
		in, err := l.prepareWith(func() (*intent, error) { return l.host.prepare(record) })
		if err == nil && in.bundle.Len() > 0 && l.has(storeTrouble) && !l.config.store().Holds(record) {
			l.config.store().SetAside() // A policy that changed no flow when it came may do so now.
		}
		if err == nil {
			err = l.carryOut(ctx, in, true, func() {})
		}
		if err != nil {
			return err
		}
	}
	l.storeAgain()
	return nil
}

// observe brings the host's picture of the bridge up to date, and reports whether it changed.
func (l *loop) observe(ctx context.Context) (changed bool, err error) {
	foreign, err := l.host.bridge.FlowChanges(ctx, pipeline.Concerns)
	if err != nil {
		return false, err
	}
	if foreign != 0 || l.unsure {
		sleep(ctx, repairPause-time.Since(l.lastRepair))
		before := l.host.survey.Held
		if err := l.host.look(ctx); err != nil {
			return false, err
		}
		l.unsure, changed = false, true
		l.noteDrift(before)
	}
	view, err := l.host.bridge.View()
	if err != nil {
		return false, err
	}
	if view != l.view {
		l.view, changed = view, true
		l.mu.Lock()
		if ids := portIDs(view); l.portIDs == nil || !slices.Equal(ids, l.portIDs) {
			l.portIDs = ids
			signal(l.portsChanged)
		}
		l.mu.Unlock()
	}
	return l.host.bridge.PortsChanged() || changed, nil
}

func (l *loop) noteDrift(before flow.Set) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.latest == nil {
		return
	}
	if before.Flows == nil { // This is a new connection, perhaps to a new switch.
		before = l.latest.flows
	}
	if drift := flow.Diff(l.host.survey.Held, before); drift.Len() > 0 {
		l.counts.DriftRepairs++
		l.lastRepair = time.Now()
		l.log.Warn("the bridge has drifted; repairing", "missing_or_changed", len(drift.Add), "planted", len(drift.Delete))
	}
}

// prepareWith stops searching the predecessor's zone for ports that have nothing left in it.
func (l *loop) prepareWith(prepare func() (*intent, error)) (*intent, error) {
	if expired := l.keeper.takeExpired(); len(expired) > 0 {
		l.host.held.InheritedZones = maps.Clone(l.host.held.InheritedZones)
		maps.DeleteFunc(l.host.held.InheritedZones, func(zone, _ uint16) bool { return expired[zone] })
	}
	return prepare()
}

// knownFault is true of faults that a new file does not add. Without an older policy that is all
// of them: closing a port is then better than leaving every port unfiltered.
func (l *loop) knownFault(fault string) bool {
	record := l.enforced()
	if record == nil {
		return !l.host.held.Installed
	}
	in, err := l.host.bind(record)
	return err == nil && slices.Contains(in.bound.Faults, fault)
}

func (l *loop) accept(ctx context.Context, offered *offer) error {
	store, encoded := l.config.store(), make(chan []byte, 1)
	go func() { encoded <- offered.record.Encode() }() // This takes about as long as compiling.
	in, err := l.prepareWith(func() (*intent, error) { return l.host.prepareNew(offered.record, l.knownFault) })
	if err != nil {
		return err
	}
	storeErr, committed := in.stage(store, <-encoded), false
	if err = l.carryOut(ctx, in, false, func() { committed = true }); !committed {
		if !errors.Is(err, errUnconfirmed) {
			store.Discard()
		}
		l.unstored = l.unstored || storeErr != nil
		return err
	}
	l.note(policyTrouble, nil)
	if err == nil {
		l.answer(offered, nil)
	}
	if storeErr == nil {
		storeErr = store.Keep()
	}
	l.note(storeTrouble, storeErr)
	l.unstored = false
	return err
}

// storeAgain mends a state file that could not be written, or that has been damaged since.
func (l *loop) storeAgain() {
	record, store := l.enforced(), l.config.store()
	failing := l.has(storeTrouble)
	if record == nil || !l.unstored && !failing {
		return
	}
	l.unstored = false
	if !failing && store.Holds(record) {
		return
	}
	err := store.Stage(record.Encode())
	if err == nil {
		err = store.Keep()
	}
	l.note(storeTrouble, err)
}

// carryOut calls committed as soon as the switch has confirmed the bundle.
func (l *loop) carryOut(ctx context.Context, in *intent, restoring bool, committed func()) error {
	start := time.Now()
	if err := l.host.commit(ctx, in, restoring); err != nil {
		l.unsure = true
		return err
	}
	committed()
	l.publish(in, time.Since(start))
	withLimits := l.done == nil || !in.bound.Zones.SameLimits(l.done.bound.Zones)
	flagged, err := l.host.finish(ctx, in, withLimits)
	if err != nil {
		return err
	}
	if l.options.EndRestoreWait && in.view.RestoreWait {
		if err := l.host.bridge.EndRestoreWait(ctx); err != nil {
			return err
		}
	}
	// Any change beyond our own is someone else's.
	seen, err := l.host.bridge.FlowChanges(ctx, pipeline.Concerns)
	if l.unsure = seen != in.bundle.Len(); l.unsure {
		signal(l.wake)
	}
	if moved := in.bundle.Len() > 0 || flagged || restoring; err == nil && (moved || l.done == nil) {
		if in.view.Userspace && in.bundle.Len() > 0 { // This is quick; the kernel's wait is not.
			err = l.host.bridge.Settle(ctx, in.view)
		}
		l.keeper.follow(in, !in.view.Userspace && in.bundle.Len() > 0)
	}
	l.done = in
	return err
}

func (l *loop) publish(in *intent, took time.Duration) {
	warnings := l.host.warnings(in)
	l.mu.Lock()
	defer l.mu.Unlock()
	var knownFaults []string
	if l.latest != nil {
		knownFaults = l.latest.bound.Faults
	}
	for _, warning := range slices.Concat(warnings, in.bound.Faults) {
		if !slices.Contains(l.warnings, warning) && !slices.Contains(knownFaults, warning) {
			l.log.Warn(warning)
		}
	}
	for _, name := range in.becomingUnfiltered() {
		l.log.Warn("a port is no longer filtered", "interface", name)
	}
	if in.record != l.record {
		l.confirmed = in.record.Accepted
	}
	l.record, l.latest, l.warnings = in.record, in, warnings
	if in.bundle.Len() > 0 {
		l.counts.Commits++
		l.counts.CommitTime += took.Seconds()
		l.counts.FlowsChanged += uint64(in.bundle.Len())
		l.log.Info("committed", "added", len(in.bundle.Add), "deleted", len(in.bundle.Delete), "flows", len(in.flows.Flows), "took", took)
	}
}
