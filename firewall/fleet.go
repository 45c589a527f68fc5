package firewall

import (
	"context"
	"time"

	"github.com/ovsfw/ovsfw/firewall/bridge"
	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/firewall/state"
)

// FleetPolicy returns the policy that is enforced, as it was offered, if it came from a fleet. Else it is nil.
func (d *Daemon) FleetPolicy() *policy.Policy {
	if record := d.daemon.Offered(); record != nil && record.Source == state.Fleet {
		return record.Policy
	}
	return nil
}

// PluggedMACs returns the MACs of the policy's ports that are on the bridge, or nil before the first commit.
func (d *Daemon) PluggedMACs() []policy.MAC { return d.daemon.PluggedMACs() }

// SystemID returns the switch's external_ids:system-id. It waits for a switch that is not there, until ctx ends.
func (d *Daemon) SystemID(ctx context.Context) (string, error) {
	for {
		if id, err := d.readSystemID(ctx); err == nil { // The daemon's status has the error.
			return id, nil
		}
		select {
		case <-ctx.Done():
			return "", ctx.Err()
		case <-time.After(time.Second):
		}
	}
}

func (d *Daemon) readSystemID(ctx context.Context) (string, error) {
	b, err := bridge.Open(ctx, d.config.RunDir, d.config.Bridge, func() {})
	if err != nil {
		return "", err
	}
	defer b.Close()
	view, err := b.View()
	if err != nil {
		return "", err
	}
	return view.SystemID, nil
}
