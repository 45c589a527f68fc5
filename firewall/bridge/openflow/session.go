// Package openflow speaks OpenFlow and the Nicira extensions to it, as far as ovs-ofctl cannot stand
// in: that neither orders a monitor's events against a commit, nor changes many ports at once.
package openflow

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"sync/atomic"
	"time"

	"github.com/ovsfw/ovsfw/firewall/socket"
)

const (
	openFlow10 = 1
	headerSize = 8

	typeHello          = 0
	typeError          = 1
	typeEchoRequest    = 2
	typeEchoReply      = 3
	typeVendor         = 4
	typeConfigRequest  = 7
	typeConfigReply    = 8
	typeSetConfig      = 9
	typePortStatus     = 12
	typePacketOut      = 13
	typeFlowMod        = 14
	typePortMod        = 15
	typeStatsRequest   = 16
	typeStatsReply     = 17
	typeBarrierRequest = 18
	typeBarrierReply   = 19

	nicira               = 0x2320
	niciraPacketInFormat = 16
	niciraPacketIn       = 17
	niciraControllerID   = 20
	niciraMonitorPaused  = 22
	niciraMonitorResumed = 23
	niciraFlushZone      = 29

	statsTables          = 3
	statsPortDescription = 13
	statsVendor          = 0xffff

	// With controller ID 0 we would be sent other controllers' packets, and table misses.
	idleControllerID = 0x6676

	// unasked is the number of a message whose answer nobody waits for.
	unasked = 1<<32 - 1
)

var wire = binary.BigEndian

type message struct {
	kind uint8
	body []byte
}

func vendor(subtype uint32, body ...byte) message {
	return message{typeVendor, append(wire.AppendUint32(wire.AppendUint32(nil, nicira), subtype), body...)}
}

func encode(version uint8, xid uint32, messages ...message) (out []byte) {
	for _, m := range messages {
		out = wire.AppendUint32(wire.AppendUint16(append(out, version, m.kind), uint16(headerSize+len(m.body))), xid)
		out = append(out, m.body...)
	}
	return out
}

var errMalformed = errors.New("a malformed OpenFlow message")

// readMessage puts the body in buffer, if it fits.
func readMessage(in io.Reader, buffer []byte) (m message, xid uint32, err error) {
	var header [headerSize]byte
	if _, err := io.ReadFull(in, header[:]); err != nil {
		return m, 0, err
	}
	size := int(wire.Uint16(header[2:])) - headerSize
	if size < 0 {
		return m, 0, errMalformed
	}
	m = message{header[1], slices.Grow(buffer[:0], size)[:size]}
	_, err = io.ReadFull(in, m.body)
	return m, wire.Uint32(header[4:]), err
}

// Session is one OpenFlow connection. One goroutine at a time may ask it questions.
type Session struct {
	path    string
	conn    net.Conn
	replies chan reply
	closed  chan struct{}
	gone    chan struct{}
	wake    func()
	// question numbers the last one asked. An abandoned question's replies may still come.
	question uint32

	onPacket     atomic.Pointer[func([]byte)]
	ignore       atomic.Pointer[Ignore]
	tableChanges [256]atomic.Int64
	overflowed   atomic.Bool
	paused       atomic.Bool
	portsChanged atomic.Bool
}

type reply struct {
	message
	question uint32
}

// Open connects to a bridge's management socket. Wake, which must not block, is called when there
// are [Changes], and when the connection ends.
func Open(ctx context.Context, path string, wake func()) (*Session, error) {
	return openSession(ctx, path, idleControllerID, wake)
}

func openSession(ctx context.Context, path string, controllerID uint16, wake func()) (*Session, error) {
	conn, err := socket.Dial(ctx, path, "ovs-vswitchd")
	if err != nil {
		return nil, err
	}
	s := startSession(conn, path, wake)
	replies, err := s.ask(ctx, message{kind: typeHello},
		vendor(niciraControllerID, wire.AppendUint16(make([]byte, 6), controllerID)...),
		vendor(niciraPacketInFormat, 0, 0, 0, 1),
		message{kind: typeConfigRequest},
	)
	if err == nil { // Only this message turns events on.
		err = s.SetFragments(ctx, fragmentMode(replies))
	}
	if err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

func startSession(conn net.Conn, path string, wake func()) *Session {
	s := &Session{
		path: path, conn: conn, wake: wake,
		replies: make(chan reply), closed: make(chan struct{}), gone: make(chan struct{}),
	}
	go s.receive()
	return s
}

// Close ends the connection.
func (s *Session) Close() {
	close(s.closed)
	_ = s.conn.Close()
	<-s.gone
}

func (s *Session) send(xid uint32, messages ...message) error {
	if err := s.conn.SetWriteDeadline(time.Now().Add(socket.ReplyTimeout)); err != nil {
		return err
	}
	_, err := s.conn.Write(encode(openFlow10, xid, messages...))
	return err
}

var errSwitchGone = socket.Absent("the connection to ovs-vswitchd is lost")

// ask returns the replies to the messages. By then every earlier event has been counted.
func (s *Session) ask(ctx context.Context, messages ...message) ([]message, error) {
	s.question++
	if s.send(s.question, append(messages, message{kind: typeBarrierRequest})...) != nil {
		return nil, errSwitchGone
	}
	timeout := time.NewTimer(socket.ReplyTimeout)
	defer timeout.Stop()
	var replies []message
	for ctx.Err() == nil { // The select alone could prefer a reply that is waiting.
		select {
		case reply := <-s.replies:
			if reply.question != s.question {
				continue
			}
			if reply.kind != typeBarrierReply {
				replies = append(replies, reply.message)
			} else if i := slices.IndexFunc(replies, func(m message) bool { return m.kind == typeError }); i >= 0 {
				return nil, fmt.Errorf("ovs-vswitchd answered with OpenFlow error %.4x", replies[i].body)
			} else {
				return replies, nil
			}
		case <-s.gone:
			return nil, errSwitchGone
		case <-timeout.C:
			return nil, errors.New("ovs-vswitchd does not answer")
		case <-ctx.Done():
		}
	}
	return nil, ctx.Err()
}

func (s *Session) receive() {
	defer s.wake()
	defer close(s.gone)
	in := bufio.NewReader(s.conn)
	for {
		m, xid, err := readMessage(in, nil)
		if err != nil {
			return
		}
		switch {
		case m.kind == typeEchoRequest:
			_ = s.send(xid, message{typeEchoReply, m.body}) // The next read sees a failure.
		case m.kind == typeError && xid == unasked:
		case !s.isEvent(m):
			select {
			case s.replies <- reply{m, xid}:
			case <-s.closed:
				return
			}
		}
	}
}

// isEvent handles m if it is not a reply.
func (s *Session) isEvent(m message) bool {
	switch {
	case m.kind == typePortStatus:
		s.portsChanged.Store(true)
	case m.kind == typeStatsReply && len(m.body) >= vendorStatsSize && wire.Uint16(m.body) == statsVendor:
		if news := s.countUpdates(m.body[vendorStatsSize:]); !news {
			return true
		}
	case m.kind == typeVendor && len(m.body) >= 8:
		switch wire.Uint32(m.body[4:]) {
		case niciraMonitorPaused, niciraMonitorResumed:
			s.overflowed.Store(true)
			s.paused.Store(wire.Uint32(m.body[4:]) == niciraMonitorPaused)
		case niciraPacketIn:
			if handle := s.onPacket.Load(); handle != nil {
				(*handle)(m.body[8:])
			}
		}
	default:
		return m.kind != typeStatsReply && m.kind != typeConfigReply && m.kind != typeBarrierReply && m.kind != typeError
	}
	s.wake()
	return true
}

// FlushZone deletes a zone's conntrack entries.
func (s *Session) FlushZone(ctx context.Context, zone uint16) error {
	_, err := s.ask(ctx, vendor(niciraFlushZone, wire.AppendUint16(make([]byte, 6), zone)...))
	return err
}

// AskForRevalidation has the switch check its datapath's cache now, as it does after any request to change flows. This one
// deletes a flow for a port that cannot exist. It does not wait for the switch, and any goroutine may call it.
func (s *Session) AskForRevalidation() error {
	const allButInPort, deleteStrictly, noSuchPort = 1<<22 - 2, 4, 0xff00
	return s.send(unasked, message{typeFlowMod, pack(flowMod{
		Wildcards: allButInPort, InPort: noSuchPort, Command: deleteStrictly, Priority: idleControllerID, Buffer: noBuffer, OutPort: anyPort10,
	})})
}
