package main

import (
	"fmt"
	"net/netip"
	"strings"

	"github.com/ti-mo/conntrack"

	"github.com/ovsfw/ovsfw/e2e/lab"
	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/fixtures/policytest"
)

// migration moves connections out of the kernel's table and back in, beside the tool that lists them.
func migration(t *lab.Program) {
	const connections = 100_000
	s, vm := newKernelStandIn(t), policytest.Member{Port: policytest.VM("b", 2), Local: true}
	plug(s, vm)
	s.Run("%s apply -f %s", *fwctl, writePolicy(s, policytest.TwoVMs()))
	_, record, _ := strings.Cut(s.Run("ovs-vsctl get Bridge br-int external_ids"), "ovsfw-zone-")
	var zone uint16
	_, err := fmt.Sscanf(record, "%d", &zone)
	lab.Must(t, err)
	table := s.KernelConntrack()
	for n := range connections {
		flow := conntrack.NewFlow(policy.UDP, 0, vm.FixedIPs[0], netip.AddrFrom4([4]byte{11, 0, byte(n >> 14), 1}), uint16(32768+n&0x3fff), 443, 3600, 0)
		if flow.Zone = zone; n%2 == 0 {
			flow.TupleOrig.Proto.Protocol, flow.TupleReply.Proto.Protocol = policy.TCP, policy.TCP
		}
		lab.Must(t, table.Create(flow))
	}
	var listing, exports, imports, exportMemory, importMemory sample
	for range 5 {
		listing.add(timed(func() { s.Run("conntrack -L") }))
		took, peak, file := underTime(s, "connections", "--export", "b")
		exports.add(took)
		exportMemory = append(exportMemory, peak)
		lab.Must(t, table.Flush())
		took, peak, report := underTime(s, "connections", "--import", s.WriteFile("connections", file))
		if want := fmt.Sprint(connections, " connections allowed"); !strings.Contains(report, want) {
			t.Fatalf("want %s in: %s", want, report)
		}
		imports.add(took)
		importMemory = append(importMemory, peak)
	}
	header("100,000 connections in the kernel", "ms", "Times `conntrack -L`", "Peak memory, MiB")
	row("`connections --export`", exports, figure(exports.median()/listing.median()), exportMemory)
	row("`connections --import`", imports, figure(imports.median()/listing.median()), importMemory)
}
