package main

import (
	"encoding/json"
	"os"
	"strings"
	"testing"

	"github.com/ovsfw/ovsfw/cmd/fwctl/doctor"
	"github.com/ovsfw/ovsfw/firewall/report"
	"github.com/ovsfw/ovsfw/fixtures/want"
)

const (
	agentsFlows = `cookie=7,table=0,priority=0,actions=goto_table:60
cookie=7,table=23,priority=0,actions=drop
cookie=7,table=30,priority=0,actions=goto_table:60
cookie=7,table=31,priority=0,actions=goto_table:60
cookie=7,table=60,priority=1,actions=NORMAL
`
	stockFlows = `cookie=7,table=60,priority=100,in_port=1,actions=set_field:1->reg5,set_field:5->reg6,resubmit(,71)
cookie=7,table=60,priority=100,in_port=100,actions=set_field:100->reg5,set_field:5->reg6,resubmit(,73)
cookie=7,table=60,priority=2,actions=resubmit(,94)
cookie=7,table=71,priority=95,arp,reg5=1,actions=resubmit(,94)
cookie=7,table=73,priority=80,reg5=100,actions=resubmit(,94)
cookie=7,table=94,priority=1,actions=NORMAL
`
)

// underStock returns a host whose port a is filtered by Neutron's driver, and a policy for it.
func underStock(t *testing.T) (h *host, policy string) {
	h = newHost(t)
	h.AddFlows(agentsFlows + stockFlows)
	return h, h.write("p.yaml", whole)
}

func (h *host) agentConfig(text string) string {
	return " --agent-config " + h.write("agent.ini", text)
}

func TestEachExtensionThatDoesNotWorkIsRefusedByName(t *testing.T) {
	h, policy := underStock(t)
	blocks := strings.Split(readFixture(t, "../../fixtures/flows", "extensions.txt"), "\n[")[1:]
	want.Equal(t, "extensions", len(blocks), 7)
	for _, block := range blocks {
		name, flows, _ := strings.Cut(block, "]\n")
		h.AddFlows("delete\n" + agentsFlows + stockFlows + flows)
		before := h.flows()
		h.expect("doctor"+h.agentConfig(""), 1, "extension "+name+" has flows")
		h.expect("plan -f "+policy, 0, "would be refused", "extension "+name)
		h.expect("apply -f "+policy, 1, "the flows of Neutron's driver stay", "extension "+name)
		want.Equal(t, "flows after a refusal for "+name, h.flows(), before)

		// One that comes later is no silent bypass either.
		h.AddFlows("delete\n" + agentsFlows + stockFlows)
		h.expect("apply -f "+policy, 0)
		h.AddFlows(flows)
		h.expect("status", map[bool]int{true: 0, false: 1}[name == "log"], "extension "+name)

		h.AddFlows("delete\n" + agentsFlows)
		h.expect("doctor"+h.agentConfig("[AGENT]\nextensions = qos, "+name), 1, "extension qos works", "extension "+name+" does not work")
	}
}

func TestATakeoverRefusesAFlowThatItDoesNotUnderstand(t *testing.T) {
	h, policy := underStock(t)
	const foreign = "table=0,priority=9,cookie=0x9,udp,in_port=1,actions=output:NXM_NX_REG0[]"
	h.AddFlows(foreign)
	before := h.flows()
	h.start("daemon -f " + policy)
	h.awaitStatus(1, "the bridge was not taken over")
	h.expect("status", 1, foreign)
	want.Equal(t, "flows", h.flows(), before)
	h.AddFlows("delete cookie=9/-1")
	h.awaitStatus(0, "healthy")
}

// The flow is hidden under Neutron's driver, and takes only what an unfiltered port sends.
func TestATakeoverThatCutsAnUnfilteredPortOffIsUndone(t *testing.T) {
	h, policy := underStock(t)
	h.Plug("router", 101)
	h.AddFlows("cookie=9,table=60,priority=5,in_port=100,actions=drop")
	before := h.flows()
	h.expect("apply -f "+policy, 1, "packets from out no longer reached", "router")
	want.Equal(t, "flows", h.flows(), before)
	want.Equal(t, "a no-flood flag is left", strings.Contains(h.Run("ovs-ofctl show br-int"), "NO_FLOOD"), false)
	h.expect("export --last-good", 1, "no policy")
}

func TestAFlowThatLeadsToThePredecessorsLastTableGoesWhateverItsCookie(t *testing.T) {
	h, policy := underStock(t)
	h.AddFlows("cookie=9,table=60,priority=2,actions=resubmit(,94)")
	h.expect("apply -f "+policy, 0)
	h.expect("status", 0)
	want.Equal(t, "table 94 is in use", strings.Contains(h.flows(), "resubmit(,94)"), false)
}

func TestHybridPlugsAreNamedUntilNeutronHasCleanedThem(t *testing.T) {
	h, policy := underStock(t)
	h.Plug("qvo03cc0613-8d", 3)
	h.Run("ovs-vsctl set Interface qvo03cc0613-8d external_ids:iface-id=03cc0613-8d3a-4c6f-9f5e-000000000001")
	h.expect("doctor"+h.agentConfig(""), 1, "the hybrid way (1, such as qvo03cc0613-8d)", "firewall_driver = openvswitch")
	h.expect("apply -f "+policy, 0, "the hybrid way")
	h.expect("status", 0, "the hybrid way")
	h.Run("ovs-vsctl set Bridge br-int other_config:iptables_cleaned=true")
	h.expect("doctor"+h.agentConfig(""), 0, "no iptables rules left")
}

func TestDoctorWorksWithoutOpenStackAndChangesNothing(t *testing.T) {
	h := newHost(t)
	h.Run("ovs-vsctl del-fail-mode br-int")
	before := h.flows() + h.Run("ovs-vsctl list Bridge")
	h.expect("doctor", 0, "ok: switch: Open vSwitch", "warning: switch", "set-fail-mode br-int secure", "filter 3", "ovsfw can run here")
	h.expect("doctor -f "+h.write("p.yaml", whole), 0, "2 ports and 2 security groups", "filter 2")
	h.expect("doctor -f "+h.write("p.yaml", "version: 1\nprots: []"), 1, "failure: policy", "p.yaml:2")
	h.expect("doctor --bridge br-none", 1, "failure: switch", "br-none")
	want.Equal(t, "the bridge", h.flows()+h.Run("ovs-vsctl list Bridge"), before)
	want.Equal(t, "files in the state directory", len(want.Got(os.ReadDir(h.stateDir))(t)), 0)

	h.AddFlows("table=60,priority=200,actions=NORMAL")
	var found doctor.Report
	want.NoError(t, json.Unmarshal([]byte(h.expect("doctor --output json", 1, `"ready": false`, "priority=200")), &found))
	for _, finding := range found.Findings {
		want.Equal(t, "has a mend: "+finding.Message, finding.Mend != "", finding.Level != report.OK)
	}
}

func TestDoctorComparesVerdictsBeforeATakeover(t *testing.T) {
	h, policy := underStock(t)
	h.expect("doctor -f "+policy+h.agentConfig(""), 0, "warning: verdicts", "--shadow")
	h.expect("doctor -f "+h.write("p.yaml", groups+"ports:\n"+portB)+h.agentConfig(""), 1, `port "a" would lose its filter`)
}

func TestDoctorReadsTheAgentsSettings(t *testing.T) {
	h, _ := underStock(t)
	driver := " --driver-socket " + h.Dir + "/driver.sock"
	for _, c := range []struct {
		flags, settings string
		status          int
		words           string
	}{
		{"", "[securitygroup]\nfirewall_driver = openvswitch", 0, "can take over"},
		{"", "[SECURITYGROUP]\nfirewall_driver = neutron.agent.linux.iptables_firewall.OVSHybridIptablesFirewallDriver", 1, "filters with iptables"},
		{"", "[securitygroup]\nenable_security_group = False", 0, "security groups are off"},
		{"", "[agent]\ndrop_flows_on_start = yes", 0, "deletes all flows"},
		{"", "[agent]\nextensions = new_thing", 0, "not tested beside the extension new_thing"},
		{"", "[ovs]\nintegration_bridge = br-other", 1, "--bridge br-other"},
		{"", "firewall_driver", 1, "agent.ini"},
		{driver, "[securitygroup]\nfirewall_driver = noop", 0, "would send the daemon nothing"},
		{driver, "[securitygroup]\nfirewall_driver = ovsfw", 0, "looks for the socket at /run/ovsfw/driver.sock"},
		{" --os-cloud none", "[securitygroup]\nfirewall_driver = ovsfw", 1, "socket that nobody serves"},
		{" --os-cloud none", "[securitygroup]\npermitted_ethertypes = 0x88cc", 1, "--permitted-ethertypes 0x88cc"},
		{" --os-cloud none --transport-url rabbit://u:secret@" + freeAddress(t), "", 1, "the watcher would poll"},
	} {
		t.Setenv("OS_CLIENT_CONFIG_FILE", h.write("clouds.yaml", "clouds: {}"))
		said := h.expect("doctor"+c.flags+h.agentConfig(c.settings), c.status, c.words)
		want.Equal(t, "the password is shown", strings.Contains(said, "secret"), false)
	}
}

func TestDoctorTriesTheDriversSocket(t *testing.T) {
	h := newHost(t)
	socket := " --driver-socket " + h.Dir + "/driver.sock"
	h.expect("doctor"+socket, 0, "only root will be able", "no daemon serves")
	h.expect("doctor --driver-socket-owner no-such-user"+socket, 1, "no-such-user")
	h.expect("doctor --driver-socket-owner 42435"+socket, 1, "chmod 711")
	want.NoError(t, os.Chmod(h.Dir, 0o711))
	h.start("daemon" + socket)
	h.await("doctor"+socket, 0, "a daemon serves")
	h.expect("doctor --driver-socket-owner 42435"+socket, 1, "and not to 42435")
}

func TestDoctorSaysWhatItCouldNotCheckAndWhatWouldBeDeleted(t *testing.T) {
	h := newHost(t)
	h.Run("ovs-vsctl clear Interface a external_ids -- clear Interface b external_ids -- clear Interface out external_ids")
	h.AddFlows("priority=100,ip,actions=NORMAL\ntable=72,actions=drop")
	h.expect("doctor", 0, "flows were not checked", "would delete 1 flows from its tables 71-73, 81, 82 and 170-215")
}

func TestDoctorAppliesTheTemplate(t *testing.T) {
	h, _ := underStock(t)
	policy := h.write("p.yaml", groups+"unknown_ports: {security_groups: [dns], learn: [dhcp]}\nports: []\n")
	h.expect("doctor -f "+policy+h.agentConfig(""), 0, "filter 3, close 0")
}

func TestDoctorDoesNotAskToMoveWhatNeutronsDriverHasOnADrainedHost(t *testing.T) {
	h := newHost(t)
	h.AddFlows(agentsFlows + "cookie=7,table=71,priority=0,actions=drop")
	want.Equal(t, "it warns", strings.Contains(h.expect("doctor"+h.agentConfig(""), 0), "would delete"), false)
}
