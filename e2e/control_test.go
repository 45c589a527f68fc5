package e2e

// What a port may and may not do, whatever its rules say.

import (
	"net/netip"
	"testing"

	"github.com/ovsfw/ovsfw/e2e/lab"
	"github.com/ovsfw/ovsfw/firewall/policy"
)

var (
	ip         = netip.MustParseAddr
	virtualMAC = policy.MAC{0, 0, 0x5e, 0, 1, 0x33}
)

const virtualPair = `allowed_address_pairs: [{ip_address: 10.0.0.250, mac_address: "00:00:5e:00:01:33"}]`

func sourced(p lab.Packet, address string) lab.Packet {
	p.Source = ip(address)
	return p
}

func addressed(p lab.Packet, address string) lab.Packet {
	p.Destination = ip(address)
	return p
}

func fromMAC(p lab.Packet, mac policy.MAC) lab.Packet {
	p.From = mac
	return p
}

func toMAC(p lab.Packet, mac policy.MAC) lab.Packet {
	p.To = mac
	return p
}

func frameOf(from, to *lab.VM, ethertype uint16) lab.Packet {
	return ipip(from, to).With(func(p *lab.Packet) { p.Ethertype = ethertype })
}

func arp(from, to *lab.VM) lab.Packet  { return flooded(frameOf(from, to, 0x0806)) }
func rarp(from, to *lab.VM) lab.Packet { return flooded(sourced(frameOf(from, to, 0x8035), "0.0.0.0")) }

func discovery(from, to *lab.VM, messageType uint8) lab.Packet {
	return lab.Discovery(from.Address, to.Address, messageType, from.IPv6)
}

func dhcp6(from, to *lab.VM, sourcePort, port uint16) lab.Packet {
	return lab.Between(from.V6(), to.V6(), policy.UDP, sourcePort, port)
}

func TestSpoofingIsDroppedUnderAllowAll(t *testing.T) {
	w := newWorld(t)
	w.apply(spec{a: anyOut + anyIn, portA: virtualPair})
	a, out := w.a, w.out
	for _, forged := range []lab.Packet{
		sourced(udp(a, out, 1), "10.0.0.2"), sourced(udp6(a, out, 1), "fd00::2"), sourced(udp(a, out, 1), "0.0.0.0"),
		fromMAC(udp(a, out, 1), w.b.MAC), fromMAC(udp(a, out, 1), virtualMAC), sourced(udp(a, out, 1), "10.0.0.250"),
		sourced(arp(a, out), "10.0.0.2"), fromMAC(arp(a, out), w.b.MAC),
		lab.Discovery(a.Address, out.Address, 136, w.b.IPv6), discovery(a, out, 134), sourced(discovery(a, out, 135), "fd00::2"),
		packet(a, out, policy.UDP, 67, 68), dhcp6(a, out, 547, 546),
		sourced(packet(a, out, policy.UDP, 68, 67), "10.0.0.2"), sourced(dhcp6(a, out, 546, 547), "fd00::2"),
		fromMAC(sourced(packet(a, out, policy.UDP, 68, 67), "0.0.0.0"), w.b.MAC),
	} {
		w.drops(a, out, forged)
	}
	w.passes(a, out, arp(a, out))
	w.passes(a, out, discovery(a, out, 136))
	w.passes(a, out, fromMAC(sourced(arp(a, out), "10.0.0.250"), virtualMAC))
	w.open(a, out, fromMAC(sourced(udp(a, out, 1), "10.0.0.250"), virtualMAC))
}

func TestAddressSetUpNeedsNoRule(t *testing.T) {
	w := newWorld(t)
	p := spec{b: anyOut + anyIn}.policy(t)
	w.apply(p)
	a, out := w.a, w.out
	request := packet(a, out, policy.UDP, 68, 67)
	for _, sent := range []lab.Packet{
		flooded(addressed(sourced(request, "0.0.0.0"), "255.255.255.255")), request, flooded(addressed(request, "255.255.255.255")),
		sourced(dhcp6(a, out, 546, 547), "fe80::f816:3eff:fe00:1"), sourced(arp(a, out), "0.0.0.0"), rarp(a, out),
		discovery(a, out, 133), discovery(a, out, 135), discovery(a, out, 143),
		sourced(discovery(a, out, 135), "::"), sourced(discovery(a, out, 131), "::"), sourced(discovery(a, out, 143), "::"),
	} {
		w.passes(a, out, sent)
	}
	for _, received := range []lab.Packet{
		request.Reply(), dhcp6(out, a, 547, 546), arp(out, a),
		discovery(out, a, 130), discovery(out, a, 134), discovery(out, a, 135), discovery(out, a, 136),
	} {
		w.passes(out, a, toMAC(received, a.MAC))
		w.passes(out, a, flooded(received))
	}
	w.drops(a, out, sourced(discovery(a, out, 128), "::"))
	w.drops(w.b, out, sourced(udp6(w.b, out, 53), "::"))

	p.Ports[0].FixedIPs = p.Ports[0].FixedIPs[1:]
	w.apply(p)
	w.passes(a, out, rarp(a, out))
	w.drops(a, out, fromMAC(rarp(a, out), w.b.MAC))
}

func TestPermittedEthertypesPassBothWays(t *testing.T) {
	w := newWorld(t)
	w.apply(spec{a: anyOut + anyIn, top: "permitted_ethertypes: [0x4008]"})
	w.passes(w.a, w.out, frameOf(w.a, w.out, 0x4008))
	w.passes(w.out, w.a, frameOf(w.out, w.a, 0x4008))
	w.passes(w.b, w.a, flooded(frameOf(w.b, w.a, 0x4008)))
	w.drops(w.a, w.out, frameOf(w.a, w.out, 0x4009))
	w.drops(w.out, w.a, frameOf(w.out, w.a, 0x4009))
	w.drops(w.out, w.a, flooded(frameOf(w.out, w.a, 0x4009)))
}

// Each row here is a row of the table in docs/openstack.md.
func TestDifferencesFromNeutron(t *testing.T) {
	h := newHost(t)
	a, b, up := h.Plug("a", 1, "tag=5"), h.Plug("b", 2, "tag=5"), h.Plug("uplink", 100, "")
	out := h.Plug("out", 101, "tag=5")
	type sent struct {
		from, to *lab.VM
		lab.Packet
	}
	inward := func(p lab.Packet) sent { return sent{up, a, tagged(p, 5)} }
	outward := func(p lab.Packet) sent { return sent{a, up, p} }
	all, tunnel := spec{a: anyOut + anyIn}, ipip(up, a)
	stock, release := h.StockDriver(), h.NeutronRelease()
	for _, row := range []struct {
		name string
		// Under before, if it has rules, opener and its reply are sent first.
		before, rules spec
		opener        lab.Packet
		onlyIPv6      bool
		packet        sent
		ovsfwPasses   bool
		// sameSince, unless 0, is the release from which Neutron does as ovsfw does.
		sameSince int
	}{
		{name: "ARP with another's sender MAC", packet: outward(arp(a, up).With(func(p *lab.Packet) { p.ARPSender = b.MAC }))},
		{name: "ARP probe", packet: outward(sourced(arp(a, up), "0.0.0.0")), ovsfwPasses: true},
		{name: "RARP from an IPv6-only port", onlyIPv6: true, packet: outward(rarp(a, up)), ovsfwPasses: true},
		{name: "duplicate address detection", packet: outward(sourced(discovery(a, up, 135), "::")), ovsfwPasses: true},
		{name: "MLD report", packet: outward(discovery(a, up, 143)), ovsfwPasses: true},
		{name: "IGMP report", packet: outward(packet(a, up, 2, 0, 0)), ovsfwPasses: true},
		{name: "stateless group", rules: spec{a: in("udp", 53), groupA: "stateful: false"}, before: spec{a: in("udp", 53), groupA: "stateful: false"},
			opener: udp(up, a, 53), packet: outward(udp(up, a, 53).Reply())},
		{name: "broadcast frame", packet: inward(flooded(udp(up, a, 22)))},
		{name: "permitted ethertype, inward", rules: spec{top: "permitted_ethertypes: [0x4008]"}, packet: inward(frameOf(up, a, 0x4008)), ovsfwPasses: true,
			sameSince: 22},
		{name: "reply after revocation", before: spec{a: in("udp", 53)}, opener: udp(up, a, 53), packet: outward(udp(up, a, 53).Reply())},
		{name: "tunnel turns round", before: spec{a: ipipIn + anyOut}, rules: spec{a: anyOut}, opener: tunnel, packet: outward(tunnel.Reply()), ovsfwPasses: true},
		{name: "unknown connection, from its server", rules: spec{a: anyOut}, packet: outward(midStream(up, a, 40000, 23).Reply())},
		{name: "inward from the port's own address", rules: all, packet: inward(sourced(udp(up, a, 53), "10.0.0.1"))},
		{name: "from an access port that Neutron does not know", packet: sent{out, a, udp(out, a, 22)}},
	} {
		prepare := func(s spec) *policy.Policy {
			p := s.policy(t)
			if row.onlyIPv6 {
				p.Ports[0].FixedIPs = p.Ports[0].FixedIPs[1:]
			}
			return p
		}
		arrives := func(install, update func(*policy.Policy), expected bool) bool {
			h.Run("ovs-appctl dpctl/flush-conntrack")
			if row.before.a == "" {
				install(prepare(row.rules))
			} else {
				install(prepare(row.before))
				h.passes(up, a, tagged(row.opener, 5))
				a.Send(row.opener.Reply())
				lab.Drain()
				update(prepare(row.rules))
				up.Send(tagged(row.opener, 5).With(func(p *lab.Packet) { p.To = map[bool]policy.MAC{true: a.MAC}[p.Protocol == lab.IPIP] }))
			}
			a.Send(arp(a, up)) // The switch learns where a is.
			lab.Drain()
			token := row.packet.from.Send(row.packet.Packet)
			if lab.Drain(); expected {
				row.packet.to.Await(token)
			}
			return row.packet.to.Copies(token) > 0
		}
		apply := func(p *policy.Policy) { h.apply(p) }
		equal(t, row.name+" under ovsfw", arrives(apply, apply, row.ovsfwPasses), row.ovsfwPasses)
		h.fwctl("remove")
		stockPasses := !row.ovsfwPasses
		if row.sameSince != 0 && release >= row.sameSince {
			stockPasses = row.ovsfwPasses
		}
		equal(t, row.name+" under Neutron", arrives(func(p *policy.Policy) { stock.Restart(p) },
			func(p *policy.Policy) { stock.Update(p, lab.Heard{ChangedRules: []string{"a"}}) }, stockPasses), stockPasses)
		h.Run("ovs-ofctl del-flows br-int")
	}
}
