package e2e

import (
	"fmt"
	"net"
	"net/netip"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/ovsfw/ovsfw/e2e/lab"
	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/firewall/report"
	"github.com/ovsfw/ovsfw/fixtures/frametest"
)

// learned lists the learned addresses as "PORT ADDRESS BY".
func (h *host) learned() string {
	var all []string
	for _, l := range h.status().Learned {
		all = append(all, fmt.Sprint(l.Port, " ", l.Address, " ", l.By))
	}
	return strings.Join(all, ", ")
}

// awaitLearned repeats send until the daemon has these addresses and no others, and packets meet them.
func (h *host) awaitLearned(list string, send func()) {
	h.t.Helper()
	lab.Eventually(h.t, "the daemon has learned "+list, func() error {
		if got := h.learned(); got != list {
			send()
			return fmt.Errorf("it has %q", got)
		}
		return nil
	})
	h.awaitSettled()
}

func (h *host) awaitSettled() {
	h.t.Helper()
	lab.Until(h.t, "the daemon has settled", func() bool { return h.awaitHealth(true, "").Daemon.Settled })
}

func end(mac policy.MAC, ip string) frametest.End {
	return frametest.End{MAC: mac, IP: netip.MustParseAddr(ip)}
}

func from(ip string, p lab.Packet) lab.Packet {
	p.Source = netip.MustParseAddr(ip)
	return p
}

func TestAddressesComeFromARealServerInAFilteredVM(t *testing.T) {
	h := newHost(t)
	gateway, guest := h.PlugGuest("gateway", 1, "tag=5"), h.PlugGuest("vnet0", 2, "tag=5")
	path := h.file(fmt.Sprintf(`version: 1
unknown_ports: {security_groups: [guests], learn: [dhcp, ipv6]}
security_groups:
  - {name: guests, rules: [%s]}
  - {name: gateway, rules: [{direction: ingress, ethertype: both, protocol: tcp, ports: 80, remote_group: guests}]}
ports:
  - {name: gateway, mac_address: "%s", fixed_ips: [10.0.0.1, "fd00::1"], serves: [dhcp, router_advertisements], security_groups: [gateway]}
`, anyOut, gateway.MAC))
	daemon := h.daemon("-f %s", path)
	h.awaitSettled()

	gateway.Sysctl("ipv6/conf/eth0/accept_dad", "0")
	gateway.Sysctl("ipv6/conf/eth0/disable_ipv6", "0")
	gateway.Run("ip addr add fd00::1/64 dev eth0")
	gateway.Listen(":80", func(net.Conn) {})
	gateway.Start("dnsmasq", "--no-daemon", "--conf-file=/dev/null", "--port=0", "--leasefile-ro", "--no-ping", "--interface=eth0",
		"--dhcp-range=10.0.0.50,10.0.0.50,1h", "--dhcp-range=fd00::,ra-only")
	guest.Run("ip addr flush dev eth0")
	guest.Sysctl("ipv6/conf/eth0/addr_gen_mode", "3") // Addresses that owe nothing to the MAC.
	guest.Sysctl("ipv6/conf/eth0/disable_ipv6", "0")
	script := h.WriteFile("bound", "#!/bin/sh\n[ $1 != bound ] || ip addr add $ip/16 dev eth0\n")
	lab.Must(t, os.Chmod(script, 0o700))
	guest.Run("busybox udhcpc -i eth0 -f -q -n -t 60 -T 1 -s %s", script)
	connects := func() {
		t.Helper()
		for _, address := range []string{"10.0.0.1:80", "[fd00::1]:80"} {
			lab.Eventually(t, "the guest reaches "+address, func() error {
				conn, err := guest.Dial(address, time.Second)
				if err == nil {
					err = conn.Close()
				}
				return err
			})
		}
	}
	lab.Until(t, "it has an address of each kind", func() bool { return len(h.status().Learned) == 3 })
	connects()
	learned := h.learned()
	contains(t, learned, guest.MAC.String()+" 10.0.0.50 dhcp", " fd00::", " fe80::")
	contains(t, h.fwctl("status"), "10.0.0.50", "by unknown_ports")
	contains(t, h.fwctl("explain --from 10.0.0.50 --to gateway --protocol tcp --port 80"), "allow")

	unlisted := h.PlugGuest("uplink", 3, "tag=5 -- clear Interface uplink external_ids")
	unlisted.Sysctl("ipv6/conf/eth0/disable_ipv6", "0")
	unlisted.Run("ip addr add fd00::77/64 dev eth0 nodad")
	h.converge(path)
	guest.Run("ip addr add fd00::77/64 dev eth0")
	lab.Until(t, "the holder's answer has counted", func() bool { return strings.Contains(h.fwctl("status"), "says that it has it") })
	h.awaitLearned(learned, func() {})
	guest.Run("ip addr del fd00::77/64 dev eth0") // On a busy machine it may have ended its test before the answer came.

	daemon.Stop(syscall.SIGKILL)
	contains(t, h.fwctl("apply -f %s", path), "unchanged")
	h.RestartForwarder()
	daemon = h.daemon("-f %s", path)
	h.converge(path)
	connects()
	equal(t, "addresses after both have restarted", h.learned(), learned)
	daemon.Stop(syscall.SIGTERM)
	h.fwctl("remove")
	equal(t, "meters after remove", strings.Count(h.Run("ovs-ofctl -OOpenFlow14 dump-meters br-int"), "meter="), 0)
}

func TestAddressesCannotBeTakenOrHandedOut(t *testing.T) {
	const learns = "learn: [dhcp, ipv6]"
	for _, flood := range []string{"filter", "pass"} {
		t.Run(flood, func(t *testing.T) {
			w, _, _ := running(t, spec{a: anyOut, b: anyOut, portA: learns, portB: learns, top: "flood: " + flood}, "")
			server, wanted := end(w.out.MAC, "10.0.0.100"), end(w.a.MAC, "10.0.0.66")
			w.out.Answer((&frametest.Gateway{End: server, AsksFirst: true, Prefix: netip.MustParsePrefix("fd00::/64")}).Answer)
			w.a.Answer(func(frame []byte) []byte { return frametest.AnswerFor(end(w.a.MAC, "fd00::a"), frame) })
			// The switch keeps the order of one port's frames, so each port ends with one that must be learned.
			w.a.SendFrame(frametest.Request(w.a.MAC, w.a.MAC, 1), frametest.Ack(end(w.a.MAC, "10.0.0.1"), frametest.Everyone, wanted, 1, time.Hour),
				frametest.Claim(w.a.MAC, w.b.IPv6), frametest.Claim(w.b.MAC, netip.MustParseAddr("fd00::66")))
			w.awaitLearned("a fd00::a dad", func() { w.a.SendFrame(frametest.Claim(w.a.MAC, netip.MustParseAddr("fd00::a"))) })
			w.b.SendFrame(frametest.Ack(end(w.b.MAC, "10.0.0.2"), wanted, wanted, 1, time.Hour), frametest.Request(w.b.MAC, w.a.MAC, 2),
				frametest.Claim(w.b.MAC, netip.MustParseAddr("fd00::a")))
			w.awaitLearned("a 10.0.0.50 dhcp, a fd00::a dad, b fd00::b dad", func() {
				w.b.SendFrame(frametest.Claim(w.b.MAC, netip.MustParseAddr("fd00::b")))
				w.out.SendFrame(frametest.Ack(server, frametest.Everyone, wanted, 2, time.Hour),
					frametest.Ack(server, frametest.Everyone, end(w.a.MAC, "10.0.0.50"), 1, time.Hour))
			})
			w.passes(w.a, w.out, from("10.0.0.50", udp(w.a, w.out, 53)))
			w.drops(w.b, w.out, from("10.0.0.50", udp(w.b, w.out, 53)))
			w.drops(w.a, w.out, from("10.0.0.66", udp(w.a, w.out, 53)))
			w.passes(w.a, w.out, from("10.0.0.66", packet(w.a, w.out, policy.UDP, 68, 67)))
			w.awaitLearned("a fd00::a dad, b fd00::b dad", func() { w.a.SendFrame(frametest.Release(w.a.MAC, end(w.a.MAC, "10.0.0.50"))) })
			w.drops(w.a, w.out, from("10.0.0.50", udp(w.a, w.out, 53)))
		})
	}
}

func TestWhatCannotBeLearnedIsShownAndWhatIsForgottenHeals(t *testing.T) {
	w := newWorld(t)
	leased, static := netip.MustParseAddr("10.0.0.50"), netip.MustParseAddr("10.0.0.51")
	gateway := &frametest.Gateway{End: end(w.out.MAC, "10.0.0.100"), Leases: map[netip.Addr]policy.MAC{leased: w.a.MAC, static: w.out.MAC}}
	w.out.Answer(gateway.Answer)
	path := w.file(strings.Replace(spec{a: anyOut, portA: "learn: [dhcp]"}.String(), "10.0.0.1, ", "", 1))
	w.daemon("-f %s --metrics-address %s", path, lab.MetricsAddress)
	w.converge(path)

	lab.Until(t, "the address is refused", func() bool {
		w.a.Send(as(static, w.a, w.out))
		return len(w.status().Refused) > 0
	})
	const why = "the DHCP server refuses it to this VM; if it is static, put it in fixed_ips"
	status := w.awaitHealth(true, `port "a" sends IPv4, and has no address to send from`)
	refused := status.Refused[0]
	equal(t, "the refusal", refused, report.RefusedAddress{Port: "a", Address: static, Reason: why, LastTried: refused.LastTried})
	equal(t, "it was tried lately", time.Since(refused.LastTried) < time.Hour, true)
	equal(t, "ports without an address", fmt.Sprint(status.WithoutAddress), "[a]")
	equal(t, "the gauges", [2]float64{w.Metric("ovsfw_ports_without_address"), w.Metric("ovsfw_refused_addresses")}, [2]float64{1, 1})
	contains(t, w.fwctl("status"), "REFUSED", "10.0.0.51", why)
	for _, sender := range []string{"a", "10.0.0.51"} {
		contains(t, w.fwctl("explain --from %s --to 10.0.0.100 --port 80", sender), "what port a sends from 10.0.0.51 is dropped", why)
	}

	for _, words := range []string{"a", "10.0.0.50", "a 10.0.0.50"} {
		w.awaitLearned("a 10.0.0.50 dhcp", func() { w.a.Send(as(leased, w.a, w.out)) })
		w.passes(w.a, w.out, as(leased, w.a, w.out))
		equal(t, "ports without an address", w.Metric("ovsfw_ports_without_address"), 0)
		contains(t, w.fwctl("forget %s", words), "10.0.0.50 is forgotten")
		equal(t, "addresses then", w.learned(), "")
	}
	w.fails(1, "nothing is learned", w.command("forget a"))
	w.fails(2, "nobody", w.command("forget nobody"))
}

func TestTwoVLANsLearnTheSameAddresses(t *testing.T) {
	h := newHost(t)
	uplink := h.Plug("uplink", 100, "-- clear Interface uplink external_ids")
	vms := []*lab.VM{h.Plug("a", 1, "tag=5"), h.Plug("b", 2, "tag=6")}
	shared := []netip.Addr{netip.MustParseAddr("10.0.0.50"), netip.MustParseAddr("fd00::50")}
	uplink.Answer(func(frame []byte) []byte {
		leases := map[netip.Addr]policy.MAC{shared[0]: policy.MAC(frame[6:])}
		return (&frametest.Gateway{End: end(uplink.MAC, "10.0.0.100"), Prefix: netip.MustParsePrefix("fd00::/64"), Leases: leases}).Answer(frame)
	})
	const learns = "learn: [dhcp, ipv6]"
	path := h.file(strings.Replace(spec{a: anyOut, b: anyOut, portA: learns, portB: learns}.String(), `, "fd00::1"`, "", 1))
	h.daemon("-f %s", path)
	h.converge(path)
	each := func(do func(*lab.VM, lab.Packet)) {
		for _, vm := range vms {
			do(vm, as(shared[0], vm, uplink))
			do(vm, as(shared[1], vm, uplink))
		}
	}
	h.awaitLearned("a 10.0.0.50 dhcp, a fd00::50 dad, b 10.0.0.50 dhcp, b fd00::50 dad", func() { each(func(vm *lab.VM, p lab.Packet) { vm.Send(p) }) })
	each(func(vm *lab.VM, p lab.Packet) { h.passes(vm, uplink, p) })
	h.fails(2, "name one's port too", h.command("forget 10.0.0.50"))
	equal(t, "explain names the other VLAN's port", strings.Contains(h.fwctl("explain -6 --from a --to fd00::100 --port 1"), "also:"), false)
}

func TestARouterFollowsAnAddressThatFailsOver(t *testing.T) {
	h := newHost(t)
	router := h.NewDHCPNetwork(lab.Dnsmasq, false).Router
	router.Sysctl("ipv6/neigh/eth0/base_reachable_time_ms", "3600000") // So that only an announcement moves it.
	guests := []*lab.Guest{h.PlugGuest("a", 11, "tag=5"), h.PlugGuest("b", 12, "tag=5")}
	path := h.file("version: 1\nunknown_ports: {security_groups: [g], learn: [ipv6]}\nsecurity_groups: [{name: g, rules: [" + anyIn + "]}]\n")
	h.daemon("-f %s", path)
	h.converge(path)
	for _, g := range guests {
		g.Sysctl("ipv6/conf/eth0/ndisc_notify", "1")
		g.Sysctl("ipv6/conf/eth0/disable_ipv6", "0")
		g.Listen(":80", func(net.Conn) {})
		g.Run("ip address add fd00::66/64 dev eth0")
		lab.Eventually(t, "the router reaches "+g.Name, func() error {
			conn, err := router.Dial("[fd00::66]:80", time.Second)
			if err == nil {
				err = conn.Close()
			}
			return err
		})
		g.Run("ip address delete fd00::66/64 dev eth0")
	}
}

func TestTheStarterTakesNoAddressFromATaggedFrame(t *testing.T) {
	h := newHost(t)
	vm, out := h.Plug("vnet0", 1, ""), h.Plug("out", 100, "-- clear Interface out external_ids")
	vm.Stream(out, udp(vm, out, 53))
	vm.Stream(out, tagged(from("10.7.0.1", udp(vm, out, 53)), 7))
	starter := h.fwctl("export --listen 2s")
	contains(t, starter, "fixed_ips: [10.0.0.1]", "vnet0 sends frames with VLAN tags")
}

func TestServersAndIGMPNeedNoRule(t *testing.T) {
	w := newWorld(t)
	w.apply(strings.ReplaceAll(spec{portB: "serves: [dhcp]"}.String(), "security_groups: [b]", "security_groups: [a]"))
	query := flooded(packet(w.out, w.a, 2, 0, 0))
	w.passes(w.out, w.a, query)
	w.passes(w.a, w.out, flooded(packet(w.a, w.out, 2, 0, 0)))
	w.drops(w.a, w.out, from("10.0.0.2", flooded(packet(w.a, w.out, 2, 0, 0))))

	request := flooded(from("0.0.0.0", packet(w.out, w.b, policy.UDP, 68, 67)))
	w.passes(w.out, w.b, request)
	w.drops(w.out, w.a, request) // Though it has the same groups.
	w.passes(w.b, w.a, packet(w.b, w.a, policy.UDP, 67, 68))
	w.drops(w.a, w.b, packet(w.a, w.b, policy.UDP, 67, 68))
	w.drops(w.b, w.a, lab.Discovery(w.b.Address, w.a.Address, 134, w.b.IPv6))
}

func TestNoVMGoesUnseen(t *testing.T) {
	h := newHost(t)
	up, vm := h.NewVM("up", lab.Numbered(100)), h.NewVM("vnet3", lab.Numbered(1))
	up.Plug("tag=5")
	typo, unmarked := h.Plug("vnet4", 3, "tag=5"), h.Plug("guest", 4, "tag=5 -- clear Interface guest external_ids")
	policyWith := func(unknown string) string {
		named := strings.Replace(spec{a: in("udp", 53), top: "unknown_ports: " + unknown}.String(), "interface: a", "interface: vnet0", 1)
		return h.file(named + "  - {name: up, interface: up, port_security_enabled: false}\n")
	}
	path := policyWith("open")
	daemon := h.daemon("-f %s --metrics-address %s", path, lab.MetricsAddress)
	vm.Plug("tag=5")
	h.converge(path)
	h.passes(up, vm, udp(up, vm, 53))
	h.drops(up, vm, udp(up, vm, 54))
	equal(t, "the mistyped VM", h.port("vnet4"), report.PortStatus{
		Name: "vnet4", Interface: "vnet4", State: "unfiltered", OFPort: uint16(h.Number("vnet4")), VLAN: 5, Unnamed: true,
		Reason: `the policy does not name it; its MAC is fa:16:3e:00:00:03, and port "b" is waiting for fa:16:3e:00:00:02`,
	})
	equal(t, "unfiltered VMs", h.Metric("ovsfw_unfiltered_vms"), 2)
	h.passes(typo, up, udp(typo, up, 53))

	h.converge(policyWith("closed"))
	equal(t, "unfiltered VMs", h.Metric("ovsfw_unfiltered_vms"), 0)
	h.drops(typo, up, udp(typo, up, 53))
	h.drops(up, unmarked, flooded(udp(up, unmarked, 53)))

	h.converge(policyWith("{security_groups: [a], learn: [dhcp]}"))
	h.passes(up, typo, udp(up, typo, 53))
	h.drops(up, typo, udp(up, typo, 54))
	contains(t, h.port("guest").Reason, "external_ids:attached-mac=")
	lab.Must(t, daemon.Process.Signal(syscall.SIGSTOP)) // However slow it is, a new VM is not open.
	late := h.Plug("vnet5", 5, "tag=5")
	h.drops(late, up, udp(late, up, 53))
	lab.Must(t, daemon.Process.Signal(syscall.SIGCONT))
	h.converge(path)
	h.passes(up, late, udp(up, late, 53))
}
