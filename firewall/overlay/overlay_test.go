package overlay

import (
	"fmt"
	"net/netip"
	"testing"
	"time"

	"github.com/ovsfw/ovsfw/firewall/bridge/ovsdb"
	"github.com/ovsfw/ovsfw/firewall/plan"
	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/firewall/state"
	"github.com/ovsfw/ovsfw/fixtures/policytest"
	"github.com/ovsfw/ovsfw/fixtures/want"
)

var (
	noon     = time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)
	stranger = policytest.VM("c", 3).MAC
	lease    = policy.Learned{MAC: stranger, Address: netip.MustParseAddr("10.0.0.50"), By: "dhcp"}
)

func tap(name string, n byte) ovsdb.Interface {
	return ovsdb.Interface{Name: name, ExternalIDs: map[string]string{"attached-mac": policytest.VM("", n).MAC.String()}}
}

func bridgeOf(interfaces ...ovsdb.Interface) *ovsdb.View {
	for i := range interfaces {
		interfaces[i].OFPort, interfaces[i].VLANMode = uint16(1+i), "access"
	}
	return &ovsdb.View{Interfaces: interfaces}
}

func withTemplate(source state.Source) *state.Record {
	p := policytest.TwoVMs(53)
	p.UnknownPorts = &policy.Template{SecurityGroups: []string{"b"}, Learn: policy.Learn{DHCP: true}}
	return state.Record{Source: source, FirstZone: 1, LastZone: 99}.With(p)
}

func members(record *state.Record) string {
	var all []netip.Addr
	for _, member := range policy.NewIndex(record.Policy).Members(policy.Remote{Name: "b"}) {
		all = append(all, member.Prefix.Addr())
	}
	return fmt.Sprint(all)
}

// states returns what status says of each interface.
func states(t *testing.T, record *state.Record, view *ovsdb.View) map[string]string {
	want.NoError(t, record.Policy.Validate())
	c := plan.Bridge{View: view, Survey: plan.NewSurvey(nil)}.Bind(record)
	want.Equal(t, "faults", c.Binding.Faults, nil)
	all := map[string]string{}
	for _, port := range c.Ports() {
		all[port.Interface] = port.State + ": " + port.Reason
	}
	return all
}

func TestARecordIsItselfWhileNothingDiffers(t *testing.T) {
	view, plain := bridgeOf(tap("a", 1), tap("c", 3)), state.Record{}.With(policytest.TwoVMs(53))
	want.Equal(t, "a policy without the keys", Record(plain, Additions{}, view, noon) == plain, true)

	source := withTemplate(state.File)
	block := policy.Block{Prefix: netip.MustParsePrefix("192.0.2.0/24"), Until: noon.Add(time.Hour)}
	carried := Additions{Learned: []policy.Learned{lease}, Blocks: []policy.Block{block}}
	first := Record(source, carried, view, noon)
	stored := want.Got(state.Decode(first.Encode()))(t)
	want.Equal(t, "once stored", Record(stored, AdditionsOf(stored), view, noon.Add(time.Minute)) == stored, true)
	want.Equal(t, "the source afterwards", source.Policy, withTemplate("").Policy)
	want.Equal(t, "the source, found again", Source(first).Policy, source.Policy)
	want.Equal(t, "due", NextDue(first), noon.Add(time.Hour))
	want.Equal(t, "blocks then", Record(first, AdditionsOf(first), view, noon.Add(time.Hour)).Policy.Blocks, nil)
}

func TestATemplatesPortOutlastsItsInterfaceForAWhile(t *testing.T) {
	record := Record(withTemplate(state.File), Additions{Learned: []policy.Learned{lease}}, bridgeOf(tap("vnet0", 3)), noon)
	want.Equal(t, "members", members(record), "[10.0.0.2 10.0.0.50]")
	record = Record(record, AdditionsOf(record), bridgeOf(), noon)
	want.Equal(t, "unplugged", fmt.Sprint(members(record), NextDue(record)), fmt.Sprint("[10.0.0.2 10.0.0.50]", noon.Add(Linger)))
	back := Record(record, AdditionsOf(record), bridgeOf(tap("vnet7", 3)), noon.Add(Linger/2))
	want.Equal(t, "back under another name", fmt.Sprint(members(back), NextDue(back).IsZero()), "[10.0.0.2 10.0.0.50]true")
	gone := Record(record, AdditionsOf(record), bridgeOf(), noon.Add(Linger))
	want.Equal(t, "gone", gone.Policy.Ports, withTemplate("").Policy.Ports)
	restored := Record(gone, AdditionsOf(gone), bridgeOf(tap("vnet8", 3)), noon.Add(2*Linger))
	want.Equal(t, "back after a long time", members(restored), "[10.0.0.2 10.0.0.50]")
}

func TestEveryVMAndNoOtherPortGetsWhatUnknownPortsSays(t *testing.T) {
	internal := tap("router", 8)
	internal.Type = "internal"
	view := bridgeOf(tap("a", 1), tap("vnet1", 3), tap("clone", 1), internal, ovsdb.Interface{Name: "guest", Driver: "tun"},
		ovsdb.Interface{Name: "veth101i0", Driver: "veth"}, ovsdb.Interface{Name: "veth-up", Driver: "veth"}, ovsdb.Interface{Name: "eno1", Driver: "igb"})
	for template, expected := range map[*policy.Template][3]string{
		nil:                                  {"unfiltered: ", "unfiltered: ", "unfiltered: "},
		{Closed: true}:                       {"closed: ", "closed: ", "closed: "},
		withTemplate("").Policy.UnknownPorts: {"filtered: by unknown_ports", "another port has its MAC", "closed: unknown_ports needs its MAC"},
	} {
		source := withTemplate(state.File)
		source.Policy.UnknownPorts = template
		got := states(t, Record(source, Additions{}, view, noon), view)
		want.Contains(t, got["vnet1"], expected[0], `its MAC is fa:16:3e:00:00:03, and port "b" is waiting for fa:16:3e:00:00:02`)
		want.Contains(t, got["clone"], expected[1])
		want.Contains(t, got["guest"], expected[2])
		want.Contains(t, got["veth101i0"], expected[2])
		want.Equal(t, "the others", []string{got["a"], got["router"], got["veth-up"], got["eno1"]}, []string{"filtered: ", "", "", ""})
		bound := plan.Bind(source.Policy, view, plan.NewSurvey(nil), plan.BindOptions{LastZone: 9})
		want.Equal(t, "new ports are closed", bound.Layout.CloseNewPorts, template != nil)
	}
}

func TestAFleetGrantsTheAddressesAndKeepsItsOwnBlocks(t *testing.T) {
	source, own := withTemplate(state.Fleet), policy.Block{Prefix: netip.MustParsePrefix("192.0.2.1/32")}
	stolen, local := lease, lease
	stolen.Address, local.Address = netip.MustParseAddr("10.0.0.1"), netip.MustParseAddr("10.0.0.51")
	source.Policy.Learned, source.Policy.Blocks = []policy.Learned{lease, stolen}, []policy.Block{{Prefix: own.Prefix, Shared: true}}
	view := bridgeOf(tap("a", 9))
	record := Record(source, Additions{Learned: []policy.Learned{local}, Blocks: []policy.Block{own}}, view, noon)
	want.Equal(t, "members, of which one is on another host", members(record), "[10.0.0.2 10.0.0.50]")
	want.Contains(t, states(t, record, view)["a"], "by unknown_ports") // Port a is on another host's interface of that name.
	want.Equal(t, "the source", Source(record).Policy, source.Policy)
	want.Equal(t, "blocks after the fleet's has gone", Record(withTemplate(state.Fleet), AdditionsOf(record), view, noon).Policy.Blocks, []policy.Block{own})
}

func TestOrdersThatCannotBeCarriedOutSayWhy(t *testing.T) {
	record, prefix := withTemplate(state.Fleet), netip.MustParsePrefix
	record.Policy.Blocks = []policy.Block{{Prefix: prefix("192.0.2.1/32"), Shared: true}}
	var full Additions
	for n := range MaxBlocks {
		full.Blocks = append(full.Blocks, policy.Block{Prefix: netip.PrefixFrom(netip.AddrFrom4([4]byte{11, byte(n >> 8), byte(n), 0}), 24)})
	}
	for words, order := range map[string]Order{
		"10000 blocks already":         {Block: &policy.Block{Prefix: prefix("192.0.2.9/32")}},
		"not an address or a network":  {Block: &policy.Block{Prefix: prefix("198.51.100.7/2")}},
		"192.0.2.9 is not blocked":     {Unblock: prefix("192.0.2.9/32")},
		"but 11.0.3.0/24 has":          {Unblock: prefix("11.0.3.7/32")},
		"blocked by the whole fleet":   {Unblock: prefix("192.0.2.1/32")},
		"can be taken back only there": {Rollback: new(0)},
		"can be tried only there":      {Try: &policy.Policy{}},
		"fwctl fleet confirm":          {Confirm: true},
	} {
		_, err := order.Carry(record, full, state.History{}, bridgeOf(), noon)
		want.Fails(t, err, words)
	}
}
