package main

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/ovsfw/ovsfw/firewall/report"
	"github.com/ovsfw/ovsfw/fixtures/ovstest"
	"github.com/ovsfw/ovsfw/fixtures/want"
)

func (h *host) states() (states string) {
	var status report.Status
	_, stdout, _ := h.try("status -o json")
	want.NoError(h.t, json.Unmarshal([]byte(stdout), &status))
	for _, port := range status.Ports {
		states += fmt.Sprintf("%s %s; ", port.Name, port.State)
	}
	return strings.TrimSuffix(states, "out unfiltered; ")
}

func TestARunningVMIsOpenedOnlyInSoManyWords(t *testing.T) {
	h, short := newHost(t), groups+"ports:\n"+portA
	for _, mend := range []string{short + "unknown_ports: open", short + strings.Replace(portB, "security_groups: [clients]", "port_security_enabled: false", 1)} {
		h.expect("apply -f "+h.write("p.yaml", whole), 0)
		before := h.flows()
		h.expect("plan -f "+h.write("p.yaml", short), 0, "it would be refused")
		h.expect("apply -f "+h.write("p.yaml", short), 2, `port "b"`, "port_security_enabled: false", "unknown_ports: open")
		want.Equal(t, "flows", h.flows(), before)
		h.expect("apply -f "+h.write("p.yaml", mend), 0, "b is no longer filtered")
	}
}

func TestAVMThatAnOlderPolicyLacksKeepsItsFilter(t *testing.T) {
	h := newHost(t)
	h.expect("apply -f "+h.write("p.yaml", "version: 1\nsecurity_groups: [{name: dns}]\nports:\n"+portA), 0)
	h.expect("apply -f "+h.write("p.yaml", whole), 0)
	h.expect("rollback", 0)
	h.Restart()
	h.expect("restore", 0)
	want.Equal(t, "states", h.states(), "a filtered; b filtered; ")
	h.expect("status", 0, `does not name port "b", which keeps its filter`)
	h.expect("explain --from b --to 192.0.2.1 --protocol udp --port 9", 0, "group clients allows")
	h.expect("explain --from 192.0.2.1 --to a --protocol udp --port 53", 0, "no ingress rule allows it")
}

func TestAPortInAuditIsNotCalledFiltered(t *testing.T) {
	h, address := newHost(t), ovstest.FreeAddress()
	h.start("daemon --metrics-address " + address + " -f " + h.write("p.yaml", strings.Replace(whole, "name: b,", "name: b, mode: audit,", 1)))
	h.awaitStatus(0, "what its rules deny passes")
	want.Equal(t, "states", h.states(), "a filtered; b audit; ")
	_, metrics := ask(address, "GET", "/metrics", "")
	want.Contains(t, metrics, `ovsfw_ports{state="audit"} 1`, `ovsfw_ports{state="filtered"} 1`)
}

func TestStatusSaysWhoIsOpenOrCutOff(t *testing.T) {
	h := newHost(t)
	h.expect("apply -f "+h.write("p.yaml", whole), 0)
	h.Restart()
	h.expect("status", 1, "CUT OFF: the switch lacks the firewall's flows for a, b")
	want.Equal(t, "states", h.states(), "a closed; b closed; ")
	h.Run("ovs-vsctl del-fail-mode br-int")
	h.expect("status", 1, "UNFILTERED: the switch lacks the firewall's flows for a, b")
	want.Equal(t, "states", h.states(), "a unfiltered; b unfiltered; ")
}

func TestStatusWaitsForTheDaemonThatAPolicyNeeds(t *testing.T) {
	h := newHost(t)
	path := h.write("p.yaml", strings.Replace(whole, "name: b,", "name: b, learn: [dhcp],", 1))
	h.expect("apply -f "+path, 0)
	h.expect("status --wait 100ms", 1, "no daemon runs, so no port learns an address")
	waiting := h.start("status --wait 10m")
	h.start("daemon -f " + path)
	ovstest.Until(t, "the wait ends", func() bool { return strings.Contains(waiting.stdout.String(), "daemon:  pid") })
	want.Equal(t, "its exit status", waiting.stop(), 0)
}

func TestAnAddressStaysBlockedWhileAnyOwnerBlocksIt(t *testing.T) {
	h := newHost(t)
	h.expect("apply -f "+h.write("p.yaml", whole), 0)
	blocked := func(address string, is bool) {
		t.Helper()
		want.Equal(t, address+" is in the flows", strings.Contains(h.flows(), address), is)
	}
	h.expect("block 10.0.0.2 --owner minute", 0, "is blocked by minute with no end")
	h.expect("status", 0, "a block cuts it off at 10.0.0.2")
	h.expect("block 203.0.113.7 --owner week", 0)
	h.expect("block 203.0.113.7 --owner minute", 0)
	h.expect("block 203.0.113.8 --owner minute", 0)
	h.expect("block", 0, "week", "minute")
	h.expect("unblock 203.0.113.7", 1, "blocked by minute and week")
	h.expect("unblock --owner minute --all", 0)
	blocked("203.0.113.7", true)
	blocked("203.0.113.8", false)
	h.expect("unblock 203.0.113.7 --owner week", 0)
	blocked("203.0.113.7", false)

	h.expect("block 2001:db8::1 --ipv6-length 64", 0)
	h.expect("block 2001:db8::2 --ipv6-length 64", 0)
	h.expect("unblock 2001:db8::1 --ipv6-length 64", 0)
	blocked("2001:db8::/64", true)
	h.expect("unblock 2001:db8::2 --ipv6-length 64", 0)
	blocked("2001:db8::/64", false)
}
