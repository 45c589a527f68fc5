package pipeline

import (
	"net/netip"

	"github.com/ovsfw/ovsfw/firewall/flow"
	"github.com/ovsfw/ovsfw/firewall/policy"
)

// ICMPv6 types.
const (
	listenerQuery          = 130
	listenerReport         = 131
	listenerDone           = 132
	routerSolicitation     = 133
	routerAdvertisement    = 134
	neighbourSolicitation  = 135
	neighbourAdvertisement = 136
	redirect               = 137
	listenerReportV2       = 143
)

var (
	igmp = flow.Any.Protocol(flow.IPv4, 2)

	noIPv4 = policy.HostPrefix(netip.IPv4Unspecified())
	noIPv6 = policy.HostPrefix(netip.IPv6Unspecified())
)

// dhcpPorts has the client's and the server's in each IP version.
var dhcpPorts = map[uint16]struct{ client, server uint16 }{flow.IPv4: {68, 67}, flow.IPv6: {546, 547}}

func dhcpRequest(match flow.Match, ip uint16) flow.Match {
	return match.Protocol(ip, policy.UDP).FromPorts(flow.One(dhcpPorts[ip].client)).ToPorts(flow.One(dhcpPorts[ip].server))
}

// dhcpReply goes by the destination alone, as a client takes an answer from any port.
func dhcpReply(match flow.Match, ip uint16) flow.Match {
	return match.Protocol(ip, policy.UDP).ToPorts(flow.One(dhcpPorts[ip].client))
}

func icmpv6(messageType uint8) flow.Match { return flow.Any.ICMP(flow.IPv6, messageType) }

// checkSources fills table 71 and its helpers: anti-spoofing, and what a VM may send without a rule.
func (c *compiler) checkSources() {
	accept := flow.Resubmit(TableHandOver)

	c.add(TableSource, priorityUntag, flow.Any.Tagged().VLAN(0), flow.PopVLAN, flow.Resubmit(TableSource)) // Priority tag only.
	c.add(TableSource, priorityTagged, flow.Any.Tagged(), drop(c.tagReason()))
	for _, f := range c.Filtered {
		port := f.match()
		for _, source := range f.Port.Sources() {
			sender := port.FromMAC(source.MAC)
			c.add(TableSource, priorityOwnAddress, sender.From(source.Prefix), flow.Resubmit(tableAddressed))
			if source.Prefix.Addr().Is4() {
				c.add(TableSource, priorityOwnAddress, sender.ARPFrom(source.Prefix), flow.Resubmit(tableARPSender))
			} else {
				c.add(tableAdvertised, priorityUsual, port.Advertises(source.Prefix), accept)
			}
			c.add(TableSource, priorityOwnMAC, sender, flow.Resubmit(tableUnaddressed))
			c.add(tableARPSender, priorityUsual, port.ARPFromMAC(source.MAC), accept)
		}
	}
	for _, table := range []uint8{TableSource, tableARPSender, tableAdvertised} {
		c.add(table, priorityLast, flow.Any, drop(Spoofed))
	}

	c.add(tableAddressed, priorityUsual, dhcpRequest(flow.Any, flow.IPv4), accept)
	c.add(tableAddressed, priorityUsual, dhcpRequest(flow.Any, flow.IPv6), accept)
	c.add(tableAddressed, priorityUsual, igmp, accept)
	for _, messageType := range []uint8{listenerQuery, listenerReport, listenerDone, listenerReportV2, routerSolicitation, neighbourSolicitation} {
		c.add(tableAddressed, priorityUsual, icmpv6(messageType), accept)
	}
	c.add(tableAddressed, priorityUsual, icmpv6(neighbourAdvertisement), flow.Resubmit(tableAdvertised))
	c.add(tableAddressed, priorityLast, flow.Any, verdictReg.Set(0), flow.Resubmit(tableTrack))

	c.add(tableUnaddressed, priorityUsual, dhcpRequest(flow.Any, flow.IPv4).From(noIPv4), accept)
	c.add(tableUnaddressed, priorityUsual, igmp.From(noIPv4), accept)
	for _, messageType := range []uint8{listenerReport, listenerReportV2, routerSolicitation, neighbourSolicitation} {
		c.add(tableUnaddressed, priorityUsual, icmpv6(messageType).From(noIPv6), accept)
	}
	c.add(tableUnaddressed, priorityUsual, icmpv6(neighbourAdvertisement), flow.Resubmit(tableAdvertised))
	c.add(tableUnaddressed, priorityUsual, flow.Any.ARPFrom(noIPv4), flow.Resubmit(tableARPSender))
	c.add(tableUnaddressed, priorityUsual, flow.Any.Ethertype(flow.RARP), accept)
	for _, ethertype := range c.policy.PermittedEthertypes {
		c.add(tableUnaddressed, priorityUsual, flow.Any.Ethertype(ethertype), accept)
	}
	for _, ethertype := range []uint16{flow.IPv4, flow.IPv6, flow.ARP} {
		c.add(tableUnaddressed, priorityUnaddressedIP, flow.Any.Ethertype(ethertype), drop(Spoofed))
	}
	c.add(tableUnaddressed, priorityLast, flow.Any, drop(NoRule))
}
