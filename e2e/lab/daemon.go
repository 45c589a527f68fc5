package lab

import (
	"io"
	"net/http"
	"strconv"
	"strings"
)

// MetricsAddress is the --metrics-address at which [Namespace.Scrape] finds a daemon.
const MetricsAddress = "127.0.0.1:9650"

// Commits is how many bundles a daemon has logged.
func (p *Process) Commits() int { return p.Stderr.Count("msg=committed") }

// Scrape fetches a path from the namespace's daemon. The status is 0 if there is no answer.
func (n *Namespace) Scrape(path string) (status int, body string) {
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true, DialContext: n.DialContext}}
	reply, err := client.Get("http://" + MetricsAddress + path)
	if err != nil {
		return 0, err.Error()
	}
	defer reply.Body.Close()
	data, _ := io.ReadAll(reply.Body)
	return reply.StatusCode, string(data)
}

// Metric returns one of that daemon's metrics that has no labels.
func (n *Namespace) Metric(name string) float64 {
	n.T.Helper()
	_, metrics := n.Scrape("/metrics")
	_, rest, _ := strings.Cut(metrics, "\n"+name+" ")
	text, _, _ := strings.Cut(rest, "\n")
	value, err := strconv.ParseFloat(text, 64)
	Must(n.T, err)
	return value
}
