package openstack

import (
	"context"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ovsfw/ovsfw/firewall/policy"
)

type object = map[string]any

// A fakeCloud produces the faults that real Keystone and Neutron will not on demand.
type fakeCloud struct {
	*httptest.Server
	mu        sync.Mutex
	resources map[string][]object
	ids       []string
	token     int
	// secret is what a login must have.
	secret string
	// fault, unless nil, may answer a request to Neutron in its place.
	fault func(http.ResponseWriter, *http.Request) bool
}

func (f *fakeCloud) set(change func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	change()
}

func (f *fakeCloud) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	f.mu.Lock()
	defer f.mu.Unlock()
	w.Header().Set("Content-Type", "application/json")
	switch {
	case r.Method == http.MethodPost && !f.admits(r):
		w.WriteHeader(http.StatusUnauthorized)
	case r.Method == http.MethodPost:
		w.Header().Set("X-Subject-Token", strconv.Itoa(f.token))
		w.WriteHeader(http.StatusCreated)
		fmt.Fprintf(w, `{"token": {"catalog": [{"type": "network", "endpoints": [{"interface": "public", "region": "two", "url": "%s/wrong"},
			{"interface": "internal", "region": "one", "url": "%[1]s/wrong"}, {"interface": "internal", "region": "two", "url": "%[1]s"}]}]}}`, f.URL)
	case r.URL.Path == "/":
		fmt.Fprint(w, `{"versions": [{"id": "v2.0", "status": "CURRENT"}]}`)
	case r.Header.Get("X-Auth-Token") != strconv.Itoa(f.token):
		w.WriteHeader(http.StatusUnauthorized)
	case len(r.URL.Query()["id"]) > 200:
		w.WriteHeader(http.StatusRequestURITooLong)
	case f.fault == nil || !f.fault(w, r):
		f.list(w, r)
	}
}

func (f *fakeCloud) admits(login *http.Request) bool {
	body, _ := io.ReadAll(login.Body)
	return strings.Contains(string(body), f.secret)
}

func (f *fakeCloud) list(w http.ResponseWriter, r *http.Request) {
	const pageSize = 60
	key, query, page := strings.ReplaceAll(path.Base(r.URL.Path), "-", "_"), r.URL.Query(), []object{}
	for _, item := range f.resources[key] {
		if id := fmt.Sprint(item["id"]); id > query.Get("marker") && len(page) < pageSize && isChosen(item, query) {
			page = append(page, item)
		}
	}
	reply := object{key: page}
	if len(page) == pageSize {
		query.Set("marker", fmt.Sprint(page[pageSize-1]["id"]))
		reply[key+"_links"] = []object{{"rel": "next", "href": "https://proxy.invalid/?" + query.Encode()}}
	}
	_ = json.NewEncoder(w).Encode(reply)
}

// isChosen applies the filters that Neutron has on plain fields, and the one on a port's addresses.
func isChosen(item object, query url.Values) bool {
	for _, field := range []string{"id", "name", "mac_address", "network_id", "port_id", "floating_ip_address", "host"} {
		if query.Has(field) && !slices.Contains(query[field], fmt.Sprint(item[field])) {
			return false
		}
	}
	address, wanted := strings.CutPrefix(query.Get("fixed_ips"), "ip_address=")
	return !wanted || strings.Contains(fmt.Sprint(item["fixed_ips"]), "ip_address:"+address+"]")
}

// wholeRule adds the keys that Neutron always gives.
func wholeRule(keys object) object {
	rule := object{
		"direction": "ingress", "ethertype": "IPv4", "protocol": nil, "port_range_min": nil, "port_range_max": nil,
		"remote_ip_prefix": nil, "remote_group_id": nil, "remote_address_group_id": nil,
	}
	maps.Copy(rule, keys)
	return rule
}

// newCloud has 250 ports in one group, behind a CA, a region and an interface of its own.
func newCloud(t *testing.T) (*fakeCloud, *Cloud) {
	f := &fakeCloud{resources: map[string][]object{"agents": {{"id": "a"}}, "security_groups": {{"id": "g", "security_group_rules": []object{
		wholeRule(object{"id": "r1", "protocol": "icmp", "port_range_min": 0, "remote_group_id": "g"}),
	}}}}}
	for n := range 250 {
		f.ids = append(f.ids, fmt.Sprintf("p%03d", n))
		f.resources["ports"] = append(f.resources["ports"], object{
			"id": f.ids[n], "mac_address": fmt.Sprintf("fa:16:3e:00:00:%02x", n), "security_groups": []string{"g"},
			"fixed_ips": []object{}, "admin_state_up": true, "device_owner": "compute:nova",
		})
	}
	f.Server = httptest.NewTLSServer(f)
	t.Cleanup(f.Close)
	dir := emptyHome(t)
	for name, data := range map[string][]byte{
		"ca.pem":      pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: f.Certificate().Raw}),
		"clouds.yaml": fmt.Appendf(nil, "clouds: {c: {region_name: two, interface: internal, cacert: %s/ca.pem, auth: {auth_url: '%s/v3', application_credential_id: i, application_credential_secret: s}}}", dir, f.URL),
	} {
		if err := os.WriteFile(filepath.Join(dir, name), data, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	t.Setenv("OS_CLIENT_CONFIG_FILE", filepath.Join(dir, "clouds.yaml"))
	c, err := NewCloud("c", policy.Settings{})
	if err != nil {
		t.Fatal(err)
	}
	return f, c
}

func mustLoad(t *testing.T, f *fakeCloud, c *Cloud) *policy.Policy {
	t.Helper()
	p, err := c.Load(t.Context(), f.ids)
	if err != nil || p.Validate() != nil || len(p.Ports) != len(f.ids) {
		t.Fatalf("%v: %+v", err, p)
	}
	return p
}

func TestPagesLongListsAndExpiredTokensChangeNothing(t *testing.T) {
	f, c := newCloud(t)
	first := mustLoad(t, f, c)
	if group := first.SecurityGroups[0]; group.Stateless || group.Rules[0].ICMPType != policy.Exactly(0) || group.Rules[0].ICMPCode.Set {
		t.Errorf("the group is read as %+v", group)
	}
	vanished := false
	f.set(func() {
		f.token++
		f.fault = func(w http.ResponseWriter, r *http.Request) bool {
			if vanished || !r.URL.Query().Has("marker") {
				return false
			}
			vanished = true
			w.WriteHeader(http.StatusNotFound)
			return true
		}
	})
	if mustLoad(t, f, c) != first || !vanished {
		t.Error("the policy changed, or no marker vanished")
	}
}

func TestFaultsGiveAnErrorAndNeverAnotherPolicy(t *testing.T) {
	f, c := newCloud(t)
	first := mustLoad(t, f, c)
	expect := func(want, path string, status int, body string) {
		t.Helper()
		f.set(func() {
			f.fault = func(w http.ResponseWriter, r *http.Request) bool {
				if !strings.Contains(r.URL.Path, path) {
					return false
				}
				if status == 0 {
					<-r.Context().Done()
					return true
				}
				w.WriteHeader(status)
				fmt.Fprint(w, body)
				return true
			}
		})
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		if status == 0 {
			time.AfterFunc(200*time.Millisecond, cancel)
		}
		if p, err := c.Load(ctx, f.ids); p != nil || err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("got %v, want %q", err, want)
		}
		if f.set(func() { f.fault = nil }); mustLoad(t, f, c) != first {
			t.Errorf("the policy changed after %q", want)
		}
	}
	for _, status := range []int{401, 403, 404, 409, 429, 500, 503} {
		expect(fmt.Sprint("HTTP ", status), "ports", status, "secret")
		expect(fmt.Sprint("HTTP ", status), "security-groups", status, "secret")
	}
	expect("canceled", "ports", 0, "")
	expect("listing ports", "ports", 200, `{"ports": [{"id"`)
	expect("no list of ports", "ports", 200, `{}`)
	expect("cannot see other projects", "", 200, `{"ports": [], "agents": []}`)
	expect("knows none of the bridge's ports", "ports", 200, `{"ports": []}`)
	expect("link to the next page is broken", "ports", 200, `{"ports": [], "ports_links": [{"rel": "next"}]}`)
	expect("leaves out group g", "security-groups", 200, `{"security_groups": []}`)
	expect("without its rules", "security-groups", 200, `{"security_groups": [{"id": "g"}]}`)
}

func TestOneBadRuleOrPortSpoilsOnlyItself(t *testing.T) {
	f, c := newCloud(t)
	group := f.resources["security_groups"][0]
	for n, bad := range []object{
		{"protocol": "dccp", "port_range_min": 1, "port_range_max": 2}, {"protocol": "nonsense"}, {"remote_ip_prefix": "10.0.0.0/33"},
		{"port_range_min": 22, "port_range_max": 22}, {"protocol": "tcp", "port_range_min": 22}, {"ethertype": "IPv5"},
	} {
		bad["id"] = fmt.Sprint("bad", n)
		group["security_group_rules"] = append(group["security_group_rules"].([]object), wholeRule(bad))
	}
	f.resources["ports"][0]["mac_address"] = "nonsense"
	f.resources["ports"][1]["security_groups"] = []string{"gone"}
	f.resources["ports"][2]["device_owner"] = "network:dhcp"
	f.resources["ports"][3]["port_security_enabled"] = false
	p := mustLoad(t, f, c)
	if len(p.SecurityGroups[0].Rules) != 1 || len(p.Notices) != 8 {
		t.Errorf("rules %+v, notices %q", p.SecurityGroups[0].Rules, p.Notices)
	}
	for n, port := range p.Ports {
		if (port.Closed != "") != (n == 0) || port.Unfiltered != (n == 2 || n == 3) {
			t.Errorf("port %d is %+v", n, port)
		}
	}
}
