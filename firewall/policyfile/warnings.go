package policyfile

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/firewall/policy/diff"
)

// These warnings are for a policy that is valid, and that somebody has written by hand.

func (p *parser) warnAt(path []any, format string, args ...any) {
	at := p.locate(path)
	p.file = at.file
	p.warnf(at.node, format, args...)
}

func (p *parser) warnOfHiddenRules() {
	hidden := diff.HiddenRules(&p.policy)
	if len(hidden) == 0 {
		return
	}
	paths := map[*policy.Rule][]any{}
	for g, group := range p.policy.SecurityGroups {
		for i := range group.Rules {
			paths[&group.Rules[i]] = []any{"security_groups", g, "rules", i}
		}
	}
	index := policy.NewIndex(&p.policy)
	for _, h := range hidden {
		const shown = 5
		var hiders []string
		for _, hider := range h.By[:min(len(h.By), shown)] {
			at := p.locate(paths[hider.Rule])
			hiders = append(hiders, fmt.Sprintf("%q (group %.255q, %s:%d)", index.Describe(hider.Rule), hider.Group.Name, at.file, at.node.Line))
		}
		if len(h.By) > shown {
			hiders = append(hiders, fmt.Sprint(len(h.By)-shown, " more"))
		}
		p.warnAt(paths[h.Rule], "group %.255q: the rule %q can never decide a packet; it is hidden by %s. Give it a higher priority, or remove it",
			h.Group.Name, index.Describe(h.Rule), strings.Join(hiders, " and "))
	}
}

func (p *parser) warnOfPortsWithoutAddress() {
	for i := range p.policy.Ports {
		port := &p.policy.Ports[i]
		if !port.Unfiltered && !port.AnyAddress && port.Learn == (policy.Learn{}) && len(port.FixedIPs)+len(port.AddressPairs) == 0 {
			p.warnAt([]any{"ports", i}, `port %.255q can have no address, so what it sends is dropped; give it fixed_ips, "learn: [dhcp, ipv6]" or "anti_spoofing: mac"`, port.Name)
		}
	}
}

// warnOfUnreachableResolvers finds a port whose names would never get an address.
func (p *parser) warnOfUnreachableResolvers() {
	if !p.policy.HasNames() {
		return
	}
	asker := policy.NewAsker(&p.policy)
	index := policy.NewIndex(&p.policy)
	for i := range p.policy.Ports {
		port := &p.policy.Ports[i]
		mayAsk := func(resolver netip.Addr) bool {
			answer, err := asker.Ask(policy.Test{From: port.Name, To: resolver.String(), Protocol: policy.UDP, Port: policy.DNSPort})
			return err == nil && answer.Sender != nil && answer.Sender.Verdict.Allow
		}
		if len(index.NamesOf(port)) > 0 && !slices.ContainsFunc(p.policy.Resolvers, mayAsk) {
			p.warnAt([]any{"ports", i}, "port %.255q uses names, but may ask none of the resolvers; allow egress to udp and tcp port 53 there", port.Name)
		}
	}
}
