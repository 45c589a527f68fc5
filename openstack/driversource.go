package openstack

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/user"
	"path/filepath"
	"strconv"

	"github.com/ovsfw/ovsfw/firewall/daemon"
	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/firewall/state"
)

// DriverSource is Neutron's agent, which sends the policy to a socket.
type DriverSource struct {
	Socket string
	// Owner, unless empty, is the name or uid of the user that may use the socket.
	Owner    string
	Settings policy.Settings
	// Version is that of fwctl.
	Version string
}

// Kind implements [Source].
func (DriverSource) Kind() state.Source { return state.Driver }

// Check implements [Source].
func (d DriverSource) Check() error {
	_, err := d.OwnersID()
	return err
}

// Read fails: only the agent can say what its policy is.
func (DriverSource) Read(context.Context, func() ([]string, error)) (*policy.Policy, error) {
	return nil, errors.New("only the daemon takes a policy from Neutron's agent")
}

// Follow implements [Source].
func (d DriverSource) Follow(ctx context.Context, daemon *daemon.Daemon, _ <-chan os.Signal) error {
	uid, err := d.OwnersID()
	if err != nil {
		return err
	}
	if dir := filepath.Dir(d.Socket); d.Owner != "" && os.Mkdir(dir, 0o711) == nil {
		if err := os.Chmod(dir, 0o711); err != nil { // Whatever the umask, the owner must get through.
			return err
		}
	}
	stop, err := ServeDriver(d.Socket, d.Version, d.Settings, daemon)
	if err != nil {
		return err
	}
	defer stop()
	if d.Owner != "" {
		if err := os.Lchown(d.Socket, uid, -1); err != nil {
			return fmt.Errorf("cannot give the driver socket to %s: %w", d.Owner, err)
		}
	}
	daemon.Report(nil)
	<-ctx.Done()
	return nil
}

// OwnersID is the uid that gets the socket.
func (d DriverSource) OwnersID() (int, error) {
	if uid, err := strconv.Atoi(d.Owner); err == nil || d.Owner == "" {
		return uid, nil
	}
	account, err := user.Lookup(d.Owner)
	if err != nil {
		return 0, daemon.InputError{Err: fmt.Errorf("--driver-socket-owner: %w", err)}
	}
	return strconv.Atoi(account.Uid)
}
