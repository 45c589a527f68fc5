package firewall_test

import (
	"errors"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/ovsfw/ovsfw/ctmark"
	"github.com/ovsfw/ovsfw/firewall"
	"github.com/ovsfw/ovsfw/firewall/pipeline"
	"github.com/ovsfw/ovsfw/firewall/plan"
	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/firewall/state"
	"github.com/ovsfw/ovsfw/fixtures/fakeswitch"
	"github.com/ovsfw/ovsfw/fixtures/want"
)

// A host is a fake switch with the VMs a and b, and a state directory.
type host struct {
	*testing.T
	*fakeswitch.Switch
	place state.Place
}

var errBroken = errors.New("broken")

const tableRequests = 181

func newHost(t *testing.T) host {
	h := host{t, fakeswitch.New(), state.Place{Bridge: "br-int", StateDir: t.TempDir(), RunDir: t.TempDir()}}
	h.Plug("a", 1)
	h.Plug("b", 2)
	return h
}

func record(p *policy.Policy) *state.Record {
	return state.Record{Source: state.File, FirstZone: 100, LastZone: 199}.With(p)
}

func (h host) connect() firewall.Switch {
	conn := want.Got(h.Connect(h.Context(), func() {}))(h.T)
	want.NoError(h.T, conn.MonitorFlows(h.Context(), pipeline.IsTimedEvent))
	return conn
}

func (h host) try(p *policy.Policy) (firewall.Result, error) {
	result, _, err := firewall.Apply(h.Context(), h.connect(), h.place, record(p), 0)
	return result, err
}

func (h host) apply(p *policy.Policy) {
	h.Helper()
	want.Got(h.try(p))(h.T)
}

// enforces reports whether the switch has just the flows of a fresh compile.
func (h host) enforces(p *policy.Policy) bool {
	now := h.State()
	c := want.Got(plan.Bridge{View: &now.View, Survey: plan.NewSurvey(now.Dump())}.Prepare(record(p)))(h.T)
	return c.Bundle.Len() == 0
}

// stored returns what a restart would enforce, as the UDP port that VM a admits, or 0.
func (h host) stored() uint16 {
	last := want.Got(h.place.Store().Load())(h.T)
	if last == nil {
		return 0
	}
	return last.Policy.SecurityGroups[0].Rules[0].Ports[0].First
}

func (h host) zoneOf(name string) uint16 {
	for zone, owner := range plan.RecordedZones(h.State().View.ExternalIDs) {
		if strings.HasSuffix(owner, " "+name) {
			return zone
		}
	}
	return 0
}

func (h host) noFlood() (ports []uint16) {
	for number, port := range h.State().Ports {
		if port.NoFlood {
			ports = append(ports, number)
		}
	}
	return slices.Sorted(slices.Values(ports))
}

// track adds a connection from b to a port of a.
func (h host) track(zone, port uint16, mark uint32) {
	h.Edit(func(s *fakeswitch.State) {
		s.Connections = append(s.Connections, ctmark.Entry{Zone: zone, Mark: mark, Tuple: ctmark.Tuple{
			Protocol: policy.UDP, Source: netip.MustParseAddr("10.0.0.2"), Destination: netip.MustParseAddr("10.0.0.1"), DestinationPort: port,
		}})
	})
}

// marks returns each connection's mark by its port.
func (h host) marks() map[uint16]uint32 {
	marks := map[uint16]uint32{}
	for _, e := range h.State().Connections {
		marks[e.DestinationPort] = e.Mark
	}
	return marks
}

// at runs a check just before a method is next called, and wants that call to come.
func (h host) at(method string, check func()) {
	called := false
	h.Before(method, func() {
		called = true
		check()
	})
	h.Cleanup(func() { want.Equal(h.T, method+" was called", called, true) })
}

// breakDisk lets no policy be written, while the old files can still be renamed.
func (h host) breakDisk() {
	want.NoError(h.T, os.MkdirAll(h.place.StateDir+"/br-int.next.json/in-the-way", 0o700))
}
