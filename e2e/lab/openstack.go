package lab

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"time"
)

// neutronURL is inside the lab's own namespace.
const neutronURL = "http://192.0.2.1:9696/v2.0/"

const firstHost = "lab-host"

// OpenStack is real Keystone, Neutron, RabbitMQ and OVS agent, from scripts/openstack-lab.sh,
// as seen from one of its hosts.
type OpenStack struct {
	// Hostname is how Neutron knows the host.
	Hostname string
	// Host is the switch that the agent manages.
	Host *Switch
	// Config is neutron.conf, and DriverSocket where it tells our driver to find fwctl.
	Config, DriverSocket string
	// Network is 10.0.0.0/24.
	Network string

	t        T
	root     string
	settings string
	client   *http.Client
	token    string
}

// NewOpenStack starts the lab with the firewall driver noop, openvswitch or iptables_hybrid. Settings are
// sections that are added to neutron.conf.
func NewOpenStack(t T, driver string, settings ...string) *OpenStack {
	t.Helper()
	o := &OpenStack{Hostname: firstHost, t: t, settings: strings.Join(settings, "\n")}
	o.startHost("up", driver)
	o.client = &http.Client{Timeout: time.Minute, Transport: &http.Transport{DialContext: o.Host.DialContext, DisableKeepAlives: true}}
	o.token = strings.TrimSpace(o.Host.Run("openstack token issue -f value -c id"))
	o.Network = o.Create("network", `"name": "lab"`)
	o.Create("subnet", `"network_id": %q, "ip_version": 4, "cidr": "10.0.0.0/24", "enable_dhcp": false, "gateway_ip": null`, o.Network)
	return o
}

// Join starts the lab's second host, which has a VXLAN tunnel to the first.
func (o *OpenStack) Join(driver string) *OpenStack {
	o.t.Helper()
	other := *o
	other.Hostname = "other-host"
	other.startHost("join", o.root, driver)
	return &other
}

func (o *OpenStack) startHost(verb string, arguments ...string) {
	t, root := o.t, TempDir(o.t)
	t.Helper()
	o.root, o.Config, o.DriverSocket = root, root+"/etc/neutron.conf", root+"/run/driver.sock"
	t.Cleanup(func() { _ = exec.Command(Source(t, "e2e/scripts/openstack-lab.sh"), "down", root).Run() })
	o.script(verb, arguments...)
	InstallDriver(t, root+"/python")
	name, err := os.ReadFile(root + "/run/netns")
	Must(t, err)
	o.Host = &Switch{Namespace: JoinNamespace(t, strings.TrimSpace(string(name))), Dir: root + "/ovs", Bridge: "br-int"}
	o.Host.Sysctl("ipv6/conf/default/disable_ipv6", "1")
	openrc, err := os.ReadFile(root + "/openrc")
	Must(t, err)
	o.Host.Env = append(regexp.MustCompile(`\w+=\S+`).FindAllString(string(openrc), -1), "FWCTL_STATE_DIR="+o.Host.StateDir())
}

// InstallDriver builds the Python driver's wheel, and unpacks it into a directory for PYTHONPATH.
func InstallDriver(t T, dir string) {
	t.Helper()
	scratch := TempDir(t)
	Must(t, os.CopyFS(scratch, os.DirFS(Source(t, "openstack/driver"))))
	run := func(arguments ...string) {
		if output, err := exec.Command(Python, arguments...).CombinedOutput(); err != nil {
			t.Fatalf("python %v: %v\n%s", arguments, err, output)
		}
	}
	run("-m", "build", "--wheel", "--no-isolation", scratch)
	wheels, _ := filepath.Glob(scratch + "/dist/*.whl")
	run("-m", "zipfile", "-e", wheels[0], dir)
}

func (o *OpenStack) script(verb string, arguments ...string) {
	o.t.Helper()
	script := exec.Command(Source(o.t, "e2e/scripts/openstack-lab.sh"), append([]string{verb, o.root}, arguments...)...)
	script.Env = append(os.Environ(), "LAB_SETTINGS="+o.settings)
	if output, err := script.CombinedOutput(); err != nil {
		o.t.Fatalf("openstack-lab.sh %s %v: %v\n%s", verb, arguments, err, output)
	}
}

// AwaitCloud is [Eventually] for the work of Neutron's agents, which takes minutes on a busy
// machine. It asks seldom, because the API shares that machine with them.
func AwaitCloud(t T, what string, check func() error) {
	t.Helper()
	deadline := time.Now().Add(4 * time.Minute)
	for err := check(); err != nil; err = check() {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s: %v", what, err)
		}
		time.Sleep(250 * time.Millisecond)
	}
}

// UntilCloud is [AwaitCloud] for a condition.
func UntilCloud(t T, what string, condition func() bool) {
	t.Helper()
	AwaitCloud(t, what, func() error {
		if !condition() {
			return errors.New("it is not so")
		}
		return nil
	})
}

// Log returns what a service has logged.
func (o *OpenStack) Log(service string) string {
	log, _ := os.ReadFile(o.root + "/log/" + service + ".log")
	return string(log)
}

// StopService stops rabbitmq, neutron or agent.
func (o *OpenStack) StopService(name string) { o.script("stop", name) }

// StartService returns when the service is at work. The agent has then deleted stale flows.
func (o *OpenStack) StartService(name string) {
	o.t.Helper()
	before := len(o.Log(name))
	o.script("start", name)
	UntilCloud(o.t, name+" is up", func() bool {
		if name == "neutron" {
			status, _ := o.Ask("GET", neutronURL+"networks", "")
			return status == http.StatusOK
		}
		_, rest, found := strings.Cut(o.Log(name)[before:], map[string]string{"agent": "Cleaning stale br-int", "rabbitmq": "Starting broker"}[name])
		return found && strings.Contains(rest, " completed")
	})
}

// AwaitIdleAgent returns when two rounds of the agent's loop in a row have found nothing to do.
func (o *OpenStack) AwaitIdleAgent() {
	o.t.Helper()
	before := len(o.Log("agent"))
	UntilCloud(o.t, "the agent is idle", func() bool {
		rounds := strings.Split(o.Log("agent")[before:], "Processed ports statistics: ")[1:]
		isIdle := func(round string) bool {
			return strings.HasPrefix(round, "{'regular': {'added': 0, 'updated': 0, 'removed': 0")
		}
		return len(rounds) >= 2 && isIdle(rounds[len(rounds)-1]) && isIdle(rounds[len(rounds)-2])
	})
}

// LaunchService is [OpenStack.StartService] without the wait.
func (o *OpenStack) LaunchService(name string) { o.script("start", name) }

// RestartSwitch stops ovs-vswitchd, and starts it as its unit does.
func (o *OpenStack) RestartSwitch(u *Units) {
	o.StopService("vswitchd")
	u.runAll("ExecStartPre")
	o.LaunchService("vswitchd")
	o.Host.Run("ovs-vsctl --timeout=60 set Open_vSwitch . external_ids:forwarder=%d", time.Now().UnixNano())
	u.runAll("ExecStartPost")
}

// AgentIsAlive is what "openstack network agent list" shows.
func (o *OpenStack) AgentIsAlive() bool {
	var list struct{ Agents []struct{ Alive bool } }
	Must(o.t, json.Unmarshal(o.Request("GET", "agents?host="+o.Hostname, ""), &list))
	return list.Agents[0].Alive
}

// Agent returns what "openstack network agent show" does for the host's agent.
func (o *OpenStack) Agent() string {
	return string(o.Request("GET", "agents?binary=neutron-openvswitch-agent&host="+o.Hostname, ""))
}

// Queues returns the names of those on the message bus.
func (o *OpenStack) Queues() []string {
	return strings.Fields(o.Host.Run("env HOME=%s/rabbitmq RABBITMQ_CONF_ENV_FILE=/dev/null /usr/lib/rabbitmq/bin/rabbitmqctl -n lab@localhost -s list_queues name", o.root))
}

// UseDriver sets the firewall driver for the agent's next start.
func (o *OpenStack) UseDriver(name string) {
	config, err := os.ReadFile(o.Config)
	Must(o.t, err)
	Must(o.t, os.WriteFile(o.Config, regexp.MustCompile(`firewall_driver = \w+`).ReplaceAll(config, []byte("firewall_driver = "+name)), 0o600))
}

// Ask sends a request as admin. The status is 0 if there is no answer.
func (o *OpenStack) Ask(method, url, body string) (status int, reply []byte) {
	request, err := http.NewRequest(method, url, strings.NewReader(body))
	Must(o.t, err)
	request.Header = http.Header{"X-Auth-Token": {o.token}, "Content-Type": {"application/json"}}
	response, err := o.client.Do(request)
	if err != nil {
		return 0, []byte(err.Error())
	}
	defer response.Body.Close()
	reply, _ = io.ReadAll(response.Body)
	return response.StatusCode, reply
}

// Call sends Neutron a request about one resource, such as a port, and returns the resource.
func (o *OpenStack) Call(method, kind, id, fields string, args ...any) map[string]any {
	o.t.Helper()
	path, body := collection(kind), ""
	if id != "" {
		path += "/" + id
	}
	if fields != "" {
		body = fmt.Sprintf(`{%q: {%s}}`, kind, fmt.Sprintf(fields, args...))
	}
	var resource map[string]map[string]any
	if reply := o.Request(method, path, "%s", body); len(reply) > 0 {
		Must(o.t, json.Unmarshal(reply, &resource))
	}
	return resource[kind]
}

// collection returns the path of a kind of resource.
func collection(kind string) string {
	if kind == "rbac_policy" {
		return "rbac-policies"
	}
	return strings.ReplaceAll(kind, "_", "-") + "s"
}

// Request sends Neutron JSON at any path, which must succeed, and returns the reply.
func (o *OpenStack) Request(method, path, body string, args ...any) []byte {
	o.t.Helper()
	body = fmt.Sprintf(body, args...)
	status, reply := o.Ask(method, neutronURL+path, body)
	if status/100 != 2 {
		o.t.Fatalf("%s %s %s: %d %s", method, path, body, status, reply)
	}
	return reply
}

// Create returns the ID of a new resource.
func (o *OpenStack) Create(kind, fields string, args ...any) string {
	o.t.Helper()
	return fmt.Sprint(o.Call("POST", kind, "", fields, args...)["id"])
}

// CreatePort makes the port of [Numbered] n in a group, bound to the lab's host.
func (o *OpenStack) CreatePort(name string, n byte, group string) string {
	o.t.Helper()
	return o.Create("port", `"name": %q, "network_id": %q, "mac_address": %q, "fixed_ips": [{"ip_address": %q}], "security_groups": [%q],
		"binding:host_id": %q, "device_owner": "compute:lab"`, name, o.Network, Numbered(n).MAC, Numbered(n).IP, group, o.Hostname)
}

// AsPort is the settings that plug an interface in as a port of Neutron's, as Nova does.
func AsPort(name, id string) string {
	return fmt.Sprintf("-- set Interface %s external_ids:iface-id=%s external_ids:iface-status=active", name, id)
}

// Active reports whether Neutron says that the port is.
func (o *OpenStack) Active(id string) bool {
	return o.Call("GET", "port", id, "")["status"] == "ACTIVE"
}

// Boot plugs in a VM on a new port, and waits until that is active.
func (o *OpenStack) Boot(name string, n byte, group string) (vm *VM, id string) {
	o.t.Helper()
	id = o.CreatePort(name, n, group)
	vm = o.Host.Plug(name, n, AsPort(name, id))
	UntilCloud(o.t, "port "+name+" is active", func() bool { return o.Active(id) })
	return vm, id
}
