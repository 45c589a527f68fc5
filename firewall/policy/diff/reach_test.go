package diff

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"go4.org/netipx"

	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/fixtures/policytest"
	"github.com/ovsfw/ovsfw/fixtures/want"
)

// A place is a port with all of its addresses, or one address outside.
type place struct {
	port      *policy.Port
	addresses []policy.Address
}

func (p place) isIn(party *Party) bool {
	if p.port != nil {
		return slices.Contains(party.Ports, p.port.Name)
	}
	return party.MAC.IsZero() && slices.ContainsFunc(party.Addresses, func(text string) bool {
		r, err := netipx.ParseIPRange(text)
		if err != nil {
			prefix, _ := policy.ParsePrefix(text)
			r = netipx.RangeOfPrefix(prefix)
		}
		return r.Contains(p.addresses[0].Prefix.Addr())
	})
}

func (s *Service) has(packet policy.Packet) bool {
	in := func(ranges []policy.PortRange, n uint16) bool {
		return policy.RangesOverlap(ranges, []policy.PortRange{{First: n, Last: n}})
	}
	return slices.ContainsFunc(s.Packets, func(p Packets) bool {
		return slices.Contains(p.Protocols, int(packet.Protocol)) && in(p.Ports, packet.DestinationPort) && in(p.SourcePorts, packet.SourcePort) &&
			in(p.ICMPTypes, uint16(packet.ICMPType)) && in(p.ICMPCodes, uint16(packet.ICMPCode))
	})
}

// reasonsFor asks the evaluator about each pair of addresses, and returns why those pass that do.
func reasonsFor(index *policy.Index, from, to place, family policy.Family, packet policy.Packet) (reasons []string) {
	for _, source := range from.addresses {
		for _, destination := range to.addresses {
			packet.Source, packet.Destination = source.Prefix.Addr(), destination.Prefix.Addr()
			if policy.FamilyOf(packet.Source) != family || policy.FamilyOf(packet.Destination) != family ||
				packet.Source.IsLinkLocalUnicast() != packet.Destination.IsLinkLocalUnicast() {
				continue
			}
			verdict := policy.Verdict{Allow: true}
			if from.port != nil {
				packet.PeerMAC = destination.MAC
				verdict = index.Judge(from.port, policy.Egress, packet)
			}
			if to.port != nil && verdict.Allow {
				packet.PeerMAC = source.MAC
				verdict = index.Judge(to.port, policy.Ingress, packet)
			}
			if verdict.Allow {
				reasons = append(reasons, verdict.Reason)
			}
		}
	}
	return sortedSet(reasons, strings.Compare)
}

func randomFirstPacket(r *rand.Rand, family policy.Family) policy.Packet {
	packet := policy.Packet{Protocol: policytest.Pick(r, append([]uint8{igmp, 99, policy.ICMP}, policytest.Protocols...)...)}
	switch {
	case policy.HasPorts(packet.Protocol):
		packet.DestinationPort = policytest.Pick(r, policytest.PortNumber(r), policytest.PortNumber(r), policytest.Pick[uint16](r, 0, 67, 68, 546, 547))
		packet.SourcePort = policytest.Pick(r, policytest.FirstSourcePort+uint16(r.IntN(100)), policytest.Pick[uint16](r, 68, 546, 65535))
	case packet.Protocol == policy.ICMP:
		packet.Protocol, _ = ownICMP(family)
		packet.ICMPType, packet.ICMPCode = policytest.Pick[uint8](r, 0, 3, 8, 13, 128, 134, 135), uint8(r.IntN(3))
	}
	return packet
}

func TestReachIsWhatTheEvaluatorAllows(t *testing.T) {
	outcomes := map[bool]int{}
	for seed := range uint64(60) {
		r := rand.New(rand.NewPCG(seed, 26))
		p := policytest.RandomWithDenials(r)
		p.Blocks = policytest.Blocks(r, p)
		if r.IntN(3) == 0 {
			p.Blocks = append(p.Blocks, policytest.Quarantine(r, p))
		}
		if r.IntN(2) == 0 { // Two ports that only their addresses tell apart.
			p.Ports[1].SecurityGroups, p.Ports[1].Unfiltered = p.Ports[0].SecurityGroups, p.Ports[0].Unfiltered
		}
		index := policy.NewIndex(p)
		var places []place
		for i := range p.Ports {
			p.Ports[i].Tag = 5
			p.Ports[i].AnyAddress = false // A place lists each of its addresses.
			places = append(places, place{&p.Ports[i], p.Ports[i].Sources()})
		}
		for _, ip := range append([]netip.Addr{netip.MustParseAddr("fe80::99")}, policytest.Outsiders...) {
			places = append(places, place{addresses: []policy.Address{{Prefix: policy.HostPrefix(ip)}}})
		}
		for _, q := range []Question{{}, {From: "vm1"}, {To: "g1"}, {From: "internet"}, {From: "vm2", To: "10.0.0.0/8"}} {
			routes := want.Got(Reach(t.Context(), p, q, time.Now()))(t)
			for range 400 {
				from, to, family := policytest.Pick(r, places...), policytest.Pick(r, places...), policytest.Pick(r, policy.IPv4, policy.IPv6)
				if from.port == to.port {
					continue
				}
				packet := randomFirstPacket(r, family)
				var listed []string
				for _, route := range routes {
					if route.Family != family || !from.isIn(route.From) || !to.isIn(route.To) {
						continue
					}
					for _, service := range route.Services {
						if service.has(packet) {
							listed = append(listed, service.Verdict.Reason)
						}
					}
				}
				reasons := reasonsFor(index, chosenOf(p, from, q.From), chosenOf(p, to, q.To), family, packet)
				outcomes[len(reasons) > 0]++
				if !slices.Equal(sortedSet(listed, strings.Compare), reasons) {
					t.Fatalf("seed %d, %+v: %s %+v from %v to %v: reach has %q, and the evaluator %q", seed, q, family, packet, from.addresses, to.addresses, listed, reasons)
				}
			}
		}
	}
	if min(outcomes[true], outcomes[false]) < 2000 {
		t.Errorf("the questions are too one-sided to mean much: %v", outcomes)
	}
}

// chosenOf leaves a place the addresses that one side of a question means.
func chosenOf(p *policy.Policy, at place, text string) place {
	at.addresses = slices.DeleteFunc(slices.Clone(at.addresses), func(a policy.Address) bool {
		ip := a.Prefix.Addr()
		switch text {
		case "":
			return false
		case "internet":
			return at.port != nil || ip.IsPrivate() || ip.IsLinkLocalUnicast()
		case "10.0.0.0/8":
			return !netip.MustParsePrefix(text).Contains(ip)
		case "g1":
			if at.port == nil {
				return !slices.Contains(p.SecurityGroups[1].Members, a)
			}
			return !slices.Contains(at.port.SecurityGroups, text)
		}
		return at.port == nil || at.port.Name != text
	})
	return at
}

func describeRoutes(t *testing.T, p *policy.Policy, q Question) (lines []string) {
	for _, route := range want.Got(Reach(t.Context(), p, q, time.Now()))(t) {
		for _, service := range route.Services {
			if !service.NeedsNoRule {
				lines = append(lines, fmt.Sprintf("%s > %s: %s %s", route.From.Description, route.To.Description, route.Family, service.Traffic)+
					map[bool]string{true: " (world)"}[route.From.World])
			}
		}
	}
	return lines
}

func TestReachSaysItInShort(t *testing.T) {
	p := policytest.TwoVMs()
	ingress := policy.Rule{Direction: policy.Ingress, Family: policy.IPv4}
	with := func(change func(*policy.Rule)) policy.Rule {
		rule := ingress
		change(&rule)
		return rule
	}
	for wanted, rules := range map[string][]policy.Rule{
		"the internet > a: IPv4 anything (world)": {ingress},
		"the internet > a: IPv4 anything but tcp 25 and gre (world)": {
			ingress, with(func(r *policy.Rule) { r.Action, r.Protocol = policy.Drop, policy.Exactly(gre) }),
			with(func(r *policy.Rule) {
				r.Action, r.Protocol, r.Ports = policy.Reject, policy.Exactly(policy.TCP), []policy.PortRange{{First: 25, Last: 25}}
			}),
		},
		"the internet but 203.0.113.0/24 > a: IPv4 anything (world)": {
			ingress, with(func(r *policy.Rule) { r.Action, r.RemotePrefix = policy.Drop, netip.MustParsePrefix("203.0.113.0/24") }),
		},
		"11.0.0.0/8 > a: IPv4 udp from port 53": {with(func(r *policy.Rule) {
			r.Protocol, r.SourcePorts, r.RemotePrefix = policy.Exactly(policy.UDP), []policy.PortRange{{First: 53, Last: 53}}, netip.MustParsePrefix("10.0.0.0/7")
		})},
	} {
		p.SecurityGroups[0].Rules = rules
		want.Equal(t, "routes", describeRoutes(t, p, Question{From: "internet", To: "port:a"}), []string{wanted})
	}
	dns := Packets{Protocols: []int{int(policy.UDP)}, SourcePorts: []policy.PortRange{{First: 53, Last: 53}}}
	want.Equal(t, "what a wider item says already", DescribePackets([]Packets{dns, {Protocols: []int{int(policy.UDP)}}}), "udp")
	_, err := Reach(t.Context(), p, Question{From: "a"}, time.Now())
	want.Fails(t, err, `say "port:a" or "group:a"`)
	_, err = Reach(t.Context(), p, Question{To: "nobody"}, time.Now())
	want.Fails(t, err, "is no port or group")
}

// Its wide pair makes the router a member only at its own MAC.
func TestReachKnowsARouterByItsMAC(t *testing.T) {
	p := policytest.TwoVMs()
	p.SecurityGroups[0].Rules = []policy.Rule{{Direction: policy.Ingress, Family: policy.IPv4, Protocol: policy.Exactly(gre), RemoteGroup: "b"}}
	p.SecurityGroups[1].Members = []policy.Address{{Prefix: policy.Everywhere[policy.IPv4], MAC: policy.MAC{2, 0, 0, 0, 0, 9}}}
	want.Equal(t, "routes", describeRoutes(t, p, Question{To: "port:a"}), []string{"anywhere at 02:00:00:00:00:09 > a: IPv4 gre (world)", "b > a: IPv4 gre"})
}

// behindNAT has a floating IP for one address.
type behindNAT struct{ target netip.Addr }

func (behindNAT) Join(_, _ *policy.Port, _, _ netip.Addr) bool { return true }
func (n behindNAT) FloatingTargets() []netip.Prefix {
	return []netip.Prefix{policy.HostPrefix(n.target)}
}
func (n behindNAT) FacesInternet(_ *policy.Port, ip netip.Addr, _ policy.Direction) bool {
	return ip == n.target
}

func TestReachMissesNoOddPort(t *testing.T) {
	p := policytest.TwoVMs(53)
	p.Ports[0].AddressPairs = []policy.Address{{Prefix: netip.MustParsePrefix("10.0.0.96/28")}}
	p.Ports[1].AddressPairs = []policy.Address{{Prefix: netip.MustParsePrefix("198.51.100.0/24")}}
	want.Equal(t, "behind NAT", describeRoutes(t, p, Question{From: "internet", Ways: behindNAT{}}), nil)
	want.Equal(t, "a floating IP in a pair", describeRoutes(t, p, Question{From: "internet", Ways: behindNAT{netip.MustParseAddr("10.0.0.100")}}),
		[]string{"the internet > a: IPv4 udp 53 (world)"})
	want.Equal(t, "an outside address in a pair", describeRoutes(t, p, Question{From: "198.51.100.7", To: "port:a"}),
		[]string{"198.51.100.7 > a: IPv4 udp 53", "b > a: IPv4 udp 53"})

	p.Ports = []policy.Port{{Name: "vpn", Interface: "tap0", Unfiltered: true}}
	want.Equal(t, "an open port without addresses", describeRoutes(t, p, Question{From: "internet"}),
		[]string{"the internet > vpn: IPv4 anything (world)", "the internet > vpn: IPv6 anything (world)"})

	p.Ports, p.UnknownPorts = nil, &policy.Template{SecurityGroups: []string{"a", "b"}, Learn: policy.Learn{DHCP: true}}
	p.SecurityGroups[0].Rules[0].RemoteGroup = "a"
	want.Equal(t, "two unknown VMs", describeRoutes(t, p, Question{To: UnknownPorts}), []string{"(another unknown port) > (unknown ports): IPv4 udp 53"})
}
