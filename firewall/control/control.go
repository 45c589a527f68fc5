// Package control is the socket on which a daemon answers other fwctl commands: both of its ends.
package control

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"net/http/pprof"
	"syscall"
	"time"

	"github.com/ovsfw/ovsfw/firewall/overlay"
	"github.com/ovsfw/ovsfw/firewall/report"
	"github.com/ovsfw/ovsfw/firewall/socket"
	"github.com/ovsfw/ovsfw/firewall/state"
)

const (
	routeStatus = "/v1/status"
	routePolicy = "/v1/policy"
	routeOrder  = "/v1/order"
	routeReload = "/v1/reload"
)

// Daemon is what the socket serves.
type Daemon interface {
	Status() *report.Status
	// InForce returns the policy that is enforced, or nil.
	InForce() *state.Record
	// Carry returns when the switch has confirmed the order, with the record that is in force then.
	Carry(ctx context.Context, order overlay.Order) (*state.Record, error)
	// Reload returns when the source has been read, and its policy enforced.
	Reload(ctx context.Context) error
}

// Serve answers at path until stop is called.
func Serve(path string, d Daemon) (stop func(), err error) {
	routes := http.NewServeMux()
	routes.HandleFunc("GET "+routeStatus, func(w http.ResponseWriter, _ *http.Request) {
		_ = json.NewEncoder(w).Encode(d.Status()) // A client that has left needs no error.
	})
	routes.HandleFunc("GET "+routePolicy, func(w http.ResponseWriter, _ *http.Request) {
		if record := d.InForce(); record != nil {
			_, _ = w.Write(record.Encode())
		}
	})
	serveOrders(routes, d)
	routes.Handle("GET /debug/pprof/heap", pprof.Handler("heap"))
	return socket.ServePrivate(path, routes)
}

// Status returns a daemon's own view. If none is running, that is empty and has no Daemon.
func Status(ctx context.Context, place state.Place) (*report.Status, error) {
	status := report.NewStatus(place.Bridge)
	answer, err := ask(ctx, place, routeStatus)
	if len(answer) > 0 {
		err = json.Unmarshal(answer, status)
	}
	return status, err
}

// IsRunning reports, at little cost to a daemon, whether one listens.
func IsRunning(ctx context.Context, place state.Place) bool {
	conn, err := dial(ctx, place)
	return err == nil && conn.Close() == nil
}

func dial(ctx context.Context, place state.Place) (net.Conn, error) {
	conn, err := socket.DialPrivate(ctx, place.Socket())
	if nobodyListens(err) {
		if spare, err := socket.DialPrivate(ctx, place.SpareSocket()); err == nil {
			return spare, nil
		}
	}
	return conn, err
}

// LastGood returns the policy that was last enforced, or nil. It prefers a daemon's word, since the
// disk may be full or damaged.
func LastGood(ctx context.Context, place state.Place) (*state.Record, error) {
	answer, err := ask(ctx, place, routePolicy)
	if err != nil {
		return nil, err
	}
	if len(answer) > 0 {
		return state.Decode(answer)
	}
	record, err := place.Store().Load()
	if record == nil && err == nil && place.Store().LoadOutdated() != nil {
		err = errors.New("the last good policy could not be stored, and only an older one is kept")
	}
	return record, err
}

// ask returns nothing, and no error, if no daemon is running.
func ask(ctx context.Context, place state.Place, route string) ([]byte, error) {
	return exchange(ctx, place, http.MethodGet, route, nil, 5*time.Second)
}

func exchange(ctx context.Context, place state.Place, method, route string, body io.Reader, patience time.Duration) ([]byte, error) {
	connect := func(ctx context.Context, _, _ string) (net.Conn, error) { return dial(ctx, place) }
	client := http.Client{Timeout: patience, Transport: &http.Transport{DisableKeepAlives: true, DialContext: connect}}
	request, err := http.NewRequestWithContext(ctx, method, "http://fwctl"+route, body)
	if err != nil {
		return nil, err
	}
	reply, err := client.Do(request)
	switch {
	case nobodyListens(err):
		return nil, nil
	case errors.Is(err, fs.ErrPermission):
		return nil, fmt.Errorf("permission denied on %s; run as root", place.StateDir)
	case err != nil:
		return nil, fmt.Errorf("the daemon does not answer: %w", errors.Unwrap(err))
	}
	defer reply.Body.Close()
	answer, err := io.ReadAll(reply.Body)
	if err != nil {
		return nil, fmt.Errorf("the daemon's answer is cut short: %w", err)
	}
	return answer, nil
}

func nobodyListens(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ECONNREFUSED)
}
