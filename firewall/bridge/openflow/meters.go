package openflow

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ovsfw/ovsfw/firewall/socket"
)

const (
	typeBarrierRequest14 = 20
	typeBarrierReply14   = 21
	typeMeterMod         = 29
	multipartMeterStats  = 9
	multipartMeterConfig = 10

	meterAdd, meterModify, meterDelete = 0, 1, 2
	// meterFlags ask for a rate in packets, a burst, and statistics.
	meterFlags = 2 | 4 | 8
	dropBand   = 1
	bandSize   = 16
	allMeters  = 0xffffffff
)

// A Meter passes Rate packets a second, and Burst at once. One of any other kind is the zero value.
type Meter struct{ Rate, Burst uint32 }

// MeterChanges are made in this order. Deleting a meter deletes the flows that have it as an action.
type MeterChanges struct {
	Add, Modify map[uint32]Meter
	Delete      []uint32
}

// Meters returns the bridge's meters by ID, whoever made them.
func (s *Session) Meters(ctx context.Context) (map[uint32]Meter, error) {
	const fixedSize = 8
	meters := map[uint32]Meter{}
	err := s.eachMeter(ctx, multipartMeterConfig, 0, fixedSize, func(entry []byte) {
		var meter Meter
		if band := entry[fixedSize:]; wire.Uint16(entry[2:]) == meterFlags && len(band) == bandSize && wire.Uint16(band) == dropBand {
			meter = Meter{Rate: wire.Uint32(band[4:]), Burst: wire.Uint32(band[8:])}
		}
		meters[wire.Uint32(entry[4:])] = meter
	})
	return meters, err
}

// MeterDrops returns how many packets each meter has held back. Any goroutine may call it.
func (s *Session) MeterDrops(ctx context.Context) (map[uint32]uint64, error) {
	const fixedSize = 40
	drops := map[uint32]uint64{}
	err := s.eachMeter(ctx, multipartMeterStats, 4, fixedSize, func(entry []byte) {
		if len(entry) >= fixedSize+bandSize {
			drops[wire.Uint32(entry)] = wire.Uint64(entry[fixedSize:])
		}
	})
	return drops, err
}

// eachMeter visits the entries of a listing, each of which has its length at lengthOffset.
func (s *Session) eachMeter(ctx context.Context, listing byte, lengthOffset, fixedSize int, visit func(entry []byte)) error {
	request := pack(meterRequest{multipartRequest: multipartRequest{Kind: uint16(listing)}, Meter: allMeters})
	replies, err := s.askAside(ctx, message{typeMultipartRequest, request})
	if err != nil {
		return fmt.Errorf("cannot read the meters: %w", err)
	}
	for _, reply := range replies {
		for rest := reply.body[min(multipartHeaderSize, len(reply.body)):]; len(rest) >= fixedSize; {
			length := int(wire.Uint16(rest[lengthOffset:]))
			if length < fixedSize || length > len(rest) {
				return errMalformed
			}
			visit(rest[:length])
			rest = rest[length:]
		}
	}
	return nil
}

// ChangeMeters is not atomic: after an error, some of the changes may have been made.
func (s *Session) ChangeMeters(ctx context.Context, changes MeterChanges) error {
	var messages []message
	for command, meters := range []map[uint32]Meter{meterAdd: changes.Add, meterModify: changes.Modify} {
		for id, meter := range meters {
			messages = append(messages, message{typeMeterMod, pack(meterModWithBand{
				meterMod: meterMod{Command: uint16(command), Flags: meterFlags, Meter: id},
				BandType: dropBand, BandLength: bandSize, Rate: meter.Rate, Burst: meter.Burst,
			})})
		}
	}
	for _, id := range changes.Delete {
		messages = append(messages, message{typeMeterMod, pack(meterMod{Command: meterDelete, Meter: id})})
	}
	if len(messages) == 0 {
		return nil
	}
	if _, err := s.askAside(ctx, messages...); err != nil {
		return fmt.Errorf("cannot change the meters: %w", err)
	}
	return nil
}

// askAside asks in OpenFlow 1.4, over a connection of its own: the session's 1.0 has no meters.
func (s *Session) askAside(ctx context.Context, messages ...message) (replies []message, err error) {
	conn, err := socket.Dial(ctx, s.path, "ovs-vswitchd")
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	if err := conn.SetDeadline(time.Now().Add(socket.WorkTimeout)); err != nil {
		return nil, err
	}
	request := encode(openFlow14, 1, append(append([]message{{kind: typeHello}}, messages...), message{kind: typeBarrierRequest14})...)
	go func() { _, _ = conn.Write(request) }() // The switch stops reading while its errors go unread. A failure shows below.
	for in := bufio.NewReader(conn); ; {
		m, _, err := readMessage(in, nil)
		switch {
		case err != nil:
			return nil, errors.Join(ctx.Err(), err)
		case m.kind == typeError:
			return nil, DeclinedError(fmt.Sprintf("ovs-vswitchd answered with OpenFlow error %.4x", m.body))
		case m.kind == typeBarrierReply14:
			return replies, nil
		case m.kind == typeMultipartReply:
			replies = append(replies, m)
		}
	}
}

// DeclinedError says that the switch is there, and will not do what was asked of its meters.
type DeclinedError string

func (e DeclinedError) Error() string { return string(e) }
