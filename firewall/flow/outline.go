package flow

import (
	"fmt"
	"iter"
)

var outlinedFields = func() map[OXM]field {
	byID := map[OXM]field{
		oxmBasic: inPort, oxmBasic + 3: ethDestination, oxmBasic + 4: ethSource, oxmBasic + 5: ethType, oxmBasic + 10: ipProtocol,
		OXMIPv4Source: ipv4Source, OXMIPv6Source: ipv6Source,
	}
	for n := range field(16) {
		byID[oxmRegisters+OXM(n)] = reg0 + n
	}
	return byID
}()

// Outline returns what a flow says about who sends a packet and where it goes on. The match has
// only the input port, the registers, the MACs, the protocol and the IP source. The actions have
// only the jumps to tables and the numbers put in registers. So it is for reading, and names no flow.
func (w *Wire) Outline() Flow {
	f := Flow{Key: Key{Table: w.Table, Priority: w.Priority}}
	for _, term := range w.Match {
		known, wanted := outlinedFields[term.ID]
		size := fields[known].size
		mask := fullMask
		if len(term.Mask) >= size {
			mask = term.Mask
		}
		if wanted && len(term.Value) >= size { // A port number is wider on the wire.
			f.Match = f.Match.with(known, term.Value[len(term.Value)-size:], mask[len(mask)-size:])
		}
	}
	const gotoTable, applyActions, instructionSize = 1, 4, 8
	var actions []Actions
	for kind, instruction := range elements(w.Instructions) {
		switch kind {
		case gotoTable:
			actions = append(actions, Actions(fmt.Sprint("goto_table:", instruction[tlvSize])))
		case applyActions:
			for kind, action := range elements(instruction[instructionSize:]) {
				actions = append(actions, outlineAction(kind, action))
			}
		}
	}
	f.Actions = Do(actions...)
	return f
}

// elements yields each whole instruction or action of a list, header and all, with its type.
func elements(list []byte) iter.Seq2[uint16, []byte] {
	const leastSize = 8
	return func(yield func(uint16, []byte) bool) {
		for len(list) >= leastSize {
			size := int(wire.Uint16(list[2:]))
			if size < leastSize || size > len(list) || !yield(wire.Uint16(list), list[:size]) {
				return
			}
			list = list[size:]
		}
	}
}

func outlineAction(kind uint16, action []byte) Actions {
	const setField, vendor, nicira, load, resubmit, samePort = 25, 0xffff, 0x2320, 7, 14, 0xfff8
	if kind == setField {
		field, _ := decodeField(action[tlvSize:])
		if register := field.ID - oxmRegisters; register < 16 && len(field.Value) == 4 && field.Mask == nil {
			return Actions(fmt.Sprintf("set_field:%#x->reg%d", wire.Uint32(field.Value), register))
		}
	}
	if kind != vendor || len(action) < 16 || wire.Uint32(action[4:]) != nicira {
		return ""
	}
	switch subtype, register := wire.Uint16(action[8:]), OXM(wire.Uint32(action[12:])>>9)-oxmRegisters; {
	case subtype == resubmit && wire.Uint16(action[10:]) == samePort:
		return Actions(fmt.Sprintf("resubmit(,%d)", action[12]))
	case subtype == load && len(action) >= 24 && register < 16:
		offset := wire.Uint16(action[10:]) >> 6
		last := wire.Uint16(action[10:]) & 0x3f
		return Actions(fmt.Sprintf("load:%#x->NXM_NX_REG%d[%d..%d]", wire.Uint64(action[16:]), register, offset, offset+last))
	}
	return ""
}
