package plan

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"net/netip"
	"slices"
	"strconv"
	"strings"
)

// A connection can come in at one port and be answered through another, if both have its address. One
// conntrack zone must then see both halves. So the ports of a VLAN that share an address use one zone,
// which is recorded as "shared VLAN ZONE,ZONE" with the members' own zones.
type share struct {
	vlan    uint16
	members map[uint16]bool
}

func (s share) String() string {
	var members []string
	for _, zone := range slices.Sorted(maps.Keys(s.members)) {
		members = append(members, strconv.Itoa(int(zone)))
	}
	return fmt.Sprintf("shared %d %s", s.vlan, strings.Join(members, ","))
}

func parseShare(record string) (s share, isShare bool) {
	if !strings.HasPrefix(record, "shared ") { // Most records are ports', and scanning is slow.
		return s, false
	}
	var members string
	if _, err := fmt.Sscanf(record, "shared %d %s", &s.vlan, &members); err != nil {
		return s, false
	}
	s.members = map[uint16]bool{}
	for member := range strings.SplitSeq(members, ",") {
		if zone, err := strconv.ParseUint(member, 10, 16); err == nil && zone != 0 {
			s.members[uint16(zone)] = true
		}
	}
	return s, true
}

// shareZones moves the ports that share an address, or did, to their VLAN's zone. Zones has each owner's own.
func (b *binder) shareZones(zones map[string]uint16, taken map[uint16]bool) {
	byVLAN := map[uint16][]*Port{}
	for i := range b.Ports {
		if port := &b.Ports[i]; port.Zone != 0 {
			byVLAN[port.VLAN] = append(byVLAN[port.VLAN], port)
		}
	}
	recorded := RecordedZones(b.view.ExternalIDs)
	shares, zoneOf := b.keepShares(recorded, zones)
	for _, vlan := range slices.Sorted(maps.Keys(byVLAN)) {
		sharing := sharers(byVLAN[vlan])
		for _, port := range byVLAN[vlan] {
			if !sharing[port] {
				continue
			}
			if b.held.ZonesInUse[port.OwnZone] == port.OwnZone && b.inheritedZone(port) != 0 { // It can search only one more zone.
				b.Doubts = append(b.Doubts, fmt.Sprintf("port %q shares an address, but no zone until its connections from before the takeover have ended", port.Label()))
				continue
			}
			if shares[vlan].members == nil {
				shares[vlan] = share{vlan, map[uint16]bool{}}
			}
			shares[vlan].members[port.OwnZone] = true
		}
	}
	for _, vlan := range slices.Sorted(maps.Keys(shares)) {
		s := shares[vlan]
		zone := zoneOf[vlan]
		if zone == 0 {
			zone = b.claimZone(fmt.Sprint("shared ", vlan), s.String(), taken)
		} else if recorded[zone] != s.String() {
			b.Zones.Renamed[zone] = s.String()
		}
		if zone == 0 {
			b.faultf("ports on VLAN %d share an address, and %s for them", vlan, b.noZoneIsFree())
			continue
		}
		delete(b.Zones.Released, zone)
		b.moveInto(zone, slices.DeleteFunc(byVLAN[vlan], func(port *Port) bool { return !s.members[port.OwnZone] }))
	}
}

// keepShares returns, by VLAN, the recorded shares with the members that stay, and their zones. A member
// that is running stays although it shares nothing now, for its connections are there. So does one that
// is away, whose connections may yet be exported.
func (b *binder) keepShares(recorded map[uint16]string, zones map[string]uint16) (shares map[uint16]share, zoneOf map[uint16]uint16) {
	shares = map[uint16]share{}
	zoneOf = map[uint16]uint16{}
	var portOf map[uint16]*Port
	var mayShare map[*Port]bool
	for _, zone := range slices.Sorted(maps.Keys(recorded)) {
		s, isShare := parseShare(recorded[zone])
		if !isShare || !b.inRange(zone) || zoneOf[s.vlan] != 0 {
			continue
		}
		if portOf == nil {
			portOf = b.portsByOwnZone(zones)
			mayShare = sharers(slices.Collect(maps.Values(portOf)))
		}
		maps.DeleteFunc(s.members, func(own uint16, _ bool) bool {
			port := portOf[own]
			return port == nil || port.State == Filtered && (port.VLAN != s.vlan || b.held.ZonesInUse[own] == 0 && !mayShare[port])
		})
		if len(s.members) > 0 {
			shares[s.vlan] = s
			zoneOf[s.vlan] = zone
		}
	}
	return shares, zoneOf
}

func (b *binder) portsByOwnZone(zones map[string]uint16) map[uint16]*Port {
	portOf := map[uint16]*Port{}
	for i := range b.Ports {
		if port := &b.Ports[i]; port.Policy != nil && zones[ownerOf(port.Policy)] != 0 {
			portOf[zones[ownerOf(port.Policy)]] = port
		}
	}
	return portOf
}

// moveInto gives the zone the sum of its ports' limits, as conntrack cannot count by port. Those that have
// none share the default between them.
func (b *binder) moveInto(zone uint16, ports []*Port) {
	var sum uint64
	var limited, unlimited *Port
	for _, port := range ports {
		port.Zone = zone
		sum += uint64(b.writtenLimit(port))
		if b.writtenLimit(port) == 0 {
			unlimited = port
		} else {
			limited = port
		}
	}
	if limited != nil && unlimited != nil {
		b.Doubts = append(b.Doubts, fmt.Sprintf("the conntrack_limit of port %q does not hold: it shares a zone with %q, which has none",
			limited.Label(), unlimited.Label()))
	}
	switch {
	case unlimited == nil:
	case b.options.DefaultLimit == 0:
		sum = 0
	default:
		sum = max(sum, uint64(b.options.DefaultLimit))
	}
	b.Zones.Limits[zone] = uint32(min(sum, math.MaxUint32))
}

// A prefix shorter than this is a router's, and shares only with its like. Otherwise one router would
// put all of its network into one zone, in which it could open connections in any port's name.
const narrowestRoute = 8

// sharers returns the ports that have an address in common with another of them.
func sharers(ports []*Port) map[*Port]bool {
	type claim struct {
		prefix netip.Prefix
		port   *Port
	}
	var narrow, wide []claim
	for _, port := range ports {
		written := *port.Policy
		written.LearnedIPs = nil // What a guest sends must not move a neighbour into its zone.
		for _, address := range written.Addresses() {
			if address.Prefix.Bits() < narrowestRoute {
				wide = append(wide, claim{address.Prefix, port})
			} else {
				narrow = append(narrow, claim{address.Prefix, port})
			}
		}
	}
	sharing := map[*Port]bool{}
	for _, claims := range [][]claim{narrow, wide} {
		// In this order each prefix comes just before all that it holds.
		slices.SortFunc(claims, func(x, y claim) int {
			return cmp.Or(x.prefix.Addr().Compare(y.prefix.Addr()), cmp.Compare(x.prefix.Bits(), y.prefix.Bits()))
		})
		var outer claim
		for _, c := range claims {
			if !outer.prefix.Overlaps(c.prefix) {
				outer = c
			} else if outer.port.Policy != c.port.Policy {
				sharing[outer.port] = true
				sharing[c.port] = true
			}
		}
	}
	return sharing
}
