package openstack

import (
	"fmt"
	"strings"
	"testing"

	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/fixtures/want"
)

// tenants returns a cloud in which the networks front and back share a router, and other, with front's addresses, has its own.
// Island has none, public is external, and paused's router is down.
func tenants(t *testing.T) *CloudSource {
	f, cloud := newCloud(t)
	port := func(id, network, owner, device string, ips ...string) object {
		fixed := []object{}
		for _, ip := range ips {
			fixed = append(fixed, object{"ip_address": ip})
		}
		return object{
			"id": id, "name": strings.TrimSuffix(id, "-2"), "network_id": network, "project_id": "of-" + network, "device_owner": owner, "device_id": device,
			"mac_address": "fa:16:3e:00:00:01", "fixed_ips": fixed, "security_groups": []string{}, "admin_state_up": true,
		}
	}
	const vm, router = "compute:nova", "network:router_interface"
	ports := []object{
		port("app", "front", vm, "", "10.0.0.6"), port("db", "back", vm, "", "10.1.0.5", "fd00:1::5"), port("edge", "public", vm, "", "203.0.113.50"),
		port("hermit", "island", vm, "", "10.9.0.5"), port("r1-back", "back", router, "r1"), port("r1-front", "front", router, "r1"),
		port("r2-other", "other", router, "r2"), port("stranger", "other", vm, "", "10.0.0.7"), port("vip", "front", "", "", "10.0.0.100"),
		port("web", "front", vm, "", "10.0.0.5", "fd00::5"), port("web-2", "other", vm, "", "10.0.0.5"),
		port("x-fast", "front", vm, "", "10.0.0.8"), port("x-r3", "paused", router, "r3"), port("x-sleeper", "paused", vm, "", "10.3.0.5"),
	}
	ports[len(ports)-3]["binding:vif_type"] = "hw_veb"
	ports[0]["allowed_address_pairs"] = []object{{"ip_address": "10.0.0.100", "mac_address": nil}}
	ports[0]["security_groups"] = []string{"g"}
	gateway := func(ip string) object {
		return object{"enable_snat": true, "external_fixed_ips": []object{{"ip_address": ip}}}
	}
	f.set(func() {
		f.resources["ports"] = ports
		f.resources["networks"] = []object{{"id": "public", "router:external": true}}
		f.resources["routers"] = []object{
			{"id": "r1", "external_gateway_info": gateway("203.0.113.1")}, {"id": "r2", "external_gateway_info": gateway("203.0.113.2")},
			{"id": "r3", "external_gateway_info": gateway("203.0.113.3"), "admin_state_up": false},
		}
		f.resources["floatingips"] = []object{
			{"id": "f1", "floating_ip_address": "203.0.113.10", "fixed_ip_address": "10.0.0.5", "port_id": "web"},
			{"id": "f2", "floating_ip_address": "203.0.113.11", "fixed_ip_address": "10.1.0.5", "port_id": "db"},
			{"id": "f3", "floating_ip_address": "203.0.113.12", "fixed_ip_address": nil, "port_id": nil},
			{"id": "f4", "floating_ip_address": "203.0.113.13", "fixed_ip_address": "10.3.0.5", "port_id": "x-sleeper"},
		}
	})
	source := &CloudSource{}
	source.client.Store(cloud)
	return source
}

func TestATraceFollowsNetworksRoutersAndFloatingIPs(t *testing.T) {
	source := tenants(t)
	for _, c := range []struct{ from, to, path, words string }{
		{"app", "10.0.0.5", "app {10.0.0.6 10.0.0.5} {10.0.0.6 10.0.0.5} web", ""},
		{"stranger", "10.0.0.5", "stranger {10.0.0.7 10.0.0.5} {10.0.0.7 10.0.0.5} web-2", ""},
		{"10.0.0.5", "db", "web {10.0.0.5 10.1.0.5} {10.0.0.5 10.1.0.5} db", "router r1 joins the networks front and back"},
		{"db", "10.0.0.100", "db {10.1.0.5 10.0.0.100} {10.1.0.5 10.0.0.100} app", "router r1"},
		{"db", "fd00::5", "db {fd00:1::5 fd00::5} {fd00:1::5 fd00::5} web", "router r1"},
		{"198.51.100.7", "203.0.113.10", " {198.51.100.7 203.0.113.10} {198.51.100.7 10.0.0.5} web", "leads to 10.0.0.5, of port web"},
		{"db", "203.0.113.10", "db {10.1.0.5 203.0.113.10} {203.0.113.11 10.0.0.5} web", "sees the sender as 203.0.113.11"},
		{"stranger", "203.0.113.10", "stranger {10.0.0.7 203.0.113.10} {203.0.113.2 10.0.0.5} web", "sees the sender as 203.0.113.2"},
		{"app", "edge", "app {10.0.0.6 203.0.113.50} {203.0.113.1 203.0.113.50} edge", "sees the sender as"},
		{"203.0.113.11", "198.51.100.7", "db {10.1.0.5 198.51.100.7} {10.1.0.5 198.51.100.7} ", ""},
		{"198.51.100.7", "db", " {198.51.100.7 203.0.113.11} {198.51.100.7 10.1.0.5} db", "only at its floating IP 203.0.113.11"},
		{"198.51.100.7", "edge", " {198.51.100.7 203.0.113.50} {198.51.100.7 203.0.113.50} edge", ""},
		{"app", "10.0.0.99", "app {10.0.0.6 10.0.0.99} {10.0.0.6 10.0.0.99} ", "no port of the cloud has the address 10.0.0.99"},
		{"app", "x-fast", "app {10.0.0.6 10.0.0.8} {10.0.0.6 10.0.0.8} ", "port x-fast is an SR-IOV port"},
		{"198.51.100.7", "stranger", " {198.51.100.7 10.0.0.7} {198.51.100.7 10.0.0.7} stranger", "broken: nothing leads from outside to port stranger"},
		{"hermit", "198.51.100.7", "hermit {10.9.0.5 198.51.100.7} {10.9.0.5 198.51.100.7} ", "broken: no router of the sender's network island"},
		{"198.51.100.7", "203.0.113.13", " {198.51.100.7 203.0.113.13} {198.51.100.7 10.3.0.5} x-sleeper", "broken: no running router serves"},
		{"x-sleeper", "203.0.113.10", "x-sleeper {10.3.0.5 203.0.113.10} {10.3.0.5 10.0.0.5} web", "broken: no router of the sender's network paused"},
		{"stranger", "db", "stranger {10.0.0.7 10.1.0.5} {10.0.0.7 10.1.0.5} db", "broken: the networks other and back are apart"},
		{"hermit", "10.0.0.5", "hermit {10.9.0.5 10.0.0.5} {10.9.0.5 10.0.0.5} ", "broken: 10.0.0.5 is on 2 networks, and all are apart"},
		{"hermit", "203.0.113.10", "hermit {10.9.0.5 203.0.113.10} {10.9.0.5 10.0.0.5} web", "broken: no router of the sender's network island has a gateway"},
		{"app", "203.0.113.12", "app {10.0.0.6 203.0.113.12} {10.0.0.6 203.0.113.12} ", "broken: the floating IP 203.0.113.12 is not associated"},
	} {
		path := want.Got(source.Trace(t.Context(), policy.Test{From: c.from, To: c.to}))(t)
		want.Equal(t, c.from+" to "+c.to, fmt.Sprint(path.Sender, " ", path.Sent, path.Received, " ", path.Receiver), c.path)
		want.Contains(t, fmt.Sprint(path.Notes, " broken: ", path.Broken), c.words)
		want.Equal(t, c.from+" to "+c.to+" is broken", path.Broken != "", strings.HasPrefix(c.words, "broken"))
	}
}

func TestATraceAsksWhichPortIsMeant(t *testing.T) {
	source := tenants(t)
	for _, c := range []struct{ from, to, words string }{
		{"web", "db", "several ports are called \"web\"; give one's ID: web (project of-front), web-2 (project of-other)"},
		{"198.51.100.7", "10.0.0.5", "ports on several networks have the address 10.0.0.5; give one's ID: web (project of-front), web-2"},
		{"nobody", "db", `no port called "nobody"`},
		{"app", "fd00::5", "no addresses of one IP version"},
	} {
		_, err := source.Trace(t.Context(), policy.Test{From: c.from, To: c.to})
		want.Fails(t, err, c.words)
	}
}

func TestPortsAreFoundByNameOrAllOfVMs(t *testing.T) {
	source := tenants(t)
	want.Equal(t, "named ports", want.Got(source.FindPorts(t.Context(), []string{"hermit", "db", "db"}))(t), []string{"db", "hermit"})
	want.Equal(t, "all", want.Got(source.FindPorts(t.Context(), nil))(t), []string{"app", "db", "edge", "hermit", "stranger", "web", "web-2", "x-fast", "x-sleeper"})
}
