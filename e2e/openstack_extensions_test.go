package e2e

import (
	"encoding/json"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/ovsfw/ovsfw/e2e/lab"
)

// There is no DHCP agent, so only the extension can give a lease.
const extensionSettings = `[DEFAULT]
service_plugins = qos,log
enable_traditional_dhcp = false
[ml2]
extension_drivers = port_security,qos
[agent]
extensions = qos,dhcp
explicitly_egress_direct = false`

func TestOpenStackWithQoSLogsAndDistributedDHCP(t *testing.T) {
	t.Parallel()
	const dscp = 26
	o := lab.NewOpenStack(t, string(stockMode), extensionSettings)
	n := &node{host: &host{o.Host, t}, OpenStack: o}
	network, group := o.Create("network", `"name": "leased"`), o.Create("security_group", `"name": "streams"`)
	o.Create("subnet", `"network_id": %q, "ip_version": 4, "cidr": "10.1.0.0/24"`, network)
	o.Create("security_group_rule", `"direction": "ingress", "security_group_id": %q, "protocol": "udp",
		"port_range_min": 5000, "port_range_max": 5999`, group)
	client, server := o.Launch("client", network, group), o.Launch("server", network, group)
	o.Call("PUT", "port", client.Port, `"qos_policy_id": %q`, n.createQoSPolicy(dscp))
	client.AwaitActive()
	server.AwaitActive()
	contains(t, n.doctor(), "the extension qos works", "the extension dhcp works")

	n.Run("openstack network log create --resource-type security_group --event ALL --resource %s --target %s all", group, server.Port)

	for i, mode := range []firewallMode{watcherMode, driverMode} {
		n.changeMode(mode)
		client.Configure()
		server.Configure()
		denied := client.SendDatagrams(server.Namespace, netip.AddrPortFrom(server.IP, uint16(6000+i)))
		allowed := client.SendDatagrams(server.Namespace, netip.AddrPortFrom(server.IP, uint16(5000+i)))
		lab.UntilCloud(t, "packets arrive with their mark", func() bool { return allowed.Arrived() > 10 && allowed.DSCP() == dscp })
		allowed.Halt()
		denied.Halt()
		equal(t, "leaked packets", denied.Arrived(), 0)
		contains(t, n.Run("ovs-ofctl -OOpenFlow14 dump-flows br-int"), "actions=meter:")
		n.awaitHealth(true, "")
		if mode == watcherMode {
			n.followsNetworkLogs()
		}
	}
}

// followsNetworkLogs wants the lines of the log "all", which is for the port server, and then changes the logs.
func (n *node) followsNetworkLogs() {
	logged := func(words ...string) bool {
		log := strings.NewReplacer(`\`, "", `"`, "").Replace(n.process.Stderr.String())
		return slices.ContainsFunc(strings.Split(log, "\n"), func(line string) bool {
			return !slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(line, word) })
		})
	}
	lab.Until(n.t, "the allowed and the dropped stream are logged", func() bool {
		return logged("port:server", "verdict:allow", "group:streams", "destination_port:5000") &&
			logged("port:server", "verdict:drop", "destination_port:6000")
	})
	equal(n.t, "the other port logs", logged("port:client", "verdict:"), false)

	loggingPorts := func() int { return strings.Count(n.fwctl("export --os-cloud lab"), "log_drops: true") }
	n.Run("openstack network log set --disable all")
	equal(n.t, "the ports of a disabled log", loggingPorts(), 0)
	n.Run("openstack network log create --resource-type security_group --event DROP project")
	equal(n.t, "the ports of the project's log", loggingPorts(), 2)
}

// createQoSPolicy makes a policy with a mark, and with limits that the test's traffic stays under.
func (n *node) createQoSPolicy(dscp int) (id string) {
	var reply struct{ Policy struct{ ID string } }
	lab.Must(n.t, json.Unmarshal(n.Request("POST", "qos/policies", `{"policy": {"name": "marked"}}`), &reply))
	rules := "qos/policies/" + reply.Policy.ID
	n.Request("POST", rules+"/dscp_marking_rules", `{"dscp_marking_rule": {"dscp_mark": %d}}`, dscp)
	for _, direction := range []string{"egress", "ingress"} {
		n.Request("POST", rules+"/bandwidth_limit_rules", `{"bandwidth_limit_rule": {"max_kbps": 10000, "direction": %q}}`, direction)
		n.Request("POST", rules+"/packet_rate_limit_rules", `{"packet_rate_limit_rule": {"max_kpps": 10, "direction": %q}}`, direction)
	}
	return reply.Policy.ID
}
