package e2e

// No way round the filter, whatever else is on the bridge.

import (
	"fmt"
	"strings"
	"testing"

	"github.com/ovsfw/ovsfw/e2e/lab"
	"github.com/ovsfw/ovsfw/firewall/policy"
)

// reaches sends a packet, which must arrive once at each of some VMs and never at the others.
func (h *host) reaches(from *lab.VM, p lab.Packet, some []*lab.VM, others ...*lab.VM) {
	h.t.Helper()
	token := from.Send(p)
	for _, vm := range some {
		if !vm.Await(token) {
			h.t.Errorf("%s did not get %s", vm.Name, describe(p))
		}
		h.atMost(1, vm, token, p)
	}
	for _, vm := range append(others, from) {
		h.atMost(0, vm, token, p)
	}
	lab.Drain()
}

func TestFloodReachesOnlyThoseWhoAllowIt(t *testing.T) {
	w := newWorld(t)
	c, open, trunk, elsewhere := w.Plug("c", 3, "tag=5"), w.Plug("open", 4, "tag=5"), w.Plug("trunk", 101, ""), w.Plug("elsewhere", 102, "tag=6")
	rules := func(top string) string {
		return spec{a: anyOut + "{direction: ingress, protocol: vrrp}", b: anyOut, top: top}.String() +
			portLine("c", 3, "security_groups: [a]") + portLine("open", 4, "port_security_enabled: false")
	}
	vrrp := func(from *lab.VM) lab.Packet {
		return toMAC(addressed(packet(from, w.a, 112, 0, 0), "224.0.0.18"), policy.MAC{1, 0, 0x5e, 0, 0, 18})
	}
	w.apply(rules(""))
	w.reaches(w.out, vrrp(w.out), []*lab.VM{w.a, c, open, trunk}, w.b, elsewhere)
	w.reaches(w.a, vrrp(w.a), []*lab.VM{w.out, c, open, trunk}, w.b, elsewhere)
	w.reaches(open, vrrp(open), []*lab.VM{w.a, c, w.out, trunk}, w.b, elsewhere)
	w.reaches(trunk, tagged(vrrp(trunk), 5), []*lab.VM{w.a, c, open, w.out}, w.b, elsewhere)
	w.reaches(w.b, arp(w.b, w.a), []*lab.VM{w.a, c, open, w.out, trunk}, elsewhere)
	w.reaches(w.out, flooded(tcp(w.out, w.a, 22)), []*lab.VM{open, trunk}, w.a, w.b, c)
	w.reaches(w.out, toMAC(tcp(w.out, w.a, 22), virtualMAC), []*lab.VM{open, trunk}, w.a, w.b, c)

	w.apply(rules("flood: pass"))
	w.reaches(w.out, vrrp(w.out), []*lab.VM{w.a, w.b, c, open, trunk}, elsewhere)
}

func TestNoKindOfPortIsAWayRound(t *testing.T) {
	for _, vlan := range []uint16{0, 5} {
		t.Run(fmt.Sprint("vlan", vlan), func(t *testing.T) {
			h, settings, tag := newHost(t), "", []uint16(nil)
			if vlan != 0 {
				settings, tag = "tag=5", []uint16{5}
			}
			a, b := h.Plug("a", 1, settings), h.Plug("b", 2, settings)
			access, trunk := h.Plug("access", 100, settings), h.Plug("trunk", 101, "")
			listed, native := h.Plug("listed", 102, "trunks=0,4,5,6"), h.Plug("native", 103, fmt.Sprint("vlan_mode=native-untagged tag=", vlan))
			other := h.Plug("other", 104, "tag=6")
			h.apply(spec{a: anyOut + in("udp", 53), b: anyOut})
			h.passes(a, access, arp(a, access))
			for vm, vlans := range map[*lab.VM][]uint16{b: nil, access: nil, trunk: tag, listed: tag, native: nil} {
				token := h.passes(vm, a, tagged(udp(vm, a, 53), vlans...))
				equal(t, "a tag reached the VM", a.Tagged(token), false)
				for _, stack := range [][]uint16{nil, {0}, {5}, {6}, {5, 5}, {0, 5}, {5, 0}} {
					h.drops(vm, a, tagged(udp(vm, a, 54), stack...))
				}
				h.drops(vm, a, tagged(flooded(udp(vm, a, 54)), vlans...))
			}
			h.drops(other, a, udp(other, a, 53))
			h.drops(other, a, tagged(udp(other, a, 53), 5))
			for _, stack := range [][]uint16{{5}, {6}, {0, 6}} {
				h.reaches(a, tagged(flooded(udp(a, other, 53)), stack...), nil, b, access, trunk, other)
			}
		})
	}
}

func TestBridgesOwnPortIsFiltered(t *testing.T) {
	h := newHost(t)
	server := h.PlugGuest("a", 1, "")
	h.Feed("addr add 10.0.0.100/24 dev br-int\nlink set br-int up\n", "ip", "-batch", "-")
	h.apply(spec{a: "{direction: ingress, protocol: icmp}"})
	h.Run("ping -c1 -W10 %s", server.IP)
	h.apply(spec{})
	_, _, status := h.Try("", "ping", "-c2", "-i0.2", "-W1", server.IP.String())
	equal(t, "ping's exit status", status, 1)
}

func TestFloodNeedsOneBondMember(t *testing.T) {
	w := newWorld(t)
	members := []*lab.VM{w.NewVM("m1", lab.Numbered(110)), w.NewVM("m2", lab.Numbered(110))}
	w.Run("ovs-vsctl add-bond br-int bond m1 m2")
	w.apply(spec{a: anyOut + in("udp", 53)})
	lab.Until(t, "a broadcast that comes in on both members arrives once", func() bool {
		p := tagged(flooded(udp(members[0], w.a, 53)), 5)
		first, second := members[0].Send(p), members[1].Send(p)
		lab.Drain()
		return w.a.Copies(first)+w.a.Copies(second) == 1
	})
	for _, member := range members {
		w.drops(member, w.a, tagged(udp(member, w.a, 54), 5))
		w.drops(member, w.a, tagged(flooded(udp(member, w.a, 54)), 5))
		w.drops(member, w.a, tagged(arp(w.a, w.out), 5)) // The far switch sends a's own broadcast back.
	}
}

func TestVLANModesThatCannotBeFilteredAreRefused(t *testing.T) {
	w := newWorld(t)
	path := w.file(spec{})
	for _, mode := range []string{"dot1q-tunnel", "trunk"} {
		w.Run("ovs-vsctl set Port a trunks=5,6 vlan_mode=%s", mode)
		w.fails(2, "interface a has vlan_mode "+mode, w.command("apply -f %s", path))
	}
	w.sameFlows(nil)
}

func TestLearningOutlivesMACAgeing(t *testing.T) {
	w := newWorld(t)
	third := w.Plug("third", 101, "tag=5")
	w.apply(spec{a: anyOut + in("udp", 53)})
	request := w.open(w.out, w.a, udp(w.out, w.a, 53))
	w.Run("ovs-appctl fdb/flush br-int") // What ageing does, sooner.
	w.Settle()
	for range 3 {
		w.reaches(w.out, request, []*lab.VM{w.a}, third, w.b)
		w.reaches(w.a, request.Reply(), []*lab.VM{w.out}, third, w.b)
	}
}

func TestRemovedPairMACLeaksNothing(t *testing.T) {
	w := newWorld(t)
	for range 10 {
		w.apply(spec{a: anyOut, portA: virtualPair})
		w.passes(w.a, w.out, fromMAC(sourced(udp(w.a, w.out, 1), "10.0.0.250"), virtualMAC))
		var streams []*lab.Stream
		for port := range uint16(20) {
			streams = append(streams, w.out.Stream(w.a, toMAC(udp(w.out, w.a, port), virtualMAC)))
		}
		w.apply(spec{a: anyOut})
		leaked := 0
		for _, stream := range streams {
			stream.Halt()
		}
		lab.Drain()
		for _, stream := range streams {
			leaked += stream.Arrived()
		}
		equal(t, "leaked packets", leaked, 0)
	}
}

func TestProviderAndRouterFramesAreFiltered(t *testing.T) {
	w := newWorld(t)
	// A distributed router's frames come with the provider's tag, and the agent's flows output them.
	patch := w.Plug("patch", 101, "")
	w.Run("ovs-vsctl set Port a other_config:network_type=vlan other_config:segmentation_id=100 -- set Port b tag=6 other_config:network_type=flat")
	w.AddFlows("cookie=7,table=23,priority=0,actions=drop\ncookie=7,priority=0,actions=resubmit(,60)\ncookie=7,table=60,priority=3,actions=NORMAL\n"+
		"cookie=7,table=60,priority=20,dl_vlan=100,dl_dst=%s,actions=pop_vlan,output:a\ncookie=7,table=60,priority=20,dl_dst=%s,actions=output:b", w.a.MAC, w.b.MAC)
	w.apply(spec{a: in("tcp", 22), b: in("tcp", 22)})
	w.passes(patch, w.a, tagged(tcp(patch, w.a, 22), 100))
	w.passes(w.a, patch, tcp(patch, w.a, 22).Reply())
	w.open(patch, w.b, tcp(patch, w.b, 22))
	w.drops(patch, w.a, tagged(tcp(patch, w.a, 23), 100))
	w.drops(patch, w.b, tcp(patch, w.b, 23))

	w.Run("ovs-vsctl set Port a other_config:network_type=flat -- remove Port a other_config segmentation_id")
	shared := spec{portA: virtualPair, portB: virtualPair}
	w.apply(shared)
	for range 10 {
		equal(t, "flows changed, with one MAC on two flat networks", w.apply(shared).Flows.Added, 0)
	}
}

func TestOtherOwnersFlowsAreMendedOrReported(t *testing.T) {
	w := newWorld(t)
	w.AddFlows("priority=0,actions=drop")
	contains(t, fmt.Sprint(w.apply(spec{}).Warnings), "catch-all flow in table 0 (actions=drop)")
	w.Run("ovs-ofctl -OOpenFlow10 add-flow br-int table=81,priority=500,vlan_tci=0,actions=resubmit(,185)")
	w.apply(spec{})
	w.drops(w.out, w.a, udp(w.out, w.a, 1))

	w.Run("ovs-ofctl del-flows br-int")
	w.AddFlows("priority=0,actions=NORMAL")
	w.fwctl("remove")
	w.passes(w.out, w.a, flooded(udp(w.out, w.a, 1)))
}

func TestRenamedPortKeepsItsConnections(t *testing.T) {
	w := newWorld(t)
	text := spec{a: anyOut}.String()
	w.apply(text)
	request := w.open(w.a, w.out, tcp(w.a, w.out, 443))
	for range 2 {
		w.apply(strings.Replace(text, "{name: a, interface", "{name: renamed, interface", 1))
		w.passes(w.out, w.a, request.Reply())
	}
}
