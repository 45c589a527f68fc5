package main

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/ovsfw/ovsfw/e2e/lab"
	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/fixtures/policytest"
)

// ovnPeer gives OVN what ML2/OVN would: a port group with allow-related ACLs for each group, and
// every port in one that drops. Members on other hosts are unbound logical ports.
func ovnPeer(s *lab.Switch, w *policytest.Workload) peer {
	startOVN(s)
	setup := dropByDefault()
	for network := range w.Networks {
		setup = append(setup, "--", "ls-add", fmt.Sprint("net", network))
	}
	var acls []string
	for _, group := range w.Policy().SecurityGroups {
		setup = append(setup, "--", "pg-add", "pg_"+group.Name)
		for _, rule := range group.Rules {
			acls = append(acls, acl(group.Name, rule)...)
		}
	}
	nbctl(s, setup...)
	ports := len(w.Policy().Ports)
	for remote := range slices.Chunk(w.Members[ports:], 500) {
		nbctl(s, logicalPorts(remote)...)
	}
	return func(c change) time.Duration {
		added, words := []policytest.Member{c.member}, []string(nil)
		switch c.operation {
		case cold:
			added, words = w.Members[:ports], acls
		case addRule:
			added, words = nil, acl(c.group, c.rule)
		}
		words, installed := append(logicalPorts(added), words...), ""
		for _, m := range added {
			if m.Local {
				installed += " -- wait-until Interface " + m.Name + " external_ids:ovn-installed=true"
			}
		}
		defer nbctl(s, "sync")
		return timed(func() {
			if nbctl(s, words...); installed != "" {
				s.Run("ovs-vsctl --timeout=240 %s", installed)
			}
		})
	}
}

func nbctl(s *lab.Switch, words ...string) {
	s.Feed("", append([]string{"ovn-nbctl", "--timeout=240", "--wait=hv"}, words...)...)
}

func dropByDefault() []string {
	return []string{
		"--", "pg-add", "pg_drop",
		"--", "acl-add", "pg_drop", "from-lport", "1001", "inport == @pg_drop && ip", "drop",
		"--", "acl-add", "pg_drop", "to-lport", "1001", "outport == @pg_drop && ip", "drop",
	}
}

func startOVN(s *lab.Switch) {
	quiet := func(name string, command ...string) {
		s.Start(append(command, "-vconsole:off", "-vsyslog:off", "--unixctl="+s.Dir+"/"+name+".ctl")...)
	}
	for _, side := range []string{"nb", "sb"} {
		database := s.Dir + "/" + side + ".db"
		s.Run("ovsdb-tool create %s /usr/share/ovn/ovn-%s.ovsschema", database, side)
		quiet(side, "ovsdb-server", database, "--remote=punix:"+s.Dir+"/ovn"+side+"_db.sock")
		lab.Until(s.T, "OVN's database answers", func() bool {
			_, _, status := s.Try("", "ovn-"+side+"ctl", "init")
			return status == 0
		})
	}
	s.Run("ovs-vsctl set Open_vSwitch . external_ids:system-id=lab external_ids:ovn-remote=unix:%s/ovnsb_db.sock "+
		"external_ids:ovn-encap-type=geneve external_ids:ovn-encap-ip=127.0.0.1 external_ids:ovn-bridge-datapath-type=netdev", s.Dir)
	quiet("northd", "ovn-northd")
	s.Start("ovn-controller", "-vconsole:off", "-vsyslog:off")
	s.Run("ovn-sbctl --timeout=30 wait-until Chassis lab")
}

func logicalPorts(members []policytest.Member) (words []string) {
	for _, m := range members {
		addresses := m.MAC.String()
		for _, ip := range m.FixedIPs {
			addresses += " " + ip.String()
		}
		words = append(words, "--", "--id=@"+m.Name, "create", "Logical_Switch_Port", "name="+m.Name,
			fmt.Sprintf("addresses=%q", addresses), fmt.Sprintf("port_security=%q", addresses),
			"--", "add", "Logical_Switch", fmt.Sprint("net", m.Network), "ports", "@"+m.Name)
		for _, group := range append([]string{"drop"}, m.SecurityGroups...) {
			words = append(words, "--", "add", "Port_Group", "pg_"+group, "ports", "@"+m.Name)
		}
	}
	return words
}

func acl(group string, rule policy.Rule) []string {
	direction, port, ip := "to-lport", "outport", "ip"+string(rule.Family[3:])
	if rule.Direction == policy.Egress {
		direction, port = "from-lport", "inport"
	}
	terms := []string{port + " == @pg_" + group, ip}
	if rule.RemotePrefix.IsValid() {
		terms = append(terms, ip+".src == "+rule.RemotePrefix.String())
	}
	if rule.RemoteGroup != "" {
		terms = append(terms, fmt.Sprintf("%s.src == $pg_%s_%[1]s", ip, rule.RemoteGroup))
	}
	if rule.Protocol.Set {
		terms = append(terms, fmt.Sprint("ip.proto == ", rule.Protocol.Value))
	}
	for _, ports := range rule.Ports {
		field := policy.ProtocolName(rule.Protocol.Value) + ".dst"
		if ports.First == ports.Last {
			terms = append(terms, fmt.Sprint(field, " == ", ports.First))
		} else {
			terms = append(terms, fmt.Sprint(ports.First, " <= ", field, " <= ", ports.Last))
		}
	}
	return []string{"--", "acl-add", "pg_" + group, direction, "1002", strings.Join(terms, " && "), "allow-related"}
}
