package main

import (
	"fmt"
	"strings"
	"syscall"

	"github.com/ti-mo/conntrack"

	"github.com/ovsfw/ovsfw/e2e/lab"
	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/fixtures/policytest"
)

const (
	entries = 250_000
	marked  = 2500
	ports   = 100
)

type service struct {
	protocol uint8
	port     uint16
}

// services are those that the workload's members may reach at each other.
var services = []service{
	{policy.UDP, 4789}, {policy.UDP, 8472}, {policy.UDP, 53}, {policy.TCP, 179}, {policy.TCP, 2379},
	{policy.TCP, 2380}, {policy.TCP, 6443}, {policy.TCP, 9100}, {policy.TCP, 10250},
}

// newKernelStandIn returns a switch with which fwctl uses this kernel's conntrack table, in the switch's own
// namespace. The kernel may lack the openvswitch module, so a dummy datapath goes by the name of the kernel's.
func newKernelStandIn(t *lab.Program) *lab.Switch {
	s := lab.NewSwitch(t)
	s.Run("ovs-vsctl del-br br-int")
	s.Forwarder.Stop(syscall.SIGTERM)
	s.Forwarder = s.Start("ovs-vswitchd", "--pidfile", "-vconsole:off", "-vsyslog:off", "--enable-dummy=override", "--disable-system")
	s.Run("ovs-vsctl add-br br-int -- set Bridge br-int fail_mode=secure")
	return s
}

func sweep(t *lab.Program) {
	s, w := newKernelStandIn(t), policytest.NewWorkload("k8s")
	plug(s, w.Members...)
	s.StockDriver().Restart(w.Policy())
	table := s.KernelConntrack()
	// The marked entries are all allowed, and spread over some pairs of a member and a port.
	entry := func(n, pairs int, to service, mark uint32) conntrack.Flow {
		pair := n % pairs
		flow := conntrack.NewFlow(to.protocol, 0, w.Members[100+pair%1900].FixedIPs[0], w.Members[pair*ports/pairs].FixedIPs[0], uint16(30000+n/pairs), to.port, 3600, mark)
		flow.Zone = 1
		return flow
	}
	for n := range entries - marked {
		lab.Must(t, table.Create(entry(n, marked, service{policy.UDP, 4788}, 0)))
	}
	header("250,000 entries, 2,500 marked", "`fwctl sweep`, ms", "`conntrack -D -m 1`, ms", "Ratio", "Peak memory, MiB")
	measure := func(name string, pairs int, services []service, arguments ...string) {
		each := func(do func(conntrack.Flow) error) {
			for n := range marked {
				lab.Must(t, do(entry(n, pairs, services[n%len(services)], 1)))
			}
		}
		var ours, theirs, memory sample
		for range 21 {
			each(table.Create)
			theirs.add(timed(func() { s.Run("conntrack -D -m 1") }))
			each(table.Create)
			took, peak, report := underTime(s, append([]string{"sweep"}, arguments...)...)
			if want := fmt.Sprint(marked, " cleared"); !strings.Contains(report, want) {
				t.Fatalf("want %s in:\n%.2000s", want, report)
			}
			ours.add(took)
			memory = append(memory, peak)
			each(table.Delete)
		}
		row(name, ours, theirs, fmt.Sprintf("%.2f", ours.median()/theirs.median()), memory)
	}
	measure("Judged by a policy file", marked, services[:1], "-f", writePolicy(s, w.Policy()))
	measure("Judged by Neutron's flows, 100 pairs of addresses", ports, services[:1])
	measure("Judged by Neutron's flows, 2,500 pairs of addresses", marked, services[:1])
	measure("The same, to nine services at each port", marked, services)

	fmt.Println()
	header("250,000 entries, all marked", "`fwctl sweep`, ms", "Peak memory, MiB")
	for _, arguments := range [][]string{{"sweep"}, {"sweep", "--output", "json"}, {"sweep", "-f", s.Dir + "/policy.yaml"}} {
		var times, memory sample
		for range 3 {
			lab.Must(t, table.Flush())
			for n := range entries {
				lab.Must(t, table.Create(entry(n, marked, services[0], 1)))
			}
			took, peak, report := underTime(s, arguments...)
			if strings.Count(report, "cleared") != entries+1 {
				t.Fatalf("not all were cleared:\n%.2000s", report)
			}
			times.add(took)
			memory = append(memory, peak)
		}
		row("`"+strings.ReplaceAll(strings.Join(arguments, " "), s.Dir+"/", "")+"`", times, memory)
	}
}
