package main

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/ovsfw/ovsfw/e2e/lab"
	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/fixtures/policytest"
)

// besideLarge times one rule's edit in the daemon: on a small host, beside a long list, and beside many ports.
func besideLarge(t *lab.Program) {
	header("One rule's edit, from a file", "Flows", "ms", "Ratio", "Peak memory with a full comparison, MiB")
	var small float64
	for _, host := range []struct {
		name          string
		ports, listed int
	}{{"10 ports", 10, 0}, {"Beside a list of 100,000 prefixes", 10, 100_000}, {"1,000 ports", 1000, 0}} {
		t.Scope(func() {
			s := lab.NewSwitch(t)
			p := plugPlainPorts(s, host.ports)
			if host.listed > 0 {
				addList(s, p, host.listed)
			}
			path := writePolicy(s, p)
			text := s.Run("cat %s", path)
			daemon := s.Start(*fwctl, "daemon", "-f", path, "--resync", "20s")
			lab.Until(t, "the first commit", func() bool { return daemon.Commits() > 0 })
			time.Sleep(2 * time.Second)
			var edits sample
			for n := range 15 {
				edited, commits := strings.Replace(text, "ports: 443", fmt.Sprint("ports: ", 1000+n), 1), daemon.Commits()
				edits.add(timed(func() {
					s.WriteFile("policy.yaml", edited)
					for start := time.Now(); daemon.Commits() == commits && time.Since(start) < time.Minute; {
						time.Sleep(200 * time.Microsecond)
					}
				}))
				time.Sleep(300 * time.Millisecond)
			}
			if host.listed > 0 {
				time.Sleep(25 * time.Second)
			} else if small == 0 {
				small = edits.median()
			}
			row(host.name, flowCount(s), edits, figure(edits.median()/small), figure(statusMiB(t, daemon, "VmHWM")))
		})
	}
}

func plugPlainPorts(s *lab.Switch, count int) *policy.Policy {
	members := policytest.Scaled(10).Members[:count]
	p := &policy.Policy{SecurityGroups: []policy.SecurityGroup{{Name: "default", Rules: []policy.Rule{
		{Direction: policy.Egress, Family: policy.Both},
		{Direction: policy.Ingress, Family: policy.IPv4, RemoteGroup: "default"},
		{Direction: policy.Ingress, Family: policy.IPv4, Protocol: policy.Exactly(policy.TCP), Ports: []policy.PortRange{{First: 443, Last: 443}}},
	}}}}
	for _, m := range members {
		p.Ports = append(p.Ports, m.Port)
	}
	plug(s, members...)
	return p
}

func addList(s *lab.Switch, p *policy.Policy, count int) {
	var list strings.Builder
	for n := range count {
		fmt.Fprintf(&list, "%d.%d.%d.%d\n", 11+n%100, n/100%250, n/25000, 1+n%7)
	}
	p.AddressGroups = []policy.AddressGroup{{Name: "abusers", File: s.WriteFile("abusers.txt", list.String())}}
	drop := policy.Rule{Direction: policy.Ingress, Family: policy.Both, Action: policy.Drop, RemoteAddressGroup: "abusers"}
	p.SecurityGroups[0].Rules = append(p.SecurityGroups[0].Rules, drop)
}

// stalls counts the packets that routine work loses beside a large conntrack table in userspace.
func stalls(t *lab.Program) {
	tunnel := lab.NewTunnel(lab.NewSwitch(t))
	s := tunnel.Switch
	daemon := s.Start(*fwctl, "daemon", "-f", tunnel.Policy(0), "--resync", "3s", "--metrics-address", lab.MetricsAddress)
	lab.Until(t, "the first commit", func() bool { return daemon.Commits() > 0 })
	var packets []lab.Packet
	for n := range entries {
		from := lab.Address{IP: netip.AddrFrom4([4]byte{11, byte(n >> 16), byte(n >> 8), byte(n)})}
		packets = append(packets, lab.Between(from, tunnel.Node.Address, policy.UDP, 40000, 53))
	}
	header("Beside 250,000 entries in userspace", "Packets sent", "Lost")
	edits := 0
	for _, work := range []struct {
		name string
		do   func()
	}{
		{"Four edits, and a full comparison", func() { edits++; tunnel.Policy(edits) }},
		{"Four scrapes, and a full comparison", func() { s.Scrape("/metrics") }},
		{"Four runs of `connections`", func() { s.Run("%s connections", *fwctl) }},
		{"Four runs of `top`", func() { s.Run("%s top --interval 100ms", *fwctl) }},
		{"Four runs of `counters`", func() { s.Run("%s counters", *fwctl) }},
		{"Four listings by `dpctl/dump-conntrack`", func() { s.Run("ovs-appctl dpctl/dump-conntrack") }},
	} {
		for some := range slices.Chunk(packets, 25_000) { // This also keeps them from expiring.
			s.PlantMarks(9, some...)
		}
		stream := tunnel.Node.Flood(tunnel.Peer, tunnel.Out)
		for range 4 {
			work.do()
			time.Sleep(time.Second)
		}
		sent, arrived := stream.Stop()
		row(work.name, sent, sent-arrived)
	}
}
