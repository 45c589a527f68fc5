package main

import (
	"context"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/ovsfw/ovsfw/firewall/socket"
	"github.com/ovsfw/ovsfw/fixtures/ovstest"
)

// A host is a switch with the VMs a, b and out, and the commands that a test runs there.
type host struct {
	*ovstest.Switch
	t        *testing.T
	stateDir string
}

func newHost(t *testing.T) *host {
	h := &host{Switch: ovstest.Start(t), t: t, stateDir: t.TempDir()}
	t.Setenv("OVS_RUNDIR", h.Dir)
	t.Setenv("FWCTL_STATE_DIR", h.stateDir)
	h.Plug("a", 1)
	h.Plug("b", 2)
	h.Plug("out", 100)
	return h
}

// write replaces a file at one stroke, and returns its path.
func (h *host) write(name, content string) string {
	path := filepath.Join(h.Dir, name)
	if os.WriteFile(path+"~", []byte(content), 0o600) != nil || os.Rename(path+"~", path) != nil {
		h.t.Fatalf("cannot write %s", path)
	}
	return path
}

// try runs a command to its end.
func (h *host) try(line string) (status int, stdout, stderr string) {
	var out, errs strings.Builder
	status = run(h.t.Context(), strings.Fields(line), &out, &errs)
	return status, out.String(), errs.String()
}

// expect runs a command, and wants the exit status and all of the words in what it says.
func (h *host) expect(line string, status int, words ...string) (stdout string) {
	h.t.Helper()
	got, stdout, stderr := h.try(line)
	if got != status {
		h.t.Errorf("%s: status %d, want %d:\n%s%s", line, got, status, stdout, stderr)
	}
	for _, word := range words {
		if !strings.Contains(stdout+stderr, word) {
			h.t.Errorf("%s: want %q in:\n%s%s", line, word, stdout, stderr)
		}
	}
	return stdout
}

// await runs a command until it has the exit status and says the words.
func (h *host) await(line string, status int, words string) {
	h.t.Helper()
	ovstest.Until(h.t, line+" says "+words, func() bool {
		got, stdout, _ := h.try(line)
		return got == status && strings.Contains(stdout, words)
	})
}

func (h *host) awaitStatus(status int, words string) {
	h.t.Helper()
	h.await("status", status, words)
}

// output may be read while a command writes it.
type output struct {
	mu   sync.Mutex
	text strings.Builder
}

func (o *output) Write(data []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.Write(data)
}

func (o *output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.String()
}

// A background command runs until it is stopped, or the test ends.
type background struct {
	stdout, stderr output
	stop           func() (status int)
}

func (h *host) start(line string) *background {
	ctx, cancel := context.WithCancel(context.Background())
	b, ended := &background{}, make(chan int)
	go func() { ended <- run(ctx, strings.Fields(line), &b.stdout, &b.stderr) }()
	b.stop = sync.OnceValue(func() int {
		cancel()
		return <-ended
	})
	h.t.Cleanup(func() { b.stop() })
	return b
}

// ask sends a request to a TCP address or a unix socket. The status is 0 if there is no answer.
func ask(address, method, path, body string) (status int, reply string) {
	transport := &http.Transport{DisableKeepAlives: true}
	if filepath.IsAbs(address) {
		socketPath := address
		transport.DialContext = func(ctx context.Context, _, _ string) (net.Conn, error) { return socket.DialPrivate(ctx, socketPath) }
		address = "fwctl"
	}
	request, _ := http.NewRequest(method, "http://"+address+path, strings.NewReader(body))
	response, err := (&http.Client{Transport: transport}).Do(request)
	if err != nil {
		return 0, err.Error()
	}
	defer response.Body.Close()
	data, _ := io.ReadAll(response.Body)
	return response.StatusCode, string(data)
}
