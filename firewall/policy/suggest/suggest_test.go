package suggest

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/firewall/policyfile"
	"github.com/ovsfw/ovsfw/fixtures/policytest"
	"github.com/ovsfw/ovsfw/fixtures/want"
)

const audited = `version: 1
address_groups: [{name: office, addresses: [192.0.2.0/28, "2001:db8:1::/64"]}, {name: bad, addresses: [198.51.100.66]}]
security_groups:
  - name: base
    members: [10.0.0.8]
    rules: [{direction: ingress, action: drop, remote_address_group: bad}, {direction: ingress, protocol: tcp, ports: 9100}]
  - {name: app, members: [10.0.0.8]}
ports:
  - {name: vm, mac_address: 020000000001, learn: [dhcp, ipv6], mode: audit, security_groups: [base]}
  - {name: other, mac_address: 020000000002, fixed_ips: [10.0.0.2], mode: audit, security_groups: [base]}
tests: [{from: 203.0.113.1, to: vm, port: 23, expect: drop}]
`

// logged is a line for each of the peers, in which the VM is 10.0.0.1 or fd00::1.
func logged(direction, protocol string, sourcePort, port int, answered bool, peers ...string) (text string) {
	for _, peer := range peers {
		source, destination := peer, "10.0.0.1"
		if strings.Contains(peer, ":") {
			destination = "fd00::1"
		}
		if direction == "egress" {
			source, destination = destination, source
		}
		text += fmt.Sprintf(`{"port":"vm","verdict":"audit","direction":%q,"protocol":%q,"source":%q,"source_port":%d,`+
			`"destination":%q,"destination_port":%d,"icmp_type":8,"answered":%v}`+"\n", direction, protocol, source, sourcePort, destination, port, answered)
	}
	return text
}

func served(port int, peers ...string) string {
	return logged("ingress", "tcp", 40000, port, true, peers...)
}

func each(first, count int, lines func(n int) string) (text string) {
	for n := range count {
		text += lines(first + n)
	}
	return text
}

// suggested returns the policy as it is after a trip through its file, and the notices.
func suggested(t *testing.T, text, log string) (*policy.Policy, string) {
	p := want.Got(policyfile.Parse("f", []byte(text)))(t)
	l := NewLog(want.Got(FindPort(p, "vm"))(t))
	want.NoError(t, l.Read("log", strings.NewReader(log)))
	next := Policy(p, l, time.Now())
	want.Equal(t, "the old policy", p, want.Got(policyfile.Parse("f", []byte(text)))(t))
	next.Tests = nil
	return want.Got(policyfile.Parse("suggested", want.Got(policyfile.Marshal(next))(t)))(t), strings.Join(next.Notices, "\n")
}

func TestRulesAreThoseThatAPersonWouldWrite(t *testing.T) {
	const peer = "203.0.113.5"
	world := []string{"1.1.1.1", "2.2.2.2", "3.3.3.3"}
	syslog := strings.Repeat(logged("ingress", "udp", 40000, 514, false, peer), 3)
	advert := strings.Repeat(logged("ingress", "112", 0, 0, false, peer), 3)
	scan := each(1, 50, func(n int) string { return logged("ingress", "tcp", 40000, n, false, peer, peer, peer) })
	for name, c := range map[string]struct{ log, rules, notice string }{
		"client ports":    {each(40000, 50, func(n int) string { return logged("ingress", "tcp", n, 22, true, peer) }), "ingress IPv4 tcp 22 from " + peer, ""},
		"the internet":    {served(80, world...) + served(443, world...), "ingress IPv4 tcp 80,443", "far more addresses than the 3 in the log"},
		"a subnet":        {served(22, "10.1.1.1", "10.1.1.2", "10.1.1.200", peer), "ingress IPv4 tcp 22 from 10.1.1.0/24; ingress IPv4 tcp 22 from " + peer, ""},
		"a private block": {served(22, "10.1.1.1", "10.2.1.1", "10.3.1.1"), "ingress IPv4 tcp 22 from 10.0.0.0/8", "far more addresses"},
		"a small group":   {served(5432, "10.0.0.8"), "ingress IPv4 tcp 5432 from group app", ""},
		"both families":   {served(22, "192.0.2.1", "2001:db8:1::5"), "ingress IPv4+IPv6 tcp 22 from address group office", ""},
		"ping and DNS": {
			logged("ingress", "icmp", 0, 0, true, peer) + logged("egress", "udp", 40000, 53, true, peer),
			"ingress IPv4 icmp type 8 from " + peer + "; egress IPv4 udp 53 to " + peer, "",
		},
		"a scan":           {scan, "", "and 49 more: nobody answered"},
		"an answered scan": {scan + served(22, peer), "ingress IPv4 tcp 22 from " + peer, "check the rule for tcp"},
		"one-way UDP":      {syslog, "ingress IPv4 udp 514 from " + peer, ""},
		"a scanner's UDP":  {scan + syslog, "", "looks like a scanner"},
		"stray UDP":        {logged("ingress", "udp", 40000, 514, false, peer, peer), "", "did not repeat"},
		"others' floods":   {strings.ReplaceAll(syslog, "10.0.0.1", "10.0.0.255"), "", "went to everyone"},
		"VRRP":             {strings.Repeat(logged("egress", "112", 0, 0, false, "224.0.0.18"), 3), "egress IPv4 vrrp to 224.0.0.18", ""},
		"a running server": {each(50000, 3, func(n int) string { return logged("egress", "tcp", 22, n, true, peer) }), "ingress IPv4 tcp 22 from " + peer, ""},
		"a known server":   {logged("egress", "tcp", 9100, 50000, true, peer), "", ""},
		"NFS":              {logged("egress", "tcp", 800, 40001, true, peer), "egress IPv4 tcp 40001 to " + peer, ""},
		"passive FTP":      {each(0, 20, func(n int) string { return served(30010+90*n, peer) }), "ingress IPv4 tcp 30000-31999 from " + peer, "2000 ports, of which the log has 20"},
		"one peer's range is not everyone's": {
			each(0, 10, func(n int) string { return served(12000+5000*n, peer) }) + served(20000, world...),
			"ingress IPv4 tcp 12000-57999 from " + peer + "; ingress IPv4 tcp 20000", "46000 ports, of which the log has 10",
		},
		"VRRP that passes by": {strings.ReplaceAll(advert, "10.0.0.1", "224.0.0.18"), "", "went to everyone"},
		"VRRP that it takes part in": {
			strings.ReplaceAll(advert, "10.0.0.1", "224.0.0.18") + strings.Repeat(logged("egress", "112", 0, 0, false, "224.0.0.18"), 3),
			"ingress IPv4 vrrp from " + peer + "; egress IPv4 vrrp to 224.0.0.18", "",
		},
		"allowed by now": {served(9100, peer), "", ""},
		"denied":         {served(80, "198.51.100.66"), "", "a rule of the policy denies it"},
		"against a test": {served(23, world...), "ingress IPv4 tcp 23", "test 1: expected drop, got allow"},
		"another port":   {strings.Replace(served(80, peer), `"vm"`, `"other"`, 1), "", "no audited connection"},
		"a drop":         {strings.Replace(served(80, peer), "audit", "drop", 1), "", "no audited connection"},
		"gaps":           {`{"port":"vm","left_out":7}` + "\n" + `{"port":"vm","verd`, "", "log:2: not a line of the packet log"},
		"a rate limit":   {`{"port":"vm","left_out":7}`, "", "left out 7 packets"},
	} {
		p, notices := suggested(t, audited, c.log)
		index := policy.NewIndex(p)
		var rules []string
		if group := index.Group("vm"); group != nil {
			for i := range group.Rules {
				rules = append(rules, index.Describe(&group.Rules[i]))
			}
		}
		want.Equal(t, name, strings.Join(rules, "; "), c.rules)
		want.Equal(t, name+": which ports audit", []bool{p.Ports[0].Audit, p.Ports[1].Audit}, []bool{false, true})
		if !strings.Contains(notices, c.notice) || c.notice == "" && notices != "" {
			t.Errorf("%s: want %q in %q", name, c.notice, notices)
		}
	}
}

func TestRulesNeverGoIntoASharedGroup(t *testing.T) {
	p, _ := suggested(t, strings.ReplaceAll(audited, "base", "vm"), served(80, "1.1.1.1"))
	want.Equal(t, "the groups", p.Ports[0].SecurityGroups, []string{"vm", "vm-2"})
	again, _ := suggested(t, string(want.Got(policyfile.Marshal(p))(t)), served(81, "1.1.1.1"))
	want.Equal(t, "the groups after a second round", again.Ports[0].SecurityGroups, []string{"vm", "vm-2"})
	want.Equal(t, "the rules", len(policy.NewIndex(again).Group("vm-2").Rules), 2)
}

func TestEveryAnsweredConnectionIsAdmitted(t *testing.T) {
	r := rand.New(rand.NewPCG(16, 0))
	for round := range 100 {
		log, directions := "", map[policy.Packet]policy.Direction{}
		for range 1 + r.IntN(80) {
			direction, peer := policytest.Pick(r, policy.Ingress, policy.Egress), policytest.Pick(r, policytest.Outsiders...)
			packet := policy.Packet{
				Protocol: policytest.Pick(r, policytest.Protocols...), Source: peer, Destination: netip.MustParseAddr("10.0.0.1"),
				SourcePort: 40000, DestinationPort: policytest.Pick(r, policytest.PortNumber(r), uint16(r.IntN(65536))), ICMPType: 8,
			}
			if peer.Is6() {
				packet.Destination = netip.MustParseAddr("fd00::1")
			}
			if direction == policy.Egress {
				packet.Source, packet.Destination = packet.Destination, packet.Source
			}
			if peer.Is4() || packet.Protocol != policy.ICMP {
				log += logged(string(direction), fmt.Sprint(packet.Protocol), 40000, int(packet.DestinationPort), true, peer.String())
				directions[packet] = direction
			}
		}
		p, _ := suggested(t, audited, log)
		p.Ports[0].LearnedIPs = []netip.Addr{netip.MustParseAddr("10.0.0.1"), netip.MustParseAddr("fd00::1")}
		for packet, direction := range directions {
			if verdict := policy.NewIndex(p).Judge(&p.Ports[0], direction, packet); !verdict.Allow {
				t.Fatalf("round %d: %s: %s", round, packet, verdict.Reason)
			}
		}
	}
}

func TestWhatIsNoPacketLogIsRefused(t *testing.T) {
	for text, words := range map[string]string{
		"time=now msg=committed\n": "log:1: not a line of the packet log", `{"a": 1}`: "no verdict", strings.Repeat("x", 1e5): "limit of 64 KiB",
	} {
		want.Fails(t, NewLog(&policy.Port{Name: "vm"}).Read("log", strings.NewReader(text)), words)
	}
}

func FuzzLog(f *testing.F) {
	f.Add(served(80, "1.1.1.1", "::1") + logged("egress", "icmp", 0, 0, true, "1.1.1.1"))
	p, _ := policyfile.Parse("f", []byte(audited))
	f.Fuzz(func(t *testing.T, log string) {
		if l := NewLog(&p.Ports[0]); l.Read("log", strings.NewReader(log)) == nil {
			want.NoError(t, Policy(p, l, time.Now()).Validate())
		}
	})
}

func TestARoutersRulesNameTheAddressesAtItsEnd(t *testing.T) {
	p, _ := suggested(t, strings.Replace(audited, "learn: [dhcp, ipv6]", "anti_spoofing: mac", 1), served(22, "10.7.0.9"))
	rules := p.SecurityGroups[len(p.SecurityGroups)-1].Rules
	want.Equal(t, "the rule", policy.NewIndex(p).Describe(&rules[0]), "ingress IPv4 tcp 22 from 10.7.0.9 to 10.0.0.1")
}
