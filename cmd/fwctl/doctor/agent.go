package doctor

import (
	"cmp"
	"os"
	"slices"
	"strings"

	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/firewall/report"
	"github.com/ovsfw/ovsfw/firewall/state"
	"github.com/ovsfw/ovsfw/openstack"
)

// usualAgentConfig has the agent's files under Kolla-Ansible, and under the distributions' packages.
var usualAgentConfig = [][]string{
	{"/etc/kolla/neutron-openvswitch-agent/neutron.conf", "/etc/kolla/neutron-openvswitch-agent/openvswitch_agent.ini"},
	{"/etc/neutron/neutron.conf", "/etc/neutron/plugins/ml2/openvswitch_agent.ini"},
}

const defaultDriverSocket = "/run/ovsfw/driver.sock"

// extensions has those that work beside ovsfw as "", and for the others, why not.
var extensions = map[string]string{
	"qos": "", "dhcp": "",
	"fdb":           "", // It writes no flow.
	"log":           "it hooks into the tables of Neutron's driver; ovsfw follows network logs by itself",
	"fwaas_v2":      "its flows take packets past the firewall",
	"local_ip":      "it translates addresses in the conntrack zones of Neutron's driver",
	"metadata_path": "its flows take packets past the firewall",
	"dns_forwarder": "its flows take packets past the firewall",
	"taas":          "its flows take packets past the firewall",
	"sfc":           "its flows take packets past the firewall",
}

// agentFiles returns nothing if they are neither named nor in a usual place.
func (d Doctor) agentFiles() []string {
	for _, usual := range usualAgentConfig {
		if _, err := os.Stat(usual[1]); err == nil && len(d.AgentConfig) == 0 {
			return usual
		}
	}
	return d.AgentConfig
}

func (d Doctor) examineAgent(r *Report) {
	paths := d.agentFiles()
	const mend = "name the agent's files with --agent-config"
	if len(paths) == 0 {
		r.add("agent", report.Warning, mend, "Neutron's agent manages the bridge, and its settings were not found")
		return
	}
	config, err := openstack.LoadOsloConfig(paths...)
	if err != nil {
		r.add("agent", report.Failure, mend, "%v", err)
		return
	}
	d.examineFirewallDriver(r, config)
	d.examineSettings(r, config)
	r.examineExtensions(config.List("agent", "extensions"))
}

func (d Doctor) examineFirewallDriver(r *Report, config *openstack.OsloConfig) {
	driver, _ := config.String("securitygroup", "firewall_driver")
	is := func(words ...string) bool {
		return slices.ContainsFunc(words, func(word string) bool { return strings.Contains(strings.ToLower(driver), word) })
	}
	switch {
	case is("iptables"):
		r.add("agent", report.OK, "", "the agent filters with iptables, from which ovsfw can take over")
	case is("ovsfw") && d.Source != nil && d.Source.Kind() != state.Driver:
		r.add("agent", report.Failure, "run the daemon with --driver-socket, or set firewall_driver = noop", "the agent would wait for a driver socket that nobody serves")
	case is("ovsfw"):
		r.add("agent", report.OK, "", "the agent has ovsfw's driver")
	case is("openvswitch"):
		r.add("agent", report.OK, "", "the agent has Neutron's own driver, from which ovsfw can take over")
	case (driver == "" || is("noop")) && d.Config.Source == state.Driver:
		r.add("agent", report.Warning, "set firewall_driver = ovsfw", "the agent has no firewall driver, and would send the daemon nothing")
	case driver == "" || is("noop"):
		r.add("agent", report.OK, "", "the agent has no firewall driver, as the watcher wants it")
	default:
		r.add("agent", report.Warning, "go back to firewall_driver = openvswitch first", "ovsfw does not know the firewall driver %s", driver)
	}
}

func (d Doctor) examineSettings(r *Report, config *openstack.OsloConfig) {
	if bridge, _ := config.String("ovs", "integration_bridge"); cmp.Or(bridge, "br-int") != d.Config.Bridge {
		r.add("agent", report.Failure, "give --bridge "+cmp.Or(bridge, "br-int"), "the agent's VMs are not on %s", d.Config.Bridge)
	}
	isSetTo := func(section, key string, value bool) bool {
		_, set := config.String(section, key)
		got, err := config.Bool(section, key)
		return set && err == nil && got == value
	}
	if isSetTo("agent", "drop_flows_on_start", true) {
		r.add("agent", report.Warning, "set drop_flows_on_start = false", "the agent deletes all flows whenever it starts, which interrupts traffic")
	}
	if isSetTo("securitygroup", "enable_security_group", false) {
		r.add("agent", report.Warning, "set enable_security_group = true",
			"security groups are off for the agent: it would tell ovsfw's driver nothing, and the watcher would begin to enforce them")
	}
	switch from := d.Source.(type) {
	case *openstack.CloudSource:
		if timeout, _ := config.String("ovs", "of_connect_timeout"); timeout == "" {
			r.add("agent", report.Warning, "set of_connect_timeout = 30 under [ovs]",
				"if the daemon dies, the agent goes on reporting to Neutron for another 5 minutes")
		}
		// The driver passes these on itself.
		for _, text := range config.List("securitygroup", "permitted_ethertypes") {
			if ethertype, err := policy.ParseEthertype(text); err == nil && !slices.Contains(from.Settings.PermittedEthertypes, ethertype) {
				r.add("agent", report.Warning, "give --permitted-ethertypes "+text, "the agent permits the ethertype %s, and the watcher would drop it", text)
			}
		}
	case *openstack.DriverSource:
		if socket, _ := config.String("ovsfw", "socket"); cmp.Or(socket, defaultDriverSocket) != from.Socket {
			r.add("socket", report.Warning, "set socket under [ovsfw], unless the agent's container has it there",
				"the agent looks for the socket at %s, and not at %s", cmp.Or(socket, defaultDriverSocket), from.Socket)
		}
	}
}

func (r *Report) examineExtensions(names []string) {
	for _, name := range names {
		switch why, known := extensions[name]; {
		case !known:
			r.add("extensions", report.Warning, `watch "fwctl status", which names any flow that does harm`, "ovsfw is not tested beside the extension %s", name)
		case why != "":
			r.add("extensions", report.Failure, `take it out of the agent's "extensions", or leave this host to Neutron's driver`,
				"the extension %s does not work beside ovsfw: %s", name, why)
		default:
			r.add("extensions", report.OK, "", "the extension %s works beside ovsfw", name)
		}
	}
}
