package openflow

import "context"

const (
	vendorStatsSize = 16
	flowUpdateSize  = 24
)

// Changes is what has happened on a bridge since the last look. It includes our own flow changes.
type Changes struct {
	// Flows counts the flows that were added, changed or deleted, by table.
	Flows map[uint8]int
	// Overflowed is set if the switch lost count, so that any flow may have changed.
	Overflowed bool
	// Ports is set if someone else added, removed or set up a port.
	Ports bool
}

// AnyFlow reports whether a flow may have changed.
func (c Changes) AnyFlow() bool { return c.Overflowed || len(c.Flows) > 0 }

// An Ignore picks the flows whose changes are no news.
type Ignore func(table uint8, cookie uint64, hardTimeout uint16) bool

// MonitorFlows starts counting changes to flows. A second call does nothing.
func (s *Session) MonitorFlows(ctx context.Context, ignore Ignore) error {
	if !s.ignore.CompareAndSwap(nil, &ignore) {
		return nil
	}
	const statsVendor, flowMonitor, addDeleteModify = 0xffff, 2, 0b1110
	request := pack(monitorRequest{
		statsRequest: statsRequest{Kind: statsVendor}, Vendor: nicira, Subtype: flowMonitor,
		ID: 1, Events: addDeleteModify, OutPort: anyPort10, Table: allTables,
	})
	_, err := s.ask(ctx, message{typeStatsRequest, request})
	if err != nil {
		s.ignore.Store(nil)
	}
	return err
}

// countUpdates reports whether any of the monitor's updates is news.
func (s *Session) countUpdates(updates []byte) (news bool) {
	const hardTimeoutOffset, tableOffset, cookieOffset = 10, 14, 16
	ignore := s.ignore.Load()
	for len(updates) > 0 {
		if len(updates) < flowUpdateSize || wire.Uint16(updates) < flowUpdateSize || int(wire.Uint16(updates)) > len(updates) {
			s.overflowed.Store(true)
			return true
		}
		table := updates[tableOffset]
		if ignore == nil || !(*ignore)(table, wire.Uint64(updates[cookieOffset:]), wire.Uint16(updates[hardTimeoutOffset:])) {
			s.tableChanges[table].Add(1)
			news = true
		}
		updates = updates[wire.Uint16(updates):]
	}
	return news
}

// Changes returns all that happened between the last call and this one.
func (s *Session) Changes(ctx context.Context) (Changes, error) {
	// The switch sends what it owes before it answers. If that was much it pauses the monitor, for a round or two of its loop.
	for tries := 0; tries == 0 || tries < 4 && s.paused.Load(); tries++ {
		if _, err := s.ask(ctx); err != nil {
			return Changes{}, err
		}
	}
	changes := Changes{Flows: map[uint8]int{}, Overflowed: s.overflowed.Swap(false), Ports: s.portsChanged.Swap(false)}
	for table := range s.tableChanges {
		if count := s.tableChanges[table].Swap(0); count > 0 {
			changes.Flows[uint8(table)] = int(count)
		}
	}
	return changes, nil
}
