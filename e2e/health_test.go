package e2e

import (
	"net/http"
	"strings"
	"testing"

	"github.com/ovsfw/ovsfw/e2e/lab"
	"github.com/ovsfw/ovsfw/fixtures/policytest"
)

// Each flow really does harm, and the daemon says so without being asked for a status.
func TestAForeignFlowThatTakesPacketsIsNamedEverywhere(t *testing.T) {
	w := newWorld(t)
	path := w.file(spec{a: anyOut + in("udp", 53)})
	daemon := w.daemon("--metrics-address %s -f %s", lab.MetricsAddress, path)
	w.converge(path)
	w.passes(w.a, w.out, udp(w.a, w.out, 9)) // NORMAL floods nothing to a filtered port, so it must know a.
	for _, c := range []struct {
		flow, match, effect string
		harm                func()
	}{
		{"table=60,priority=200", "", "bypass", func() { w.passes(w.out, w.a, udp(w.out, w.a, 54).With(fromPort(1))) }},
		{"table=0,priority=9", "udp,tp_src=2,", "bypass", func() { w.passes(w.a, w.out, sourced(udp(w.a, w.out, 9).With(fromPort(2)), "10.9.9.9")) }},
		{"table=60,priority=5", "udp,tp_src=3,", "black_hole", func() { w.drops(w.a, w.out, udp(w.a, w.out, 9).With(fromPort(3))) }},
	} {
		w.AddFlows("cookie=9,%s,%sactions=%s", c.flow, c.match, map[string]string{"bypass": "NORMAL", "black_hole": "drop"}[c.effect])
		lab.Until(t, "the log names "+c.flow, func() bool { return strings.Contains(daemon.Stderr.String(), c.flow) })
		w.converge(path)
		c.harm()
		_, metrics := w.Scrape("/metrics")
		contains(t, metrics, "\novsfw_healthy 0", c.flow, `effect="`+c.effect)
		w.fails(1, c.flow, w.command("status"))

		w.Run("ovs-ofctl del-flows br-int cookie=9/-1")
		lab.Until(t, "health is back", func() bool { status, _ := w.Scrape("/healthz"); return status == http.StatusOK })
		w.converge(path)
		w.drops(w.out, w.a, udp(w.out, w.a, 54).With(fromPort(1)))
	}
}

func TestALargeBridgeTellsItsOwnLostFlowsFromTheAgentsWork(t *testing.T) {
	w := newWorld(t)
	path := w.file(policytest.BesideALongList(53))
	daemon := w.daemon("-f %s", path)
	const alarm = "another writer has changed table "
	for lost, other := range map[string]string{"0": "60", "60": "0"} {
		w.converge(path)
		before := len(daemon.Stderr.String())
		both := "flow add cookie=9,table=" + other + ",priority=4,in_port=77,actions=drop\nflow delete table=" + lost + "\n"
		w.Feed(both, "ovs-ofctl", "-OOpenFlow14", "bundle", w.Bridge, "-")
		lab.Until(t, "the loss in table "+lost+" is a problem", func() bool { return strings.Contains(daemon.Stderr.String()[before:], alarm+lost) })
		w.awaitHealth(true, "")
		equal(t, "a flow of another owner was a problem", strings.Contains(daemon.Stderr.String()[before:], alarm+other), false)
	}
}

func fromPort(port uint16) func(*lab.Packet) { return func(p *lab.Packet) { p.SourcePort = port } }

func TestDatapathCountersAreShownForTheKernelAlone(t *testing.T) {
	w := newWorld(t)
	path := w.file(spec{a: in("udp", 53)})
	w.daemon("--metrics-address %s -f %s", lab.MetricsAddress, path)
	w.converge(path)
	lab.Until(t, "the datapath has had a miss and a hit", func() bool {
		w.passes(w.out, w.a, udp(w.out, w.a, 53))
		stats := w.status().KernelDatapath
		return stats == nil || stats.Hits > 0 && stats.Misses > 0 && stats.Flows > 0
	})
	_, metrics := w.Scrape("/metrics")
	equal(t, "in the status", strings.Contains(w.fwctl("status"), " hits, "), lab.OnKernel)
	equal(t, "in the metrics", strings.Contains(metrics, "\novsfw_datapath_hits_total "), lab.OnKernel)
}
