package main

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/ovsfw/ovsfw/firewall"
	"github.com/ovsfw/ovsfw/firewall/internal/bridge/openflow"
	"github.com/ovsfw/ovsfw/firewall/internal/bridge/ovsdb"
	"github.com/ovsfw/ovsfw/firewall/internal/control"
	"github.com/ovsfw/ovsfw/firewall/internal/daemon"
	"github.com/ovsfw/ovsfw/firewall/internal/fakeswitch"
	"github.com/ovsfw/ovsfw/firewall/internal/state"
	"github.com/ovsfw/ovsfw/firewall/policy"
)

// A host is the real daemon on a fake switch. It stands in for [firewall.Daemon], which opens a real
// one. No packets flow here, so what its VMs claim is set from outside.
type host struct {
	*daemon.Daemon
	claims  atomic.Pointer[[]policy.Learned]
	claimed chan struct{}
}

func startHost(ctx context.Context, dir string, n int, ports []policy.Port) (*host, error) {
	bridge := fakeswitch.New()
	for i, port := range ports {
		number := uint16(i + 1)
		bridge.SetPort(number, openflow.PortState{})
		bridge.EditDatabase(func(view *ovsdb.View) {
			view.Interfaces = append(view.Interfaces, ovsdb.Interface{
				Name: port.Name, OFPort: number, VLANMode: "access", Tag: 5, ExternalIDs: map[string]string{"attached-mac": port.MAC.String()},
			})
		})
	}
	dir = filepath.Join(dir, fmt.Sprint(n))
	if err := os.Mkdir(dir, 0o700); err != nil {
		return nil, err
	}
	d, err := daemon.New(ctx, daemon.Config{
		Place: state.Place{Bridge: "br-int", StateDir: dir + "/state", RunDir: dir},
		Log:   slog.New(slog.DiscardHandler), Resync: time.Hour, Alive: func() {},
		Connect: bridge.Connect, Listening: bridge.Listening,
		Serve: func(string, control.Daemon) (func(), error) { return func() {}, nil },
	})
	if err != nil {
		return nil, err
	}
	h := &host{Daemon: d, claimed: make(chan struct{}, 1)}
	h.claims.Store(new([]policy.Learned))
	go func() { _ = d.Run(ctx) }() // It fails only if another holds the bridge.
	return h, nil
}

// working lets few hosts unpack or compile at once. Hundreds would keep the others from reading their sockets in time.
var working = make(chan struct{}, runtime.GOMAXPROCS(0))

func (h *host) Enforce(ctx context.Context, p *policy.Policy) error {
	working <- struct{}{}
	defer func() { <-working }()
	return h.Daemon.Enforce(ctx, state.Record{Source: state.Fleet, FirstZone: 32768, LastZone: 65535}.With(p))
}

func (h *host) FleetPolicy() *policy.Policy {
	if record := h.Offered(); record != nil {
		return record.Policy
	}
	return nil
}

func (h *host) Status() *firewall.Status {
	s := h.Daemon.Status()
	status := &firewall.Status{Problems: s.Problems, Daemon: (*firewall.DaemonStatus)(s.Daemon)}
	for _, port := range s.Ports {
		status.Ports = append(status.Ports, firewall.PortStatus(port))
	}
	return status
}

func (h *host) Claims() []policy.Learned       { return *h.claims.Load() }
func (h *host) ClaimsChanged() <-chan struct{} { return h.claimed }

func (h *host) claim(learned policy.Learned) {
	claims := append([]policy.Learned{learned}, h.Claims()...)
	h.claims.Store(&claims)
	h.claimed <- struct{}{}
}
