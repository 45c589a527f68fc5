package main

import (
	"encoding/json"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/ovsfw/ovsfw/cmd/fwctl/doctor"
	"github.com/ovsfw/ovsfw/firewall/report"
	"github.com/ovsfw/ovsfw/fixtures/ovstest"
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

// withIptables gives the host a hybrid plug, and stand-ins for iptables that have these rules and take no edit.
func withIptables(t *testing.T, save string) (h *host, policy string) {
	h = newHost(t)
	h.AddFlows(agentsFlows)
	h.Plug("qvoaaa11111-11", 3)
	h.Run("ovs-vsctl set Interface qvoaaa11111-11 external_ids:iface-id=aaa11111-1111-4000-8000-000000000001")
	bin := t.TempDir()
	for _, program := range []string{"iptables-nft", "ip6tables-nft", "iptables-legacy", "ip6tables-legacy"} {
		want.NoError(t, os.WriteFile(bin+"/"+program+"-save", []byte("#!/bin/sh\n"+save), 0o700))
		want.NoError(t, os.WriteFile(bin+"/"+program+"-restore", []byte("#!/bin/sh\necho no such table >&2; exit 1"), 0o700))
	}
	t.Setenv("PATH", bin+":"+os.Getenv("PATH"))
	return h, whole + `  - {name: hybrid, mac_address: "fa:16:3e:00:00:03", fixed_ips: [10.0.0.3], security_groups: [dns]}` + "\n"
}

const filtersThePlug = "grep -v -e --zone ../../fixtures/neutron/iptables-save.txt"

func TestDoctorSaysWhatWillDifferFromIptables(t *testing.T) {
	h, policy := withIptables(t, filtersThePlug)
	agent := h.agentConfig("[securitygroup]\nfirewall_driver = iptables_hybrid")
	doctor := func(policy string) string { return "doctor -f " + h.write("p.yaml", policy) + agent }
	h.expect(doctor(policy), 0, "the hybrid way (1, such as qvoaaa11111-11)", "new VMs will be plugged directly", "no rule here means anything else")
	h.expect(doctor(policy+"flood: pass"), 0, "give --flood filter")
	h.expect(doctor(strings.Replace(policy, "[10.0.0.3]", `["fd00::3"]`, 1)), 0, "no rule for the rest: hybrid")
	h.expect(doctor(strings.Replace(policy, "rules: [", "rules: [{direction: ingress, protocol: hopopt}, ", 1)), 1, "protocol 0 as any protocol")
	h.expect(doctor(whole), 1, `port "qvoaaa11111-11" would lose its filter`)
}

func TestOldIptablesRulesThatStayAreUnhealthy(t *testing.T) {
	h, policy := withIptables(t, filtersThePlug)
	h.expect("apply -f "+h.write("p.yaml", policy), 1, "the new flows are in, but: the old iptables rules go on filtering too", "no such table")
	h.expect("status", 1, "iptables can drop what the policy allows")
	h.expect("step-aside --for-iptables --dry-run", 1, "plugged directly: a, b")
	h.expect("step-aside --dry-run", 0, "can step aside")
}

func TestIptablesThatCannotBeReadIsUnhealthyUnlessNeutronHasCleanedIt(t *testing.T) {
	h, policy := withIptables(t, "echo Permission denied >&2; exit 1")
	h.expect("doctor"+h.agentConfig(""), 1, "iptables cannot be read", "Permission denied")
	h.expect("apply -f "+h.write("p.yaml", policy), 0, "iptables cannot be read")
	h.expect("status", 1, "iptables cannot be read")
	h.Run("ovs-vsctl set Bridge br-int other_config:iptables_cleaned=true")
	h.expect("status", 0)
}

func TestFloodsAreFilteredForAsLongAsThereAreHybridPlugs(t *testing.T) {
	h, _ := withIptables(t, "true")
	h.Run("ovs-vsctl set Port qvoaaa11111-11 tag=5")
	socket := h.Dir + "/driver.sock"
	h.start("daemon --driver-socket " + socket)
	ovstest.Until(t, "the driver is served", func() bool {
		status, _ := ask(socket, "POST", "/v1/sync", `{"ports": [{"id": "aaa11111-1111-4000-8000-000000000001", "mac_address": "fa:16:3e:00:00:03"}]}`)
		return status == http.StatusNoContent
	})
	passes := func() bool { return strings.Contains(h.expect("export --last-good", 0), "flood: pass") }
	want.Equal(t, "floods pass", passes(), false)
	h.Run("ovs-vsctl del-port qvoaaa11111-11")
	ovstest.Until(t, "floods pass", passes)
}

func TestRemoveWaitsForTheAgentsCleanUp(t *testing.T) {
	h := newHost(t)
	h.AddFlows(agentsFlows)
	h.expect("apply -f "+h.write("p.yaml", whole), 0)
	h.expect("step-aside", 0)
	h.expect("remove --wait 1ms", 1, "the agent has not cleaned br-int")
	h.AddFlows("delete cookie=0x6f76736677/-1") // As an older agent does, from every table.
	want.Contains(t, h.flows(), "table=192")
	h.expect("remove --wait 1m", 0, "filters nothing here")
	want.Equal(t, "our tables remain", strings.Contains(h.flows(), "table=19"), false)
}

func TestABlockCanBeLimitedToAVLAN(t *testing.T) {
	h := newHost(t)
	h.Run("ovs-vsctl set Port a tag=5 -- set Port b tag=6")
	h.expect("apply -f "+h.write("p.yaml", whole), 0)
	h.expect("block 192.0.2.7 --network 5", 0, "192.0.2.7 is blocked on VLAN 5 with no end")
	h.expect("block", 0, "this host, VLAN 5")
	h.expect("block -o json", 0, `"network": "5"`)
	h.expect("explain --from 192.0.2.7 --to a --protocol udp --port 53", 0, "blocked: 192.0.2.7 on VLAN 5", "switch: agrees")
	want.Equal(t, "b is blocked", strings.Contains(h.expect("explain --from b --to 192.0.2.7 --protocol udp --port 53", 0, "switch: agrees"), "blocked"), false)
	h.expect("explain --from b --to a --protocol udp --port 53", 0, "different networks")
	h.Run("ovs-vsctl set Port b tag=5")
	h.expect("restore", 0)
	h.expect("explain --from b --to 192.0.2.7 --protocol udp --port 53", 0, "blocked", "switch: agrees")

	h.expect("block 192.0.2.8 --network 7", 0, "no port of this host is on VLAN 7")
	h.expect("block 192.0.2.8 --network=", 2, "neither the ID of a Neutron network nor a VLAN")
	h.expect("remove --wait -1s", 2, "a time cannot be below 0")
	h.expect("remove --wait 0", 1, "goes on filtering")
	h.expect("block 192.0.2.8 --network public", 2, "neither the ID of a Neutron network nor a VLAN")
	h.expect("block 192.0.2.8 --network aaa11111-1111-4000-8000-000000000001", 1, "name the network by its VLAN")
	h.expect("unblock 192.0.2.7", 1, "unblock it with --network 5")
	h.expect("unblock 192.0.2.7 --network 5", 0, "is unblocked")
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
		{"", "[SECURITYGROUP]\nfirewall_driver = neutron.agent.linux.iptables_firewall.OVSHybridIptablesFirewallDriver", 0, "filters with iptables"},
		{"", "[securitygroup]\nenable_security_group = False", 0, "security groups are off"},
		{"", "[agent]\ndrop_flows_on_start = yes", 0, "deletes all flows"},
		{"", "[agent]\nextensions = new_thing", 0, "not tested beside the extension new_thing"},
		{"", "[ovs]\nintegration_bridge = br-other", 1, "--bridge br-other"},
		{"", "firewall_driver", 1, "agent.ini"},
		{driver, "[securitygroup]\nfirewall_driver = noop", 0, "would send the daemon nothing"},
		{driver, "[securitygroup]\nfirewall_driver = ovsfw", 0, "looks for the socket at /run/ovsfw/driver.sock"},
		{" --os-cloud none", "[securitygroup]\nfirewall_driver = ovsfw", 1, "socket that nobody serves"},
		{" --os-cloud none", "[securitygroup]\npermitted_ethertypes = 0x88cc", 1, "--permitted-ethertypes 0x88cc"},
		{" --os-cloud none --transport-url rabbit://u:secret@" + ovstest.FreeAddress(), "", 1, "the watcher would poll"},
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
