package e2e

import (
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/ovsfw/ovsfw/e2e/lab"
	"github.com/ovsfw/ovsfw/firewall/fleet"
)

func TestFleetPushesAndRollsBack(t *testing.T) {
	f := newFarm(t)
	traffic := f.traffic(f.ring()...)
	for _, h := range f.hv {
		equal(t, "warnings about ports on other hosts", fmt.Sprint(h.status().Warnings), "[]")
	}
	f.opens(100, false)
	contains(t, f.push(fleetPolicy{open: 100}, "--wait"), "enforced on 3 hosts")
	f.opens(100, true)
	f.push(fleetPolicy{open: 101}, "--wait")
	f.opens(100, false)

	before := f.awaitStates(allOK).Serial
	for words, bad := range map[string]any{
		"nobody":    fleetPolicy{rules: "{direction: ingress, remote_group: nobody}"},
		"test":      fleetPolicy{top: "tests: [{from: a, to: b, protocol: udp, port: 23, expect: allow}]"},
		"cut short": "version: 1\nsecurity_groups: [{name: all, rules: []}]\n",
	} {
		f.says(2, f.admin("fleet push -f %s", f.file(bad)), words)
	}
	equal(t, "the serial after bad pushes", f.awaitStates(allOK).Serial, before)

	f.says(0, f.admin("fleet rollback --wait"), "enforced on 3 hosts")
	f.opens(100, true)
	f.opens(101, false)
	f.says(0, f.admin("fleet rollback --wait"))
	f.says(1, f.admin("fleet rollback"), "no earlier policy")
	f.hv[0].fwctl("reload")
	f.hv[0].fails(1, "only there", f.hv[0].command("rollback"))

	// Pushes that overlap: each either is published whole, or is told that it was not.
	var pushes []*lab.Process
	for n := range 4 {
		pushes = append(pushes, f.Start(f.admin("fleet push -f %s", f.file(fleetPolicy{open: 200 + n}))...))
	}
	var published string
	for _, push := range pushes {
		if push.Wait() != 0 {
			contains(t, push.Stderr.String(), "another push came first")
		}
		published += push.Stdout.String()
	}
	contains(t, published, f.awaitStates(allOK).Policy.Name())
	traffic.kept()
}

// The host's own state has the older policy, so only etcd can give these answers.
func TestFleetIsASourceForTheCommandsThatRead(t *testing.T) {
	f := newFarm(t)
	h := f.hv[0]
	f.daemons[0].Stop(syscall.SIGTERM)
	f.push(fleetPolicy{open: 100}, "--wait")
	flows := h.Flows()

	const question = "explain --from b --to a --protocol udp --port 100"
	contains(t, h.fwctl(question), "drop: udp")
	f.says(0, f.admin(question), "allow: udp")
	f.says(0, f.admin("export"), "100", "name: c")
	contains(t, h.fwctl("plan --etcd %s", f.URLs()), "100")
	contains(t, h.fwctl("doctor --etcd %s", f.URLs()), "3 ports", "ovsfw can run here")
	h.sameFlows(flows)
}

func TestFleetPublishesTheLargestFileWithItsList(t *testing.T) {
	f := newFarm(t)
	traffic, stranger := f.traffic(f.ring()...), f.hv[0].Plug("stranger", 9, "tag=5")
	random := rand.New(rand.NewPCG(1, 2))
	var text strings.Builder
	fmt.Fprint(&text, fleetPolicy{rules: "{direction: ingress, protocol: udp, ports: 99, remote_address_group: friends}"})
	list := f.file("# friends\n10.0.0.9\n")
	fmt.Fprintf(&text, "address_groups:\n  - {name: friends, file: %s}\n", list)
	for n := 0; text.Len() < 16<<20-1024; n++ { // Random text stays many times larger than a request to etcd.
		fmt.Fprintf(&text, "  - {name: g%d, addresses: [192.0.2.1], description: x", n)
		for range 50 {
			fmt.Fprintf(&text, "%016x", random.Uint64())
		}
		text.WriteString("}\n")
	}
	f.push(text.String(), "--timeout 5m")
	lab.Must(t, os.Remove(list))
	if chunks := f.awaitStates(allOK).Policy.Chunks; chunks < 10 {
		t.Errorf("the policy has only %d chunks", chunks)
	}
	f.hv[0].passes(stranger, f.b, udp(stranger, f.b, 99))
	f.hv[0].drops(f.a, f.b, udp(f.a, f.b, 99))
	traffic.kept()
}

func TestFleetKnowsWhereEachPortAndHostIs(t *testing.T) {
	f := newFarm(t)
	f.push(fleetPolicy{ports: fleetPort("d", 4)}, "--wait")
	f.says(0, f.admin("fleet status"), "healthy: 3 hosts", "plugged nowhere: d")

	// The VM migrates: it is on both hosts for a while, and is filtered on the new one without a push.
	traffic := f.traffic([2]*lab.VM{f.b, f.c})
	arrived := f.hv[1].NewVM("vnet7", f.a.Address)
	arrived.Plug("tag=5")
	f.awaitWarning(`port "a" is in 2 places: hv1, hv2`)
	f.a.Unplug()
	f.awaitStatus("a is on hv2", func(s fleet.Status) bool { return slices.Equal(s.Ports[0].Hosts, []string{"hv2"}) })
	f.a = arrived
	f.await(true, f.a, f.c, udp(f.a, f.c, 53))
	f.opens(53, true)
	f.opens(23, false)

	f.says(2, f.admin("fleet forget hv1"), "is live")
	f.daemons[0].Stop(syscall.SIGKILL)
	f.says(0, f.admin("fleet push --wait -f %s", f.file(fleetPolicy{open: 100})), "enforced on 2 hosts", "host hv1 is gone")
	f.says(1, f.admin("fleet status"), "host hv1 is gone")
	f.says(0, f.admin("fleet forget hv1"))
	f.says(0, f.admin("fleet status"), "healthy: 2 hosts")

	// Without --host-id, the name comes from the switch. A cloned machine is found out.
	f.hv[0].Run("ovs-vsctl set Open_vSwitch . external_ids:system-id=rack7")
	named := f.hv[0].daemon("--etcd %s", f.URLs())
	equal(t, "the ID", f.awaitStates(allOK).Hosts[2].ID, "rack7.br-int")
	named.Stop(syscall.SIGTERM)
	f.says(0, f.admin("fleet forget rack7.br-int"))
	f.hv[0].daemon("--etcd %s --host-id hv2", f.URLs())
	f.hv[1].awaitHealth(false, "two daemons use this host ID")
	f.awaitStates("unhealthy ok")
	traffic.kept()
}

func TestFleetTriesAPolicyOnCanaries(t *testing.T) {
	f := newFarm(t)
	traffic, before := f.traffic(f.ring()...), f.awaitStates(allOK).Policy.Name()
	withdrawn := func() {
		t.Helper()
		for _, h := range f.awaitStates(allOK).Hosts {
			equal(t, "the policy of "+h.ID, h.Policy, before)
		}
		f.opens(100, false)
	}
	trial := func() *lab.Process {
		t.Helper()
		push := f.Start(f.admin("fleet push --canary hv1 --canary-time 1h -f %s", f.file(fleetPolicy{open: 100}))...)
		f.await(true, f.c, f.a, udp(f.c, f.a, 100))
		return push
	}
	spared := f.a.Stream(f.b, udp(f.a, f.b, 100))
	f.says(2, f.admin("fleet push --canary hv9 -f %s", f.file(fleetPolicy{})), "no host")

	// Only hv1 can know that it cannot filter this port.
	f.hv[0].Plug("d", 4, "tag=5 vlan_mode=dot1q-tunnel")
	unfit := f.file(fleetPolicy{open: 100, ports: fleetPort("d", 4)})
	f.says(1, f.admin("fleet push --canary hv1 -f %s", unfit), "host hv1 refused", "dot1q-tunnel", "withdrawn")
	withdrawn()

	push := trial()
	f.says(1, f.admin("fleet push -f %s", f.file(fleetPolicy{open: 101})), "another push came first")
	f.hv[0].Run("ovs-vsctl set Bridge br-int mcast_snooping_enable=true")
	equal(t, "the status of a push whose canary turned unhealthy", push.Wait(), 1)
	contains(t, push.Stderr.String(), "host hv1 is unhealthy", "withdrawn")
	f.hv[0].Run("ovs-vsctl set Bridge br-int mcast_snooping_enable=false")
	withdrawn()

	equal(t, "the status of a push that is interrupted", trial().Stop(syscall.SIGINT), 1)
	withdrawn()
	_, leaked := spared.Stop()
	equal(t, "packets that reached a host which was no canary", leaked, 0)

	f.push(fleetPolicy{open: 102}, "--canary hv1,hv3 --canary-time 100ms --wait")
	f.opens(102, true)

	// Without a canary the others go ahead. The host that refused catches up once its bridge is mended.
	f.says(1, f.admin("fleet push --wait -f %s", unfit), "enforced on 2 hosts", "host hv1 refused")
	f.says(1, f.admin("fleet status"), "host hv1 is behind")
	f.hv[0].Run("ovs-vsctl set Port d vlan_mode=access")
	f.awaitStates(allOK)
	f.opens(100, true)
	traffic.kept()
}
