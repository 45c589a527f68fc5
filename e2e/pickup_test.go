package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/ovsfw/ovsfw/e2e/lab"
	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/firewall/report"
)

// midStream returns the opener's next segment of a TCP connection whose start nobody here has seen.
func midStream(from, to *lab.VM, sourcePort, port uint16) lab.Packet {
	return packet(from, to, policy.TCP, sourcePort, port).Reply().Reply()
}

// goesOn has both sides speak twice, starting with this packet.
func (h *host) goesOn(from, to *lab.VM, p lab.Packet) {
	h.t.Helper()
	for range 2 {
		h.passes(from, to, p)
		h.passes(to, from, p.Reply())
		p = p.Reply().Reply()
	}
}

// isCut has both sides try, starting with this packet.
func (h *host) isCut(from, to *lab.VM, p lab.Packet) {
	h.t.Helper()
	h.drops(from, to, p)
	h.drops(to, from, p.Reply())
}

// endWindows does what five minutes would.
func (h *host) endWindows() {
	h.t.Helper()
	contains(h.t, h.Run("ovs-ofctl dump-flows %s table=197", h.Bridge), "hard_timeout=300")
	h.Run("ovs-ofctl del-flows %s table=197", h.Bridge)
	h.Settle()
}

func TestConntrackPicksUpWhatIsAllowedWhoeverSpeaksFirst(t *testing.T) {
	w := newWorld(t)
	rules := spec{a: anyOut + in("tcp", 22), b: anyOut}
	contains(t, fmt.Sprint(jsonOf[report.Plan](w.host, "plan -f %s", w.file(rules)).Warnings), "connections of a, b", "cannot know")
	w.apply(rules)
	equal(t, "warnings once they are filtered", len(jsonOf[report.Plan](w.host, "plan -f %s", w.file(rules)).Warnings), 0)

	push, ssh := midStream(w.a, w.out, 40000, 8883), midStream(w.out, w.a, 40001, 22)
	w.goesOn(w.out, w.a, push.Reply())
	w.goesOn(w.a, w.out, ssh.Reply())
	w.goesOn(w.a, w.out, midStream(w.a, w.out, 40002, 443))
	w.goesOn(w.a, w.out, midStream(w.out, w.a, 20000, 22).Reply())
	w.goesOn(w.a, w.b, midStream(w.b, w.a, 40003, 22).Reply())
	w.goesOn(w.out, w.a, lab.Between(w.a.V6(), w.out.V6(), policy.TCP, 40004, 8883).Reply().Reply().Reply())

	w.isCut(w.a, w.out, midStream(w.out, w.a, 40005, 23).Reply())
	w.isCut(w.out, w.a, midStream(w.out, w.a, 40006, 23))
	w.isCut(w.a, w.out, midStream(w.out, w.a, 900, 2049).Reply())
	w.isCut(w.out, w.a, midStream(w.out, w.a, 40007, 8080))

	w.apply(spec{a: in("tcp", 80)})
	w.isCut(w.out, w.a, push.Reply())
	w.isCut(w.a, w.out, ssh.Reply())
}

func TestConntrackPicksUpAForgottenConnectionWhenItsOpenerSpeaks(t *testing.T) {
	w := newWorld(t)
	w.apply(spec{a: anyOut, b: in("tcp", 50051)})
	w.endWindows()
	w.goesOn(w.a, w.out, midStream(w.a, w.out, 37738, 50051))
	w.goesOn(w.a, w.out, midStream(w.a, w.out, 900, 2049))
	w.goesOn(w.out, w.b, midStream(w.out, w.b, 37738, 50051))
	w.goesOn(w.a, w.b, midStream(w.a, w.b, 37739, 50051))
	w.drops(w.out, w.a, midStream(w.out, w.a, 37740, 50051))
	w.drops(w.b, w.out, midStream(w.b, w.out, 37741, 50051))
}

func TestConntrackPickUpGivesWayToARuleThatDeniesEitherWay(t *testing.T) {
	w := newWorld(t)
	w.apply(spec{
		a: anyOut + "{direction: ingress, action: drop, remote_ip_prefix: 10.0.0.100}",
		b: anyIn + "{direction: egress, action: reject, protocol: tcp, ports: 50000}",
	})
	for _, port := range []uint16{20002, 443, 40000} {
		w.isCut(w.a, w.out, midStream(w.out, w.a, port, 50000).Reply())
		w.isCut(w.out, w.b, midStream(w.b, w.out, port, 50000).Reply())
	}
	w.goesOn(w.a, w.b, midStream(w.a, w.b, 50001, 20002))
	w.open(w.a, w.out, packet(w.a, w.out, policy.TCP, 50002, 20002)) // What conntrack has seen open is no guess.
}

func TestConntrackPickUpIsNoWayToScan(t *testing.T) {
	w := newWorld(t)
	w.apply(spec{a: anyOut})
	probe := func(port uint16, flags uint8) lab.Packet {
		return midStream(w.out, w.a, 443, port).With(func(p *lab.Packet) { p.Flags = flags })
	}
	for _, port := range []uint16{22, 3306} {
		w.drops(w.out, w.a, probe(port, lab.ACK))
	}
	for _, flags := range []uint8{lab.SYN, lab.SYN | lab.ACK, lab.FIN, 0} {
		w.drops(w.out, w.a, probe(50051, flags))
	}
	// Any port answers this one with a reset, which must not open the way for a probe that tells them apart.
	w.passes(w.out, w.a, probe(50051, lab.ACK))
	w.a.Send(probe(50051, lab.ACK).Reply().With(func(p *lab.Packet) { p.Flags = lab.RST }))
	lab.Drain()
	w.drops(w.out, w.a, probe(50051, lab.FIN))

	w.endWindows()
	w.apply(spec{a: anyOut + in("tcp", 80)})
	w.drops(w.out, w.a, probe(50051, lab.ACK))
	w.drops(w.a, w.out, midStream(w.out, w.a, 40000, 23).Reply())
	w.goesOn(w.a, w.out, midStream(w.a, w.out, 40000, 443))
	equal(t, "healthy", w.status().Healthy, true)
}

func TestConntrackWantsBothRulesWherePortsCannotTell(t *testing.T) {
	w := newWorld(t)
	w.apply(spec{a: anyOut + in("tcp", 5060)})
	sip := midStream(w.out, w.a, 5060, 5060)
	w.goesOn(w.a, w.out, sip.Reply())
	w.apply(spec{a: anyOut})
	w.isCut(w.a, w.out, sip.Reply().Reply().Reply())
	contains(t, w.fwctl("sweep"), "0 cleared, 1 kept")
}

func TestConntrackLetsAVMComeBack(t *testing.T) {
	w := newWorld(t)
	rules := spec{a: anyOut + in("tcp", 22)}
	w.apply(rules)
	ssh, grpc := w.open(w.out, w.a, tcp(w.out, w.a, 22)), w.open(w.a, w.out, tcp(w.a, w.out, 50051))
	dns := w.open(w.a, w.out, udp(w.a, w.out, 53))
	w.a.Unplug()
	w.apply(rules)
	w.a.Plug("tag=5")
	w.apply(rules)
	later := func(p *lab.Packet) { p.Seq, p.Ack = p.Seq+900_000_000, p.Ack+700_000_000 }
	w.goesOn(w.out, w.a, ssh.With(later))
	w.goesOn(w.out, w.a, grpc.With(later).Reply())
	w.passes(w.out, w.a, dns.Reply())
}

func TestConntrackTurnsFixedPortsRound(t *testing.T) {
	w := newWorld(t)
	w.apply(spec{a: anyOut + anyIn})
	var opened []lab.Packet
	for _, first := range []lab.Packet{
		packet(w.out, w.a, policy.TCP, 5060, 5060), packet(w.out, w.a, policy.TCP, 179, 179),
		packet(w.out, w.a, policy.UDP, 500, 500), packet(w.out, w.a, policy.UDP, 51820, 51820),
		packet(w.out, w.a, policy.UDP, 4500, 4500|0x8000), packet(w.out, w.a, policy.UDP, 5061, 5060),
	} {
		opened = append(opened, w.open(w.out, w.a, first))
	}
	anew := func(port uint16) lab.Packet {
		return packet(w.a, w.out, policy.TCP, port, port).With(func(p *lab.Packet) { p.Seq = 900_000_000 })
	}
	w.a.Send(anew(5060)) // While the old connection is allowed, this must not replace it.
	w.goesOn(w.out, w.a, opened[0])

	w.apply(spec{a: anyOut})
	w.isCut(w.out, w.a, opened[0].Reply().Reply())
	w.open(w.a, w.out, anew(5060))
	w.open(w.a, w.out, anew(179)) // No packet has marked this one.
	for _, inward := range opened[2:4] {
		w.drops(w.out, w.a, inward)
		w.open(w.a, w.out, inward.Reply())
	}
	for _, inward := range opened[4:] {
		w.isCut(w.a, w.out, inward.Reply())
	}
}

func through(p lab.Packet, nic *lab.VM) lab.Packet { return fromMAC(p, nic.MAC) }

func TestConntrackFollowsAConnectionAcrossTwoPorts(t *testing.T) {
	w := newWorld(t)
	apart := spec{a: anyOut + in("tcp", "[22, 80]"), b: anyOut + in("tcp", "[22, 443]")}
	w.apply(apart)
	before := w.open(w.a, w.out, udp(w.a, w.out, 53))

	sharing := apart
	sharing.portA, sharing.portB = "allowed_address_pairs: [10.0.0.2]", "allowed_address_pairs: [10.0.0.1]"
	w.apply(sharing)
	w.passes(w.out, w.a, before.Reply())
	syn := tcp(w.out, w.b, 22)
	w.passes(w.out, w.b, syn)
	w.passes(w.a, w.out, through(syn.Reply(), w.a))
	ssh := syn.Reply().Reply()
	w.passes(w.out, w.b, ssh)
	w.passes(w.a, w.out, through(ssh.Reply(), w.a))
	w.drops(w.out, w.b, tcp(w.out, w.b, 80))
	w.drops(w.out, w.a, tcp(w.out, w.a, 443))

	revoked := sharing
	revoked.a, revoked.b = anyOut, anyOut
	w.apply(revoked)
	w.drops(w.a, w.out, through(ssh.Reply(), w.a))
	w.drops(w.out, w.b, ssh)
	contains(t, w.fwctl("sweep"), "0 cleared, 1 kept")
	equal(t, "marks cleared", w.apply(sharing).MarksCleared, 1)

	since := w.open(w.a, w.out, udp(w.a, w.out, 123))
	w.apply(apart)
	w.passes(w.out, w.a, before.Reply())
	w.passes(w.out, w.a, since.Reply())
	w.passes(w.b, w.out, ssh.Reply())
}

// As direct server return: a passes the client's packets on to b, which answers the client.
func TestConntrackServesDirectServerReturn(t *testing.T) {
	w := newWorld(t)
	w.apply(spec{
		a: anyOut + in("tcp", 80), portA: "allowed_address_pairs: [10.0.0.250, 0.0.0.0/0]",
		b: in("tcp", 80), portB: "allowed_address_pairs: [10.0.0.250]",
	})
	request := addressed(tcp(w.out, w.a, 80), "10.0.0.250")
	for range 3 {
		w.passes(w.out, w.a, request)
		w.passes(w.a, w.b, toMAC(through(request, w.a), w.b.MAC))
		w.passes(w.b, w.out, through(request.Reply(), w.b))
		request = request.Reply().Reply()
	}
}

func TestConntrackKeepsRoutersAndTenantsApart(t *testing.T) {
	w := newWorld(t)
	w.apply(spec{a: anyOut, portA: "allowed_address_pairs: [0.0.0.0/0]", b: anyOut})
	primer := udp(w.b, w.out, 53)
	w.passes(w.a, w.out, through(primer, w.a))
	w.drops(w.out, w.b, primer.Reply())

	w.Run("ovs-vsctl set Port b tag=6")
	twins := spec{a: anyOut, portA: "allowed_address_pairs: [10.0.0.250]", b: anyOut, portB: "allowed_address_pairs: [10.0.0.250]"}
	w.apply(twins)
	if w.zone("a") == w.zone("b") {
		t.Errorf("two VLANs share %s", w.zone("a"))
	}
}

func TestConntrackServesAUnicastAddressAtAMulticastMAC(t *testing.T) {
	w := newWorld(t)
	member := w.Plug("elsewhere", 101, "tag=5")
	cluster := policy.MAC{0x03, 0xbf, 0x0a, 0x13, 0x00, 0xfa}
	for i, flood := range []string{"filter", "pass"} {
		w.apply(spec{top: "flood: " + flood, a: in("tcp", 80), portA: fmt.Sprintf("allowed_address_pairs: [{ip_address: 10.0.0.250, mac_address: %q}]", cluster)})
		syn := toMAC(addressed(packet(w.out, w.a, policy.TCP, 40000+uint16(i), 80), "10.0.0.250"), cluster)
		token := w.passes(w.out, w.a, syn)
		w.passes(w.a, w.out, through(syn.Reply(), w.a))
		w.passes(w.out, w.a, syn.Reply().Reply())
		w.drops(w.out, w.a, syn.With(func(p *lab.Packet) { p.DestinationPort = 81 }))
		if flood == "filter" && !member.Await(token) {
			t.Error("a member behind an unfiltered port got no copy")
		}
	}
}

// The second bridge stands for another host: its port has another zone, which knows nothing.
func TestConntrackMovesToAnotherHost(t *testing.T) {
	w := newWorld(t)
	stays := anyOut + in("tcp", "[22, 2049]") + "{direction: ingress, protocol: gre},"
	w.apply(spec{a: stays + in("udp", 69) + in("tcp", 40000)})
	var outward []lab.Packet
	for _, first := range []lab.Packet{
		tcp(w.a, w.out, 50051), packet(w.a, w.out, policy.TCP, 900, 2049), lab.Between(w.a.V6(), w.out.V6(), policy.TCP, 20, 40000),
		udp(w.a, w.out, 53), udp6(w.a, w.out, 53), ipip(w.a, w.out), lab.Between(w.a.V6(), w.out.V6(), 50, 0, 0),
		packet(w.a, w.out, policy.ICMP, 7, 0), packet(w.a, w.out, policy.ICMPv6, 7, 0),
	} {
		outward = append(outward, w.open(w.a, w.out, first))
	}
	gre := w.open(w.out, w.a, packet(w.out, w.a, 47, 0, 0))
	// The new host denies these two. The ports of the second would have the VM for its opener.
	tftp, reversed := w.open(w.out, w.a, udp(w.out, w.a, 69)), w.open(w.out, w.a, packet(w.out, w.a, policy.TCP, 20, 40000))
	w.a.Unplug()
	w.apply(spec{a: stays})
	exported := w.fwctl("connections --export a")

	there := newDestination(w)
	a, out := there.a, there.out
	there.apply(spec{a: stays})
	a.Send(tftp.Reply()) // The VM runs before its connections come, and gets these two wrong.
	a.Send(reversed.Reply())
	lab.Until(t, "both have entries", func() bool { return len(w.Conntrack(there.zone("a"))) == 2 })

	for words, damaged := range map[string]string{
		"cut short":       exported[:strings.LastIndex(exported, "{")],
		"wrong checksum":  strings.Replace(exported, "50051", "50052", 1),
		"not a file that": spec{}.String(),
	} {
		there.fails(2, words, there.command("connections --import %s", w.WriteFile("damaged", damaged)))
	}
	equal(t, "entries after refusals", len(w.Conntrack(there.zone("a"))), 2)

	got := jsonOf[report.Imported](there.host, "connections --import %s", w.WriteFile("a.connections", exported))
	equal(t, "result", got, report.Imported{Port: "a", Allowed: 10, Denied: 2})
	there.endWindows()
	for _, p := range outward {
		there.passes(out, a, p.Reply())
		if p.Protocol == policy.TCP {
			there.goesOn(a, out, p.Reply().Reply())
		}
	}
	there.passes(a, out, gre.Reply())
	there.isCut(a, out, tftp.Reply())
	there.isCut(a, out, reversed.Reply())
	equal(t, "healthy", there.status().Healthy, true)

	there.apply(spec{})
	there.drops(out, a, outward[0].Reply())
	there.fails(2, "has no port", there.command("connections --export nobody"))
	there.apply(noPorts)
	there.fails(2, "has no port", there.command("connections --import %s/a.connections", w.Dir))
}
