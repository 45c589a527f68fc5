//go:build kernel

package e2e

import (
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/ovsfw/ovsfw/e2e/lab"
	"github.com/ovsfw/ovsfw/firewall/policy"
)

// TestComparisonOfEditsUnderATunnel prints the table of docs/performance.md. It runs only when it is asked for, on the
// kernel datapath, because Neutron's driver deletes its marks only there. OVSFW_NEUTRON may name a checkout of Neutron.
func TestComparisonOfEditsUnderATunnel(t *testing.T) {
	stock := newWorld(t)
	stock.Env = append(stock.Env, "PYTHONPATH="+os.Getenv("OVSFW_NEUTRON"))
	driver, started := stock.StockDriver(), false
	t.Log("Neutron:", stock.editUnderATunnel(func(p *policy.Policy) {
		p.Ports = append(p.Ports, policy.Port{Name: "out", MAC: stock.out.MAC, Unfiltered: true})
		if started {
			driver.Update(p, lab.Heard{ChangedRules: []string{"a"}, ChangedMembers: []string{"nodes"}})
		} else {
			driver.Restart(p)
		}
		started = true
	}))

	h := &host{lab.NewSwitch(t), t}
	ours := &world{h, h.Plug("a", 1, "tag=5"), h.Plug("b", 2, "tag=5"), h.Plug("out", 100, "tag=5")}
	got := ours.editUnderATunnel(func(p *policy.Policy) { ours.apply(p) })
	t.Log("ovsfw:", got)
	equal(t, "ovsfw", got, tunnelFate{sent: got.sent, marked: got.marked})
}

type tunnelFate struct {
	sent, lost int
	// dead counts the edits after which the tunnel stayed down.
	dead int
	// The rest is about tunnels whose rule went and came back, at the VM's own address and at an address pair.
	marked, stillDead, pairStillDead int
}

func (f tunnelFate) String() string {
	return fmt.Sprintf("%d of %d packets lost; dead after %d edits. Of %d tunnels whose rule came back, %d stayed dead at the own address, %d at a pair",
		f.lost, f.sent, f.dead, f.marked, f.stillDead, f.pairStillDead)
}

// editUnderATunnel changes an unrelated rule and the members of the tunnel's remote group, while it runs both ways.
func (w *world) editUnderATunnel(enforce func(*policy.Policy)) (fate tunnelFate) {
	edit := func(n int, tunnel string) {
		enforce(spec{
			a: anyOut + tunnel + in("tcp", 1000+n), portA: "allowed_address_pairs: [10.0.0.33]",
			groups: fmt.Sprintf("{name: nodes, members: [%s, 10.0.1.%d]}", w.out.IP, n),
		}.policy(w.t))
	}
	const fromNodes = "{direction: ingress, protocol: ipip, remote_group: nodes},"
	edit(0, fromNodes)
	own := w.open(w.out, w.a, ipip(w.out, w.a))
	pair := w.open(w.out, w.a, own.With(func(p *lab.Packet) { p.Destination = ip("10.0.0.33") }))
	isDead := func(tunnel lab.Packet) bool {
		w.a.Await(w.out.Send(tunnel)) // The first packet may only open the connection again.
		return !w.a.Await(w.out.Send(tunnel)) || !w.out.Await(w.a.Send(tunnel.Reply()))
	}
	for n := 1; n <= scale("OVSFW_EDITS", 10); n++ {
		streams := []*lab.Stream{w.out.Stream(w.a, own), w.a.Stream(w.out, own.Reply())}
		edit(n, fromNodes)
		time.Sleep(time.Second) // The driver deletes marks in the background.
		for _, stream := range streams {
			sent, arrived := stream.Stop()
			fate.sent += sent
			fate.lost += sent - arrived
		}
		if isDead(own) {
			fate.dead++
			w.fwctl("sweep")
		}
	}
	for n := range 3 {
		edit(n, "")
		streams := []*lab.Stream{w.out.Stream(w.a, own), w.out.Stream(w.a, pair)}
		time.Sleep(time.Second)
		edit(n, fromNodes)
		time.Sleep(5 * time.Second)
		fate.marked++
		if isDead(own) {
			fate.stillDead++
		}
		if isDead(pair) {
			fate.pairStillDead++
		}
		for _, stream := range streams {
			stream.Halt()
		}
		w.fwctl("sweep")
	}
	return fate
}
