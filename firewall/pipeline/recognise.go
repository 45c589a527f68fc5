package pipeline

import (
	"fmt"

	"github.com/ovsfw/ovsfw/firewall/flow"
)

// What others need to know to find the pipeline among a bridge's flows. Earlier releases' flows
// are read in the same way, so none of this may change.

// The registers that Neutron's driver uses for the same things.
var (
	PortReg = portReg
	VLANReg = vlanReg
)

// HandedBackBit is set in a packet that has left the pipeline for ordinary forwarding.
var HandedBackBit = handedBackBit

// OwnsTable reports whether all of a table's flows are ovsfw's to write.
func OwnsTable(table uint8) bool {
	return table >= TableSource && table <= TableHandOver || table == TableArrival || table == TableIngress ||
		IsHelperTable(table)
}

// OwnedTables names the tables of [OwnsTable], for a message.
func OwnedTables() string {
	return fmt.Sprintf("%d-%d, %d, %d and %d-%d", TableSource, TableHandOver, TableArrival, TableIngress, tableAddressed, lastTable)
}

// IsHelperTable reports whether a table is one of ovsfw's that Neutron's driver does not have.
func IsHelperTable(table uint8) bool { return table >= tableAddressed && table <= lastTable }

// SharesTable reports whether ovsfw has flows in a table beside those of other owners.
func SharesTable(table uint8) bool { return table == TableEntry || table == TableClassify }

// OwnsSharedFlow reports whether a flow is one of ovsfw's in a shared table.
func OwnsSharedFlow(key flow.Key) bool {
	_, marked := key.Match.Matched(handedBackBit)
	return marked && SharesTable(key.Table)
}

// LeadsIn reports whether a flow is one by which packets enter the pipeline.
func LeadsIn(key flow.Key) bool {
	handedBack, marked := key.Match.Matched(handedBackBit)
	return SharesTable(key.Table) && marked && handedBack == 0
}

// MovesAside reports whether a table is one that the pipeline leaves when it steps aside, or one that it goes to.
func MovesAside(table uint8) bool {
	_, leaves := asideTables[table]
	return leaves || table >= tableAsideSource && table <= tableTeach
}

// ManagedPort returns the port that one of our flows filters or closes.
func ManagedPort(key flow.Key) (port uint16, filtered, found bool) {
	port, fromPort := key.Match.MatchedInPort()
	filtered = key.Priority == priorityFiltered
	return port, filtered, fromPort && key.Table == TableClassify && (filtered || key.Priority == priorityClosed || ClosesForNow(key))
}

// ClosesForNow reports whether such a flow is that of a [Closed.ForNow].
func ClosesForNow(key flow.Key) bool { return key.Priority == priorityClosedForNow }

// HasSteppedAside reports whether a flow is one by which the pipeline stays in charge from other tables.
func HasSteppedAside(key flow.Key) bool {
	return key.Table == TableClassify && key.Priority == priorityAside && OwnsSharedFlow(key)
}

// InheritedZone returns a port's own zone and the one that it has left, from the flow that searches there.
func InheritedZone(key flow.Key, actions flow.Actions) (own, inherited uint16, found bool) {
	if step, _ := key.Match.Matched(inheritanceField); key.Table != TableEgress || key.Priority != priorityInherit || step != inOwnZone {
		return 0, 0, false
	}
	zone, found := key.Match.Matched(ownZoneField)
	return uint16(zone), uint16(actions.Loads(zoneField)), found
}

// Zones reads the flow of a filtered port in table 60.
func Zones(actions flow.Actions) (inUse, own uint16) {
	both := actions.Loads(zonesReg)
	return uint16(both), uint16(both >> ownZoneField.Offset)
}

// PlainForwarding is the flow that a new bridge has.
var PlainForwarding = flow.Flow{Key: flow.Key{Table: TableEntry}, Actions: flow.Normal}

// ExpiringTables are those whose flows can have an end: the tables of rules and of blocks.
var ExpiringTables = []uint8{tableRequests, tableReplies, TableSource, TableArrival, tableAsideSource, tableAsideArrival}
