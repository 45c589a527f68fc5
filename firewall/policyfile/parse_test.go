package policyfile

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"go.yaml.in/yaml/v4"

	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/firewall/policy/diff"
	"github.com/ovsfw/ovsfw/fixtures/policytest"
)

func mustParse(t testing.TB, text string) *policy.Policy {
	t.Helper()
	p, err := Parse("f", []byte(text))
	if err != nil {
		t.Fatalf("%v\n%s", err, text)
	}
	return p
}

func withRule(keys string) string {
	return "version: 1\nsecurity_groups:\n  - name: g\n    rules:\n      - {direction: ingress, " + keys + "}\n"
}

func TestOtherSpellingsGiveTheSamePolicy(t *testing.T) {
	plain := withRule("protocol: tcp, ports: 22-80, remote_ip_prefix: 10.0.0.0/8") + "ports: [{name: p, mac_address: 'fa:16:3e:00:00:01', learn: dhcp}]\n"
	for _, change := range [][]string{
		{"tcp", "6"}, {"tcp", "[tcp]"}, {"10.0.0.0/8", "[10.0.0.0/8], priority: +0"}, {"tcp", `" TCP "`}, {"22-80", "'022:80'"}, {"22-80", "[22 - 80]"}, {"10.0.0.0", "10.1.2.3"}, {"direction: ingress", "Direction: INGRESS"},
		{"fa:16:3e:00:00:01", "FA-16-3E-00-00-01"}, {"\n", " # note\r\n"}, {"version", "\ufeff---\nversion"}, {"{direction: ingress,", "{<<: &in {direction: ingress}, ethertype: ipv4,"},
	} {
		if got := mustParse(t, strings.ReplaceAll(plain, change[0], change[1])); !reflect.DeepEqual(got, mustParse(t, plain)) {
			t.Errorf("%q gives %+v", change[1], got)
		}
	}
}

func TestASlipIsAnErrorAtItsPlace(t *testing.T) {
	for text, want := range map[string]string{
		withRule("protocx: tcp"):                                  `f:5:30: unknown key "protocx" in a rule; did you mean "protocol"?`,
		withRule("protocol: tpc"):                                 `f:5:40: protocol: unknown protocol "tpc"; did you mean "tcp"?`,
		withRule("remote_group: "):                                "remote_group has no value",
		withRule("remote_ip_prefix: ''"):                          "f:5:48: remote_ip_prefix has no value",
		withRule("remote_ip_prefix: ! 10.0.0.0/8"):                "f:5:48: YAML takes",
		withRule("remote_group: nope"):                            `f:5:44: group "g": unknown security group "nope"`,
		withRule("ports: 22"):                                     "ports need a protocol",
		withRule("protocol: tcp, ports: []"):                      "ports is empty",
		withRule("protocol: tcp, ports: 22.7"):                    "is not a port",
		withRule("protocol: tcp, ports: 90-80"):                   "runs backwards",
		withRule("protocol: dccp, ports: 1"):                      "not for dccp",
		withRule("protocol: icmp, icmp_code: 0"):                  "icmp_code needs icmp_type",
		withRule("protocol: tcp, protocol: udp"):                  "protocol is given twice",
		withRule("ethertype: IPv6, remote_ip_prefix: 10.0.0.0/8"): "is not an IPv6 prefix",
		"# nothing\n":             "f:1:1: the file is empty",
		"version: 2\nports: []":   "f:1:10: this fwctl reads version 1",
		"version: 1\n\tports: []": "indent with spaces",
		"version: 1\nports: [{name: a, mac_address: 020000000001}, {name: b, mac_address: 020000000001}]": `ports "a" and "b" have the same MAC`,
		"version: 1\nflod: pass\nports: 7": "f:2:1: unknown key \"flod\" in a policy; did you mean \"flood\"?\nf:3:8: ",
	} {
		if _, err := Parse("f", []byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q for:\n%s", err, want, text)
		}
	}
}

func TestASharedAddressStaysAMemberUntilItsLastHolderLeaves(t *testing.T) {
	port := "\n  - {name: p%d, mac_address: '02:00:00:00:00:0%[1]d', fixed_ips: [10.0.0.9], security_groups: [g]}"
	text := withRule("remote_group: g") + "ports:" + fmt.Sprintf(port, 1)
	both := mustParse(t, text+fmt.Sprintf(port, 2))
	if len(both.Notices) != 1 || !strings.Contains(both.Notices[0], `ports "p1" and "p2" share the address 10.0.0.9`) {
		t.Errorf("the warnings are %q", both.Notices)
	}
	if changes := diff.Changes(both, mustParse(t, text), diff.ForPlan); len(changes) != 1 || changes[0].Kind != "port" {
		t.Errorf("the changes are %+v", changes)
	}
}

func TestLimitsAreRefusedByName(t *testing.T) {
	bomb := "a0: &a0 [x, x, x, x, x, x, x, x, x, x]\n"
	for n := 1; n < 12; n++ {
		bomb += fmt.Sprintf("a%d: &a%[1]d [%s]\n", n, strings.Repeat(fmt.Sprintf("*a%d, ", n-1), 10))
	}
	for want, text := range map[string]string{
		"limit of 16 MiB": strings.Repeat("#", 17<<20), "limit of 1500000 values and lines": "[" + strings.Repeat("1,", 2e6),
		"limit of 32 levels": strings.Repeat("[", 1e5), "with aliases expanded": bomb,
	} {
		if _, err := Parse("f", []byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func validateBySchema(t *testing.T, text []byte) error {
	document, err := jsonschema.UnmarshalJSON(strings.NewReader(Schema()))
	compiler, value := jsonschema.NewCompiler(), any(nil)
	if err != nil || compiler.AddResource("schema.json", document) != nil || yaml.Unmarshal(text, &value) != nil {
		t.Fatalf("cannot read the schema (%v) or:\n%s", err, text)
	}
	data, _ := json.Marshal(value)
	value, _ = jsonschema.UnmarshalJSON(bytes.NewReader(data))
	return compiler.MustCompile("schema.json").Validate(value)
}

func TestWrittenPoliciesReadBackAndFitTheSchema(t *testing.T) {
	r := rand.New(rand.NewPCG(8, 0))
	for n := range 60 {
		p := policytest.RandomWithDenials(r)
		data, err := []func(*policy.Policy) ([]byte, error){Marshal, MarshalJSON}[n%2](p)
		if changes := diff.Changes(p, mustParse(t, string(data)), diff.ForPlan); err != nil || len(changes) > 0 || validateBySchema(t, data) != nil {
			t.Fatalf("%v, %+v, %v\n%s", err, changes, validateBySchema(t, data), data)
		}
	}
	if validateBySchema(t, []byte(withRule("protocx: tcp"))) == nil {
		t.Error("the schema admits an unknown key")
	}
}

func TestEveryExampleIsValid(t *testing.T) {
	block, count := regexp.MustCompile("(?s)```yaml\n(version: 1.*?)```"), 0
	for _, pattern := range []string{"README.md", "docs/*.md", "packaging/examples/*.yaml", "fixtures/policies/*.yaml"} {
		names, _ := filepath.Glob("../../" + pattern)
		for _, name := range names {
			data, _ := os.ReadFile(name)
			examples := [][][]byte{{nil, data}}
			if filepath.Ext(name) == ".md" {
				examples = block.FindAllSubmatch(data, -1)
			}
			for _, example := range examples {
				if count++; len(mustParse(t, string(example[1])).Notices) > 0 || validateBySchema(t, example[1]) != nil {
					t.Errorf("%s has warnings, or breaks the schema: %v", name, validateBySchema(t, example[1]))
				}
			}
		}
	}
	if count < 7 {
		t.Errorf("only %d examples were found", count)
	}
}

func FuzzParse(f *testing.F) {
	example, _ := os.ReadFile("../../fixtures/policies/example.yaml")
	f.Add(example)
	f.Add([]byte(withRule("<<: &a {protocol: udp}, ports: [1, 2:3], source_ports: 4") + "flood: pass\npermitted_ethertypes: 0x88cc"))
	f.Add([]byte(strings.Replace(everyKey, "file: drop.txt", "addresses: [203.0.113.0/24]", 1)))
	located := regexp.MustCompile(`^(f|/.+):\d+:\d+: `)
	f.Fuzz(func(t *testing.T, data []byte) {
		p, err := Parse("f", data)
		if err != nil {
			if !located.MatchString(err.Error()) {
				t.Errorf("an error without a place: %v", err)
			}
			return
		}
		written, err := MarshalJSON(p)
		if again := mustParse(t, string(written)); err != nil || len(again.Ports) != len(p.Ports) {
			t.Errorf("%v\n%s", err, written)
		}
	})
}

func TestABadAddressIsReportedOnce(t *testing.T) {
	for _, keys := range []string{"fixed_ips: [x]", "allowed_address_pairs: [x]", "allowed_address_pairs: [{ip: x}]"} {
		_, err := Parse("f", []byte("version: 1\nports: [{name: a, mac_address: 020000000001, "+keys+"}]"))
		if err == nil || strings.Contains(err.Error(), "\n") {
			t.Errorf("%s gives %v", keys, err)
		}
	}
}
