package main

import (
	"fmt"
	"strings"
	"syscall"

	"github.com/ti-mo/conntrack"

	"github.com/ovsfw/ovsfw/e2e/internal/lab"
	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/internal/policytest"
)

const (
	entries     = 250_000
	markedEvery = 100
)

// sweep uses this kernel's conntrack table, in the switch's own namespace. The kernel may lack the
// openvswitch module, so a dummy datapath goes by the name of the kernel's: traces do not need more.
func sweep(t *lab.Program) {
	s, w := lab.NewSwitch(t), policytest.NewWorkload("k8s")
	s.Run("ovs-vsctl del-br br-int")
	s.Forwarder.Stop(syscall.SIGTERM)
	s.Forwarder = s.Start("ovs-vswitchd", "--pidfile", "-vconsole:off", "-vsyslog:off", "--enable-dummy=override", "--disable-system")
	s.Run("ovs-vsctl add-br br-int -- set Bridge br-int fail_mode=secure")
	plug(s, w.Members...)
	s.StockDriver().Restart(w.Policy())
	var table *conntrack.Conn
	lab.Must(t, s.Do(func() (err error) {
		table, err = conntrack.Dial(nil)
		return err
	}))
	defer table.Close()
	// Each marked entry is between another pair of a member and a port, and all are allowed.
	fill := func(step int) {
		for n := 0; n < entries; n += step {
			mark, pair := uint32(0), n/markedEvery
			if n%markedEvery == 0 {
				mark = 1
			}
			from, to := w.Members[100+pair%1900].FixedIPs[0], w.Members[pair/25].FixedIPs[0]
			flow := conntrack.NewFlow(policy.UDP, 0, from, to, uint16(30000+n%30000), 4789, 3600, mark)
			flow.Zone = 1
			if step > 1 {
				_ = table.Delete(flow) // It is there after a sweep, and not after conntrack -D.
			}
			lab.Must(t, table.Create(flow))
		}
	}
	fill(1)
	var ours, theirs, memory sample
	for range 7 {
		theirs.add(timed(func() { s.Run("conntrack -D -m 1") }))
		fill(markedEvery)
		took, peak, report := underTime(s, "sweep")
		if want := fmt.Sprint(entries/markedEvery, " cleared"); !strings.Contains(report, want) {
			t.Fatalf("want %s in:\n%.2000s", want, report)
		}
		ours.add(took)
		memory = append(memory, peak)
		fill(markedEvery)
	}
	header("250,000 entries, 2,500 marked", "Time, ms", "Peak memory, MiB")
	row("`fwctl sweep`, judging by Neutron's flows for k8s", ours, memory)
	row("`conntrack -D -m 1`", theirs, "")
	row("Ratio", fmt.Sprintf("%.2f", ours.median()/theirs.median()), "")
}
