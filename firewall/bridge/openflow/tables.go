package openflow

import (
	"context"
	"slices"
)

// TableSizes returns the number of flows in each table that has any, but for the switch's own. Any goroutine may call it.
func (s *Session) TableSizes(ctx context.Context) (map[uint8]int, error) {
	const entrySize, flowsOffset, internalTable = 64, 44, 254
	own, err := Open(ctx, s.path, func() {})
	if err != nil {
		return nil, err
	}
	defer own.Close()
	replies, err := own.ask(ctx, message{typeStatsRequest, pack(statsRequest{Kind: statsTables})})
	sizes := map[uint8]int{}
	for _, reply := range replies {
		for entry := range slices.Chunk(reply.body[min(4, len(reply.body)):], entrySize) {
			if len(entry) == entrySize && entry[0] != internalTable && wire.Uint32(entry[flowsOffset:]) > 0 {
				sizes[entry[0]] = int(wire.Uint32(entry[flowsOffset:]))
			}
		}
	}
	return sizes, err
}
