package flow

import (
	"encoding/binary"
	"errors"
)

// OXM is the class and number by which OpenFlow names a field.
type OXM uint32

// The addresses and ports. Each destination follows its source.
const (
	oxmBasic OXM = 0x8000 << 7

	OXMIPv4Source = oxmBasic + 11
	OXMTCPSource  = oxmBasic + 13
	OXMUDPSource  = oxmBasic + 15
	OXMSCTPSource = oxmBasic + 17
	OXMIPv6Source = oxmBasic + 26

	oxmRegisters OXM = 1 << 7
)

// IsAddressOrPort reports whether the field is an IP address, or a TCP, UDP or SCTP port.
func (id OXM) IsAddressOrPort() bool {
	return id >= OXMIPv4Source && id <= OXMSCTPSource+1 || id == OXMIPv6Source || id == OXMIPv6Source+1
}

// Wire is a flow as OpenFlow 1.4 encodes it, which the switch gives five times as fast as
// ovs-ofctl prints it. Its slices point into the data that it was decoded from.
type Wire struct {
	Table        uint8
	Priority     uint16
	Match        []WireField
	Instructions []byte
}

// WireField is one field of a match. Mask is empty if every bit counts.
type WireField struct {
	ID          OXM
	Value, Mask []byte
}

const (
	flowStatsSize = 48
	// tlvSize is that of the header of a match, a field, an instruction and an action alike.
	tlvSize = 4
)

var wire = binary.BigEndian

// Decode reads the first flow of a reply's body, and returns the rest.
func (w *Wire) Decode(data []byte) (rest []byte, err error) {
	if len(data) < flowStatsSize+tlvSize {
		return nil, errors.New("a flow is cut short")
	}
	size := int(wire.Uint16(data))
	matchSize := int(wire.Uint16(data[flowStatsSize+2:]))
	instructions := flowStatsSize + (matchSize+7)&^7
	if matchSize < tlvSize || instructions > size || size > len(data) {
		return nil, errors.New("a flow has a wrong length")
	}
	*w = Wire{Table: data[2], Priority: wire.Uint16(data[12:]), Match: w.Match[:0], Instructions: data[instructions:size]}
	for match := data[flowStatsSize+tlvSize : flowStatsSize+matchSize]; len(match) > 0; {
		field, size := decodeField(match)
		if size == 0 {
			return nil, errors.New("a field of a match is cut short")
		}
		w.Match = append(w.Match, field)
		match = match[size:]
	}
	return data[size:], nil
}

// decodeField returns size 0 unless data starts with a whole field.
func decodeField(data []byte) (field WireField, size int) {
	if len(data) < tlvSize || tlvSize+int(data[3]) > len(data) {
		return field, 0
	}
	payload := data[tlvSize : tlvSize+int(data[3])]
	field = WireField{ID: OXM(wire.Uint32(data) >> 9), Value: payload}
	if masked := data[2]&1 != 0; masked {
		field.Value = payload[:len(payload)/2]
		field.Mask = payload[len(payload)/2:]
	}
	return field, tlvSize + len(payload)
}
