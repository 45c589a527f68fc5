// Package bridge does all the talking to Open vSwitch: OVSDB, OpenFlow, ovs-ofctl and the
// control socket. Every call has a deadline.
package bridge

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"
)

const (
	// replyTimeout bounds a question that costs the switch nothing.
	replyTimeout = 10 * time.Second
	// workTimeout bounds a commit or a dump, which can hold a million flows.
	workTimeout = 60 * time.Second
)

// ErrAbsent marks the errors that mean that the switch or the bridge is not there.
var ErrAbsent = errors.New("absent")

type absentError string

func (e absentError) Error() string      { return string(e) }
func (absentError) Is(target error) bool { return target == ErrAbsent }

// Bridge is a connection to one bridge. After an error that is not [RefusedError], open a new one.
type Bridge struct {
	name    string
	runDir  string
	db      *database
	session *session
	control control
	standby *standby

	monitoring bool
}

// Open connects to a bridge. Wake, which must not block, is called when anything on it changes.
func Open(ctx context.Context, runDir, name string, wake func()) (*Bridge, error) {
	runDir, err := filepath.Abs(runDir)
	if err != nil {
		return nil, err
	}
	b := &Bridge{name: name, runDir: runDir, control: control{runDir: runDir, idle: make(chan *controlConn, 2)}}
	if b.db, err = openDatabase(ctx, filepath.Join(runDir, "db.sock"), name, wake); err != nil {
		return nil, err
	}
	view, err := b.View()
	if err == nil {
		err = checkProtocols(name, view.Protocols)
	}
	if err == nil {
		b.session, err = openSession(ctx, b.socket(), idleControllerID, wake)
	}
	if err != nil {
		b.db.close()
		return nil, err
	}
	return b, nil
}

// Listening reports cheaply, and as an [ErrAbsent], a bridge that cannot be opened yet.
func Listening(ctx context.Context, runDir, name string) error {
	conn, err := dial(ctx, filepath.Join(runDir, name+".mgmt"), fmt.Sprintf("bridge %q", name))
	if err != nil {
		return err
	}
	return conn.Close()
}

// Close leaves the bridge as it is.
func (b *Bridge) Close() {
	b.session.close()
	b.db.close()
	b.control.close()
}

func (b *Bridge) socket() string { return filepath.Join(b.runDir, b.name+".mgmt") }

// checkProtocols wants OpenFlow 1.4 for bundles, and 1.0 for a port's no-flood flag.
func checkProtocols(name string, enabled []string) error {
	if len(enabled) == 0 || slices.Contains(enabled, "OpenFlow10") && slices.Contains(enabled, "OpenFlow14") {
		return nil
	}
	return fmt.Errorf("bridge %q speaks only %s; run: ovs-vsctl add Bridge %s protocols OpenFlow10 OpenFlow14",
		name, strings.Join(enabled, ", "), name)
}

func dial(ctx context.Context, path, what string) (net.Conn, error) {
	conn, err := (&net.Dialer{Timeout: replyTimeout}).DialContext(ctx, "unix", path)
	switch {
	case errors.Is(err, fs.ErrPermission):
		return nil, fmt.Errorf("permission denied on %s; run as root", path)
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, syscall.ECONNREFUSED):
		return nil, absentError(fmt.Sprintf("%s is not listening on %s; is Open vSwitch running, and is OVS_RUNDIR right?", what, path))
	case err != nil:
		return nil, fmt.Errorf("cannot reach %s: %w", what, err)
	}
	return conn, nil
}
