package lab

import (
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
)

// Site is a LAN of libvirt hosts. Its own namespace is the rest of the world: the router, at
// 192.0.2.1 and 2001:db8::1, which leases IPv4 addresses and advertises an IPv6 prefix.
type Site struct {
	*Namespace
	// Shared is the directory that each host has as /srv/shared.
	Shared string
	root   string
}

// NewSite builds what hosts and guests boot from. The first call on a machine takes minutes.
func NewSite(t T) *Site {
	t.Helper()
	s := &Site{Namespace: NewNamespace(t), Shared: TempDir(t)}
	s.root = strings.TrimSpace(OnThisMachine(t, Source(t, "e2e/scripts/libvirt-root.sh")))
	OnThisMachine(t, Source(t, "e2e/scripts/libvirt-guest.sh"), s.Shared)
	for _, bridge := range []string{"lan", "migration"} {
		s.Run("ip link add %s up type bridge mcast_snooping 0", bridge)
	}
	s.Sysctl("ipv6/conf/lan/disable_ipv6", "0")
	s.Run("ip address add 192.0.2.1/24 dev lan")
	s.Run("ip address add 2001:db8::1/64 dev lan nodad")
	s.Run("ethtool -K lan tx off") // The userspace datapath does not finish checksums.
	s.Start("dnsmasq", "--no-daemon", "--conf-file=/dev/null", "--port=0", "--interface=lan", "--no-ping", "--leasefile-ro",
		"--dhcp-range=192.0.2.100,192.0.2.199,12h", "--dhcp-range=2001:db8::,ra-only")
	return s
}

// Hypervisor is a host with systemd, libvirt, and the bridge br0, which has the host's own address.
type Hypervisor struct {
	Address netip.Addr
	site    *Site
	network *Namespace
	number  int
	dir     string
	running *Process
	// systemd is the ID of the host's first process.
	systemd string
}

// NewHypervisor starts to boot a host. Call [Hypervisor.AwaitBoot] next.
func (s *Site) NewHypervisor(number int) *Hypervisor {
	s.T.Helper()
	h := &Hypervisor{site: s, network: NewNamespace(s.T), number: number, dir: TempDir(s.T)}
	h.Address = netip.AddrFrom4([4]byte{192, 0, 2, byte(number)})
	for i, bridge := range []string{"lan", "migration"} {
		s.Run("ip link add host%d-%d up master %s type veth peer name eth%d netns %d", number, i, bridge, i, h.network.thread)
	}
	s.Run("ethtool -K host%d-0 tx off", number)
	// A userspace switch only copies from eth0, so the host must not answer there for the bridge's address.
	h.network.Sysctl("ipv4/conf/eth0/arp_ignore", "8")
	h.network.Sysctl("ipv4/conf/all/rp_filter", "1")
	h.powerOn()
	s.T.Cleanup(h.pullThePlug)
	return h
}

func (h *Hypervisor) powerOn() {
	netns := fmt.Sprintf("/proc/%d/task/%d/ns/net", os.Getpid(), h.network.thread)
	script := Source(h.site.T, "e2e/scripts/libvirt-host.sh")
	h.systemd = ""
	h.running = h.network.start(func(*exec.Cmd) {}, []string{script, h.site.root, h.dir, strconv.Itoa(h.number), netns, h.site.Shared})
}

// pullThePlug kills the host's first process, which ends all of its others. The script then cleans up.
func (h *Hypervisor) pullThePlug() {
	if pid, err := strconv.Atoi(h.findSystemd()); err == nil && syscall.Kill(pid, syscall.SIGKILL) == nil {
		h.running.Wait()
	}
	h.running.Stop(syscall.SIGKILL)
}

func (h *Hypervisor) findSystemd() string {
	read := func(path string, args ...any) string {
		text, _ := os.ReadFile(fmt.Sprintf(path, args...))
		return strings.TrimSpace(string(text))
	}
	nspawn := read("%s/nspawn.pid", h.dir)
	if nspawn == "" || nspawn != read("/proc/%[1]d/task/%[1]d/children", h.running.Process.Pid) {
		return ""
	}
	for child := range strings.FieldsSeq(read("/proc/%[1]s/task/%[1]s/children", nspawn)) {
		if read("/proc/%s/comm", child) == "systemd" {
			return child
		}
	}
	return ""
}

// AwaitBoot returns when the host's systemd has started all that it will.
func (h *Hypervisor) AwaitBoot() {
	h.site.T.Helper()
	Eventually(h.site.T, "the host has booted", func() error {
		if h.systemd = h.findSystemd(); h.systemd == "" {
			return fmt.Errorf("it has no systemd: %s", h.running.Stderr.String())
		}
		if state, _ := h.Try("systemctl is-system-running --wait"); state != "running" && state != "degraded" {
			return fmt.Errorf("it is %s", state)
		}
		return nil
	})
}

// Reboot shuts the host down in good order, and boots it again.
func (h *Hypervisor) Reboot() {
	h.site.T.Helper()
	h.Try("systemctl poweroff") // The command may be ended before it returns.
	h.running.Wait()
	h.powerOn()
	h.AwaitBoot()
}

// Try runs shell commands as the host's root, and stops at the first that fails. It returns both outputs, trimmed.
func (h *Hypervisor) Try(format string, args ...any) (output string, status int) {
	h.site.T.Helper()
	output, _, status = h.network.Try("", "nsenter", "--target", h.systemd, "--all", "--root", "--wd",
		"env", "-i", "-C", "/root", "PATH=/usr/sbin:/usr/bin", "HOME=/root", "DEBIAN_FRONTEND=noninteractive",
		"timeout", "300", "sh", "-ec", "exec 2>&1\n"+fmt.Sprintf(format, args...))
	return strings.TrimSpace(output), status
}

// Run is [Hypervisor.Try] for commands that must succeed.
func (h *Hypervisor) Run(format string, args ...any) string {
	h.site.T.Helper()
	output, status := h.Try(format, args...)
	if status != 0 {
		h.site.T.Fatalf("host%d: %s: exit status %d\n%s", h.number, fmt.Sprintf(format, args...), status, output)
	}
	return output
}

// Path is where the test finds a file of the running host.
func (h *Hypervisor) Path(path string) string { return filepath.Join("/proc", h.systemd, "root", path) }

// Write replaces a file of the host at one stroke.
func (h *Hypervisor) Write(path, content string, mode os.FileMode) {
	h.site.T.Helper()
	draft := h.Path(filepath.Join(filepath.Dir(path), ".draft"))
	Must(h.site.T, os.MkdirAll(filepath.Dir(draft), 0o755))
	Must(h.site.T, os.WriteFile(draft, []byte(content), mode))
	Must(h.site.T, os.Rename(draft, h.Path(path)))
}

// PlugContainer puts a namespace on a bridge of the host, as the interface name. Unlike a guest it
// needs no time to boot, and it lives through the host's reboot.
func (h *Hypervisor) PlugContainer(bridge, name, mac string, address netip.Addr) *Namespace {
	h.site.T.Helper()
	container := NewNamespace(h.site.T)
	h.network.Run("ip link add %s up type veth peer name eth0 address %s netns %d", name, mac, container.thread)
	h.network.Sysctl("ipv4/conf/"+name+"/arp_ignore", "8")
	container.Run("ip address add %s/24 dev eth0", address)
	container.Run("ethtool -K eth0 tx off")
	container.Run("ip link set eth0 up")
	h.Run("ovs-vsctl add-port %s %s", bridge, name)
	return container
}
