package firewall

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/ovsfw/ovsfw/firewall/pipeline"
	"github.com/ovsfw/ovsfw/firewall/state"
)

// The standby looks after a bridge while it has no daemon. Flows alone cannot tell whose a new interface is, nor
// come back after another program has deleted them. So the package runs this beside the switch, whether the
// service is enabled or not. It does nothing while a daemon runs, or where no policy is stored.

const (
	// standbyPause is how soon a daemon's end or start is noticed.
	standbyPause = 100 * time.Millisecond
	// AgentGrace lets a daemon restart without Neutron's agent noticing.
	AgentGrace = 5 * time.Second
	// standbyResync is the time between full comparisons. Each also gives time-outs to the flows that now end soon.
	standbyResync = time.Minute
	// storeRetry is the pause between tries to store a policy that found the disk full.
	storeRetry = 3 * time.Second
	// longestRetry is for a failure that lasts, such as a bridge that has been deleted.
	longestRetry = 2 * time.Second
)

// StandbyConfig is all that a standby needs.
type StandbyConfig struct {
	Place      state.Place
	Log        *slog.Logger
	AgentGrace time.Duration
	DaemonRuns func() bool
	// Connect opens the bridge, which calls wake when anything on it changes.
	Connect func(ctx context.Context, wake func()) (Switch, error)
}

// RunStandby works until ctx ends.
func RunStandby(ctx context.Context, config StandbyConfig) {
	retry := &backoff.ExponentialBackOff{InitialInterval: standbyPause, Multiplier: 1.2, MaxInterval: longestRetry}
	daemonSeen := time.Now()
	lastError := ""
	for ctx.Err() == nil {
		pause := standbyPause
		start := time.Now()
		if config.DaemonRuns() || !config.Place.Store().Exists() {
			daemonSeen = time.Now()
			lastError = ""
			retry.Reset()
		} else if err := config.keep(ctx, daemonSeen.Add(config.AgentGrace)); err != nil && ctx.Err() == nil {
			if err.Error() != lastError && !errors.Is(err, state.ErrHeld) {
				config.Log.Warn("the bridge is not looked after", "reason", err)
			}
			if time.Since(start) > longestRetry {
				retry.Reset()
			}
			pause = retry.NextBackOff()
			lastError = err.Error()
		}
		select {
		case <-ctx.Done():
		case <-time.After(pause):
		}
	}
}

// keep works over one connection, until a daemon comes.
func (config StandbyConfig) keep(ctx context.Context, parkAgentAt time.Time) error {
	changed := make(chan struct{}, 1)
	bridge, err := config.Connect(ctx, func() {
		select {
		case changed <- struct{}{}:
		default:
		}
	})
	if err != nil {
		return err
	}
	defer bridge.Close()
	if err := bridge.MonitorFlows(ctx, pipeline.IsTimedEvent); err != nil {
		return err
	}
	s := NewStandby(bridge, config.Place)
	for compared := time.Now(); ; {
		if time.Since(compared) >= standbyResync {
			compared = time.Now()
			s.Distrust()
		}
		parkAgent := !time.Now().Before(parkAgentAt)
		mended, err := s.Step(ctx, parkAgent)
		// On the way back the flows are another's to change, and reading them again for each would slow that down.
		if errors.Is(err, ErrLeftAlone) {
			config.wait(ctx, nil, time.Now().Add(standbyResync))
			return nil
		}
		if err != nil {
			return err
		}
		if mended {
			config.Log.Info("no daemon runs; the bridge has its last good policy again")
		}
		due := append(s.Due(), compared.Add(standbyResync))
		if !parkAgent {
			due = append(due, parkAgentAt)
		}
		if !config.wait(ctx, changed, slices.MinFunc(due, time.Time.Compare)) {
			return nil
		}
	}
}

// wait returns false if there is no more to do, because a daemon has come.
func (config StandbyConfig) wait(ctx context.Context, changed <-chan struct{}, due time.Time) bool {
	start := time.Now()
	for isDue := time.After(time.Until(due)); ctx.Err() == nil && !config.DaemonRuns(); {
		select {
		case <-changed:
			return !config.DaemonRuns()
		case <-isDue:
			return true
		case <-ctx.Done():
		case <-time.After(standbyPause):
			if time.Since(start) > storeRetry && config.Place.Store().IsOnlyInMemory() {
				return true
			}
		}
	}
	return false
}
