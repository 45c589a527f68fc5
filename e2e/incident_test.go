//go:build kernel

package e2e

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/ovsfw/ovsfw/e2e/lab"
)

// TestIncident is the incident whole: two compute nodes joined by VXLAN, and on each a VM with a
// real IP-in-IP device and a pod behind it.
func TestIncident(t *testing.T) {
	var hosts [2]*host
	var guests [2]*lab.Guest
	var styles [2]*lab.NeutronStyle
	hosts[0] = newHost(t)
	hosts[1] = &host{lab.NewSwitch(t), t}
	hosts[0].Link("fabric", hosts[1].Namespace)
	for i, h := range hosts {
		h.Run("ip addr add 192.0.2.%d/24 dev fabric", 1+i)
		h.Run("ovs-vsctl add-port br-int vx -- set Interface vx type=vxlan options:remote_ip=192.0.2.%d options:key=1026", 2-i)
		guests[i] = h.PlugGuest("node", byte(33+2*i), "tag=49")
		guests[i].Feed(fmt.Sprintf("link add pods up type ipip local 10.0.0.%d remote 10.0.0.%d\naddr add 172.16.%d.1/16 dev pods\n", 33+2*i, 35-2*i, i), "ip", "-batch", "-")
		styles[i] = h.NeutronStyle("node", guests[i].Address, 49)
	}
	podsReachEachOther := func() bool {
		_, _, status := guests[0].Try("", "ping", "-c2", "-i0.2", "-W2", "172.16.1.1")
		return status == 0
	}
	lab.Until(t, "the pods reach each other", podsReachEachOther)
	poison := func() {
		ping := guests[0].Start("ping", "-i0.02", "-c10000", "172.16.1.1")
		defer ping.Stop(syscall.SIGINT)
		lab.Until(t, "the tunnel is poisoned", func() bool {
			styles[1].DeleteThenAdd()
			return len(hosts[1].Conntrack("4,orig=", "zone=49", "mark=1")) == 1
		})
	}
	poison()
	equal(t, "the pods reach each other through a poisoned tunnel", podsReachEachOther(), false)
	contains(t, hosts[1].fwctl("sweep"), "1 cleared")
	equal(t, "the pods reach each other after a sweep", podsReachEachOther(), true)

	poison()
	edit := func(n int) {
		for i, h := range hosts {
			h.apply(lab.TunnelPolicy(n, "node", guests[i].Address, guests[1-i].Address))
		}
	}
	edit(0)
	equal(t, "the pods reach each other under ovsfw", podsReachEachOther(), true)
	pings := []*lab.Process{guests[0].Start("ping", "-i0.02", "-c50000", "172.16.1.1"), guests[1].Start("ping", "-i0.02", "-c50000", "172.16.0.1")}
	for n := 1; n <= 6; n++ {
		edit(n)
	}
	for _, ping := range pings {
		ping.Stop(syscall.SIGINT)
		// The last request may be on its way, so look for gaps and not at ping's own count.
		replies := strings.Count(ping.Stdout.String(), "bytes from")
		for seq := 1; seq <= max(replies, 50); seq++ {
			if !strings.Contains(ping.Stdout.String(), fmt.Sprintf("icmp_seq=%d ", seq)) {
				t.Fatalf("ping %d of %d was lost", seq, replies)
			}
		}
	}
	equal(t, "marked entries", len(hosts[0].Conntrack("mark="))+len(hosts[1].Conntrack("mark=")), 0)
}

func TestConntrackJoinsFragments(t *testing.T) {
	w := newWorld(t)
	w.apply(spec{a: anyOut + in("udp", 5000)})
	large := func(p lab.Packet) lab.Packet { return p.With(func(p *lab.Packet) { p.Padding = 4000 }) }
	w.passes(w.out, w.a, large(udp(w.out, w.a, 5000)))
	w.drops(w.out, w.a, large(udp(w.out, w.a, 5001)))
	w.drops(w.a, w.out, large(packet(w.a, w.out, 17, 67, 68)))
}

// It is not parallel, so it runs before any test loads the module.
func TestConntrackHelperWithoutItsModuleIsNamed(t *testing.T) {
	h := &host{lab.NewSwitch(t), t}
	h.Plug("a", 1, "tag=5")
	policy := h.file(spec{a: "{direction: ingress, protocol: tcp, ports: 21, helper: ftp},"})
	h.fails(2, "kernel module nf_conntrack_ftp", h.command("apply -f %s", policy))
}

func TestConntrackThatPicksNothingUpIsNamed(t *testing.T) {
	w := newWorld(t)
	w.apply(spec{a: anyOut})
	path := w.file(spec{a: anyOut})
	for loose, named := range map[string]bool{"0": true, "1": false} {
		w.Sysctl("netfilter/nf_conntrack_tcp_loose", loose)
		for _, command := range []string{"doctor", "plan"} {
			stdout, stderr, _ := w.Try("", w.command("%s -f %s", command, path)...)
			equal(t, command+" names the setting at "+loose, strings.Contains(stdout+stderr, "nf_conntrack_tcp_loose"), named)
		}
	}
}
