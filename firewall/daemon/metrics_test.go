package daemon

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"
	"unicode/utf8"

	"github.com/ovsfw/ovsfw/firewall/report"
	"github.com/ovsfw/ovsfw/fixtures/want"
)

func serverOf(status report.Status, counters *report.Counters) *http.Server {
	status.Daemon = &report.DaemonStatus{}
	return newServer(&collector{
		status: func() *report.Status { return &status },
		counters: func(context.Context) (*report.Counters, error) {
			if counters == nil {
				return nil, errors.New("no switch")
			}
			return counters, nil
		},
		source: FileSource{},
	})
}

func get(server *http.Server, path string) string {
	reply := httptest.NewRecorder()
	server.Handler.ServeHTTP(reply, httptest.NewRequest(http.MethodGet, path, nil))
	return fmt.Sprint(reply.Code, "\n", reply.Body)
}

func TestNamesStayText(t *testing.T) {
	const name = "web\x1b[2J\n\"\xff"
	server := serverOf(
		report.Status{Problems: []string{name}, Interference: []report.Interference{{Effect: "bypass", Cause: name}}},
		&report.Counters{Rules: []report.RuleCounter{{Group: name, Rule: name, Packets: 3}}},
	)
	page := get(server, "/metrics") + get(server, "/healthz")
	want.Contains(t, page, "ovsfw_healthy 0", `ovsfw_interference{cause="web\\x1b`, `ovsfw_rule_packets_total{group="web\\x1b`, "503\nweb")
	want.Equal(t, "a raw byte", strings.Contains(page, "\x1b") || !utf8.ValidString(page), false)
}

func TestTheKernelsDatapathIsShown(t *testing.T) {
	server := serverOf(report.Status{}, &report.Counters{KernelDatapath: &report.DatapathStats{Hits: 1, Misses: 2, Lost: 3, Flows: 4}})
	want.Contains(t, get(server, "/metrics"), "datapath_hits_total 1", "datapath_misses_total 2", "datapath_lost_total 3", "datapath_flows 4")
}

func TestHealthIsShownWithoutTheSwitch(t *testing.T) {
	want.Contains(t, get(serverOf(report.Status{Healthy: true}, nil), "/metrics"), "ovsfw_healthy 1", "ovsfw_counters_up 0")
}

func TestRulesPastTheCapAreSummed(t *testing.T) {
	counters := &report.Counters{}
	for n := range maxRuleSeries + 5 {
		counters.Rules = append(counters.Rules, report.RuleCounter{Group: "g", Rule: fmt.Sprint(n), Packets: 2})
	}
	want.Contains(t, get(serverOf(report.Status{}, counters), "/metrics"), `ovsfw_rule_packets_total{group="other",rule="other"} 10`)
}

// A pipeListener hands out one connection, whose deadlines follow the test's clock.
type pipeListener chan net.Conn

func (l pipeListener) Accept() (net.Conn, error) {
	if conn, open := <-l; open {
		return conn, nil
	}
	return nil, net.ErrClosed
}

func (l pipeListener) Close() error { close(l); return nil }
func (pipeListener) Addr() net.Addr { return &net.UnixAddr{} }

func TestAClientThatStallsIsLetGo(t *testing.T) {
	const request = "GET /healthz HTTP/1.1\r\nHost: a\r\n"
	for stall, sent := range map[string]string{
		"before the request": "", "in the headers": request, "in the body": request + "Content-Length: 9\r\n\r\n", "before the reply": request + "\r\n",
	} {
		synctest.Test(t, func(t *testing.T) {
			server, listener := serverOf(report.Status{}, nil), make(pipeListener, 1)
			client, served := net.Pipe()
			listener <- served
			go func() { _ = server.Serve(listener) }()
			defer server.Close()
			_, _ = io.WriteString(client, sent)
			time.Sleep(time.Minute)
			want.Equal(t, "a deadline on a connection that stalled "+stall, client.SetDeadline(time.Now()), io.ErrClosedPipe)
		})
	}
}
