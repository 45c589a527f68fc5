package policyfile

import (
	"fmt"
	"strings"
	"testing"

	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/fixtures/want"
)

func TestListsSayWhichIPVersionsARuleHas(t *testing.T) {
	for keys, described := range map[string]string{
		"protocol: [tcp, udp], ports: [SSH, domain, 8000-8080]":    "ingress IPv4 tcp,udp 22,53,8000-8080",
		"remote_ip_prefix: [10.0.0.0/8, 'fd00::/8']":               "ingress IPv4+IPv6 any from 10.0.0.0/8,fd00::/8",
		"local_ip_prefix: 'fd00::1', priority: 7":                  "ingress IPv6 any to fd00::1 at priority 7",
		"protocol: [icmp, ipv6-icmp]":                              "ingress IPv4+IPv6 icmp,ipv6-icmp",
		"action: reject, protocol: [gre, esp], priority: -1":       "reject ingress IPv4+IPv6 gre,esp at priority -1",
		"remote_ip_prefix: 10.0.0.0/8, local_ip_prefix: 192.0.2.1": "ingress IPv4 any from 10.0.0.0/8 to 192.0.2.1",
	} {
		p := mustParse(t, withRule(keys))
		want.Equal(t, keys, policy.NewIndex(p).Describe(&p.SecurityGroups[0].Rules[0]), described)
	}
}

func TestASlipInAListNeverWidensARule(t *testing.T) {
	for keys, fault := range map[string]string{
		"protocol: []":                                 "f:5:40: protocol is empty",
		"remote_ip_prefix: []":                         "remote_ip_prefix is empty",
		"local_ip_prefix: []":                          "local_ip_prefix is empty",
		"protocol: [tcp, any]":                         `a list of protocols cannot have "any"`,
		"protocol: [tcp, gre], ports: 22":              "not for gre",
		"protocol: [tcp, ipv6-icmp]":                   "ipv6-icmp needs IPv6",
		"priority: high":                               `priority: "high" is not a whole number`,
		"priority: 1.5":                                `priority: "1.5" is not a whole number`,
		"protocol: [tcp, udp], ports: 21, helper: ftp": "helper ftp needs protocol tcp",
		"ethertype: IPv4, remote_ip_prefix: [10.0.0.0/8, 'fd00::/8']": "fd00::/8 is not an IPv4 prefix",
		"remote_ip_prefix: 10.0.0.0/8, local_ip_prefix: 'fd00::1'":    "have no IP version in common",
		"remote_ip_prefix: [10.0.0.0/8, 11.0.0.0/8], remote_group: g": "only one of",
	} {
		_, err := Parse("f", []byte(withRule(keys)))
		want.Fails(t, err, fault)
	}
}

const withNames = `version: 1
resolvers: [10.0.0.53]
address_groups: [{name: mirrors, names: [Deb.Debian.org., "*.example.org", bücher.example]}]
security_groups:
  - name: g
    rules:
      - {direction: egress, protocol: udp, ports: domain}
      - {direction: egress, protocol: tcp, remote_address_group: mirrors}
ports:
  - {name: a, interface: tap0, vlan: 20, mac_address: 020000000001, anti_spoofing: mac, security_groups: [g]}
  - {name: b, interface: tap0, vlan: 30, mac_address: 020000000001, fixed_ips: [10.0.0.1], security_groups: [g]}
tests:
  - {from: a, to: deb.debian.org, port: https, expect: allow}
  - {from: b, to: a.b.example.org, port: 80, expect: allow}
  - {from: b, to: example.org, port: 80, expect: drop}
  - {from: b, to: notexample.org, port: 80, expect: drop}
  - {from: a@10.0.0.53, to: 10.0.0.9, protocol: udp, source_port: 53, port: 53, expect: drop}
  - {from: a@10.0.0.54, to: 10.0.0.9, protocol: udp, source_port: 53, port: 53, expect: allow}
`

func TestNamesAndTrunksAreReadAndTested(t *testing.T) {
	p := mustParse(t, withNames)
	want.Equal(t, "names", p.AddressGroups[0].Names, []string{"deb.debian.org", "*.example.org", "xn--bcher-kva.example"})
	want.Equal(t, "warnings", p.Notices, nil)
	want.Equal(t, "what is written", mustParse(t, string(want.Got(Marshal(p))(t))), p)
	for _, c := range []struct{ old, slip, fault string }{
		{"resolvers: [10.0.0.53]", "", `f:3:41: address group "mirrors" has names, so the policy needs "resolvers"`},
		{"[10.0.0.53]", "[10.0.0.53, 127.0.0.53]", "f:2:24: resolvers: 127.0.0.53 is no address at which a VM can reach a DNS server"},
		{"[10.0.0.53]", "10.0.0.53:53", "is not one IP address, without a port"},
		{"Deb.Debian.org.", `"https://deb.debian.org"`, "it can have no scheme, port or path"},
		{"Deb.Debian.org.", `"deb.*.org"`, "a * only as its first label"},
		{"Deb.Debian.org.", `"*"`, "is not a DNS name"},
		{"Deb.Debian.org.", "192.0.2.1", "is an address; put it in addresses"},
		{"protocol: tcp,", "action: drop,", "only a rule that allows can use it"},
		{"name: g\n", "name: g\n    stateful: false\n", "which need a stateful group"},
		{"vlan: 30", "vlan: 20", `both name interface "tap0"; on a trunk, give each its own vlan`},
		{"vlan: 30", "vlan: 0", "is not a VLAN from 1 to 4094"},
		{"vlan: 30", "port_security_enabled: false", "port security can be off only for a whole interface"},
		{"anti_spoofing: mac", "anti_spoofing: false", "use one of: ip, mac"},
	} {
		_, err := Parse("f", []byte(strings.Replace(withNames, c.old, c.slip, 1)))
		want.Fails(t, err, c.fault)
	}
	want.Contains(t, fmt.Sprint(mustParse(t, strings.Replace(withNames, "ports: domain", "ports: domain, remote_ip_prefix: 10.0.0.9", 1)).Notices),
		`f:10:5: port "a" uses names, but may ask none of the resolvers`)
}

func TestARuleThatNeverDecidesIsNamedWithThoseThatHideIt(t *testing.T) {
	const policyWith = `version: 1
address_groups: [{name: office, addresses: [10.1.0.0/16]}]
security_groups:
  - name: g
    rules:
      - {direction: ingress, %s}
  - name: base
    rules:
      - {direction: ingress, %s}
      - {direction: ingress, action: drop, protocol: tcp, ports: 1-99, remote_ip_prefix: 10.0.0.0/8}
ports:
  - {name: a, mac_address: 020000000001, fixed_ips: [10.0.0.1], security_groups: [g, base]}
  - {name: b, mac_address: 020000000002, learn: [dhcp], security_groups: [%s]}
`
	for _, c := range []struct{ rule, other, groupsOfB, hiddenBy string }{
		{"protocol: udp", "action: reject", "base", "f:9"},
		{"protocol: udp", "action: reject, priority: -1", "base", ""},
		{"protocol: udp", "action: reject", "g", ""},
		{"protocol: udp", "action: reject, expires: 2999-01-01T00:00:00Z", "base", ""},
		{"protocol: udp", "protocol: udp", "base", ""},
		{"protocol: udp", "protocol: [tcp, udp], priority: 1", "base", "f:9"},
		{"protocol: udp, ethertype: both", "action: drop, ethertype: IPv4", "base", ""},
		{"protocol: tcp, ports: 22, remote_address_group: office", "protocol: gre", "base", "f:10"},
		{"protocol: tcp, ports: 22, remote_group: g", "protocol: gre", "base", "f:10"},
		{"protocol: tcp, ports: 22, remote_group: base", "protocol: gre", "base", ""},
		{"protocol: tcp, ports: 22, remote_group: base", "action: drop, remote_group: base", "base", "f:9"},
		{"protocol: tcp, ports: 90-110, remote_ip_prefix: 10.2.0.0/16", "action: drop, protocol: tcp, ports: 100-110", "base", "f:9 f:10"},
		{"protocol: tcp, ports: 90-111, remote_ip_prefix: 10.2.0.0/16", "action: drop, protocol: tcp, ports: 100-110", "base", ""},
		{"protocol: udp", "action: drop, local_ip_prefix: 10.0.0.7", "base", ""},
	} {
		var hiddenBy []string
		for _, warning := range mustParse(t, fmt.Sprintf(policyWith, c.rule, c.other, c.groupsOfB)).Notices {
			for _, place := range []string{"f:9", "f:10"} {
				if strings.HasPrefix(warning, `f:6:9: group "g": the rule "ingress`) && strings.Contains(warning, `(group "base", `+place+")") {
					hiddenBy = append(hiddenBy, place)
				}
			}
		}
		if got := strings.Join(hiddenBy, " "); got != c.hiddenBy {
			t.Errorf("{%s} beside {%s} is hidden by %q, want %q", c.rule, c.other, got, c.hiddenBy)
		}
	}
}

func TestAPortThatCanHaveNoAddressGetsAWarning(t *testing.T) {
	for keys, warnings := range map[string]int{
		"": 1, "fixed_ips: []": 1, "fixed_ips: 10.0.0.1": 0, "learn: dhcp": 0, "anti_spoofing: mac": 0, "allowed_address_pairs: 10.0.0.0/24": 0, "port_security_enabled: false": 0,
	} {
		notices := mustParse(t, "version: 1\nports: [{name: p, mac_address: 020000000001, "+keys+"}]").Notices
		want.Equal(t, keys, strings.Count(fmt.Sprint(notices), `f:2:9: port "p" can have no address`), warnings)
	}
}
