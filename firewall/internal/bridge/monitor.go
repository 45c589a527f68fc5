package bridge

import "context"

const (
	vendorStatsSize = 16
	flowUpdateSize  = 24
)

// MonitorFlows starts counting changes to flows, our own included. A second call does nothing.
func (b *Bridge) MonitorFlows(ctx context.Context) error {
	if b.monitoring {
		return nil
	}
	const flowMonitor, addDeleteModify = 2, 0b1110
	request := wire.AppendUint32([]byte{0xff, 0xff, 0, 0}, nicira)
	request = append(wire.AppendUint32(request, flowMonitor), 0, 0, 0, 0)
	// The monitor's ID, its events, any output port, an empty match, and every table.
	request = append(request, 0, 0, 0, 1, 0, addDeleteModify, 0xff, 0xff, 0, 0, 0xff, 0, 0, 0, 0, 0)
	_, err := b.session.ask(ctx, message{typeStatsRequest, request})
	b.monitoring = err == nil
	return err
}

func (s *session) countUpdates(updates []byte) {
	const tableOffset = 14
	for len(updates) > 0 {
		if len(updates) < flowUpdateSize || wire.Uint16(updates) < flowUpdateSize || int(wire.Uint16(updates)) > len(updates) {
			s.missed.Store(true)
			return
		}
		s.tableChanges[updates[tableOffset]].Add(1)
		updates = updates[wire.Uint16(updates):]
	}
}

// FlowChanges returns how many flows have changed in the chosen tables since the last call, or
// -1 if the switch lost count. A caller that knows its own changes can so tell if there were others.
func (b *Bridge) FlowChanges(ctx context.Context, chosen func(table uint8) bool) (int, error) {
	if _, err := b.session.ask(ctx); err != nil {
		return 0, err
	}
	count := 0
	for table := range b.session.tableChanges {
		if changes := b.session.tableChanges[table].Swap(0); chosen(uint8(table)) {
			count += int(changes)
		}
	}
	if b.session.missed.Swap(false) {
		return -1, nil
	}
	return count, nil
}

// PortsChanged reports whether someone else added, removed or set up a port since the last call.
func (b *Bridge) PortsChanged() bool { return b.session.portsChanged.Swap(false) }
