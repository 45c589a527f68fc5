package openflow

import (
	"context"
	"slices"
)

const (
	portSize         = 48
	portConfigOffset = 24

	configNoReceive = 1 << 2
	configNoFlood   = 1 << 4
	configNoForward = 1 << 5

	fragmentModes, fragmentsDropped = 3, 1
)

// PortState is a port as OpenFlow shows it.
type PortState struct {
	// NoFlood makes NORMAL leave the port out when it floods.
	NoFlood bool
	// Blocked is set if the switch drops all that the port sends, or all that is sent to it.
	Blocked bool
	// DropsFragments is the whole bridge's setting.
	DropsFragments bool
	mac            [6]byte
}

// Ports returns the bridge's ports by number.
func (s *Session) Ports(ctx context.Context) (map[uint16]PortState, error) {
	replies, err := s.ask(ctx, message{typeStatsRequest, []byte{0, statsPortDescription, 0, 0}}, message{kind: typeConfigRequest})
	ports := map[uint16]PortState{}
	dropsFragments := fragmentMode(replies) == fragmentsDropped
	for _, reply := range replies {
		for port := range slices.Chunk(reply.body[min(4, len(reply.body)):], portSize) {
			if len(port) == portSize {
				config := wire.Uint32(port[portConfigOffset:])
				ports[wire.Uint16(port)] = PortState{
					NoFlood: config&configNoFlood != 0, Blocked: config&(configNoReceive|configNoForward) != 0,
					DropsFragments: dropsFragments, mac: [6]byte(port[2:8]),
				}
			}
		}
	}
	return ports, err
}

// fragmentMode reads the answer to a request for the switch's configuration.
func fragmentMode(replies []message) byte {
	for _, reply := range replies {
		if reply.kind == typeConfigReply && len(reply.body) >= 2 {
			return reply.body[1] & fragmentModes
		}
	}
	return 0
}

// SetNoFlood sets or clears the flag on ports whose states came from [Session.Ports].
func (s *Session) SetNoFlood(ctx context.Context, ports map[uint16]PortState) error {
	var changes []message
	for number, state := range ports {
		var config uint32
		if state.NoFlood {
			config = configNoFlood
		}
		body := append(wire.AppendUint16(nil, number), state.mac[:]...)
		body = wire.AppendUint32(wire.AppendUint32(body, config), configNoFlood)
		changes = append(changes, message{typePortMod, append(body, make([]byte, 8)...)})
	}
	if len(changes) == 0 {
		return nil
	}
	_, err := s.ask(ctx, changes...)
	return err
}
