package plan

import (
	"github.com/ovsfw/ovsfw/firewall/flow"
	"github.com/ovsfw/ovsfw/firewall/pipeline"
	"github.com/ovsfw/ovsfw/firewall/policy"
)

// Charge says which firewall decides on a bridge.
type Charge int

// The charges.
const (
	NoFirewall Charge = iota
	ByOvsfw
	ByNeutron
	// Shared has both in the same tables, as when Neutron's driver starts before a step aside.
	Shared
	// SteppedAside has ovsfw in charge from other tables. Neutron's driver may be filling its own.
	SteppedAside
)

// Holdings is what a firewall's flows do with a bridge's ports.
type Holdings struct {
	// Installed is set if ovsfw has flows in table 60.
	Installed bool
	Charge    Charge
	// Filtered are the ports that ovsfw filters, and Managed the interfaces that it filters or closes.
	Filtered map[pipeline.PortID]bool
	Managed  map[uint16]bool
	// ClosedForNow are the interfaces that only a quarantine has closed, and that no policy names.
	ClosedForNow map[uint16]bool
	// PredecessorZones has the zone of each port that Neutron's driver filters.
	PredecessorZones map[uint16]uint16
	// OwnZones has the recorded zone of each port that ovsfw filters, and ZonesInUse the zone that
	// the port with each of those uses: the same, or a shared one.
	OwnZones   map[pipeline.PortID]uint16
	ZonesInUse map[uint16]uint16
	// InheritedZones maps a port's own zone to one that it has left, while that is still searched.
	InheritedZones map[uint16]uint16
}

func portsOf(held flow.Set) Holdings {
	p := Holdings{
		Managed: map[uint16]bool{}, Filtered: map[pipeline.PortID]bool{}, ClosedForNow: map[uint16]bool{},
		PredecessorZones: map[uint16]uint16{}, InheritedZones: map[uint16]uint16{},
		OwnZones: map[pipeline.PortID]uint16{}, ZonesInUse: map[uint16]uint16{},
	}
	var aside, neutron bool
	for key, actions := range held.All(pipeline.TableClassify, pipeline.TableEgress) {
		switch key.Table {
		case pipeline.TableEgress:
			if own, inherited, found := pipeline.InheritedZone(key, actions.AsPrinted()); found {
				p.InheritedZones[own] = inherited
			}
		case pipeline.TableClassify:
			f := flow.Flow{Key: key, Actions: actions.AsPrinted()}
			p.addClassifier(f)
			aside = aside || pipeline.HasSteppedAside(key)
			neutron = neutron || entersPredecessor(f)
		}
	}
	switch {
	case aside:
		p.Charge = SteppedAside
	case neutron && p.Installed:
		p.Charge = Shared
	case neutron:
		p.Charge = ByNeutron
	case p.Installed:
		p.Charge = ByOvsfw
	}
	return p
}

func (p *Holdings) addClassifier(f flow.Flow) {
	if pipeline.OwnsSharedFlow(f.Key) {
		p.Installed = true
		if port, filtered, found := pipeline.ManagedPort(f.Key); found {
			p.ClosedForNow[port] = pipeline.ClosesForNow(f.Key)
			p.Managed[port] = true
			p.Filtered[idIn(f, port)] = filtered
			inUse, own := pipeline.Zones(f.Actions)
			p.OwnZones[idIn(f, port)] = own
			p.ZonesInUse[own] = inUse
		}
		return
	}
	if port, fromPort := f.Match.MatchedInPort(); fromPort && leadsTo(f, filteringTables) {
		p.PredecessorZones[port] = uint16(f.Actions.Loads(pipeline.VLANReg))
	}
}

// idIn returns the port to which a flow of table 60 gives the frames of an interface.
func idIn(f flow.Flow, ofport uint16) pipeline.PortID {
	return pipeline.NewPortID(ofport, pipeline.PortID(f.Actions.Loads(pipeline.PortReg)).VLAN())
}

// Sources returns the addresses that each filtered port may send from, according to the flows
// of ovsfw or of Neutron's driver. A port whose flows name no address has an empty list.
func Sources(dump []flow.Flow) map[pipeline.PortID][]policy.Address {
	sources := map[pipeline.PortID][]policy.Address{}
	portOf := map[uint32]pipeline.PortID{}
	for _, f := range dump {
		if port, ok := f.Match.MatchedInPort(); ok && leadsTo(f, filteringTables) {
			sources[idIn(f, port)] = nil
			portOf[f.Actions.Loads(pipeline.PortReg)] = idIn(f, port)
		}
	}
	for _, f := range dump {
		prefix, isIP := f.Match.MatchedFrom()
		if f.Table != pipeline.TableSource || !isIP || f.Match.MatchesProtocol() {
			continue
		}
		ofport, known := f.Match.MatchedInPort()
		port := pipeline.NewPortID(ofport, 0)
		if register, ok := f.Match.Matched(pipeline.PortReg); ok && !known {
			port, known = portOf[register]
		}
		mac, hasMAC := f.Match.MatchedFromMAC()
		if _, filtered := sources[port]; known && filtered && (hasMAC || prefix.Bits() > 0) {
			sources[port] = append(sources[port], policy.Address{Prefix: prefix, MAC: mac})
		}
	}
	return sources
}

// Receivers returns a MAC at which Neutron-style flows deliver to each port.
func Receivers(dump []flow.Flow) map[uint16]policy.MAC {
	macs := map[uint16]policy.MAC{}
	for _, f := range dump {
		if mac, ok := f.Match.MatchedToMAC(); ok && entersPredecessor(f) {
			macs[uint16(f.Actions.Loads(pipeline.PortReg))] = mac
		}
	}
	return macs
}
