package policyfile

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/firewall/policy/diff"
	"github.com/ovsfw/ovsfw/fixtures/want"
)

const everyKey = `version: 1
unknown_ports: {security_groups: [web], learn: [dhcp], mode: audit}
log_drops: true
address_groups:
  - {name: abusers, file: drop.txt, except: [203.0.113.7]}
security_groups:
  - name: web
    rules:
      - {direction: ingress, protocol: tcp, ports: [80, 443]}
      - {direction: ingress, action: drop, remote_address_group: abusers}
      - {direction: egress, action: reject, protocol: tcp, ports: 25, log: true}
      - {direction: ingress, protocol: tcp, ports: 22, remote_ip_prefix: 198.51.100.7, expires: 2999-01-31T18:00:00+01:00}
      - {direction: ingress, protocol: tcp, ports: 21, helper: ftp}
      - {direction: ingress, protocol: udp, ports: 53, remote_group: web}
      - {direction: egress, protocol: udp, remote_group: web}
ports:
  - {name: web1, mac_address: "52:54:00:12:34:56", learn: [dhcp, ipv6], mode: audit, security_groups: [web]}
  - {name: web2, mac_address: "52:54:00:12:34:57", learn: [dhcp], log_drops: true, security_groups: [web]}
  - {name: gateway, mac_address: "52:54:00:00:00:01", fixed_ips: [192.0.2.1], serves: [dhcp, router_advertisements], security_groups: []}
tests:
  - {from: 198.51.100.9, to: web1, protocol: tcp, port: 22, expect: drop}
  - {from: 203.0.113.7, to: web1, port: 80, expect: allow}
  - {from: 203.0.113.8, to: web1, port: 80, expect: drop, description: listed}
  - {from: web1, to: "2001:db8::1", ethertype: IPv6, port: 25, source_port: 9, expect: reject}
  - {from: web2, to: web1, protocol: udp, port: 53, expect: allow}
  - {from: gateway, to: web1, protocol: icmp, icmp_type: 8, icmp_code: 1, expect: drop}
`

// besideList parses a policy whose drop.txt has, among others, the range that stand-ins come from first.
func besideList(t *testing.T, text string) (*policy.Policy, error) {
	dir := t.TempDir()
	must(t, os.WriteFile(filepath.Join(dir, "drop.txt"), []byte("203.0.113.0/24\n198.18.0.0/15\n"), 0o600))
	return Parse(filepath.Join(dir, "f"), []byte(text))
}

func TestEveryKeyIsReadWrittenAndInTheSchema(t *testing.T) {
	p := want.Got(besideList(t, everyKey))(t)
	want.Equal(t, "warnings", p.Notices, nil)
	want.NoError(t, validateBySchema(t, []byte(everyKey)))
	want.Equal(t, "the family of a denial", p.SecurityGroups[0].Rules[1].Family, policy.Both)
	want.Contains(t, fmt.Sprint(diff.Changes(nil, p, diff.ForPlan)), "until 2999-01-31T17:00:00Z", "with helper ftp", "tcp 25 (logged)",
		"learns dhcp,ipv6 audit", "learns dhcp logs drops", "serves dhcp,router_advertisements", "groups [web] learns dhcp audit", "log_drops")

	running := want.Got(besideList(t, everyKey))(t)
	running.AddressGroups, running.Blocks = p.AddressGroups, []policy.Block{{Prefix: netip.MustParsePrefix("1.0.0.0/8")}}
	running.Ports[0].LearnedIPs = []netip.Addr{netip.MustParseAddr("10.0.0.1")}
	running.Ports = append(running.Ports, policy.Port{Name: "vnet9", FromTemplate: true})
	for _, marshal := range []func(*policy.Policy) ([]byte, error){Marshal, MarshalJSON} {
		data := want.Got(marshal(running))(t)
		want.NoError(t, validateBySchema(t, data))
		again := mustParse(t, string(data))
		want.Equal(t, "the list's path", again.AddressGroups[0].FileAsWritten, p.AddressGroups[0].File)
		again.AddressGroups[0].FileAsWritten = p.AddressGroups[0].FileAsWritten
		again.Ports[2].SecurityGroups = p.Ports[2].SecurityGroups
		want.Equal(t, "the policy, read back", again, p)
	}
}

func TestSlipsInTheseKeysAreNamedAtTheirPlaces(t *testing.T) {
	for _, c := range []struct{ old, slip, want string }{
		{"action: drop", "action: deny", `f:10:38: action: unknown value "deny"; did you mean "drop"?`},
		{"action: drop", "action: ", "action has no value"},
		{"+01:00", "", "is not a time with its zone"},
		{"2999-01-31", "0001-01-01", "is not a time with its zone"},
		{"ports: 21, ", "", "f:13:53: group \"web\": helper ftp needs protocol tcp and the server's ports"},
		{"helper: ftp", "helper: tftp", "needs protocol udp"},
		{"helper: ftp", "helper: ftp, action: drop", "only a rule that allows"},
		{"  - name: web\n", "  - name: web\n    stateful: false\n", "needs a stateful group"},
		{"ports: 22", "ports: htps", `f:12:52: ports: unknown service "htps"; did you mean "ftps"?`},
		{"group: abusers", "group: abuser", `unknown address group "abuser"; add it`},
		{"group: abusers", "group: web", "use remote_group"},
		{"name: abusers, ", "", "an address group needs a name"},
		{"drop.txt", "gone.txt", "f:5:27: file: "},
		{"drop.txt", "https://example.org/drop.txt", "not a URL"},
		{"[dhcp, ipv6]", "[dhcp, slaac]", `did you mean "ipv6"`},
		{"{security_groups: [web]", "{security_groups: [wb]", `f:2:35: unknown_ports: unknown security group "wb"`},
		{"{security_groups: [web], learn: [dhcp], mode: audit}", "close", `did you mean "closed"`},
		{"port: 22, expect: drop", "port: 22", "f:21:5: a test needs expect"},
		{"port: 22, expect: drop", "expect: drop", "tcp needs a port"},
		{"198.51.100.9", "198.51.100.7", "f:21:5: the test fails: expected drop, got allow from 198.51.100.7 to web1 (tcp 198.51.100.7:49152 > "},
		{"[203.0.113.7]", "[203.0.113.7, 203.0.113.8]", `f:23:5: test "listed" fails`},
		{"action: reject", "action: drop", "expected reject, got drop"},
		{"from: web2", "from: web3", "neither an IP address nor a port"},
		{"to: web1, protocol: tcp", "to: 10.9.9.9, protocol: tcp", "nothing filters"},
	} {
		_, err := besideList(t, strings.Replace(everyKey, c.old, c.slip, 1))
		want.Fails(t, err, c.want)
	}
	for _, c := range []struct{ old, slip, want string }{
		{"ports: [80, 443]", "ports: [80, 443], remote_ip_prefix: 198.51.100.7/2", "198.51.100.7/2 means all of 192.0.0.0/2"},
		{"2999", "2001", "f:12:97: the rule expired"},
		{"learn: [dhcp], mode", "mode", "unknown_ports learns nothing"},
		{"to: web1, port: 80, expect: allow", "to: 10.9.9.9, port: 80, expect: allow", "no rule is tested"},
	} {
		p := want.Got(besideList(t, strings.Replace(everyKey, c.old, c.slip, 1)))(t)
		want.Contains(t, strings.Join(p.Notices, "\n"), c.want)
	}
}
