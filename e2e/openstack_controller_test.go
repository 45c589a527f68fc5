package e2e

// Steps of TestOpenStack, about what an operator sees and does from the controller.

import (
	"net"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ovsfw/ovsfw/e2e/lab"
	"github.com/ovsfw/ovsfw/firewall/policy"
)

const ruleVersion = "from neutron.objects import securitygroup; print(securitygroup.SecurityGroupRule.VERSION)"

func (c *cloud) doctorWithoutCredentials() {
	rule := c.allow(`"protocol": "dccp", "port_range_min": 7, "port_range_max": 7`)
	defer c.Call("DELETE", "security_group_rule", rule, "")
	said := c.Feed("", append([]string{"env", "OS_PASSWORD=", "OS_CLIENT_CONFIG_FILE="}, c.command("doctor --driver-socket %s --agent-config %s", c.DriverSocket, c.Config)...)...)
	contains(c.t, said, "the driver would send 3 ports and 2 security groups", "ovsfw would filter 2", "verdicts: ", "skipped rule "+rule+`: group "servers"`)
	equal(c.t, "the bus's password is shown", strings.Contains(said, "guest"), false)
}

func (c *cloud) awaitAgentShows(words string) {
	c.t.Helper()
	lab.UntilCloud(c.t, "the agent shows "+words, func() bool { return strings.Contains(c.Agent(), words) })
}

// watcherMindsItsAgent declares an exchange as an agent would after the operator has turned quorum queues on.
func (c *cloud) watcherMindsItsAgent() {
	c.awaitAgentShows(": healthy]")
	onTheBus := func() bool {
		log := c.process.Stderr.String()
		return strings.LastIndex(log, "bus is up") > max(strings.LastIndex(log, "leaves the message bus"), strings.LastIndex(log, "bus is down"))
	}
	lab.UntilCloud(c.t, "the watcher is on the bus", onTheBus)
	c.StopService("agent")
	bus, err := amqp.DialConfig("amqp://guest:guest@192.0.2.1", amqp.Config{Dial: func(_, address string) (net.Conn, error) { return c.Dial(address, time.Minute) }})
	lab.Must(c.t, err)
	defer bus.Close()
	exchange := "neutron-vo-SecurityGroupRule-" + strings.TrimSpace(c.Feed(ruleVersion, lab.Python, "-")) + "_fanout"
	for _, queue := range c.Queues() { // The agent's own outlast it by half an hour, so the operator deletes them.
		if strings.HasPrefix(queue, exchange) {
			channel, err := bus.Channel()
			lab.Must(c.t, err)
			_, err = channel.QueueDelete(queue, false, false, false)
			lab.Must(c.t, err)
		}
	}
	lab.AwaitCloud(c.t, "an agent could declare the exchange anew", func() error {
		channel, err := bus.Channel()
		lab.Must(c.t, err)
		if err := channel.ExchangeDeclare(exchange, "fanout", true, true, false, false, nil); err != nil {
			return err
		}
		return channel.ExchangeDelete(exchange, false, false)
	})
	c.StartService("agent")
	lab.UntilCloud(c.t, "the watcher is back on the bus", onTheBus)
	c.followsARule()
}

// blockSparesAnotherTenant has two VMs with the addresses of a and b on a network of their own.
func (c *cloud) blockSparesAnotherTenant() {
	theirs := *c.OpenStack
	theirs.Network = c.Create("network", `"name": "theirs"`)
	c.Create("subnet", `"network_id": %q, "ip_version": 4, "cidr": "10.0.0.0/24", "enable_dhcp": false, "gateway_ip": null`, theirs.Network)
	name := "-" + theirs.Network[:6]
	server, serverID := theirs.Boot("a"+name, 1, c.servers)
	client, clientID := theirs.Boot("b"+name, 2, c.clients)
	c.await("their tunnel works", client, server, ipip(client, server))

	c.fails(1, "openstack network list", c.command("block %s --network 5", c.b.IP))
	c.fwctl("block %s --network %s", c.b.IP, theirs.Network)
	c.drops(client, server, ipip(client, server))
	c.passes(c.b, c.a, ipip(c.b, c.a))
	contains(c.t, c.fwctl("explain --from b%s --to %s --protocol ipip", name, server.IP), "drop: ipip", "receiver a"+name, "on network "+theirs.Network, "switch: agrees")
	contains(c.t, c.fwctl("explain --from b --to %s --protocol ipip", server.IP), "allow: ipip", "receiver a:", "switch: agrees")
	c.fwctl("unblock %s --network %s", c.b.IP, theirs.Network)
	c.passes(client, server, ipip(client, server))
	for id, vm := range map[string]*lab.VM{serverID: server, clientID: client} {
		vm.Unplug()
		c.Call("DELETE", "port", id, "")
	}
}

func (c *cloud) quarantineOutlivesAChange() {
	c.fwctl("quarantine a")
	rule := c.allow(`"protocol": "udp", "port_range_min": 4711, "port_range_max": 4711`)
	lab.UntilCloud(c.t, "the rule is in force", func() bool { return strings.Contains(c.fwctl("export --last-good"), "4711") })
	c.drops(c.b, c.a, ipip(c.b, c.a))
	contains(c.t, c.fwctl("quarantine"), "a     nobody")
	c.fwctl("release a")
	c.await("the tunnel works again", c.b, c.a, ipip(c.b, c.a))
	c.Call("DELETE", "security_group_rule", rule, "")
}

func (c *cloud) driverTellsAll() {
	c.awaitAgentShows(`"healthy": true`)
	contains(c.t, c.fwctl("explain --from b --to a --port 22"), "group servers allows ingress IPv4 tcp 22 from group clients")
	rule := c.allow(`"protocol": "dccp", "port_range_min": 7, "port_range_max": 7`)
	c.awaitHealth(true, "skipped rule "+rule+`: group "servers"`)
	c.Call("DELETE", "security_group_rule", rule, "")

	c.AddFlows("cookie=0x9,table=0,priority=900,udp,tp_dst=7,actions=drop")
	c.awaitAgentShows(`"healthy": false, "problem": "another owner's flow`)
	c.Run("ovs-ofctl del-flows br-int cookie=0x9/-1")

	port := c.Call("GET", "port", strings.Trim(c.Run("ovs-vsctl get Interface a external_ids:iface-id"), "\"\n"), "")
	log := strings.TrimSpace(c.Run("openstack network log create drops --resource-type security_group --event DROP --target %s -f value -c ID", port["id"]))
	logged := func() int {
		return c.process.Stderr.Count(`\"port\":\"a\",\"port_id\":\"` + port["id"].(string) + `\",\"project_id\":\"` + port["project_id"].(string))
	}
	isLogged := func() bool {
		before := logged()
		c.drops(c.b, c.a, packet(c.b, c.a, policy.UDP, 40000, 23))
		time.Sleep(time.Second)
		return logged() > before
	}
	lab.Until(c.t, "a drop is logged", isLogged)
	c.Request("DELETE", "log/logs/"+log, "")
	lab.Until(c.t, "it is no longer logged", func() bool { return !isLogged() })
}
