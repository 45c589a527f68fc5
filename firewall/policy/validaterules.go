package policy

import (
	"fmt"
	"net/netip"
	"slices"
)

func (c *checker) rules(position int, group *SecurityGroup) {
	for i := range group.Rules {
		rule := &group.Rules[i]
		if key, fault := c.ruleFault(group, rule); fault != "" {
			c.failf(at("security_groups", position, "rules", i, key), "group %.255q: %s", group.Label(), fault)
		} else if key, doubt := ruleDoubt(rule); doubt != "" {
			c.warnf(at("security_groups", position, "rules", i, key), "group %.255q: %s", group.Label(), doubt)
		}
	}
}

func (c *checker) ruleFault(group *SecurityGroup, r *Rule) (key, fault string) {
	switch {
	case r.Direction != Ingress && r.Direction != Egress:
		return "direction", "a rule needs a direction: ingress or egress"
	case !r.Action.isKnown():
		return "action", "action must be allow, drop or reject"
	case r.Family != IPv4 && r.Family != IPv6 && r.Family != Both:
		return "ethertype", "ethertype must be IPv4, IPv6 or both"
	}
	if key, fault := scopeFault(r); fault != "" {
		return key, fault
	}
	isNotICMP := func(protocol Octet) bool { return !protocol.Set || !IsICMP(protocol.Value) }
	switch {
	case len(r.AllRemotePrefixes()) > 0 && r.Remote().Name != "", r.RemoteGroup != "" && r.RemoteAddressGroup != "":
		return "", "a rule takes only one of remote_ip_prefix, remote_group and remote_address_group"
	case c.index.groups[r.RemoteGroup] == nil && r.RemoteGroup != "" && c.index.addressGroups[r.RemoteGroup] != nil:
		return "remote_group", fmt.Sprintf("unknown security group %.64q; for that address group, use remote_address_group", r.RemoteGroup)
	case c.index.addressGroups[r.RemoteAddressGroup] == nil && r.RemoteAddressGroup != "" && c.index.groups[r.RemoteAddressGroup] != nil:
		return "remote_address_group", fmt.Sprintf("unknown address group %.64q; for that security group, use remote_group",
			r.RemoteAddressGroup)
	case r.RemoteGroup != "" && c.index.groups[r.RemoteGroup] == nil:
		return "remote_group", fmt.Sprintf("unknown security group %.64q", r.RemoteGroup)
	case r.RemoteAddressGroup != "" && c.index.addressGroups[r.RemoteAddressGroup] == nil:
		return "remote_address_group", fmt.Sprintf("unknown address group %.64q; add it to address_groups", r.RemoteAddressGroup)
	case r.ICMPCode.Set && !r.ICMPType.Set:
		return "icmp_code", "icmp_code needs icmp_type"
	case r.ICMPType.Set && slices.ContainsFunc(r.AllProtocols(), isNotICMP):
		return "icmp_type", "icmp_type needs protocol icmp"
	}
	if fault := c.namesFault(group, r); fault != "" {
		return "remote_address_group", fault
	}
	if fault := helperFault(group, r); fault != "" {
		return "helper", fault
	}
	if fault := portsFault(r.AllProtocols(), r.Ports); fault != "" {
		return "ports", fault
	}
	return "source_ports", portsFault(r.AllProtocols(), r.SourcePorts)
}

// scopeFault finds a prefix or a protocol that the rule's other keys rule out.
func scopeFault(r *Rule) (key, fault string) {
	isUnset := func(protocol Octet) bool { return !protocol.Set }
	switch {
	case r.RemotePrefix != netip.Prefix{} && (!r.RemotePrefix.IsValid() || len(r.RemotePrefixes) > 0): // Only the zero value means anywhere.
		return "remote_ip_prefix", "remote_ip_prefix is not a valid prefix"
	case slices.ContainsFunc(r.Protocols, isUnset), r.Protocol.Set && len(r.Protocols) > 0:
		return "protocol", `a list of protocols cannot have "any"`
	}
	for _, list := range []struct {
		key      string
		prefixes []netip.Prefix
	}{{"remote_ip_prefix", r.AllRemotePrefixes()}, {"local_ip_prefix", r.LocalPrefixes}} {
		for _, prefix := range list.prefixes {
			if !prefix.IsValid() {
				return list.key, list.key + " is not a valid prefix"
			}
			if r.Family != Both && r.Family != FamilyOf(prefix.Addr()) {
				return list.key, fmt.Sprintf("%s is not an %s prefix", prefix, r.Family)
			}
		}
	}
	switch {
	case slices.Contains(r.AllProtocols(), Exactly(ICMPv6)) && !r.Covers(IPv6):
		return "protocol", "ipv6-icmp needs IPv6"
	case !r.Covers(IPv4) && !r.Covers(IPv6):
		return "local_ip_prefix", "remote_ip_prefix and local_ip_prefix have no IP version in common"
	}
	return "", ""
}

func portsFault(protocols []Octet, ranges []PortRange) string {
	if len(ranges) == 0 {
		return ""
	}
	for _, protocol := range protocols {
		switch {
		case !protocol.Set:
			return "ports need a protocol: tcp, udp or sctp"
		case !HasPorts(protocol.Value):
			return "the switch matches ports only for tcp, udp and sctp, not for " + ProtocolName(protocol.Value)
		}
	}
	for _, r := range ranges {
		if r.First > r.Last {
			return fmt.Sprintf("port range %s runs backwards", r)
		}
	}
	return ""
}

func ruleDoubt(r *Rule) (key, doubt string) {
	const notAny = `protocol 0 ("ip", "hopopt") matches that number alone, not any protocol`
	for _, protocol := range r.AllProtocols() {
		switch skipped := protocol.isSkippedIn(IPv6) && r.Covers(IPv6); {
		case protocol == Exactly(0) && skipped:
			return "protocol", notAny + "; " + extensionHeaderAdvice(0)
		case protocol == Exactly(0):
			return "protocol", notAny
		case skipped:
			return "protocol", extensionHeaderAdvice(protocol.Value) + "; write the rule for that protocol"
		}
	}
	if r.ICMPType.Set && r.Covers(IPv4) && r.Covers(IPv6) {
		return "icmp_type", "ICMP types mean different things in IPv4 and IPv6; write a rule for each"
	}
	return "", ""
}

var helperProtocols = map[string]uint8{"ftp": TCP, "tftp": UDP}

func helperFault(group *SecurityGroup, r *Rule) string {
	protocol, known := helperProtocols[r.Helper]
	switch {
	case r.Helper == "":
		return ""
	case !known:
		return "helper must be ftp or tftp"
	case r.Action != Allow:
		return "only a rule that allows can have a helper"
	case group.Stateless:
		return "a helper needs a stateful group"
	case r.Protocol != Exactly(protocol) || len(r.Ports) == 0: // Whatever a helper reads can open ports.
		return fmt.Sprintf("helper %s needs protocol %s and the server's ports", r.Helper, ProtocolName(protocol))
	}
	return ""
}
