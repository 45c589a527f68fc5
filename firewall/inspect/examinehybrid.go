package inspect

import (
	"fmt"
	"slices"

	"github.com/ovsfw/ovsfw/firewall/plan"
	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/firewall/report"
)

// examinePlugs says what will differ for the VMs that Neutron's iptables driver has plugged.
func (e *Examination) examinePlugs(c *plan.Change, supposed bool) {
	plugs := plan.HybridPlugs(c.View)
	filtered := slices.DeleteFunc(slices.Clone(plugs), func(plug string) bool { return !c.Iptables.Filters(plug) })
	switch {
	case len(plugs) == 0:
	case c.IptablesUnread() != nil:
		e.add("plugs", report.Failure, "install iptables where fwctl runs, and run it as root", "%v", c.IptablesUnread())
	case len(filtered) == 0:
		e.add("plugs", report.OK, "", "the ports that are plugged the hybrid way have no iptables rules left")
	default:
		e.add("plugs", report.OK, "", "iptables filters ports that are plugged the hybrid way (%d, such as %s). They stay plugged, "+
			"and ovsfw deletes those rules once it filters them itself", len(filtered), filtered[0])
		e.add("plugs", report.Warning, "to go back to iptables_hybrid, migrate those VMs away first",
			"new VMs will be plugged directly, where iptables cannot filter them")
		e.examineFloods(c)
		if !supposed {
			e.compareWithIptables(c)
		}
	}
}

func (e *Examination) examineFloods(c *plan.Change) {
	switch {
	case !c.Record.Policy.PassFloods:
	case c.View.MulticastSnooping:
		e.add("verdicts", report.Warning, "turn igmp_snooping_enable off for the agent",
			"broadcast and multicast will reach VMs without a rule, because multicast snooping delivers past the firewall")
	default:
		e.add("verdicts", report.Warning, "give --flood filter", "broadcast and multicast will reach VMs without a rule, which iptables did not let them")
	}
}

// compareWithIptables goes by what that driver is known to make of rules, since its verdicts cannot be traced.
func (e *Examination) compareWithIptables(c *plan.Change) {
	const shown = 5
	index := policy.NewIndex(c.Record.Policy)
	var mute, anyProtocol []string
	for _, port := range c.Binding.Ports {
		if port.State != plan.Filtered || !c.Iptables.Filters(port.Interface.Name) {
			continue
		}
		if !mayPingInIPv6(index, port.Policy) {
			mute = append(mute, port.Label())
		}
		anyProtocol = append(anyProtocol, rulesForProtocolZero(index, port.Policy)...)
	}
	if slices.Sort(anyProtocol); len(anyProtocol) > 0 {
		e.add("verdicts", report.Failure, "make those rules again without a protocol",
			"iptables reads protocol 0 as any protocol, and ovsfw does not, so these rules would stop allowing: %s", report.ListSome(shown, slices.Compact(anyProtocol)))
	}
	if len(mute) > 0 {
		e.add("verdicts", report.Warning, "add an egress rule for ipv6-icmp where that matters",
			"iptables lets any ICMPv6 out, and ovsfw only discovery. These ports have no rule for the rest: %s", report.ListSome(shown, mute))
	}
	if len(mute)+len(anyProtocol) == 0 {
		e.add("verdicts", report.OK, "", "no rule here means anything else to iptables than to ovsfw")
	}
}

func mayPingInIPv6(index *policy.Index, port *policy.Port) bool {
	const echoRequest = 128
	for _, own := range port.OwnIPs() {
		ping := policy.Packet{Protocol: policy.ICMPv6, ICMPType: echoRequest, Source: own, Destination: outsiders[policy.IPv6]}
		if own.Is6() && !index.Judge(port, policy.Egress, ping).Allow {
			return false
		}
	}
	return true
}

func rulesForProtocolZero(index *policy.Index, port *policy.Port) (names []string) {
	for _, name := range port.SecurityGroups {
		group := index.Group(name)
		for _, rule := range group.Rules {
			if rule.Protocol == policy.Exactly(0) {
				names = append(names, fmt.Sprintf("%s of group %s", rule.ID, group.Label()))
			}
		}
	}
	return names
}
