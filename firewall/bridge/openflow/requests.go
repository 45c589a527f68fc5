package openflow

import "encoding/binary"

// The bodies of the requests that ovsfw sends, laid out as in the OpenFlow specifications.

// pack returns the bytes of a struct whose fields all have a fixed size.
func pack(body any) []byte {
	packed, _ := binary.Append(nil, wire, body) // It fails only for other types.
	return packed
}

// Values that stand for "any" or "none".
const (
	anyPort10 = 0xffff
	anyPort   = 0xffffffff
	anyGroup  = 0xffffffff
	allTables = 0xff
	noBuffer  = 0xffffffff
)

// statsRequest is OpenFlow 1.0's, and multipartRequest its successor from 1.3 on.
type statsRequest struct{ Kind, Flags uint16 }

type multipartRequest struct {
	Kind, Flags uint16
	_           uint32
}

type portStatsRequest struct {
	statsRequest
	Port uint16
	_    [6]byte
}

type flowsRequest struct {
	multipartRequest
	Table              uint8
	_                  [3]byte
	OutPort, OutGroup  uint32
	_                  uint32
	Cookie, CookieMask uint64
	Match              emptyMatch
}

type emptyMatch struct {
	Type, Length uint16
	_            uint32
}

var matchAll = emptyMatch{Type: 1, Length: 4}

// monitorRequest is Nicira's extension to OpenFlow 1.0.
type monitorRequest struct {
	statsRequest
	Vendor, Subtype uint32
	_               uint32
	ID              uint32
	Events, OutPort uint16
	MatchLength     uint16
	Table           uint8
	_               [5]byte
}

type switchConfig struct{ Flags, MissLength uint16 }

// packetOut has one action, which outputs the frame that follows.
type packetOut struct {
	Buffer                   uint32
	InPort, ActionsLength    uint16
	ActionType, ActionLength uint16
	Port, MaxLength          uint16
}

type meterRequest struct {
	multipartRequest
	Meter uint32
	_     uint32
}

type meterMod struct {
	Command, Flags uint16
	Meter          uint32
}

type meterModWithBand struct {
	meterMod
	BandType, BandLength uint16
	Rate, Burst          uint32
	_                    uint32
}

// flowMod is OpenFlow 1.0's, with a match on the input port alone.
type flowMod struct {
	Wildcards                uint32
	InPort                   uint16
	_                        [34]byte
	Cookie                   uint64
	Command                  uint16
	IdleTimeout, HardTimeout uint16
	Priority                 uint16
	Buffer                   uint32
	OutPort, Flags           uint16
}
