package plan

import (
	"maps"
	"net/netip"
	"testing"

	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/fixtures/want"
)

func (s *scene) pair(port int, prefix string) {
	s.Ports[port].AddressPairs = append(s.Ports[port].AddressPairs, policy.Address{Prefix: netip.MustParsePrefix(prefix)})
}

// commit records what a transaction would, and returns the binding.
func (s *scene) commit() *Binding {
	b := s.bind()
	for _, records := range []map[uint16]string{b.Zones.Claimed, b.Zones.Renamed} {
		for zone, record := range records {
			s.view.ExternalIDs[ZoneKey(zone)] = record
		}
	}
	for zone := range b.Zones.Released {
		delete(s.view.ExternalIDs, ZoneKey(zone))
	}
	clear(s.found.ZonesInUse)
	for _, f := range b.Layout.Filtered {
		s.found.ZonesInUse[f.OwnZone], s.found.InheritedZones[f.OwnZone] = f.Zone, f.InheritedZone
	}
	return b
}

func shares(b *Binding) bool { return b.Ports[0].Zone == b.Ports[1].Zone }

func TestWhichPortsShareAZone(t *testing.T) {
	for name, c := range map[string]struct {
		a, b   string
		vlan   uint16
		shared bool
	}{
		"one has the other's address": {"10.0.0.2/32", "10.1.0.0/24", 5, true},
		"one pair holds the other":    {"10.1.0.7/32", "10.1.0.0/24", 5, true},
		"both are routers":            {"0.0.0.0/0", "0.0.0.0/1", 5, true},
		"one is a router":             {"0.0.0.0/0", "10.1.0.0/24", 5, false},
		"pairs are apart":             {"10.1.1.0/24", "10.1.0.0/24", 5, false},
		"VLANs are apart":             {"10.1.0.7/32", "10.1.0.7/32", 6, false},
	} {
		s := newScene()
		s.pair(0, c.a)
		s.pair(1, c.b)
		s.view.Interfaces[1].Tag = c.vlan
		want.Equal(t, name, shares(s.bind()), c.shared)
	}
}

func TestAShareKeepsEveryConnection(t *testing.T) {
	s := newScene()
	own := s.commit().Ports[0].Zone
	s.pair(0, "10.0.0.2/32")
	b := s.commit()
	shared := b.Ports[0].Zone
	want.Equal(t, "it shares, and searches its own zone", []any{shares(b), b.Ports[0].InheritedZone}, []any{true, own})

	records, plugged := maps.Clone(s.view.ExternalIDs), s.view.Interfaces
	s.view.Interfaces = nil
	s.commit()
	want.Equal(t, "the records while the VM is away", s.view.ExternalIDs, records)
	gotOwn, gotShared := ZonesOf(s.view, &s.Ports[0])
	want.Equal(t, "the zones to export", []uint16{gotOwn, gotShared}, []uint16{own, shared})

	s.view.Interfaces = plugged
	s.commit()
	s.Ports[0].AddressPairs = nil
	want.Equal(t, "the zone of a running port that shares no more", s.commit().Ports[0].Zone, shared)

	clear(s.found.ZonesInUse) // Both start again.
	b = s.commit()
	want.Equal(t, "its zone then, and the release", []any{b.Ports[0].Zone, b.Zones.Released[shared]}, []any{own, true})
}

func TestASharedZoneHasTheSumOfItsLimits(t *testing.T) {
	s := newScene()
	s.pair(0, "10.0.0.2/32")
	s.Ports[0].ConntrackLimit = 10
	b := s.bind()
	want.Equal(t, "the limit and the warnings beside a port without one", []int{int(b.Zones.Limits[b.Ports[0].Zone]), len(b.Doubts)}, []int{0, 1})
	s.ConntrackLimit = 5
	b = s.bind()
	want.Equal(t, "with one each", []int{int(b.Zones.Limits[b.Ports[0].Zone]), len(b.Doubts)}, []int{15, 0})
}

func TestSharingWaitsForInheritedConnections(t *testing.T) {
	s := newScene()
	own := s.commit().Ports[0].Zone
	s.found.InheritedZones[own] = 5
	s.pair(0, "10.0.0.2/32")
	b := s.commit()
	want.Equal(t, "its zones, and the warnings", []int{int(b.Ports[0].Zone), int(b.Ports[0].InheritedZone), len(b.Doubts)}, []int{int(own), 5, 1})
	s.options.Drained = map[uint16]bool{own: true}
	b = s.commit()
	want.Equal(t, "it shares once they have ended", []any{shares(b), b.Ports[0].InheritedZone}, []any{true, own})
}
