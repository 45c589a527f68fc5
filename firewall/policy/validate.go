package policy

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"unicode"
)

const maxNameLength = 255

// Problem is a fault in a policy, or with Warning, something that is likely a slip.
type Problem struct {
	// Path leads to the place by the keys (strings) and list positions (ints) of a policy file.
	Path    []any
	Message string
	Warning bool
}

type checker struct {
	index    *Index
	problems []Problem
}

func (c *checker) failf(path []any, format string, args ...any) {
	c.problems = append(c.problems, Problem{Path: path, Message: fmt.Sprintf(format, args...)})
}

func (c *checker) warnf(path []any, format string, args ...any) {
	c.problems = append(c.problems, Problem{Path: path, Message: fmt.Sprintf(format, args...), Warning: true})
}

func at(steps ...any) []any { return steps }

// Problems lists all that is wrong or doubtful in the policy.
func (p *Policy) Problems() []Problem {
	c := &checker{index: NewIndex(p)}
	for i, ethertype := range p.PermittedEthertypes {
		if ethertype < 0x600 {
			c.failf(at("permitted_ethertypes", i), "0x%04x is a frame length, not an ethertype", ethertype)
		} else if slices.Contains([]uint16{0x0800, 0x0806, 0x86dd, 0x8100, 0x88a8, 0x9100}, ethertype) {
			c.failf(at("permitted_ethertypes", i), "ethertype 0x%04x would let IP, ARP or VLAN frames skip the rules", ethertype)
		}
	}
	groups, addressGroups, ports := map[string]bool{}, map[string]bool{}, map[string]bool{}
	for i := range p.SecurityGroups {
		c.name(at("security_groups", i, "name"), "security group", p.SecurityGroups[i].Name, groups)
		c.rules(i, &p.SecurityGroups[i])
	}
	for i, group := range p.AddressGroups {
		c.name(at("address_groups", i, "name"), "address group", group.Name, addressGroups)
	}
	for i := range p.Ports {
		c.name(at("ports", i, "name"), "port", p.Ports[i].Name, ports)
		c.port(i, &p.Ports[i])
	}
	c.clashes(p.Ports)
	return c.problems
}

// Validate returns the policy's faults, without its warnings, or nil.
func (p *Policy) Validate() error {
	var faults []error
	for _, problem := range p.Problems() {
		if !problem.Warning {
			faults = append(faults, errors.New(problem.Message))
		}
	}
	return errors.Join(faults...)
}

func (c *checker) name(path []any, kind, name string, seen map[string]bool) {
	switch {
	case name == "":
		c.failf(path, "a %s needs a name", kind)
	case len(name) > maxNameLength || strings.ContainsFunc(name, unicode.IsControl):
		c.failf(path, "%s name %.64q must be one line of at most %d bytes", kind, name, maxNameLength)
	case seen[name]:
		c.failf(path, "there is already a %s named %q", kind, name)
	}
	seen[name] = true
}

func (c *checker) rules(position int, group *SecurityGroup) {
	for i := range group.Rules {
		rule := &group.Rules[i]
		if key, fault := c.ruleFault(rule); fault != "" {
			c.failf(at("security_groups", position, "rules", i, key), "group %q: %s", group.Label(), fault)
		} else if key, doubt := ruleDoubt(rule); doubt != "" {
			c.warnf(at("security_groups", position, "rules", i, key), "group %q: %s", group.Label(), doubt)
		}
	}
}

func (c *checker) ruleFault(r *Rule) (key, fault string) {
	switch {
	case r.Direction != Ingress && r.Direction != Egress:
		return "direction", "a rule needs a direction: ingress or egress"
	case r.Family != IPv4 && r.Family != IPv6 && r.Family != Both:
		return "ethertype", "ethertype must be IPv4, IPv6 or both"
	case !r.Covers(IPv4) && !r.Covers(IPv6) && r.Protocol == Exactly(ICMPv6):
		return "protocol", "ipv6-icmp needs IPv6"
	case !r.Covers(IPv4) && !r.Covers(IPv6):
		return "remote_ip_prefix", fmt.Sprintf("%s is not an %s prefix", r.RemotePrefix, r.Family)
	case r.RemotePrefix.IsValid() && r.Remote().Name != "", r.RemoteGroup != "" && r.RemoteAddressGroup != "":
		return "", "a rule takes only one of remote_ip_prefix, remote_group and remote_address_group"
	case r.RemoteGroup != "" && c.index.groups[r.RemoteGroup] == nil:
		return "remote_group", fmt.Sprintf("unknown security group %.64q", r.RemoteGroup)
	case r.RemoteAddressGroup != "" && c.index.addressGroups[r.RemoteAddressGroup] == nil:
		return "remote_address_group", fmt.Sprintf("unknown address group %.64q", r.RemoteAddressGroup)
	case r.ICMPCode.Set && !r.ICMPType.Set:
		return "icmp_code", "icmp_code needs icmp_type"
	case r.ICMPType.Set && (!r.Protocol.Set || !IsICMP(r.Protocol.Value)):
		return "icmp_type", "icmp_type needs protocol icmp"
	}
	if fault := portsFault(r.Protocol, r.Ports); fault != "" {
		return "ports", fault
	}
	return "source_ports", portsFault(r.Protocol, r.SourcePorts)
}

func portsFault(protocol Octet, ranges []PortRange) string {
	for _, r := range ranges {
		switch {
		case !protocol.Set:
			return "ports need a protocol: tcp, udp or sctp"
		case !HasPorts(protocol.Value):
			return "the switch matches ports only for tcp, udp and sctp, not for " + ProtocolName(protocol.Value)
		case r.First > r.Last:
			return fmt.Sprintf("port range %s runs backwards", r)
		}
	}
	return ""
}

func ruleDoubt(r *Rule) (key, doubt string) {
	switch {
	case r.Protocol == Exactly(0):
		return "protocol", `protocol 0 ("ip", "hopopt") matches that number alone, not any protocol`
	case r.ICMPType.Set && r.Covers(IPv4) && r.Covers(IPv6):
		return "icmp_type", "ICMP types mean different things in IPv4 and IPv6; write a rule for each"
	}
	return "", ""
}

func (c *checker) port(position int, port *Port) {
	for i, name := range port.SecurityGroups {
		if c.index.groups[name] == nil {
			c.failf(at("ports", position, "security_groups", i), "port %q: unknown security group %.64q", port.Label(), name)
		}
	}
	locatable := port.Interface != "" || len(port.ExternalIDs) > 0
	filtered := !port.Unfiltered && port.Closed == ""
	switch {
	case port.MAC.IsZero() && (filtered || !locatable):
		c.failf(at("ports", position, "mac_address"), "port %q needs a mac_address", port.Label())
	case port.MAC.IsMulticast():
		c.failf(at("ports", position, "mac_address"), "port %q: %s is a multicast address", port.Label(), port.MAC)
	}
	if stateful, stateless := c.index.groupsByKind(port); filtered && stateful != nil && stateless != nil {
		c.failf(at("ports", position, "security_groups"), "port %q mixes stateful group %q with stateless group %q",
			port.Label(), stateful.Label(), stateless.Label())
	}
	if port.Unfiltered && len(port.SecurityGroups) > 0 {
		c.warnf(at("ports", position, "port_security_enabled"),
			"port %q has no port security, so its groups do not filter it", port.Label())
	}
}

// clashes finds what two ports share. Only the switch knows whether they share a network too.
func (c *checker) clashes(ports []Port) {
	byInterface, byMAC, byIP := map[string]*Port{}, map[MAC]*Port{}, map[netip.Addr]*Port{}
	foundByMAC := func(p *Port) bool { return p.Interface == "" && len(p.ExternalIDs) == 0 }
	for i := range ports {
		port := &ports[i]
		if other := byInterface[port.Interface]; other != nil && port.Interface != "" {
			c.failf(at("ports", i, "interface"), "ports %q and %q both name interface %q", other.Label(), port.Label(), port.Interface)
		}
		if other := byMAC[port.MAC]; other != nil && !port.MAC.IsZero() {
			report, consequence := c.warnf, "they must be on different VLANs"
			if foundByMAC(port) || foundByMAC(other) {
				report, consequence = c.failf, "change one, or give each its interface"
			}
			report(at("ports", i, "mac_address"), "ports %q and %q have the same MAC %s; %s", other.Label(), port.Label(), port.MAC, consequence)
		}
		byInterface[port.Interface], byMAC[port.MAC] = port, port
		for j, ip := range port.FixedIPs {
			if other := byIP[ip]; other != nil && other != port {
				c.warnf(at("ports", i, "fixed_ips", j), "ports %q and %q share the address %s", other.Label(), port.Label(), ip)
			}
			byIP[ip] = port
		}
	}
}
