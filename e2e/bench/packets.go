package main

import (
	"fmt"
	"io"
	"net"
	"net/netip"
	"strings"
	"time"

	"github.com/ovsfw/ovsfw/e2e/lab"
	"github.com/ovsfw/ovsfw/fixtures/policytest"
)

const trafficTime = 2 * time.Second

// A pair is two real guests on a switch that enforces k8s.
type pair struct {
	*lab.Switch
	client, server                   *lab.Guest
	throughput, connections, entries sample
}

// newPair puts a remote client on another bridge, which stands for another host.
func newPair(t *lab.Program, remote bool, enforce func(*lab.Switch, *policytest.Workload)) *pair {
	s, w := lab.NewSwitch(t), policytest.NewWorkload("k8s")
	p := &pair{Switch: s, server: s.PlugGuestAt("p0", addressOf(w.Members[0]), "tag=1")}
	if remote {
		far := s.AddBridge("br-far")
		far.AddFlows("actions=NORMAL")
		s.Run("ovs-vsctl add-port br-int out -- set Interface out type=patch options:peer=in -- add-port br-far in -- set Interface in type=patch options:peer=out")
		p.client = far.PlugGuestAt("far", addressOf(w.Members[500]), "tag=1")
		plug(s, w.Members[1])
	} else {
		p.client = s.PlugGuestAt("p1", addressOf(w.Members[1]), "tag=1")
	}
	plug(s, w.Members[2:]...)
	enforce(s, w)
	p.server.Listen(p.address(), func(conn net.Conn) { _, _ = io.Copy(io.Discard, conn) })
	return p
}

func (p *pair) address() string { return netip.AddrPortFrom(p.server.IP, 6443).String() }

func (p *pair) dial() *net.TCPConn {
	conn, err := p.client.Dial(p.address(), 20*time.Second)
	lab.Must(p.T, err)
	return conn.(*net.TCPConn)
}

func (p *pair) measure() {
	p.Run("ovs-appctl dpctl/flush-conntrack")
	p.Settle()
	conn, block, bytes := p.dial(), make([]byte, 1<<16), 0
	took := timed(func() {
		for start := time.Now(); time.Since(start) < trafficTime; bytes += len(block) {
			_, err := conn.Write(block)
			lab.Must(p.T, err)
		}
		lab.Must(p.T, conn.CloseWrite())
		_, _ = conn.Read(block) // The server closes when it has it all.
	})
	lab.Must(p.T, conn.Close())
	p.throughput = append(p.throughput, float64(bytes)*8/1e6/took.Seconds())

	count := 0
	for start := time.Now(); time.Since(start) < trafficTime; count++ {
		conn := p.dial()
		lab.Must(p.T, conn.SetLinger(0))
		lab.Must(p.T, conn.Close())
	}
	p.connections = append(p.connections, float64(count)/trafficTime.Seconds())
	p.entries = append(p.entries, float64(strings.Count(p.Run("ovs-appctl dpctl/dump-flows"), "actions:")))
}

func packets(t *lab.Program) {
	header("Client", "TCP to a VM of k8s", "ovsfw", "Neutron", "Ratio")
	for _, client := range []string{"On another host", "On the same host"} {
		t.Scope(func() {
			remote := client == "On another host"
			stock := newPair(t, remote, func(s *lab.Switch, w *policytest.Workload) { s.StockDriver().Restart(w.Policy()) })
			ours := newPair(t, remote, func(s *lab.Switch, w *policytest.Workload) {
				s.Run("%s apply -f %s", *fwctl, writePolicy(s, w.Policy()))
			})
			for range 11 {
				stock.measure()
				ours.measure()
			}
			compare := func(name string, ours, theirs sample) {
				row(client, name, ours, theirs, fmt.Sprintf("%.2f", ours.median()/theirs.median()))
			}
			compare("Throughput, Mbit/s", ours.throughput, stock.throughput)
			compare("New connections a second", ours.connections, stock.connections)
			compare("Datapath flows", ours.entries, stock.entries)
		})
	}
}
