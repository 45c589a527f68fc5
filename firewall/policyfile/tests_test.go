package policyfile

import (
	"fmt"
	"strings"
	"testing"

	"github.com/ovsfw/ovsfw/fixtures/want"
)

func TestADenialMustHoldForEverySenderThatCouldUseTheAddress(t *testing.T) {
	const head = `version: 1
security_groups: [{name: open, rules: [{direction: egress}, {direction: ingress}]}]
tests: [{from: 10.0.0.250, to: 192.0.2.1, port: 25, expect: %s}]
ports:
`
	const (
		shut = "  - {name: shut, mac_address: 020000000001, allowed_address_pairs: 10.0.0.250}\n"
		open = "  - {name: open, mac_address: 020000000002, allowed_address_pairs: 10.0.0.250, security_groups: open}\n"
		wide = "  - {name: wide, mac_address: 020000000003, allowed_address_pairs: 10.0.0.0/24, security_groups: open}\n"
	)
	for _, c := range []struct{ expect, ports, fault string }{
		{"drop", shut + open, "got allow from open to 192.0.2.1"},
		{"drop", open + shut, "got allow from open to 192.0.2.1"},
		{"drop", shut + wide, "got allow from wide to 192.0.2.1"},
		{"allow", open + shut, "got drop from shut to 192.0.2.1"},
		{"allow", open + strings.Replace(wide, ", security_groups: open", "", 1), ""},
		{"drop", shut, ""},
	} {
		_, err := Parse("f", []byte(fmt.Sprintf(head, c.expect)+c.ports))
		if c.fault == "" {
			want.NoError(t, err)
		} else {
			want.Fails(t, err, c.fault)
		}
	}
}

func TestATestThatWillFailWhenARuleExpiresGetsAWarning(t *testing.T) {
	notices := func(rules string) string {
		return fmt.Sprint(mustParse(t, "version: 1\nsecurity_groups: [{name: g, rules: ["+rules+"]}]\n"+
			"ports: [{name: vm, mac_address: 020000000001, fixed_ips: 10.0.0.1, security_groups: g}]\n"+
			"tests: [{from: 192.0.2.1, to: vm, port: 22, expect: allow}]").Notices)
	}
	const first, second = "{direction: ingress, expires: 2998-01-01T00:00:00Z},", "{direction: ingress, expires: 2999-01-01T00:00:00Z},"
	want.Contains(t, notices(first+second), "f:4:9: the test will fail from 2999-01-01T00:00:00Z, when a rule expires")
	want.Equal(t, "beside a lasting rule", notices(first+"{direction: ingress}"), "[]")
}
