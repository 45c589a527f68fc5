package e2e

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"testing"

	"github.com/ovsfw/ovsfw/e2e/lab"
	"github.com/ovsfw/ovsfw/firewall/policy"
)

const rejectTheRest = "{direction: ingress, action: reject, priority: -1},"

func sentFrom(p lab.Packet, source string) lab.Packet {
	p.Source = netip.MustParseAddr(source)
	return p
}

func towards(p lab.Packet, destination string) lab.Packet {
	p.Destination = netip.MustParseAddr(destination)
	return p
}

func TestTheHighestPriorityDecides(t *testing.T) {
	w := newWorld(t)
	w.apply(spec{
		portA: "allowed_address_pairs: [10.0.0.250]",
		a: anyOut + rejectTheRest + `{direction: egress, action: drop, remote_ip_prefix: [10.0.0.0/8, 172.16.0.0/12]},
			{direction: egress, protocol: [tcp, udp], ports: domain, remote_ip_prefix: 10.0.0.100, priority: 10},
			{direction: ingress, protocol: tcp, ports: [ssh, https], local_ip_prefix: 10.0.0.250}`,
	})
	w.open(w.a, w.out, udp(w.a, w.out, 53))
	w.open(w.a, w.out, tcp(w.a, w.out, 53))
	w.drops(w.a, w.out, tcp(w.a, w.out, 54))
	w.drops(w.a, w.out, towards(tcp(w.a, w.out, 53), "172.20.0.1"))
	w.passes(w.a, w.out, towards(tcp(w.a, w.out, 54), "192.0.2.1"))
	w.open(w.out, w.a, towards(tcp(w.out, w.a, 443), "10.0.0.250"))
	w.drops(w.out, w.a, tcp(w.out, w.a, 443))
}

func TestRejectingTheRestCutsNoTunnelThatMayOpenTheOtherWay(t *testing.T) {
	w := newWorld(t)
	w.apply(spec{a: anyOut + ipipIn + rejectTheRest})
	inward := w.open(w.out, w.a, ipip(w.out, w.a))
	w.apply(spec{a: anyOut + rejectTheRest})
	w.drops(w.out, w.a, inward)
	w.passes(w.a, w.out, inward.Reply())
	w.passes(w.out, w.a, inward)

	// A denial that nothing outranks still cuts both ways.
	w.apply(spec{b: anyOut + ipipIn})
	inward = w.open(w.out, w.b, ipip(w.out, w.b))
	w.apply(spec{b: anyOut + "{direction: ingress, action: drop, protocol: ipip}, {direction: egress, protocol: gre, priority: 5}"})
	w.drops(w.b, w.out, inward.Reply())
	w.drops(w.out, w.b, inward)
}

func TestRejectingTheRestCutsNoConnectionThatIsPickedUp(t *testing.T) {
	w := newWorld(t)
	w.apply(spec{a: anyOut + rejectTheRest, b: anyOut + "{direction: ingress, action: drop}"})
	midStream := func(vm *lab.VM, own, peers uint16) lab.Packet {
		return packet(vm, w.out, policy.TCP, own, peers).Reply().Reply()
	}
	w.passes(w.a, w.out, midStream(w.a, 40000, 443))
	w.passes(w.out, w.a, midStream(w.a, 40001, 443).Reply())
	w.passes(w.a, w.out, midStream(w.a, 40002, 40003))
	w.drops(w.a, w.out, midStream(w.a, 22, 40004))
	w.drops(w.b, w.out, midStream(w.b, 40000, 443))
}

// prioritised returns a policy that lets the tunnel through, and denies UDP, at priorities that are new each time.
func prioritised(r *rand.Rand, n int, tunnel *lab.Tunnel) string {
	lowest := r.IntN(7) - 5
	denial := lowest + 1 + r.IntN(2)
	return fmt.Sprintf(`version: 1
security_groups:
  - name: open
    rules: [{direction: ingress, priority: %[1]d}, {direction: egress, priority: %[1]d}, {direction: ingress, protocol: gre, priority: %[5]d}]
  - name: strict
    rules:
      - {direction: ingress, action: %[6]s, priority: %[2]d}
      - {direction: egress, action: drop, priority: %[2]d}
      - {direction: ingress, protocol: ipip, remote_ip_prefix: %[7]s, priority: %[3]d}
      - {direction: egress, protocol: ipip, priority: %[4]d}
ports: [{name: node, interface: node, mac_address: %[8]q, fixed_ips: [%[9]s], security_groups: [open, strict]}]
`, lowest, denial, denial+1+r.IntN(3), denial+1+r.IntN(3), 100+n, []string{"drop", "reject"}[r.IntN(2)], tunnel.Peer.IP, tunnel.Node.MAC, tunnel.Node.IP)
}

func TestThousandEditsOfPrioritiesLoseNothing(t *testing.T) {
	h := newHost(t)
	tunnel := lab.NewTunnel(h.Switch)
	r := rand.New(rand.NewPCG(27, 0))
	path := h.file(prioritised(r, 0, tunnel))
	daemon := h.daemon("-f %s", path)
	h.converge(path)
	traffic := tunnel.Start()
	for n := range 1000 {
		h.edit(daemon, func() { h.file(prioritised(r, 1+n, tunnel)) })
	}
	tally := traffic.Stop()
	t.Logf("%+v", tally)
	if tally.Sent < 1000 || tally.Denied < 100 || tally.LostIn+tally.LostOut+tally.Leaked != 0 {
		t.Errorf("%+v", tally)
	}
}

func TestAnyAddressMayBeUsedAndNoOtherMAC(t *testing.T) {
	w := newWorld(t)
	w.apply(spec{
		portA: "anti_spoofing: mac", a: "{direction: egress, protocol: udp}," + in("udp", 53),
		b: "{direction: ingress, protocol: udp, remote_group: a}",
	})
	w.open(w.a, w.out, sentFrom(udp(w.a, w.out, 7), "172.17.0.2"))
	w.open(w.out, w.a, towards(udp(w.out, w.a, 53), "172.17.0.2"))
	w.drops(w.a, w.out, sentFrom(tcp(w.a, w.out, 7), "172.17.0.2"))
	w.drops(w.a, w.out, udp(w.a, w.out, 7).With(func(p *lab.Packet) { p.From = w.b.MAC }))
	w.passes(w.a, w.b, udp(w.a, w.b, 7))
	w.drops(w.a, w.b, sentFrom(udp(w.a, w.b, 7), "172.17.0.2"))

	// With the ends swapped, an allowed packet must not make an entry whose "replies" reach another service.
	attack := towards(packet(w.out, w.a, policy.UDP, 53, 161), "172.17.0.3")
	swapped := attack.Reply()
	swapped.From, swapped.To = attack.From, attack.To
	w.passes(w.out, w.a, swapped)
	w.drops(w.out, w.a, attack)

	// A router on one port has each packet twice.
	request := towards(udp(w.out, w.a, 53), "192.0.2.7")
	forwarded := request.With(func(p *lab.Packet) { p.From, p.To = p.To, p.From })
	w.passes(w.out, w.a, request)
	w.passes(w.a, w.out, forwarded)
	w.passes(w.out, w.a, forwarded.Reply())
	w.passes(w.a, w.out, request.Reply())
}
