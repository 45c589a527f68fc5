package bridge

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/ovsfw/ovsfw/firewall/socket"
)

// Unixctl keeps a few connections open. It is safe for concurrent use.
type Unixctl struct {
	runDir string
	idle   chan *controlConn
}

// NewUnixctl returns a client for the ovs-vswitchd whose sockets are in runDir.
func NewUnixctl(runDir string) *Unixctl { return &Unixctl{runDir, make(chan *controlConn, 2)} }

type controlConn struct {
	net.Conn
	decoder *json.Decoder
}

// CommandError is the switch's own answer, as opposed to a failure to get one.
type CommandError string

func (e CommandError) Error() string { return string(e) }

// Control runs an ovs-appctl command.
func (c *Unixctl) Control(ctx context.Context, command string, arguments ...string) (string, error) {
	results, err := c.ControlEach(ctx, command, append([]string{}, arguments...))
	if err != nil {
		return "", err
	}
	return results[0], nil
}

// ControlEach sends a command once for each list of arguments, and then reads the results. The switch
// stops reading while results wait, so all the requests must fit in the socket's buffer.
func (c *Unixctl) ControlEach(ctx context.Context, command string, calls ...[]string) ([]string, error) {
	conn, err := c.take(ctx)
	if err != nil {
		return nil, err
	}
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	results, refusal, err := conn.exchange(command, calls)
	if !stop() || err != nil {
		_ = conn.Close()
	} else {
		c.put(conn)
	}
	switch {
	case err != nil:
		return nil, fmt.Errorf("ovs-vswitchd does not answer %s: %w", command, err)
	case refusal != "":
		return nil, CommandError(command + ": " + strings.Join(strings.Fields(refusal), " "))
	}
	return results, nil
}

func (conn *controlConn) exchange(command string, calls [][]string) (results []string, refusal string, err error) {
	if err := conn.SetDeadline(time.Now().Add(socket.WorkTimeout)); err != nil {
		return nil, "", err
	}
	var requests bytes.Buffer
	encoder := json.NewEncoder(&requests)
	for _, arguments := range calls {
		if err := encoder.Encode(map[string]any{"id": 0, "method": command, "params": arguments}); err != nil {
			return nil, "", err
		}
	}
	if _, err := requests.WriteTo(conn); err != nil {
		return nil, "", err
	}
	for range calls {
		var reply struct{ Result, Error string }
		if err := conn.decoder.Decode(&reply); err != nil {
			return nil, "", err
		}
		results = append(results, reply.Result)
		refusal = cmp.Or(refusal, reply.Error)
	}
	return results, refusal, nil
}

func (c *Unixctl) take(ctx context.Context) (*controlConn, error) {
	select {
	case conn := <-c.idle:
		return conn, nil
	default:
	}
	pid, err := os.ReadFile(filepath.Join(c.runDir, "ovs-vswitchd.pid"))
	path := filepath.Join(c.runDir, "ovs-vswitchd."+strings.TrimSpace(string(pid))+".ctl")
	if sockets, _ := filepath.Glob(filepath.Join(c.runDir, "ovs-vswitchd*.ctl")); len(sockets) == 1 {
		// It may run without a pid file, or in another pid namespace.
		path = sockets[0]
		err = nil
	}
	if err != nil {
		return nil, fmt.Errorf("cannot find ovs-vswitchd's control socket: %w", err)
	}
	conn, err := socket.Dial(ctx, path, "ovs-vswitchd")
	if err != nil {
		return nil, err
	}
	return &controlConn{conn, json.NewDecoder(conn)}, nil
}

func (c *Unixctl) put(conn *controlConn) {
	select {
	case c.idle <- conn:
	default:
		_ = conn.Close()
	}
}

// Close ends the idle connections.
func (c *Unixctl) Close() {
	for {
		select {
		case conn := <-c.idle:
			_ = conn.Close()
		default:
			return
		}
	}
}
