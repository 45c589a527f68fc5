// Package firewall is the only code that changes a bridge. Apply, the daemon, the standby and remove all go
// through one transaction, [Enforcer.Run], and then [Sweep]. The commands that run once start at [Host], or at
// an order such as [Block]. docs/architecture.md shows how the packages below fit together.
package firewall

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"math"
	"strings"
	"time"

	"github.com/ovsfw/ovsfw/firewall/control"
	"github.com/ovsfw/ovsfw/firewall/plan"
	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/firewall/state"
)

// Config says which bridge to manage, and how.
type Config struct {
	Bridge   string
	StateDir string
	// RunDir is where the switch's sockets are.
	RunDir string
	// Log may be nil.
	Log *slog.Logger

	Source state.Source
	// CloseNewPorts drops what a newly plugged port sends until the next commit.
	CloseNewPorts bool
	// Cookie, unless 0, replaces the agent's cookie or the default one.
	Cookie uint64
	// FirstZone and LastZone, unless 0, replace the conntrack zones 32768 to 65535.
	FirstZone, LastZone uint16
}

// Validate checks what a user has typed.
func (c Config) Validate() error {
	if c.Bridge == "" || strings.ContainsAny(c.Bridge, "/\x00") {
		return fmt.Errorf("%q is not a bridge's name", c.Bridge)
	}
	if choices := c.Choices(); choices.FirstZone >= choices.LastZone {
		return fmt.Errorf("zones %d-%d are not a range", choices.FirstZone, choices.LastZone)
	}
	return nil
}

// Place says where the bridge's files are.
func (c Config) Place() state.Place {
	return state.Place{Bridge: c.Bridge, StateDir: c.StateDir, RunDir: c.RunDir}
}

// Choices returns a record that lacks only its policy.
func (c Config) Choices() state.Record {
	return state.Record{
		Source: cmp.Or(c.Source, state.File), CloseNewPorts: c.CloseNewPorts, Cookie: c.Cookie,
		FirstZone: cmp.Or(c.FirstZone, 32768), LastZone: cmp.Or(c.LastZone, 65535),
	}
}

// Check returns a [plan.PolicyError] for a policy that no bridge with all of its ports could enforce. A fleet's
// ports are spread over many bridges, so there each must only fit by itself.
func Check(p *policy.Policy, forFleet bool) error {
	if err := plan.Validate(p); err != nil {
		return err
	}
	faults := plan.FaultsOfEachPort(p)
	if len(faults) == 0 && !forFleet {
		faults = plan.Faults(p, plan.BindOptions{LastZone: math.MaxUint16})
	}
	if len(faults) > 0 {
		return &plan.PolicyError{Faults: faults}
	}
	return nil
}

// LastGood returns the policy that was last enforced on the bridge, or [state.ErrNoPolicy].
func LastGood(ctx context.Context, config Config) (*policy.Policy, error) {
	record, err := LastRecord(ctx, config)
	if err != nil {
		return nil, err
	}
	return record.Policy, nil
}

// LastRecord is [LastGood] with the policy's source and standing.
func LastRecord(ctx context.Context, config Config) (*state.Record, error) {
	record, err := control.LastGood(ctx, config.Place())
	if err != nil {
		return nil, err
	}
	if record == nil {
		return nil, state.ErrNoPolicy
	}
	record.Policy = record.Policy.WithoutExpiredRules(time.Now()) // Without a daemon, the switch has ended those by itself.
	return record, nil
}
