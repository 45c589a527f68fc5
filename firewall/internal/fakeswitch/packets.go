package fakeswitch

import (
	"context"
	"maps"

	"github.com/ovsfw/ovsfw/firewall/internal/bridge/openflow"
)

// A Frame is one that the product has sent.
type Frame struct {
	Port uint16
	Data []byte
}

// Deliver hands a packet to whoever listens for a controller ID, as a flow would.
func (s *Switch) Deliver(controllerID uint16, packet openflow.PacketIn) {
	s.mu.Lock()
	handle := s.listeners[controllerID]
	s.mu.Unlock()
	if handle != nil {
		handle(packet)
	}
}

// DropListener ends the connection of whoever listens for a controller ID, and no other.
func (s *Switch) DropListener(controllerID uint16) {
	s.Edit(func(*State) {
		delete(s.listeners, controllerID)
		close(s.listenerEnds[controllerID])
	})
}

// HasListener reports whether a packet for the controller ID would reach anyone.
func (s *Switch) HasListener(controllerID uint16) (has bool) {
	s.Edit(func(*State) { has = s.listeners[controllerID] != nil })
	return has
}

//revive:disable:exported

func (c *Conn) Listen(ctx context.Context, id uint16, handle func(openflow.PacketIn)) (stop func(), gone <-chan struct{}, err error) {
	ended := make(chan struct{})
	err = c.call(ctx, "Listen", func(*State) error {
		c.listeners[id], c.listenerEnds[id] = handle, ended
		return nil
	})
	return func() { c.Edit(func(*State) { delete(c.listeners, id) }) }, ended, err
}

func (c *Conn) SendFrame(port uint16, frame []byte) error {
	return c.call(context.Background(), "SendFrame", func(state *State) error {
		state.Sent = append(state.Sent, Frame{port, frame})
		return nil
	})
}

func (c *Conn) Meters(ctx context.Context) (meters map[uint32]openflow.Meter, err error) {
	err = c.call(ctx, "Meters", func(state *State) error {
		meters = maps.Clone(state.Meters)
		return nil
	})
	return meters, err
}

func (c *Conn) ChangeMeters(ctx context.Context, changes openflow.MeterChanges) error {
	return c.call(ctx, "ChangeMeters", func(state *State) error {
		for id, meter := range changes.Add {
			if _, exists := state.Meters[id]; exists {
				return openflow.DeclinedError("the fake switch has that meter already")
			}
			state.Meters[id] = meter
		}
		maps.Copy(state.Meters, changes.Modify)
		for _, id := range changes.Delete {
			delete(state.Meters, id)
		}
		return nil
	})
}

func (c *Conn) MeterDrops(ctx context.Context) (drops map[uint32]uint64, err error) {
	err = c.call(ctx, "MeterDrops", func(state *State) error {
		drops = map[uint32]uint64{}
		for id := range state.Meters {
			drops[id] = state.MeterDrops[id]
		}
		return nil
	})
	return drops, err
}
