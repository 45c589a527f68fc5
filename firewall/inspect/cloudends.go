package inspect

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/ovsfw/ovsfw/firewall/policy"
)

// DoubtCloudEnds is for a policy from Neutron that has only this host's ports. An end that is elsewhere in the
// cloud has rules that nobody here has read, so the packet is not known to pass.
func (e *Explanation) DoubtCloudEnds(p *policy.Policy) {
	e.Unjudged = map[string]string{}
	for role, end := range map[string]policy.Endpoint{"sender": e.answer.From, "receiver": e.answer.To} {
		if group := groupWithMember(p, end.Address); end.Port == nil && group != nil {
			e.Unjudged[role] = fmt.Sprintf("%s is a port of group %s on another host; --os-cloud judges both ends", end.Address, group.Label())
		}
	}
	if len(e.Unjudged) > 0 && e.Verdict == policy.Allow.String() {
		e.Verdict = "unknown"
	}
}

func groupWithMember(p *policy.Policy, ip netip.Addr) *policy.SecurityGroup {
	for i, group := range p.SecurityGroups {
		if slices.ContainsFunc(group.Members, func(member policy.Address) bool { return member.Prefix == policy.HostPrefix(ip) }) {
			return &p.SecurityGroups[i]
		}
	}
	return nil
}
