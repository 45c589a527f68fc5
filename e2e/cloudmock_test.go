package e2e

import (
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"

	"github.com/ovsfw/ovsfw/e2e/lab"
)

// A mockCloud is Keystone under /identity, and a Neutron under /REGION/INTERFACE for each of those.
// It takes any login, and notes who asked what.
type mockCloud struct {
	url, tlsURL, caFile string

	mu    sync.Mutex
	heard []string
	// knowsPort says whether Neutron has the port "p1".
	knowsPort bool
}

// newMockCloud listens on the loopback of the host's namespace.
func newMockCloud(h *host) *mockCloud {
	m := &mockCloud{knowsPort: true}
	listen := func() *httptest.Server {
		server := &httptest.Server{Config: &http.Server{Handler: m, ErrorLog: log.New(io.Discard, "", 0)}}
		lab.Must(h.t, h.Do(func() (err error) {
			server.Listener, err = net.Listen("tcp", "127.0.0.1:0")
			return err
		}))
		h.t.Cleanup(server.Close)
		return server
	}
	plain, secure := listen(), listen()
	plain.Start()
	secure.StartTLS()
	m.url, m.tlsURL = plain.URL, secure.URL
	m.caFile = h.WriteFile("ca.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: secure.Certificate().Raw})))
	return m
}

// transcript returns the logins and the listings of ports since the last call, each once.
func (m *mockCloud) transcript() string {
	m.mu.Lock()
	defer m.mu.Unlock()
	heard := slices.Compact(m.heard)
	m.heard = nil
	return strings.Join(heard, "\n")
}

func (m *mockCloud) setKnowsPort(knows bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.knowsPort = knows
}

func (m *mockCloud) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	m.mu.Lock()
	defer m.mu.Unlock()
	root, path := m.url, strings.TrimSuffix(r.URL.Path, "/")
	if r.TLS != nil {
		root = m.tlsURL
	}
	version := func(id, path string) string {
		return fmt.Sprintf(`{"id": %q, "status": "stable", "links": [{"rel": "self", "href": "%s%s/"}]}`, id, root, path)
	}
	w.Header().Set("Content-Type", "application/json")
	neutron, resource, _ := strings.Cut(path, "/v2.0")
	switch {
	case path == "/identity":
		fmt.Fprintf(w, `{"versions": {"values": [%s]}}`, version("v3.14", "/identity/v3"))
	case path == "/identity/v3":
		fmt.Fprintf(w, `{"version": %s}`, version("v3.14", path))
	case path == "/identity/v3/auth/tokens":
		m.logIn(w, r, root)
	case resource == "":
		fmt.Fprintf(w, `{"versions": [%s]}`, version("v2.0", neutron+"/v2.0"))
	case resource == "/agents":
		fmt.Fprint(w, `{"agents": [{"id": "a"}]}`)
	case resource == "/ports" && m.knowsPort:
		m.heard = append(m.heard, root+path)
		fmt.Fprintf(w, `{"ports": [{"id": "p1", "mac_address": "%s", "fixed_ips": [], "security_groups": [],
			"admin_state_up": true, "device_owner": "compute:nova"}]}`, lab.Numbered(1).MAC)
	default:
		fmt.Fprintf(w, `{%q: []}`, strings.TrimPrefix(resource[1:], "log/"))
	}
}

func (m *mockCloud) logIn(w http.ResponseWriter, r *http.Request, root string) {
	var login any
	_ = json.NewDecoder(r.Body).Decode(&login) // What is no JSON is noted as null.
	sorted, _ := json.Marshal(login)
	m.heard = append(m.heard, root+" "+string(sorted))
	var endpoints []string
	for _, region := range []string{"north", "east", "west", "7"} {
		for _, kind := range []string{"admin", "public", "internal"} {
			endpoints = append(endpoints, fmt.Sprintf(`{"region": %q, "region_id": %[1]q, "interface": %q, "url": "%s/%[1]s/%[2]s"}`, region, kind, root))
		}
	}
	w.Header().Set("X-Subject-Token", "issued")
	w.WriteHeader(http.StatusCreated)
	fmt.Fprintf(w, `{"token": {"expires_at": "2999-01-01T00:00:00Z", "methods": ["password"], "user": {"id": "u"},
		"project": {"id": "p", "domain": {"id": "d"}}, "catalog": [{"type": "network", "name": "neutron", "endpoints": [%s]},
		{"type": "network", "name": "other", "endpoints": [{"interface": "public", "url": "%s/other"}]}]}}`, strings.Join(endpoints, ","), root)
}
