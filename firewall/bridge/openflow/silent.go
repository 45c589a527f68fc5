package openflow

import (
	"context"
	"slices"
)

// SilentPorts returns the ports from which the switch has never had a frame.
func (s *Session) SilentPorts(ctx context.Context) (map[uint16]bool, error) {
	const statsPorts, statsHeaderSize, portStatsSize, receivedOffset = 4, 4, 104, 8
	everyPort := pack(portStatsRequest{statsRequest: statsRequest{Kind: statsPorts}, Port: anyPort10})
	replies, err := s.ask(ctx, message{typeStatsRequest, everyPort})
	silent := map[uint16]bool{}
	for _, reply := range replies {
		for port := range slices.Chunk(reply.body[min(statsHeaderSize, len(reply.body)):], portStatsSize) {
			if len(port) == portStatsSize && wire.Uint64(port[receivedOffset:]) == 0 {
				silent[wire.Uint16(port)] = true
			}
		}
	}
	return silent, err
}
