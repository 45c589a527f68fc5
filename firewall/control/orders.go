package control

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"strings"
	"time"

	"github.com/ovsfw/ovsfw/firewall/overlay"
	"github.com/ovsfw/ovsfw/firewall/plan"
	"github.com/ovsfw/ovsfw/firewall/state"
)

const (
	// orderPatience is as long as the largest policy may take to commit.
	orderPatience = 2 * time.Minute
	// longestOrder has room for the largest policy, with its lists.
	longestOrder = 256 << 20
)

// ErrNoDaemon says that none is running on the bridge.
var ErrNoDaemon = errors.New("no daemon is running on this bridge")

// An answer is how an order or a reload went.
type answer struct {
	Error string `json:"error,omitempty"`
	// Refused is set if the error is a no to a policy.
	Refused bool `json:"refused,omitempty"`
	// Restored is the record's after an order.
	Restored int `json:"restored,omitempty"`
	// Held is set if a rollback holds after a reload.
	Held bool `json:"held,omitempty"`
}

func writeAnswer(w http.ResponseWriter, a answer, err error) {
	if err != nil {
		a.Error = err.Error()
		a.Refused = errors.As(err, new(*plan.PolicyError))
	}
	_ = json.NewEncoder(w).Encode(a) // A client that has left needs no error.
}

func serveOrders(routes *http.ServeMux, d Daemon) {
	routes.HandleFunc("POST "+routeOrder, func(w http.ResponseWriter, r *http.Request) {
		var order overlay.Order
		decoder := json.NewDecoder(http.MaxBytesReader(w, r.Body, longestOrder))
		decoder.DisallowUnknownFields() // A later fwctl's order must not pass for the empty one.
		if err := decoder.Decode(&order); err != nil {
			writeAnswer(w, answer{}, err)
		} else if record, err := d.Carry(r.Context(), order); err != nil {
			writeAnswer(w, answer{}, err)
		} else {
			writeAnswer(w, answer{Restored: record.Restored}, nil)
		}
	})
	routes.HandleFunc("POST "+routeReload, func(w http.ResponseWriter, r *http.Request) {
		err := d.Reload(r.Context())
		record := d.InForce()
		writeAnswer(w, answer{Held: record != nil && record.RolledBackFrom != ""}, err)
	})
}

// Carry has the daemon carry out an order, and returns the [state.Standing.Restored] that results.
func Carry(ctx context.Context, place state.Place, order overlay.Order) (restored int, err error) {
	a, err := post(ctx, place, routeOrder, order)
	return a.Restored, err
}

// Reload has the daemon read its source. A [plan.PolicyError] says that it refused what it found.
func Reload(ctx context.Context, place state.Place) (held bool, err error) {
	a, err := post(ctx, place, routeReload, struct{}{})
	return a.Held, err
}

func post(ctx context.Context, place state.Place, route string, request any) (a answer, err error) {
	body, err := json.Marshal(request)
	if err != nil {
		return a, err
	}
	reply, err := exchange(ctx, place, http.MethodPost, route, bytes.NewReader(body), orderPatience)
	switch {
	case err != nil:
		return a, err
	case reply == nil:
		return a, ErrNoDaemon
	case json.Unmarshal(reply, &a) != nil:
		return a, errors.New("the daemon is older than this fwctl; restart it")
	case a.Refused:
		return a, &plan.PolicyError{Faults: strings.Split(a.Error, "\n")}
	case a.Error == state.ErrNoPolicy.Error():
		return a, state.ErrNoPolicy
	case a.Error != "":
		return a, errors.New(a.Error)
	}
	return a, nil
}
