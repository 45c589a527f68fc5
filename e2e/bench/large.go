package main

import (
	"fmt"
	"net/netip"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/ovsfw/ovsfw/e2e/lab"
	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/fixtures/policytest"
)

var securityGroups = regexp.MustCompile(`(?m)^security_groups:\n( .*\n)+`)

// besideLarge times one rule's edit in the daemon: on a small host, beside many addresses, and beside many ports.
// The policy is a directory, in which the groups have a file of their own.
func besideLarge(t *lab.Program) {
	header("One rule's edit", "Flows", "ms", "Ratio", "Peak memory with a full comparison, MiB")
	var small float64
	for _, host := range []struct {
		name                  string
		ports, listed, inline int
		isOneFile             bool
	}{
		{name: "10 ports", ports: 10},
		{name: "Beside a list of 100,000 prefixes", ports: 10, listed: 100_000},
		{name: "Beside 100,000 inline addresses in another file", ports: 10, inline: 100_000},
		{name: "Beside 1,000 ports in another file", ports: 1000},
		{name: "Beside 1,000 ports in the same file", ports: 1000, isOneFile: true},
	} {
		t.Scope(func() {
			s := lab.NewSwitch(t)
			p := plugPlainPorts(s, host.ports)
			if host.listed+host.inline > 0 {
				addList(s, p, host.listed, host.inline)
			}
			lab.Must(t, os.Mkdir(s.Dir+"/policy", 0o700))
			text := asText(t, p)
			if groups := securityGroups.FindString(text); !host.isOneFile {
				s.WriteFile("policy/others.yaml", strings.Replace(text, groups, "", 1))
				text = "version: 1\n" + groups
			}
			s.WriteFile("policy/groups.yaml", text)
			daemon := s.Start(*fwctl, "daemon", "-f", s.Dir+"/policy", "--resync", "15s")
			lab.Until(t, "the first commit", func() bool { return daemon.Commits() > 0 })
			time.Sleep(6 * time.Second) // A comparison follows the first commit.
			var edits sample
			for n := range 15 {
				edited, commits := strings.Replace(text, "ports: 443", fmt.Sprint("ports: ", 1000+n), 1), daemon.Commits()
				edits.add(timed(func() {
					s.WriteFile("policy/groups.yaml", edited)
					for start := time.Now(); daemon.Commits() == commits && time.Since(start) < time.Minute; {
						time.Sleep(200 * time.Microsecond)
					}
				}))
				time.Sleep(500 * time.Millisecond)
			}
			if host.listed+host.inline > 0 {
				time.Sleep(20 * time.Second)
			} else if small == 0 {
				small = edits.median()
			}
			row(host.name, flowCount(s), edits, figure(edits.median()/small), figure(statusMiB(t, daemon, "VmHWM")))
		})
	}
}

// besideLists times what on-call does all day, through several full comparisons.
func besideLists(t *lab.Program) {
	header("Listed addresses", "`fwctl block`, ms", "A scrape of the metrics, ms")
	for _, listed := range []int{1, 250_000} {
		t.Scope(func() {
			s := lab.NewSwitch(t)
			p := plugPlainPorts(s, 10)
			addList(s, p, listed, 0)
			daemon := s.Start(*fwctl, "daemon", "-f", writePolicy(s, p), "--resync", "10s", "--metrics-address", lab.MetricsAddress)
			lab.Until(t, "the first commit", func() bool { return daemon.Commits() > 0 })
			time.Sleep(3 * time.Second)
			var blocks, scrapes sample
			for range 5 {
				scrapes.add(timed(func() { s.Scrape("/metrics") }))
			}
			for n := range 200 {
				blocks.add(timed(func() { s.Run("%s block 192.0.2.%d", *fwctl, n) }))
				time.Sleep(100 * time.Millisecond)
			}
			row(listed, blocks, scrapes)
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

// addList drops some addresses, which are in a list or inline.
func addList(s *lab.Switch, p *policy.Policy, listed, inline int) {
	group := policy.AddressGroup{Name: "abusers"}
	var list strings.Builder
	for n := range listed + inline {
		ip := netip.AddrFrom4([4]byte{byte(11 + n%100), byte(n / 100 % 250), byte(n / 25000), byte(1 + n%7)})
		if n < inline {
			group.Addresses = append(group.Addresses, policy.HostPrefix(ip))
		} else {
			fmt.Fprintln(&list, ip)
		}
	}
	if listed > 0 {
		group.File = s.WriteFile("abusers.txt", list.String())
	}
	p.AddressGroups = []policy.AddressGroup{group}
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
