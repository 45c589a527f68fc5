package diff

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/fixtures/policytest"
	"github.com/ovsfw/ovsfw/fixtures/want"
)

// edited returns a copy of p with a few small changes, so that most packets keep their verdicts.
func edited(t *testing.T, r *rand.Rand, p *policy.Policy) *policy.Policy {
	next, other := new(policy.Policy), policytest.RandomWithDenials(r)
	want.NoError(t, json.Unmarshal(want.Got(json.Marshal(p))(t), next))
	for range 1 + r.IntN(3) {
		n, g := r.IntN(len(next.Ports)), 1+r.IntN(len(next.SecurityGroups)-1)
		group, port := &next.SecurityGroups[g], &next.Ports[n]
		switch r.IntN(9) {
		case 0:
			next.AddressGroups = other.AddressGroups
		case 1:
			group.Members = []policy.Address{{Prefix: netip.MustParsePrefix("0.0.0.0/0"), MAC: routerMAC}}
		case 2:
			port.AddressPairs, port.Audit, port.Unfiltered = other.Ports[n].AddressPairs, other.Ports[n].Audit, other.Ports[n].Unfiltered
		case 3:
			port.Learn.DHCP, port.Serves = r.IntN(2) == 0, policy.Serves{DHCP: r.IntN(2) == 0, RouterAdvertisements: r.IntN(2) == 0}
		case 4, 5:
			group.Rules = group.Rules[min(1, len(group.Rules)):]
		default:
			group.Rules = append(group.Rules, other.SecurityGroups[g].Rules[:min(2, len(other.SecurityGroups[g].Rules))]...)
		}
	}
	return next
}

var routerMAC = policy.MAC{2, 0, 0, 0, 0, 9}

func randomPacket(r *rand.Rand, p, next *policy.Policy, n int, direction policy.Direction) policy.Packet {
	addresses := append(slices.Clone(policytest.Outsiders), netip.IPv4Unspecified(), netip.IPv6Unspecified())
	var own []netip.Addr
	for i, port := range slices.Concat(p.Ports, next.Ports) {
		for _, source := range port.Sources() {
			addresses = append(addresses, source.Prefix.Addr(), source.Prefix.Addr().Next())
			if i%len(p.Ports) == n {
				own = append(own, source.Prefix.Addr())
			}
		}
	}
	local, peer := policytest.Pick(r, policytest.Pick(r, own, own, own, addresses)...), netip.Addr{}
	for peer.BitLen() != local.BitLen() {
		peer = policytest.Pick(r, addresses...)
	}
	number := func() uint16 {
		return policytest.Pick(r, policytest.PortNumber(r), policytest.PortNumber(r), 67, 68, 546, 547, 0)
	}
	packet := policy.Packet{
		Protocol: policytest.Pick(r, append([]uint8{2, 58, 51, 200}, policytest.Protocols...)...), Source: peer, Destination: local,
		SourcePort: number(), DestinationPort: number(), PeerMAC: policytest.Pick(r, policy.MAC{}, routerMAC),
		ICMPType: policytest.Pick[uint8](r, 0, 3, 8, 13, 128, 133, 134, 135), ICMPCode: uint8(r.IntN(3)),
	}
	if direction == policy.Egress {
		packet.Source, packet.Destination = local, peer
	}
	return packet
}

func (d *Difference) covers(packet policy.Packet) bool {
	peer, number := packet.Source, packet.DestinationPort
	if d.Direction == policy.Egress {
		peer = packet.Destination
	}
	if policy.IsICMP(packet.Protocol) {
		number = uint16(packet.ICMPType)
	}
	return slices.ContainsFunc(d.peers, func(c *class) bool { return holds(c.ranges, peer) }) &&
		slices.ContainsFunc(d.services.ranges(packet.Protocol), func(r policy.PortRange) bool { return within(r, number) })
}

func TestEveryDifferenceIsRealAndNoneIsMissed(t *testing.T) {
	const seed = 16
	r, differing := rand.New(rand.NewPCG(seed, 0)), 0
	for round := range 30 {
		old := policytest.RandomWithDenials(r)
		next := edited(t, r, old)
		report := want.Got(Compare(t.Context(), old, next, time.Now()))(t)
		resolved, _ := policy.WithStandInsForNames(slices.Concat(old.AllNames(), next.AllNames()), old, next)
		old, next = resolved[0], resolved[1]
		before, after := policy.NewIndex(old), policy.NewIndex(next)
		verdicts := func(n int, direction policy.Direction, packet policy.Packet) [2]string {
			a, b := before.Judge(&old.Ports[n], direction, packet), after.Judge(&next.Ports[n], direction, packet)
			return [2]string{outcomeOf(a).Verdict + outcomeOf(a).Helper, outcomeOf(b).Verdict + outcomeOf(b).Helper}
		}
		outcomes := func(d *Difference) [2]string {
			return [2]string{d.Old.Verdict + d.Old.Helper, d.New.Verdict + d.New.Helper}
		}
		for _, d := range report.Differences {
			n := slices.IndexFunc(old.Ports, func(p policy.Port) bool { return p.Name == d.Port })
			got := verdicts(n, d.Direction, d.example)
			if got != outcomes(d) { // It may be about a lease that the port has yet to get.
				for i, p := range []*policy.Policy{old, next} {
					port := p.Ports[n]
					if port.Learn.Has(d.Family) {
						port.LearnedIPs = []netip.Addr{map[policy.Direction]netip.Addr{policy.Egress: d.example.Source, policy.Ingress: d.example.Destination}[d.Direction]}
					}
					outcome := outcomeOf(policy.NewIndex(p).Judge(&port, d.Direction, d.example))
					got[i] = outcome.Verdict + outcome.Helper
				}
			}
			if got != outcomes(d) || got[0] == got[1] {
				t.Fatalf("seed %d, round %d: the evaluator says %v of %+v", seed, round, got, d)
			}
		}
		for range 3000 {
			n, direction := r.IntN(len(old.Ports)), policytest.Pick(r, policy.Ingress, policy.Egress)
			packet := randomPacket(r, old, next, n, direction)
			got := verdicts(n, direction, packet)
			if got[0] == got[1] {
				continue
			}
			differing++
			if !slices.ContainsFunc(report.Differences, func(d *Difference) bool {
				return d.Port == old.Ports[n].Name && d.Direction == direction && got == outcomes(d) && d.covers(packet)
			}) {
				t.Fatalf("seed %d, round %d: %s at port %d, %s, goes %v and is not reported", seed, round, packet, n+1, direction, got)
			}
		}
	}
	if differing < 1000 {
		t.Errorf("only %d packets differed", differing)
	}
}

// shaped returns a policy with so many rules of a shape, and the same with one more or with every rule moved.
func shaped(shape string, count int, moved bool) *policy.Policy {
	p := policytest.TwoVMs(53)
	for n := range count {
		port := uint16(1000 + 3*n)
		if moved {
			port++
		}
		rule := policy.Rule{Direction: policy.Ingress, Family: policy.IPv4, Protocol: policy.Exactly(policy.TCP)}
		if shape != "mixed" || n%2 == 0 {
			rule.Ports = []policy.PortRange{{First: port, Last: port}}
		}
		if shape == "prefixes" || shape == "mixed" && n%2 == 1 {
			rule.RemotePrefix = netip.PrefixFrom(netip.AddrFrom4([4]byte{100, byte(n >> 8), byte(n), 0}), 24)
		}
		if shape == "source ports" {
			rule.SourcePorts = rule.Ports
		}
		p.SecurityGroups[0].Rules = append(p.SecurityGroups[0].Rules, rule)
	}
	return p
}

func BenchmarkCompare(b *testing.B) {
	for _, shape := range []string{"ports", "prefixes", "mixed", "source ports"} {
		for _, count := range []int{30, 300} {
			for name, next := range map[string]*policy.Policy{"one more": shaped(shape, count+1, false), "all moved": shaped(shape, count, true)} {
				old := shaped(shape, count, false)
				b.Run(fmt.Sprint(shape, "/", name, "/", count), func(b *testing.B) {
					for b.Loop() {
						want.Got(Compare(b.Context(), old, next, time.Now()))(b)
					}
				})
			}
		}
	}
}

// Allocations stand for the work, as each question to the evaluator makes some.
func TestTheWorkGrowsWithTheRulesAndNotWithTheirSquare(t *testing.T) {
	for _, shape := range []string{"ports", "prefixes", "mixed", "source ports"} {
		work := func(count int) float64 {
			old, next := shaped(shape, count, false), shaped(shape, count, true)
			return testing.AllocsPerRun(1, func() { want.Got(Compare(t.Context(), old, next, time.Now()))(t) })
		}
		if ratio := work(300) / work(30); ratio > 20 {
			t.Errorf("%s: ten times the rules take %.0f times the work", shape, ratio)
		}
	}
}
