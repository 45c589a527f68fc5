package lab

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

// OnKernel says that this is the virtual machine of scripts/kernel-lab.sh, where switches use
// the kernel datapath.
var OnKernel = os.Getenv("OVSFW_LAB") == "kernel"

// Switch is a private Open vSwitch, seen through one of its bridges.
type Switch struct {
	*Namespace
	Dir    string
	Bridge string
	*daemons
}

type daemons struct {
	Database, Forwarder *Process
	usesDPDK            bool
	// guests is nil until [Switch.guestSide] has started it.
	guests *Switch
}

// TempDir returns a directory with a path short enough for sockets.
func TempDir(t T) string {
	dir, err := os.MkdirTemp("", "ovsfw-")
	Must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}

// NewSwitch starts a switch with the bridge br-int, which has no flows.
func NewSwitch(t T) *Switch { return newSwitch(t, OnDPDK) }

func newSwitch(t T, usesDPDK bool) *Switch {
	t.Helper()
	dir := TempDir(t)
	s := &Switch{Namespace: NewNamespace(t), Dir: dir, daemons: &daemons{usesDPDK: usesDPDK}}
	for _, name := range []string{"OVS_RUNDIR", "OVS_LOGDIR", "OVS_DBDIR", "OVS_SYSCONFDIR", "OVN_RUNDIR", "OVN_LOGDIR", "OVN_DBDIR"} {
		s.Env = append(s.Env, name+"="+dir)
	}
	s.Env = append(s.Env, "FWCTL_STATE_DIR="+s.StateDir(), "FWCTL_BRIDGE=br-int")
	if OnKernel { // Under emulation, a test can outlast these.
		for _, timeout := range []string{"udp_timeout", "icmp_timeout", "icmpv6_timeout", "gre_timeout", "sctp_timeout_closed", "sctp_timeout_cookie_wait"} {
			s.Sysctl("netfilter/nf_conntrack_"+timeout, "600")
		}
	}
	s.Run("ovsdb-tool create %s/conf.db", dir)
	s.StartDatabase()
	s.Run("ovs-vsctl --no-wait init")
	if usesDPDK {
		s.configureDPDK()
	}
	s.StartForwarder()
	return s.AddBridge("br-int")
}

// StateDir is fwctl's.
func (s *Switch) StateDir() string { return filepath.Join(s.Dir, "state") }

// StartDatabase starts ovsdb-server.
func (s *Switch) StartDatabase() {
	s.Database = s.Start("ovsdb-server", s.Dir+"/conf.db", "--remote=punix:"+s.Dir+"/db.sock", "--pidfile", "-vconsole:off", "-vsyslog:off", "--log-file")
	Until(s.T, "ovsdb-server answers", func() bool {
		_, _, status := s.Try("", "ovsdb-client", "list-dbs")
		return status == 0
	})
}

// StartForwarder starts ovs-vswitchd.
func (s *Switch) StartForwarder() {
	command := []string{"ovs-vswitchd", "--pidfile", "-vconsole:off", "-vsyslog:off", "--log-file", "--enable-dummy", "--disable-system"}
	if OnKernel {
		command = command[:len(command)-2]
	}
	if s.usesDPDK {
		command[0] = s.Dir + "/ovs-vswitchd" // As under Debian's alternatives. It names its files after this.
	}
	s.Forwarder = s.Start(command...)
}

// RestartForwarder returns when the new ovs-vswitchd has set up the bridges.
func (s *Switch) RestartForwarder() {
	s.Forwarder.Stop(syscall.SIGTERM)
	s.StartForwarder()
	s.awaitForwarder()
}

func (s *Switch) awaitForwarder() {
	s.Run("ovs-vsctl --timeout=60 set Open_vSwitch . external_ids:forwarder=%d", s.Forwarder.Process.Pid)
}

// AddBridge adds a bridge in secure mode, and returns the switch as seen through it.
func (s *Switch) AddBridge(name string) *Switch {
	datapath := "netdev"
	if OnKernel {
		datapath = "system"
	}
	s.Run("ovs-vsctl --timeout=60 add-br %s -- set Bridge %[1]s datapath_type=%s fail_mode=secure", name, datapath)
	return &Switch{s.Namespace, s.Dir, name, s.daemons}
}

// AddFlows adds flows, one to a line.
func (s *Switch) AddFlows(format string, args ...any) {
	s.T.Helper()
	s.Feed(fmt.Sprintf(format, args...), "ovs-ofctl", "-OOpenFlow14", "add-flows", s.Bridge, "-")
}

// Flows returns the bridge's flows without counters, sorted. It leaves out the leases of pick-up, which end by themselves.
func (s *Switch) Flows() []string {
	s.T.Helper()
	flows := slices.Sorted(strings.Lines(s.Run("ovs-ofctl -OOpenFlow14 --no-names --no-stats dump-flows %s", s.Bridge)))
	return slices.DeleteFunc(flows, func(flow string) bool { return strings.Contains(flow, "cookie=0x6f76736678,") })
}

// Settle makes the datapath obey flows that something other than fwctl has written.
func (s *Switch) Settle() { s.Run("ovs-appctl revalidator/purge") }

// Conntrack returns the entries that have all of the words.
func (s *Switch) Conntrack(words ...string) []string {
	s.T.Helper()
	return slices.DeleteFunc(slices.Collect(strings.Lines(s.Run("ovs-appctl dpctl/dump-conntrack"))), func(entry string) bool {
		return slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(entry, word) })
	})
}

// PlantMarks makes a marked entry in the zone for each packet, whatever the flows would do.
func (s *Switch) PlantMarks(zone uint16, packets ...Packet) {
	s.T.Helper()
	var bundle strings.Builder
	for _, p := range packets {
		fmt.Fprintf(&bundle, "packet-out in_port=controller packet=%x actions=ct(commit,zone=%d,exec(set_field:1->ct_mark))\n", p.frames(nil)[0], zone)
	}
	s.Feed(bundle.String(), "ovs-ofctl", "-OOpenFlow14", "bundle", s.Bridge, "-")
}

// Number returns an interface's OpenFlow port.
func (s *Switch) Number(name string) int {
	s.T.Helper()
	number, err := strconv.Atoi(strings.TrimSpace(s.Run("ovs-vsctl get Interface %s ofport", name)))
	Must(s.T, err)
	return number
}

// WriteFile replaces a file in the switch's directory at one stroke, and returns its path.
func (s *Switch) WriteFile(name, content string) string {
	s.T.Helper()
	path, draft := filepath.Join(s.Dir, name), filepath.Join(s.Dir, ".draft")
	Must(s.T, os.WriteFile(draft, []byte(content), 0o600))
	Must(s.T, os.Rename(draft, path))
	return path
}
