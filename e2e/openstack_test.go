package e2e

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/ovsfw/ovsfw/e2e/lab"
	"github.com/ovsfw/ovsfw/firewall/policy"
)

// A cloud has VM a in the group servers, which admits IP-in-IP and SSH from the group clients, and
// VM b in clients. Both groups allow all egress.
type cloud struct {
	*host
	*lab.OpenStack
	a, b                 *lab.VM
	unfiltered, hostsOwn *lab.VM
	servers, clients     string
	process              *lab.Process
	source               string
	lastPort             uint16
}

func newCloud(t *testing.T, settings ...string) *cloud {
	o := lab.NewOpenStack(t, "openvswitch", settings...)
	c := &cloud{host: &host{o.Host, t}, OpenStack: o, lastPort: 1000}
	c.servers, c.clients = o.Create("security_group", `"name": "servers"`), o.Create("security_group", `"name": "clients"`)
	c.allow(`"protocol": "4", "remote_group_id": %q`, c.clients)
	c.allow(`"protocol": "tcp", "port_range_min": 22, "port_range_max": 22, "remote_group_id": %q`, c.clients)
	return c
}

// logOnFailure must be deferred, because a wait that gives up ends the test at once.
func (c *cloud) logOnFailure() {
	for _, service := range []string{"agent", "neutron"} {
		if log := c.Log(service); c.t.Failed() {
			c.t.Logf("the log of %s ends:\n%s", service, log[max(0, len(log)-8000):])
		}
	}
}

// TestOpenStack takes one host through its whole life, because a lab takes a minute to start.
func TestOpenStack(t *testing.T) {
	t.Parallel()
	c := newCloud(t, "[DEFAULT]\nservice_plugins = trunk,log\n[agent]\nreport_interval = 5")
	defer c.logOnFailure()
	c.a, _ = c.Boot("a", 1, c.servers)
	c.b, _ = c.Boot("b", 2, c.clients)
	c.plugBystanders()
	for _, step := range []struct {
		name string
		run  func()
	}{
		{"doctor", c.doctorWithoutCredentials}, {"shadow", c.shadow}, {"takeover", c.takeOver}, {"ping", c.ping}, {"credentials", c.credentials}, {"ports", c.ports}, {"trunk", c.trunk},
		{"restarts with the watcher", func() {
			c.start("--os-cloud lab --bus-poll-interval 1h --transport-url-file " + c.Config)
			c.restarts()
		}},
		{"watcher and agent", c.watcherMindsItsAgent}, {"block on one network", c.blockSparesAnotherTenant}, {"quarantine", c.quarantineOutlivesAChange},
		{"driver", c.driver}, {"what the driver tells", c.driverTellsAll}, {"block with the driver", c.blockSparesAnotherTenant},
		{"quarantine with the driver", c.quarantineOutlivesAChange},
		{"restarts with the driver", c.restarts}, {"way back", c.wayBack},
	} {
		t.Log(step.name)
		if step.run(); t.Failed() {
			return
		}
		if c.process != nil {
			c.awaitHealth(true, "") // No flow of the real agent's may raise an alarm.
		}
	}
}

func (c *cloud) allow(fields string, args ...any) (rule string) {
	return c.Create("security_group_rule", `"direction": "ingress", "security_group_id": %q, %s`, c.servers, fmt.Sprintf(fields, args...))
}

func (c *cloud) start(source string) {
	if c.process != nil {
		c.process.Stop(syscall.SIGKILL)
	}
	c.source, c.process = source, c.daemon("%s", source)
	c.awaitHealth(true, "")
}

func (c *cloud) await(what string, from, to *lab.VM, p lab.Packet) {
	c.t.Helper()
	lab.Until(c.t, what, func() bool {
		token := from.Send(p)
		lab.Drain()
		return to.Copies(token) > 0
	})
}

func (c *cloud) followsARule() {
	c.t.Helper()
	// What Neutron announces before its agent is back on the bus never reaches a driver, so this
	// may take more than one rule.
	lab.Until(c.t, "a new rule is followed", func() bool {
		c.lastPort++
		c.drops(c.b, c.a, udp(c.b, c.a, c.lastPort))
		c.allow(`"protocol": "udp", "port_range_min": %d, "port_range_max": %[1]d`, c.lastPort)
		stream := c.b.Stream(c.a, udp(c.b, c.a, c.lastPort))
		defer stream.Halt()
		for tries := 0; tries < 200 && stream.Arrived() == 0; tries++ {
			lab.Drain()
		}
		return stream.Arrived() > 0
	})
}

// underTraffic wants work to lose no packet of a tunnel, to break no idle TCP connection, and to
// leak nothing.
func (c *cloud) underTraffic(what string, work func()) {
	c.t.Helper()
	c.lastPort++
	ssh := c.open(c.b, c.a, packet(c.b, c.a, policy.TCP, c.lastPort, 22))
	c.underStreams(what, work)
	c.passes(c.a, c.b, ssh.Reply()) // No rule of b's admits this.
}

func (c *cloud) underStreams(what string, work func()) {
	c.t.Helper()
	tunnel := c.open(c.b, c.a, ipip(c.b, c.a))
	streams, denied := []*lab.Stream{c.b.Stream(c.a, tunnel), c.a.Stream(c.b, tunnel.Reply())}, c.b.Stream(c.a, udp(c.b, c.a, 23))
	work()
	denied.Halt()
	for _, stream := range streams {
		sent, arrived := stream.Stop()
		equal(c.t, what+": packets that arrived", arrived, sent)
	}
	equal(c.t, what+": leaked packets", denied.Arrived(), 0)
}

func (c *cloud) shadow() {
	c.AwaitIdleAgent() // The stock driver may still be rewriting its flows for the last rule.
	flows, shadow := c.Flows(), c.daemon("--os-cloud lab --shadow --poll-interval 200ms")
	c.open(c.b, c.a, ipip(c.b, c.a))
	lab.Until(c.t, "the shadow agrees", func() bool { return shadow.Stderr.Count("differences=0") > 0 })
	c.StopService("agent")
	c.allow(`"protocol": "tcp", "port_range_min": 80, "port_range_max": 80`)
	lab.Until(c.t, "the shadow differs", func() bool {
		return shadow.Stdout.Count("10.0.0.1:80: the switch would drop it, ovsfw would allow it") > 0
	})
	shadow.Stop(syscall.SIGTERM)
	c.sameFlows(flows)
}

// plugBystanders adds a port without port security, and one of the host's own that Neutron does not know.
func (c *cloud) plugBystanders() {
	id := c.CreatePort("unfiltered", 5, c.clients)
	c.Call("PUT", "port", id, `"security_groups": [], "port_security_enabled": false`)
	c.unfiltered = c.Plug("unfiltered", 5, lab.AsPort("unfiltered", id))
	lab.Until(c.t, "the unfiltered port is active", func() bool { return c.Active(id) })
	c.hostsOwn = c.NewVM("hosts-own", lab.Numbered(6))
	c.Run("ovs-vsctl --timeout=60 add-port br-int hosts-own tag=%s", c.Run("ovs-vsctl get Port a tag"))
}

// The agent is stopped already, and ran with explicitly_egress_direct.
func (c *cloud) takeOver() {
	toUnfiltered := c.open(c.b, c.unfiltered, udp(c.b, c.unfiltered, 53))
	bystanders := map[string]*lab.Stream{
		"to an unfiltered port":   c.b.Stream(c.unfiltered, toUnfiltered),
		"from an unfiltered port": c.unfiltered.Stream(c.b, toUnfiltered.Reply()),
		"from the host":           c.hostsOwn.Stream(c.unfiltered, udp(c.hostsOwn, c.unfiltered, 53)),
		"to the host":             c.unfiltered.Stream(c.hostsOwn, flooded(udp(c.unfiltered, c.hostsOwn, 53))),
	}
	c.underTraffic("takeover", func() {
		c.start("--os-cloud lab")
		c.UseDriver("noop")
		c.StartService("agent")
	})
	for name, stream := range bystanders {
		sent, arrived := stream.Stop()
		equal(c.t, "packets that arrived "+name, arrived, sent)
	}
	equal(c.t, "the stock driver's flows remain", strings.Contains(strings.Join(c.Flows(), ""), "NXM_NX_REG6[0..15]"), false)
}

func (c *cloud) ping() {
	plug := func(name string, n byte, group string) *lab.Guest {
		id := c.CreatePort(name, n, group)
		defer lab.Until(c.t, "the port is active", func() bool { return c.Active(id) })
		return c.PlugGuest(name, n, lab.AsPort(name, id))
	}
	server, client := plug("server", 3, c.servers), plug("client", 4, c.clients)
	pings := func() bool {
		_, _, status := client.Try("", "ping", "-c1", "-W1", server.IP.String())
		return status == 0
	}
	lab.Until(c.t, "both are filtered", func() bool { return c.port("server").State == "filtered" && c.port("client").State == "filtered" })
	equal(c.t, "ping without a rule", pings(), false)
	rule := c.allow(`"protocol": "icmp", "port_range_min": 8, "port_range_max": 0, "remote_group_id": %q`, c.clients)
	lab.Until(c.t, "the ping passes", pings)
	c.Call("DELETE", "security_group_rule", rule, "")
	lab.Until(c.t, "the ping stops", func() bool { return !pings() })
}

func (c *cloud) credentials() {
	exported := c.fwctl("export --os-cloud lab")
	contains(c.t, exported, "name: servers", "remote_group: clients", "name: a")
	equal(c.t, "the policy through an openrc", c.fwctl("export --openstack"), exported)

	c.Run("openstack user create weak --password lab")
	c.Run("openstack role add --user weak --project admin member")
	c.fails(1, "cannot see other projects' ports", append([]string{"env", "OS_USERNAME=weak"}, c.command("export --openstack")...))
	stderr := c.fails(1, "HTTP 401", append([]string{"env", "OS_PASSWORD=hunter2"}, c.command("export --openstack")...))
	equal(c.t, "the password is shown", strings.Contains(stderr, "hunter2"), false)

	var limited struct{ ID, Secret string }
	lab.Must(c.t, json.Unmarshal([]byte(c.Run("openstack application credential create ovsfw -f json --role admin --access-rules %s",
		lab.Source(c.t, "packaging/examples/access-rules.json"))), &limited))
	as := []string{"env", "OS_PASSWORD=", "OS_APPLICATION_CREDENTIAL_ID=" + limited.ID, "OS_APPLICATION_CREDENTIAL_SECRET=" + limited.Secret}
	equal(c.t, "the policy through a read-only credential", c.Feed("", append(as, c.command("export --openstack")...)...), exported)
}

// awaitClosed also waits for the datapath's cache, which follows the flows a moment later.
func (c *cloud) awaitClosed(name string) {
	lab.Until(c.t, name+" is closed", func() bool { return c.port(name).State == "closed" && c.status().Daemon.Settled })
}

func (c *cloud) ports() {
	stranger := c.Plug("stranger", 9, "tag=1")
	c.awaitClosed("stranger") // Neutron does not know it.
	c.drops(stranger, c.a, tcp(stranger, c.a, 80))
	stranger.Unplug()

	vm, id := c.Boot("vm", 10, c.clients)
	c.await("a new member is admitted", vm, c.a, ipip(vm, c.a))
	c.Call("PUT", "port", id, `"admin_state_up": false`)
	c.awaitClosed("vm")
	c.drops(vm, c.a, ipip(vm, c.a))
	c.Call("PUT", "port", id, `"admin_state_up": true`)
	c.await("the port is back", vm, c.a, ipip(vm, c.a))

	// A live migration plugs the port while Neutron still has it on the other host.
	id = c.CreatePort("arriving", 11, c.servers)
	c.Call("PUT", "port", id, `"binding:host_id": "elsewhere", "binding:profile": {"migrating_to": "lab-host"}`)
	c.StopService("agent")
	arriving := c.Plug("arriving", 11, fmt.Sprint("tag=", c.port("a").VLAN, " ", lab.AsPort("arriving", id)))
	c.await("the arriving VM is served", c.b, arriving, ipip(c.b, arriving))
	c.drops(c.b, arriving, udp(c.b, arriving, 23))
	arriving.Unplug()
	c.StartService("agent")
}

func (c *cloud) trunk() {
	parent, child := c.CreatePort("parent", 20, c.clients), c.CreatePort("child", 21, c.servers)
	c.Call("PUT", "port", child, `"binding:host_id": "", "device_owner": ""`)
	c.Call("PUT", "port", parent, `"binding:host_id": "", "device_owner": ""`)
	trunk := c.Create("trunk", `"port_id": %q, "sub_ports": [{"port_id": %q, "segmentation_type": "vlan", "segmentation_id": 7}]`, parent, child)
	c.Call("PUT", "port", parent, `"binding:host_id": "lab-host", "device_owner": "compute:lab"`)
	bridge := c.AddBridge("tbr-" + trunk[:10])
	c.Run("ovs-vsctl del-fail-mode %s", bridge.Bridge)
	vm := bridge.Plug("parent", 20, lab.AsPort("parent", parent))
	toChild := func(port uint16) lab.Packet {
		return lab.Between(c.b.Address, lab.Numbered(21), policy.TCP, 40000, port)
	}
	// Until its commit, a new port gets every unknown unicast frame.
	lab.Until(c.t, "both are filtered", func() bool { return c.port("parent").State == "filtered" && c.port("child").State == "filtered" })
	c.await("the subport's rules admit", c.b, vm, toChild(22))
	c.drops(c.b, vm, toChild(23))
	c.drops(c.b, vm, tcp(c.b, vm, 22))
	c.await("the parent is served", vm, c.a, tcp(vm, c.a, 22))
}

func (c *cloud) restarts() {
	c.followsARule()
	for _, service := range []string{"daemon", "agent", "neutron", "rabbitmq"} {
		c.underTraffic("restart of "+service, func() {
			if service == "daemon" {
				c.start(c.source)
			} else {
				c.AwaitIdleAgent() // A call that loses its answer stalls the agent for minutes.
				c.StopService(service)
				c.StartService(service)
			}
			c.followsARule()
		})
	}
	equal(c.t, "the log has a credential", c.process.Stderr.Count("guest")+c.process.Stderr.Count("gAAAA"), 0)
}

func (c *cloud) driver() {
	c.underTraffic("change to the driver", func() {
		c.StopService("agent")
		c.start("--driver-socket " + c.DriverSocket)
		c.UseDriver("ovsfw")
		c.StartService("agent")
	})
	c.process.Stop(syscall.SIGTERM)
	id := c.CreatePort("late", 30, c.servers)
	late := c.Plug("late", 30, lab.AsPort("late", id))
	lab.Until(c.t, "the agent has failed twice", func() bool { return strings.Count(c.Log("agent"), "DaemonError: cannot reach") >= 2 })
	equal(c.t, "active with no daemon", c.Active(id), false)
	c.start(c.source)
	lab.Until(c.t, "the port is active", func() bool { return c.Active(id) })
	c.passes(c.b, late, tcp(c.b, late, 22))
	c.drops(c.b, late, tcp(c.b, late, 23))
}

func (c *cloud) wayBack() {
	ssh := c.open(c.b, c.a, packet(c.b, c.a, policy.TCP, 999, 22))
	c.underStreams("way back", c.goBack)
	c.hasNoFlowOfOurs()
	// The stock driver never saw a connection that was idle all along, so its opener must speak first.
	c.passes(c.b, c.a, ssh)
	c.passes(c.a, c.b, ssh.Reply())
	c.followsARule()
}

func (c *cloud) goBack() {
	c.StopService("agent")
	c.process.Stop(syscall.SIGTERM)
	c.process = nil
	c.fwctl("step-aside")
	c.UseDriver("openvswitch")
	c.LaunchService("agent")
	c.fwctl("remove --wait 4m")
}

func (h *host) hasNoFlowOfOurs() {
	h.t.Helper()
	ours := regexp.MustCompile(`(table[=:]|resubmit\(\w*,)(1[789]\d|20\d|21[0-5])\b|(?i:reg12)`)
	for _, flow := range h.Flows() {
		if ours.MatchString(flow) {
			h.t.Errorf("a flow of ovsfw's remains: %s", flow)
			return
		}
	}
}

func TestNeutronsFunctionalSuite(t *testing.T) {
	h := lab.NewSwitch(t)
	lab.InstallDriver(t, h.Dir+"/python")
	// The suite names namespaces of its own, which a private /run/netns keeps from the host.
	suite := h.Start("unshare", "--mount", "sh", "-c", `mkdir -p /run/netns && mount -t tmpfs netns /run/netns && exec "$@"`, "-",
		"env", "PYTHONPATH="+h.Dir+"/python", "TMPDIR="+h.Dir, lab.Python, "-B", lab.Source(t, "e2e/scripts/neutron_functional.py"), fwctl)
	t.Parallel() // Only now, so that this long run does not wait for its turn.
	status, report := suite.Wait(), suite.Stderr.String()
	if status != 0 || !strings.Contains(report, "Ran 31 tests") || !strings.Contains(report, "OK (skipped=5)") {
		t.Errorf("exit status %d:\n%s", status, report)
	}
}
