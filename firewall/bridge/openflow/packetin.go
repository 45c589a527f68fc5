package openflow

import "context"

// PacketIn is a packet that a flow sent to a controller.
type PacketIn struct {
	InPort    uint16
	Registers [16]uint32
	Frame     []byte
}

// Listen hands over the packets that flows send to a controller ID, until stop is called. Gone
// is closed if the switch goes away.
func (s *Session) Listen(ctx context.Context, controllerID uint16, handle func(PacketIn)) (stop func(), gone <-chan struct{}, err error) {
	listener, err := openSession(ctx, s.path, controllerID, func() {})
	if err != nil {
		return nil, nil, err
	}
	decode := func(body []byte) {
		if packet, ok := parsePacketIn(body); ok {
			handle(packet)
		}
	}
	listener.onPacket.Store(&decode)
	return listener.Close, listener.gone, nil
}

func parsePacketIn(body []byte) (packet PacketIn, ok bool) {
	const fixedSize, matchLengthOffset, registerClass = 24, 16, 1
	if len(body) < fixedSize {
		return packet, false
	}
	length := int(wire.Uint16(body[matchLengthOffset:]))
	frameOffset := fixedSize + (length+7)/8*8 + 2
	if frameOffset > len(body) {
		return packet, false
	}
	const fieldHeaderSize = 4
	for match := body[fixedSize : fixedSize+length]; len(match) >= fieldHeaderSize; {
		number := int(match[2] >> 1)
		size := int(match[3])
		if len(match) < fieldHeaderSize+size {
			break
		}
		if wire.Uint16(match) == registerClass && number < len(packet.Registers) && size >= 4 {
			packet.Registers[number] = wire.Uint32(match[fieldHeaderSize:])
		}
		if wire.Uint16(match) == 0 && number == 0 && size == 2 {
			packet.InPort = wire.Uint16(match[fieldHeaderSize:])
		}
		match = match[fieldHeaderSize+size:]
	}
	packet.Frame = body[frameOffset:]
	return packet, true
}

// ThroughTheFlows is the port for a frame that is to meet table 0, as one from the controller.
const ThroughTheFlows = 0xfff9

// SendFrame puts a frame out of a port, past all flows. It does not wait for the switch, and any
// goroutine may call it.
func (s *Session) SendFrame(port uint16, frame []byte) error {
	const fromController, outputSize, longest = 0xfffd, 8, 1<<16 - 32
	if len(frame) > longest {
		return errMalformed
	}
	body := pack(packetOut{Buffer: noBuffer, InPort: fromController, ActionsLength: outputSize, ActionLength: outputSize, Port: port})
	return s.send(unasked, message{typePacketOut, append(body, frame...)})
}
