package e2e

import (
	"fmt"
	"net/netip"
	"strings"
	"syscall"
	"testing"

	"github.com/ovsfw/ovsfw/e2e/lab"
	"github.com/ovsfw/ovsfw/firewall/policy"
)

func TestConntrackLetsAPeerAnswerOnlyItsOwnSCTPAssociation(t *testing.T) {
	w := newWorld(t)
	w.apply(spec{a: anyOut, b: in("sctp", 9)})
	sctp := func(from, to *lab.VM, sourcePort, port uint16) lab.Packet {
		return packet(from, to, policy.SCTP, sourcePort, port)
	}
	first, second := sctp(w.a, w.out, 5000, 9), lab.Between(w.a.V6(), w.out.V6(), policy.SCTP, 5001, 9)
	for _, p := range []lab.Packet{first, second, sctp(w.a, w.out, 5002, 10)} {
		w.passes(w.a, w.out, p)
		w.passes(w.out, w.a, p.Reply())
	}
	w.drops(w.out, w.a, sctp(w.out, w.a, 9, 22))
	w.drops(w.out, w.a, sctp(w.out, w.a, 11, 5000))
	w.drops(w.out, w.a, lab.Between(w.out.V6(), w.a.V6(), policy.SCTP, 9, 22))

	w.passes(w.out, w.b, sctp(w.out, w.b, 7, 9))
	w.drops(w.out, w.b, sctp(w.out, w.b, 7, 10))
	w.drops(w.b, w.out, sctp(w.b, w.out, 9, 22))
	w.passes(w.b, w.out, sctp(w.out, w.b, 7, 9).Reply())
	equal(t, "problems", fmt.Sprint(w.status().Problems), "[]")

	w.apply(spec{})
	w.drops(w.out, w.a, first.Reply())
}

// A datagram arrives at a real stack only if every fragment does.
func TestConntrackJudgesRealFragmentsAsTheirPacket(t *testing.T) {
	h := newHost(t)
	a, b, out := h.PlugGuest("a", 1, "tag=5"), h.PlugGuest("b", 2, "tag=5"), h.PlugGuest("out", 100, "tag=5")
	const dropped = "{direction: ingress, action: drop, protocol: udp, ports: 54},"
	for _, stateful := range []bool{true, false} {
		h.apply(spec{a: in("udp", "0-100") + dropped + anyOut, groupA: fmt.Sprint("stateful: ", stateful), b: anyOut})
		for _, mtu := range []int{1400, 576} {
			for _, guest := range []*lab.Guest{a, b, out} {
				guest.Run("ip link set eth0 mtu %d", mtu)
			}
			for _, sender := range []*lab.Guest{out, b} {
				for port, passes := range map[uint16]bool{53: true, 54: false, 101: false} {
					equal(t, fmt.Sprintf("3 kB from %s to port %d and back, with MTU %d and stateful %v", sender.Name, port, mtu, stateful),
						sender.Echoes(a, a.IP, port, 3000, passes), passes)
				}
			}
			equal(t, "a broadcast", out.Echoes(a, ip("10.0.255.255"), 53, 3000, true), true)
			equal(t, "a broadcast that a rule drops", out.Echoes(a, ip("10.0.255.255"), 54, 3000, false), false)
		}
	}
}

// Such a port looks for a connection in two zones, and all fragments of a packet must go the same way.
func TestConntrackJoinsDHCPFragmentsAtAPortThatHasChangedItsZone(t *testing.T) {
	w := newWorld(t)
	w.apply(spec{portB: "serves: [dhcp]"})
	const shared = "allowed_address_pairs: [10.0.0.50]"
	w.apply(spec{portA: shared, portB: shared + ", serves: [dhcp]"})
	large := func(p *lab.Packet) { p.Padding = 3000 }
	w.passes(w.b, w.out, udp(w.b, w.out, 68).With(large))
	w.passes(w.out, w.a, udp(w.out, w.a, 68).With(large))
	w.drops(w.a, w.out, udp(w.a, w.out, 68).With(large))
}

func TestDHCPIsKnownByItsDestinationPort(t *testing.T) {
	w := newWorld(t)
	w.apply(spec{a: anyOut, b: anyOut, portB: "serves: [dhcp]"})
	answers := func(from, to *lab.VM) []lab.Packet { return []lab.Packet{udp(from, to, 68), udp6(from, to, 546)} }
	for _, p := range answers(w.a, w.out) {
		w.drops(w.a, w.out, p)
		w.drops(w.a, w.out, p.With(func(p *lab.Packet) { p.Padding = 2000 }))
	}
	for _, server := range []*lab.VM{w.b, w.out} {
		for _, p := range answers(server, w.a) {
			w.passes(server, w.a, p)
			w.passes(server, w.a, p.With(func(p *lab.Packet) { p.Padding = 2000 }))
		}
	}
}

func TestARouterSolicitationNeedsNoAddress(t *testing.T) {
	w := newWorld(t)
	w.apply(spec{})
	unaddressed := lab.Address{MAC: w.a.MAC, IPv6: netip.IPv6Unspecified()}
	routers := lab.Address{MAC: policy.MAC{0x33, 0x33, 0, 0, 0, 2}, IPv6: ip("ff02::2")}
	w.passes(w.a, w.out, lab.Discovery(unaddressed, routers, 133, netip.Addr{}))
	w.drops(w.a, w.out, lab.Discovery(unaddressed, routers, 128, netip.Addr{}))
}

func TestKeepalivedInIPv6ElectsOneMaster(t *testing.T) {
	h := newHost(t)
	routers := []*lab.Guest{h.PlugGuest("a", 1, "tag=5"), h.PlugGuest("b", 2, "tag=5")}
	const shared = "fd00::250"
	keys := fmt.Sprintf("security_groups: [vrrp], allowed_address_pairs: [%q]", shared)
	h.apply("version: 1\nsecurity_groups: [{name: vrrp, rules: [" + anyOut + "{direction: ingress, ethertype: IPv6, protocol: vrrp, remote_group: vrrp}]}]\n" +
		"ports:\n" + portLine("a", 1, keys) + portLine("b", 2, keys))
	start := func(router *lab.Guest, priority int) *lab.Process {
		router.Sysctl("ipv6/conf/eth0/accept_dad", "0")
		router.Sysctl("ipv6/conf/eth0/disable_ipv6", "0")
		config := h.WriteFile(router.Name+".conf", fmt.Sprintf(
			"global_defs {\nvrrp_version 3\n}\nvrrp_instance v {\ninterface eth0\nvirtual_router_id 7\npriority %d\nadvert_int 0.1\nvirtual_ipaddress {\n%s/64\n}\n}\n",
			priority, shared))
		return router.Start("keepalived", "--dont-fork", "--log-console", "--no-syslog", "--vrrp", "--use-file", config, "--pid", config+".pid", "--vrrp_pid", config+".vrrp")
	}
	holds := func(router *lab.Guest) bool { return strings.Contains(router.Run("ip address show eth0"), shared) }

	// The lesser one is master first, so it must hear the other to give way.
	defer start(routers[0], 100).Stop(syscall.SIGTERM)
	lab.Until(t, "a is master", func() bool { return holds(routers[0]) })
	defer start(routers[1], 200).Stop(syscall.SIGTERM)
	lab.Until(t, "b alone is master", func() bool { return holds(routers[1]) && !holds(routers[0]) })
}

func TestConntrackJoinsFragmentsBetweenTwoPortsThatHaveChangedTheirZone(t *testing.T) {
	w := newWorld(t)
	const pair = "allowed_address_pairs: [10.0.0.250]"
	rules := spec{a: anyOut, b: in("udp", 53) + in("tcp", 53)}
	w.apply(rules)
	rules.portA, rules.portB = pair, pair
	w.apply(rules)
	large := func(p *lab.Packet) { p.Padding = 3000 }
	for _, request := range []lab.Packet{udp(w.a, w.b, 53), tcp(w.a, w.b, 53)} {
		w.passes(w.a, w.b, request.With(large))
		w.passes(w.b, w.a, request.Reply().With(large))
	}
	w.drops(w.a, w.b, udp(w.a, w.b, 54).With(large))
}
