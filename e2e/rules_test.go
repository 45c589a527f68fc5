package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/ovsfw/ovsfw/e2e/lab"
	"github.com/ovsfw/ovsfw/firewall/policy"
)

func sshFrom(group string) string {
	return fmt.Sprintf("{direction: ingress, protocol: tcp, ports: 22, remote_group: %s},", group)
}

func TestRemoteGroupsFollowTheirMembers(t *testing.T) {
	w := newWorld(t)
	source := uint16(40000)
	expect := func(allowed map[string]bool) {
		t.Helper()
		for _, address := range []string{"192.0.2.1", "192.0.2.2", "192.0.2.3"} {
			source++
			if p := sourced(packet(w.out, w.a, policy.TCP, source, 22), address); allowed[address[8:]] {
				w.passes(w.out, w.a, p)
			} else {
				w.drops(w.out, w.a, p)
			}
		}
	}
	groups := "{name: x, members: [192.0.2.1]}, {name: y, members: [192.0.2.2]}"
	w.apply(spec{a: sshFrom("x") + sshFrom("y"), groups: groups})
	expect(map[string]bool{"1": true, "2": true})
	equal(t, "flows changed by another order", w.apply(spec{a: sshFrom("y") + sshFrom("x"), groups: groups}).Flows.Added, 0)
	w.apply(spec{a: sshFrom("y"), groups: groups})
	expect(map[string]bool{"2": true})

	p := spec{a: sshFrom("b"), b: anyOut}.policy(t)
	p.SecurityGroups[1].Members = []policy.Address{{Prefix: policy.HostPrefix(ip("192.0.2.3"))}}
	w.apply(p)
	w.passes(w.b, w.a, tcp(w.b, w.a, 22))
	p.Ports, p.OpensUnknownPorts = p.Ports[:1], true
	contains(t, fmt.Sprint(w.apply(p).Warnings), "b is no longer filtered")
	w.drops(w.b, w.a, tcp(w.b, w.a, 22))
	expect(map[string]bool{"3": true})

	edited := w.Flows()
	w.Run("ovs-ofctl del-flows br-int")
	w.apply(p)
	w.sameFlows(edited)
}

func TestPortsAndICMPTypesAreExact(t *testing.T) {
	w := newWorld(t)
	w.apply(spec{groupA: "stateful: false", a: in("sctp", "1000-1999") + in(`"6"`, "0-2") +
		"{direction: ingress, protocol: icmp, icmp_type: 0}, {direction: ingress, protocol: icmp, icmp_type: 3, icmp_code: 0}"})
	icmp := func(messageType, code uint8) lab.Packet {
		return packet(w.out, w.a, policy.ICMP, 1, 0).With(func(p *lab.Packet) { p.ICMPType, p.ICMPCode = messageType, code })
	}
	sctp := func(port uint16) lab.Packet { return packet(w.out, w.a, policy.SCTP, 7, port) }
	for _, p := range []lab.Packet{sctp(1000), sctp(1999), tcp(w.out, w.a, 0), tcp(w.out, w.a, 2), icmp(0, 0), icmp(3, 0)} {
		w.passes(w.out, w.a, p)
	}
	fragmented := tcp(w.out, w.a, 22).With(func(p *lab.Packet) { p.Padding = 2000 })
	for _, p := range []lab.Packet{sctp(999), sctp(2000), tcp(w.out, w.a, 3), udp(w.out, w.a, 1), icmp(8, 0), icmp(3, 1), fragmented} {
		w.drops(w.out, w.a, p)
	}
	w.passes(w.out, w.a, tcp(w.out, w.a, 2).With(func(p *lab.Packet) { p.SourcePort, p.Padding = 40001, 2000 }))
}

func TestWidePairMakesNobodyElseAMember(t *testing.T) {
	w := newWorld(t)
	for _, pairs := range []string{"0.0.0.0/0", "0.0.0.0/1, 128.0.0.0/1"} {
		w.apply(spec{a: sshFrom("b"), b: anyOut, portB: "allowed_address_pairs: [" + pairs + "]"})
		w.drops(w.out, w.a, tcp(w.out, w.a, 22))
		w.open(w.b, w.a, sourced(packet(w.b, w.a, policy.TCP, uint16(len(pairs)), 22), "198.51.100.7"))
	}
}

func TestManyGroupsAndManyRemotes(t *testing.T) {
	w := newWorld(t)
	build := func(groups, remotes int) string {
		var rules, more, names strings.Builder
		for i := range remotes {
			fmt.Fprintf(&more, "{name: r%d, members: [10.7.%d.%d]},", i, i/200, i%200)
			rules.WriteString(sshFrom(fmt.Sprint("r", i)))
		}
		for i := range groups {
			fmt.Fprintf(&more, "{name: g%d, rules: [%s {direction: egress, protocol: udp, ports: %d}]},", i, in("udp", 1000+i), 2000+i)
			fmt.Fprintf(&names, ", g%d", i)
		}
		return strings.NewReplacer("security_groups: [a]", "security_groups: [a"+names.String()+"]", "security_groups: [b]", "security_groups: [a"+strings.TrimSuffix(names.String(), ", g99")+"]").
			Replace(spec{a: rules.String(), groups: more.String()}.String())
	}
	w.apply(build(100, 200))
	for _, n := range []uint16{0, 57, 99} {
		w.open(w.out, w.a, udp(w.out, w.a, 1000+n))
		w.open(w.a, w.out, udp(w.a, w.out, 2000+n))
		w.open(w.out, w.a, sourced(tcp(w.out, w.a, 22), fmt.Sprint("10.7.0.", 2*n+1)))
	}
	w.drops(w.out, w.a, tcp(w.out, w.a, 22))
	token := w.out.Send(flooded(udp(w.out, w.a, 1050))) // Together the two are past one pass's budget.
	equal(t, "a broadcast reaches both", w.a.Await(token) && w.b.Await(token), true)
	w.fails(2, "table lookups a packet", w.command("apply -f %s", w.file(build(100, 400))))
}
