package lab

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// Datagrams is a [Stream] between real IP stacks: numbered UDP packets, which routers may carry.
type Datagrams struct {
	stop    chan struct{}
	stopped sync.WaitGroup
	halt    func()

	mu      sync.Mutex
	sent    []time.Time
	arrived map[uint32]bool
	dscp    uint8
}

// SendDatagrams sends to an address about every 20 ms, and listens at its port in the receiver.
func (n *Namespace) SendDatagrams(receiver *Namespace, to netip.AddrPort) *Datagrams {
	n.T.Helper()
	d := &Datagrams{stop: make(chan struct{}), arrived: map[uint32]bool{}}
	in, out := receiver.listenUDP(int(to.Port())), n.listenUDP(0)
	Must(n.T, askForTOS(in))
	d.halt = sync.OnceFunc(func() { close(d.stop); d.stopped.Wait() })
	n.T.Cleanup(d.halt)
	go d.receive(in)
	d.stopped.Go(func() { d.send(out, to) })
	return d
}

func (n *Namespace) listenUDP(port int) *net.UDPConn {
	var config net.ListenConfig
	if port != 0 { // The last socket at this port is closed, but another test's fork may still hold it.
		config.Control = func(_, _ string, raw syscall.RawConn) error { return switchOn(raw, unix.SOL_SOCKET, unix.SO_REUSEADDR) }
	}
	var socket net.PacketConn
	Must(n.T, n.Do(func() (err error) {
		socket, err = config.ListenPacket(context.Background(), "udp4", fmt.Sprint(":", port))
		return err
	}))
	n.T.Cleanup(func() { _ = socket.Close() })
	return socket.(*net.UDPConn)
}

func askForTOS(socket *net.UDPConn) error {
	raw, err := socket.SyscallConn()
	if err != nil {
		return err
	}
	return switchOn(raw, unix.IPPROTO_IP, unix.IP_RECVTOS)
}

func switchOn(socket syscall.RawConn, level, option int) error {
	var refused error
	err := socket.Control(func(fd uintptr) { refused = unix.SetsockoptInt(int(fd), level, option, 1) })
	return errors.Join(err, refused)
}

func (d *Datagrams) send(socket *net.UDPConn, to netip.AddrPort) {
	for number := range uint32(maxStreamPackets) {
		d.mu.Lock()
		d.sent = append(d.sent, time.Now())
		behind := number > 10 && !d.arrived[number-10]
		d.mu.Unlock()
		// A packet that is not sent is a packet that does not arrive.
		_, _ = socket.WriteToUDPAddrPort(binary.BigEndian.AppendUint32(nil, number), to)
		pause := 20 * time.Millisecond
		if behind { // A starved switch's socket must not overflow: that loss is not the firewall's.
			pause *= 5
		}
		select {
		case <-d.stop:
			return
		case <-time.After(pause):
		}
	}
}

func (d *Datagrams) receive(socket *net.UDPConn) {
	number, control := make([]byte, 4), make([]byte, unix.CmsgSpace(1))
	for {
		if _, _, _, _, err := socket.ReadMsgUDP(number, control); err != nil {
			return
		}
		d.mu.Lock()
		d.arrived[binary.BigEndian.Uint32(number)] = true
		d.dscp = control[unix.CmsgLen(0)] >> 2
		d.mu.Unlock()
	}
}

// Arrived is how many packets have arrived so far.
func (d *Datagrams) Arrived() int {
	d.mu.Lock()
	defer d.mu.Unlock()
	return len(d.arrived)
}

// DSCP is the mark with which the latest packet arrived.
func (d *Datagrams) DSCP() uint8 {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.dscp
}

// Halt stops sending.
func (d *Datagrams) Halt() { d.halt() }

// Stop stops sending, and says what was lost and when, if anything was.
func (d *Datagrams) Stop() error {
	d.halt()
	for quiet := 0; quiet < 100 && d.Arrived() < len(d.sent); quiet++ {
		Drain()
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	var lost []string
	for number, at := range d.sent {
		if !d.arrived[uint32(number)] {
			lost = append(lost, at.Format("15:04:05.000"))
		}
	}
	if len(lost) > 0 {
		return fmt.Errorf("lost %d of %d packets, from %s to %s", len(lost), len(d.sent), lost[0], lost[len(lost)-1])
	}
	return nil
}
