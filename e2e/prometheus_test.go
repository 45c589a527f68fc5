package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/ovsfw/ovsfw/e2e/lab"
)

const prometheusAddress = "127.0.0.1:9090"

func (h *host) askPrometheus(path string, data any) error {
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true, DialContext: h.DialContext}}
	reply, err := client.Get("http://" + prometheusAddress + "/api/v1/" + path)
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	answer := struct {
		Error string
		Data  any
	}{Data: data}
	if err := json.NewDecoder(reply.Body).Decode(&answer); err != nil || answer.Error != "" {
		return fmt.Errorf("%v %s", err, answer.Error) //nolint:errorlint // One of the two is empty.
	}
	return nil
}

// awaitQuery returns the first value of a query that must find something.
func (h *host) awaitQuery(query string) (value string) {
	h.t.Helper()
	lab.Eventually(h.t, "Prometheus has an answer to "+query, func() error {
		var data struct{ Result []struct{ Value [2]any } }
		if err := h.askPrometheus("query?query="+url.QueryEscape(query), &data); err != nil || len(data.Result) == 0 {
			return fmt.Errorf("no series: %w", err)
		}
		value = data.Result[0].Value[1].(string)
		return nil
	})
	return value
}

func TestPrometheusRunsTheDashboardsQueriesAndTheAlerts(t *testing.T) {
	rules := spec{a: anyIn, portA: "conntrack_limit: 1", portB: "mode: audit"}
	w, daemon, _ := running(t, rules, "--metrics-address "+lab.MetricsAddress)
	w.open(w.out, w.a, tcp(w.out, w.a, 22))
	w.drops(w.a, w.out, udp(w.a, w.out, 9))
	w.fwctl("quarantine b")
	config := w.WriteFile("prometheus.yaml", fmt.Sprintf(`
global: {scrape_interval: 1s, evaluation_interval: 1s}
rule_files: [%q]
scrape_configs: [{job_name: ovsfw, static_configs: [{targets: [%q]}]}]
`, lab.Source(t, "packaging/alerts.yaml"), lab.MetricsAddress))
	w.Start("prometheus", "--config.file", config, "--storage.tsdb.path", w.Dir+"/tsdb", "--web.listen-address", prometheusAddress)

	var dashboard struct {
		Panels []struct {
			Title   string
			Targets []struct{ Expr string }
		}
	}
	data, err := os.ReadFile(lab.Source(t, "packaging/dashboard.json"))
	lab.Must(t, err)
	lab.Must(t, json.Unmarshal(data, &dashboard))
	asGrafana := strings.NewReplacer("$host", ".*", "$job", "ovsfw", "$__rate_interval", "1m")
	values := map[string]string{}
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			values[panel.Title] = w.awaitQuery(asGrafana.Replace(target.Expr))
		}
	}
	for title, value := range map[string]string{
		"Daemons down": "0", "Unhealthy hosts": "0", "Unfiltered VMs": "1", "Ports in quarantine": "1", "Closed ports": "0", "Ports in audit mode": "1",
		"Ports with the most connections": "1", "Ports nearest to their limit of connections": "1",
	} {
		equal(t, title, values[title], value)
	}

	var loaded struct {
		Groups []struct {
			Rules []struct{ Name, Query, Health string }
		}
	}
	w.awaitQuery(`ALERTS{alertname="OvsfwVMUnfiltered"}`)
	lab.Must(t, w.askPrometheus("rules", &loaded))
	for _, rule := range loaded.Groups[0].Rules {
		equal(t, rule.Name+" has failed", rule.Health == "err", false)
		w.awaitQuery(regexp.MustCompile(` (==|>) \d+$`).ReplaceAllString(rule.Query, "")) // An alert on a metric that is not there would never fire.
	}
	for _, alert := range []string{"PortInAudit", "PortInQuarantine", "ConntrackFull"} {
		w.awaitQuery(fmt.Sprintf(`ALERTS{alertname="Ovsfw%s"}`, alert))
	}
	equal(t, "alerts", w.awaitQuery("count(ALERTS)"), "4")
	w.file("not a policy")
	w.awaitQuery(`ALERTS{alertname="OvsfwUnhealthy"}`)
	daemon.Stop(syscall.SIGKILL)
	w.awaitQuery(`ALERTS{alertname="OvsfwDown"}`)
}
