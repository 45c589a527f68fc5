package main

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/ovsfw/ovsfw/firewall"
	"github.com/ovsfw/ovsfw/openstack"
)

const (
	// Labels come from the policy, never from packets. Rules past this many are summed as "other".
	maxRuleSeries = 1000
	scrapeTimeout = 20 * time.Second
)

type collector struct {
	daemon  *firewall.Daemon
	config  firewall.Config
	watched atomic.Pointer[openstack.Cloud]
}

func serveMetrics(address string, c *collector) (stop func(), err error) {
	registry := prometheus.NewRegistry()
	registry.MustRegister(c, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	routes := http.NewServeMux()
	// Each scrape reads the switch, so only a few may run at once.
	routes.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{MaxRequestsInFlight: 3}))
	routes.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) {
		if status := c.daemon.Status(); !status.Healthy {
			http.Error(w, strings.Join(status.Problems, "\n"), http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ok")
	})
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("cannot serve metrics: %w", err)
	}
	server := &http.Server{Handler: routes, ReadHeaderTimeout: 10 * time.Second, WriteTimeout: 2 * scrapeTimeout, IdleTimeout: 2 * time.Minute}
	go func() { _ = server.Serve(listener) }() // It returns only because of stop.
	return func() { _ = server.Close() }, nil
}

// Describe sends nothing, because the series follow the policy.
func (*collector) Describe(chan<- *prometheus.Desc) {}

type emitter chan<- prometheus.Metric

// emit sends a counter if its name ends in _total, and else a gauge. Labels are name, value, ...
func (out emitter) emit(name, help string, value float64, labels ...string) {
	kind, constant := prometheus.GaugeValue, prometheus.Labels{}
	if strings.HasSuffix(name, "_total") {
		kind = prometheus.CounterValue
	}
	for i := 0; i < len(labels); i += 2 {
		constant[labels[i]] = labels[i+1]
	}
	if metric, err := prometheus.NewConstMetric(prometheus.NewDesc("ovsfw_"+name, help, nil, constant), kind, value); err == nil {
		out <- metric
	}
}

func one(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}

// Collect implements [prometheus.Collector].
func (c *collector) Collect(metrics chan<- prometheus.Metric) {
	out, status := emitter(metrics), c.daemon.Status()
	out.emit("healthy", "1 if the daemon has no problem.", one(status.Healthy))
	out.emit("warnings", "Warnings that status shows, such as skipped rules.", float64(len(status.Warnings)))
	out.emit("policy_age_seconds", "Time since the source last confirmed the enforced policy.", status.PolicyAge)
	out.emit("flows", "Flows that ovsfw has on the bridge.", float64(status.Flows))
	out.emit("commits_total", "Bundles committed.", float64(status.Daemon.Commits))
	out.emit("commit_seconds_total", "Time spent committing bundles.", status.Daemon.CommitTime)
	out.emit("flow_changes_total", "Flows added, changed or deleted.", float64(status.Daemon.FlowsChanged))
	out.emit("failures_total", "Failures of the source, the switch, the state directory or the sweep.", float64(status.Daemon.Failures))
	out.emit("drift_repairs_total", "Times that the flows were found changed by others.", float64(status.Daemon.DriftRepairs))
	out.emit("marks_cleared_total", "Wrong conntrack marks cleared by sweeps.", float64(status.Daemon.MarksCleared))
	if cloud := c.watched.Load(); cloud != nil {
		out.emit("neutron_requests_total", "Requests sent to Neutron's API.", float64(cloud.Requests()))
	}
	states := map[string]float64{"filtered": 0, "unfiltered": 0, "closed": 0, "waiting": 0}
	for _, port := range status.Ports {
		states[port.State]++
	}
	for state, count := range states {
		out.emit("ports", "Ports by state.", count, "state", state)
	}
	counters, err := c.readCounters()
	if out.emit("counters_up", "1 if the switch's counters could be read.", one(err == nil)); err == nil {
		out.ports(counters.Ports)
		out.rules(counters.Rules)
	}
}

func (c *collector) readCounters() (*firewall.Counters, error) {
	ctx, cancel := context.WithTimeout(context.Background(), scrapeTimeout)
	defer cancel()
	p, err := firewall.LastGood(ctx, c.config)
	if err != nil {
		return nil, err
	}
	host, err := firewall.Open(ctx, c.config)
	if err != nil {
		return nil, err
	}
	defer host.Close()
	return host.Counters(ctx, p)
}

func (out emitter) ports(ports []firewall.PortCounter) {
	for _, p := range ports {
		labels := []string{"port", p.Name, "interface", p.Interface}
		out.emit("port_connections", "A port's conntrack entries.", float64(p.Connections), labels...)
		if p.ConntrackLimit > 0 {
			out.emit("port_conntrack_limit", "The most connections that a port may hold.", float64(p.ConntrackLimit), labels...)
			out.emit("port_conntrack_full", "1 if a port is at its limit, and loses new connections.", one(p.Connections >= int(p.ConntrackLimit)), labels...)
		}
		for reason, packets := range p.Drops {
			out.emit("port_drops_total", "Packets dropped at a port.", float64(packets), append(labels, "reason", reason)...)
		}
	}
}

func (out emitter) rules(rules []firewall.RuleCounter) {
	type series struct{ group, rule string }
	totals := map[series][2]uint64{} // Under Neutron two groups may have one name.
	for _, r := range rules {
		key := series{r.Group, fmt.Sprintf("%.200s", r.Rule)}
		if _, known := totals[key]; !known && len(totals) >= maxRuleSeries {
			key = series{"other", "other"}
		}
		totals[key] = [2]uint64{totals[key][0] + r.Packets, totals[key][1] + r.Bytes}
	}
	for key, total := range totals {
		out.emit("rule_packets_total", "Packets that a rule allowed.", float64(total[0]), "group", key.group, "rule", key.rule)
		out.emit("rule_bytes_total", "Bytes that a rule allowed.", float64(total[1]), "group", key.group, "rule", key.rule)
	}
}
