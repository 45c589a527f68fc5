package daemon

import (
	"context"

	"github.com/ovsfw/ovsfw/firewall/state"
)

// A stateDirHold is the daemon's lock and socket in the state directory. A disk that takes no new file is
// no reason to leave the bridge unfiltered, so the daemon runs without them, and keeps trying.
type stateDirHold struct {
	// Each is nil until the daemon has what it undoes.
	unlock, stopServing func()
}

func (d *Daemon) lockStateDir(ctx context.Context) error {
	if d.stateDir.unlock != nil {
		return nil
	}
	unlock, err := state.Lock(ctx, d.config.Place.StateLock(), state.Daemon)
	if err == nil {
		d.stateDir.unlock = unlock
	}
	return err
}

// occupyStateDir takes what the daemon still lacks there, and notes how that went.
func (d *Daemon) occupyStateDir(ctx context.Context) error {
	err := d.lockStateDir(ctx)
	if err == nil && d.stateDir.stopServing == nil {
		d.stateDir.stopServing, err = d.config.Serve(d.config.Place.Socket(), d)
	}
	if err == nil || state.IsDiskFault(err) {
		d.note(stateDirTrouble, err)
	}
	return err
}

// serveSpare lets "fwctl status" find a daemon that has no socket in the state directory. The spare socket is in the switch's
// directory, so it lasts for one connection.
func (d *Daemon) serveSpare() (stop func()) {
	if d.stateDir.stopServing == nil {
		stop, err := d.config.Serve(d.config.Place.SpareSocket(), d)
		if err == nil {
			return stop
		}
		d.config.Log.Warn("other fwctl commands cannot reach the daemon", "error", err)
	}
	return func() {}
}

func (d *Daemon) releaseStateDir() {
	for _, undo := range []func(){d.stateDir.stopServing, d.stateDir.unlock} {
		if undo != nil {
			undo()
		}
	}
}
