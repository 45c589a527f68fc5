package e2e

import (
	"fmt"
	"net/netip"
	"runtime"
	"strings"

	"github.com/ovsfw/ovsfw/e2e/lab"
)

const containerPolicy = `version: 1
security_groups: [{name: dns, rules: [{direction: ingress, protocol: udp, ports: 5300-5399}]}]
ports: [{name: ct, interface: %s, mac_address: %q, fixed_ips: [192.0.2.50], security_groups: [dns]}]
`

const daemonPID = "systemctl show -P MainPID ovsfw"

func liveThePackagesLife(s *libvirtSite) {
	t, old := s.t, lab.TempDir(s.t)
	lab.OnThisMachine(t, "git", "-c", "safe.directory=*", "-C", lab.Source(t, "."), "archive", "--output", old+"/source.tar", "b01d085")
	lab.OnThisMachine(t, "tar", "-C", old, "-xf", old+"/source.tar")
	lab.OnThisMachine(t, "make", "-C", old, "package", "DIST="+old+"/dist", "ARCHS="+runtime.GOARCH)
	s.Run("cp %s %s/released.deb", debIn(old+"/dist"), s.Shared)

	h, address := s.boot(11)[0], netip.MustParseAddr("192.0.2.50")
	container, port := h.PlugContainer("br0", "veth100i0", guestMAC, address), uint16(5300)
	reaches := func() {
		t.Helper()
		port++
		probe := s.SendDatagrams(container, netip.AddrPortFrom(address, port))
		lab.Until(t, "the container is reached", func() bool { return probe.Arrived() > 0 })
		probe.Halt()
		s.connectsToHost(h)
	}
	restartSwitch := func() { h.Run("systemctl restart openvswitch-switch lab-network") }
	good := fmt.Sprintf(containerPolicy, "veth100i0", guestMAC)

	h.Run("dpkg -i /srv/shared/released.deb; sed -i 's/^FWCTL_BRIDGE=.*/FWCTL_BRIDGE=br0/' /etc/ovsfw/ovsfw.env")
	h.Write("/etc/ovsfw/policy.d/policy.yaml", good, 0o600)
	h.Run("ovs-vsctl set-fail-mode br0 secure; systemctl enable --now ovsfw")
	reaches()
	// With its neighbour pinned, the site sends also while ARP would fail.
	s.Run("ip neighbour replace %s lladdr %s dev lan", address, guestMAC)
	denied := s.SendDatagrams(container, netip.AddrPortFrom(address, 9))

	allowed, before := s.SendDatagrams(container, netip.AddrPortFrom(address, 5300)), h.Run(daemonPID)
	h.Run("dpkg -i /srv/shared/ovsfw.deb </dev/null")
	s.says(h, "fwctl status", "daemon:  pid")
	equal(t, "the old daemon runs on", h.Run(daemonPID) == before, false)
	lab.Must(t, allowed.Stop())
	reaches()

	h.Write("/etc/ovsfw/policy.d/policy.yaml", strings.Replace(good, "udp", "upd", 1), 0o600)
	_, status := h.Try("systemctl reload ovsfw")
	equal(t, "the status of a reload that is refused", status, 1)
	s.says(h, "journalctl -p err -u ovsfw", "policy.yaml:2:")
	equal(t, "news among the errors", strings.Contains(h.Run("journalctl -p err -u ovsfw"), "committed"), false)
	h.Write("/etc/ovsfw/policy.d/policy.yaml", good, 0o600)
	h.Run("systemctl reload ovsfw; fwctl status")

	// A second bridge, and one that has a controller and so is not ours to open.
	for _, bridge := range []string{"br-two", "br-sdn"} {
		h.Run("ovs-vsctl add-br %s -- set Bridge %[1]s datapath_type=netdev fail_mode=secure", bridge)
		h.PlugContainer(bridge, "veth-"+bridge, guestMAC, address)
		h.Write("/etc/ovsfw/bridges/"+bridge+".d/policy.yaml", fmt.Sprintf(containerPolicy, "veth-"+bridge, guestMAC), 0o600)
		h.Run("systemctl enable --now ovsfw@%s; systemctl reload ovsfw@%[1]s", bridge)
	}
	h.Run("ovs-vsctl set-controller br-sdn unix:/run/controller")

	h.Reboot()
	reaches()
	s.says(h, "fwctl status", "veth100i0")
	s.says(h, "fwctl status --bridge br-two", "veth-br-two")
	s.says(h, "fwctl plan --bridge br-two", "flows, unchanged")
	restartSwitch()
	reaches()

	h.Run("systemctl disable --now ovsfw")
	reaches()
	restartSwitch()
	reaches()
	h.Reboot()
	reaches()
	equal(t, "denied packets that have ever arrived", denied.Arrived(), 0)

	contains(t, h.Run("dpkg --remove ovsfw"), "bridge br0 is no longer filtered", "bridge br-two is no longer filtered")
	lab.Until(t, "the container is open", func() bool { return denied.Arrived() > 0 })
	equal(t, "fail modes", h.Run("for b in br0 br-two br-sdn; do echo $b=$(ovs-vsctl get-fail-mode $b); done"), "br0=\nbr-two=\nbr-sdn=secure")
	equal(t, "daemons", h.Run("pidof fwctl || true"), "")
	h.StartDomain("web1", "52:54:00:00:00:01") // The hook is still there, without its program.
	h.Run("virsh destroy web1")
	restartSwitch()
	reaches()

	h.Run("dpkg --purge ovsfw; virsh start web1; virsh destroy web1")
	equal(t, "what is left", h.Run("find /var/lib /var/log /etc /usr/lib/systemd -name '*ovsfw*'"), "/etc/ovsfw") // It has the admin's policies.
	h.Reboot()
	reaches()
	equal(t, "failed units", h.Run("systemctl --failed --no-legend"), "")
}

// outliveRestarts sets nothing but what the manual does.
func outliveRestarts(s *libvirtSite) {
	t, h, address := s.t, s.boot(11)[0], netip.MustParseAddr("192.0.2.50")
	container, port := h.PlugContainer("br0", "veth100i0", guestMAC, address), uint16(5300)
	site := netip.MustParseAddr("192.0.2.1")
	container.SendDatagrams(s.Namespace, netip.AddrPortFrom(site, port)) // For the starter to hear.
	h.Run("cp /srv/shared/ovsfw.deb ovsfw_0_amd64.deb")
	for _, step := range manualSteps(t, "standalone.md", "Set up") {
		h.Run("%s", step)
	}
	s.Run("ip neighbour replace %s lladdr %s dev lan", address, guestMAC)
	var denied []*lab.Datagrams
	for port := range uint16(10) {
		denied = append(denied, s.SendDatagrams(container, netip.AddrPortFrom(address, 9+port)))
	}
	for _, service := range []string{"enable", "disable"} {
		h.Run("systemctl %s --now ovsfw", service)
		for _, event := range []string{
			"kill -9 $(pidof ovs-vswitchd)", "systemctl restart openvswitch-switch", "systemctl reload openvswitch-switch",
			"systemctl restart ovs-vswitchd", "systemctl reload ovs-vswitchd", "reboot",
		} {
			t.Logf("%s, with the service %sd", event, service)
			if before := h.Run("pidof ovs-vswitchd"); event == "reboot" {
				h.Reboot()
			} else {
				h.Run("systemctl reset-failed; %s", event)
				lab.Until(t, "a new switch runs", func() bool {
					now, _ := h.Try("systemctl -q is-active ovs-vswitchd; pidof ovs-vswitchd")
					return now != "" && now != before
				})
				h.Run("systemctl restart lab-network")
			}
			port++
			allowed := container.SendDatagrams(s.Namespace, netip.AddrPortFrom(site, port))
			lab.Until(t, "the container is served", func() bool { return allowed.Arrived() > 10 })
			allowed.Halt()
			s.connectsToHost(h)
			if service == "enable" {
				h.Run("fwctl status --wait 30s")
			}
			for _, stream := range denied {
				if stream.Arrived() > 0 {
					t.Fatalf("%d denied packets have arrived", stream.Arrived())
				}
			}
		}
	}
}
