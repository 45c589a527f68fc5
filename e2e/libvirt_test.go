package e2e

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/ovsfw/ovsfw/e2e/lab"
)

const guestMAC = "52:54:00:12:34:56"

// TestLibvirtHosts runs the built .deb on hosts with a real systemd and a real libvirt.
func TestLibvirtHosts(t *testing.T) {
	t.Parallel()
	deb := debIn(packages(t))
	for name, test := range map[string]func(*libvirtSite){
		"FollowTheManual":     followTheManual,
		"MigrateThereAndBack": migrateThereAndBack,
		"LiveThePackagesLife": liveThePackagesLife,
		"OutliveRestarts":     outliveRestarts,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := &libvirtSite{lab.NewSite(t), t}
			s.Run("cp %s %s/ovsfw.deb", deb, s.Shared)
			test(s)
		})
	}
}

func debIn(dist string) string {
	debs, _ := filepath.Glob(dist + "/ovsfw_*.deb")
	return debs[0]
}

type libvirtSite struct {
	*lab.Site
	t *testing.T
}

func (s *libvirtSite) boot(numbers ...int) (hosts []*lab.Hypervisor) {
	for _, number := range numbers {
		hosts = append(hosts, s.NewHypervisor(number))
	}
	for _, h := range hosts {
		h.AwaitBoot()
		s.t.Cleanup(func() {
			if s.t.Failed() {
				log, _ := h.Try("journalctl -q -n 60 -o short-precise -t fwctl -t ovsfw-hook -t timeout; fwctl status; fwctl counters")
				s.t.Logf("at %s:\n%s", h.Address, log)
			}
		})
	}
	return hosts
}

// says waits until a command on a host succeeds, and has the words in its output.
func (s *libvirtSite) says(h *lab.Hypervisor, command, words string) {
	s.t.Helper()
	lab.Eventually(s.t, command+" says "+words, func() error {
		if output, status := h.Try("%s", command); status != 0 || !strings.Contains(output, words) {
			return fmt.Errorf("status %d: %s", status, output)
		}
		return nil
	})
}

// connect waits until the guest's echo service takes a connection.
func (s *libvirtSite) connect(guest netip.Addr, port uint16) (conn net.Conn) {
	s.t.Helper()
	lab.Eventually(s.t, fmt.Sprintf("%s answers on port %d", guest, port), func() (err error) {
		conn, err = s.Dial(netip.AddrPortFrom(guest, port).String(), 2*time.Second)
		return err
	})
	s.t.Cleanup(func() { _ = conn.Close() })
	s.echoes(conn)
	return conn
}

func (s *libvirtSite) echoes(conn net.Conn) {
	s.t.Helper()
	lab.Must(s.t, conn.SetDeadline(time.Now().Add(2*time.Minute)))
	_, err := io.WriteString(conn, "ping\n")
	lab.Must(s.t, err)
	_, err = bufio.NewReader(conn).ReadString('\n')
	lab.Must(s.t, err)
}

// filters wants port 22 open and port 23 shut. The guest listens on both, and takes packets in order,
// so once a later connection to 22 has echoed, an earlier one to 23 has had its chance.
func (s *libvirtSite) filters(addresses ...netip.Addr) {
	s.t.Helper()
	for _, guest := range addresses {
		s.connect(guest, 22)
		knock := s.Start("busybox", "nc", guest.String(), "23", "-e", "sleep", "600")
		sockets := func() string { return s.Run("ss -Htn dst [%s]:23", guest) }
		lab.Until(s.t, "the knock is out", func() bool { return sockets() != "" })
		s.connect(guest, 22)
		contains(s.t, sockets(), "SYN-SENT")
		knock.Stop(syscall.SIGKILL)
	}
}

// manualSteps returns the shell commands under a heading of a page, one block at a time.
func manualSteps(t *testing.T, page, heading string) (blocks []string) {
	manual, err := os.ReadFile(lab.Source(t, "docs/"+page))
	lab.Must(t, err)
	_, section, _ := strings.Cut(string(manual), "## "+heading+"\n")
	section = regexp.MustCompile(`\n###? `).Split(section, 2)[0]
	for _, block := range regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllStringSubmatch(section, -1) {
		blocks = append(blocks, regexp.MustCompile(`(?m)^ {3}`).ReplaceAllString(block[1], ""))
	}
	if len(blocks) == 0 {
		t.Fatalf("the manual has no commands under %q", heading)
	}
	return blocks
}

// No address is typed here.
func followTheManual(s *libvirtSite) {
	t, h := s.t, s.boot(11)[0]
	guest := h.StartDomain("web1", guestMAC)
	v4, _ := guest.Addresses("eth0")
	session, untouched := s.connect(v4, 22), s.connect(v4, 23)
	chatter := s.Start("sh", "-c", "for i in $(seq 3000); do echo hello; sleep 0.1; done | busybox nc "+v4.String()+" 22")

	h.Run("cp /srv/shared/ovsfw.deb ovsfw_0_amd64.deb")
	var transcript string
	for _, step := range manualSteps(t, "standalone.md", "Set up") {
		transcript += h.Run("%s", step) + "\n"
	}
	contains(t, transcript, "web1 answers clients now", "protocol: tcp, ports: 22", "ovsfw can run here")
	chatter.Stop(syscall.SIGKILL)
	s.says(h, "fwctl status", "web1")
	s.echoes(session)
	s.filters(v4)
	s.staysDead(untouched, session)

	h.Run("virsh destroy web1; virsh start web1; virsh autostart web1")
	contains(t, h.Run("ovs-vsctl list-ports br0"), "vnet1")
	s.filters(guest.Addresses("eth0"))

	guest.Run("ip link set eth0 down") // So that the answers leave by the NIC that is tested.
	guest.PlugNIC("eth1", "52:54:00:12:34:57")
	plugged, plugged6 := guest.Addresses("eth1")
	s.filters(plugged, plugged6)
	contains(t, h.Run("fwctl status -o json"), plugged.String(), plugged6.String())

	h.Reboot()
	s.says(h, "virsh domstate web1", "running")
	s.filters(guest.Addresses("eth0"))
	s.says(h, "fwctl status", "web1")
	s.connectsToHost(h)

	for _, step := range manualSteps(t, "standalone.md", "Leave") {
		h.Run("%s", step)
	}
	v4, _ = guest.Addresses("eth0")
	s.connect(v4, 23)
}

// staysDead wants no echo on a connection by the time that a later one has come back on another.
func (s *libvirtSite) staysDead(dead, alive net.Conn) {
	s.t.Helper()
	lab.Must(s.t, dead.SetDeadline(time.Time{}))
	_, _ = io.WriteString(dead, "ping\n") // It may have timed out altogether.
	for range 5 {
		s.echoes(alive)
	}
	lab.Must(s.t, dead.SetDeadline(time.Now().Add(10*time.Millisecond)))
	if n, _ := dead.Read(make([]byte, 1)); n > 0 {
		s.t.Errorf("the connection to %s lives", dead.RemoteAddr())
	}
}

func (s *libvirtSite) connectsToHost(h *lab.Hypervisor) {
	s.t.Helper()
	lab.Until(s.t, "the host's own address works", func() bool {
		_, _, status := s.Try("", "ping", "-c1", "-W1", h.Address.String())
		return status == 0
	})
}
