package openstack

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/firewall/report"
	"github.com/ovsfw/ovsfw/firewall/socket"
	"github.com/ovsfw/ovsfw/fixtures/want"
)

// A fakeEnforcer refuses a policy with a port named "refused".
type fakeEnforcer struct {
	mu      sync.Mutex
	current *policy.Policy
}

func (e *fakeEnforcer) Enforce(_ context.Context, p *policy.Policy) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	if len(p.Ports) > 0 && p.Ports[0].Name == "refused" {
		return errors.New("the switch refused the bundle")
	}
	e.current = p
	return nil
}

func (e *fakeEnforcer) Current() *policy.Policy {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.current
}

func (*fakeEnforcer) PortIDs() []string { return nil }

func post(t *testing.T, path, route, body string) (status int, reply string) {
	t.Helper()
	dial := func(ctx context.Context, _, _ string) (net.Conn, error) { return socket.DialPrivate(ctx, path) }
	client := http.Client{Transport: &http.Transport{DialContext: dial, DisableKeepAlives: true}}
	response, err := client.Post("http://localhost"+route, "application/json", strings.NewReader(body))
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	if err != nil {
		t.Fatal(err)
	}
	return response.StatusCode, string(data)
}

func serveDriver(t *testing.T) (path string, enforcer *fakeEnforcer) {
	path, enforcer = filepath.Join(t.TempDir(), "driver.sock"), &fakeEnforcer{}
	stop, err := ServeDriver(path, "1.2", policy.Settings{ConntrackLimit: 7}, enforcer)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(stop)
	return path, enforcer
}

func TestTheDriverSocketEnforcesOnlyWholeRequests(t *testing.T) {
	path, enforcer := serveDriver(t)
	if info, err := os.Stat(path); err != nil || info.Mode().Perm() != 0o600 {
		t.Fatalf("the socket is %v, %v", info, err)
	}
	status, _ := post(t, path, "/v1/sync", syncSeed)
	good := enforcer.Current()
	if status != http.StatusNoContent || len(good.Ports) != 2 || !good.Ports[1].Unfiltered || good.ConntrackLimit != 7 {
		t.Fatalf("status %d, policy %+v", status, good)
	}
	for _, test := range []struct {
		route, body string
		status      int
		words       string
	}{
		{"/v1/sync", syncSeed[:len(syncSeed)/2], http.StatusBadRequest, "malformed request"},
		{"/v1/sync", "", http.StatusBadRequest, "malformed request"},
		{"/v2/sync", syncSeed, http.StatusNotFound, "upgrade it before the driver"},
		{"/v1/sync", `{"trusted": ["refused"]}`, http.StatusServiceUnavailable, "refused the bundle"},
	} {
		status, reply := post(t, path, test.route, test.body)
		if status != test.status || !strings.Contains(reply, test.words) || enforcer.Current() != good {
			t.Errorf("%s %q gives %d %q, or changes the policy", test.route, test.body, status, reply)
		}
	}
}

func TestTheDriversBadEthertypesAreSkipped(t *testing.T) {
	path, enforcer := serveDriver(t)
	post(t, path, "/v1/sync", `{"permitted_ethertypes": ["0x0800", "junk", "0x88cc"]}`)
	p := enforcer.Current()
	if len(p.PermittedEthertypes) != 1 || p.PermittedEthertypes[0] != 0x88cc || len(p.Notices) != 2 {
		t.Errorf("got %+v", p)
	}
}

func (*fakeEnforcer) Status() *report.Status {
	return &report.Status{Problems: []string{"the disk is full"}}
}

const namedSync = `{
	"ports": [{"id": "p", "name": "web1", "network_id": "n", "project_id": "ours", "mac_address": "fa:16:3e:00:00:01", "security_groups": ["g"]}],
	"rules": {"g": [{"id": "r-7", "direction": "ingress", "ethertype": "IPv4", "protocol": "dccp", "port_range_min": 5, "port_range_max": 5}]},
	%s}`

func TestTheDriverPassesOnNamesAndLogs(t *testing.T) {
	path, enforcer := serveDriver(t)
	const log = `{"id": "l", "project_id": "ours", "resource_type": "security_group", "event": "ALL", "enabled": true}`
	for _, c := range []struct{ what, keys, logging string }{
		{"a log for the project", `"groups": {"g": {"name": "web", "project_id": "ours"}}, "logs": [` + log + `]`, "true [g]"},
		{"an agent that has just started", `"logs": null`, "true [g]"},
		{"no logs", `"logs": []`, "false []"},
	} {
		post(t, path, "/v1/sync", fmt.Sprintf(namedSync, c.keys))
		p := enforcer.Current()
		port := p.Ports[0]
		want.Equal(t, c.what, fmt.Sprint(port.LogDrops, port.LoggedGroups), c.logging)
		want.Equal(t, "names", []string{port.Label(), port.Network, port.Project, p.SecurityGroups[0].Label()}, []string{"web1", "n", "ours", "web"})
		want.Contains(t, strings.Join(p.Notices, ""), `skipped rule r-7: group "web"`)
	}
}

func TestAPreviewIsTheCommandsOutputOrItsLastWords(t *testing.T) {
	script := func(text string) []string { return []string{"sh", "-c", text, "preview"} }
	p := want.Got(DriverSource{}.Preview(t.Context(), script(`echo "{\"trusted\": [\"${1#--port=}\"]}"`), []string{"p"}))(t)
	want.Equal(t, "the port", p.Ports[0].Name, "p")
	_, err := DriverSource{}.Preview(t.Context(), script("echo Traceback >&2; echo No module named x >&2; exit 1"), nil)
	want.Fails(t, err, "exit status 1: No module named x")
	_, err = DriverSource{}.Preview(t.Context(), script("echo hello"), nil)
	want.Fails(t, err, "did not print what the driver would send")
}
