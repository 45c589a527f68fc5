// Package firewall brings an Open vSwitch bridge to a policy, once or for good, and answers
// questions about it. The loop is: bind, compile, diff, one bundle, settle, sweep.
package firewall

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/ovsfw/ovsfw/ctmark"
	"github.com/ovsfw/ovsfw/firewall/internal/bridge"
	"github.com/ovsfw/ovsfw/firewall/internal/pipeline"
	"github.com/ovsfw/ovsfw/firewall/internal/state"
	"github.com/ovsfw/ovsfw/firewall/policy"
)

// Source is the kind of place that a policy comes from.
type Source string

// The sources.
const (
	// File names some of a bridge's ports, and is refused whole if any cannot be enforced.
	File Source = "file"
	// Neutron covers every VM on a bridge, and a fault in it closes only the ports concerned.
	Neutron Source = "neutron"
	// Driver is Neutron through its agent, which reserves our cookie.
	Driver Source = "driver"
)

// defaultCookie is "ovsfw" in ASCII. The Neutron driver reserves the same number.
const defaultCookie = 0x6f76736677

// Config says which bridge to manage, and how.
type Config struct {
	Bridge   string
	StateDir string
	// RunDir is where the switch's sockets are.
	RunDir string
	// Log may be nil.
	Log *slog.Logger

	Source Source
	// CloseNewPorts drops what a newly plugged port sends until the next commit.
	CloseNewPorts bool
	// Cookie, unless 0, replaces the agent's cookie or the default one.
	Cookie uint64
	// FirstZone and LastZone, unless 0, replace the conntrack zones 32768 to 65535.
	FirstZone, LastZone uint16
}

func (c Config) check() error {
	if c.Bridge == "" || strings.ContainsAny(c.Bridge, "/\x00") {
		return fmt.Errorf("%q is not a bridge's name", c.Bridge)
	}
	if r := c.record(nil); r.FirstZone >= r.LastZone {
		return fmt.Errorf("zones %d-%d are not a range", r.FirstZone, r.LastZone)
	}
	return nil
}

func (c Config) log() *slog.Logger { return cmp.Or(c.Log, slog.New(slog.DiscardHandler)) }

func (c Config) store() state.Store { return state.Store{Dir: c.StateDir, Bridge: c.Bridge} }

func (c Config) record(p *policy.Policy) *state.Record {
	return &state.Record{
		Accepted: time.Now().UTC(), Source: string(cmp.Or(c.Source, File)), CloseNewPorts: c.CloseNewPorts,
		Cookie: c.Cookie, FirstZone: cmp.Or(c.FirstZone, 32768), LastZone: cmp.Or(c.LastZone, 65535), Policy: p,
	}
}

// PolicyError says that a policy cannot be enforced on this bridge. Nothing has been changed.
type PolicyError struct{ Faults []string }

func (e *PolicyError) Error() string { return strings.Join(e.Faults, "\n") }

// Host is a connection to a bridge. It is not safe for concurrent use.
type Host struct {
	config Config
	bridge *bridge.Bridge
	survey pipeline.Survey
	held   pipeline.Ports
	// flagsPending is set by a commit that leaves some no-flood flags for finish.
	flagsPending bool
}

// Open connects to the bridge, and changes nothing.
func Open(ctx context.Context, config Config) (*Host, error) { return open(ctx, config, func() {}) }

func open(ctx context.Context, config Config, wake func()) (*Host, error) {
	if err := config.check(); err != nil {
		return nil, err
	}
	b, err := bridge.Open(ctx, config.RunDir, config.Bridge, wake)
	if err != nil {
		return nil, err
	}
	return &Host{config: config, bridge: b}, nil
}

// Close leaves the flows in place.
func (h *Host) Close() { h.bridge.Close() }

// PortIDs returns the iface-id of each interface on the bridge, sorted.
func (h *Host) PortIDs() ([]string, error) {
	view, err := h.bridge.View()
	if err != nil {
		return nil, err
	}
	return portIDs(view), nil
}

func portIDs(view *bridge.View) []string {
	ids := []string{}
	for _, iface := range view.Interfaces {
		if id := iface.ExternalIDs["iface-id"]; id != "" {
			ids = append(ids, id)
		}
	}
	slices.Sort(ids)
	return slices.Compact(ids)
}

func (h *Host) conntrack(view *bridge.View) ctmark.Table {
	if view.Userspace {
		return ctmark.Userspace(h.bridge, view.Datapath)
	}
	return ctmark.Kernel()
}
