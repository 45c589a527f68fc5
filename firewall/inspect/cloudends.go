package inspect

import (
	"context"
	"fmt"
	"net/netip"
	"slices"

	"github.com/ovsfw/ovsfw/firewall/policy"
)

// An AddressFinder says what an address is in a cloud, such as "a floating IP", or "" if it is outside.
type AddressFinder func(context.Context, netip.Addr) (string, error)

// DoubtCloudEnds is for a policy from Neutron, which has only this host's ports. An end that is elsewhere in the
// cloud has rules that nobody here has read, so the packet is not known to pass. Ask may be nil.
func (e *Explanation) DoubtCloudEnds(ctx context.Context, p *policy.Policy, ask AddressFinder) {
	e.Unjudged = map[string]string{}
	for role, end := range map[string]policy.Endpoint{"sender": e.answer.From, "receiver": e.answer.To} {
		if end.Port != nil || end.Address.IsMulticast() {
			continue
		}
		what := memberElsewhere(p, end.Address)
		if what == "" && ask != nil {
			var err error
			if what, err = ask(ctx, end.Address); err != nil {
				what = fmt.Sprintf("an address about which Neutron could not be asked (%v)", err)
			}
		}
		if what != "" {
			e.Unjudged[role] = fmt.Sprintf("%s is %s; ask on the host of its port", end.Address, what)
		}
	}
	if len(e.Unjudged) > 0 && e.Verdict == policy.Allow.String() {
		e.Verdict = "unknown"
	}
}

func memberElsewhere(p *policy.Policy, ip netip.Addr) string {
	for _, group := range p.SecurityGroups {
		if slices.ContainsFunc(group.Members, func(member policy.Address) bool { return member.Prefix == policy.HostPrefix(ip) }) {
			return "a port of group " + group.Label() + " on another host"
		}
	}
	return ""
}
