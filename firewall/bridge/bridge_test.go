package bridge

import (
	"errors"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/ovsfw/ovsfw/firewall/bridge/openflow"
	"github.com/ovsfw/ovsfw/firewall/bridge/ovsdb"
	"github.com/ovsfw/ovsfw/firewall/socket"
	"github.com/ovsfw/ovsfw/fixtures/ovstest"
	"github.com/ovsfw/ovsfw/fixtures/want"
)

func open(t *testing.T) (*ovstest.Switch, *Bridge) {
	t.Parallel()
	s := ovstest.Start(t)
	b := want.Got(Open(t.Context(), s.Dir, ovstest.Bridge, func() {}))(t)
	t.Cleanup(b.Close)
	return s, b
}

func TestOpenSaysWhatIsMissing(t *testing.T) {
	s, _ := open(t)
	for words, place := range map[string][2]string{"is Open vSwitch running": {t.TempDir(), "br-int"}, `no bridge "br-nope"`: {s.Dir, "br-nope"}} {
		_, err := Open(t.Context(), place[0], place[1], func() {})
		want.Fails(t, err, words)
		want.Equal(t, "absent, and listening", []bool{errors.Is(err, socket.ErrAbsent), Listening(t.Context(), place[0], place[1])}, []bool{true, false})
	}
	s.Run("ovs-vsctl set Bridge br-int protocols=OpenFlow13")
	_, err := Open(t.Context(), s.Dir, "br-int", func() {})
	want.Fails(t, err, "add Bridge br-int protocols")
}

func TestTheViewHasEachKindOfPort(t *testing.T) {
	s, b := open(t)
	s.Plug("a", 1)
	s.Run("ovs-vsctl add-bond br-int bond m1 m2 trunks=7,6 -- set Interface m1 type=dummy ofport_request=8 -- set Interface m2 type=dummy ofport_request=9")
	s.Run("ovs-vsctl -- --id=@p get Port a -- --id=@m create Mirror name=m output_port=@p -- set Bridge br-int mirrors=@m flood_vlans=4")
	s.Run("ovs-vsctl --no-wait set Open_vSwitch . other_config:flow-restore-wait=true")
	s.Run("ovs-ofctl mod-port br-int a no-forward")
	want.NoError(t, b.CatchUp(t.Context()))
	view := want.Got(b.View())(t)
	named := func(name string) ovsdb.Interface {
		return view.Interfaces[slices.IndexFunc(view.Interfaces, func(i ovsdb.Interface) bool { return i.Name == name })]
	}
	member := named("m1")
	want.Equal(t, "a bond's member", []any{member.VLANMode, member.Trunks, len(member.Bond), member.MirrorOutput}, []any{"trunk", []uint16{6, 7}, 2, false})
	want.Equal(t, "a mirror's output", named("a").MirrorOutput, true)
	want.Equal(t, "the bridge", []any{view.RestoreWait, view.UnlearnedVLANs, view.Datapath}, []any{true, []uint16{4}, "dummy@ovs-dummy"})
	ports := want.Got(b.Ports(t.Context()))(t)
	want.Equal(t, "blocked ports", []bool{ports[1].Blocked, ports[8].Blocked}, []bool{true, false})

	want.NoError(t, b.EndRestoreWait(t.Context()))
	want.Equal(t, "flow-restore-wait after its end", want.Got(b.View())(t).RestoreWait, false)
}

func TestManyZonesAreLimitedAndLifted(t *testing.T) {
	s, b := open(t)
	view, limits := want.Got(b.View())(t), map[uint16]uint32{}
	listed := func(words string) int {
		return strings.Count(s.Run("ovs-appctl dpctl/ct-get-limits %s", view.Datapath), words)
	}
	for zone := range uint16(2*zonesPerCall + 1) {
		limits[1000+zone] = 5
	}
	want.NoError(t, b.LimitZones(t.Context(), view, limits))
	want.Equal(t, "limits", listed(",limit=5,"), len(limits))
	for zone := range limits {
		limits[zone] = 0
	}
	limits[1000] = 6
	want.NoError(t, b.LimitZones(t.Context(), view, limits))
	want.Equal(t, "limits left", []int{listed("zone="), listed("zone=1000,limit=6,")}, []int{1, 1})
}

func TestControlTellsARefusalFromAFailure(t *testing.T) {
	s, b := open(t)
	_, err := b.Control(t.Context(), "no/such-command")
	want.Equal(t, "a refusal", errors.As(err, new(CommandError)), true)
	s.Restart()
	_, err = b.Control(t.Context(), "version")
	want.Fails(t, err, "does not answer")
	want.NoError(t, os.Remove(s.Dir+"/ovs-vswitchd.pid"))
	want.Contains(t, want.Got(b.Control(t.Context(), "version"))(t), "Open vSwitch")
}

func TestTheWireAndTheTextShowTheSameFlows(t *testing.T) {
	s, b := open(t)
	s.AddFlows("table=60,priority=7,ip,in_port=3,nw_src=10.0.0.0/8,actions=set_field:5->reg6,load:2->reg7[0..15],resubmit(,71),goto_table:72\ntable=3,actions=drop")
	want.Equal(t, "the count", want.Got(b.CountFlows(t.Context()))(t), 2)
	want.Equal(t, "the outline", want.Got(b.Outline(t.Context(), 60))(t), want.Got(b.Flows(t.Context()))(t)[1:])
	want.Equal(t, "all tables", len(want.Got(b.Outline(t.Context(), openflow.AllTables))(t)), 2)
}
