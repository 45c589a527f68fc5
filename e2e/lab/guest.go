package lab

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"sync/atomic"
	"time"
)

// Guest is a namespace with a real IP stack, which stands for a VM behind a veth pair.
type Guest struct {
	*Namespace
	Address
	Name string
}

// PlugGuest makes a guest with [Numbered] addresses, and plugs it in like [VM.Plug].
func (s *Switch) PlugGuest(name string, n byte, portSettings string) *Guest {
	s.T.Helper()
	return s.PlugGuestAt(name, Numbered(n), portSettings)
}

// PlugGuestAt is [Switch.PlugGuest] with any address in 10.0.0.0/16.
func (s *Switch) PlugGuestAt(name string, address Address, portSettings string) *Guest {
	s.T.Helper()
	g := &Guest{NewNamespace(s.T), address, name}
	s.Run("ip link add name %s up type veth peer name eth0 address %s netns %d", name, g.MAC, g.thread)
	g.Feed(fmt.Sprintf("addr add %s/16 dev eth0\nlink set eth0 up mtu 1400\n", g.IP), "ip", "-batch", "-")
	if !OnKernel { // The userspace datapath does not finish offloaded checksums.
		g.Run("ethtool -K eth0 tx off")
	}
	s.addPort(name, g.MAC, portSettings)
	return g
}

// Link joins two namespaces with a veth pair that has one name at both ends.
func (n *Namespace) Link(name string, other *Namespace) {
	n.Run("ip link add name %s up type veth peer name %[1]s netns %d", name, other.thread)
	other.Run("ip link set %s up", name)
}

// Listen listens for TCP in the namespace, and hands each connection to serve.
func (n *Namespace) Listen(address string, serve func(net.Conn)) net.Listener {
	var listener net.Listener
	Must(n.T, n.Do(func() (err error) {
		listener, err = net.Listen("tcp", address)
		return err
	}))
	n.T.Cleanup(func() { _ = listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go func() { serve(conn); _ = conn.Close() }()
		}
	}()
	return listener
}

// Dial connects to a literal address from the namespace.
func (n *Namespace) Dial(address string, timeout time.Duration) (conn net.Conn, err error) {
	err = n.Do(func() error {
		conn, err = net.DialTimeout("tcp", address, timeout)
		return err
	})
	return conn, err
}

// DialContext is [Namespace.Dial] for an HTTP client.
func (n *Namespace) DialContext(_ context.Context, _, address string) (net.Conn, error) {
	return n.Dial(address, 10*time.Second)
}

// Download is a real TCP connection on which only the server talks.
type Download struct{ bytes atomic.Int64 }

// Download connects to a server that it starts in another guest.
func (g *Guest) Download(server *Guest, port uint16) *Download {
	g.T.Helper()
	address := netip.AddrPortFrom(server.IP, port).String()
	server.Listen(address, func(conn net.Conn) {
		for range maxStreamPackets {
			if _, err := conn.Write([]byte{'.'}); err != nil {
				return
			}
			time.Sleep(20 * time.Millisecond)
		}
	})
	conn, err := g.Dial(address, 30*time.Second)
	Must(g.T, err)
	g.T.Cleanup(func() { _ = conn.Close() })
	d := &Download{}
	go func() { _, _ = io.Copy(d, conn) }()
	d.AwaitProgress(g.T)
	return d
}

func (d *Download) Write(data []byte) (int, error) {
	d.bytes.Add(int64(len(data)))
	return len(data), nil
}

// Bytes is how much has arrived.
func (d *Download) Bytes() int64 { return d.bytes.Load() }

// AwaitProgress waits until more arrives.
func (d *Download) AwaitProgress(t T) {
	t.Helper()
	before := d.Bytes()
	Until(t, "the TCP stream moves", func() bool { return d.Bytes() > before+1 })
}

// Echoes sends a datagram to a server that it starts in another guest, and reports whether that comes back whole.
// It waits longer for one that is expected.
func (g *Guest) Echoes(server *Guest, to netip.Addr, port uint16, size int, expected bool) bool {
	listener, client := server.listenUDP(int(port)), g.listenUDP(0)
	defer listener.Close()
	patience := 300 * time.Millisecond
	if expected {
		patience = 10 * time.Second
	}
	Must(g.T, errors.Join(listener.SetDeadline(time.Now().Add(patience)), client.SetDeadline(time.Now().Add(patience))))
	data := make([]byte, size)
	_, err := client.WriteToUDPAddrPort(data, netip.AddrPortFrom(to, port))
	Must(g.T, err)
	got, from, err := listener.ReadFromUDPAddrPort(data)
	if err != nil || !expected { // A denied one has leaked if it gets this far.
		return err == nil
	}
	if to != server.IP { // No connection admits an answer to a broadcast.
		return got == size
	}
	_, err = listener.WriteToUDPAddrPort(data[:got], from)
	Must(g.T, err)
	got, err = client.Read(data)
	return err == nil && got == size
}
