package main

import (
	"fmt"
	"net/netip"

	"github.com/ovsfw/ovsfw/e2e/lab"
	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/fixtures/policytest"
)

// crowdFirewalls are ovsfw, Neutron's driver and OVN.
var crowdFirewalls = []func(*lab.Crowd, *policy.Policy){
	func(c *lab.Crowd, p *policy.Policy) { c.Run("%s apply -f %s", *fwctl, writePolicy(c.Switch, p)) },
	func(c *lab.Crowd, p *policy.Policy) { c.StockDriver().Restart(p) },
	crowdUnderOVN,
}

// clients measures what many addresses cost the datapath, under each firewall on a switch of its own.
func clients(t *lab.Program) {
	type contender struct {
		*lab.Crowd
		tunnels   []lab.Packet
		rate, cpu sample
	}
	var contenders []*contender
	for _, enforce := range crowdFirewalls {
		c := &contender{Crowd: lab.NewCrowd(lab.NewSwitch(t))}
		p := c.Policy()
		c.tunnels = c.Tunnels(p)
		enforce(c.Crowd, p)
		c.Router.Send(lab.Between(c.Router.Address, c.Server.Address, policy.TCP, 1, 443)) // So that its MAC is known.
		lab.Drain()
		contenders = append(contenders, c)
	}
	compare := func(name string, measure func(*contender) any) {
		cells := []any{name}
		for _, c := range contenders {
			cells = append(cells, measure(c))
		}
		row(cells...)
	}
	header("", "ovsfw", "Neutron", "OVN")
	for _, origin := range lab.Origins {
		compare("Datapath flows for 1,000 clients "+origin, func(c *contender) any { return c.DatapathFlows(c.Clients(origin, 1000)) })
	}
	compare("Datapath flows for 1,000 established tunnels", func(c *contender) any {
		c.Exchange(c.tunnels)
		c.Exchange(c.tunnels)
		return c.DatapathFlows(c.tunnels)
	})
	const connections = 10_000
	for range 7 {
		for _, c := range contenders {
			packets := append(c.Clients(lab.Origins[0], connections/2), c.Clients(lab.Origins[2], connections/2)...)
			c.Run("ovs-appctl dpctl/flush-conntrack")
			c.Settle()
			before := cpu(t, c.Forwarder)
			c.rate = append(c.rate, connections/timed(func() { c.Exchange(packets) }).Seconds())
			c.cpu.add(cpu(t, c.Forwarder) - before)
		}
	}
	compare("New connections a second, each from another address", func(c *contender) any { return c.rate })
	compare("CPU of ovs-vswitchd for 10,000 of them, ms", func(c *contender) any { return c.cpu })
}

func crowdUnderOVN(c *lab.Crowd, p *policy.Policy) {
	c.Run("ovs-vsctl clear Port server tag -- clear Port router tag")
	startOVN(c.Switch)
	setup := append(dropByDefault(), "--", "ls-add", "net0")
	members := []policytest.Member{{Port: p.Ports[0]}}
	if p.Ports[1].Unfiltered {
		setup = append(setup, "--", "lsp-add", "net0", "router", "--", "lsp-set-addresses", "router", c.Router.MAC.String(), "unknown")
	} else {
		members = append(members, policytest.Member{Port: p.Ports[1]})
	}
	var acls []string
	for _, group := range p.SecurityGroups {
		setup = append(setup, "--", "pg-add", "pg_"+group.Name)
		for _, rule := range group.Rules {
			acls = append(acls, acl(group.Name, rule)...)
		}
	}
	for i, m := range c.Members {
		port := policy.Port{Name: fmt.Sprint("m", i), MAC: m.MAC, FixedIPs: []netip.Addr{m.IP, m.IPv6}, SecurityGroups: []string{"cluster"}}
		members = append(members, policytest.Member{Port: port})
	}
	nbctl(c.Switch, setup...)
	nbctl(c.Switch, append(logicalPorts(members), acls...)...)
	c.Run("ovs-vsctl --timeout=240 wait-until Interface server external_ids:ovn-installed=true -- wait-until Interface router external_ids:ovn-installed=true")
	nbctl(c.Switch, "sync")
}
