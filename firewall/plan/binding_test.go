package plan

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"

	"github.com/ovsfw/ovsfw/firewall/bridge/ovsdb"
	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/fixtures/policytest"
	"github.com/ovsfw/ovsfw/fixtures/want"
)

// tap is an access port on VLAN 5. Its attached-mac is that of VM number mac, unless that is 0.
func tap(name string, number uint16, mac byte) ovsdb.Interface {
	iface := ovsdb.Interface{Name: name, OFPort: number, VLANMode: "access", Tag: 5, ExternalIDs: map[string]string{}}
	if mac != 0 {
		iface.ExternalIDs[attachedMAC] = fmt.Sprintf("FA-16-3E-00-00-%02X", mac)
	}
	return iface
}

// A scene is the arguments of Bind. It starts with the ports a and b plugged in.
type scene struct {
	*policy.Policy
	view    *ovsdb.View
	found   *Survey
	options BindOptions
}

func newScene() *scene {
	view := &ovsdb.View{Interfaces: []ovsdb.Interface{tap("a", 1, 1), tap("b", 2, 2)}, ExternalIDs: map[string]string{}}
	return &scene{policytest.TwoVMs(53), view, NewSurvey(nil), BindOptions{FirstZone: 100, LastZone: 199}}
}

func (s *scene) bind() *Binding { return Bind(s.Policy, s.view, s.found, s.options) }

func states(b *Binding) (all []string) {
	for _, port := range b.Ports {
		text := port.Label() + " " + port.State
		if port.Interface != nil {
			text += " on " + port.Interface.Name
		}
		all = append(all, text)
	}
	return all
}

func TestPortsAreFound(t *testing.T) {
	const a, b = "a filtered on a", "b filtered on b"
	for name, c := range map[string]struct {
		change func(*scene)
		states []string
		fault  string
	}{
		"by name": {func(*scene) {}, []string{a, b}, ""},
		"by MAC":  {func(s *scene) { s.Ports[0].Interface = "" }, []string{a, b}, ""},
		"by all of their external_ids, on each interface that has them": {func(s *scene) {
			const id = "6F1C2B0E-53A7-4C58-9D0A-1B2C3D4E5F60"
			s.Ports[0].Interface, s.Ports[0].ExternalIDs = "", map[string]string{"vif": id, "nic": "0"}
			s.view.Interfaces = []ovsdb.Interface{tap("tap", 1, 0), tap("vif", 2, 0), tap("other", 3, 0)}
			for i, nic := range []string{"0", "0", "1"} {
				s.view.Interfaces[i].ExternalIDs = map[string]string{"vif": "6f1c2b0e-53a7-4c58-9d0a-1b2c3d4e5f60", "nic": nic}
			}
		}, []string{"a filtered on tap", "a filtered on vif", "b waiting"}, ""},
		"not before they have a number": {func(s *scene) { s.view.Interfaces[0].OFPort = 0 }, []string{"a waiting", b}, ""},
		"when the VM comes back under another name": {
			func(s *scene) { s.view.Interfaces[0].Name = "vnet3" }, []string{"a filtered on vnet3", b}, "",
		},
		"when two VMs have swapped names": {func(s *scene) {
			s.view.Interfaces = []ovsdb.Interface{tap("a", 1, 2), tap("b", 2, 1)}
		}, []string{"a filtered on b", "b filtered on a"}, ""},
		"not on a name that another of the policy's VMs has now": {
			func(s *scene) { s.view.Interfaces = []ovsdb.Interface{tap("a", 1, 2)} }, []string{"a waiting", "b filtered on a"}, "",
		},
		"by name if the MAC there is nobody's": {func(s *scene) { s.view.Interfaces[0] = tap("a", 1, 77) }, []string{a, b}, ""},
		"not on the interface of a twin on another VLAN": {func(s *scene) {
			s.Ports[1].MAC, s.view.Interfaces = s.Ports[0].MAC, []ovsdb.Interface{tap("b", 2, 1)}
		}, []string{"a waiting", b}, ""},
		"and closed if two claim one interface": {func(s *scene) {
			s.Ports[1].Interface, s.Ports[1].ExternalIDs = "", s.view.Interfaces[0].ExternalIDs
		}, []string{"a closed on a"}, `interface a is also port "b"`},
		"and closed in a bond": {func(s *scene) { s.view.Interfaces[0].Bond = []uint16{1, 7} }, []string{"a closed on a", b}, "in a bond"},
		"and closed on a list of trunks": {func(s *scene) {
			s.view.Interfaces[0].VLANMode, s.view.Interfaces[0].Trunks = "trunk", []uint16{5}
		}, []string{"a closed on a", b}, "list of trunks"},
		"and both kept if they share a MAC": {func(s *scene) {
			s.Ports[1].MAC, s.view.Interfaces[1] = s.Ports[0].MAC, tap("b", 2, 1)
		}, []string{a, b}, "the same MAC"},
		"and closed without a VLAN from the agent": {func(s *scene) {
			s.found.Agent, s.view.Interfaces[0].Tag = true, deadVLAN
		}, []string{"a closed on a", b}, ""},
		"and a VM that Neutron does not know is closed": {func(s *scene) {
			s.options.CoversAllPorts, s.Ports = true, s.Ports[:1]
			s.view.Interfaces[1].ExternalIDs["iface-id"] = "x"
		}, []string{a, "b closed on b"}, ""},
		"beside snooping, which is a fault": {func(s *scene) { s.view.MulticastSnooping = true }, []string{a, b}, "snooping"},
	} {
		s := newScene()
		c.change(s)
		bound := s.bind()
		want.Equal(t, name, states(bound), c.states)
		want.Equal(t, name+": faults", len(bound.Faults) > 0, c.fault != "")
		want.Contains(t, fmt.Sprint(bound.Faults), c.fault)
	}
}

func TestOfPortsThatFitOnlyAloneTheRunningOneStays(t *testing.T) {
	s := newScene()
	s.SecurityGroups[0].Rules = []policy.Rule{policytest.OddPorts(400)}
	s.SecurityGroups[1].Rules = []policy.Rule{policytest.OddPorts(350)}
	want.Equal(t, "on a bare bridge", states(s.bind()), []string{"a closed on a", "b filtered on b"})
	s.found.Filtered[1] = true
	want.Equal(t, "while a runs", states(s.bind()), []string{"a filtered on a", "b closed on b"})
	s.Ports[1].SecurityGroups = []string{"a"}
	want.Equal(t, "in one group, which counts once", states(s.bind()), []string{"a filtered on a", "b filtered on b"})
}

// crowd returns a scene with many ports on one VLAN, which change has set up further.
func crowd(count int, change func(*policy.Port)) *scene {
	s := newScene()
	s.Ports, s.view.Interfaces, s.options.LastZone = nil, nil, 65535
	for n := range count {
		port := policy.Port{Name: fmt.Sprintf("p%04d", n), MAC: policy.MAC{2, 4: byte(n >> 8), byte(n)}, SecurityGroups: []string{"a"}}
		port.Interface = port.Name
		change(&port)
		s.Ports, s.view.Interfaces = append(s.Ports, port), append(s.view.Interfaces, tap(port.Name, uint16(1+n), 0))
	}
	return s
}

func TestPortsPastASharedLimitAreClosedByName(t *testing.T) {
	holdMAC := func(port *policy.Port) {
		port.AddressPairs = []policy.Address{{Prefix: netip.MustParsePrefix("10.0.0.250/32"), MAC: policy.MAC{0, 0, 0x5e, 0, 1, 1}}}
	}
	for fault, s := range map[string]*scene{
		`port "p0325": too many ports hold the MAC 00:00:5e:00:01:01`: crowd(326, holdMAC),
		`port "p4000": VLAN 5 has 4000 filtered ports`:                crowd(4001, func(*policy.Port) {}),
	} {
		faults := s.bind().Faults
		want.Equal(t, "faults", len(faults), 1)
		want.Contains(t, fmt.Sprint(faults), fault)
	}
}

func TestFaultsThatNoBridgeCouldMendAreKnownWithoutOne(t *testing.T) {
	s := newScene()
	want.Equal(t, "of a good policy", Faults(s.Policy, s.options), nil)
	s.SecurityGroups[1].Rules = []policy.Rule{policytest.OddPorts(20_000)}
	want.Contains(t, fmt.Sprint(Faults(s.Policy, s.options)), `port "b": it needs more than 1000000 flows`, `group "b"`)
	s = newScene()
	for i := range s.Ports {
		s.Ports[i].Interface, s.Ports[i].ExternalIDs = "", map[string]string{"vm": "one"}
	}
	want.Contains(t, fmt.Sprint(Faults(s.Policy, s.options)), `is also port "b"`)
}

// record puts the claimed zones in the view, as a commit would.
func (s *scene) record() (zones []uint16) {
	bound := s.bind()
	for zone, owner := range bound.Zones.Claimed {
		s.view.ExternalIDs[ZoneKey(zone)] = owner
	}
	for _, port := range bound.Ports {
		zones = append(zones, port.Zone)
	}
	return zones
}

func TestAPortKeepsItsZoneWhileItIsInThePolicy(t *testing.T) {
	s := newScene()
	zones := s.record()
	if zones[0] == zones[1] || slices.Min(zones) <= 100 || slices.Max(zones) > 199 {
		t.Fatalf("the zones are %v", zones)
	}
	changes := func() string {
		z := s.bind().Zones
		return fmt.Sprint(len(z.Claimed), len(z.Renamed), z.Released)
	}
	s.view.Interfaces = s.view.Interfaces[:1]
	want.Equal(t, "unplugged", changes(), "0 0 map[]")
	s.Ports[0].Name = "renamed"
	want.Equal(t, "renamed in a file", changes(), "0 1 map[]")
	s.options.CoversAllPorts = true
	want.Equal(t, "another ID in Neutron", changes(), fmt.Sprintf("1 0 map[%d:true]", zones[0]))
	s.Ports[0].Name, s.SecurityGroups[1].Stateless = "a", true
	want.Equal(t, "stateless", changes(), fmt.Sprintf("0 0 map[%d:true]", zones[1]))
}

func TestNoZoneIsGivenTwice(t *testing.T) {
	s := newScene()
	s.options.LastZone = 103
	s.view.ExternalIDs[ZoneKey(101)] = "reserved" // By a writer that died.
	s.view.Neighbours = map[string]map[string]string{"br-two": {ZoneKey(102): "theirs"}}
	bound := s.bind()
	want.Equal(t, "claimed", bound.Zones.Claimed, map[uint16]string{103: "fa:16:3e:00:00:01 a"})
	want.Equal(t, "released", bound.Zones.Released, map[uint16]bool{101: true})
	want.Equal(t, "ports", states(bound), []string{"a filtered on a", "b closed on b"})
	want.Contains(t, fmt.Sprint(bound.Faults), "no conntrack zone")
}
