package fakeswitch

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/ovsfw/ovsfw/ctmark"
	"github.com/ovsfw/ovsfw/firewall/internal/bridge"
	"github.com/ovsfw/ovsfw/firewall/internal/bridge/ofctl"
	"github.com/ovsfw/ovsfw/firewall/internal/bridge/openflow"
	"github.com/ovsfw/ovsfw/firewall/internal/bridge/ovsdb"
	"github.com/ovsfw/ovsfw/firewall/internal/bridge/socket"
	"github.com/ovsfw/ovsfw/firewall/internal/enforce"
	"github.com/ovsfw/ovsfw/firewall/internal/flow"
	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/internal/ovstest"
	"github.com/ovsfw/ovsfw/internal/want"
)

// A machine is a switch, as others act on it.
type machine interface {
	Connect(ctx context.Context, wake func()) (enforce.Switch, error)
	Plug(name string, number uint8)
	AddFlows(lines string)
	LimitTable(table uint8, flows int)
	Restart()
	SetNeighbour(value string)
	// Send has the VM on port a send UDP, which teaches its MAC and leaves a marked entry in a zone.
	Send(zone, port uint16)
}

type fake struct{ *Switch }

func (f fake) SetNeighbour(value string) {
	f.EditDatabase(func(view *ovsdb.View) { view.Neighbours["br-two"] = map[string]string{"key": value} })
}

func (f fake) Send(zone, port uint16) {
	f.Edit(func(state *State) {
		state.MACs[policy.MAC{0xfa, 0x16, 0x3e, 0, 0, 1}] = 1
		state.Connections = append(state.Connections, ctmark.Entry{Zone: zone, Mark: 0x11, Tuple: ctmark.Tuple{
			Protocol: policy.UDP, Source: netip.MustParseAddr("10.0.0.1"), Destination: netip.MustParseAddr("10.0.0.2"),
			SourcePort: 9, DestinationPort: port,
		}})
	})
}

type actual struct{ *ovstest.Switch }

func (a actual) Connect(ctx context.Context, wake func()) (enforce.Switch, error) {
	return bridge.Open(ctx, a.Dir, ovstest.Bridge, wake)
}

func (a actual) LimitTable(table uint8, flows int) {
	a.Run("ovs-vsctl -- --id=@t create Flow_Table flow_limit=%d overflow_policy=refuse -- set Bridge br-int flow_tables:%d=@t", flows, table)
}

func (a actual) SetNeighbour(value string) {
	a.Run("ovs-vsctl --may-exist add-br br-two -- set Bridge br-two datapath_type=dummy external_ids:key=%s", value)
}

func (a actual) Send(zone, port uint16) {
	a.AddFlows(fmt.Sprintf("udp,tp_dst=%d,actions=ct(commit,zone=%d,exec(set_field:0x11->ct_mark)),NORMAL", port, zone))
	a.SendUDP("a", 1, 2, 9, port)
}

// A session is a connection under test.
type session struct {
	*testing.T
	enforce.Switch
	machine machine
	wakes   *atomic.Int64
}

func (s session) view() *ovsdb.View {
	want.NoError(s, s.CatchUp(s.Context()))
	return want.Got(s.View())(s)
}

func (s session) flows() map[flow.Key]flow.Actions {
	return flow.NewSet(want.Got(s.Flows(s.Context()))(s), 7).Flows
}

func (s session) changes() openflow.Changes { return want.Got(s.Changes(s.Context()))(s) }

// connections returns each entry's mark by its destination port.
func (s session) connections(filter ctmark.Filter) map[uint16]uint32 {
	marks := map[uint16]uint32{}
	want.NoError(s, s.WalkConnections(s.Context(), s.view(), filter, func(e ctmark.Entry) { marks[e.DestinationPort] = e.Mark }))
	return marks
}

func inTable(table uint8, ports ...uint16) flow.Set {
	set := flow.Set{Cookie: 7, Flows: map[flow.Key]flow.Actions{}}
	for _, port := range ports {
		set.Flows[flow.Key{Table: table, Priority: 5, Match: flow.Any.InPort(port)}] = flow.Resubmit(90)
	}
	return set
}

var contract = map[string]func(session){
	"the view shows ports, and is the same until something changes": func(s session) {
		first, wakes := s.view(), s.wakes.Load()
		want.Equal(s, "the same view", s.view() == first, true)
		s.machine.Plug("b", 2)
		ovstest.Until(s, "the connection is woken", func() bool { return s.wakes.Load() > wakes })
		view := s.view()
		b := view.Interfaces[slices.IndexFunc(view.Interfaces, func(i ovsdb.Interface) bool { return i.Name == "b" })]
		want.Equal(s, "the port", fmt.Sprint(b.OFPort, b.VLANMode, b.Tag, b.ExternalIDs["attached-mac"]), "2access5fa:16:3e:00:00:02")
		want.Equal(s, "the iface-ids", view.PortIDs(), []string{"a", "b"})
		want.Equal(s, "the earlier view", first.PortIDs(), []string{"a"})
		want.Equal(s, "the bridge", fmt.Sprint(view.Bridge, view.Userspace, view.Secure), "br-inttrue true")
		want.Equal(s, "a change of ports", s.changes().Ports, true)
		want.Equal(s, "a change of ports again", s.changes().Ports, false)
	},
	"a bundle adds and deletes, and the monitor counts everyone's flows": func(s session) {
		want.NoError(s, s.MonitorFlows(s.Context(), func(table uint8, _ uint64, _ uint16) bool { return table == 9 }))
		want.NoError(s, s.Commit(s.Context(), flow.Diff(flow.Set{}, inTable(71, 1, 2))))
		done := s.ExpectCommit(s.Context())
		want.NoError(s, s.Commit(s.Context(), flow.Diff(inTable(71, 1, 2), inTable(71, 2, 3))))
		done()
		want.Equal(s, "the flows", s.flows(), inTable(71, 2, 3).Flows)
		s.machine.AddFlows("table=8,priority=1,actions=drop\ntable=9,priority=1,actions=drop")
		want.Equal(s, "changes", s.changes().Flows, map[uint8]int{71: 4, 8: 1})
		want.Equal(s, "changes since", s.changes().AnyFlow(), false)
	},
	"a refused bundle changes nothing": func(s session) {
		s.machine.LimitTable(71, 2)
		want.NoError(s, s.Commit(s.Context(), flow.Diff(flow.Set{}, inTable(71, 1, 2))))
		bundle := flow.Diff(inTable(71, 1, 2), inTable(71, 2, 3))
		bundle.Add = append(flow.Diff(flow.Set{}, inTable(60, 1)).Add, bundle.Add...)
		want.Equal(s, "it is refused", errors.As(s.Commit(s.Context(), bundle), new(*ofctl.RefusedError)), true)
		want.Equal(s, "the flows", s.flows(), inTable(71, 1, 2).Flows)
	},
	"a port's flag is set, which is no news to its setter": func(s session) {
		s.changes()
		port := want.Got(s.Ports(s.Context()))(s)[1]
		port.NoFlood = true
		want.Fails(s, s.SetNoFlood(s.Context(), map[uint16]openflow.PortState{1: port, 77: port}), "")
		want.Equal(s, "the flag", want.Got(s.Ports(s.Context()))(s)[1].NoFlood, true)
		want.Equal(s, "news", s.changes().Ports, false)
	},
	"meters are added, changed and deleted": func(s session) {
		slow, fast := openflow.Meter{Rate: 5, Burst: 6}, openflow.Meter{Rate: 50, Burst: 51}
		want.NoError(s, s.ChangeMeters(s.Context(), openflow.MeterChanges{Add: map[uint32]openflow.Meter{1: slow, 2: slow, 160000: slow}}))
		want.NoError(s, s.ChangeMeters(s.Context(), openflow.MeterChanges{Modify: map[uint32]openflow.Meter{1: fast}, Delete: []uint32{2}}))
		err := s.ChangeMeters(s.Context(), openflow.MeterChanges{Add: map[uint32]openflow.Meter{1: slow}})
		want.Equal(s, "a second meter with one ID is declined", errors.As(err, new(openflow.DeclinedError)), true)
		want.Equal(s, "the meters", want.Got(s.Meters(s.Context()))(s), map[uint32]openflow.Meter{1: fast, 160000: slow})
		want.Equal(s, "their drops", want.Got(s.MeterDrops(s.Context()))(s), map[uint32]uint64{1: 0, 160000: 0})
	},
	"a writer sees its own records at once": func(s session) {
		want.NoError(s, s.Record(s.Context(), map[string]string{"x": "1", "y": "2"}, nil))
		want.NoError(s, s.Record(s.Context(), map[string]string{"x": "3"}, []string{"y"}))
		want.Equal(s, "the records", want.Got(s.View())(s).ExternalIDs, map[string]string{"x": "3"})
	},
	"a reservation holds only for the neighbours that it saw": func(s session) {
		for i, value := range []string{"new", "changed"} {
			before := s.view()
			s.machine.SetNeighbour(value)
			want.Equal(s, "beside a bridge that is "+value, s.Reserve(s.Context(), before, map[string]string{"lost": "1"}), ovsdb.ErrConflict)
			want.NoError(s, s.Reserve(s.Context(), s.view(), map[string]string{"won": fmt.Sprint(i)}))
		}
		want.Equal(s, "the records", s.view().ExternalIDs, map[string]string{"won": "1"})
	},
	"connections are walked, swept and emptied by zone": func(s session) {
		for port, zone := range map[uint16]uint16{1: 10, 2: 10, 3: 11, 4: 12} {
			s.machine.Send(zone, port)
		}
		results := want.Got(s.SweepMarks(s.Context(), s.view(), ctmark.Sweep{
			Zones: map[uint16]bool{10: true},
			Judge: func(_ context.Context, e ctmark.Entry) (ctmark.Judgement, bool, error) {
				return ctmark.Judgement{Verdict: map[uint16]ctmark.Verdict{1: ctmark.Allowed, 2: ctmark.Denied}[e.DestinationPort]}, true, nil
			},
		}))(s)
		actions := map[uint16]ctmark.Action{}
		for _, result := range results {
			actions[result.DestinationPort] = result.Action
		}
		want.Equal(s, "actions", actions, map[uint16]ctmark.Action{1: ctmark.Cleared, 2: ctmark.Kept})
		want.Equal(s, "marked entries", len(s.connections(ctmark.Filter{MarkedOnly: true})), 3)
		want.NoError(s, s.EmptyZones(s.Context(), s.view(), map[uint16]bool{11: true, 13: true}))
		want.Equal(s, "marks", s.connections(ctmark.Filter{}), map[uint16]uint32{1: 0x10, 2: 0x11, 4: 0x11})
		want.Equal(s, "marks in a zone", s.connections(ctmark.Filter{Zones: map[uint16]bool{12: true}}), map[uint16]uint32{4: 0x11})
	},
	"an inserted connection replaces one that runs the other way, and TCP is left out": func(s session) {
		s.machine.Send(10, 1)
		reversed := ctmark.Entry{Zone: 10, Mark: 2, Tuple: ctmark.Tuple{
			Protocol: policy.UDP, Source: netip.MustParseAddr("10.0.0.2"), Destination: netip.MustParseAddr("10.0.0.1"), SourcePort: 1, DestinationPort: 9,
		}}
		stream := reversed
		stream.Protocol, stream.DestinationPort = policy.TCP, 22
		want.NoError(s, s.InsertConnections(s.Context(), s.view(), []ctmark.Entry{reversed, stream}))
		want.NoError(s, s.ForgetTCP(s.Context(), 10))
		want.Equal(s, "marks", s.connections(ctmark.Filter{}), map[uint16]uint32{9: 2})
		want.Equal(s, "crowded", want.Got(s.IsCrowded(s.Context(), s.view()))(s), false)
	},
	"MACs are forgotten only if one is stale": func(s session) {
		s.machine.Send(10, 1)
		forget := func(port uint16) bool {
			return want.Got(s.ForgetMACs(s.Context(), func(on, vlan uint16, mac [6]byte) bool { return on == port && vlan == 5 && mac[5] == 1 }))(s)
		}
		want.Equal(s, "forgotten for another port, its own, and again", []bool{forget(2), forget(1), forget(1)}, []bool{false, true, false})
		want.NoError(s, s.Settle(s.Context(), s.view()))
	},
	"a restart ends the connection, and loses flows and flags but no record": func(s session) {
		want.NoError(s, s.Commit(s.Context(), flow.Diff(flow.Set{}, inTable(71, 1))))
		want.NoError(s, s.Record(s.Context(), map[string]string{"x": "1"}, nil))
		port := want.Got(s.Ports(s.Context()))(s)[1]
		port.NoFlood = true
		want.NoError(s, s.SetNoFlood(s.Context(), map[uint16]openflow.PortState{1: port}))
		s.machine.Restart()
		_, err := s.Changes(s.Context())
		want.Equal(s, "the switch is absent", errors.Is(err, socket.ErrAbsent), true)

		s.Switch = want.Got(s.machine.Connect(s.Context(), func() {}))(s)
		defer s.Close()
		want.Equal(s, "flows", len(s.flows()), 0)
		want.Equal(s, "the flag", want.Got(s.Ports(s.Context()))(s)[1].NoFlood, false)
		want.Equal(s, "the record", s.view().ExternalIDs["x"], "1")
	},
}

func TestTheFakeAndTheRealSwitchKeepOneContract(t *testing.T) {
	for kind, start := range map[string]func(*testing.T) machine{
		"fake": func(*testing.T) machine { return fake{New()} },
		"real": func(t *testing.T) machine { return actual{ovstest.Start(t)} },
	} {
		for _, name := range slices.Sorted(maps.Keys(contract)) {
			t.Run(kind+"/"+name, func(t *testing.T) {
				t.Parallel()
				s := session{T: t, machine: start(t), wakes: &atomic.Int64{}}
				s.machine.Plug("a", 1)
				s.Switch = want.Got(s.machine.Connect(t.Context(), func() { s.wakes.Add(1) }))(t)
				defer s.Close()
				contract[name](s)
			})
		}
	}
}

func TestAMeterHoldsBackCopiesAndCountsThem(t *testing.T) {
	machine := actual{ovstest.Start(t)}
	machine.Plug("a", 1)
	s := want.Got(machine.Connect(t.Context(), func() {}))(t)
	defer s.Close()
	copies := make(chan openflow.PacketIn, 100)
	stop, _, err := s.Listen(t.Context(), 9, func(packet openflow.PacketIn) { copies <- packet })
	want.NoError(t, err)
	defer stop()
	want.NoError(t, s.ChangeMeters(t.Context(), openflow.MeterChanges{Add: map[uint32]openflow.Meter{7: {Rate: 1, Burst: 1}}}))
	machine.AddFlows("udp,actions=controller(id=9,meter_id=7)")
	want.Contains(t, machine.Run("ovs-ofctl -OOpenFlow14 dump-flows br-int"), "actions=controller(id=9,meter_id=7)")
	ovstest.Until(t, "the meter has held a copy back", func() bool {
		machine.SendUDP("a", 1, 2, 9, 9)
		return want.Got(s.MeterDrops(t.Context()))(t)[7] > 0
	})
	first := <-copies
	want.Equal(t, "the port that a copy came from", first.InPort, 1)

	want.NoError(t, s.SendFrame(0xff77, first.Frame)) // The switch's error must hold nothing up.
	want.NoError(t, s.SendFrame(1, first.Frame))
	ovstest.Until(t, "the frame is sent", func() bool { return strings.Contains(machine.Run("ovs-ofctl dump-ports br-int 1"), "tx pkts=1,") })
}
