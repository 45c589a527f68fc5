package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/ovsfw/ovsfw/e2e/lab"
	"github.com/ovsfw/ovsfw/firewall/policy"
)

// mark sets bits in the mark of a connection's entry, as another firewall's flows would.
func (h *host) mark(from *lab.VM, p lab.Packet, zone string, bits int) {
	h.t.Helper()
	for _, ip := range []string{"ip", "ipv6"} {
		h.AddFlows("cookie=0x7e57,priority=60000,%s,in_port=%s,actions=ct(commit,%s,exec(set_field:%d/%[4]d->ct_mark))", ip, from.Name, zone, bits)
	}
	h.Settle()
	from.Send(p)
	lab.Drain()
	h.Run("ovs-ofctl del-flows %s cookie=0x7e57/-1", h.Bridge)
	h.Settle()
}

func TestConntrackRevocationCutsBothDirections(t *testing.T) {
	w := newWorld(t)
	kept := anyOut + in("udp", 53)
	w.apply(spec{a: kept + in("tcp", 22) + in("udp", 69), b: anyOut})
	outside, local := w.open(w.out, w.a, tcp(w.out, w.a, 22)), w.open(w.b, w.a, tcp(w.b, w.a, 22))
	onlyReplies, other := w.open(w.out, w.a, udp6(w.out, w.a, 69)), w.open(w.out, w.a, udp(w.out, w.a, 53))
	w.passes(w.out, w.a, onlyReplies.Reply().Unreachable())

	w.apply(spec{a: kept, b: anyOut})
	for range 2 { // A revoked connection stays dead through later edits and sweeps.
		w.drops(w.a, w.out, onlyReplies.Unreachable())
		w.drops(w.a, w.out, onlyReplies.Reply())
		w.drops(w.out, w.a, onlyReplies.Reply().Unreachable())
		w.drops(w.a, w.out, outside.Reply())
		w.drops(w.out, w.a, outside)
		w.drops(w.a, w.b, local.Reply())
		w.drops(w.b, w.a, local)
		w.passes(w.a, w.out, other.Reply())
		w.passes(w.out, w.a, other.Reply().Unreachable())
		w.passes(w.a, w.out, other.Unreachable())
		w.apply(spec{a: kept + in("tcp", 80), b: anyOut})
		contains(t, w.fwctl("sweep"), "3 marked entries: 0 cleared, 3 kept")
	}
}

func TestConntrackMarksHealWithoutASweep(t *testing.T) {
	w := newWorld(t)
	allowed := spec{a: in("tcp", 22) + in("udp", 53)}
	w.apply(allowed)
	ssh, dns := w.open(w.out, w.a, tcp(w.out, w.a, 22)), w.open(w.out, w.a, udp(w.out, w.a, 53))
	w.apply(spec{})
	w.drops(w.out, w.a, ssh)
	w.drops(w.a, w.out, dns.Reply())
	equal(t, "marked entries", len(w.Conntrack("mark=1")), 2)
	equal(t, "marks that the sweep after a commit clears", w.apply(allowed).MarksCleared, 2)

	w.mark(w.out, ssh, w.zone("a"), 0x11)
	w.mark(w.out, dns, w.zone("a"), 0x11)
	equal(t, "marked entries", len(w.Conntrack("mark=17")), 2)
	w.passes(w.out, w.a, ssh)
	w.passes(w.a, w.out, dns.Reply())
	equal(t, "entries with only the other bit left", len(w.Conntrack("mark=16")), 2)
	w.passes(w.a, w.out, ssh.Reply())
}

func TestConntrackLeavesNoMarkUnderAFlood(t *testing.T) {
	w := newWorld(t)
	w.apply(spec{a: in("udp", 53)})
	dns := w.open(w.out, w.a, udp(w.out, w.a, 53))
	requests, replies := w.out.Stream(w.a, dns), w.a.Stream(w.out, dns.Reply())
	for range 3 {
		w.apply(spec{})
		lab.Until(t, "the entry is marked", func() bool { return len(w.Conntrack("mark=1")) == 1 })
		w.apply(spec{a: in("udp", 53)})
		equal(t, "marked entries", len(w.Conntrack("mark=1")), 0)
	}
	requests.Stop()
	replies.Stop()
}

func TestConntrackPortlessProtocolsTurnRound(t *testing.T) {
	w := newWorld(t)
	var both, outOnly string
	protocols := []uint8{lab.IPIP, 47, 50, 112}
	for _, protocol := range protocols {
		outOnly += fmt.Sprintf("{direction: egress, protocol: %d},", protocol)
		both += fmt.Sprintf("{direction: ingress, protocol: %d},", protocol)
	}
	w.apply(spec{a: both + outOnly})
	for _, protocol := range protocols {
		w.open(w.out, w.a, packet(w.out, w.a, protocol, 0, 0))
	}
	w.apply(spec{a: outOnly})
	for _, protocol := range protocols {
		inward := packet(w.out, w.a, protocol, 0, 0)
		w.drops(w.out, w.a, inward)
		w.open(w.a, w.out, inward.Reply())
	}
	equal(t, "marked entries", len(w.Conntrack("mark=1")), 0)
	w.apply(spec{})
	w.drops(w.a, w.out, ipip(w.a, w.out))
	w.drops(w.out, w.a, ipip(w.out, w.a))
}

func TestConntrackZoneIsEmptiedForItsNextPort(t *testing.T) {
	w := newWorld(t)
	// With one zone to give, the successor must get the same one.
	apply := func(name string) {
		text := "version: 1\nsecurity_groups: [{name: g, rules: [" + anyOut + "]}]\nports:\n" + portLine("a", 1, "security_groups: [g]")
		w.fwctl("apply --zones 40000-40001 -f %s", w.file(strings.Replace(text, "name: a", "name: "+name, 1)))
	}
	apply("first")
	dns := w.open(w.a, w.out, udp(w.a, w.out, 53))
	w.Run("rm -r %s", w.StateDir())
	apply("first")
	w.passes(w.out, w.a, dns.Reply())

	w.fwctl("apply --zones 40000-40001 -f %s", w.file(noPorts))
	equal(t, "entries in a released zone", len(w.Conntrack("zone=40001")), 0)
	w.mark(w.a, dns, "zone=40001", 0x10) // As a packet that was on its way would leave it.
	apply("second")
	equal(t, "zone", w.zone("second"), "zone=40001")
	w.drops(w.out, w.a, dns.Reply())
}

func TestConntrackZonesOfTwoBridgesAreApart(t *testing.T) {
	w := newWorld(t)
	other := &host{w.AddBridge("br-two"), t}
	other.Plug("twin", 1, "tag=5")
	w.apply(spec{})
	other.apply(strings.Replace(spec{}.String(), "interface: a", "interface: twin", 1))
	if w.zone("a") == other.zone("a") {
		t.Errorf("both bridges use %s", w.zone("a"))
	}
}

func TestConntrackBetweenPortsOfOneHost(t *testing.T) {
	w := newWorld(t)
	w.AddFlows("priority=0,actions=resubmit(,60)\npriority=9,ip,ct_state=-trk,actions=ct(commit,zone=7,table=0)")
	w.apply(spec{a: "{direction: egress, protocol: tcp, ports: 22-23}", b: in("tcp", "[22, 24]")})
	w.drops(w.a, w.b, tcp(w.a, w.b, 23))
	w.drops(w.a, w.b, tcp(w.a, w.b, 24))
	ssh := w.open(w.a, w.b, tcp(w.a, w.b, 22))
	w.passes(w.b, w.a, ssh.Reply().With(func(p *lab.Packet) { p.Flags |= lab.RST }))

	// What counts as established in the foreign zone does not in ours.
	w.drops(w.b, w.out, udp(w.b, w.out, 53))
	w.drops(w.out, w.b, udp(w.b, w.out, 53).Reply())
	equal(t, "entries in the foreign zone", len(w.Conntrack("udp,", "zone=7")), 1)
}

func TestConntrackLimitHoldsOnlyItsOwnPort(t *testing.T) {
	w := newWorld(t)
	w.apply(spec{a: anyOut, b: anyOut, top: "conntrack_limit: 5"})
	first := w.open(w.a, w.out, udp(w.a, w.out, 1))
	for port := range uint16(20) {
		w.a.Send(udp(w.a, w.out, 100+port))
		lab.Drain()
	}
	equal(t, "connections", w.port("a").Connections, 5)
	contains(t, w.fwctl("status"), `port "a" is at its limit of 5`)
	w.drops(w.out, w.a, udp(w.a, w.out, 119).Reply())
	w.passes(w.out, w.a, first.Reply())
	w.open(w.b, w.out, udp(w.b, w.out, 1))

	w.apply(spec{a: anyOut, b: anyOut})
	w.open(w.a, w.out, udp(w.a, w.out, 200))
}

func TestConntrackIsBypassedByStatelessPorts(t *testing.T) {
	w := newWorld(t)
	w.apply(spec{a: in("tcp", 80), groupA: "stateful: false", b: in("tcp", 80)})
	synAck := func(to *lab.VM) lab.Packet {
		return tcp(w.out, to, 80).With(func(p *lab.Packet) { p.Flags = lab.SYN | lab.ACK })
	}
	w.passes(w.out, w.a, synAck(w.a))
	w.passes(w.out, w.a, tcp(w.out, w.a, 80))
	w.drops(w.a, w.out, tcp(w.out, w.a, 80).Reply())
	w.drops(w.out, w.a, tcp(w.out, w.a, 81))
	equal(t, "entries", len(w.Conntrack(w.a.IP.String()+",")), 0)
	w.drops(w.out, w.b, synAck(w.b).With(func(p *lab.Packet) { p.Flags |= lab.RST }))
	w.awaitDrop("b", "invalid")
}

func TestConntrackCannotBePrimedFromOutside(t *testing.T) {
	w := newWorld(t)
	w.apply(spec{a: anyOut + in("udp", 53), portA: "allowed_address_pairs: [10.0.0.250]"})
	for own, peer := range map[string]string{"10.0.0.1": "10.0.0.100", "10.0.0.250": "10.0.0.100", "fe80::f816:3eff:fe00:1": "fe80::99"} {
		attack := addressed(sourced(packet(w.out, w.a, policy.UDP, 53, 161), peer), own)
		w.drops(w.out, w.a, toMAC(fromMAC(attack.Reply(), w.out.MAC), w.a.MAC))
		w.drops(w.out, w.a, attack)
	}
	w.passes(w.out, w.a, sourced(udp(w.out, w.a, 53), "10.0.0.250")) // Another holder of the pair's address.
}
