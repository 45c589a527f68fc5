package firewall

import (
	"context"
	"errors"
	"net/netip"
	"time"

	"github.com/ovsfw/ovsfw/firewall/internal/amend"
	"github.com/ovsfw/ovsfw/firewall/internal/bridge"
	"github.com/ovsfw/ovsfw/firewall/internal/control"
	"github.com/ovsfw/ovsfw/firewall/internal/enforce"
	"github.com/ovsfw/ovsfw/firewall/policy"
)

// Ordered is how a change to the policy in force went.
type Ordered struct {
	// ByDaemon is false if none is running. Nothing then expires until the next change.
	ByDaemon bool `json:"by_daemon"`
	// Restored is the policy's number in the history while a rollback holds, or 0.
	Restored int `json:"restored,omitempty"`
}

// carry has the daemon carry out an order, or does it where there is none.
func carry(ctx context.Context, config Config, order amend.Order) (Ordered, error) {
	if err := config.check(); err != nil {
		return Ordered{}, err
	}
	restored, err := control.Carry(ctx, config.place(), order)
	if !errors.Is(err, control.ErrNoDaemon) {
		return Ordered{ByDaemon: true, Restored: restored}, exported(err)
	}
	b, err := bridge.Open(ctx, config.RunDir, config.Bridge, func() {})
	if err != nil {
		return Ordered{}, err
	}
	defer b.Close()
	record, err := enforce.Carry(ctx, b, config.place(), order)
	if err != nil {
		return Ordered{}, exported(err)
	}
	return Ordered{Restored: record.Restored}, nil
}

// Block cuts a prefix off from every filtered port, both ways, until a time or, if that is zero, for good.
// It outlasts the source's changes, and replaces an earlier block of the same prefix.
func Block(ctx context.Context, config Config, prefix netip.Prefix, until time.Time) (Ordered, error) {
	return carry(ctx, config, amend.Order{Block: &policy.Block{Prefix: prefix, Until: until}})
}

// Unblock ends a [Block] of exactly this prefix.
func Unblock(ctx context.Context, config Config, prefix netip.Prefix) (Ordered, error) {
	if !prefix.IsValid() {
		return Ordered{}, errors.New("there is no address to unblock")
	}
	return carry(ctx, config, amend.Order{Unblock: prefix})
}

// AddLearned tells the daemon what VMs have learned on another host. It checks each address as it does
// those that it hears of, takes what it may, and returns the reasons for the rest. Without a daemon
// nothing is learned, and that is no error.
func AddLearned(ctx context.Context, config Config, learned []policy.Learned) error {
	if err := config.check(); err != nil || len(learned) == 0 {
		return err
	}
	if _, err := control.Carry(ctx, config.place(), amend.Order{Learned: learned}); !errors.Is(err, control.ErrNoDaemon) {
		return exported(err)
	}
	return nil
}

// Reload has the daemon read its source, and returns when it enforces what it found, or with held, when
// it has found no change and keeps to a rollback. A [PolicyError] says that it refused the policy.
func Reload(ctx context.Context, config Config) (held bool, err error) {
	if err := config.check(); err != nil {
		return false, err
	}
	held, err = control.Reload(ctx, config.place())
	return held, exported(err)
}
