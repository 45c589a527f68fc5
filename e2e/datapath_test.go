package e2e

import (
	"net/netip"
	"regexp"
	"strings"
	"testing"

	"github.com/ovsfw/ovsfw/e2e/lab"
	"github.com/ovsfw/ovsfw/firewall/policy"
)

func TestDatapathFlowsDoNotGrowWithClients(t *testing.T) {
	h := newHost(t)
	crowd := lab.NewCrowd(h.Switch)
	p, clients := crowd.Policy(), 1000
	tunnels := crowd.Tunnels(p)
	count := func(what string, packets []lab.Packet, most int) {
		flows := crowd.DatapathFlows(packets)
		if t.Logf("%s: %d datapath flows", what, flows); flows > most {
			t.Errorf("%s: want at most %d", what, most)
		}
	}
	countAll := func(most int) {
		h.apply(p)
		h.Run("ovs-appctl dpctl/flush-conntrack")
		for _, origin := range lab.Origins {
			count("clients "+origin, crowd.Clients(origin, clients), most)
		}
		crowd.Exchange(tunnels)
		count("established tunnels", tunnels, 100)
	}
	countAll(40)

	t.Log("with drop rules, a block and learning")
	p.Ports[0].Learn = policy.Learn{DHCP: true, IPv6: true}
	p.AddressGroups = []policy.AddressGroup{{Name: "abusers", Addresses: []netip.Prefix{
		netip.MustParsePrefix("192.0.2.0/24"), netip.MustParsePrefix("203.0.113.7/32"), netip.MustParsePrefix("2001:db8::7/128"),
	}}}
	p.SecurityGroups[1].Rules = append(p.SecurityGroups[1].Rules,
		policy.Rule{Direction: policy.Ingress, Family: policy.Both, Action: policy.Drop, RemoteAddressGroup: "abusers"},
		policy.Rule{Direction: policy.Egress, Family: policy.Both, Action: policy.Drop, Protocol: policy.Exactly(policy.TCP), Ports: []policy.PortRange{{First: 25, Last: 25}}})
	h.fwctl("block 2001:db8:1::7")
	countAll(40)

	h.fwctl("remove")
	equal(t, "tables with settings after remove", strings.TrimSpace(h.Run("ovs-vsctl get Bridge br-int flow_tables")), "{}")
}

func TestACrowdedTableIsCountedWithoutAListing(t *testing.T) {
	w := newWorld(t)
	path := w.file(spec{a: in("udp", 53)})
	daemon := w.daemon("-f %s --resync 1s --metrics-address %s", path, lab.MetricsAddress)
	w.converge(path)
	var packets []lab.Packet
	for port := range uint16(6000) {
		packets = append(packets, udp(w.out, w.a, 1000+port))
	}
	zone := w.port("a").Zone
	w.PlantMarks(zone, packets...)

	w.Run("ovs-appctl vlog/set unixctl:file:dbg")
	w.Run("ovs-appctl vlog/disable-rate-limit unixctl")
	requests := func(command string) int {
		return strings.Count(w.Run("cat %s/ovs-vswitchd.log", w.Dir), "request "+command)
	}
	// A sweep that counted the table before it was full may still list it.
	lab.Until(t, "a sweep has counted the full table", func() bool { return requests("dpctl/ct-get-nconns") > 0 })
	commits, counts, listings := daemon.Commits(), requests("dpctl/ct-get-nconns"), requests("dpctl/dump-conntrack")
	w.file(spec{a: in("udp", 54)})
	lab.Until(t, "the edit is in, and two sweeps were due", func() bool { return daemon.Commits() > commits && requests("dpctl/ct-get-nconns") >= counts+2 })
	equal(t, "connections in status", w.port("a").Connections, 6000)
	_, metrics := w.Scrape("/metrics")
	contains(t, metrics, `ovsfw_port_connections{interface="a",port="a"} 6000`)
	equal(t, "listings", requests("dpctl/dump-conntrack")-listings, 0)
}

// No lab here can offload, so this looks for what Open vSwitch refuses to hand to TC, or what NICs leave to software.
func TestDatapathFlowsOfRunningConnectionsCanBeOffloaded(t *testing.T) {
	w := newWorld(t)
	rules := anyOut + `{direction: ingress, ethertype: both, remote_group: a, log: true}, {direction: ingress, ethertype: both, remote_group: b},
		{direction: ingress, ethertype: both, protocol: [tcp, udp], ports: 443, priority: 1}, {direction: ingress, protocol: ipip},
		{direction: ingress, action: drop, remote_ip_prefix: 192.0.2.0/24}, {direction: ingress, action: reject, priority: -1},`
	w.apply(spec{a: rules, b: rules, portA: "learn: [dhcp, ipv6], " + virtualPair, portB: "anti_spoofing: mac"})
	w.fwctl("block 203.0.113.7")
	w.Run("ovs-vsctl set Open_vSwitch . other_config:max-idle=600000")
	type connection struct {
		from, to *lab.VM
		request  lab.Packet
	}
	var connections []connection
	for _, ends := range [][2]*lab.VM{{w.out, w.a}, {w.out, w.b}, {w.a, w.b}, {w.b, w.out}} {
		from, to := ends[0], ends[1]
		for _, request := range []lab.Packet{
			tcp(from, to, 443), udp(from, to, 443), packet(from, to, lab.IPIP, 0, 0), lab.Between(from.V6(), to.V6(), policy.UDP, 40000, 443),
		} {
			if from == w.b && request.Protocol == lab.IPIP { // It has that tunnel already.
				continue
			}
			w.passes(from, to, request)
			w.passes(to, from, request.Reply())
			if request.Protocol == policy.TCP {
				request = request.Reply().Reply()
			}
			w.passes(from, to, request)
			connections = append(connections, connection{from, to, request})
		}
	}
	w.Settle()
	for _, c := range connections {
		w.passes(c.from, c.to, c.request)
		w.passes(c.to, c.from, c.request.Reply())
	}
	flows := w.Run("ovs-appctl dpctl/dump-flows")
	contains(t, flows, "+est", "+rpl", "eth_type(0x86dd)")
	obstacle := regexp.MustCompile(`ct_tuple|\+(new|rel|inv)|commit|helper=|userspace\(|clone\(|sample\(|check_pkt_len|dp_hash`)
	for line := range strings.Lines(flows) {
		if found := obstacle.FindString(line); found != "" {
			t.Errorf("%s stops the offload of %s", found, line)
		}
	}
}

func TestDoctorWarnsOfHelpersBesideOffload(t *testing.T) {
	w := newWorld(t)
	warns := func(rules string) bool {
		stdout, _, _ := w.Try("", w.command("doctor -f %s", w.file(spec{a: rules}))...)
		contains(t, stdout, "ovsfw would filter 2")
		return strings.Contains(stdout, "hw-offload")
	}
	const ftp = "{direction: ingress, protocol: tcp, ports: 21, helper: ftp},"
	equal(t, "a warning without offload", warns(ftp), false)
	w.Run("ovs-vsctl --no-wait set Open_vSwitch . other_config:hw-offload=true")
	equal(t, "a warning with it", warns(ftp), true)
	equal(t, "a warning without a helper", warns(anyIn), false)
}
