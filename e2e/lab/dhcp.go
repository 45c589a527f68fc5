package lab

import (
	"fmt"
	"os"
	"os/exec"
	"syscall"
)

// A DHCPNetwork is an uplink with a real router and real servers behind it. They hand out 10.0.1.0/24 and fd00::1:0/112,
// and the router, which is 10.0.0.1 and fd00::1, advertises fd00::/64.
type DHCPNetwork struct {
	Router *Guest
	on     *Switch
}

// The servers that [Switch.NewDHCPNetwork] knows.
const (
	Dnsmasq = "dnsmasq"
	Kea     = "kea"
)

// NewDHCPNetwork runs the servers on the router, or else one hop away, behind a relay.
func (s *Switch) NewDHCPNetwork(server string, relayed bool) *DHCPNetwork {
	router := s.PlugGuest("uplink", 1, "tag=5 -- clear Interface uplink external_ids")
	router.Sysctl("ipv6/conf/all/forwarding", "1")
	router.Sysctl("ipv4/ip_forward", "1")
	router.addIPv6("eth0", "fd00::1")
	n := &DHCPNetwork{router, s}
	n.startApart(router.Namespace, "radvd --nodaemon --logmethod stderr --config "+s.WriteFile("radvd.conf",
		"interface eth0 { AdvSendAdvert on; AdvManagedFlag on; AdvLinkMTU 1400; prefix fd00::/64 {}; };"))
	home, device := router.Namespace, "eth0"
	if relayed {
		home, device = NewNamespace(s.T), "back"
		router.Link(device, home)
		router.Run("ip address add 10.9.0.1/24 dev back")
		router.Run("ethtool -K back tx off")
		router.addIPv6(device, "fd09::1")
		home.Feed("address add 10.9.0.2/24 dev back\nroute add default via 10.9.0.1\n", "ip", "-batch", "-")
		home.addIPv6(device, "fd09::2")
		n.startApart(router.Namespace, plainDnsmasq+" --dhcp-relay=10.0.0.1,10.9.0.2 --dhcp-relay=fd00::1,fd09::2")
	}
	if server == Dnsmasq {
		n.startApart(home, plainDnsmasq+" --leasefile-ro --no-ping --dhcp-range=10.0.1.1,10.0.1.250,255.255.0.0,1h --dhcp-range=fd00::1:1,fd00::1:ffff,64,1h")
		return n
	}
	n.startKea(home, 4, fmt.Sprintf(`"interfaces-config": {"interfaces": [%q]},
		"subnet4": [{"id": 1, "subnet": "10.0.0.0/16", "pools": [{"pool": "10.0.1.0/24"}]}]`, device))
	listensAt := map[bool]string{false: "eth0", true: "back/fd09::2"}[relayed]
	n.startKea(home, 6, fmt.Sprintf(`"interfaces-config": {"interfaces": [%q]}, "server-id": {"type": "LL", "persist": false},
		"subnet6": [{"id": 1, "subnet": "fd00::/64", "interface": %q, "pools": [{"pool": "fd00::1:0/112"}]}]`, listensAt, device))
	return n
}

const plainDnsmasq = "dnsmasq --no-daemon --conf-file=/dev/null --port=0"

func (n *Namespace) addIPv6(device, address string) {
	n.Sysctl("ipv6/conf/"+device+"/accept_dad", "0")
	n.Sysctl("ipv6/conf/"+device+"/disable_ipv6", "0")
	n.Run("ip address add %s/64 dev %s", address, device)
	Until(n.T, device+" has its link-local address", func() bool { return n.Run("ip -6 address show dev %s scope link -tentative", device) != "" })
}

// startKea has its file where Debian's AppArmor profile lets it read.
func (n *DHCPNetwork) startKea(home *Namespace, family int, settings string) {
	file := n.on.WriteFile(fmt.Sprint("kea", family), fmt.Sprintf(`{"Dhcp%d": {"lease-database": {"type": "memfile", "persist": false}, %s}}`, family, settings))
	n.startApart(home, fmt.Sprintf("mount -t tmpfs tmpfs /etc/kea; cp %s /etc/kea/kea.conf; mkdir -p /run/kea /run/lock/kea; exec kea-dhcp%d -c /etc/kea/kea.conf", file, family))
}

// startApart runs a script that can change neither this machine's name nor its /run and /var/lib. All that it starts ends with it.
func (n *DHCPNetwork) startApart(in *Namespace, script string) {
	const private = "mount --make-rprivate /; mount -t tmpfs tmpfs /run; mount -t tmpfs tmpfs /var/lib; mount -t proc proc /proc; "
	p := in.StartWith(func(c *exec.Cmd) {
		c.SysProcAttr.Cloneflags = syscall.CLONE_NEWNS | syscall.CLONE_NEWUTS | syscall.CLONE_NEWPID
	}, "sh", "-ec", private+script)
	in.T.Cleanup(func() {
		if t, ok := in.T.(interface{ Failed() bool }); ok && t.Failed() {
			said := p.Stdout.String() + p.Stderr.String()
			in.T.Logf("%.60s:\n%s", script, said[max(0, len(said)-2000):])
		}
	})
}

// DHCPClients are those that [DHCPNetwork.Boot] knows.
var DHCPClients = []string{"dhclient", "dhcpcd", "networkd"}

// A DHCPGuest gets a lease in each family, a stable IPv6 address and a temporary one.
type DHCPGuest struct {
	*Guest
	// restart is for a client that does not notice its link by itself.
	restart func()
}

// Boot plugs a guest that runs one of the [DHCPClients], and is called after it.
func (n *DHCPNetwork) Boot(client string, number byte) *DHCPGuest {
	g := &DHCPGuest{Guest: n.on.PlugGuest(client, number, "tag=5"), restart: func() {}}
	g.Run("ip address flush dev eth0")
	g.Sysctl("ipv6/conf/eth0/use_tempaddr", "2")
	g.Sysctl("ipv6/conf/eth0/disable_ipv6", "0")
	switch client {
	case "dhclient":
		n.startDhclient(g)
	case "dhcpcd":
		n.startApart(g.Namespace, "mkdir /var/lib/dhcpcd; exec dhcpcd --nobackground --script /bin/true eth0 --config "+
			n.on.WriteFile("dhcpcd.conf", "duid\nnodelay\nnoarp\nnoipv4ll\nslaac private temporary\n"))
	default:
		network := n.on.WriteFile("eth0.network", "[Match]\nName=eth0\n[Network]\nDHCP=yes\nIPv6PrivacyExtensions=yes\n"+
			"[DHCPv4]\nDUIDType=link-layer\nUseHostname=no\n[DHCPv6]\nDUIDType=link-layer\n")
		// With /sys read-only, it does not wait for udev.
		n.startApart(g.Namespace, "mount -t sysfs -o ro sysfs /sys; install -D -m 644 "+network+" /run/systemd/network/00-eth0.network; "+
			"install -d -o systemd-network /run/systemd/netif; exec /lib/systemd/systemd-networkd")
	}
	return g
}

const dhclientScript = `#!/bin/sh
case $reason in
BOUND|REBOOT) ip -4 address flush dev eth0; ip address add "$new_ip_address/16" dev eth0 ;;
BOUND6|REBIND6) ip address replace "$new_ip6_address/128" dev eth0 ;;
esac
`

// startDhclient runs it anew at each link-up, as ifupdown does.
func (n *DHCPNetwork) startDhclient(g *DHCPGuest) {
	script := n.on.WriteFile("dhclient-script", dhclientScript)
	Must(g.T, os.Chmod(script, 0o700))
	var running []*Process
	g.restart = func() {
		for _, p := range running {
			p.Stop(syscall.SIGKILL)
		}
		running = nil
		Until(g.T, "it has its link-local address", func() bool { return g.Run("ip -6 address show dev eth0 scope link -tentative") != "" })
		for _, family := range []string{"-4", "-6"} {
			files := n.on.Dir + "/dhclient" + family
			Must(g.T, os.WriteFile(files+".conf", nil, 0o600))
			running = append(running, g.Start("dhclient", family, "-d", "--no-pid", "-cf", files+".conf", "-lf", files+".leases", "-sf", script, "eth0"))
		}
	}
	g.restart()
}

// Relink takes the guest's link down and up.
func (g *DHCPGuest) Relink() {
	g.Feed("link set eth0 down\nlink set eth0 up\n", "ip", "-batch", "-")
	g.restart()
}
