package overlay

import (
	"slices"

	"github.com/ovsfw/ovsfw/firewall/bridge/ovsdb"
	"github.com/ovsfw/ovsfw/firewall/plan"
	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/firewall/state"
)

func isKept(port policy.Port) bool { return port.Kept }

// keepLeftOut sees to it that no running VM loses its filter because p leaves it out. The VM keeps its port of
// the last policy, and those of its groups that p lacks. A policy from a file that needs this is then refused,
// but going back never is, and nor is a fleet's, which the host could not mend.
func keepLeftOut(p *policy.Policy, record, last *state.Record, view *ovsdb.View) {
	if last == nil || p.SpeaksOfUnknownPorts() || record.CoversAllPorts() {
		return
	}
	if isSameOffer(record, last) { // What it has kept stays, also while the VM restarts.
		for _, port := range last.Policy.Ports {
			if port.Kept {
				keep(p, last.Policy, port)
			}
		}
		return
	}
	left := plan.LeftOut(last.Policy, p, view, plan.BindOptions{ManyHosts: record.IsShared()})
	if len(left) == 0 {
		return
	}
	whole := *p
	done := map[*policy.Port]bool{}
	for _, port := range left {
		if port.Policy == nil {
			keepClosed(&whole, port.Interface)
		} else if !done[port.Policy] {
			done[port.Policy] = true
			keep(&whole, last.Policy, *port.Policy)
		}
	}
	if whole.Validate() == nil {
		*p = whole
		return
	}
	for _, port := range left { // The old ports do not fit into p, as when a group has become stateless.
		keepClosed(p, port.Interface)
	}
}

// isSameOffer reports whether the source has said nothing new between two records.
func isSameOffer(record, last *state.Record) bool {
	switch {
	case record.Source != last.Source:
		return false
	case record.IsShared():
		return record.Policy.IsSameOffer(last.Policy)
	}
	return record.Accepted.Equal(last.Accepted) ||
		record.RolledBackFrom != "" && last.RolledBackFrom != "" && record.Restored == last.Restored && !record.Draft
}

func keepClosed(p *policy.Policy, iface *ovsdb.Interface) {
	port := plan.Selector(iface)
	port.Closed = "the policy does not name it, and an earlier one did not leave it open"
	keep(p, &policy.Policy{}, port)
}

// keep adds a port of the policy from, with all that it names. It changes no list that p shares.
func keep(p, from *policy.Policy, port policy.Port) {
	port.Kept = true
	port.FromTemplate = false
	port.LearnedIPs = nil
	for slices.ContainsFunc(p.Ports, func(other policy.Port) bool { return other.Name == port.Name }) {
		port.Name += plan.KeptMark
	}
	p.Ports = append(slices.Clip(p.Ports), port)
	for _, name := range port.SecurityGroups {
		keepGroup(p, from, name)
	}
}

func keepGroup(p, from *policy.Policy, name string) {
	isIt := func(g policy.SecurityGroup) bool { return g.Name == name }
	i := slices.IndexFunc(from.SecurityGroups, isIt)
	if i < 0 || slices.ContainsFunc(p.SecurityGroups, isIt) {
		return
	}
	group := from.SecurityGroups[i]
	group.Kept = true
	p.SecurityGroups = append(slices.Clip(p.SecurityGroups), group)
	for _, rule := range group.Rules {
		keepGroup(p, from, rule.RemoteGroup)
		keepAddressGroup(p, from, rule.RemoteAddressGroup)
	}
}

func keepAddressGroup(p, from *policy.Policy, name string) {
	isIt := func(g policy.AddressGroup) bool { return g.Name == name }
	i := slices.IndexFunc(from.AddressGroups, isIt)
	if i < 0 || slices.ContainsFunc(p.AddressGroups, isIt) {
		return
	}
	group := from.AddressGroups[i]
	group.Kept = true
	p.AddressGroups = append(slices.Clip(p.AddressGroups), group)
}
