package proxmox

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/firewall/policyfile"
	"github.com/ovsfw/ovsfw/fixtures/policytest"
	"github.com/ovsfw/ovsfw/fixtures/want"
)

const enabled = "[OPTIONS]\nenable: 1\n"

// site returns the files of a cluster whose VMs, from 100 on, each have one NIC and one of the firewalls.
func site(cluster string, firewalls ...string) fstest.MapFS {
	files := fstest.MapFS{clusterFile: {Data: []byte(enabled + cluster)}}
	for n, firewall := range firewalls {
		files[fmt.Sprintf("firewall/%d.fw", 100+n)] = &fstest.MapFile{Data: []byte(enabled + firewall)}
		files[fmt.Sprintf("qemu-server/%d.conf", 100+n)] = &fstest.MapFile{Data: fmt.Appendf(nil, "net0: virtio=02:00:00:00:01:%02x,bridge=vmbr0,firewall=1\n", n)}
	}
	return files
}

// imported returns the policy as it is read back from its file, and the notes.
func imported(t testing.TB, files fstest.MapFS) (p *policy.Policy, notes string) {
	t.Helper()
	made := want.Got(Import(files, "vmbr0"))(t)
	return want.Got(policyfile.Parse("imported", want.Got(policyfile.Marshal(made))(t)))(t), strings.Join(made.Notices, "\n")
}

func TestEachPartOfARuleIsCarriedOver(t *testing.T) {
	const cluster = "[ALIASES]\nBackup 10.0.0.9 # The NAS\n[IPSET lan]\n10.0.0.0/8\n!10.1.0.0/16\n10.1.2.0/24\nfd00::/8\n"
	for line, rules := range map[string]string{
		"IN ACCEPT -p tcp -dport ssh,8000:8080 -sport 1024:65535": "ingress IPv4+IPv6 tcp 22,8000-8080 source port 1024-65535",
		"out dns(REJECT) --dest backup -log info":                 "reject egress IPv4 tcp,udp 53 to address group backup (logged)",
		"IN Ping(ACCEPT)":                                     "ingress IPv4 icmp type 8; ingress IPv6 ipv6-icmp type 128",
		"IN Ping(DROP) -source 10.0.0.1":                      "drop ingress IPv4 icmp type 8 from 10.0.0.1",
		"IN ACCEPT -p icmp":                                   "ingress IPv4 icmp",
		"IN DROP -p icmp -icmp-type port-unreachable":         "drop ingress IPv4 icmp type 3 code 3",
		"IN ACCEPT -p ipip":                                   "ingress IPv4+IPv6 94",
		"IN ACCEPT -source 10.0.0.2-10.0.0.4 -dest dc/backup": "ingress IPv4 any from 10.0.0.2/31,10.0.0.4 to 10.0.0.9",
		"OUT DROP -source 10.0.0.1,10.0.0.7 -dest +dc/lan":    "drop egress IPv4 any to address group lan from 10.0.0.1,10.0.0.7",
		"IN ACCEPT -i net1":                                   "",
	} {
		p, _ := imported(t, site(cluster, "policy_out: DROP\n[RULES]\n"+line))
		index := policy.NewIndex(p)
		var described []string
		for _, rule := range index.RulesOf(&p.Ports[0]) {
			described = append(described, index.Describe(rule.Rule))
		}
		want.Equal(t, line, strings.Join(described, "; "), rules)
	}

	p, _ := imported(t, site(cluster, "[RULES]\nIN ACCEPT -source +lan # From inside"))
	want.Equal(t, "the comment", p.SecurityGroups[0].Rules[0].Description, "From inside")
	for ip, isInside := range map[string]bool{"10.2.0.1": true, "10.1.1.1": false, "10.1.2.1": true, "fd00::1": true, "11.0.0.1": false} {
		want.Equal(t, ip, policy.NewIndex(p).AdmitsPeer(&p.SecurityGroups[0].Rules[0], netip.MustParseAddr(ip)), isInside)
	}
}

func TestWhatIsNotCarriedOverIsNamedWithItsLine(t *testing.T) {
	for text, note := range map[string]string{
		"[RULES]\nIN ACCEPT -dport 80":                      "100.fw:4: skipped, as by Proxmox: it has a port and no protocol",
		"[RULES]\nIN DROP -source +later\n[IPSET later]":    `100.fw:4: skipped, as by Proxmox: there is no set "+later" before this line`,
		"[RULES]\nIN ACCEPT -p icmp -source fd00::1":        "100.fw:4: skipped, as by Proxmox: it mixes IPv4 and IPv6",
		"[RULES]\nIN SSH(ACCEPT) -dport 23":                 "100.fw:4: skipped, as by Proxmox: it gives its macro another protocol or port",
		"[RULES]\nGROUP nothing":                            `100.fw:4: skipped, as by Proxmox: there is no group "nothing"`,
		"[RULES]\n|IN ACCEPT":                               "100.fw:4: left out, because it is turned off: IN ACCEPT",
		"[RULES]\nIN Novel(ACCEPT)":                         `100.fw:4: left out, so what it accepts may be dropped: the macro "novel"`,
		"[RULES]\nOUT Novel(DROP)":                          `100.fw:4: ALLOWS MORE: this DROP is left out: the macro "novel"`,
		"[RULES]\nOUT REJECT -dest +sdn/vnet-all":           "100.fw:4: ALLOWS MORE: this REJECT is left out: the set",
		"[RULES]\nOUT DROP -p udplite -dport 9":             "100.fw:4: ALLOWS MORE: this DROP is left out: the switch cannot match the ports of udplite",
		"[RULES]\nOUT DROP -p tcp -dport gopher3":           `100.fw:4: ALLOWS MORE: this DROP is left out: the service "gopher3"`,
		"[RULES]\nIN ACCEPT -source ::1,::5-::9":            "100.fw:4: ALLOWS MORE: carried over, though",
		"[RULES]\nIN DROP -p ah":                            "100.fw:4: ALLOWS MORE: in IPv6 the switch skips this header",
		"ipfilter: 1":                                       "has an IP filter without an address",
		"enable: 0\n[RULES]\nIN DROP":                       "100.fw:5: these rules are left out, and net0 stays unfiltered",
		"dhcp: 0":                                           "100.fw:3: ALLOWS MORE: a DHCP client needs no rule",
		"ips: 1":                                            "100.fw:3: ALLOWS MORE: no packet goes to an IPS",
		"macfilter: 0":                                      "100.fw:3: frames from other MACs",
		"policy_in: ACCEPT # for now":                       "100.fw:3: skipped, as by Proxmox, which takes no comment after an option",
		"[IPSET ipfilter-net0]\n10.0.0.1\n10.0.0.300\n::/0": "100.fw:6: skipped, as by Proxmox: a set cannot have all addresses",
	} {
		_, notes := imported(t, site("", text))
		want.Contains(t, notes, note)
	}
}

func TestEachNICBecomesItsPorts(t *testing.T) {
	files := site("[IPSET blacklist]\n192.0.2.66\n", "radv: 1\nlog_level_in: info\npolicy_in: REJECT\n[IPSET ipfilter-net1]\n10.0.0.2\n10.0.0.3\n10.8.0.0/24\n")
	files["qemu-server/100.conf"].Data = []byte(`name: router
net0: e1000=02:00:00:00:00:01,bridge=vmbr0,firewall=1,tag=10,trunks=10;20-21
net1: virtio=02:00:00:00:00:02,bridge=vmbr0,firewall=1
net2: virtio=02:00:00:00:00:03,bridge=vmbr0
net3: virtio=02:00:00:00:00:04,bridge=vmbr1,firewall=1

[before-upgrade]
net4: virtio=02:00:00:00:00:05,bridge=vmbr0,firewall=1
`)
	files["nodes/other/lxc/200.conf"] = &fstest.MapFile{Data: []byte("\ufeffhostname: router\r\nnet0: name=eth0,bridge=vmbr0,firewall=1,hwaddr=02:00:00:00:00:06,ip=10.0.0.6/24,ip6=auto\r\n")}
	files["firewall/200.fw"] = &fstest.MapFile{Data: []byte("[options]\r\nenable: 1\r\nipfilter: 1\r\n")}
	files["qemu-server/900.conf"] = &fstest.MapFile{Data: []byte("net0: virtio=02:00:00:00:00:07,bridge=vmbr0\ntemplate: 1\n")}
	p, _ := imported(t, files)
	var ports []string
	for _, port := range p.Ports {
		ports = append(ports, fmt.Sprint(port.Name, " ", port.Interface, " ", port.VLAN, [1]byte(port.MAC[5:]), port.FixedIPs, len(port.AddressPairs), port.AnyAddress,
			port.Unfiltered, port.LogDrops, port.Serves.Words(), port.SecurityGroups))
	}
	want.Equal(t, "ports", ports, []string{
		"router tap100i0 0 [1] [] 0 true false true [router_advertisements] [blacklist reject-in accept-out]",
		"router-vlan20 tap100i0 20 [1] [] 0 true false true [router_advertisements] [blacklist reject-in accept-out]",
		"router-vlan21 tap100i0 21 [1] [] 0 true false true [router_advertisements] [blacklist reject-in accept-out]",
		"router-net1 tap100i1 0 [2] [10.0.0.2 10.0.0.3] 1 false false true [router_advertisements] [blacklist reject-in accept-out]",
		"router-net2 tap100i2 0 [3] [] 0 false true false [] []",
		"router-2 veth200i0 0 [6] [10.0.0.6] 0 false false false [] [blacklist accept-out]",
	})

	_, err := Import(files, "br-int")
	want.Fails(t, err, `no NIC is on bridge "br-int"; give --bridge with one of: vmbr0, vmbr1`)
	delete(files, clusterFile)
	p, notes := imported(t, files)
	want.Contains(t, notes, "Proxmox filtered no guest")
	want.Equal(t, "a port is filtered", slices.ContainsFunc(p.Ports, func(port policy.Port) bool { return !port.Unfiltered }), false)
}

func TestOnlyTheRulesThatNeedAPriorityGetOne(t *testing.T) {
	p, _ := imported(t, site("", `[RULES]
OUT DROP -dest 10.1.2.4
OUT ACCEPT -dest 10.1.2.0/24
OUT ACCEPT -dest 192.0.2.0/24
OUT DROP -dest 10.0.0.0/8
IN DROP -p udp
IN ACCEPT`))
	var priorities []int32
	for _, rule := range p.SecurityGroups[0].Rules {
		priorities = append(priorities, rule.Priority)
	}
	want.Equal(t, "priorities", priorities, []int32{1, 1, 0, 0, 0, 0})
}

// A toyRule is what the random files have, for a judge that shares no code with the import.
type toyRule struct {
	action      string
	source      netip.Prefix
	first, last uint16
}

func randomRules(r *rand.Rand, most int) (rules []toyRule, text string) {
	for range r.IntN(most + 1) {
		rule := toyRule{policytest.Pick(r, "ACCEPT", "DROP", "REJECT"), netip.PrefixFrom(netip.AddrFrom4([4]byte{10, 0, 0, byte(r.IntN(8))}), 29+r.IntN(4)).Masked(), uint16(1 + r.IntN(6)), 0}
		rule.last = rule.first + uint16(r.IntN(3))
		rules = append(rules, rule)
		text += fmt.Sprintf("IN %s -source %s -p tcp -dport %d:%d\n", rule.action, rule.source, rule.first, rule.last)
	}
	return rules, text
}

func TestTheFirstMatchStillDecides(t *testing.T) {
	copies := 0
	for seed := range uint64(200) {
		r := rand.New(rand.NewPCG(seed, 0))
		var groups [3][]toyRule
		var cluster, text string
		for g := range groups {
			groups[g], text = randomRules(r, 4)
			cluster += fmt.Sprintf("[group g%d]\n%s", g, text)
		}
		var lists [4][]toyRule
		var firewalls, defaults [4]string
		for n := range lists {
			defaults[n] = policytest.Pick(r, "ACCEPT", "DROP", "REJECT")
			firewalls[n] = "policy_in: " + defaults[n] + "\n[RULES]\n"
			for range r.IntN(5) {
				own, text := randomRules(r, 2)
				g := r.IntN(len(groups))
				lists[n] = slices.Concat(lists[n], own, groups[g])
				firewalls[n] += fmt.Sprintf("%sGROUP g%d\n", text, g)
			}
		}
		p, _ := imported(t, site(cluster, firewalls[:]...))
		index := policy.NewIndex(p)
		for n, list := range lists {
			copies += strings.Count(fmt.Sprint(p.Ports[n].SecurityGroups), "-for-")
			for i := range 64 {
				packet := policy.Packet{Protocol: policy.TCP, Source: netip.AddrFrom4([4]byte{10, 0, 0, byte(i / 8)}), Destination: policytest.Outsiders[2], DestinationPort: uint16(1 + i%8)}
				expected := defaults[n]
				for _, rule := range slices.Backward(list) {
					if rule.source.Contains(packet.Source) && rule.first <= packet.DestinationPort && packet.DestinationPort <= rule.last {
						expected = rule.action
					}
				}
				if verdict := index.Judge(&p.Ports[n], policy.Ingress, packet); policy.ActionOf(verdict, true) != actions[expected] {
					t.Fatalf("seed %d, VM %d: %s should get %s, but %s", seed, 100+n, packet, expected, verdict.Reason)
				}
			}
		}
	}
	if copies == 0 {
		t.Error("no group had to be copied")
	}
}

func FuzzImport(f *testing.F) {
	f.Add("[ALIASES]\na 10.0.0.1\n[IPSET s]\n!a\n10.0.0.0/8\n[group g]\nIN SSH(DROP) -source +s", "[IPSET ipfilter-net0]\n::1\n[RULES]\nGROUP g -i net0\nOUT REJECT -p icmp -dport 3/4 -source +s", "tag=5,trunks=2-9;20")
	f.Fuzz(func(t *testing.T, cluster, firewall, settings string) {
		files := site(cluster, firewall)
		files["qemu-server/100.conf"].Data = []byte("net0: virtio=02:00:00:00:00:01,bridge=vmbr0,firewall=1," + settings)
		if p, _ := Import(files, "vmbr0"); p != nil {
			imported(t, files)
		}
	})
}

func TestAnExceptionInAnIPFilterMakesNoNeighboursAddressTheVMsOwn(t *testing.T) {
	p, _ := imported(t, site("", "[IPSET ipfilter-net0]\n10.0.0.0/24\n!10.0.0.253\n10.1.0.7"))
	want.Equal(t, "its own addresses", fmt.Sprint(p.Ports[0].FixedIPs), "[10.1.0.7]")
	for text, mayUse := range map[string]bool{"10.0.0.254": true, "10.0.0.253": false} {
		want.Equal(t, "it may use "+text, p.Ports[0].Owns(netip.MustParseAddr(text)), mayUse)
	}
}
