package e2e

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/ovsfw/ovsfw/e2e/lab"
	"github.com/ovsfw/ovsfw/firewall/policy"
)

// A deployment is a region under Neutron's iptables driver, and the machine from which Ansible reaches its hosts.
type deployment struct {
	*region
	control *lab.Namespace
	dir     string
}

// The network node gets the watcher and the compute node the driver, so that one lab covers both.
func TestRolloutFromIptablesByAnsible(t *testing.T) {
	t.Parallel()
	d := newDeployment(t)
	defer d.logOnFailure()
	for _, step := range []struct {
		name string
		run  func()
	}{
		{"a takeover that fails", d.failedTakeoverGoesBack},
		{"a drained host", d.drainedHostShutsItsFirstVM},
		{"routers and guests", d.populate},
		{"iptables", d.everythingWorks},
		{"takeover", func() { d.underRoutedStreams(func() { d.follow("deployment.md", "Roll out") }) }},
		{"after the takeover", d.everythingWorks},
		{"shared group", d.followsTheSharedGroup},
		{"the controller's view", d.controllerSeesAll},
		{"HA router", d.haRouterFailsOver},
		{"way back", func() { d.underRoutedStreams(func() { d.follow("deployment.md", "Go back") }) }},
		{"iptables again", d.iptablesIsBack},
	} {
		t.Log(time.Now().Format(time.TimeOnly), step.name)
		if step.run(); t.Failed() {
			return
		}
	}
}

func newDeployment(t *testing.T) *deployment {
	d := &deployment{region: newRegion(t, iptablesMode, lab.HASettings), control: lab.NewNamespace(t), dir: lab.TempDir(t)}
	hosts := map[string]any{}
	for i, n := range d.nodes() {
		hosts[fmt.Sprint("compute", i+1)] = map[string]any{
			"ansible_shell_executable": n.Machine(), "ovsfw_mode": []string{"watcher", "driver"}[i],
			"ovsfw_agent_config": []string{n.Config}, "ovsfw_driver_socket": n.DriverSocket,
		}
	}
	inventory, err := json.Marshal(map[string]any{"compute": map[string]any{"hosts": hosts, "vars": map[string]any{
		"ansible_connection": "local", "ansible_become": false, "ansible_python_interpreter": lab.Python, "ansible_remote_tmp": d.dir + "/tmp",
		"ovsfw_packages": packages(t), "ovsfw_cloud": "lab", "ovsfw_agent_user": "root", "ovsfw_patience": "4m",
	}}})
	lab.Must(t, err)
	lab.Must(t, os.WriteFile(d.dir+"/inventory.yml", inventory, 0o600))
	lab.Must(t, os.Symlink(lab.Source(t, "packaging"), d.dir+"/packaging"))
	lab.Must(t, os.Symlink(fwctl, d.dir+"/fwctl"))
	d.control.Env = []string{"HOME=" + d.dir, "LC_ALL=C.UTF-8", "ANSIBLE_INVENTORY=" + d.dir + "/inventory.yml", "ANSIBLE_PIPELINING=true"}
	return d
}

// follow runs the commands of a section of the manual, word for word.
func (d *deployment) follow(page, heading string) {
	for _, step := range manualSteps(d.t, page, heading) {
		d.control.Feed("", d.shell(step)...)
	}
}

func (d *deployment) shell(command string) []string {
	return []string{"env", "-C", d.dir, "sh", "-ec", command}
}

func (d *deployment) playbook(name string, arguments ...string) []string {
	return append([]string{"ansible-playbook", lab.Source(d.t, "packaging/ansible/"+name)}, arguments...)
}

func (d *deployment) play(name string, arguments ...string) string {
	d.t.Helper()
	return d.control.Feed("", d.playbook(name, arguments...)...)
}

func (d *deployment) playFails(words, name string, arguments ...string) string {
	d.t.Helper()
	stdout, stderr, status := d.control.Try("", d.playbook(name, arguments...)...)
	if status == 0 || !strings.Contains(stdout, words) {
		d.t.Fatalf("%s: status %d, and want a failure with %q:\n%s%s", name, status, words, stdout, stderr)
	}
	return stdout
}

func (n *node) hasDriver(mode firewallMode) {
	n.t.Helper()
	config, err := os.ReadFile(n.Config)
	lab.Must(n.t, err)
	contains(n.t, string(config), "firewall_driver = "+string(mode))
}

func (d *deployment) failedTakeoverGoesBack() {
	said := d.playFails("the host is back with iptables_hybrid", "takeover.yml", "-e", "ovsfw_daemon_flags=--slip ovsfw_patience=1s")
	equal(d.t, "the next host was touched", strings.Contains(said, "compute2"), false)
	d.network.hasDriver(iptablesMode)

	// In driver mode the failure shows only after the agent's driver has been changed.
	d.playFails("the host is back with iptables_hybrid", "takeover.yml", "--limit", "compute2", "-e", "ovsfw_daemon_flags=--slip ovsfw_patience=1s")
	d.compute.hasDriver(iptablesMode)
}

func (d *deployment) drainedHostShutsItsFirstVM() {
	n := d.compute
	d.playFails("import ovsfw_neutron", "takeover.yml", "--limit", "compute2", "-e", `{"ovsfw_agent_python": ["/usr/bin/python3", "-S"]}`)
	contains(d.t, d.play("takeover.yml", "--limit", "compute2", "--check", "-v"), "ovsfw can run here")
	n.hasDriver(iptablesMode)
	d.play("takeover.yml", "--limit", "compute2")
	n.hasDriver(driverMode)
	group := n.Create("security_group", `"name": "first"`)
	n.Create("security_group_rule", `"direction": "ingress", "security_group_id": %q, "protocol": "udp", "port_range_min": 53, "port_range_max": 53`, group)
	ids := []string{n.CreatePort("first", 1, group), n.CreatePort("second", 2, group)}
	first, second := n.NewVM("first", lab.Numbered(1)), n.NewVM("second", lab.Numbered(2))
	denied, allowed := second.Flood(first, udp(second, first, 54)), second.Stream(first, udp(second, first, 53))
	first.Plug(lab.AsPort("first", ids[0]))
	second.Plug(lab.AsPort("second", ids[1]))
	lab.UntilCloud(d.t, "the first VMs are served", func() bool { return allowed.Arrived() > 0 })
	allowed.Halt()
	_, leaked := denied.Stop()
	equal(d.t, "leaked packets", leaked, 0)

	d.playFails("iptables would not filter the ports that are plugged directly: first, second", "back.yml", "--limit", "compute2")
	d.playFails("plugged directly", "back.yml", "--limit", "compute2", "--check")
	d.playFails("br-slip", "back.yml", "--limit", "compute2", "-e", "ovsfw_bridge=br-slip")
	n.hasDriver(driverMode)
	equal(d.t, "healthy after a refusal to go back", n.status().Healthy, true)
	for i, vm := range []*lab.VM{first, second} {
		vm.Unplug()
		n.Call("DELETE", "port", ids[i], "")
	}
	d.play("back.yml", "--limit", "compute2")
	for _, n := range d.nodes() {
		lab.UntilCloud(d.t, "Neutron asks for hybrid plugs", func() bool { return strings.Contains(n.Agent(), `"ovs_hybrid_plug": true`) })
	}
}

func (d *deployment) controllerSeesAll() {
	contains(d.t, d.play("takeover.yml"), "changed=0")
	for n, words := range map[*node]string{d.network: ": healthy]", d.compute: `"healthy": true`} {
		lab.UntilCloud(d.t, "Neutron knows the health of "+n.Hostname, func() bool { return strings.Contains(n.Agent(), words) })
	}
	legacy, dvr := d.sites[0], d.sites[1]
	equal(d.t, "a guest is plugged the hybrid way", legacy.guest.Hybrid && legacy.peer.Hybrid, true)
	withoutSwitch := func(words string) string {
		return d.network.Feed("", append([]string{"env", "OVS_RUNDIR=" + d.dir}, d.network.command("%s --os-cloud lab", words)...)...)
	}
	for question, words := range map[string][]string{
		"--from legacy-guest --to legacy-peer --port 22":                    {"allow: tcp", "receiver legacy-peer: allow: group own", "router legacy joins"},
		"--from legacy-guest --to " + legacy.peer.Port + " --port 23":       {"drop: tcp", "receiver legacy-peer: drop"},
		"--from legacy-guest --to dvr-peer --port 22":                       {"drop: tcp", "are apart"},
		fmt.Sprintf("--from 203.0.113.1 --to %s --port 22", dvr.floatingIP): {"allow: tcp", "receiver dvr-guest: allow"},
		fmt.Sprintf("--from legacy-guest --to %s --port 22", dvr.floatingIP): {
			"drop: tcp", "wrong remote address", "sees the sender as " + legacy.floatingIP.String(),
		},
	} {
		contains(d.t, withoutSwitch("explain "+question), words...)
	}
	d.isKeptOut("a member by its floating IP", legacy.guest.Namespace, dvr.floatingIP, 22)
	contains(d.t, withoutSwitch("reach --from legacy-guest --to legacy-peer"), "group own allows")
	_, rows, _ := strings.Cut(withoutSwitch("reach --from legacy-guest --to dvr-peer"), "\n")
	equal(d.t, "what leaves a gateway untranslated", strings.TrimSpace(rows),
		"legacy-guest  dvr-peer  IPv6  tcp 22   group own allows ingress IPv6 tcp 22 from group own")
	fromOutside := withoutSwitch("reach --from internet")
	contains(d.t, fromOutside, "dvr-guest", "tcp 22")
	equal(d.t, "the internet reaches a port without a floating IP", strings.Contains(fromOutside, "-peer"), false)
	contains(d.t, withoutSwitch("graph"), "<svg", ">own<")
	contains(d.t, withoutSwitch("export"), "name: legacy-guest", "name: dvr-peer")
	equal(d.t, "ports in an export of one", len(loadPolicy(d.t, d.network.file(withoutSwitch("export dvr-peer"))).Ports), 1)
	d.findsPoisonedTunnels()
}

// findsPoisonedTunnels runs the runbook's command.
func (d *deployment) findsPoisonedTunnels() {
	command := d.shell(manualSteps(d.t, "runbook.md", "1. Look")[0])
	contains(d.t, d.control.Feed("", command...), "compute1 | CHANGED", "compute2 | CHANGED")

	guest := d.sites[0].guest
	zone := d.compute.port(guest.Name).Zone
	systemctl := func(verb string) {
		d.control.Feed("", "ansible", "compute2", "-m", "shell", "-a", "systemctl "+verb+" ovsfw")
	}
	systemctl("stop") // At each resync the daemon would clear the mark itself, before the command finds it.
	d.compute.PlantMarks(zone, lab.Between(lab.Address{IP: ip(lab.OutsideAddress)}, guest.Address, policy.UDP, 40000, 5000))
	stdout, _, status := d.control.Try("", command...)
	equal(d.t, "the status with a poisoned connection", status != 0, true)
	contains(d.t, stdout, "compute1 | CHANGED", "compute2 | FAILED", "would clear", guest.Port)

	systemctl("restart")
	lab.Until(d.t, "the daemon has cleared the mark", func() bool { return d.compute.awaitHealth(true, "").Daemon.MarksCleared == 1 })
	d.control.Feed("", command...)
}

func (d *deployment) haRouterFailsOver() {
	s := d.newSite("ha", 5, `"ha": true, "distributed": false`)
	equal(d.t, "a new guest is plugged the hybrid way", s.guest.Hybrid || s.peer.Hybrid, false)
	s.guest.AwaitActive()
	s.peer.AwaitActive()
	var active string
	lab.UntilCloud(d.t, "the router has chosen its host", func() bool {
		active = d.network.ActiveHost(s.router)
		return active != ""
	})
	d.siteWorks(s)

	const port = 5900
	allowed := s.peer.SendDatagrams(s.guest.Namespace, netip.AddrPortFrom(s.guest.IP, port))
	denied := s.peer.SendDatagrams(s.guest.Namespace, netip.AddrPortFrom(s.guest.IP, port+1000))
	for _, n := range d.nodes() {
		if n.Hostname == active {
			n.CutHALink(s.router)
		}
	}
	lab.UntilCloud(d.t, "the other host has the router", func() bool {
		now := d.network.ActiveHost(s.router)
		return now != "" && now != active
	})
	before := allowed.Arrived()
	lab.UntilCloud(d.t, "the stream goes on", func() bool { return allowed.Arrived() > before+10 })
	d.siteWorks(s)
	allowed.Halt()
	denied.Halt()
	equal(d.t, "leaked packets", denied.Arrived(), 0)
	for _, n := range d.nodes() {
		n.awaitHealth(true, "")
	}
	s.guest.Delete()
	s.peer.Delete()
}

func (d *deployment) iptablesIsBack() {
	for _, n := range d.nodes() {
		n.hasDriver(iptablesMode)
		n.hasNoFlowOfOurs()
		equal(d.t, "rules of ours remain", strings.Contains(n.Run("iptables-save"), "ovsfw"), false)
		lab.UntilCloud(d.t, "Neutron no longer shows ovsfw", func() bool { return !strings.Contains(n.Agent(), "ovsfw ") && !strings.Contains(n.Agent(), `"ovsfw"`) })
	}
	d.everythingWorks()
	d.followsTheSharedGroup()
}
