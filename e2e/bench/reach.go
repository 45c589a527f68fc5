package main

import (
	"fmt"
	"net/netip"

	"github.com/ovsfw/ovsfw/e2e/lab"
	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/fixtures/policytest"
)

// inManyGroups has 1,000 ports in 100 groups of 100 rules. A third of those name a group, and a third a prefix of their own.
func inManyGroups() *policy.Policy {
	const groups, rules = 100, 100
	p := &policy.Policy{Ports: policytest.Scaled(10).Policy().Ports}
	for g := range groups {
		group := policy.SecurityGroup{Name: fmt.Sprint("g", g), Rules: []policy.Rule{{Direction: policy.Egress, Family: policy.IPv4}}}
		for r := 1; r < rules; r++ {
			port := uint16(1000 + 2*r)
			rule := policy.Rule{Direction: policy.Ingress, Family: policy.IPv4, Protocol: policy.Exactly(policy.TCP), Ports: []policy.PortRange{{First: port, Last: port}}}
			switch r % 3 {
			case 0:
				rule.RemoteGroup = fmt.Sprint("g", (g+r)%groups)
			case 1:
				rule.RemotePrefix = netip.PrefixFrom(netip.AddrFrom4([4]byte{100, byte(128 + g), byte(r), 0}), 24)
			}
			group.Rules = append(group.Rules, rule)
		}
		p.SecurityGroups = append(p.SecurityGroups, group)
	}
	for i := range p.Ports {
		p.Ports[i].SecurityGroups = []string{fmt.Sprint("g", i%groups)}
	}
	return p
}

func reach(t *lab.Program) {
	s := lab.NewSwitch(t)
	questions := []string{"check", "reach --from internet", "reach --to p0", "reach --from p0"}
	header("1,000 ports and 10,000 rules, ms", "`check`", "`--from internet`", "`--to PORT`", "`--from PORT`")
	for _, workload := range []struct {
		name string
		*policy.Policy
	}{{"In one group, with 20,000 members", policytest.Scaled(10).Policy()}, {"In 100 groups", inManyGroups()}} {
		path := writePolicy(s, workload.Policy)
		times := make([]sample, len(questions))
		for range 5 {
			for i, question := range questions {
				times[i].add(timed(func() { s.Run("%s %s -f %s", *fwctl, question, path) }))
			}
		}
		row(workload.name, times[0], times[1], times[2], times[3])
	}
}
