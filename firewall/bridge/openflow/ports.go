package openflow

import (
	"context"
	"slices"
)

const (
	portSize         = 48
	portConfigOffset = 24

	configNoReceive  = 1 << 2
	configNoFlood    = 1 << 4
	configNoForward  = 1 << 5
	configNoPacketIn = 1 << 6
	// configShut is how ovsfw shuts a port. The third flag only tells that from an admin's doing.
	configShut = configNoReceive | configNoForward | configNoPacketIn

	fragmentModes = 3
)

// Fragments is how a bridge handles IP fragments.
type Fragments byte

// The ways that matter here.
const (
	// FragmentsBlanked is the default, in which flows read every fragment's ports as 0.
	FragmentsBlanked Fragments = 0
	FragmentsDropped Fragments = 1
	// FragmentsRead is "nx-match", in which flows read the ports that are known.
	FragmentsRead Fragments = 3
)

// PortState is a port as OpenFlow shows it.
type PortState struct {
	// NoFlood makes NORMAL leave the port out when it floods.
	NoFlood bool
	// Shut is set if ovsfw has stopped the port both ways, until its flows are in.
	Shut bool
	// Blocked is set if someone else has the switch drop all that the port sends, or all that is sent to it.
	Blocked bool
	// Fragments is the whole bridge's setting.
	Fragments Fragments
	mac       [6]byte
}

// Ports returns the bridge's ports by number.
func (s *Session) Ports(ctx context.Context) (map[uint16]PortState, error) {
	replies, err := s.ask(ctx, message{typeStatsRequest, pack(statsRequest{Kind: statsPortDescription})}, message{kind: typeConfigRequest})
	ports := map[uint16]PortState{}
	fragments := fragmentMode(replies)
	for _, reply := range replies {
		for port := range slices.Chunk(reply.body[min(4, len(reply.body)):], portSize) {
			if len(port) == portSize {
				config := wire.Uint32(port[portConfigOffset:])
				shut := config&configShut == configShut
				ports[wire.Uint16(port)] = PortState{
					NoFlood: config&configNoFlood != 0, Shut: shut, Blocked: !shut && config&(configNoReceive|configNoForward) != 0,
					Fragments: fragments, mac: [6]byte(port[2:8]),
				}
			}
		}
	}
	return ports, err
}

// fragmentMode reads the answer to a request for the switch's configuration.
func fragmentMode(replies []message) Fragments {
	for _, reply := range replies {
		if reply.kind == typeConfigReply && len(reply.body) >= 2 {
			return Fragments(reply.body[1] & fragmentModes)
		}
	}
	return 0
}

// SetFragments changes the whole bridge's setting. It lasts until the switch restarts.
func (s *Session) SetFragments(ctx context.Context, mode Fragments) error {
	const missLength = 128 // Any above 0 turns this connection's events on.
	_, err := s.ask(ctx, message{typeSetConfig, pack(switchConfig{Flags: uint16(mode), MissLength: missLength})})
	return err
}

// SetNoFlood sets or clears the flag on ports whose states came from [Session.Ports].
func (s *Session) SetNoFlood(ctx context.Context, ports map[uint16]PortState) error {
	return s.setFlags(ctx, ports, configNoFlood, func(port PortState) bool { return port.NoFlood })
}

// SetShut shuts or reopens such ports. Unlike a flow, that outlasts a flush of the bridge.
func (s *Session) SetShut(ctx context.Context, ports map[uint16]PortState) error {
	return s.setFlags(ctx, ports, configShut, func(port PortState) bool { return port.Shut })
}

func (s *Session) setFlags(ctx context.Context, ports map[uint16]PortState, flags uint32, isSet func(PortState) bool) error {
	var changes []message
	for number, state := range ports {
		var config uint32
		if isSet(state) {
			config = flags
		}
		body := append(wire.AppendUint16(nil, number), state.mac[:]...)
		body = wire.AppendUint32(wire.AppendUint32(body, config), flags)
		changes = append(changes, message{typePortMod, append(body, make([]byte, 8)...)})
	}
	if len(changes) == 0 {
		return nil
	}
	_, err := s.ask(ctx, changes...)
	return err
}
