package openflow

// These tests play a switch that misbehaves. The contract test in package fakeswitch has the real one.

import (
	"bytes"
	"context"
	"errors"
	"net"
	"testing"
	"testing/synctest"

	"github.com/ovsfw/ovsfw/firewall/socket"
	"github.com/ovsfw/ovsfw/fixtures/want"
)

// A peer is the switch's end of a session.
type peer struct {
	net.Conn
	wakes int
}

func withSession(t *testing.T, test func(*testing.T, *Session, *peer)) {
	synctest.Test(t, func(t *testing.T) {
		ours, theirs := net.Pipe()
		p := &peer{Conn: theirs}
		s := startSession(ours, "", func() { p.wakes++ })
		defer s.Close()
		defer theirs.Close()
		test(t, s, p)
	})
}

// question reads up to a barrier, and returns its number.
func (p *peer) question() uint32 {
	for {
		if m, xid, err := readMessage(p, nil); err != nil || m.kind == typeBarrierRequest {
			return xid
		}
	}
}

// answer replies to the next question with the messages, and then the barrier's reply.
func (p *peer) answer(messages ...message) {
	_, _ = p.Write(encode(openFlow10, p.question(), append(messages, message{kind: typeBarrierReply})...))
}

func flowUpdate(table uint8, cookie uint64) message {
	update := append(wire.AppendUint16(nil, flowUpdateSize), make([]byte, 14)...)
	update[14] = table
	header := append(wire.AppendUint16(nil, statsVendor), make([]byte, vendorStatsSize-2)...)
	return message{typeStatsReply, append(header, wire.AppendUint64(update, cookie)...)}
}

func TestEventsAreCountedBeforeTheAnswer(t *testing.T) {
	withSession(t, func(t *testing.T, s *Session, p *peer) {
		go p.answer()
		want.NoError(t, s.MonitorFlows(t.Context(), func(_ uint8, cookie uint64, _ uint16) bool { return cookie == 9 }))
		changesAfter := func(events ...message) Changes {
			go p.answer(events...)
			return want.Got(s.Changes(t.Context()))(t)
		}
		want.Equal(t, "an ignored flow", changesAfter(flowUpdate(189, 9)).AnyFlow(), false)
		want.Equal(t, "wakes by it", p.wakes, 0)
		want.Equal(t, "flows and a port", changesAfter(flowUpdate(60, 1), flowUpdate(60, 2), message{kind: typePortStatus}),
			Changes{Flows: map[uint8]int{60: 2}, Ports: true})
		go func() {
			p.answer(vendor(niciraMonitorPaused))
			p.answer(flowUpdate(60, 1), vendor(niciraMonitorResumed))
		}()
		want.Equal(t, "a pause, to its end", want.Got(s.Changes(t.Context()))(t), Changes{Flows: map[uint8]int{60: 1}, Overflowed: true})
		cut := flowUpdate(60, 1)
		cut.body = cut.body[:len(cut.body)-1]
		want.Equal(t, "an update that is cut short", changesAfter(cut).Overflowed, true)
	})
}

func TestEveryWayOfNotAnsweringIsAnError(t *testing.T) {
	withSession(t, func(t *testing.T, s *Session, p *peer) {
		go p.answer(message{typeError, []byte{0, 1, 0, 2}})
		want.Fails(t, s.FlushZone(t.Context(), 1), "OpenFlow error 00010002")

		go p.question()
		want.Fails(t, s.FlushZone(t.Context(), 1), "does not answer")

		ctx, cancel := context.WithCancel(t.Context())
		abandoned := make(chan uint32, 1)
		go func() {
			abandoned <- p.question()
			cancel()
		}()
		want.Equal(t, "a cancelled question", s.FlushZone(ctx, 1), context.Canceled)
		go func() {
			next := p.question()
			_, _ = p.Write(encode(openFlow10, <-abandoned, message{kind: typeError}, message{kind: typeBarrierReply}))
			_, _ = p.Write(encode(openFlow10, next, message{kind: typeBarrierReply}))
		}()
		want.NoError(t, s.FlushZone(t.Context(), 1))

		want.NoError(t, p.Close())
		want.Equal(t, "a switch that has gone", errors.Is(s.FlushZone(t.Context(), 1), socket.ErrAbsent), true)
	})
}

func TestAnEchoIsAnswered(t *testing.T) {
	withSession(t, func(t *testing.T, _ *Session, p *peer) {
		want.Got(p.Write(encode(openFlow10, 7, message{typeEchoRequest, []byte("hi")})))(t)
		reply, xid, err := readMessage(p, nil)
		want.NoError(t, err)
		want.Equal(t, "the reply", encode(openFlow10, xid, reply), encode(openFlow10, 7, message{typeEchoReply, []byte("hi")}))
	})
}

func FuzzParsePacketIn(f *testing.F) {
	f.Add([]byte{0x80, 0, 0, 1, 9}, uint8(5), uint32(7), []byte("frame"))
	f.Fuzz(func(t *testing.T, junk []byte, register uint8, value uint32, frame []byte) {
		parsePacketIn(junk)
		body := append(make([]byte, 24), 0, 1, register%16<<1, 4)
		body[17] = 8
		packet, ok := parsePacketIn(append(append(wire.AppendUint32(body, value), 0, 0), frame...))
		if !ok || packet.Registers[register%16] != value || !bytes.Equal(packet.Frame, frame) {
			t.Errorf("got %+v", packet)
		}
	})
}
