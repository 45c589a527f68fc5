package lab

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

// Fleet is a cluster of three etcd members, and hosts whose bridges share one network. Each machine is a
// namespace. The fleet's own routes between them, and is where the admin works.
type Fleet struct {
	*Namespace
	Dir     string
	Members []*Member
	Hosts   []*FleetHost

	scheme   string
	settings func(*Member) []string
	machines int
}

// Machine is a namespace with an address, which the others reach through the fleet's.
type Machine struct {
	Name, IP string
	fleet    *Fleet
}

// Member is one etcd server.
type Member struct {
	Machine
	*Namespace
	Server *Process
}

// FleetHost is a switch with an uplink to the others.
type FleetHost struct {
	Machine
	*Switch
}

// MemberIPs are the addresses that the members of every fleet have.
var MemberIPs = []string{"10.99.1.2", "10.99.2.2", "10.99.3.2"}

// NewFleet starts etcd without TLS, and has no hosts yet.
func NewFleet(t T) *Fleet { return newFleet(t, "http", nil) }

// NewSecureFleet takes all of each member's settings from outside, as ETCD_* variables.
func NewSecureFleet(t T, settings func(*Member) []string) *Fleet {
	return newFleet(t, "https", settings)
}

func newFleet(t T, scheme string, settings func(*Member) []string) *Fleet {
	t.Helper()
	f := &Fleet{Namespace: NewNamespace(t), Dir: TempDir(t), scheme: scheme, settings: settings}
	f.Sysctl("ipv4/ip_forward", "1")
	f.Run("ip link add name wire up type bridge")
	for n := range MemberIPs {
		m := &Member{Namespace: NewNamespace(t)}
		m.Machine = f.connect(fmt.Sprint("etcd", n+1), m.Namespace)
		f.Members = append(f.Members, m)
	}
	f.StartEtcd()
	return f
}

func (f *Fleet) connect(name string, n *Namespace) Machine {
	f.machines++
	subnet := fmt.Sprint("10.99.", f.machines)
	f.Link(name, n)
	f.Run("ip address add %s.1/24 dev %s", subnet, name)
	n.Feed(fmt.Sprintf("address add %s.2/24 dev %s\nroute add default via %[1]s.1\n", subnet, name), "ip", "-batch", "-")
	return Machine{name, subnet + ".2", f}
}

// AddHost adds the host hvN.
func (f *Fleet) AddHost() *FleetHost {
	s, n := NewSwitch(f.T), len(f.Hosts)+1
	h := &FleetHost{f.connect(fmt.Sprint("hv", n), s.Namespace), s}
	uplink := fmt.Sprint("uplink", n)
	f.Link(uplink, s.Namespace)
	f.Run("ip link set %s master wire", uplink)
	s.Run("ovs-vsctl --timeout=60 add-port br-int %s", uplink)
	f.Hosts = append(f.Hosts, h)
	return h
}

// URL is where clients reach the member.
func (m *Member) URL() string { return fmt.Sprintf("%s://%s:2379", m.fleet.scheme, m.IP) }

// URLs is the value of --etcd.
func (f *Fleet) URLs() string {
	var urls []string
	for _, m := range f.Members {
		urls = append(urls, m.URL())
	}
	return strings.Join(urls, ",")
}

func (m *Member) dataDir() string { return filepath.Join(m.fleet.Dir, m.Name) }

// identity has the flags that both a start and a restore need.
func (m *Member) identity() []string {
	var peers []string
	for _, peer := range m.fleet.Members {
		peers = append(peers, fmt.Sprintf("%s=http://%s:2380", peer.Name, peer.IP))
	}
	return []string{
		"--name", m.Name, "--data-dir", m.dataDir(),
		"--initial-cluster", strings.Join(peers, ","), "--initial-advertise-peer-urls", "http://" + m.IP + ":2380",
	}
}

// StartServer starts the member, with whatever data it has.
func (m *Member) StartServer() {
	if m.fleet.settings != nil {
		m.Env = m.fleet.settings(m)
		m.Server = m.Start("etcd")
		return
	}
	m.Server = m.Start(append([]string{
		"etcd", "--listen-peer-urls", "http://" + m.IP + ":2380", "--listen-client-urls", m.URL(), "--advertise-client-urls", m.URL(),
	}, m.identity()...)...)
}

// StartEtcd starts all members, and waits until each knows a leader.
func (f *Fleet) StartEtcd() {
	for _, m := range f.Members {
		m.StartServer()
	}
	for _, m := range f.Members {
		Until(f.T, m.Name+" serves", func() bool { return m.Server.Stderr.Count("ready to serve client requests") > 0 })
	}
}

// StopEtcd ends all members at a stroke.
func (f *Fleet) StopEtcd() {
	for _, m := range f.Members {
		m.Server.Stop(syscall.SIGKILL)
	}
}

// ReplaceEtcd starts a new cluster at the same addresses: from a snapshot, or without one, empty.
func (f *Fleet) ReplaceEtcd(snapshot string) {
	f.StopEtcd()
	for _, m := range f.Members {
		Must(f.T, os.RemoveAll(m.dataDir()))
		if snapshot != "" {
			f.Feed("", append([]string{"etcdctl", "snapshot", "restore", snapshot}, m.identity()...)...)
		}
	}
	f.StartEtcd()
}

// Etcdctl runs etcdctl, and tries again through an election.
func (f *Fleet) Etcdctl(arguments ...string) (stdout string) {
	f.T.Helper()
	Eventually(f.T, "etcdctl succeeds", func() error {
		out, stderr, status := f.Try("", append([]string{"etcdctl", "--endpoints", f.Members[0].URL()}, arguments...)...)
		if stdout = out; status != 0 {
			return fmt.Errorf("%.100q: %s", arguments, stderr)
		}
		return nil
	})
	return stdout
}

// Cut loses all packets for the machine without a word, until mend is called. Its VMs are not affected.
func (m Machine) Cut() (mend func()) { return blackhole(m.fleet.Namespace, m.IP) }

// CutFromPeers leaves the member to its clients.
func (m *Member) CutFromPeers() (mend func()) {
	var peers []string
	for _, peer := range m.fleet.Members {
		if peer != m {
			peers = append(peers, peer.IP)
		}
	}
	return blackhole(m.Namespace, peers...)
}

func blackhole(n *Namespace, ips ...string) (mend func()) {
	route := func(verb string) {
		for _, ip := range ips {
			n.Run("ip route %s blackhole %s/32", verb, ip)
		}
	}
	route("add")
	return func() { route("del") }
}
