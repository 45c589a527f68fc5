package bridge

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"time"
)

// control speaks to ovs-vswitchd as ovs-appctl does, without a process for each call.
type control struct {
	runDir string
	idle   chan *controlConn
}

type controlConn struct {
	net.Conn
	decoder *json.Decoder
}

// commandError is the switch's own answer, as opposed to a failure to get one.
type commandError string

func (e commandError) Error() string { return string(e) }

// Control runs an ovs-appctl command. It is safe for concurrent use.
func (b *Bridge) Control(ctx context.Context, command string, arguments ...string) (string, error) {
	conn, err := b.control.take(ctx)
	if err != nil {
		return "", err
	}
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	var reply struct{ Result, Error string }
	if err = conn.SetDeadline(time.Now().Add(workTimeout)); err == nil {
		err = json.NewEncoder(conn).Encode(map[string]any{"id": 0, "method": command, "params": append([]string{}, arguments...)})
	}
	if err == nil {
		err = conn.decoder.Decode(&reply)
	}
	if !stop() || err != nil {
		_ = conn.Close()
	} else {
		b.control.put(conn)
	}
	switch {
	case err != nil:
		return "", fmt.Errorf("ovs-vswitchd does not answer %s: %w", command, err)
	case reply.Error != "":
		return "", commandError(command + ": " + strings.Join(strings.Fields(reply.Error), " "))
	}
	return reply.Result, nil
}

func (c *control) take(ctx context.Context) (*controlConn, error) {
	select {
	case conn := <-c.idle:
		return conn, nil
	default:
	}
	pid, err := os.ReadFile(filepath.Join(c.runDir, "ovs-vswitchd.pid"))
	path := filepath.Join(c.runDir, "ovs-vswitchd."+strings.TrimSpace(string(pid))+".ctl")
	if sockets, _ := filepath.Glob(filepath.Join(c.runDir, "ovs-vswitchd*.ctl")); len(sockets) == 1 {
		path, err = sockets[0], nil // It may run without a pid file, or in another pid namespace.
	}
	if err != nil {
		return nil, fmt.Errorf("cannot find ovs-vswitchd's control socket: %w", err)
	}
	conn, err := dial(ctx, path, "ovs-vswitchd")
	if err != nil {
		return nil, err
	}
	return &controlConn{conn, json.NewDecoder(conn)}, nil
}

func (c *control) put(conn *controlConn) {
	select {
	case c.idle <- conn:
	default:
		_ = conn.Close()
	}
}

func (c *control) close() {
	for {
		select {
		case conn := <-c.idle:
			_ = conn.Close()
		default:
			return
		}
	}
}
