package e2e

import (
	"fmt"
	"io"
	"net"
	"net/netip"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"

	"github.com/ovsfw/ovsfw/e2e/lab"
)

const migratingPolicy = `version: 1
security_groups:
  - name: web
    rules: [{direction: egress}, {direction: ingress, protocol: tcp, ports: 22}, %s]
ports: [{name: web1, mac_address: "` + guestMAC + `", learn: [dhcp, ipv6], security_groups: [web]}]
`

// loggingHook shows the order of libvirt's hooks, on which docs/migration.md rests. It also stands in
// for the time that a larger guest's memory would take, in which the first import is done.
const loggingHook = `#!/bin/sh
echo "$(hostname) $2" >>/srv/shared/hooks
logger -t libvirt-hook "$2"
if [ "$2" = started ] && ls -d /srv/shared/.ovsfw-* >/dev/null; then
	timeout 120 sh -c 'until journalctl -t ovsfw-hook | grep -q "imported.*round=ahead"; do sleep 0.1; done'
fi
`

func migrateThereAndBack(s *libvirtSite) {
	t, hosts := s.t, s.boot(11, 12)
	setPolicy := func(moreRules string) {
		for _, h := range hosts {
			h.Write("/etc/ovsfw/policy.d/policy.yaml", fmt.Sprintf(migratingPolicy, moreRules), 0o600)
			h.Run("systemctl start ovsfw; systemctl reload ovsfw")
		}
	}
	for _, h := range hosts {
		h.Write("/etc/libvirt/hooks/qemu.d/z-log", loggingHook, 0o755)
		h.Run("dpkg -i /srv/shared/ovsfw.deb; sed -i 's/^FWCTL_BRIDGE=.*/FWCTL_BRIDGE=br0/' /etc/ovsfw/ovsfw.env")
		h.Run("systemd-run -p SyslogIdentifier=libvirt-event stdbuf -oL virsh event --event lifecycle --loop")
	}
	setPolicy(in("tcp", 23) + in("udp", 5000))
	guest := hosts[0].StartDomain("web1", guestMAC)
	address, _ := guest.Addresses("eth0")

	inbound, revoked := s.connect(address, 22), s.connect(address, 23)
	// Their ports are all high, so that no guess can tell who opened them.
	pushed := map[string]func(){"tcp": s.pushTCP(guest), "udp": s.pushUDP(guest), "ipip": s.pushThroughTunnel(guest, address)}
	babble := s.startBabble(guest, address)
	setPolicy("")
	s.staysDead(revoked, inbound) // After that, what the guest said before is here too.
	babble.Store(0)
	allGoOn := func() {
		t.Helper()
		s.echoes(inbound)
		for name, push := range pushed {
			received := func() int {
				size, err := strconv.Atoi(guest.Run("wc -c </tmp/%s", name))
				lab.Must(t, err)
				return size
			}
			before := received()
			lab.Until(t, "the stream "+name+" goes on", func() bool { push(); return received() > before })
		}
		s.staysDead(revoked, inbound)
		equal(t, "packets of the revoked UDP flow", babble.Load(), 0)
	}
	allGoOn()

	for _, to := range []*lab.Hypervisor{hosts[1], hosts[0]} {
		s.Run("truncate -s 0 %s/hooks", s.Shared)
		from := guest.On.Run("hostname")
		guest.Migrate(to)
		want := strings.NewReplacer("TO", to.Run("hostname"), "FROM", from).Replace("TO migrate,TO prepare,TO start,TO started,FROM stopped,FROM release,")
		equal(t, "libvirt's hooks", strings.ReplaceAll(s.Run("cat %s/hooks", s.Shared), "\n", ","), want)
		lab.Until(t, "the box is gone", func() bool { boxes, _ := filepath.Glob(s.Shared + "/.ovsfw*"); return len(boxes) == 0 })
		allGoOn()
	}
	for _, h := range hosts {
		t.Log(h.Run("journalctl -q -o short-precise -t libvirt-hook -t libvirt-event -t ovsfw-hook"))
		equal(t, "the hook's complaints", h.Run("journalctl -q -p warning -t ovsfw-hook"), "")
	}

	// A hook that fails leaves the migration alone, and says why.
	hosts[1].Run("echo FWCTL_TRANSIT_DIR=/nonexistent >>/etc/ovsfw/ovsfw.env")
	guest.Migrate(hosts[1])
	s.says(hosts[1], "journalctl -p err -t ovsfw-hook", "/nonexistent")
	equal(t, "the guest", guest.Run("echo runs"), "runs")
}

// pushTCP has the guest open a connection, and returns what sends on it from the server's side.
func (s *libvirtSite) pushTCP(guest *lab.Domain) func() {
	var listener *net.TCPListener
	lab.Must(s.t, s.Do(func() (err error) { listener, err = net.ListenTCP("tcp4", &net.TCPAddr{Port: 40000}); return err }))
	defer listener.Close()
	guest.Run("talk listen tcp 192.0.2.1:40000 >/tmp/tcp &")
	lab.Must(s.t, listener.SetDeadline(time.Now().Add(2*time.Minute)))
	conn, err := listener.Accept()
	lab.Must(s.t, err)
	s.t.Cleanup(func() { _ = conn.Close() })
	return func() {
		_, err := io.WriteString(conn, "news")
		lab.Must(s.t, err)
	}
}

// startBabble opens a UDP flow on which the guest never stops talking, and counts the packets that arrive.
func (s *libvirtSite) startBabble(guest *lab.Domain, address netip.Addr) *atomic.Int64 {
	var socket net.PacketConn
	lab.Must(s.t, s.Do(func() (err error) { socket, err = net.ListenPacket("udp4", ":50000"); return err }))
	s.t.Cleanup(func() { _ = socket.Close() })
	guest.Run("talk answer udp4 :5000 &")
	var arrived atomic.Int64
	go func() {
		for {
			if _, _, err := socket.ReadFrom(make([]byte, 1)); err != nil {
				return
			}
			arrived.Add(1)
		}
	}()
	lab.Until(s.t, "the guest babbles", func() bool {
		_, err := socket.WriteTo([]byte("?"), net.UDPAddrFromAddrPort(netip.AddrPortFrom(address, 5000)))
		return err == nil && arrived.Load() > 0
	})
	return &arrived
}

// greetedBy listens, has the guest run a command, and returns the first packet.
func (s *libvirtSite) greetedBy(guest *lab.Domain, network, address, command string) (socket net.PacketConn, greeting []byte, from net.Addr) {
	lab.Must(s.t, s.Do(func() (err error) { socket, err = net.ListenPacket(network, address); return err }))
	s.t.Cleanup(func() { _ = socket.Close() })
	guest.Run("%s", command)
	lab.Must(s.t, socket.SetReadDeadline(time.Now().Add(2*time.Minute)))
	greeting = make([]byte, 1500)
	size, from, err := socket.ReadFrom(greeting)
	lab.Must(s.t, err)
	return socket, greeting[:size], from
}

func (s *libvirtSite) pushUDP(guest *lab.Domain) func() {
	socket, _, from := s.greetedBy(guest, "udp4", ":40001", "talk listen udp 192.0.2.1:40001 >/tmp/udp &")
	return func() {
		_, err := socket.WriteTo([]byte("news"), from)
		lab.Must(s.t, err)
	}
}

// pushThroughTunnel is the far end of the guest's IP-in-IP tunnel. This machine may have no module for one.
func (s *libvirtSite) pushThroughTunnel(guest *lab.Domain, address netip.Addr) func() {
	guest.Run("ip tunnel add tun0 mode ipip local %s remote 192.0.2.1; ip address add 10.0.0.2/24 dev tun0; ip link set tun0 up", address)
	socket, greeting, from := s.greetedBy(guest, "ip4:4", "192.0.2.1", "talk listen udp 10.0.0.1:7 >/tmp/ipip &")
	inner := gopacket.NewPacket(greeting, layers.LayerTypeIPv4, gopacket.Default)
	ip, udp := inner.NetworkLayer().(*layers.IPv4), inner.TransportLayer().(*layers.UDP)
	ip.SrcIP, ip.DstIP, udp.SrcPort, udp.DstPort = ip.DstIP, ip.SrcIP, udp.DstPort, udp.SrcPort
	lab.Must(s.t, udp.SetNetworkLayerForChecksum(ip))
	answer := gopacket.NewSerializeBuffer()
	lab.Must(s.t, gopacket.SerializeLayers(answer, gopacket.SerializeOptions{ComputeChecksums: true, FixLengths: true}, ip, udp, gopacket.Payload("news")))
	return func() {
		_, err := socket.WriteTo(answer.Bytes(), from)
		lab.Must(s.t, err)
	}
}
