package enforce

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ovsfw/ovsfw/firewall/internal/change"
	"github.com/ovsfw/ovsfw/firewall/internal/survey"
	"github.com/ovsfw/ovsfw/firewall/internal/takeover"
)

// A takeover that fails its check interrupts traffic, so the pause before each further try doubles.
const firstPause, longestPause = time.Minute, time.Hour

// Takeovers is what must be remembered of takeovers for longer than one connection lasts.
type Takeovers struct {
	// unproved is one whose bundle may be in, and that has been neither proved nor undone.
	unproved *attempt
	// failure is why the last one was undone, and the answer to any other until notBefore.
	failure   error
	pause     time.Duration
	notBefore time.Time
}

type attempt struct {
	change *change.Change
	probes *takeover.Probes
	// reached and flags are as they were under Neutron's driver.
	reached []map[string]bool
	flags   floodFlags
}

// IsTakeoverRefused reports whether err says that Neutron's driver stays in charge.
func IsTakeoverRefused(err error) bool { return errors.As(err, new(*takeover.Error)) }

// beginTakeover refuses one that would do harm, and otherwise notes where packets get now.
func (e *Enforcer) beginTakeover(ctx context.Context, c *change.Change) error {
	if time.Now().Before(e.Takeovers.notBefore) {
		return e.Takeovers.failure
	}
	if err := takeover.Vet(c); err != nil {
		return err
	}
	ports, err := e.bridge.Ports(ctx)
	if err != nil {
		return err
	}
	a := &attempt{change: c, probes: takeover.NewProbes(c), flags: floodFlags{found: ports, early: c.WrongFlags(ports)}}
	if a.reached, err = e.bridge.Reach(ctx, a.probes.Packets); err == nil {
		e.Takeovers.unproved = a
	}
	return err
}

// proveTakeover has the switch show that traffic goes on after a takeover's bundle, if there was one,
// and otherwise puts the old flows back. Any error but that refusal leaves this to be done again.
func (e *Enforcer) proveTakeover(ctx context.Context) error {
	t, a := e.Takeovers, e.Takeovers.unproved
	if a == nil {
		return nil
	}
	ctx = context.WithoutCancel(ctx) // A daemon that is told to stop must not leave the host cut off.
	bridge, err := e.readBridge(ctx)
	if err != nil {
		return err
	}
	if !bridge.Survey.Installed || bridge.Survey.Charge == survey.SteppedAside { // The bundle is not in.
		t.unproved = nil
		return nil
	}
	reached, err := e.bridge.Reach(ctx, a.probes.Packets)
	failure := a.probes.Compare(a.reached, reached, err)
	if failure == nil {
		*t = Takeovers{}
		return nil
	}
	t.pause = min(max(2*t.pause, firstPause), longestPause)
	t.failure, t.notBefore = failure, time.Now().Add(t.pause)
	e.stale, e.settled = true, false
	if err := e.bridge.Commit(ctx, a.change.Undo()); err != nil {
		return fmt.Errorf("the takeover failed its check, and is not undone yet: %s", err.Error()) // It is no verdict on a policy.
	}
	t.unproved = nil
	e.restoreFlags(ctx, a.flags)
	return errors.Join(failure, e.bridge.Settle(ctx, a.change.View))
}
