package bridge

import "context"

// PacketIn is a packet that a flow sent to a controller.
type PacketIn struct {
	Registers [16]uint32
	Frame     []byte
}

// Listen hands over the packets that flows send to a controller ID, until stop is called. Gone
// is closed if the switch goes away.
func (b *Bridge) Listen(ctx context.Context, controllerID uint16, handle func(PacketIn)) (stop func(), gone <-chan struct{}, err error) {
	s, err := openSession(ctx, b.socket(), controllerID, func() {})
	if err != nil {
		return nil, nil, err
	}
	decode := func(body []byte) {
		if packet, ok := parsePacketIn(body); ok {
			handle(packet)
		}
	}
	s.onPacket.Store(&decode)
	return s.close, s.gone, nil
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
	for match := body[fixedSize : fixedSize+length]; len(match) >= 4 && len(match) >= 4+int(match[3]); match = match[4+int(match[3]):] {
		if number := int(match[2] >> 1); wire.Uint16(match) == registerClass && number < len(packet.Registers) && match[3] >= 4 {
			packet.Registers[number] = wire.Uint32(match[4:])
		}
	}
	packet.Frame = body[frameOffset:]
	return packet, true
}
