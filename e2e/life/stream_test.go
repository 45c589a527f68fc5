package life

import (
	"context"
	"encoding/binary"
	"fmt"
	"net"
	"net/netip"
	"sync/atomic"
	"time"

	"github.com/ovsfw/ovsfw/e2e/lab"
)

// The stations besides the guests, which have the numbers from 0.
const (
	outside = guests + iota
	// unnamed is a VM that no policy has named, and that must stay open.
	unnamed
	stations
)

const (
	sendInterval = 8 * time.Millisecond
	// longestLife bounds the sending.
	longestLife = 3 * time.Hour
)

var broadcast = netip.MustParseAddr("10.0.255.255")

// A stream is UDP datagrams from one socket to another, all the time.
type stream struct {
	sender, receiver int
	from, to         netip.AddrPort
	// forged streams come from an address that is not the guest's.
	forged bool
	// answers is set if only a connection that the receiver has opened lets the stream in.
	answers bool

	socket *net.UDPConn
	// ban is odd while no packet may arrive. Each packet carries the value at which it was sent.
	ban            atomic.Uint32
	arrived, leaks atomic.Int64
}

func (s *stream) String() string { return fmt.Sprintf("udp %s > %s", s.from, s.to) }

func (s *stream) setBanned(banned bool) {
	if banned != (s.ban.Load()%2 == 1) {
		s.ban.Add(1)
	}
}

// planStreams returns all that the stations send.
func planStreams() (streams []*stream) {
	add := func(sender, receiver int, from, to netip.Addr, port uint16) *stream {
		s := &stream{sender: sender, receiver: receiver, from: netip.AddrPortFrom(from, uint16(40000+len(streams))), to: netip.AddrPortFrom(to, port)}
		streams = append(streams, s)
		return s
	}
	for n := range guests {
		own, next := guestAddress(n).IP, (n+1)%guests
		add(outside, n, friend, own, firstService)
		add(outside, n, suspect, own, firstService+1)
		add(n, next, own, guestAddress(next).IP, firstService+1)
		add(outside, n, friend, own, shutPort)
	}
	add(outside, 0, friend, guestAddress(0).IP, borrowedPort)
	add(outside, 1, friend, broadcast, shutPort)
	add(outside, 2, friend, guestAddress(2).IP, shutPort+1).answers = true
	add(0, outside, guestAddress(0).IP, friend, firstService)
	add(0, outside, forgedAddress, friend, firstService).forged = true
	add(outside, unnamed, friend, guestAddress(unnamed).IP, shutPort)
	return streams
}

var forgedAddress = netip.MustParseAddr("10.0.0.99")

// A socketAt is a station's port.
type socketAt struct {
	station int
	port    uint16
}

// startStreams sends until the world ends.
func (w *world) startStreams() {
	w.streams, w.listeners = planStreams(), map[socketAt]*net.UDPConn{}
	for _, s := range w.streams {
		s.socket = w.listen(s.sender, s.from)
		if at := (socketAt{s.receiver, s.to.Port()}); w.listeners[at] == nil {
			w.listeners[at] = w.listen(s.receiver, netip.AddrPortFrom(netip.IPv4Unspecified(), at.port))
			go w.receive(s.receiver, w.listeners[at])
		}
	}
	ctx, stop := context.WithTimeout(context.Background(), longestLife)
	w.T.Cleanup(stop)
	go func() {
		for ; ctx.Err() == nil; time.Sleep(sendInterval) {
			for number, s := range w.streams {
				// A packet that is not sent is a packet that does not arrive.
				_, _ = s.socket.WriteToUDPAddrPort(binary.BigEndian.AppendUint32([]byte{byte(number)}, s.ban.Load()), s.to)
			}
		}
	}()
}

func (w *world) listen(station int, at netip.AddrPort) (socket *net.UDPConn) {
	lab.Must(w.T, w.stations[station].Do(func() (err error) {
		socket, err = net.ListenUDP("udp4", net.UDPAddrFromAddrPort(at))
		return err
	}))
	w.T.Cleanup(func() { _ = socket.Close() })
	return socket
}

// receive counts a packet as a leak only if one ban has lasted from its sending to its arrival.
func (w *world) receive(station int, socket *net.UDPConn) {
	packet := make([]byte, 5)
	for {
		if _, err := socket.Read(packet); err != nil {
			return
		}
		s, ban := w.streams[packet[0]], binary.BigEndian.Uint32(packet[1:])
		if ban%2 == 1 && ban == s.ban.Load() && (station == s.receiver || station < guests) {
			s.leaks.Add(1)
		}
		if station == s.receiver {
			s.arrived.Add(1)
		}
	}
}

// ask has the receivers of answers open their connections.
func (w *world) ask() {
	for _, s := range w.streams {
		if s.answers {
			_, _ = w.listeners[socketAt{s.receiver, s.to.Port()}].WriteToUDPAddrPort([]byte("?"), s.from)
		}
	}
}
