package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ovsfw/ovsfw/fixtures/want"
)

func tempFile(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "file")
	want.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

const denyingPolicy = `version: 1
security_groups:
  - name: g
    rules:
      - {direction: egress}
      - {direction: egress, action: reject, protocol: tcp, ports: 25}
      - {direction: ingress, protocol: udp, ports: 5353, remote_group: g}
ports:
  - {name: a, mac_address: 020000000001, fixed_ips: [10.0.0.1], security_groups: [g]}
  - {name: new, mac_address: 020000000002, learn: [dhcp], mode: audit, security_groups: [g]}
  - {name: bare, mac_address: 020000000003, fixed_ips: [10.0.0.3]}
`

func TestExplainKnowsDenialsAuditLearningAndMulticast(t *testing.T) {
	path := tempFile(t, denyingPolicy)
	for question, words := range map[string][]string{
		"--from a --to bare --protocol tcp --port 25":             {"reject: tcp", "sender a: reject: group g rejects egress IPv4+IPv6 tcp 25"},
		"--from a --to new --protocol tcp --port 80":              {"allow: tcp", "allow, in audit mode; it would drop: no ingress rule", "made-up"},
		"--from new --to a --protocol udp --port 5353":            {"receiver a: allow: group g allows"},
		"--from a --to 224.0.0.251 --protocol udp --port 5353":    {"allow: udp", "listener new: allow: group g", "listener bare: drop"},
		"--from bare --to 224.0.0.251 --protocol udp --port 5353": {"drop: udp"},
		"--from a --to ff02::2 --protocol icmp --icmp-type 133":   {"allow: ipv6-icmp fe80::"},
		"--from 224.0.0.251 --to a --protocol udp --port 5353":    {"nothing is sent from"},
		"--from a --to bare --protocol tcp --port ssh":            {"> 10.0.0.3:22"},
	} {
		_, stdout, stderr := fwctl(t, "explain -f "+path+" "+question)
		want.Contains(t, stdout+stderr, words...)
	}
}

func TestAPolicyThatFailsItsTestIsRefused(t *testing.T) {
	path := tempFile(t, denyingPolicy+"tests: [{from: a, to: new, port: 80, expect: allow}]\n")
	for _, command := range []string{"check", "apply", "daemon"} {
		status, _, stderr := fwctl(t, command+" -f "+path)
		want.Equal(t, "the status of "+command, status, exitUsage)
		want.Contains(t, stderr, path+":12:9: the test fails: expected allow, got drop")
	}
}

func TestExplainLeavesExpiredRulesOut(t *testing.T) {
	path := tempFile(t, strings.Replace(denyingPolicy, "ports: 25}", "ports: 25, expires: 2020-01-31T19:00:00Z}", 1))
	_, stdout, _ := fwctl(t, "explain -f "+path+" --from a --to 192.0.2.1 --port 25")
	want.Contains(t, stdout, "allow: tcp 10.0.0.1:49152 > 192.0.2.1:25")
}

func TestExplainAndDiffTakeAPolicyThatFailsItsTest(t *testing.T) {
	path := tempFile(t, denyingPolicy+"tests: [{from: a, to: new, port: 80, expect: allow}]\n")
	for command, answer := range map[string]string{
		"explain --from a --to bare --port 80 -f": "receiver bare: drop",
		"diff " + tempFile(t, denyingPolicy):      "no difference",
	} {
		status, stdout, stderr := fwctl(t, command+" "+path)
		want.Equal(t, "the status of "+command, status, 0)
		want.Contains(t, stdout, answer)
		want.Contains(t, stderr, path+":12:9: the test fails")
	}
}

const balancers = `version: 1
security_groups: [{name: g, rules: [{direction: egress}, {direction: ingress, protocol: tcp, ports: 443}]}]
ports:
  - {name: lb1, mac_address: 020000000001, fixed_ips: [10.0.0.1], allowed_address_pairs: [10.0.0.100], security_groups: [g]}
  - {name: lb2, mac_address: 020000000002, fixed_ips: [10.0.0.2], allowed_address_pairs: [10.0.0.100], security_groups: [g]}
tests: [{from: lb1, to: 10.0.0.100, port: 443, expect: allow}]
`

func TestAPortThatSendsToASharedAddressSendsToAnotherHolder(t *testing.T) {
	_, stdout, stderr := fwctl(t, "explain -f "+tempFile(t, balancers)+" --from lb1 --to 10.0.0.100 --port 443")
	want.Contains(t, stdout, "allow: tcp", "receiver lb2: allow")
	want.Equal(t, "warnings", stderr, "")
}

func TestDiffNamesTheAddressThatAPortLoses(t *testing.T) {
	without := strings.Replace(balancers, "allowed_address_pairs: [10.0.0.100], ", "", 1)
	_, stdout, _ := fwctl(t, "diff "+tempFile(t, balancers)+" "+tempFile(t, without))
	want.Contains(t, stdout, "lb1: allow -> drop: egress IPv4 anything but udp 68 to anywhere\n  only at the port's address: 10.0.0.100\n")
}

func TestStrictMakesAWarningFail(t *testing.T) {
	h := newHost(t)
	path := h.write("policy.yaml", "version: 1\nports: [{name: p, mac_address: 020000000001}]\n")
	for flags, expected := range map[string]int{"": exitDone, "--strict": exitUsage} {
		status, stdout, stderr := h.try("check -o json -f " + path + " " + flags)
		want.Equal(t, "the status with "+flags, status, expected)
		want.Contains(t, stdout, fmt.Sprint(`"valid": `, expected == exitDone), "can have no address")
		want.Contains(t, stderr, "can have no address")
	}
}
