// Package socket is for unix sockets: it dials the switch's and says what a failure means, and it serves HTTP on
// those of ovsfw, which only their owner can use.
package socket

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"syscall"
	"time"
)

const (
	// ReplyTimeout bounds a question that costs the switch nothing.
	ReplyTimeout = 10 * time.Second
	// WorkTimeout bounds a commit or a dump, which can hold a million flows.
	WorkTimeout = 60 * time.Second
)

// ErrAbsent marks the errors that mean that the switch or the bridge is not there.
var ErrAbsent = errors.New("absent")

// Absent is an [ErrAbsent] with a message of its own.
type Absent string

func (e Absent) Error() string { return string(e) }

// Is makes [errors.Is] find [ErrAbsent].
func (Absent) Is(target error) bool { return target == ErrAbsent }

// Dial connects to the socket at path. Server names what should listen there.
func Dial(ctx context.Context, path, server string) (net.Conn, error) {
	conn, err := (&net.Dialer{Timeout: ReplyTimeout}).DialContext(ctx, "unix", path)
	switch {
	case errors.Is(err, fs.ErrPermission):
		return nil, fmt.Errorf("permission denied on %s; run as root", path)
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, syscall.ECONNREFUSED):
		return nil, Absent(fmt.Sprintf("%s is not listening on %s; is Open vSwitch running, and is OVS_RUNDIR right?", server, path))
	case err != nil:
		return nil, fmt.Errorf("cannot reach %s: %w", server, err)
	}
	return conn, nil
}
