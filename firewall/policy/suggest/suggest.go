package suggest

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/ovsfw/ovsfw/firewall/policy"
)

// FindPort returns the port that a user means by name, if rules can be suggested for it.
func FindPort(p *policy.Policy, name string) (*policy.Port, error) {
	port, err := p.FindPort(name)
	switch {
	case errors.Is(err, policy.ErrNoSuchPort) && p.UnknownPorts != nil:
		return nil, fmt.Errorf("the policy has no port %.64q; for one that comes from unknown_ports, leave out -f", name)
	case errors.Is(err, policy.ErrNoSuchPort):
		return nil, fmt.Errorf("the policy has no port %.64q", name)
	case err != nil:
		return nil, err
	case port.Unfiltered:
		return nil, fmt.Errorf("port %.64q has no port security, so it logs nothing", name)
	case policy.NewIndex(p).Stateless(port):
		return nil, fmt.Errorf("port %.64q is stateless, so its log cannot tell a request from a reply; audit it in a stateful group", name)
	}
	return port, nil
}

// Policy returns a copy of p in which the log's port enforces, and has the rules that it needs. Its Notices
// are what a person should know before applying it.
func Policy(p *policy.Policy, l *Log, now time.Time) *policy.Policy {
	current := p.WithoutExpired(now)
	index := policy.NewIndex(current)
	selected := selectNeeds(index, l)

	next := *p
	next.Ports = slices.Clone(p.Ports)
	next.SecurityGroups = slices.Clone(p.SecurityGroups)
	port := &next.Ports[slices.IndexFunc(next.Ports, func(port policy.Port) bool { return port.Name == l.port.Name })]
	if port.FromTemplate && !port.MAC.IsZero() { // Its interface may be another at its next start.
		port.Interface = ""
		port.ExternalIDs = nil
	}
	port.Audit = false
	port.FromTemplate = false
	rules := rulesFor(current, index, selected.needs)
	for i := range rules {
		rules[i].Priority = selected.priorityFor(rules[i].Direction)
		if port.AnyAddress {
			rules[i].LocalPrefixes = selected.localsFor(&rules[i])
		}
	}
	if len(rules) > 0 {
		group := ownGroup(&next, port)
		group.Rules = slices.Concat(group.Rules, rules)
	}

	next.Notices = slices.Concat(l.warnings, selected.notes(), notesOnBreadth(index, rules, selected.needs))
	if len(l.flows) == 0 {
		next.Notices = append(next.Notices, fmt.Sprintf(
			`the log has no audited connection of port %s; has it run with "mode: audit", under a daemon with this --log-file?`, port.Label()))
	}
	if l.leftOut > 0 {
		next.Notices = append(next.Notices, fmt.Sprintf("the log's rate limit left out %d packets, so a rule may be missing", l.leftOut))
	}
	asker := policy.NewAsker(next.WithoutExpired(now))
	for i, test := range next.Tests {
		if err := asker.Run(test); err != nil {
			next.Notices = append(next.Notices, fmt.Sprintf("test %d: %v", i+1, err))
		}
	}
	return &next
}

// ownGroup returns a group that is named after the port, and whose rules no other port gets. It makes one if need be.
func ownGroup(p *policy.Policy, port *policy.Port) *policy.SecurityGroup {
	isShared := func(name string) bool {
		return p.UnknownPorts != nil && slices.Contains(p.UnknownPorts.SecurityGroups, name) ||
			slices.ContainsFunc(p.Ports, func(other policy.Port) bool {
				return other.Name != port.Name && slices.Contains(other.SecurityGroups, name)
			})
	}
	for n := 1; ; n++ {
		name := fmt.Sprintf("%.50s", port.Label())
		if n > 1 {
			name = fmt.Sprint(name, "-", n)
		}
		i := slices.IndexFunc(p.SecurityGroups, func(g policy.SecurityGroup) bool { return g.Name == name || g.Alias == name })
		if i < 0 {
			p.SecurityGroups = append(p.SecurityGroups, policy.SecurityGroup{Name: name})
			port.SecurityGroups = append(slices.Clip(port.SecurityGroups), name)
			return &p.SecurityGroups[len(p.SecurityGroups)-1]
		}
		if group := &p.SecurityGroups[i]; slices.Contains(port.SecurityGroups, group.Name) && !isShared(group.Name) {
			return group
		}
	}
}
