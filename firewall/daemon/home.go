package daemon

import (
	"context"

	"github.com/ovsfw/ovsfw/firewall/state"
)

// A home is the daemon's lock and socket in the state directory. A disk that takes no new file is
// no reason to leave the bridge unfiltered, so the daemon runs without them, and keeps trying.
type home struct {
	// Each is nil until the daemon has what it undoes.
	unlock, stopServing func()
}

func (d *Daemon) lockStateDir(ctx context.Context) error {
	if d.home.unlock != nil {
		return nil
	}
	unlock, err := state.Lock(ctx, d.config.Place.StateLock(), state.Daemon)
	if err == nil {
		d.home.unlock = unlock
	}
	return err
}

// occupyStateDir takes what the daemon still lacks there, and notes how that went.
func (d *Daemon) occupyStateDir(ctx context.Context) error {
	err := d.lockStateDir(ctx)
	if err == nil && d.home.stopServing == nil {
		d.home.stopServing, err = d.config.Serve(d.config.Place.Socket(), d)
	}
	if err == nil || state.IsDiskFault(err) {
		d.note(homeTrouble, err)
	}
	return err
}

// serveSpare lets "fwctl status" find a daemon that has no home. The spare socket is in the switch's
// directory, so it lasts for one connection.
func (d *Daemon) serveSpare() (stop func()) {
	if d.home.stopServing == nil {
		stop, err := d.config.Serve(d.config.Place.SpareSocket(), d)
		if err == nil {
			return stop
		}
		d.config.Log.Warn("other fwctl commands cannot reach the daemon", "error", err)
	}
	return func() {}
}

func (d *Daemon) leaveHome() {
	for _, undo := range []func(){d.home.stopServing, d.home.unlock} {
		if undo != nil {
			undo()
		}
	}
}
