package daemon

import (
	"context"
	"fmt"
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/ovsfw/ovsfw/firewall/report"
	"github.com/ovsfw/ovsfw/firewall/text"
)

// Labels come from the policy and the flows, never from packets. Rules past this many are summed as "other".
const maxRuleSeries = 1000

type collector struct {
	status   func() *report.Status
	counters func(context.Context) (*report.Counters, error)
	source   Source
}

// Describe sends nothing, because the series follow the policy.
func (*collector) Describe(chan<- *prometheus.Desc) {}

type emitter chan<- prometheus.Metric

// emit sends a counter if its name ends in _total, and else a gauge. Labels are name, value, ...
func (out emitter) emit(name, help string, value float64, labels ...string) {
	kind := prometheus.GaugeValue
	constant := prometheus.Labels{}
	if strings.HasSuffix(name, "_total") {
		kind = prometheus.CounterValue
	}
	for i := 0; i < len(labels); i += 2 {
		constant[labels[i]] = text.Escape(labels[i+1])
	}
	description := prometheus.NewDesc("ovsfw_"+name, help, nil, constant)
	if metric, err := prometheus.NewConstMetric(description, kind, value); err == nil {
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
	out := emitter(metrics)
	out.status(c.status())
	if cloud, asksNeutron := c.source.(interface{ Requests() uint64 }); asksNeutron {
		out.emit("neutron_requests_total", "Requests sent to Neutron's API.", float64(cloud.Requests()))
	}
	ctx, cancel := context.WithTimeout(context.Background(), scrapeTimeout)
	defer cancel()
	counters, err := c.counters(ctx)
	out.emit("counters_up", "1 if the switch's counters could be read.", one(err == nil))
	if err != nil {
		return
	}
	out.ports(counters.Ports)
	out.rules(counters.Rules)
	if k := counters.KernelDatapath; k != nil {
		out.emit("datapath_hits_total", "Packets that found a flow in the kernel's datapath.", float64(k.Hits))
		out.emit("datapath_misses_total", "Packets that the kernel sent to ovs-vswitchd.", float64(k.Misses))
		out.emit("datapath_lost_total", "Misses that were dropped because ovs-vswitchd did not keep up.", float64(k.Lost))
		out.emit("datapath_flows", "Flows in the kernel's datapath.", float64(k.Flows))
	}
}

func (out emitter) status(status *report.Status) {
	out.emit("healthy", "1 if every port's packets meet the latest policy.", one(status.Healthy))
	out.emit("warnings", "Warnings that status shows, such as skipped rules.", float64(len(status.Warnings)))
	out.emit("policy_age_seconds", "Time since the source last confirmed the enforced policy.", status.PolicyAge)
	out.emit("flows", "Flows that ovsfw has on the bridge.", float64(status.Flows))
	out.emit("commits_total", "Bundles committed.", float64(status.Daemon.Commits))
	out.emit("commit_seconds_total", "Time spent committing bundles.", status.Daemon.CommitTime)
	out.emit("flow_changes_total", "Flows added, changed or deleted.", float64(status.Daemon.FlowsChanged))
	out.emit("failures_total", "Failures of the source, the switch, the state directory or the sweep.", float64(status.Daemon.Failures))
	out.emit("drift_repairs_total", "Times that the flows were found changed by others.", float64(status.Daemon.DriftRepairs))
	out.emit("marks_cleared_total", "Wrong conntrack marks cleared by sweeps.", float64(status.Daemon.MarksCleared))
	for _, i := range status.Interference {
		out.emit("interference", "1 for each flow or setting that keeps packets from meeting the policy.", 1, "effect", i.Effect, "cause", i.Cause)
	}
	states := map[string]float64{"filtered": 0, "audit": 0, "unfiltered": 0, "closed": 0, "waiting": 0}
	var unfilteredVMs, quarantined float64
	for _, port := range status.Ports {
		states[port.State]++
		unfilteredVMs += one(port.Unnamed && port.State == "unfiltered")
		quarantined += one(port.Quarantined)
	}
	out.emit("quarantined_ports", "Ports in quarantine.", quarantined)
	out.emit("unfiltered_vms", "Ports of VMs that the policy does not name, and leaves open.", unfilteredVMs)
	out.emit("learned_addresses", "Addresses that ports have learned.", float64(len(status.Learned)))
	out.emit("resolved_addresses", "Addresses that DNS names have.", float64(len(status.Resolved)))
	out.emit("refused_addresses", "Addresses that learning ports have lately tried to use, and may not.", float64(len(status.Refused)))
	out.emit("ports_without_address", "Learning ports that send, and have no address to send from.", float64(len(status.WithoutAddress)))
	for state, count := range states {
		out.emit("ports", "Ports by state.", count, "state", state)
	}
}

func (out emitter) ports(ports []report.PortCounter) {
	for _, p := range ports {
		labels := []string{"port", p.Name, "interface", p.Interface}
		out.emit("port_connections", "A port's conntrack entries.", float64(p.Connections), labels...)
		if p.ConntrackLimit > 0 {
			out.emit("port_conntrack_limit", "The most connections that a port may hold.", float64(p.ConntrackLimit), labels...)
			full := one(p.Connections >= int(p.ConntrackLimit))
			out.emit("port_conntrack_full", "1 if a port is at its limit, and loses new connections.", full, labels...)
		}
		for reason, packets := range p.Drops {
			out.emit("port_drops_total", "Packets dropped at a port.", float64(packets), append(labels, "reason", reason)...)
		}
	}
}

func (out emitter) rules(rules []report.RuleCounter) {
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
		out.emit("rule_packets_total", "Packets that a rule allowed or denied.", float64(total[0]), "group", key.group, "rule", key.rule)
		out.emit("rule_bytes_total", "Bytes that a rule allowed or denied.", float64(total[1]), "group", key.group, "rule", key.rule)
	}
}
