package openstack

import (
	"net/http"
	"strings"
	"testing"
)

func TestAReplyThatLacksAKeyIsRefused(t *testing.T) {
	f, c := newCloud(t)
	f.ids, f.resources["ports"] = f.ids[:1], f.resources["ports"][:2]
	port, member, group := f.resources["ports"][0], f.resources["ports"][1], f.resources["security_groups"][0]
	rule := wholeRule(object{"id": "r2", "remote_address_group_id": "ag"})
	fixedIP, pair := object{"ip_address": "10.0.0.1"}, object{"ip_address": "10.0.0.2", "mac_address": "fa:16:3e:00:01:00"}
	addressGroup := object{"id": "ag", "addresses": []string{"10.1.0.0/16"}}
	f.resources["address_groups"] = []object{addressGroup}
	group["stateful"], group["security_group_rules"] = false, append(group["security_group_rules"].([]object), rule)
	port["port_security_enabled"], port["fixed_ips"], port["allowed_address_pairs"] = true, []object{fixedIP}, []object{pair}
	member["allowed_address_pairs"] = []object{}
	first := mustLoad(t, f, c)
	for _, test := range []struct {
		from object
		keys string
	}{
		{rule, "direction ethertype protocol port_range_min port_range_max remote_ip_prefix remote_group_id remote_address_group_id"},
		{port, "mac_address fixed_ips security_groups admin_state_up device_owner port_security_enabled allowed_address_pairs"},
		{member, "mac_address fixed_ips security_groups allowed_address_pairs"},
		{group, "stateful"},
		{addressGroup, "addresses"},
		{fixedIP, "ip_address"},
		{pair, "ip_address mac_address"},
	} {
		for key := range strings.FieldsSeq(test.keys) {
			kept := test.from[key]
			f.set(func() { delete(test.from, key) })
			if _, err := c.Load(t.Context(), f.ids); err == nil || !strings.Contains(err.Error(), "the key "+key) {
				t.Errorf("without %s: %v", key, err)
			}
			f.set(func() { test.from[key] = kept })
			if mustLoad(t, f, c) != first {
				t.Fatalf("the policy changed for want of %s", key)
			}
		}
	}
}

func TestRulesNeedNoAddressGroupKeyWhereThereAreNoAddressGroups(t *testing.T) {
	f, c := newCloud(t)
	delete(f.resources["security_groups"][0]["security_group_rules"].([]object)[0], "remote_address_group_id")
	mustLoad(t, f, c)
	f.set(func() {
		f.fault = func(w http.ResponseWriter, r *http.Request) bool {
			isUnknown := strings.HasSuffix(r.URL.Path, "address-groups")
			if isUnknown {
				w.WriteHeader(http.StatusNotFound)
			}
			return isUnknown
		}
	})
	mustLoad(t, f, c)
}
