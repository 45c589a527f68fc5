package firewall

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/ovsfw/ovsfw/firewall/bridge"
	"github.com/ovsfw/ovsfw/firewall/control"
	"github.com/ovsfw/ovsfw/firewall/overlay"
	"github.com/ovsfw/ovsfw/firewall/state"
)

// restorePatience is how long a switch that has just started may take to serve a bridge, and a daemon to find it.
const restorePatience = 10 * time.Second

// Restore returns when the bridge has its last good policy, as after a restart of the switch. If a daemon runs,
// that does the work. Restored is false then, and for a bridge that has no policy or is left to Neutron's driver.
func Restore(ctx context.Context, config Config) (restored bool, err error) {
	if err := config.Validate(); err != nil {
		return false, err
	}
	for start := time.Now(); ; time.Sleep(retryPause) {
		_, err = control.Carry(ctx, config.Place(), overlay.Order{})
		mayPass := !errors.Is(err, state.ErrNoPolicy)
		if errors.Is(err, control.ErrNoDaemon) {
			err = restoreAlone(ctx, config)
			restored = err == nil
			mayPass = errors.Is(err, state.ErrHeld)
		}
		switch {
		case err == nil, errors.Is(err, ErrLeftAlone), errors.Is(err, state.ErrNoPolicy) && !config.Place().Store().Exists():
			return restored, nil
		case !mayPass || ctx.Err() != nil || time.Since(start) > restorePatience:
			return false, err
		}
	}
}

func restoreAlone(ctx context.Context, config Config) error {
	if !config.Place().Store().Exists() {
		return state.ErrNoPolicy
	}
	b, err := bridge.Open(ctx, config.RunDir, config.Bridge, func() {})
	if err != nil {
		return err
	}
	defer b.Close()
	return RestoreAfterStart(ctx, b, config.Place())
}

// StandBy keeps each bridge of the state directory at its last good policy for as long as it has no daemon,
// until ctx ends. With only set, it sees to config's bridge alone. Config must have a Log.
func StandBy(ctx context.Context, config Config, only bool) {
	var running sync.WaitGroup
	defer running.Wait()
	known := map[string]bool{}
	for look := time.Tick(standbyPause); ; {
		bridges, _ := Bridges(config) // A directory that cannot be read has no policy to keep.
		for _, b := range bridges {
			if known[b.Bridge] || only && b.Bridge != config.Bridge {
				continue
			}
			known[b.Bridge] = true
			running.Go(func() {
				KeepRecordingUses(ctx, b, standbyResync, func() (last *state.Record) {
					if !control.IsRunning(ctx, b.Place()) {
						last, _ = b.Place().Store().Load()
					}
					return last
				})
			})
			running.Go(func() {
				RunStandby(ctx, StandbyConfig{
					Place: b.Place(), Log: config.Log.With("bridge", b.Bridge), AgentGrace: AgentGrace,
					DaemonRuns: func() bool { return control.IsRunning(ctx, b.Place()) },
					Connect: func(ctx context.Context, wake func()) (Switch, error) {
						return bridge.Open(ctx, b.RunDir, b.Bridge, wake)
					},
				})
			})
		}
		select {
		case <-ctx.Done():
			return
		case <-look:
		}
	}
}
