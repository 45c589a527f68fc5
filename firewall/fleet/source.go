package fleet

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/ovsfw/ovsfw/firewall"
	"github.com/ovsfw/ovsfw/firewall/daemon"
	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/firewall/state"
)

// HostSource is one policy for many hosts, in etcd.
type HostSource struct {
	// Member's ID may be empty. It then comes from the switch that Config names.
	Member
	Config firewall.Config
}

// Kind implements [Source].
func (HostSource) Kind() state.Source { return state.Fleet }

// Check passes a cluster that is away.
func (f HostSource) Check() error {
	err := f.Cluster.Check()
	if err == nil && f.ID != "" {
		err = CheckHostID(f.ID)
	}
	if err != nil {
		return daemon.InputError{Err: err}
	}
	return nil
}

// Read implements [Source].
func (f HostSource) Read(ctx context.Context, _ func() ([]string, error)) (*policy.Policy, error) {
	admin, err := Open(ctx, f.Cluster)
	if err != nil {
		return nil, err
	}
	defer admin.Close()
	return admin.Read(ctx)
}

// Follow implements [Source].
func (f HostSource) Follow(ctx context.Context, d *daemon.Daemon, reload <-chan os.Signal) error {
	if f.ID == "" {
		systemID, err := awaitSystemID(ctx, f.Config)
		if err != nil {
			return nil //nolint:nilerr // It fails only when ctx ends.
		}
		if systemID == "" {
			return daemon.InputError{Err: errors.New("the switch has no external_ids:system-id; name this host with --host-id")}
		}
		f.ID = systemID + "." + f.Config.Bridge
	}
	if err := CheckHostID(f.ID); err != nil {
		return daemon.InputError{Err: fmt.Errorf("%w; name this host with --host-id", err)}
	}
	f.Config.Log.Info("following the fleet", "prefix", f.Cluster.Prefix, "host_id", f.ID)
	f.Uses = f.Config.Place().Store().Uses
	f.Member.Follow(ctx, d, reload)
	return nil
}

// awaitSystemID returns the switch's external_ids:system-id. It waits for a switch that is not there, until ctx ends.
func awaitSystemID(ctx context.Context, config firewall.Config) (string, error) {
	read := func() (string, error) {
		host, err := firewall.Open(ctx, config)
		if err != nil {
			return "", err // The daemon's status has it too.
		}
		defer host.Close()
		view, err := host.Bridge.View()
		if err != nil {
			return "", err
		}
		return view.SystemID, nil
	}
	return backoff.Retry(ctx, read, backoff.WithBackOff(backoff.NewConstantBackOff(time.Second)), backoff.WithMaxElapsedTime(0))
}
