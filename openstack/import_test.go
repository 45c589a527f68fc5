package openstack

import (
	"encoding/json"
	"os"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/firewall/policy/diff"
)

func fixture(t testing.TB, name string) string {
	data, err := os.ReadFile("../fixtures/neutron/" + name)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func imported(texts ...string) (*policy.Policy, error) {
	var importer Importer
	for _, text := range texts {
		importer.Add("f", []byte(text))
	}
	return importer.Policy()
}

func TestEveryFormOfAGroupImportsAlike(t *testing.T) {
	fromAPI, err := imported(fixture(t, "api-security-groups.json"), fixture(t, "api-ports.json"), fixture(t, "api-address-groups.json"))
	if err != nil || len(fromAPI.Ports) == 0 || len(fromAPI.AddressGroups[0].Addresses) == 0 {
		t.Fatalf("%v: %+v", err, fromAPI)
	}
	for _, name := range []string{"web.json", "web.yaml", "stateless.json", "stateless.yaml"} {
		p, err := imported(fixture(t, "cli-sg-show-"+name), fixture(t, "cli-port-show.json"), fixture(t, "cli-address-group-show.json"))
		if err != nil {
			t.Fatal(err)
		}
		group := p.SecurityGroups[0]
		if want := policy.NewIndex(fromAPI).Group(group.Name); len(group.Rules) == 0 || group.Stateless != strings.HasPrefix(name, "stateless") || !reflect.DeepEqual(&group, want) {
			t.Errorf("%s gives\n%+v, and the API\n%+v", name, group, want)
		}
	}
}

func TestImportRefusesWhatWouldWidenARule(t *testing.T) {
	rule := "id: g\nrules:\n- {direction: ingress, "
	for text, want := range map[string]string{
		fixture(t, "cli-rule-list.json"): "security group rule list", fixture(t, "cli-rule-list.yaml"): "security group rule list",
		fixture(t, "cli-rule-list.csv"): "f:1:", rule + "protocx: tcp}": `did you mean "protocol"`,
		rule + "port_range: 22}": `f:3:36: unknown key "port_range"`, rule + "remote_group: web}": `unknown key "remote_group"`,
		rule + "remote_ip_prefix: 10.0.0.0/33}": "f:3:3: ",
	} {
		if _, err := imported(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q for %.80q", err, want, text)
		}
	}
}

func FuzzImport(f *testing.F) {
	for _, name := range []string{"cli-sg-show-stateless.yaml", "cli-port-show.json", "api-address-groups.json"} {
		f.Add(fixture(f, name))
	}
	located := regexp.MustCompile(`^f:\d+:\d+: `)
	f.Fuzz(func(t *testing.T, text string) {
		if _, err := imported(text); err != nil && !located.MatchString(err.Error()) {
			t.Errorf("an error without a place: %v", err)
		}
	})
}

const syncSeed = `{"ports": [{"id": "a", "mac_address": "fa:16:3e:00:00:01", "fixed_ips": ["10.0.0.1"], "security_groups": ["g"]}], "trusted": ["t"],
	"rules": {"g": [{"direction": "ingress", "remote_group_id": "g"}]}, "members": {"g": {"IPv4": [["10.0.0.2","fa:16:3e:00:00:02"], ["10.0.0.3", null]]}}}`

func synced(text string, previous *policy.Policy, plugged ...string) *policy.Policy {
	var request syncRequest
	if json.Unmarshal([]byte(text), &request) != nil {
		return nil
	}
	return request.policy(policy.Settings{}, previous, plugged)
}

func TestARestartedAgentRemovesNoLivePortsPolicy(t *testing.T) {
	before := synced(syncSeed, nil)
	if len(before.Ports) != 2 || len(before.SecurityGroups[0].Members) != 2 {
		t.Fatalf("%+v", before)
	}
	if changes := diff.Changes(before, synced(`{"trusted": ["t"]}`, before, "a", "t"), diff.ForPlan); len(changes) > 0 {
		t.Errorf("a port that has yet to be mentioned changed: %+v", changes)
	}
	for _, after := range []*policy.Policy{synced(`{"trusted": ["t"]}`, before, "t"), synced(`{"removed": ["a"]}`, before, "a", "t")} {
		if len(after.Ports) != 1 {
			t.Errorf("a port that is gone stays: %+v", after.Ports)
		}
	}
}

func FuzzDriverRequest(f *testing.F) {
	f.Add(syncSeed)
	f.Fuzz(func(t *testing.T, text string) {
		if p := synced(text, synced(syncSeed, nil)); p != nil && p.Validate() != nil && !strings.Contains(p.Validate().Error(), "name") {
			t.Errorf("one bad value spoils the whole policy: %v", p.Validate())
		}
	})
}
