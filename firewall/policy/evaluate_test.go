package policy

import (
	"strings"
	"testing"
)

func packet(protocol uint8, source, destination string, sourcePort, port uint16) Packet {
	return Packet{
		Protocol: protocol, Source: ip(source), Destination: ip(destination),
		SourcePort: sourcePort, DestinationPort: port,
	}
}

func icmp(source, destination string, icmpType, code uint8) Packet {
	p := Packet{Protocol: ICMP, Source: ip(source), Destination: ip(destination), ICMPType: icmpType, ICMPCode: code}
	if p.Source.Is6() {
		p.Protocol = ICMPv6
	}
	return p
}

// judge asks the policy's first port.
func judge(p *Policy, direction Direction, packet Packet) Verdict {
	return NewIndex(p).Judge(&p.Ports[0], direction, packet)
}

func TestARuleAllowsExactlyWhatItNames(t *testing.T) {
	tcp := func(source string, sourcePort, port uint16) Packet {
		return packet(TCP, source, "10.0.0.1", sourcePort, port)
	}
	for _, test := range []struct {
		rule             Rule
		description      string
		allowed, dropped Packet
		mismatch         string
	}{
		{
			ingress(IPv4, TCP, PortRange{22, 22}, PortRange{80, 90}), "ingress IPv4 tcp 22,80-90",
			tcp("1.1.1.1", 5, 90), tcp("1.1.1.1", 5, 91), "wrong port",
		},
		{
			Rule{Family: IPv4, Protocol: Exactly(TCP), SourcePorts: []PortRange{{5, 6}}}, "ingress IPv4 tcp source port 5-6",
			tcp("1.1.1.1", 5, 1), tcp("1.1.1.1", 4, 5), "wrong port",
		},
		{
			ingress(IPv4, TCP), "ingress IPv4 tcp",
			tcp("1.1.1.1", 5, 1), packet(UDP, "fd00::2", "fd00::1", 5, 1), "wrong protocol and IP version",
		},
		{
			Rule{Family: IPv6, Protocol: Exactly(ICMP), ICMPType: Exactly(128), ICMPCode: Exactly(0)},
			"ingress IPv6 ipv6-icmp type 128 code 0",
			icmp("fd00::2", "fd00::1", 128, 0), icmp("fd00::2", "fd00::1", 128, 1), "wrong ICMP type or code",
		},
		{
			Rule{Family: Both, RemotePrefix: prefix("1.1.1.9/24")}, "ingress IPv4+IPv6 any from 1.1.1.0/24",
			tcp("1.1.1.255", 5, 1), tcp("1.1.2.0", 5, 1), "wrong remote address",
		},
		{
			Rule{Family: IPv4, RemoteGroup: "db-id"}, "ingress IPv4 any from group db",
			tcp("10.0.1.7", 5, 1), tcp("192.0.2.7", 5, 1), "wrong remote address",
		},
		{
			Rule{Family: IPv4, RemoteAddressGroup: "office"}, "ingress IPv4 any from address group office",
			tcp("192.0.2.7", 5, 1), tcp("10.0.1.7", 5, 1), "wrong remote address",
		},
	} {
		test.rule.Direction = Ingress
		p := withRules(Rule{Direction: Egress, Family: Both}, test.rule)
		if got := judge(p, Ingress, test.allowed); !got.Allow || got.Reason != "group web allows "+test.description {
			t.Errorf("%s: %s gets %+v", test.description, test.allowed, got)
		}
		if got := judge(p, Ingress, test.dropped); got.Allow || !got.NoRule {
			t.Errorf("%s: %s gets %+v", test.description, test.dropped, got)
		}
		nearest := NewIndex(p).Nearest(&p.Ports[0], Ingress, test.dropped)
		if nearest.Rule != &p.SecurityGroups[0].Rules[1] || nearest.Reason != test.mismatch {
			t.Errorf("%s: the nearest to %s is %+v", test.description, test.dropped, nearest)
		}
	}
}

func TestTheRemoteOfAnEgressRuleIsTheDestination(t *testing.T) {
	p := withRules(Rule{Direction: Egress, Family: IPv4, RemoteAddressGroup: "office"})
	for destination, want := range map[string]bool{"192.0.2.1": true, "192.0.3.1": false} {
		if got := judge(p, Egress, packet(TCP, "10.0.0.1", destination, 1, 2)); got.Allow != want {
			t.Errorf("to %s: %+v", destination, got)
		}
	}
}

func TestClosedOutranksUnfilteredWhichOutranksRules(t *testing.T) {
	p, spoofed := withRules(), packet(TCP, "9.9.9.9", "1.1.1.1", 1, 2)
	p.Ports[0].Unfiltered = true
	if got := judge(p, Egress, spoofed); !got.Allow {
		t.Errorf("unfiltered: %+v", got)
	}
	p.Ports[0].Closed = "it is down"
	if got := judge(p, Egress, spoofed); got.Allow || !strings.Contains(got.Reason, "it is down") {
		t.Errorf("closed: %+v", got)
	}
}

func TestSomeTrafficNeedsNoRule(t *testing.T) {
	for direction, packets := range map[Direction][]Packet{
		Egress: {
			packet(UDP, "0.0.0.0", "255.255.255.255", 68, 67), packet(UDP, "fd00::1", "ff02::1:2", 546, 547),
			icmp("::", "ff02::1:ff00:1", 135, 0), icmp("fd00::1", "ff02::2", 133, 0),
		},
		Ingress: {packet(UDP, "10.0.0.254", "10.0.0.1", 67, 68), icmp("fe80::1", "ff02::1", 134, 0)},
	} {
		for _, packet := range packets {
			if got := judge(withRules(), direction, packet); !got.Allow {
				t.Errorf("%s %s: %+v", direction, packet, got)
			}
		}
	}
}

func TestSomeTrafficIsDroppedWhateverTheRules(t *testing.T) {
	p := withRules(Rule{Direction: Ingress, Family: Both}, Rule{Direction: Egress, Family: Both})
	for _, test := range []struct {
		direction       Direction
		packet          Packet
		reason          string
		passesStateless bool
	}{
		{Egress, packet(TCP, "10.0.0.2", "1.1.1.1", 1, 2), "not an address of the port", false},
		{Egress, packet(UDP, "0.0.0.0", "1.1.1.1", 1, 53), "not an address of the port", false},
		{Egress, packet(UDP, "10.0.0.1", "10.0.0.2", 67, 68), "DHCP server", false},
		{Egress, icmp("fd00::1", "ff02::1", 134, 0), "IPv6 router", false},
		{Ingress, packet(TCP, "10.0.0.1", "10.0.9.1", 1, 2), "own address", true},
		{Ingress, packet(47, "10.0.9.1", "1.1.1.1", 0, 0), "own address", true},
		{Ingress, icmp("1.1.1.1", "10.0.0.1", 0, 0), "opens no connection", true},
	} {
		p.SecurityGroups[0].Stateless = false
		if got := judge(p, test.direction, test.packet); got.Allow || !strings.Contains(got.Reason, test.reason) {
			t.Errorf("%s: %+v", test.packet, got)
		}
		p.SecurityGroups[0].Stateless = true
		if got := judge(p, test.direction, test.packet); got.Allow != test.passesStateless {
			t.Errorf("stateless, %s: %+v", test.packet, got)
		}
	}
}

func TestARuleForAnExtensionHeaderMatchesOnlyInIPv4(t *testing.T) {
	for _, protocol := range []uint8{0, 43, 44, 51, 60} {
		p, name := withRules(ingress(Both, protocol)), ProtocolName(protocol)
		if got := judge(p, Ingress, packet(protocol, "1.1.1.1", "10.0.0.1", 0, 0)); !got.Allow {
			t.Errorf("%s in IPv4: %+v", name, got)
		}
		inIPv6 := packet(protocol, "fd00::2", "fd00::1", 0, 0)
		if got := judge(p, Ingress, inIPv6); got.Allow || !strings.Contains(got.Reason, "extension header") {
			t.Errorf("%s in IPv6: %+v", name, got)
		}
		if got := NewIndex(p).Nearest(&p.Ports[0], Ingress, inIPv6); !strings.Contains(got.Reason, "extension header") {
			t.Errorf("%s in IPv6: the nearest is %+v", name, got)
		}
		if got := judge(withRules(Rule{Direction: Ingress, Family: IPv6}), Ingress, inIPv6); !got.Allow {
			t.Errorf("%s under a rule for any protocol: %+v", name, got)
		}
		problems := p.Problems()
		if len(problems) != 1 || !problems[0].Warning || !strings.Contains(problems[0].Message, name+" never matches in IPv6") {
			t.Errorf("%s: the problems are %+v", name, problems)
		}
	}
	if problems := withRules(ingress(IPv4, 51), ingress(IPv6, 50), ingress(IPv6, 59)).Problems(); len(problems) > 0 {
		t.Errorf("rules that can match have %+v", problems)
	}
}

func TestPacketString(t *testing.T) {
	for want, packet := range map[string]Packet{
		"tcp [fd00::2]:1 > [fd00::1]:2":        packet(TCP, "fd00::2", "fd00::1", 1, 2),
		"icmp 1.1.1.1 > 2.2.2.2 type 3 code 4": icmp("1.1.1.1", "2.2.2.2", 3, 4),
		"gre 1.1.1.1 > 2.2.2.2":                packet(47, "1.1.1.1", "2.2.2.2", 0, 0),
	} {
		if got := packet.String(); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
