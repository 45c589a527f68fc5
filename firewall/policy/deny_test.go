package policy

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/ovsfw/ovsfw/fixtures/want"
)

func TestTheOrderOfRulesNeverMatters(t *testing.T) {
	var byPrecedence []Rule
	for _, r := range []Rule{{Action: Drop}, {Action: Reject}, {Helper: "ftp"}, {}} {
		for _, r.Log = range []bool{true, false} {
			r.Direction, r.Family, r.Protocol, r.Ports = Ingress, IPv4, Exactly(TCP), []PortRange{{21, 21}}
			byPrecedence = append(byPrecedence, r)
		}
	}
	random := rand.New(rand.NewPCG(1, 0))
	for first, winner := range byPrecedence {
		for range 20 {
			rules := slices.Clone(byPrecedence[first:])
			random.Shuffle(len(rules), func(i, j int) { rules[i], rules[j] = rules[j], rules[i] })
			p := withRules(rules[:len(rules)/2]...)
			p.SecurityGroups[1].Rules, p.Ports[0].SecurityGroups = rules[len(rules)/2:], []string{"web", "db-id"}
			got := judge(p, Ingress, packet(TCP, "1.1.1.1", "10.0.0.1", 5, 21))
			want.Equal(t, "the rule", *got.Rule, winner)
			want.Equal(t, "allow, denied and reject", []bool{got.Allow, got.Denied, got.Reject},
				[]bool{winner.Action == Allow, winner.Action != Allow, winner.Action == Reject})
		}
	}
}

func TestAuditBlocksAndWhatNeedsNoRule(t *testing.T) {
	audit := func(p *Policy) { p.Ports[0].Audit = true }
	blocked := func(p *Policy) { p.Ports[0].Audit, p.Blocks = true, []Block{{Prefix: prefix("1.1.1.0/24")}} }
	servesDHCP := func(p *Policy) { p.Ports[0].Serves.DHCP = true }
	routes := func(p *Policy) { p.Ports[0].Serves.RouterAdvertisements = true }
	learns := func(p *Policy) { p.Ports[0].Learn.DHCP, p.Ports[0].LearnedIPs = true, []netip.Addr{ip("10.0.0.7")} }
	plain := func(*Policy) {}
	for i, c := range []struct {
		edit      func(*Policy)
		direction Direction
		packet    Packet
		want      string
	}{
		{plain, Ingress, packet(UDP, "1.1.1.1", "10.0.0.1", 5, 6), "false group web rejects ingress IPv4+IPv6 any"},
		{audit, Ingress, packet(UDP, "1.1.1.1", "10.0.0.1", 5, 6), "true group web rejects ingress IPv4+IPv6 any audited"},
		{audit, Egress, packet(UDP, "10.0.0.1", "1.1.1.1", 5, 6), "true no egress rule allows it audited"},
		{audit, Egress, packet(UDP, "10.0.0.7", "1.1.1.1", 5, 6), "false spoofed"},
		{audit, Egress, packet(UDP, "10.0.0.1", "1.1.1.1", 67, 68), "false spoofed"},
		{plain, Ingress, packet(UDP, "1.1.1.1", "10.0.0.1", 67, 68), "true a DHCP client"},
		{blocked, Ingress, packet(UDP, "1.1.1.1", "10.0.0.1", 67, 68), "false blocked: 1.1.1.0/24"},
		{blocked, Egress, packet(UDP, "10.0.0.1", "1.1.1.255", 5, 6), "false blocked"},
		{blocked, Egress, packet(UDP, "10.0.0.1", "1.1.2.0", 5, 6), "true no egress rule"},
		{plain, Ingress, packet(igmp, "0.0.0.0", "224.0.0.1", 0, 0), "true neighbour"},
		{plain, Egress, packet(igmp, "0.0.0.0", "224.0.0.22", 0, 0), "true neighbour"},
		{plain, Egress, packet(igmp, "10.0.0.7", "224.0.0.22", 0, 0), "false spoofed"},
		{servesDHCP, Egress, packet(UDP, "10.0.0.1", "10.0.0.5", 67, 68), "true the port serves"},
		{servesDHCP, Egress, packet(UDP, "10.0.0.7", "10.0.0.5", 67, 68), "false spoofed"},
		{servesDHCP, Ingress, packet(UDP, "fe80::1", "ff02::1:2", 546, 547), "true the port serves"},
		{servesDHCP, Egress, icmp("fd00::1", "ff02::1", 134, 0), "false spoofed"},
		{routes, Egress, icmp("fd00::1", "ff02::1", 137, 0), "true the port serves"},
		{routes, Ingress, icmp("::", "ff02::2", 133, 0), "true the port serves"},
		{routes, Ingress, packet(UDP, "0.0.0.0", "255.255.255.255", 68, 67), "false group web rejects"},
		{plain, Egress, packet(UDP, "10.0.0.8", "10.0.0.5", 68, 67), "false spoofed"},
		{learns, Egress, packet(UDP, "10.0.0.8", "10.0.0.5", 68, 67), "true a DHCP client"},
		{learns, Egress, packet(UDP, "10.0.0.7", "10.0.0.5", 5, 6), "false no egress rule"},
		{learns, Ingress, packet(UDP, "10.0.0.7", "10.0.0.1", 5, 6), "false spoofed"},
	} {
		p := withRules(Rule{Direction: Ingress, Family: Both, Action: Reject}, Rule{Direction: Ingress, Family: Both})
		c.edit(p)
		verdict := judge(p, c.direction, c.packet)
		got := fmt.Sprint(i, ": ", verdict.Allow, " ", verdict.Reason)
		if verdict.Audited {
			got += " audited"
		}
		want.Contains(t, got, c.want)
	}
}

func TestExceptTakesOutExactlyItsAddresses(t *testing.T) {
	random := rand.New(rand.NewPCG(2, 0))
	address := func(n int) netip.Addr { return netip.AddrFrom4([4]byte{255, 255, 255, byte(n)}) }
	some := func() (list []netip.Prefix) {
		for range random.IntN(5) {
			list = append(list, netip.PrefixFrom(address(random.IntN(256)), 24+random.IntN(9)))
		}
		return list
	}
	for range 300 {
		group := &AddressGroup{Addresses: some(), Listed: some(), Except: append(some(), prefix("::/0"))}
		members := group.members()
		for n := range 256 {
			if slices.ContainsFunc(members, func(a Address) bool { return a.Prefix.Contains(address(n)) }) != group.contains(address(n)) {
				t.Fatalf("%s: %+v has the members %v", address(n), group, members)
			}
		}
	}
	halves := &AddressGroup{Listed: []netip.Prefix{prefix("1.0.0.0/25"), prefix("1.0.0.128/25")}, Except: []netip.Prefix{prefix("2.0.0.0/8")}}
	want.Equal(t, "untouched prefixes", halves.members(), []Address{{Prefix: halves.Listed[0]}, {Prefix: halves.Listed[1]}})
}

func TestWhatIsPastGoesAndThePolicyStaysAsItWas(t *testing.T) {
	at := func(second int64) time.Time { return time.Unix(second, 0) }
	build := func() *Policy {
		p := withRules(Rule{Direction: Ingress, Family: IPv4, Expires: at(10)}, Rule{Direction: Egress, Family: IPv4})
		p.Blocks = []Block{{Prefix: prefix("1.0.0.0/8"), Until: at(20)}, {Prefix: prefix("2.0.0.0/8")}}
		p.Learned = []Learned{{MAC: mac(1), Address: ip("10.0.0.7"), Until: at(30)}, {MAC: mac(1), Address: ip("fd00::7")}}
		p.Ports[0].LearnedIPs = []netip.Addr{ip("10.0.0.7"), ip("fd00::7")}
		return p
	}
	p := build()
	want.Equal(t, "the same policy while nothing is past", p.WithoutExpired(at(9)) == p, true)
	for now, next := range map[int64]time.Time{9: at(10), 10: at(20), 20: at(30), 30: {}} {
		want.Equal(t, "the next expiry", p.WithoutExpired(at(now)).NextExpiry(), next)
	}
	left := p.WithoutExpired(at(30))
	want.Equal(t, "rules", left.SecurityGroups[0].Rules, p.SecurityGroups[0].Rules[1:])
	want.Equal(t, "blocks", left.Blocks, p.Blocks[1:])
	want.Equal(t, "addresses", left.Ports[0].LearnedIPs, []netip.Addr{ip("fd00::7")})
	want.Equal(t, "the original", p, build())
}
