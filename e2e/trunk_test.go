package e2e

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ovsfw/ovsfw/e2e/lab"
	"github.com/ovsfw/ovsfw/firewall/frame"
	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/firewall/report"
	"github.com/ovsfw/ovsfw/fixtures/frametest"
)

// trunkPolicy gives the router a port on its native VLAN, and on 20 and 30. Each admits the UDP port 1000 + its VLAN.
func trunkPolicy(top, keys string) string {
	text := "version: 1\n" + top + "\nsecurity_groups:\n"
	ports := "ports:\n" + portLine("local", 2, "security_groups: [g20]")
	for _, vlan := range []int{10, 20, 30} {
		text += fmt.Sprintf("  - {name: g%d, rules: [%s {direction: egress, protocol: udp, ports: %d}, %s]}\n", vlan, in("udp", 1000+vlan), 1000+vlan, rejectTheRest)
		tag := fmt.Sprintf("vlan: %d, ", vlan)
		if vlan == 10 {
			tag = ""
		}
		ports += fmt.Sprintf("  - {name: r%d, interface: router, %s mac_address: %q, security_groups: [g%[1]d], %[4]s}\n", vlan, tag, lab.Numbered(1).MAC, keys)
	}
	return text + ports
}

type trunkWorld struct {
	*host
	router, local, uplink *lab.VM
}

func newTrunkWorld(t *testing.T) *trunkWorld {
	h := newHost(t)
	return &trunkWorld{h, h.Plug("router", 1, "tag=10 vlan_mode=native-untagged trunks=20,30,40"), h.Plug("local", 2, "tag=20"), h.Plug("uplink", 100, "")}
}

func (w *trunkWorld) arrivesWith(tag uint16, from, to *lab.VM, p lab.Packet) {
	w.t.Helper()
	equal(w.t, "the tag on "+describe(p), to.Tag(w.passes(from, to, p)), tag)
}

func (w *trunkWorld) dropsAt(port string) map[string]uint64 {
	return jsonOf[report.Counters](w.host, "counters %s", port).Ports[0].Drops
}

const trunkKeys = "anti_spoofing: mac"

func TestTrunkHasAPortForEachVLAN(t *testing.T) {
	w := newTrunkWorld(t)
	w.apply(trunkPolicy("", trunkKeys))
	const priority5 = 5 << 13
	out := func(port uint16, tags ...uint16) lab.Packet { return tagged(udp(w.router, w.uplink, port), tags...) }
	inward := func(port uint16, tags ...uint16) lab.Packet {
		return tagged(packet(w.uplink, w.router, policy.UDP, 41000, port), tags...)
	}

	w.arrivesWith(10, w.router, w.uplink, out(1010))
	w.arrivesWith(10, w.router, w.uplink, out(1010, 10))
	w.arrivesWith(20|priority5, w.router, w.uplink, out(1020, 20|priority5))
	w.arrivesWith(20, w.uplink, w.router, tagged(out(1020).Reply(), 20))
	w.arrivesWith(0, w.uplink, w.router, inward(1010, 10))
	w.arrivesWith(30, w.uplink, w.router, inward(1030, 30))
	w.arrivesWith(30, w.uplink, w.router, flooded(inward(1030, 30)))
	w.arrivesWith(30, w.router, w.uplink, flooded(out(1030, 30)))
	w.arrivesWith(0, w.router, w.local, tagged(udp(w.router, w.local, 1020), 20))
	w.arrivesWith(20, w.local, w.router, udp(w.local, w.router, 1020))
	w.arrivesWith(20, w.uplink, w.router, inward(1020, 20).With(func(p *lab.Packet) { p.Padding = 3000 }))

	// No VLAN has another's rules or connections, and no tag leads round them.
	w.drops(w.uplink, w.router, tagged(out(1020).Reply(), 30))
	for _, p := range []lab.Packet{inward(1020, 30), inward(1020, 10), flooded(inward(1020, 30)), inward(1020, 40), flooded(inward(1020, 40)), inward(1020, 20, 30), inward(1010)} {
		w.drops(w.uplink, w.router, p)
	}
	for _, p := range []lab.Packet{out(1020), out(1020, 30), out(1020, 20, 30), out(1030, 0, 30), out(1020, 40), out(1010, 50)} {
		w.drops(w.router, w.uplink, p)
	}
	lab.Until(t, "the two tags that no port names are counted", func() bool { return w.dropsAt("r10")["vlan"] == 2 })
	equal(t, "packets that r30 has rejected", w.dropsAt("r30")["denied"], 2)

	status := w.port("r20")
	equal(t, "r20", fmt.Sprint(status.State, status.Interface, status.VLAN, status.Tagged), "filteredrouter20 true")
	equal(t, "problems", fmt.Sprint(w.status().Problems), "[]")
	contains(t, w.fwctl("explain --from r20 --to local --protocol udp --port 1020"), "allow: udp")
	contains(t, w.fwctl("explain --from r20@10.0.0.1 --to local --protocol udp --port 1020"), "allow: udp", "switch: agrees")
	contains(t, w.fwctl("explain --from 10.0.0.100 --to r30@10.0.0.1 --protocol udp --port 1020"), "reject: udp", "switch: agrees")

	contains(t, w.fwctl("counters r10"), "VLAN")
	for _, c := range jsonOf[struct{ Connections []report.Connection }](w.host, "connections r20 r30").Connections {
		equal(t, "the verdict on "+c.Tuple+" at "+c.Port, c.Verdict, "allow")
	}
	cut := jsonOf[report.Plan](w.host, "plan -f %s", w.file(strings.ReplaceAll(trunkPolicy("", trunkKeys), "1030", "1031"))).Cut
	equal(t, "the plan cuts something", len(cut) > 0, true)
	for _, c := range cut {
		equal(t, "the port that loses "+c.Tuple, c.Port, "r30")
	}

	for _, name := range []string{"r20", "router", w.router.MAC.String()} {
		w.fwctl("quarantine %s", name)
		for _, vlan := range []uint16{10, 20, 30} {
			w.drops(w.uplink, w.router, inward(1000+vlan, vlan))
		}
		w.fwctl("release r30")
		w.passes(w.uplink, w.router, inward(1020, 20))
	}
}

func TestTrunkFollowsTheSwitchsModes(t *testing.T) {
	w := newTrunkWorld(t)
	inward := func(port uint16, tags ...uint16) lab.Packet { return tagged(udp(w.uplink, w.router, port), tags...) }
	w.Run("ovs-vsctl set Port router vlan_mode=native-tagged")
	w.apply(trunkPolicy("flood: pass", trunkKeys))
	w.arrivesWith(10, w.uplink, w.router, inward(1010, 10))
	w.arrivesWith(10, w.router, w.uplink, udp(w.router, w.uplink, 1010))
	w.arrivesWith(20, w.uplink, w.router, flooded(inward(7, 20)))
	w.drops(w.uplink, w.router, flooded(inward(7, 40)))

	w.Run("ovs-vsctl clear Port router tag trunks vlan_mode")
	w.apply(trunkPolicy("", trunkKeys))
	w.arrivesWith(0, w.uplink, w.router, inward(1010))
	w.arrivesWith(20, w.uplink, w.router, inward(1020, 20))
	w.drops(w.uplink, w.router, inward(1010, 10))

	for settings, fault := range map[string]string{
		"tag=10 trunks=[] vlan_mode=access":          `port "r20": interface router is an access port`,
		"tag=10 trunks=20 vlan_mode=native-untagged": `port "r30": VLAN 30 is not among the trunks of interface router`,
		"tag=20 trunks=[] vlan_mode=native-untagged": `port "r10": VLAN 20 of interface router is also port "r20"`,
	} {
		w.fwctl("remove")
		w.Run("ovs-vsctl set Port router %s", settings)
		w.fails(2, fault, w.command("apply -f %s", w.file(trunkPolicy("", trunkKeys))))
	}
}

func TestTrunkLearnsAndIsAnsweredOnItsVLAN(t *testing.T) {
	w := newTrunkWorld(t)
	logFile := w.Dir + "/packets.log"
	path := w.file(trunkPolicy("log_drops: true", "learn: [dhcp], "+trunkKeys))
	w.daemon("-f %s --log-file %s", path, logFile)
	w.converge(path)

	lease := frametest.End{MAC: w.router.MAC, IP: netip.MustParseAddr("10.30.0.7")}
	gateway := &frametest.Gateway{End: frametest.End{MAC: w.uplink.MAC, IP: w.uplink.IP}, Leases: map[netip.Addr]policy.MAC{lease.IP: lease.MAC}}
	var refusedOn atomic.Uint32
	w.uplink.Answer(func(data []byte) []byte {
		if f := frame.Read(data); f.TCP() != nil && f.TCP().RST {
			refusedOn.Store(uint32(f.VLAN()))
		}
		if frame.Read(data).VLAN() != 30 {
			return nil
		}
		return gateway.Answer(data)
	})
	arp := tagged(sentFrom(flooded(udp(w.router, w.uplink, 0)), "10.30.0.7"), 30).With(func(p *lab.Packet) { p.Ethertype = 0x0806 })
	lab.Until(t, "the address that the router calls its own is learned", func() bool {
		w.router.Send(arp)
		time.Sleep(100 * time.Millisecond)
		return slices.ContainsFunc(w.status().Learned, func(l report.LearnedAddress) bool { return l.Port == "r30" && l.Address == lease.IP })
	})

	w.uplink.Send(tagged(tcp(w.uplink, w.router, 22), 20))
	lab.Until(t, "the reset comes on VLAN 20", func() bool { return refusedOn.Load() == 20 })
	w.router.Send(tagged(udp(w.router, w.uplink, 1020), 40))
	lab.Until(t, "the log has both", func() bool {
		log := w.Run("cat %s", logFile)
		return strings.Contains(log, `"port":"r20","direction":"ingress","verdict":"reject"`) && strings.Contains(log, `"vlan":40`) &&
			strings.Contains(log, `"port":"r10","direction":"egress","verdict":"drop","reason":"vlan"`)
	})
}

func TestTrunkHasItsMarksSweptAndItsConnectionsExported(t *testing.T) {
	w := newTrunkWorld(t)
	w.apply(trunkPolicy("", "fixed_ips: [10.0.0.1]"))
	w.PlantMarks(w.port("r20").Zone, udp(w.router, w.uplink, 1020), udp(w.uplink, w.router, 1020), udp(w.uplink, w.router, 1030))
	w.PlantMarks(w.port("r30").Zone, udp(w.uplink, w.router, 1030))
	w.Run("mv %s %[1]s.away", w.StateDir()) // So that the flows are asked.
	contains(t, w.fwctl("sweep"), "3 cleared")
	w.Run("rm -rf %s", w.StateDir())
	w.Run("mv %s.away %[1]s", w.StateDir())
	contains(t, w.fwctl("connections --export r30"), `"port":"r30"`, `{"count":1,`)
}
