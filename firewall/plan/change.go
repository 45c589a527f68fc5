// Package plan lays a policy over a bridge as it is. It is pure, and serves those who write and those who only
// read. There are three steps:
//
//   - A [Survey] reads the bridge's flows for who is there: ovsfw, Neutron's agent, Neutron's own firewall
//     driver (the predecessor), and other owners.
//   - A [Binding] says which interface is which port, and what the bridge needs besides flows.
//   - A [Change] adds the flows, and the bundle that leads to them.
package plan

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/ovsfw/ovsfw/firewall/bridge/openflow"
	"github.com/ovsfw/ovsfw/firewall/bridge/ovsdb"
	"github.com/ovsfw/ovsfw/firewall/flow"
	"github.com/ovsfw/ovsfw/firewall/iptables"
	"github.com/ovsfw/ovsfw/firewall/pipeline"
	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/firewall/state"
)

// defaultCookie is "ovsfw" in ASCII. The Neutron driver reserves the same number.
const defaultCookie = 0x6f76736677

// PolicyError says that a policy cannot be enforced on this bridge. Nothing has been changed.
type PolicyError struct{ Faults []string }

func (e *PolicyError) Error() string { return strings.Join(e.Faults, "\n") }

// Validate is [policy.Policy.Validate] with a [PolicyError].
func Validate(p *policy.Policy) error {
	if err := p.Validate(); err != nil {
		return &PolicyError{[]string{err.Error()}}
	}
	return nil
}

// Bridge is a bridge as it was found: in OVSDB, and by its flows.
type Bridge struct {
	View   *ovsdb.View
	Survey *Survey
	// Iptables is read only where there are [HybridPlugs].
	Iptables iptables.Rules
	// Refused and Drained are what earlier commits and sweeps have found out. See [BindOptions].
	Refused map[string]string
	Drained map[uint16]bool
	// DefaultLimit is for the ports that have no conntrack_limit.
	DefaultLimit uint32
	// Compiled, unless nil, is kept from one change to the next.
	Compiled *pipeline.Cache
}

// Change is a policy worked out for a bridge. It is read-only.
type Change struct {
	Record *state.Record
	View   *ovsdb.View
	// Before is the survey that it starts from, without the held flows, which can be many.
	Before   Survey
	Iptables iptables.Rules
	Binding  *Binding
	Flows    flow.Set
	Bundle   flow.Bundle
	// SuccessorZones are, in a step aside, those that Neutron's iptables driver is to use, by the ports' IDs.
	SuccessorZones map[string]uint16
	// noFlood has the flag that each port should have, if we manage it or did.
	noFlood map[uint16]bool
}

// Bind lays a valid policy over the bridge, and leaves Flows and Bundle empty.
func (b Bridge) Bind(record *state.Record) *Change {
	closeAll := ""
	if record.Outdated {
		closeAll = "its last policy could not be stored, and is lost; apply it again"
	}
	bound := Bind(record.Policy, b.View, b.Survey, BindOptions{
		DefaultLimit: b.DefaultLimit, CloseAll: closeAll,
		CoversAllPorts: record.CoversAllPorts(), ManyHosts: record.IsShared(), CloseNewPorts: record.CloseNewPorts,
		Cookie: cmp.Or(record.Cookie, defaultCookie), FollowAgent: record.FollowsAgentsCookie(),
		FirstZone: record.FirstZone, LastZone: record.LastZone, Refused: b.Refused, Drained: b.Drained, Iptables: b.Iptables,
	})
	c := &Change{Record: record, View: b.View, Before: *b.Survey, Iptables: b.Iptables, Binding: bound, noFlood: map[uint16]bool{}}
	c.Before.Held = flow.Set{}
	for port := range b.Survey.Managed {
		c.noFlood[port] = false
	}
	maps.Copy(c.noFlood, bound.NoFlood)
	return c
}

// Prepare returns the whole change to a valid policy.
func (b Bridge) Prepare(record *state.Record) (*Change, error) { return b.compile(b.Bind(record)) }

func (b Bridge) compile(c *Change) (*Change, error) {
	var err error
	if c.Flows, err = cmp.Or(b.Compiled, &pipeline.Cache{}).Compile(c.Record.Policy, c.Binding.Layout); err != nil {
		return nil, &PolicyError{[]string{err.Error()}}
	}
	c.Bundle = flow.Diff(b.Survey.Held, c.Flows)
	for _, f := range c.Arrivals() {
		c.Bundle.Timed = append(c.Bundle.Timed, pipeline.OpenWindow(f.ID()))
	}
	for zone := range c.Binding.Zones.Released {
		c.Bundle.Purge = append(c.Bundle.Purge, pipeline.HintsIn(zone))
	}
	return c, nil
}

// Arrivals are the stateful ports whose packets conntrack has not been seeing.
func (c *Change) Arrivals() (arrivals []pipeline.Filtered) {
	for _, f := range c.Binding.Layout.Filtered {
		if f.Zone != 0 && c.Before.OwnZones[f.ID()] != f.OwnZone && c.Before.Charge != SteppedAside {
			arrivals = append(arrivals, f)
		}
	}
	return arrivals
}

// Admit refuses a change for its faults, except those that the policy in force has as well. That
// may be nil.
func (b Bridge) Admit(c *Change, inForce *state.Record) error {
	faults := c.Binding.Faults
	if len(faults) > 0 && inForce != nil {
		known := b.Bind(inForce).Binding.Faults
		faults = slices.DeleteFunc(slices.Clone(faults), func(fault string) bool { return slices.Contains(known, fault) })
	}
	if len(faults) > 0 {
		return &PolicyError{faults}
	}
	return nil
}

// WrongFlags returns those of the bridge's ports whose no-flood flag must change, in their new state.
func (c *Change) WrongFlags(ports map[uint16]openflow.PortState) map[uint16]openflow.PortState {
	wrong := map[uint16]openflow.PortState{}
	for number, port := range ports {
		if want, ours := c.noFlood[number]; ours && port.NoFlood != want {
			port.NoFlood = want
			wrong[number] = port
		}
	}
	return wrong
}

// Mislearned returns a test for entries of the switch's MAC table that must go: MACs that a filtered
// port once sent from, and may not use now. The pipeline does not know such a MAC, so it hands
// frames for it to NORMAL, which would deliver them to the port unfiltered.
func (c *Change) Mislearned() func(port, vlan uint16, mac [6]byte) bool {
	type station struct {
		port, vlan uint16
		mac        [6]byte
	}
	rightful := map[station]bool{}
	for _, f := range c.Binding.Layout.Filtered {
		for _, source := range f.Port.Sources() {
			rightful[station{f.OFPort, f.VLAN, source.MAC}] = true
		}
	}
	return func(port, vlan uint16, mac [6]byte) bool {
		_, managed := c.Binding.NoFlood[port]
		return managed && !rightful[station{port, vlan, mac}]
	}
}
