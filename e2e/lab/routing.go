package lab

import (
	"encoding/json"
	"fmt"
	"maps"
	"net"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"
)

// RoutingSettings are what [NewOpenStack] needs for DHCP, metadata, and routers of both kinds.
const RoutingSettings = `[DEFAULT]
service_plugins = trunk,router
dhcp_agent_notification = true
interface_driver = openvswitch
nova_metadata_host = 127.0.0.1
metadata_workers = 0
[ml2]
mechanism_drivers = openvswitch,l2population
[agent]
l2_population = true
arp_responder = true
enable_distributed_routing = true
explicitly_egress_direct = false`

// HASettings add to those what an HA router needs. Both hosts are then network nodes.
const HASettings = `[DEFAULT]
max_l3_agents_per_router = 2`

// StartRouting starts the host's L3 and metadata agents, and a mock of Nova's metadata service that
// answers with the asker's instance ID. The first host is also the network node: it has the DHCP
// agent, the legacy routers, and the SNAT of distributed ones.
func (o *OpenStack) StartRouting() {
	o.t.Helper()
	o.mockNova()
	// The L3 agent routes IPv6 only if its host has it. The host's own devices stay silent.
	o.Host.Sysctl("ipv6/conf/default/addr_gen_mode", "1")
	o.Host.Sysctl("ipv6/conf/default/accept_ra", "0")
	o.Host.Sysctl("ipv6/conf/default/disable_ipv6", "0")
	mode, agents := "dvr", []string{"l3", "metadata"}
	if o.Hostname == firstHost {
		agents = append(agents, "dhcp")
	}
	if o.Hostname == firstHost || strings.Contains(o.settings, HASettings) {
		mode = "dvr_snat"
	}
	settings := "[DEFAULT]\nagent_mode = " + mode
	// Two threads of a privsep daemon can meet at one of eventlet's locks, and then hang for good.
	for _, daemon := range []string{"privsep", "privsep_namespace", "privsep_link", "privsep_conntrack", "privsep_dhcp_release"} {
		settings += "\n[" + daemon + "]\nthread_pool_size = 1"
	}
	Must(o.t, os.WriteFile(o.root+"/etc/routing.conf", []byte(settings), 0o600))
	Must(o.t, os.Chmod(o.root, 0o755)) // dnsmasq reads its leases as nobody.
	o.Host.Start(append([]string{Source(o.t, "e2e/scripts/neutron-agents.sh"), o.root}, agents...)...)
}

// AwaitRouting waits until Neutron can schedule routers and networks to the host.
func (o *OpenStack) AwaitRouting() {
	o.t.Helper()
	wanted := []string{"neutron-l3-agent", "neutron-metadata-agent"}
	if o.Hostname == firstHost {
		wanted = append(wanted, "neutron-dhcp-agent")
	}
	for _, binary := range wanted {
		UntilCloud(o.t, binary+" has reported from "+o.Hostname, func() bool {
			var reply struct{ Agents []struct{ Alive bool } }
			Must(o.t, json.Unmarshal(o.Request("GET", "agents?host="+o.Hostname+"&binary="+binary, ""), &reply))
			return len(reply.Agents) == 1 && reply.Agents[0].Alive
		})
	}
}

var routerUpdate = regexp.MustCompile(`(Starting|Finished a) router (?:update|delete) for ([-\w]+)`)

// AwaitIdleRouters waits until the host's L3 agent has had nothing to do for two seconds.
func (o *OpenStack) AwaitIdleRouters() {
	o.t.Helper()
	lastWork, seen := time.Now(), 0
	UntilCloud(o.t, "the L3 agent on "+o.Hostname+" is idle", func() bool {
		updates, busy := routerUpdate.FindAllStringSubmatch(o.Log("l3"), -1), map[string]bool{}
		for _, update := range updates {
			busy[update[2]] = update[1] == "Starting"
		}
		if len(updates) > seen || slices.Contains(slices.Collect(maps.Values(busy)), true) {
			lastWork, seen = time.Now(), len(updates)
		}
		return time.Since(lastWork) > 2*time.Second
	})
}

// ActiveHost returns the host on which an HA router is active, once it stands by on the other. Until then it returns "".
func (o *OpenStack) ActiveHost(router string) string {
	var reply struct {
		Agents []struct {
			Host  string
			State string `json:"ha_state"`
		}
	}
	Must(o.t, json.Unmarshal(o.Request("GET", "routers/"+router+"/l3-agents", ""), &reply))
	byState := map[string]string{}
	for _, agent := range reply.Agents {
		byState[agent.State] = agent.Host
	}
	if byState["standby"] == "" {
		return ""
	}
	return byState["active"]
}

// CutHALink takes down the link on which this host's half of an HA router hears the other.
func (o *OpenStack) CutHALink(router string) {
	o.t.Helper()
	keepalived := strings.Fields(o.Host.Run("pgrep -f keepalived.*-f.%s/tmp/ha_confs/%s/", o.root, router))[0]
	link := regexp.MustCompile(`ha-[-\w]+`).FindString(o.Host.Run("nsenter --target %s --net ip -brief link", keepalived))
	o.Host.Run("nsenter --target %s --net ip link set %s down", keepalived, link)
}

func (o *OpenStack) mockNova() {
	var listener net.Listener
	Must(o.t, o.Host.Do(func() (err error) {
		listener, err = net.Listen("tcp", "127.0.0.1:8775")
		return err
	}))
	nova := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, r.Header.Get("X-Instance-ID"))
	})}
	o.t.Cleanup(func() { _ = nova.Close() })
	go func() { _ = nova.Serve(listener) }()
}

// OutsideAddress is the gateway of the external network, and all that there is of the outside.
const OutsideAddress = "203.0.113.1"

// Outside is the world beyond the cloud: a namespace that is wired to each host's br-phys.
type Outside struct {
	*Namespace
	// Network is the ID of Neutron's external network.
	Network string
}

// NewOutside makes the outside, and the external network that leads to it.
func NewOutside(hosts ...*OpenStack) *Outside {
	first := hosts[0]
	first.t.Helper()
	outside := &Outside{Namespace: NewNamespace(first.t)}
	outside.Run("ip link add name lan up type bridge")
	outside.Run("ip address add %s/24 dev lan", OutsideAddress)
	for _, host := range hosts {
		cable := "to-" + strings.TrimSuffix(host.Hostname, "-host")
		outside.Link(cable, host.Host.Namespace)
		outside.Run("ip link set %s master lan", cable)
		outside.Run("ethtool -K %s tx off", cable) // The userspace datapath does not finish offloaded checksums.
		host.Host.Run("ovs-vsctl --timeout=60 add-port br-phys %s", cable)
	}
	outside.Network = first.Create("network", `"name": "external", "router:external": true,
		"provider:network_type": "flat", "provider:physical_network": "physnet1"`)
	first.Create("subnet", `"network_id": %q, "ip_version": 4, "cidr": "203.0.113.0/24", "gateway_ip": %q, "enable_dhcp": false`,
		outside.Network, OutsideAddress)
	return outside
}
