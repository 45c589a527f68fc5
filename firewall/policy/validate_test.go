package policy

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
)

// expectProblem wants the policy to have one problem, at the path and with the words.
func expectProblem(t *testing.T, p *Policy, warning bool, path, words string) {
	t.Helper()
	problems := p.Problems()
	if len(problems) != 1 {
		t.Errorf("want %q, got %+v", words, problems)
		return
	}
	got := problems[0]
	if got.Warning != warning || fmt.Sprint(got.Path) != "["+path+"]" || !strings.Contains(got.Message, words) {
		t.Errorf("want %q at %s, got %+v", words, path, got)
	}
	if err := p.Validate(); (err == nil) != warning {
		t.Errorf("with %+v, Validate returns %v", got, err)
	}
}

func TestFaultsInRules(t *testing.T) {
	tcp, one := Exactly(TCP), []PortRange{{1, 1}}
	for _, test := range []struct {
		rule       Rule
		key, words string
	}{
		{Rule{Protocol: Exactly(ICMPv6)}, "protocol", "needs IPv6"},
		{Rule{RemotePrefix: prefix("::/0")}, "remote_ip_prefix", "not an IPv4 prefix"},
		{Rule{RemotePrefix: prefix("10.0.0.0/8"), RemoteGroup: "web"}, "", "only one of"},
		{Rule{RemoteGroup: "office"}, "remote_group", "unknown security group"},
		{Rule{RemoteAddressGroup: "web"}, "remote_address_group", "unknown address group"},
		{Rule{Protocol: Exactly(ICMP), ICMPCode: Exactly(0)}, "icmp_code", "needs icmp_type"},
		{Rule{Protocol: tcp, ICMPType: Exactly(0)}, "icmp_type", "needs protocol icmp"},
		{Rule{Ports: one}, "ports", "need a protocol"},
		{Rule{Protocol: Exactly(47), SourcePorts: one}, "source_ports", "not for gre"},
		{Rule{Protocol: tcp, Ports: []PortRange{{2, 1}}}, "ports", "runs backwards"},
	} {
		test.rule.Direction, test.rule.Family = Ingress, IPv4
		expectProblem(t, withRules(test.rule), false, "security_groups 0 rules 0 "+test.key, test.words)
	}
	expectProblem(t, withRules(Rule{Family: IPv4}), false, "security_groups 0 rules 0 direction", "needs a direction")
	expectProblem(t, withRules(Rule{Direction: Egress}), false, "security_groups 0 rules 0 ethertype", "must be")
}

func TestDoubtfulRulesAreWarnings(t *testing.T) {
	expectProblem(t, withRules(ingress(IPv4, 0)), true, "security_groups 0 rules 0 protocol", "not any protocol")
	echo := ingress(Both, ICMP)
	echo.ICMPType = Exactly(8)
	expectProblem(t, withRules(echo), true, "security_groups 0 rules 0 icmp_type", "a rule for each")
}

func TestProblemsOutsideRules(t *testing.T) {
	second := func(port Port) func(*Policy) {
		return func(p *Policy) {
			p.Ports[0].Interface = "tap0"
			p.Ports = append(p.Ports, port)
		}
	}
	for _, test := range []struct {
		edit        func(*Policy)
		warning     bool
		path, words string
	}{
		{func(p *Policy) { p.PermittedEthertypes = []uint16{5} }, false, "permitted_ethertypes 0", "frame length"},
		{func(p *Policy) { p.PermittedEthertypes = []uint16{0x8100} }, false, "permitted_ethertypes 0", "skip the rules"},
		{func(p *Policy) { p.AddressGroups[0].Name = "" }, false, "address_groups 0 name", "needs a name"},
		{func(p *Policy) { p.Ports[0].Name = "a\nb" }, false, "ports 0 name", "one line"},
		{func(p *Policy) { p.Ports[0].MAC = MAC{} }, false, "ports 0 mac_address", "needs a mac_address"},
		{func(p *Policy) { p.Ports[0].MAC[0] = 1 }, false, "ports 0 mac_address", "multicast"},
		{func(p *Policy) { p.Ports[0].SecurityGroups[0] = "x" }, false, "ports 0 security_groups 0", "unknown"},
		{func(p *Policy) { p.Ports[0].Unfiltered = true }, true, "ports 0 port_security_enabled", "do not filter"},
		{func(p *Policy) {
			p.SecurityGroups[1].Stateless = true
			p.Ports[0].SecurityGroups = []string{"web", "db-id"}
		}, false, "ports 0 security_groups", "mixes"},
		{second(Port{Name: "vm", MAC: mac(2)}), false, "ports 1 name", "already"},
		{second(Port{Name: "b", MAC: mac(2), Interface: "tap0"}), false, "ports 1 interface", "both name"},
		{second(Port{Name: "b", MAC: mac(1)}), false, "ports 1 mac_address", "same MAC"},
		{second(Port{Name: "b", MAC: mac(1), Interface: "tap1"}), true, "ports 1 mac_address", "different VLANs"},
		{second(Port{Name: "b", MAC: mac(2), FixedIPs: []netip.Addr{ip("fd00::1")}}), true, "ports 1 fixed_ips 0", "share"},
	} {
		p := withRules(ingress(IPv4, TCP))
		test.edit(p)
		expectProblem(t, p, test.warning, test.path, test.words)
	}
}

func TestInvalidAddressesAreRefusedEverywhere(t *testing.T) {
	tooLong := netip.PrefixFrom(ip("10.0.0.0"), 33)
	for _, bad := range []netip.Prefix{{}, tooLong} {
		for path, edit := range map[string]func(*Policy){
			"ports 0 allowed_address_pairs 0": func(p *Policy) { p.Ports[0].AddressPairs[0].Prefix = bad },
			"security_groups 1 members 0":     func(p *Policy) { p.SecurityGroups[1].Members[0].Prefix = bad },
			"address_groups 0 addresses 0":    func(p *Policy) { p.AddressGroups[0].Addresses[0] = bad },
		} {
			p := withRules()
			edit(p)
			expectProblem(t, p, false, path, "not a valid")
		}
	}
	for _, bad := range []netip.Addr{{}, ip("fe80::1%eth0")} {
		p := withRules()
		p.Ports[0].FixedIPs[1] = bad
		expectProblem(t, p, false, "ports 0 fixed_ips 1", "not a valid")
	}
	// Read as no prefix, this would allow every address.
	rule := Rule{Direction: Ingress, Family: IPv4, RemotePrefix: tooLong}
	expectProblem(t, withRules(rule), false, "security_groups 0 rules 0 remote_ip_prefix", "not a valid")
}

func TestOddAddressesThatTheParsersGiveAreValid(t *testing.T) {
	for _, text := range []string{"0.0.0.0", "::", "::ffff:10.0.0.1", "224.0.0.1", "::/0", "::ffff:0:0/96"} {
		parsed, err := ParsePrefix(text)
		if err != nil {
			t.Fatal(err)
		}
		p := withRules(Rule{Direction: Ingress, Family: Both, RemotePrefix: parsed})
		p.Ports[0].FixedIPs[0] = parsed.Addr()
		p.Ports[0].AddressPairs[0].Prefix = parsed
		p.SecurityGroups[1].Members[0].Prefix = parsed
		p.AddressGroups[0].Addresses[0] = parsed
		if err := p.Validate(); err != nil {
			t.Errorf("%s: %v", text, err)
		}
	}
}

func TestAFloodOfProblemsStaysSmallButNamesEveryFaultyPort(t *testing.T) {
	p := &Policy{}
	unknown := slices.Repeat([]string{"unknown"}, 2000)
	for n := range 50 {
		name := fmt.Sprint(n, strings.Repeat("x", 2000))
		p.Ports = append(p.Ports, Port{Name: name, MAC: mac(byte(n)), SecurityGroups: unknown})
	}
	size, faulty := 0, map[any]bool{}
	for _, problem := range p.Problems() {
		size += len(problem.Message)
		faulty[problem.Path[1]] = true
	}
	if size > 1<<20 || len(faulty) != len(p.Ports) {
		t.Errorf("the messages have %d bytes, and name %d ports", size, len(faulty))
	}
}

func TestANilPolicyIsInvalidAndEmpty(t *testing.T) {
	var none *Policy
	if problems := none.Problems(); none.Validate() == nil || len(problems[0].Path) < 2 {
		t.Errorf("the problems are %+v", problems)
	}
	if group := NewIndex(none).Group("web"); group != nil {
		t.Errorf("got %v", group)
	}
}
