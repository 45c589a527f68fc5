package e2e

import (
	"slices"
	"strings"
	"testing"

	"github.com/ovsfw/ovsfw/e2e/lab"
	"github.com/ovsfw/ovsfw/firewall/policy"
)

// A way back has the flows of Neutron's agent, ovsfw in charge, and the stock driver about to start.
type wayBack struct {
	*world
	uplink *lab.VM
	policy *policy.Policy
	stock  *lab.StockDriver
}

func newWayBack(t *testing.T, s spec) *wayBack {
	w := &wayBack{world: newWorld(t), policy: s.policy(t)}
	w.uplink, w.stock = w.Plug("uplink", 35, ""), w.StockDriver()
	w.policy.Ports = append(w.policy.Ports, policy.Port{Name: "out", MAC: w.out.MAC, Unfiltered: true})
	w.AddFlows("table=0,priority=0,actions=resubmit(,60)\ntable=60,priority=3,actions=NORMAL")
	w.apply(s)
	return w
}

func TestTakeoverIsUndoneWithoutLossOrLeak(t *testing.T) {
	w := newWayBack(t, spec{a: in("udp", 53) + in("tcp", 22), b: anyOut})
	dns, ssh := w.open(w.uplink, w.a, tagged(udp(w.uplink, w.a, 53), 5)), w.open(w.out, w.a, tcp(w.out, w.a, 22))
	local := w.open(w.b, w.a, udp(w.b, w.a, 53))
	allowed := []*lab.Stream{
		w.uplink.Stream(w.a, dns), w.a.Stream(w.uplink, tagged(dns.Reply())), w.b.Stream(w.a, local), w.a.Stream(w.b, local.Reply()),
	}
	denied := []*lab.Stream{w.out.Stream(w.a, udp(w.out, w.a, 54)), w.b.Stream(w.a, udp(w.b, w.a, 54)), w.a.Stream(w.out, udp(w.a, w.out, 54))}

	w.fwctl("step-aside")
	w.stock.StartWith(w.policy, "out")
	w.stock.Update(w.policy, lab.Heard{NewPorts: []string{"b"}})
	w.passes(w.out, w.a, ssh)
	w.passes(w.a, w.out, ssh.Reply())
	w.stock.Update(w.policy, lab.Heard{NewPorts: []string{"a"}})
	w.fails(1, "fwctl remove", w.command("step-aside"))
	w.fwctl("remove")

	w.passes(w.a, w.out, ssh.Reply()) // The server speaks first, and may open nothing itself.
	w.passes(w.b, w.a, flooded(udp(w.b, w.a, 53)))
	for _, stream := range allowed {
		sent, arrived := stream.Stop()
		equal(t, "allowed packets that arrived", arrived, sent)
	}
	for _, stream := range denied {
		_, arrived := stream.Stop()
		equal(t, "denied packets that arrived", arrived, 0)
	}
	flows := strings.Join(w.Flows(), "")
	equal(t, "our flows remain", strings.Contains(flows, "cookie=0x6f76736677"), false)
	contains(t, flows, "table=71", "NXM_NX_REG6[0..15]")
}

// The datapath caches a packet's way to conntrack and its way on from there apart, and forgets them one by one.
func TestPacketsInsideConntrackSurviveAMoveOfThePipeline(t *testing.T) {
	s := spec{a: in("udp", "50-60"), b: anyOut}
	w := newWayBack(t, s)
	var streams []*lab.Stream
	for port := range uint16(8) {
		streams = append(streams, w.b.Flood(w.a, w.open(w.b, w.a, udp(w.b, w.a, 50+port))))
	}
	for range scale("OVSFW_MOVES", 5) {
		w.fwctl("step-aside")
		w.apply(s)
		w.fwctl("remove")
		w.apply(s)
	}
	for _, stream := range streams {
		sent, arrived := stream.Stop()
		equal(t, "allowed packets that arrived", arrived, sent)
	}
}

func TestAnswersInsideConntrackSurviveATakeover(t *testing.T) {
	w, s := newWorld(t), spec{a: in("udp", 53), b: anyOut}
	p := s.policy(t)
	p.Ports = append(p.Ports, policy.Port{Name: "out", MAC: w.out.MAC, Unfiltered: true})
	w.StockDriver().Restart(p)
	served, asked := w.open(w.out, w.a, udp(w.out, w.a, 53)), w.open(w.b, w.out, udp(w.b, w.out, 53))
	w.apply(s)

	// These flows do for good what the datapath's cache does for a moment.
	w.AddFlows("table=0,priority=900,udp,in_port=%d,actions=load:%[1]d->reg5,load:5->reg6,ct(table=72,zone=5)", w.Number("a"))
	w.AddFlows("table=0,priority=900,udp,in_port=%d,actions=load:%d->reg5,load:5->reg6,ct(table=82,zone=5)", w.Number("out"), w.Number("b"))
	w.Settle()
	w.passes(w.a, w.out, served.Reply())
	w.passes(w.out, w.b, asked.Reply())
	w.drops(w.a, w.out, udp(w.a, w.out, 54))
	w.drops(w.out, w.b, udp(w.out, w.b, 54))
}

func TestAStepAsideCanBeTakenBack(t *testing.T) {
	s := spec{a: in("udp", 53)}
	w := newWayBack(t, s)
	flows := w.Flows()
	w.fwctl("step-aside")
	w.apply(s)
	w.sameFlows(flows)
}

func TestTheStockDriversFirstFlowsStopNoTrafficWithoutAStepAside(t *testing.T) {
	w := newWayBack(t, spec{a: anyOut})
	w.stock.StartWith(w.policy, "out")
	w.passes(w.a, w.uplink, udp(w.a, w.uplink, 53))
	w.passes(w.out, w.uplink, udp(w.out, w.uplink, 53))
	w.drops(w.out, w.a, udp(w.out, w.a, 53))
}

// The foreign flow is hidden under the stock driver's, and takes only what an unfiltered port sends.
func TestAFailedTakeoverLeavesTheStockDriversOwnFlows(t *testing.T) {
	w := newWorld(t)
	uplink, s := w.Plug("uplink", 35, ""), spec{a: "{direction: ingress, protocol: udp, ports: 50-60, remote_group: b}", b: anyOut}
	p := s.policy(t)
	p.Ports = append(p.Ports, policy.Port{Name: "out", MAC: w.out.MAC, Unfiltered: true})
	w.StockDriver().Restart(p)
	w.AddFlows("cookie=9,table=60,priority=5,in_port=%d,actions=drop", w.Number("out"))
	dns := w.open(w.b, w.a, udp(w.b, w.a, 53))
	flows := func() string { // That flag acts only when a flow is written.
		return strings.Join(slices.Sorted(strings.Lines(strings.ReplaceAll(strings.Join(w.Flows(), ""), "reset_counts ", ""))), "")
	}
	before := flows()
	contains(t, before, "conjunction(")

	w.fails(1, "packets from out no longer reached br-int, uplink", w.command("apply -f %s", w.file(s)))
	equal(t, "flows", flows(), before)
	w.passes(w.a, w.b, dns.Reply())
	w.passes(w.out, uplink, udp(w.out, uplink, 53))
	w.drops(w.out, w.a, udp(w.out, w.a, 53))

	w.Run("ovs-ofctl del-flows br-int cookie=9/-1")
	contains(t, w.fwctl("doctor -f %s", w.file(s)), "Neutron's driver and ovsfw agree")
	w.apply(s)
	w.passes(w.a, w.b, dns.Reply())
}
