package e2e

import (
	"encoding/json"
	"net/netip"
	"testing"

	"github.com/ovsfw/ovsfw/e2e/internal/lab"
)

// There is no DHCP agent, so only the extension can give a lease.
const extensionSettings = `[DEFAULT]
service_plugins = qos
enable_traditional_dhcp = false
[ml2]
extension_drivers = port_security,qos
[agent]
extensions = qos,dhcp
explicitly_egress_direct = false`

func TestOpenStackWithQoSAndDistributedDHCP(t *testing.T) {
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
	}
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
