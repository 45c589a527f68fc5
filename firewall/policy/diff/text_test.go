package diff_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/firewall/policy/diff"
	"github.com/ovsfw/ovsfw/firewall/policyfile"
	"github.com/ovsfw/ovsfw/fixtures/want"
)

const base = `version: 1
flood: filter
address_groups: [{name: office, addresses: [192.0.2.0/24]}]
security_groups:
  - name: web
    rules:
      - {direction: ingress, protocol: tcp, ports: 80-90}
      - {direction: ingress, protocol: tcp, ports: 22, remote_address_group: office}
      - {direction: ingress, protocol: udp, ports: 53, remote_group: dns}
  - {name: dns, rules: []}
ports:
  - {name: a, mac_address: 020000000001, fixed_ips: [10.0.0.1], security_groups: [web]}
  - {name: b, mac_address: 020000000002, learn: [dhcp], security_groups: []}
`

func TestMeaningIsComparedAndNotText(t *testing.T) {
	parse := func(text string) *policy.Policy { return want.Got(policyfile.Parse("f", []byte(text)))(t) }
	const rule = "ports: 80-90}\n      - {direction: ingress, "
	for _, c := range []struct{ old, next, want string }{
		{"80-90", "[85-90, 80-86]", ""},
		{"web", "www", ""},
		{"name: a,", "name: z, log_drops: true,", ""},
		{"remote_address_group: office", "remote_ip_prefix: 192.0.2.0/24", ""},
		{"192.0.2.0/24", "192.0.2.0/25, 192.0.2.128/25", ""},
		{"ports: 80-90}", rule + "protocol: tcp, ports: 85, remote_ip_prefix: 1.0.0.0/8, log: true}", ""},
		{"ports: 80-90}", rule + "protocol: udp, expires: 2001-01-01T00:00:00Z}", ""},
		{"ports: 80-90}", rule + "protocol: gre, action: drop}", ""},
		{"80-90", "80-100", "a ingress drop>allow tcp 91-100, anywhere: tcp 203.0.113.9:49152 > 10.0.0.1:91"},
		{"/24]", "/24], except: [192.0.2.7]", "a ingress allow>drop tcp 22, 192.0.2.7: tcp 192.0.2.7:49152 > 10.0.0.1:22"},
		{"ports: 80-90}", rule + "protocol: tcp, ports: 90, action: reject}", "a ingress allow>reject tcp 90, anywhere"},
		{"ports: 80-90}", rule + "protocol: tcp, ports: 81, helper: ftp}", "a ingress allow>allow tcp 81"},
		{"security_groups: []", "security_groups: [dns]", "a ingress drop>allow udp 53, 198.18.0.1"},
		{"name: a,", "name: a, mode: audit,", "a ingress drop>audit anything"},
		{"name: b,", "name: b, serves: [dhcp],", "b egress drop>allow udp 68"},
		{"[10.0.0.1]", "[10.0.0.1, 10.0.0.2]", "a egress drop>allow igmp, udp 67, anywhere: udp 10.0.0.2:68"},
		{"  - {name: b", "# ", "b ingress drop>allow anything but udp 68, anywhere"},
		{"flood: filter", "unknown_ports: closed", "(unknown ports) egress allow>drop anything, anywhere"},
		{"protocol: tcp, ports: 80-90}", "protocol: [tcp], ports: [http, 81-90], priority: 7}", ""},
		{"protocol: tcp, ports: 80-90}", "protocol: [tcp, udp], ports: 80-90}", "a ingress drop>allow udp 80-90, anywhere"},
		{"remote_address_group: office", "remote_ip_prefix: [192.0.2.128/25, 192.0.2.0/25]", ""},
		{"ports: 80-90}", rule + "action: reject, priority: -1}", "a ingress drop>reject"},
		{"ports: 80-90}", rule + "protocol: tcp, action: drop, priority: -1}", ""},
		{"ports: 80-90}", "ports: 80-90, local_ip_prefix: 10.0.0.2}", "a ingress allow>drop tcp 80-90, anywhere: tcp 203.0.113.9:49152 > 10.0.0.1:80"},
		{"name: a,", "name: a, anti_spoofing: mac,", "{a anti_spoofing ip mac}"},
		{"name: a,", "name: a, vlan: 20,", "{a vlan none 20}"},
		{"/24]}]", "/24], names: [vpn.example.org]}]\nresolvers: [192.0.2.53]", "a ingress drop>allow tcp 22, vpn.example.org: tcp vpn.example.org:49152 > 10.0.0.1:22"},
		{"flood: filter", "flood: pass", "{ flood filter pass}"},
		{"ports: 80-90", "ports: 80-90, expires: 2999-01-01T00:00:00Z", "a ingress allow>drop tcp 80-90, anywhere: tcp 203.0.113.9:49152 > 10.0.0.1:80 2999"},
	} {
		report := want.Got(diff.Compare(t.Context(), parse(base), parse(strings.ReplaceAll(base, c.old, c.next)), time.Now()))(t)
		got := fmt.Sprintln(report.Settings)
		for _, d := range report.Differences {
			got += fmt.Sprintf("%s %s %s>%s %s, %s: %s %d\n", d.Port, d.Direction, d.Old.Verdict, d.New.Verdict, d.Traffic, d.Remote, d.Example, d.From.Year())
		}
		if report.Same != (c.want == "") || !strings.Contains(got, c.want) {
			t.Errorf("for %q, want %q in:\n%s", c.next, c.want, got)
		}
	}
}

func TestALocalPrefixCountsForAnyLeaseThatAPortMayGet(t *testing.T) {
	parse := func(prefix string) *policy.Policy {
		return want.Got(policyfile.Parse("f", fmt.Appendf(nil, `{version: 1, security_groups: [{name: g, rules: [{direction: egress, protocol: gre, local_ip_prefix: %s}]}],
  ports: [{name: b, mac_address: 020000000002, learn: [dhcp], security_groups: [g]}]}`, prefix)))(t)
	}
	differences := want.Got(diff.Compare(t.Context(), parse("10.0.0.0/24"), parse("10.0.0.0/23"), time.Now()))(t).Differences
	if len(differences) != 1 {
		t.Fatalf("%+v", differences)
	}
	want.Equal(t, "the difference", differences[0].New.Verdict+" "+differences[0].Traffic+" "+differences[0].Local, "allow gre 10.0.1.0/24")
}

func TestReachShowsNames(t *testing.T) {
	p := want.Got(policyfile.Parse("f", []byte(`{version: 1, resolvers: [10.0.0.53], address_groups: [{name: m, names: [deb.debian.org, "*.example.org"]}],
  security_groups: [{name: g, rules: [{direction: egress, protocol: tcp, ports: https, remote_address_group: m}]}],
  ports: [{name: a, mac_address: 020000000002, fixed_ips: [10.0.0.1], security_groups: [g]}]}`)))(t)
	var found []string
	for _, route := range want.Got(diff.Reach(t.Context(), p, diff.Question{From: "a", To: "internet"}, time.Now()))(t) {
		if !route.Services[0].NeedsNoRule {
			found = append(found, fmt.Sprint(route.To.Description, route.To.Names, route.To.Addresses, route.Services[0].Traffic))
		}
	}
	want.Equal(t, "routes", found, []string{"*.example.org, deb.debian.org[*.example.org deb.debian.org] []tcp 443"})
}
