package e2e

import (
	"fmt"
	"net/netip"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/ovsfw/ovsfw/e2e/lab"
	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/fixtures/frametest"
)

// learners has the ports x (11) and y (12), which have no address of their own, in the group.
var learners = fleetPolicy{ports: learningPort("x", 11) + learningPort("y", 12)}

func learningPort(name string, n byte) string {
	return fmt.Sprintf("  - {name: %s, mac_address: %q, learn: [dhcp, ipv6], security_groups: [all]}\n", name, lab.Numbered(n).MAC)
}

// as returns a packet to the port that the group's members may reach, from a VM that uses an address.
func as(ip netip.Addr, from, to *lab.VM) lab.Packet {
	receiver := to.Address
	if ip.Is6() {
		receiver = to.V6()
	}
	return lab.Between(lab.Address{MAC: from.MAC, IP: ip}, receiver, policy.UDP, 40000, 53)
}

// awaitClaims waits until etcd has exactly these claims, as HOST/ADDRESS.
func (f *farm) awaitClaims(claims ...string) {
	f.t.Helper()
	lab.Eventually(f.t, fmt.Sprint("the claims are ", claims), func() error {
		const prefix = "/ovsfw/shared/learned/"
		have := strings.Fields(strings.ReplaceAll(f.Etcdctl("get", "--keys-only", "--prefix", prefix), prefix, ""))
		if fmt.Sprint(have) != fmt.Sprint(claims) {
			return fmt.Errorf("%q", have)
		}
		return nil
	})
}

func TestFleetSharesLearnedAddresses(t *testing.T) {
	f := newFarm(t)
	x, y, server := f.hv[0].Plug("x", 11, "tag=5"), f.hv[1].Plug("y", 12, "tag=5"), f.hv[2].Plug("server", 100, "tag=5")
	f.push(learners, "--wait")
	traffic, h := f.traffic([2]*lab.VM{f.a, f.b}), f.hv[0]
	leased, contested := netip.MustParseAddr("10.0.0.77"), netip.MustParseAddr("fd00::77")
	server.Answer((&frametest.Gateway{End: end(server.MAC, "10.0.0.100"), Prefix: netip.MustParsePrefix("fd00::/64")}).Answer)

	h.drops(x, f.c, as(leased, x, f.c))
	x.LeaseFrom(server, leased, time.Hour)
	f.await(true, x, f.c, as(leased, x, f.c))

	// The VM migrates, and its address with it.
	x.Unplug()
	x = f.hv[1].Plug("x", 11, "tag=5")
	f.awaitClaims("hv2/10.0.0.77")
	f.await(true, x, f.a, as(leased, x, f.a))

	// Two VMs on two hosts claim one address at once. Only one ever gets a packet through with it.
	y.Unplug()
	y = f.hv[0].Plug("y", 12, "tag=5")
	lab.Until(t, "y is filtered", func() bool { return h.port("y").State == "filtered" })
	ofX, ofY := x.Stream(f.c, as(contested, x, f.c)), y.Stream(f.c, as(contested, y, f.c))
	for _, vm := range []*lab.VM{x, y} {
		vm.Answer(func(frame []byte) []byte {
			return frametest.AnswerFor(frametest.End{MAC: vm.MAC, IP: contested}, frame)
		})
		vm.SendFrame(frametest.Claim(vm.MAC, contested))
	}
	lab.Until(t, "one has the address", func() bool { return ofX.Arrived()+ofY.Arrived() > 100 })
	f.push(learners, "--wait")
	_, byX := ofX.Stop()
	_, byY := ofY.Stop()
	equal(t, "packets of the VM that lost", min(byX, byY), 0)

	// Without etcd the address stays, its renewals count, and a new one waits.
	f.StopEtcd()
	x.LeaseFrom(server, leased, time.Second)
	f.await(false, x, f.c, as(leased, x, f.c))
	x.LeaseFrom(server, leased, time.Hour)
	f.await(true, x, f.c, as(leased, x, f.c))
	late := netip.MustParseAddr("10.0.0.78")
	y.LeaseFrom(server, late, time.Hour)
	traffic.allowed = append(traffic.allowed, x.Stream(f.c, as(leased, x, f.c)))
	h.awaitHealth(false, outOfTouch)
	h.drops(y, f.a, as(late, y, f.a))

	// It also outlives the cluster's data, and the restart of the receiver's daemon.
	f.daemons[2].Stop(syscall.SIGKILL)
	f.ReplaceEtcd("")
	f.startDaemon(2)
	f.pushWhenPossible(learners)
	f.awaitStates(allOK)
	f.await(true, y, f.c, as(late, y, f.c))
	traffic.kept()
}

func TestFleetSharesBlocks(t *testing.T) {
	f := newFarm(t)
	f.push(fleetPolicy{rules: "{direction: ingress, protocol: udp, ports: 80}"}, "--wait")
	traffic, stranger := f.traffic([2]*lab.VM{f.a, f.b}), f.hv[0].Plug("stranger", 9, "tag=5")
	reaches := func(passes bool) {
		t.Helper()
		for _, vm := range []*lab.VM{f.a, f.b, f.c} {
			f.await(passes, stranger, vm, udp(stranger, vm, 80))
		}
	}
	reaches(true)
	f.says(0, f.admin("block 10.0.0.9 --for 1h"), "is blocked until")
	reaches(false)
	f.says(0, f.admin("block"), "10.0.0.9")
	f.says(2, f.admin("unblock 10.0.0.8"), "no block")
	f.says(0, f.admin("unblock 10.0.0.9"))
	reaches(true)

	f.says(0, f.admin("block 10.0.0.8/29"))
	reaches(false)
	blocked := &promise{t: t, denied: []*lab.Stream{stranger.Stream(f.b, udp(stranger, f.b, 80))}}
	f.daemons[1].Stop(syscall.SIGKILL)
	f.ReplaceEtcd("")
	f.startDaemon(1)
	f.pushWhenPossible(fleetPolicy{open: 100, rules: "{direction: ingress, protocol: udp, ports: 80}"})
	f.says(0, f.admin("block 192.0.2.1"))
	f.awaitStates(allOK)
	f.awaitWarning("host hv2: it keeps the block of 10.0.0.8/29")
	blocked.kept()
	f.says(0, f.admin("unblock 10.0.0.8/29"))
	reaches(true)
	traffic.kept()
}
