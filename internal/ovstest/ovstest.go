// Package ovstest starts a real Open vSwitch for unit tests. Its datapath and its ports are
// dummies, so it needs no root and touches no network.
package ovstest

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"
)

// Bridge is the name of the bridge that a new switch has.
const Bridge = "br-int"

// patience is a bound on a hang, not a measure of speed.
const patience = time.Minute

// Switch is an ovsdb-server and an ovs-vswitchd that end with the test.
type Switch struct {
	// Dir has the sockets, as OVS_RUNDIR would.
	Dir string

	t           testing.TB
	stopVSwitch func()
}

// Start returns a switch whose bridge is in secure mode, and so has no flows.
func Start(t testing.TB) *Switch {
	t.Helper()
	dir, err := os.MkdirTemp("", "ovsfw-") // The test's own directory is too long for a socket.
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	s := &Switch{Dir: dir, t: t}
	s.Run("ovsdb-tool create %s/conf.db", dir)
	s.start("ovsdb-server", dir+"/conf.db", "--remote=punix:"+dir+"/db.sock", "--no-chdir")
	Until(t, "ovsdb-server answers", func() bool { return s.command("ovs-vsctl", "--no-wait", "init").Run() == nil })
	s.startVSwitch()
	s.AddBridge(Bridge)
	return s
}

func (s *Switch) startVSwitch() {
	s.stopVSwitch = s.start("ovs-vswitchd", "--enable-dummy=override", "--disable-system", "--disable-system-route")
}

// Restart returns when a new ovs-vswitchd has set up the bridges, which have lost their flows.
func (s *Switch) Restart() {
	s.stopVSwitch()
	s.startVSwitch()
	s.Run("ovs-vsctl --timeout=60 set Open_vSwitch . external_ids:restarted=%d", time.Now().UnixNano())
}

func (s *Switch) command(program string, arguments ...string) *exec.Cmd {
	if _, err := exec.LookPath(program); err != nil {
		program = filepath.Join("/usr/sbin", program) // Only root has that on its PATH.
	}
	command := exec.Command(program, arguments...)
	command.Env = os.Environ()
	for _, name := range []string{"OVS_RUNDIR", "OVS_LOGDIR", "OVS_DBDIR", "OVS_SYSCONFDIR"} {
		command.Env = append(command.Env, name+"="+s.Dir)
	}
	return command
}

func (s *Switch) start(program string, arguments ...string) (stop func()) {
	s.t.Helper()
	command := s.command(program, append(arguments, "--pidfile", "-vconsole:off", "-vsyslog:off", "--log-file")...)
	command.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if err := command.Start(); err != nil {
		s.t.Fatalf("%v; \"make check\" installs Open vSwitch", err)
	}
	stop = func() {
		_ = command.Process.Signal(syscall.SIGTERM) // It may have been stopped already.
		_ = command.Wait()
	}
	s.t.Cleanup(stop)
	return stop
}

// Run runs a tool of the switch, which must succeed. The words are formatted, and then split at spaces.
func (s *Switch) Run(format string, args ...any) string {
	s.t.Helper()
	return s.Feed("", strings.Fields(fmt.Sprintf(format, args...))...)
}

// Feed is [Switch.Run] with standard input.
func (s *Switch) Feed(input string, words ...string) string {
	s.t.Helper()
	command := s.command(words[0], words[1:]...)
	command.Stdin = strings.NewReader(input)
	output, err := command.CombinedOutput()
	if err != nil {
		s.t.Fatalf("%.300s: %v\n%s", strings.Join(words, " "), err, output)
	}
	return string(output)
}

// AddBridge adds a bridge in secure mode.
func (s *Switch) AddBridge(name string) {
	s.t.Helper()
	s.Run("ovs-vsctl --timeout=60 add-br %s -- set Bridge %[1]s datapath_type=dummy fail_mode=secure", name)
}

// Plug adds an access port on VLAN 5, whose VM has the MAC fa:16:3e:00:00:NUMBER.
func (s *Switch) Plug(name string, number uint8) {
	s.t.Helper()
	s.Run(`ovs-vsctl --timeout=60 add-port %s %s tag=5 -- set Interface %[2]s type=dummy ofport_request=%d `+
		`external_ids:iface-id=%[2]s external_ids:attached-mac="fa:16:3e:00:00:%02[3]x"`, Bridge, name, number)
}

// AddFlows adds flows, one to a line.
func (s *Switch) AddFlows(lines string) {
	s.t.Helper()
	s.Feed(lines, "ovs-ofctl", "-OOpenFlow14", "add-flows", Bridge, "-")
}

// SendUDP has the VM on a port send a datagram to another. VM N has the address 10.0.0.N.
func (s *Switch) SendUDP(name string, from, to uint8, sourcePort, port uint16) {
	s.t.Helper()
	s.Run("ovs-appctl netdev-dummy/receive %s "+
		"eth(src=fa:16:3e:00:00:%02x,dst=fa:16:3e:00:00:%02x),eth_type(0x0800),"+
		"ipv4(src=10.0.0.%[2]d,dst=10.0.0.%[3]d,proto=17,tos=0,ttl=64,frag=no),udp(src=%d,dst=%d)",
		name, from, to, sourcePort, port)
	s.Run("ovs-appctl version") // By now the switch has been round its loop, and has read the port.
}

// Until waits for a condition.
func Until(t testing.TB, what string, condition func() bool) {
	t.Helper()
	for start := time.Now(); !condition(); time.Sleep(5 * time.Millisecond) {
		if time.Since(start) > patience {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}
