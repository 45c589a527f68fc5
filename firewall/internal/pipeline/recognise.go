package pipeline

import "github.com/ovsfw/ovsfw/firewall/internal/flow"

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

// IsHelperTable reports whether a table is one of ovsfw's that Neutron's driver does not have.
func IsHelperTable(table uint8) bool { return table >= tableAddressed && table <= tableTeach }

// SharesTable reports whether ovsfw has flows in a table beside those of other owners.
func SharesTable(table uint8) bool { return table == TableEntry || table == TableClassify }

// OwnsSharedFlow reports whether a flow is one of ovsfw's in a shared table.
func OwnsSharedFlow(key flow.Key) bool {
	_, marked := key.Match.Matched(handedBackBit)
	return marked && SharesTable(key.Table)
}

// ManagedPort returns the port that one of our flows filters or closes.
func ManagedPort(key flow.Key) (port uint16, filtered, found bool) {
	port, fromPort := key.Match.MatchedInPort()
	filtered = key.Priority == priorityFiltered
	return port, filtered, fromPort && key.Table == TableClassify && (filtered || key.Priority == priorityClosed)
}

// HasSteppedAside reports whether a flow is one by which the pipeline stays in charge from other tables.
func HasSteppedAside(key flow.Key) bool {
	return key.Table == TableClassify && key.Priority == priorityAside && OwnsSharedFlow(key)
}

// InheritedZone returns the zones between which one of our flows searches after a takeover.
func InheritedZone(key flow.Key, actions flow.Actions) (own, inherited uint16, found bool) {
	if key.Table != TableEgress || key.Priority != priorityInherit {
		return 0, 0, false
	}
	zone, found := key.Match.Matched(ownZoneField)
	return uint16(zone), uint16(actions.Loads(zoneField)), found
}

// PlainForwarding is the flow that a new bridge has.
var PlainForwarding = flow.Flow{Key: flow.Key{Table: TableEntry}, Actions: flow.Normal}
