package firewall

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"path/filepath"
	"syscall"
	"time"

	"github.com/ovsfw/ovsfw/firewall/internal/state"
	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/internal/rootsocket"
)

// The daemon answers other fwctl commands on a socket in the state directory.
const (
	routeStatus = "/v1/status"
	routePolicy = "/v1/policy"
)

// ErrNoPolicy says that nothing has been applied to the bridge with this state directory.
var ErrNoPolicy = errors.New("no policy has been applied to this bridge")

func (c Config) socket() string { return filepath.Join(c.StateDir, c.Bridge+".sock") }

func (d *Daemon) serve() (stop func(), err error) {
	routes := http.NewServeMux()
	routes.HandleFunc("GET "+routeStatus, func(w http.ResponseWriter, _ *http.Request) {
		_ = json.NewEncoder(w).Encode(d.Status()) // A client that has left needs no error.
	})
	routes.HandleFunc("GET "+routePolicy, func(w http.ResponseWriter, _ *http.Request) {
		if record := d.enforced(); record != nil {
			_, _ = w.Write(record.Encode())
		}
	})
	return rootsocket.Serve(d.config.socket(), routes)
}

// askDaemon calls decode with a daemon's answer, unless there is no daemon or it has none.
func askDaemon(ctx context.Context, config Config, route string, decode func([]byte) error) error {
	client := http.Client{Timeout: 5 * time.Second, Transport: &http.Transport{
		DisableKeepAlives: true,
		DialContext:       func(ctx context.Context, _, _ string) (net.Conn, error) { return rootsocket.Dial(ctx, config.socket()) },
	}}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://fwctl"+route, nil)
	if err != nil {
		return err
	}
	reply, err := client.Do(request)
	switch {
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, syscall.ECONNREFUSED):
		return nil
	case errors.Is(err, fs.ErrPermission):
		return fmt.Errorf("permission denied on %s; run as root", config.StateDir)
	case err != nil:
		return fmt.Errorf("the daemon does not answer: %w", errors.Unwrap(err))
	}
	defer reply.Body.Close()
	body, err := io.ReadAll(reply.Body)
	if err != nil || len(body) == 0 {
		return err
	}
	return decode(body)
}

func (s *Status) decode(data []byte) error { return json.Unmarshal(data, s) }

// lastGood prefers the daemon's word, since the disk may be full or damaged. It may return nil.
func lastGood(ctx context.Context, config Config) (record *state.Record, err error) {
	err = askDaemon(ctx, config, routePolicy, func(data []byte) (err error) {
		record, err = state.Decode(data)
		return err
	})
	if record == nil && err == nil {
		record, err = config.store().Load(false)
	}
	if record == nil && err == nil {
		if older, _ := config.store().Load(true); older != nil {
			err = errors.New("the last good policy could not be stored, and only an older one is kept")
		}
	}
	return record, err
}

// LastGood returns the policy that was last enforced on the bridge, or [ErrNoPolicy].
func LastGood(ctx context.Context, config Config) (*policy.Policy, error) {
	record, err := lastGood(ctx, config)
	if err != nil {
		return nil, err
	}
	if record == nil {
		return nil, ErrNoPolicy
	}
	return record.Policy, nil
}
