package e2e

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/ovsfw/ovsfw/e2e/lab"
)

// running returns a world whose daemon enforces a file.
func running(t *testing.T, s spec, flags string) (w *world, daemon *lab.Process, path string) {
	w = newWorld(t)
	path = w.file(s)
	daemon = w.daemon("-f %s %s", path, flags)
	lab.Until(t, "the daemon has settled", func() bool { return w.awaitHealth(true, "").Daemon.Settled })
	return w, daemon, path
}

func TestDaemonKeepsThePolicyWhenAnUpdateIsRefused(t *testing.T) {
	good := spec{a: in("udp", 53)}
	w, _, path := running(t, good, "")
	flows := w.Flows()
	for words, damage := range map[string]func(){
		"unknown protocol": func() { w.file(spec{a: in("udq", 53)}) },
		"file is empty":    func() { w.file("") },
		"no such file":     func() { w.Run("rm %s", path) },
		"may be cut short": func() { w.file(strings.Split(good.String(), "ports:\n")[0]) },
		"the same MAC":     func() { w.file(strings.Replace(good.String(), w.b.MAC.String(), w.a.MAC.String(), 1)) },
		"refused the bundle": func() {
			w.Run("ovs-vsctl -- --id=@t create Flow_Table flow_limit=4 overflow_policy=refuse -- set Bridge br-int flow_tables:181=@t")
			w.file(spec{a: in("udp", "1-1000")})
		},
	} {
		damage()
		w.awaitHealth(false, words)
		w.fails(1, words, w.command("status"))
		w.sameFlows(flows)
		w.file(good)
		w.awaitHealth(true, "")
	}
}

func TestDaemonRereadsTheSwitchWhenAReplyIsLost(t *testing.T) {
	w := newWorld(t)
	ofctl, err := exec.LookPath("ovs-ofctl")
	lab.Must(t, err)
	// The real switch does not lose a reply on demand. This commits, and then fails.
	lose := w.WriteFile("lose", "")
	fake := w.WriteFile("ovs-ofctl", fmt.Sprintf("#!/bin/sh\n%s \"$@\" || exit\ncase \"$*\" in *--bundle*) ! rm %s 2>/dev/null;; esac\n", ofctl, lose))
	lab.Must(t, os.Chmod(fake, 0o700))
	withFake := []string{"env", "PATH=" + w.Dir + ":" + os.Getenv("PATH")}
	path := w.file(spec{a: in("udp", 53)})
	w.fails(1, "did not confirm", append(withFake, w.command("apply -f %s", path)...))

	w.WriteFile("lose", "")
	w.file(spec{a: in("udp", 54)})
	daemon := w.Start(append(withFake, w.command("daemon -f %s", path)...)...)
	lab.Until(t, "the daemon says so", func() bool { return strings.Contains(daemon.Stderr.String(), "did not confirm") })
	w.converge(path)
	equal(t, "commits reported", w.awaitHealth(true, "").Daemon.Commits, 0)
	w.passes(w.out, w.a, udp(w.out, w.a, 54))
}

func TestDaemonRestoresASwitchThatRestarts(t *testing.T) {
	w, daemon, path := running(t, spec{a: in("udp", 53)}, "--end-restore-wait")
	flows := w.Flows()
	unicast, broadcasts := w.out.Stream(w.a, udp(w.out, w.a, 22)), w.out.Stream(w.a, flooded(udp(w.out, w.a, 22)))
	for _, restart := range []func(){
		w.RestartForwarder,
		func() { w.Database.Stop(syscall.SIGTERM); w.StartDatabase(); w.Run("ovs-ofctl del-flows br-int") },
		func() {
			w.Run("ovs-vsctl --no-wait set Open_vSwitch . other_config:flow-restore-wait=true")
			w.RestartForwarder()
		},
	} {
		restart()
		w.converge(path)
		w.sameFlows(flows)
		w.awaitHealth(true, "")
		w.passes(w.out, w.a, udp(w.out, w.a, 53))
	}
	w.Run("ovs-vsctl del-br br-int")
	w.awaitHealth(false, "no bridge")
	w.AddBridge("br-int")
	w.a.Plug("tag=5")
	w.converge(path)
	w.out.Plug("tag=5")
	w.converge(path)
	w.passes(w.out, w.a, udp(w.out, w.a, 53))
	for _, stream := range []*lab.Stream{unicast, broadcasts} {
		_, leaked := stream.Stop()
		equal(t, "leaked packets", leaked, 0)
	}

	daemon.Stop(syscall.SIGTERM)
	w.Run("ovs-vsctl set Open_vSwitch . other_config:flow-restore-wait=true")
	w.daemon("-f %s", path)
	w.awaitHealth(false, "flow-restore-wait is set")
}

func TestDaemonStartsFromTheLastGoodPolicy(t *testing.T) {
	w, daemon, path := running(t, spec{a: in("udp", 53)}, "")
	flows, stream := w.Flows(), w.out.Stream(w.a, udp(w.out, w.a, 53))
	w.awaitHealth(true, "")
	equal(t, "exit status", daemon.Stop(syscall.SIGTERM), 0)
	w.file("ports: {")
	sources := []string{"-f " + path, "-f /no/such/file", "--os-cloud nowhere --metrics-address 192.0.2.1:1"}
	w.Env = append(w.Env, "OS_CLIENT_CONFIG_FILE="+w.WriteFile("clouds.yaml", "clouds: {"))
	for _, source := range sources {
		daemon = w.daemon("%s", source)
		w.awaitHealth(false, "the source failed")
		daemon.Stop(syscall.SIGKILL)
		w.sameFlows(flows)
	}
	sent, arrived := stream.Stop()
	equal(t, "packets that arrived", arrived, sent)
	for _, source := range sources {
		w.Run("ovs-ofctl del-flows br-int")
		daemon = w.daemon("%s", source)
		lab.Until(t, "the flows are back", func() bool { return len(w.Flows()) == len(flows) })
		daemon.Stop(syscall.SIGTERM)
	}
	w.fwctl("remove")
	w.fails(2, path+":", w.command("daemon -f %s", path))
}

func TestDaemonFollowsPorts(t *testing.T) {
	w, _, path := running(t, spec{a: in("udp", 1), b: in("udp", 2)}, "--new-ports closed")
	converge := func() { w.converge(path + " --new-ports closed") }
	expect := func() {
		t.Helper()
		converge()
		w.passes(w.out, w.a, udp(w.out, w.a, 1))
		w.drops(w.out, w.a, udp(w.out, w.a, 2))
		w.passes(w.out, w.b, udp(w.out, w.b, 2))
		w.drops(w.out, w.b, udp(w.out, w.b, 1))
	}
	egress := w.a.Stream(w.out, udp(w.a, w.out, 9))
	w.Run("ovs-vsctl set Interface a ofport_request=%d -- set Interface b ofport_request=%d", w.Number("b"), w.Number("a"))
	expect()
	for n := range 5 {
		w.a.Unplug()
		w.a.Plug(fmt.Sprint("tag=5 -- set Interface a ofport_request=", 50+n))
	}
	expect()
	_, leaked := egress.Stop()
	equal(t, "packets that a new port sent past its policy", leaked, 0)

	w.Try("", "ovs-vsctl", "add-port", "br-int", "ghost") // It has no device, and so ofport -1.
	w.file(spec{a: in("udp", 1) + in("udp", 3), b: in("udp", 2)}.String() + portLine("ghost", 9, ""))
	expect()
	equal(t, "ghost's state", w.port("ghost").State, "waiting")

	seven := w.Plug("seven", 107, "tag=7")
	w.Run("ovs-vsctl set Port a tag=7")
	converge()
	w.passes(seven, w.a, udp(seven, w.a, 3))
	w.drops(seven, w.a, udp(seven, w.a, 2))
	w.drops(w.out, w.a, udp(w.out, w.a, 3))
}

func TestDaemonRepairsDriftAndHoldsTheBridge(t *testing.T) {
	w, daemon, path := running(t, spec{a: in("udp", 53)}, "--resync 1h")
	flows := w.Flows()
	for n, damage := range []string{
		"del-flows br-int table=82", "mod-flows br-int table=81,actions=NORMAL", "add-flow br-int table=72,priority=999,tun_id=1,actions=NORMAL",
		"del-flows br-int table=60", "del-flows br-int", "mod-port br-int a flood",
	} {
		w.Run("ovs-ofctl %s", damage)
		lab.Until(t, "the repair of "+damage+" is counted", func() bool { return w.awaitHealth(true, "").Daemon.DriftRepairs >= uint64(min(n+1, 5)) })
		w.sameFlows(flows)
	}
	contains(t, daemon.Stderr.String(), "drifted")
	holder := fmt.Sprintf("fwctl daemon (pid %d)", daemon.Process.Pid)
	for _, rival := range []string{"apply -f " + path, "remove", "daemon -f " + path, "daemon --state-dir " + w.Dir + "/other -f " + path} {
		w.fails(1, holder, w.command("%s", rival))
	}
	equal(t, "state that others can use", w.Run("find %s -perm /077", w.StateDir()), "")
}

func TestDaemonFollowsFilesAsPeopleWriteThem(t *testing.T) {
	w := newWorld(t)
	dir := filepath.Join(w.Dir, "policy.d")
	lab.Must(t, os.Mkdir(dir, 0o700))
	write := func(name, text string) { lab.Must(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600)) }
	groups := func(port int) string {
		return "version: 1\nsecurity_groups: [{name: g, rules: [" + in("udp", port) + "]}]\n"
	}
	head, a, b := "version: 1\nports:\n", portLine("a", 1, "security_groups: [g]"), portLine("b", 2, "security_groups: [g]")
	write("groups.yaml", groups(1))
	write("vms.yaml", head+a+b)
	write(".vms.yaml.swp", "junk")
	daemon := w.daemon("-f %s", dir)
	w.converge(dir)
	denied := w.out.Stream(w.b, udp(w.out, w.b, 22))

	vms := filepath.Join(dir, "vms.yaml")
	slowly, err := os.Create(vms) // Its first half is a valid policy that leaves b out.
	lab.Must(t, err)
	fmt.Fprint(slowly, head+a)
	time.Sleep(1500 * time.Millisecond)
	fmt.Fprint(slowly, b)
	lab.Must(t, slowly.Close())
	lab.Must(t, os.Rename(vms, vms+"~"))
	time.Sleep(50 * time.Millisecond)
	write("vms.yaml", head+a+b)
	write("groups.yaml", groups(2))
	w.converge(dir)
	write("vm-b.yml", head+b)
	write("vms.yaml", head+a)
	lab.Must(t, daemon.Process.Signal(syscall.SIGHUP))
	write("groups.yaml", groups(3))
	w.converge(dir)
	w.awaitHealth(true, "")
	w.passes(w.out, w.b, udp(w.out, w.b, 3))
	_, leaked := denied.Stop()
	equal(t, "leaked packets", leaked, 0)
}

func TestDaemonCommitsUnderASteadyStreamAndEndsAtTheLast(t *testing.T) {
	w, daemon, path := running(t, spec{}, "")
	for n := 1; n <= 1000 || daemon.Commits() < 4; n++ {
		if w.file(spec{a: in("udp", n%60000)}); n > 1_000_000 {
			t.Fatal("the stream starves the commits")
		}
	}
	w.converge(path)
}

func TestDaemonOnAFullDiskDoesNotUndoAChange(t *testing.T) {
	w := newWorld(t)
	w.mountSmallDisk()
	w.a.Unplug()
	path := w.file(spec{a: in("udp", 53)})
	daemon := w.daemon("-f %s", path)
	w.awaitHealth(true, "")
	lab.Until(t, "the policy is stored", func() bool { _, err := os.Stat(w.StateDir() + "/br-int.json"); return err == nil })
	equal(t, "the disk has room", os.WriteFile(w.StateDir()+"/filler", make([]byte, 2<<20), 0o600) == nil, false)
	w.file(spec{}) // This changes no flow until a is plugged.
	w.awaitHealth(false, "cannot store")
	w.a.Plug("tag=5")
	w.converge(path)
	daemon.Stop(syscall.SIGKILL)
	w.file("")
	w.daemon("-f %s", path)
	w.awaitHealth(false, "the source failed")
	lab.Drain()
	w.drops(w.out, w.a, udp(w.out, w.a, 53))
}

func TestDaemonGivesTheDriverSocketToItsOwner(t *testing.T) {
	h := newHost(t)
	socket := h.Dir + "/run/driver.sock"
	h.Start(append([]string{"sh", "-c", `umask 077 && exec "$@"`, "-"}, h.command("daemon --driver-socket %s --driver-socket-owner nobody", socket)...)...)
	lab.Until(t, "only nobody can use it", func() bool {
		modes, _, _ := h.Try("", "stat", "-c%a %U", h.Dir+"/run", socket)
		return modes == "711 root\n600 nobody\n"
	})
}

func TestExamplesFindTheirPlatformsPorts(t *testing.T) {
	const vif = "external_ids:xs-vif-uuid=6f1c2b0e-53a7-4c58-9d0a-1b2c3d4e5f60"
	for platform, example := range map[string]struct {
		names []string
		marks string
	}{
		"libvirt": {[]string{"vnet7"}, `external_ids:attached-mac="52:54:00:12:34:56" external_ids:vm-id=1 external_ids:iface-id=2`},
		"proxmox": {[]string{"tap100i0"}, "mtu_request=1500"},
		"incus":   {[]string{"web1-eth0"}, "mtu_request=1500"},
		"xcp-ng":  {[]string{"vif3.0", "tap3.0"}, vif},
	} {
		t.Run(platform, func(t *testing.T) {
			h, path := newHost(t), lab.Source(t, "packaging/examples/"+platform+".yaml")
			out := h.Plug("out", 100, "")
			h.daemon("-f %s", path)
			h.awaitHealth(true, "")
			port := loadPolicy(t, path).Ports[0]
			for _, name := range example.names {
				vm := h.NewVM(name, lab.Address{MAC: port.MAC, IP: port.FixedIPs[0]})
				h.Run("ovs-vsctl add-port br-int %s -- set Interface %[1]s %s", name, example.marks)
				h.converge(path)
				h.passes(out, vm, tcp(out, vm, 443))
				h.drops(out, vm, tcp(out, vm, 22))
			}
		})
	}
}

func TestDaemonReportsToPrometheusAndSystemd(t *testing.T) {
	w := newWorld(t)
	systemd, err := net.ListenPacket("unixgram", w.Dir+"/notify")
	lab.Must(t, err)
	defer systemd.Close()
	w.Env = append(w.Env, "NOTIFY_SOCKET="+w.Dir+"/notify")
	path := w.file(strings.Replace(spec{a: in("udp", 53), top: "conntrack_limit: 1"}.String(), "{name: a, interface", `{name: "a\"{x}", interface`, 1))
	w.Forwarder.Stop(syscall.SIGTERM)
	daemon := w.daemon("--output json --metrics-address %s -f %s", lab.MetricsAddress, path)
	awaitNotice := func(want string) {
		lab.Must(t, systemd.SetDeadline(time.Now().Add(time.Minute)))
		for message, size := make([]byte, 64), 0; !strings.Contains(string(message[:size]), want); {
			size, _, err = systemd.ReadFrom(message)
			lab.Must(t, err)
		}
	}
	awaitNotice("WATCHDOG=1")
	lab.Until(t, "the health endpoint fails", func() bool { status, _ := w.Scrape("/healthz"); return status == 503 })
	w.StartForwarder()
	awaitNotice("READY=1")
	w.converge(path)
	w.passes(w.out, w.a, udp(w.out, w.a, 53))
	w.drops(w.out, w.a, udp(w.out, w.a, 54))
	var metrics string
	lab.Until(t, "the drop is counted", func() bool {
		_, metrics = w.Scrape("/metrics")
		return strings.Contains(metrics, `ovsfw_port_drops_total{interface="a",port="a\"{x}",reason="no_rule"} 1`)
	})
	contains(t, metrics, "ovsfw_healthy 1", `ovsfw_port_conntrack_full{interface="a",port="a\"{x}"} 1`, `ovsfw_rule_packets_total{group="a",rule="ingress IPv4+IPv6 udp 53"} 1`)
	alerts, err := os.ReadFile(lab.Source(t, "packaging/alerts.yaml"))
	lab.Must(t, err)
	contains(t, metrics, regexp.MustCompile(`ovsfw_\w+`).FindAllString(string(alerts), -1)...)
	status, _ := w.Scrape("/healthz")
	equal(t, "health", status, 200)
	contains(t, daemon.Stderr.String(), `"level":"INFO","msg":"committed"`)
}
