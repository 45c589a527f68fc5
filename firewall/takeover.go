package firewall

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/ovsfw/ovsfw/firewall/bridge/openflow"
	"github.com/ovsfw/ovsfw/firewall/flow"
	"github.com/ovsfw/ovsfw/firewall/health"
	"github.com/ovsfw/ovsfw/firewall/plan"
	"github.com/ovsfw/ovsfw/firewall/state"
)

// A takeover that fails its check interrupts traffic, so the pause before each further try doubles.
const firstPause, longestPause = time.Minute, time.Hour

// Takeovers is what must be remembered of takeovers for longer than one connection lasts.
type Takeovers struct {
	// failure is why the last one was undone, and the answer to any other until notBefore.
	failure   error
	pause     time.Duration
	notBefore time.Time
}

// An attempt is a takeover whose bundle may be in, and that has been neither proved nor undone. It is kept
// in a note, so that the next writer sees it through if this one dies.
type attempt struct {
	Proof health.Proof
	// Flows, as a dump, and NoFlood are as they were under Neutron's driver.
	Flows   string
	NoFlood map[uint16]bool
}

// IsTakeoverRefused reports whether err says that Neutron's driver stays in charge.
func IsTakeoverRefused(err error) bool { return errors.As(err, new(*health.TakeoverError)) }

// beginTakeover refuses one that would do harm, and otherwise notes where packets get now.
func (e *Enforcer) beginTakeover(ctx context.Context, c *plan.Change) error {
	if time.Now().Before(e.Takeovers.notBefore) {
		return e.Takeovers.failure
	}
	if err := health.VetTakeover(c); err != nil {
		return err
	}
	ports, err := e.bridge.Ports(ctx)
	if err != nil {
		return err
	}
	probes := health.NewProbes(c)
	reached, err := e.bridge.Reach(ctx, probes.Packets)
	if err != nil {
		return err
	}
	var dump strings.Builder
	for _, f := range c.Before.Replaced {
		fmt.Fprintln(&dump, f)
	}
	a := attempt{Proof: probes.Proof(reached), Flows: dump.String(), NoFlood: map[uint16]bool{}}
	for number := range c.WrongFlags(ports) {
		a.NoFlood[number] = ports[number].NoFlood
	}
	note, _ := json.Marshal(a) // It holds no type whose encoding can fail.
	return e.store.WriteNote(state.Takeover, string(note))
}

// proveTakeover has the switch show that traffic goes on after a takeover's bundle, if there was one,
// and otherwise puts the old flows back. Any error but that refusal leaves this to be done again.
func (e *Enforcer) proveTakeover(ctx context.Context) error {
	var a attempt
	if note := e.store.ReadNote(state.Takeover); note == "" {
		return nil
	} else if json.Unmarshal([]byte(note), &a) != nil {
		return e.store.WriteNote(state.Takeover, "")
	}
	ctx = context.WithoutCancel(ctx) // A daemon that is told to stop must not leave the host cut off.
	bridge, err := e.readBridge(ctx)
	if err != nil {
		return err
	}
	if !bridge.Survey.Installed || bridge.Survey.Charge == plan.SteppedAside { // The bundle is not in.
		return e.store.WriteNote(state.Takeover, "")
	}
	t := e.Takeovers
	failure := a.Proof.Check(e.bridge.Reach(ctx, a.Proof.Packets()))
	if failure == nil {
		*t = Takeovers{}
		return e.store.WriteNote(state.Takeover, "")
	}
	t.pause = min(max(2*t.pause, firstPause), longestPause)
	t.failure = failure
	t.notBefore = time.Now().Add(t.pause)
	if err := e.undoTakeover(ctx, bridge, a); err != nil {
		return fmt.Errorf("the takeover failed its check, and is not undone yet: %s", err.Error()) // It is no verdict on a policy.
	}
	return errors.Join(failure, e.store.WriteNote(state.Takeover, ""), e.bridge.Settle(ctx, bridge.View))
}

func (e *Enforcer) undoTakeover(ctx context.Context, bridge plan.Bridge, a attempt) error {
	replaced, err := flow.ParseDump(a.Flows)
	if err != nil {
		return err
	}
	e.stale = true
	e.settled = false
	if err := e.bridge.Commit(ctx, bridge.Undo(replaced)); err != nil {
		return err
	}
	ports, err := e.bridge.Ports(ctx)
	if err != nil {
		return err
	}
	before := map[uint16]openflow.PortState{}
	for number, noFlood := range a.NoFlood {
		if port, plugged := ports[number]; plugged {
			port.NoFlood = noFlood
			before[number] = port
		}
	}
	_ = e.bridge.SetNoFlood(ctx, before) // A port may have just left.
	return nil
}
