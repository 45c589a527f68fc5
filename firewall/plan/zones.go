package plan

import (
	"cmp"
	"fmt"
	"hash/crc32"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/ovsfw/ovsfw/firewall/bridge/ovsdb"
	"github.com/ovsfw/ovsfw/firewall/policy"
)

// Zones are recorded in the bridge's external_ids, as "ovsfw-zone-NUMBER" = "MAC NAME", or on a trunk "MAC.VLAN NAME".
// There they outlive our state directory, and the bridges of one datapath can see each other's.
const zoneKeyPrefix = "ovsfw-zone-"

// Zones is what must happen to conntrack zones around a commit.
type Zones struct {
	// Claimed have a new owner. They must be reserved, emptied and recorded before the commit.
	Claimed map[uint16]string
	// Renamed keep their connections, and need only a new record.
	Renamed map[uint16]string
	// Released have lost their owner. No port gets one of them in the same commit.
	Released map[uint16]bool
	// Limits has every zone in use or released, with 0 for no limit.
	Limits map[uint16]uint32
}

// ZoneKey is the key in external_ids that records a zone's owner.
func ZoneKey(zone uint16) string { return zoneKeyPrefix + strconv.Itoa(int(zone)) }

// RecordedZones returns the owner of each zone in a bridge's external_ids.
func RecordedZones(externalIDs map[string]string) map[uint16]string {
	owners := map[uint16]string{}
	for key, owner := range externalIDs {
		if number, ours := strings.CutPrefix(key, zoneKeyPrefix); ours {
			if zone, err := strconv.ParseUint(number, 10, 16); err == nil {
				owners[uint16(zone)] = owner
			}
		}
	}
	return owners
}

func ownerOf(port *policy.Port) string {
	if port.VLAN != 0 {
		return fmt.Sprintf("%s.%d %s", port.MAC, port.VLAN, port.Name)
	}
	return port.MAC.String() + " " + port.Name
}

func (b *binder) assignZones() {
	b.Zones = Zones{map[uint16]string{}, map[uint16]string{}, map[uint16]bool{}, map[uint16]uint32{}}
	zones, taken := b.keepZones()
	var lacking []string
	for _, port := range b.Ports {
		if port.State == Filtered && !b.index.Stateless(port.Policy) && zones[ownerOf(port.Policy)] == 0 {
			lacking = append(lacking, ownerOf(port.Policy))
		}
	}
	slices.Sort(lacking)
	for _, owner := range slices.Compact(lacking) {
		zones[owner] = b.claimZone(owner, owner, taken)
	}
	for i := range b.Ports {
		port := &b.Ports[i]
		if port.State != Filtered || b.index.Stateless(port.Policy) {
			continue
		}
		port.OwnZone = zones[ownerOf(port.Policy)]
		port.Zone = port.OwnZone
		if port.Zone == 0 {
			b.refuse(port, b.noZoneIsFree())
			continue
		}
		b.Zones.Limits[port.Zone] = b.limitOf(port)
	}
	b.shareZones(zones, taken)
	for i := range b.Ports {
		if port := &b.Ports[i]; port.Zone != 0 {
			port.InheritedZone = b.inheritedZone(port)
		}
	}
}

func (b *binder) limitOf(port *Port) uint32 {
	return cmp.Or(b.writtenLimit(port), b.options.DefaultLimit)
}

func (b *binder) writtenLimit(port *Port) uint32 {
	return cmp.Or(port.Policy.ConntrackLimit, b.policy.ConntrackLimit)
}

func (b *binder) noZoneIsFree() string {
	return fmt.Sprintf("no conntrack zone from %d to %d is free", b.options.FirstZone, b.options.LastZone)
}

// claimZone returns 0 if none is free. The first of the range is the spare. Starting from a hash of the seed,
// a port gets the same zone on a bridge that was made anew, and seldom one that another port has just left.
func (b *binder) claimZone(seed, record string, taken map[uint16]bool) uint16 {
	size := uint32(b.options.LastZone - b.options.FirstZone)
	start := crc32.ChecksumIEEE([]byte(seed)) % size
	for step := range size {
		if zone := b.options.FirstZone + 1 + uint16((start+step)%size); !taken[zone] {
			taken[zone] = true
			b.Zones.Claimed[zone] = record
			return zone
		}
	}
	return 0
}

// inheritedZone is where the port has connections besides the zone in use, or 0.
func (b *binder) inheritedZone(port *Port) uint16 {
	if previous := b.held.ZonesInUse[port.OwnZone]; previous == port.OwnZone && port.Zone != previous {
		return previous // It begins to share.
	}
	if b.options.Drained[port.OwnZone] {
		return 0
	}
	inherited := cmp.Or(b.held.PredecessorZones[port.Interface.OFPort], b.held.InheritedZones[port.OwnZone])
	if plug := port.Interface.Name; !b.view.Userspace && b.options.Iptables.Filters(plug) { // It is the same table.
		inherited = cmp.Or(inherited, b.options.Iptables.Zone(plug))
	}
	if inherited == port.Zone {
		return 0
	}
	return inherited
}

// ZonesOf returns the zones that the bridge has recorded for a port, whether it is plugged or not: its
// own, and one that it shares. Either may be 0.
func ZonesOf(view *ovsdb.View, port *policy.Port) (own, shared uint16) {
	recorded := RecordedZones(view.ExternalIDs)
	for zone, owner := range recorded {
		if owner == ownerOf(port) {
			own = zone
		}
	}
	for zone, record := range recorded {
		if s, isShare := parseShare(record); isShare && s.members[own] {
			shared = zone
		}
	}
	return own, shared
}

// keepZones leaves a port its zone for as long as it is in the policy, plugged or not.
func (b *binder) keepZones() (zones map[string]uint16, taken map[uint16]bool) {
	zones = map[string]uint16{}
	taken = map[uint16]bool{}
	for _, neighbour := range b.view.Neighbours {
		for zone := range RecordedZones(neighbour) {
			taken[zone] = true
		}
	}
	for _, plug := range HybridPlugs(b.view) {
		taken[b.options.Iptables.Zone(plug)] = true
	}
	wanted := map[string]bool{}
	for i := range b.policy.Ports {
		port := &b.policy.Ports[i]
		wanted[ownerOf(port)] = !port.Unfiltered && !b.index.Stateless(port)
	}
	recorded := RecordedZones(b.view.ExternalIDs)
	renamed := b.renamedOwners(recorded, wanted)
	for _, zone := range slices.Sorted(maps.Keys(recorded)) {
		owner := recorded[zone]
		if successor := renamed[owner]; successor != "" {
			owner = successor
			b.Zones.Renamed[zone] = successor
		}
		if wanted[owner] && zones[owner] == 0 && b.inRange(zone) {
			zones[owner] = zone
		} else {
			// A shared one may yet be kept.
			b.Zones.Released[zone] = true
			b.Zones.Limits[zone] = 0
		}
		taken[zone] = true
	}
	return zones, taken
}

func (b *binder) inRange(zone uint16) bool {
	return zone > b.options.FirstZone && zone <= b.options.LastZone
}

// renamedOwners maps each owner that has left a file to a newcomer with its MAC, which is the same
// VM under another name. In Neutron a name is an ID, and another one is another port.
func (b *binder) renamedOwners(recorded map[uint16]string, wanted map[string]bool) map[string]string {
	if b.options.CoversAllPorts {
		return nil
	}
	known := map[string]bool{}
	departed := map[string]string{}
	renamed := map[string]string{}
	for _, zone := range slices.Sorted(maps.Keys(recorded)) {
		owner := recorded[zone]
		known[owner] = true
		if _, stays := wanted[owner]; !stays {
			mac, _, _ := strings.Cut(owner, " ")
			departed[mac] = owner
		}
	}
	for owner, needsZone := range wanted {
		mac, _, _ := strings.Cut(owner, " ")
		if earlier := departed[mac]; earlier != "" && needsZone && !known[owner] {
			renamed[earlier] = max(renamed[earlier], owner)
		}
	}
	return renamed
}

// LocalMACs returns those of the ports that are, or have been, filtered on this bridge.
func (b *Binding) LocalMACs(view *ovsdb.View) (macs []policy.MAC) {
	hasZone := map[string]bool{}
	for _, owner := range RecordedZones(view.ExternalIDs) {
		hasZone[owner] = true
	}
	for _, port := range b.Ports {
		if port.Policy != nil && !port.Policy.Unfiltered && !port.Policy.MAC.IsZero() && (port.Interface != nil || hasZone[ownerOf(port.Policy)]) {
			macs = append(macs, port.Policy.MAC)
		}
	}
	return macs
}
