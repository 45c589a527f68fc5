package firewall

import (
	"context"
	"errors"
	"os"
	"time"

	"github.com/ovsfw/ovsfw/firewall/bridge"
	"github.com/ovsfw/ovsfw/firewall/control"
	"github.com/ovsfw/ovsfw/firewall/overlay"
	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/firewall/report"
	"github.com/ovsfw/ovsfw/firewall/state"
)

// carry has the daemon carry out an order, or does it where there is none.
func carry(ctx context.Context, config Config, order overlay.Order) (report.Ordered, error) {
	if err := config.Validate(); err != nil {
		return report.Ordered{}, err
	}
	for start := time.Now(); ; time.Sleep(retryPause) {
		restored, err := control.Carry(ctx, config.Place(), order)
		if !errors.Is(err, control.ErrNoDaemon) {
			return report.Ordered{ByDaemon: true, Restored: restored}, err
		}
		ordered, err := carryAlone(ctx, config, order)
		// A daemon may have started meanwhile.
		if !errors.Is(err, state.ErrHeld) || !control.IsRunning(ctx, config.Place()) && time.Since(start) > daemonStart {
			return ordered, err
		}
	}
}

const (
	retryPause = 20 * time.Millisecond
	// daemonStart is how long a daemon may hold the lock before it listens.
	daemonStart = 2 * time.Second
)

func carryAlone(ctx context.Context, config Config, order overlay.Order) (report.Ordered, error) {
	if _, err := os.Stat(config.RunDir); err == nil { // Or else there is no switch, as Open will say.
		unlock, _ := state.Lock(ctx, config.Place().QueueLock(), "fwctl") // It only spares the switch. The bridge has its own locks.
		defer unlock()
	}
	b, err := bridge.Open(ctx, config.RunDir, config.Bridge, func() {})
	if err != nil {
		return report.Ordered{}, err
	}
	defer b.Close()
	record, err := CarryOrder(ctx, b, config.Place(), order)
	if err != nil {
		return report.Ordered{}, err
	}
	return report.Ordered{Restored: record.Restored}, nil
}

// Block adds a block, in the place of its owner's earlier one of the same prefix. It outlasts the source's changes.
func Block(ctx context.Context, config Config, block policy.Block) (report.Ordered, error) {
	return carry(ctx, config, overlay.Order{Block: &block})
}

// Unblock ends the blocks that the request [policy.BlockID.Lifts].
func Unblock(ctx context.Context, config Config, request policy.BlockID) (report.Ordered, error) {
	return carry(ctx, config, overlay.Order{
		Unblock: request.Prefix, UnblockAll: !request.Prefix.IsValid(), Owner: request.Owner, Culprit: request.Culprit, Network: request.Network,
	})
}

// Quarantine cuts off the VM that the block's Port names, in any way that users do.
func Quarantine(ctx context.Context, config Config, asked policy.Block) (report.Ordered, error) {
	return carry(ctx, config, overlay.Order{Quarantine: &asked})
}

// Release ends this host's quarantine of a VM.
func Release(ctx context.Context, config Config, name string) (report.Ordered, error) {
	return carry(ctx, config, overlay.Order{Release: name})
}

// AddLearned tells the daemon what VMs have learned and resolved on another host. It checks each address as it does
// those that it hears of, takes what it may, and returns the reasons for the rest. Without a daemon
// nothing is learned, and that is no error.
func AddLearned(ctx context.Context, config Config, learned []policy.Learned, resolved []policy.Resolved) error {
	if err := config.Validate(); err != nil || len(learned)+len(resolved) == 0 {
		return err
	}
	if _, err := control.Carry(ctx, config.Place(), overlay.Order{Learned: learned, Resolved: resolved}); !errors.Is(err, control.ErrNoDaemon) {
		return err
	}
	return nil
}

// Reload has the daemon read its source, and returns when it enforces what it found, or with held, when
// it has found no change and keeps to a rollback. A [PolicyError] says that it refused the policy.
func Reload(ctx context.Context, config Config) (held bool, err error) {
	if err := config.Validate(); err != nil {
		return false, err
	}
	held, err = control.Reload(ctx, config.Place())
	return held, err
}

// Forget ends learned addresses. A VM that rightly has one gets it back with its next packet.
func Forget(ctx context.Context, config Config, which overlay.Forgotten) (report.Ordered, error) {
	return carry(ctx, config, overlay.Order{Forget: &which})
}
