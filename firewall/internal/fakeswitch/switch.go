// Package fakeswitch is a bridge in memory, for tests of the transaction and the daemon. It can
// refuse a bundle, lose a reply, restart and lag, which the real one will not do on demand.
//
// This file is what a test does to the switch and sees of it. conn.go is what the product does.
package fakeswitch

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/ovsfw/ovsfw/ctmark"
	"github.com/ovsfw/ovsfw/firewall/internal/bridge"
	"github.com/ovsfw/ovsfw/firewall/internal/bridge/openflow"
	"github.com/ovsfw/ovsfw/firewall/internal/bridge/ovsdb"
	"github.com/ovsfw/ovsfw/firewall/internal/flow"
	"github.com/ovsfw/ovsfw/firewall/policy"
)

// State is all that the switch holds.
type State struct {
	View  ovsdb.View
	Flows map[flow.Key]flow.Flow
	Ports map[uint16]openflow.PortState
	// CacheIsStale is set from a change of flows or flags until the datapath has been settled.
	CacheIsStale bool
	Connections  []ctmark.Entry
	Limits       map[uint16]uint32
	Meters       map[uint32]openflow.Meter
	Fragments    openflow.Fragments
	// Capacity and MeterDrops are for a test to set.
	Capacity   bridge.Capacity
	MeterDrops map[uint32]uint64
	Sent       []Frame
	// Leases has when each ends, and Silent the ports that have sent nothing.
	Leases map[flow.Key]time.Time
	Silent map[uint16]bool
	// MissingHelper is one that conntrack lacks.
	MissingHelper string
	// Crowded says that conntrack is too full to be listed.
	Crowded bool
	// MACs has the port on which each MAC was learned, on VLAN 5.
	MACs map[policy.MAC]uint16

	// CutsOff, unless nil, is true of any flow with which no packet gets anywhere.
	CutsOff func(flow.Flow) bool

	// Calls names each method that the product has called, in order.
	Calls []string
	// Confirmed counts the bundles that were answered with success.
	Confirmed int
}

// A Loss is what becomes of a bundle whose reply is lost.
type Loss int

// The losses.
const (
	NeverArrives Loss = 1 + iota
	Arrives
	// ArrivesLate is a second after the caller has given up.
	ArrivesLate
)

// Switch is safe for concurrent use.
type Switch struct {
	mu    sync.Mutex
	state State
	// view is the snapshot of state.View that connections get.
	view         *ovsdb.View
	conns        map[*Conn]bool
	listeners    map[uint16]func(openflow.PacketIn)
	listenerEnds map[uint16]chan struct{}

	stopped   bool
	lag       time.Duration
	nextLoss  Loss
	maxFlows  map[uint8]int
	failures  map[string]error
	beforeOne map[string]func()
}

// New returns a userspace bridge in secure mode, without ports or flows.
func New() *Switch {
	s := &Switch{conns: map[*Conn]bool{}, state: State{
		View:  ovsdb.View{Bridge: "br-int", Userspace: true, Secure: true, ExternalIDs: map[string]string{}, Neighbours: map[string]map[string]string{}},
		Flows: map[flow.Key]flow.Flow{}, Ports: map[uint16]openflow.PortState{}, Limits: map[uint16]uint32{}, MACs: map[policy.MAC]uint16{},
	}}
	s.listenerEnds = map[uint16]chan struct{}{}
	s.state.Meters, s.listeners = map[uint32]openflow.Meter{}, map[uint16]func(openflow.PacketIn){}
	s.state.Leases = map[flow.Key]time.Time{}
	s.Heal()
	s.publish()
	return s
}

func cloneView(v ovsdb.View) ovsdb.View {
	v.ExternalIDs, v.Neighbours, v.Interfaces = maps.Clone(v.ExternalIDs), maps.Clone(v.Neighbours), slices.Clone(v.Interfaces)
	return v
}

// State returns a copy.
func (s *Switch) State() State {
	s.mu.Lock()
	defer s.mu.Unlock()
	c := s.state
	c.View, c.Flows, c.Ports, c.Limits, c.MACs = cloneView(c.View), maps.Clone(c.Flows), maps.Clone(c.Ports), maps.Clone(c.Limits), maps.Clone(c.MACs)
	c.Connections, c.Calls, c.Meters = slices.Clone(c.Connections), slices.Clone(c.Calls), maps.Clone(c.Meters)
	c.Leases = maps.Clone(c.Leases)
	return c
}

// Dump returns the flows.
func (s State) Dump() []flow.Flow { return slices.Collect(maps.Values(s.Flows)) }

// Edit changes what nobody is told about: connections, MACs, and the list of calls.
func (s *Switch) Edit(edit func(*State)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	edit(&s.state)
}

// EditDatabase changes the view, as ovs-vsctl would.
func (s *Switch) EditDatabase(edit func(*ovsdb.View)) {
	s.Edit(func(state *State) {
		edit(&state.View)
		s.publish()
	})
}

// publish tells the connections about a change in OVSDB. One that lags hears of it later.
func (s *Switch) publish() {
	view := cloneView(s.state.View)
	slices.SortFunc(view.Interfaces, func(a, b ovsdb.Interface) int { return cmp.Compare(a.Name, b.Name) })
	s.view = &view
	for conn := range s.conns {
		if s.lag == 0 {
			conn.catchUp()
		} else {
			time.AfterFunc(10*s.lag, func() { s.Edit(func(*State) { conn.catchUp() }) })
		}
	}
}

// Plug adds an access port on VLAN 5, whose VM has the MAC fa:16:3e:00:00:NUMBER.
func (s *Switch) Plug(name string, number uint8) {
	s.Unplug(name)
	mac := policy.MAC{0xfa, 0x16, 0x3e, 0, 0, number}
	s.SetPort(uint16(number), openflow.PortState{})
	s.EditDatabase(func(view *ovsdb.View) {
		view.Interfaces = append(view.Interfaces, ovsdb.Interface{
			Name: name, OFPort: uint16(number), VLANMode: "access", Tag: 5,
			ExternalIDs: map[string]string{"iface-id": name, "attached-mac": mac.String()},
		})
	})
}

// Unplug takes an interface off the bridge, if it is there.
func (s *Switch) Unplug(name string) {
	s.EditDatabase(func(view *ovsdb.View) {
		if i := slices.IndexFunc(view.Interfaces, func(iface ovsdb.Interface) bool { return iface.Name == name }); i >= 0 {
			delete(s.state.Ports, view.Interfaces[i].OFPort)
			view.Interfaces = slices.Delete(view.Interfaces, i, i+1)
			s.announcePorts()
		}
	})
}

// SetPort changes a port's flags, as another owner would.
func (s *Switch) SetPort(number uint16, port openflow.PortState) {
	s.Edit(func(state *State) {
		state.Ports[number] = port
		s.announcePorts()
	})
}

func (s *Switch) announcePorts() {
	for conn := range s.conns {
		conn.changes.Ports = true
		conn.wake()
	}
}

// AddFlows adds another owner's flows, one to a line, spelled as the switch prints them.
func (s *Switch) AddFlows(lines string) {
	flows, err := flow.ParseDump(lines)
	if err != nil {
		panic(err)
	}
	s.Edit(func(*State) { s.apply(flow.Bundle{Add: flows}) })
}

// DeleteFlows deletes the flows that are chosen, as another owner would.
func (s *Switch) DeleteFlows(chosen func(flow.Flow) bool) {
	s.Edit(func(state *State) {
		var bundle flow.Bundle
		for key, f := range state.Flows {
			if chosen(f) {
				bundle.Delete = append(bundle.Delete, key)
			}
		}
		s.apply(bundle)
	})
}

func (s *Switch) apply(bundle flow.Bundle) {
	s.applyLeases(bundle)
	for _, f := range bundle.Add {
		f.Expires = f.Expires || f.Timeout > 0
		s.state.Flows[f.Key] = f
		s.announceFlow(f)
	}
	for _, key := range bundle.Delete {
		if f, found := s.state.Flows[key]; found {
			delete(s.state.Flows, key)
			s.announceFlow(f)
		}
	}
}

func (s *Switch) announceFlow(f flow.Flow) {
	s.state.CacheIsStale = true
	for conn := range s.conns {
		if conn.ignore != nil && !conn.ignore(f.Table, f.Cookie, 0) {
			conn.changes.Flows[f.Table]++
			conn.wake()
		}
	}
}

// Stop ends every connection, and loses all but the database.
func (s *Switch) Stop() {
	s.Edit(func(state *State) {
		s.stopped, state.Connections, state.CacheIsStale = true, nil, false
		clear(state.Flows)
		clear(state.Limits)
		clear(state.Meters)
		clear(state.MACs)
		for number := range state.Ports {
			state.Ports[number] = openflow.PortState{}
		}
		for conn := range s.conns {
			conn.wake()
		}
		clear(s.conns)
	})
}

// Start follows [Switch.Stop].
func (s *Switch) Start() { s.Edit(func(*State) { s.stopped = false }) }

// Restart is both at once.
func (s *Switch) Restart() {
	s.Stop()
	s.Start()
}

// LimitTable refuses a bundle that would leave more flows in a table.
func (s *Switch) LimitTable(table uint8, flows int) {
	s.Edit(func(*State) { s.maxFlows[table] = flows })
}

// LoseReply fails the next bundle that is not empty.
func (s *Switch) LoseReply(loss Loss) { s.Edit(func(*State) { s.nextLoss = loss }) }

// Lag makes each call take a while, and news from OVSDB ten times as long.
func (s *Switch) Lag(lag time.Duration) { s.Edit(func(*State) { s.lag = lag }) }

// Fail makes every call of a method fail, or with nil, work again.
func (s *Switch) Fail(method string, err error) { s.Edit(func(*State) { s.failures[method] = err }) }

// Before runs something just before the next call of a method.
func (s *Switch) Before(method string, run func()) {
	s.Edit(func(*State) { s.beforeOne[method] = run })
}

// Heal ends every fault.
func (s *Switch) Heal() {
	s.Edit(func(*State) {
		s.stopped, s.lag, s.nextLoss = false, 0, 0
		s.maxFlows, s.failures, s.beforeOne = map[uint8]int{}, map[string]error{}, map[string]func(){}
	})
}
