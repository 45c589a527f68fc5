package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/mattn/go-runewidth"

	"github.com/ovsfw/ovsfw/firewall"
	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/firewall/policy/diff"
	"github.com/ovsfw/ovsfw/fixtures/policytest"
	"github.com/ovsfw/ovsfw/fixtures/want"
)

const example = "../../fixtures/policies/example.yaml"

// fwctl runs where there is no switch.
func fwctl(t *testing.T, line string) (status int, stdout, stderr string) {
	t.Setenv("OVS_RUNDIR", t.TempDir())
	t.Setenv("FWCTL_STATE_DIR", t.TempDir())
	var out, errs strings.Builder
	status = run(t.Context(), strings.Fields(line), &out, &errs)
	return status, out.String(), errs.String()
}

func TestStatusesAndWords(t *testing.T) {
	twins := filepath.Join(t.TempDir(), "twins.yaml")
	if err := os.WriteFile(twins, []byte("version: 1\nports: [{name: a, mac_address: 020000000001, fixed_ips: 10.0.0.1}, {name: b, mac_address: 020000000002, fixed_ips: 10.0.0.1}]"), 0o600); err != nil {
		t.Fatal(err)
	}
	explain := "explain -f " + example + " --to node1 "
	for _, c := range []struct {
		line   string
		status int
		words  string
	}{
		{"check -f " + example, 0, "valid: 2 security groups with 4 rules"},
		{"check -f nope.yaml", 2, "nope.yaml: no such file"},
		{explain + "--from 10.19.0.35 --protocol ipip", 0, "allow: group k8s allows ingress IPv4 ipip from group k8s"},
		{explain + "--from 11.0.0.1 --protocol tcp --port 30000", 0, "tcp 30000-32767 from 10.0.0.0/8 (wrong remote address)"},
		{explain + "--from nobody --protocol ipip", 2, "neither an IP address nor a port"},
		{"explain -f " + twins + " --from 10.0.0.1 --to b --protocol gre", 2, `ports "a" and "b" both have`},
		{"apply", 2, "name one source"},
		{"aply", 2, "apply"},
		{"apply -f " + example, 1, "is Open vSwitch running"},
		{"apply --flood filter -f " + example, 2, "keys in it"},
		{"daemon -f " + example + " --transport-url rabbit://x", 2, "goes with --os-cloud"},
		{"status", 1, "unhealthy"},
		{"version -o xml", 2, "text or json"},
	} {
		if status, stdout, stderr := fwctl(t, c.line); status != c.status || !strings.Contains(stdout+stderr, c.words) {
			t.Errorf("%s: status %d\n%s%s", c.line, status, stdout, stderr)
		}
	}
}

func TestJSONIsAloneOnStandardOutput(t *testing.T) {
	for _, line := range []string{
		"version", "schema", "status", "check -f " + example, "check -f nope", "export -f " + example,
		"import ../../fixtures/neutron/cli-port-show.json", "explain -f " + example + " --from 192.0.2.1 --to node1 --protocol icmp",
	} {
		if _, stdout, _ := fwctl(t, line+" --output json"); !json.Valid([]byte(stdout)) {
			t.Errorf("%s prints:\n%s", line, stdout)
		}
	}
}

func TestTablesFitAndTextStaysText(t *testing.T) {
	var out strings.Builder
	page{Writer: &out, width: 30}.table([]string{"PORT", "REASON"}, [][]string{{"\x1b[2J数据库服务器", strings.Repeat("a long reason ", 6)}})
	for line := range strings.Lines(out.String()) {
		if runewidth.StringWidth(strings.TrimSpace(line)) > 30 || strings.Contains(line, "\x1b") {
			t.Errorf("%q", line)
		}
	}
	out.Reset()
	page{Writer: &out, width: 20, cuts: true}.table([]string{"PORT", "REASON"}, [][]string{{"a", strings.Repeat("a long reason ", 6)}})
	want.Equal(t, "a table that is cut", out.String(), "PORT  REASON\na     a long reason…\n")
	if newPage(&out).paint("drop") != "drop" || (page{colour: true}).paint("drop") == "drop" {
		t.Error("colour is for terminals, and only for them")
	}
}

func TestTheManualNamesRealCommandsAndFlags(t *testing.T) {
	pages, _ := filepath.Glob("../../docs/*.md")
	var manual string
	for _, name := range append(pages, "../../README.md") {
		data, _ := os.ReadFile(name)
		manual += string(data)
	}
	for _, line := range regexp.MustCompile(`(?m)^(?:\$ )?(?:sudo )?fwctl ([a-z][^#>|\n]*)`).FindAllStringSubmatch(manual, -1) {
		command, arguments, err := (&app{}).rootCommand().Find(strings.Fields(line[1]))
		if err != nil || command.ParseFlags(arguments) != nil || command.ValidateRequiredFlags() != nil {
			t.Errorf("the manual has: fwctl %s", line[1])
		}
	}
	for _, command := range (&app{}).rootCommand().Commands() {
		for _, flag := range regexp.MustCompile(`(?m)^ +(?:-\w, )?(--[\w-]+)`).FindAllStringSubmatch(command.LocalFlags().FlagUsages(), -1) {
			if !strings.Contains(manual, flag[1]) && flag[1] != "--file" {
				t.Errorf("the manual lacks %s %s", command.Name(), flag[1])
			}
		}
	}
}

func TestTimesTakeDaysAndWeeks(t *testing.T) {
	for text, hours := range map[string]time.Duration{"1d": 24, "1.5d": 36, "2w3d12h": 420, "120m": 2} {
		command, _, err := (&app{}).rootCommand().Find([]string{"block"})
		want.NoError(t, errors.Join(err, command.Flags().Set("for", text)))
		want.Equal(t, text, want.Got(command.Flags().GetDuration("for"))(t), hours*time.Hour)
	}
	_, _, stderr := fwctl(t, "block 192.0.2.1 --for 1y")
	want.Contains(t, stderr, "such as 90s, 15m, 12h, 1d or 2w")
}

func TestAFleetsPortsNeedNotFitOnOneBridge(t *testing.T) {
	p := &policy.Policy{}
	for n := range 25_000 {
		high, low := byte(n>>8), byte(n)
		p.Ports = append(p.Ports, policy.Port{
			Name: fmt.Sprint("vm", n), MAC: policy.MAC{2, 0, 0, 0, high, low},
			FixedIPs: []netip.Addr{netip.AddrFrom4([4]byte{10, 0, high, low}), netip.AddrFrom16([16]byte{0xfd, 14: high, low})},
		})
	}
	want.NoError(t, firewall.Check(p, true))
	want.Fails(t, firewall.Check(p, false), "with the other ports it needs more than")
}

func TestHistoryCallsAChangedItemChanged(t *testing.T) {
	before, after := policytest.TwoVMs(53), policytest.TwoVMs(53)
	after.Ports[0].Audit = true
	want.Contains(t, firstChange(diff.Changes(before, after, diff.ForHistory)), "change port a: ", " audit")
}
