package policy

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"unicode"
)

const (
	maxNameLength = 255
	// manyProblems is where the list of problems turns brief.
	manyProblems = 1000
)

// Problem is a fault in a policy, or with Warning, something that is likely a slip.
type Problem struct {
	// Path leads to the place by the keys (strings) and list positions (ints) of a policy file.
	// It starts with a top-level key and a position. For a nil policy, that key is empty.
	Path    []any
	Message string
	Warning bool
}

type checker struct {
	index    *Index
	problems []Problem
}

func (c *checker) failf(path []any, format string, args ...any) {
	if len(c.problems) >= manyProblems && c.repeatsLastFault(path) {
		return
	}
	c.problems = append(c.problems, Problem{Path: path, Message: fmt.Sprintf(format, args...)})
}

// repeatsLastFault reports whether path is in the port or group of the last fault. A rule is never
// a repeat, because a source that skips faulty rules must learn of each.
func (c *checker) repeatsLastFault(path []any) bool {
	last := c.problems[len(c.problems)-1]
	isRule := len(path) > 2 && path[2] == "rules"
	return !isRule && !last.Warning && slices.Equal(last.Path[:2], path[:2])
}

func (c *checker) warnf(path []any, format string, args ...any) {
	if len(c.problems) < manyProblems {
		c.problems = append(c.problems, Problem{Path: path, Message: fmt.Sprintf(format, args...), Warning: true})
	}
}

func at(steps ...any) []any { return steps }

// Problems lists what is wrong or doubtful in the policy. After the first thousand it leaves out
// warnings and repeats, but every faulty port, group and rule is still named.
func (p *Policy) Problems() []Problem {
	if p == nil {
		return []Problem{{Path: at("", 0), Message: "there is no policy"}}
	}
	c := &checker{index: NewIndex(p)}
	for i, ethertype := range p.PermittedEthertypes {
		c.ethertype(at("permitted_ethertypes", i), ethertype)
	}
	groups := map[string]bool{}
	addressGroups := map[string]bool{}
	ports := map[string]bool{}
	for i := range p.SecurityGroups {
		c.name(at("security_groups", i, "name"), "security group", p.SecurityGroups[i].Name, groups)
		c.members(i, &p.SecurityGroups[i])
		c.rules(i, &p.SecurityGroups[i])
	}
	for i := range p.AddressGroups {
		c.name(at("address_groups", i, "name"), "address group", p.AddressGroups[i].Name, addressGroups)
		c.addressGroup(i, &p.AddressGroups[i])
	}
	for i := range p.Ports {
		c.name(at("ports", i, "name"), "port", p.Ports[i].Name, ports)
		c.port(i, &p.Ports[i])
		c.portAddresses(i, &p.Ports[i])
	}
	c.clashes(p.Ports)
	c.template(p.UnknownPorts)
	for i := range p.Tests {
		if key, fault := testFault(&p.Tests[i]); fault != "" {
			c.failf(at("tests", i, key), "test %d: %s", i+1, fault)
		}
	}
	c.additions(p)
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

func (c *checker) ethertype(path []any, ethertype uint16) {
	switch {
	case ethertype < 0x600:
		c.failf(path, "0x%04x is a frame length, not an ethertype", ethertype)
	case slices.Contains([]uint16{0x0800, 0x0806, 0x86dd, 0x8100, 0x88a8, 0x9100}, ethertype):
		c.failf(path, "ethertype 0x%04x would let IP, ARP or VLAN frames skip the rules", ethertype)
	}
}

func (c *checker) members(position int, group *SecurityGroup) {
	for i, member := range group.Members {
		if !member.Prefix.IsValid() {
			c.failf(at("security_groups", position, "members", i),
				"group %.255q: member %d is not a valid address or prefix", group.Label(), i+1)
		}
	}
}

func (c *checker) addressGroup(position int, group *AddressGroup) {
	for _, list := range []struct {
		key      string
		prefixes []netip.Prefix
	}{{"addresses", group.Addresses}, {"file", group.Listed}, {"except", group.Except}} {
		for i, prefix := range list.prefixes {
			if !prefix.IsValid() {
				c.failf(at("address_groups", position, list.key, i),
					"address group %.255q: entry %d is not a valid address or prefix", group.Label(), i+1)
			}
		}
	}
}

// additions checks what the daemon or a fleet has added to a policy.
func (c *checker) additions(p *Policy) {
	for i, block := range p.Blocks {
		if !block.IsSound() {
			c.failf(at("blocks", i), "block %d is not a valid address or prefix", i+1)
		}
		if network, _ := ParseNetwork(string(block.Network)); network != block.Network {
			c.failf(at("blocks", i), "block %d is not on a valid network", i+1)
		}
	}
	for i, learned := range p.Learned {
		if !isPlain(learned.Address) {
			c.failf(at("learned", i), "learned address %d is not a valid address without a zone", i+1)
		}
	}
}

func isPlain(ip netip.Addr) bool { return ip.IsValid() && ip.Zone() == "" }

func (c *checker) template(template *Template) {
	if template == nil {
		return
	}
	for i, name := range template.SecurityGroups {
		if c.index.groups[name] == nil {
			c.failf(at("unknown_ports", 0, "security_groups", i), "unknown_ports: unknown security group %.64q", name)
		}
	}
	stateful, stateless := c.index.groupsByKind(&Port{SecurityGroups: template.SecurityGroups})
	switch learns := template.Learn != (Learn{}); {
	case template.Closed && (learns || template.Audit || len(template.SecurityGroups) > 0):
		c.failf(at("unknown_ports", 0), "unknown_ports is either closed or a template, not both")
	case stateful != nil && stateless != nil:
		c.failf(at("unknown_ports", 0, "security_groups"), "unknown_ports mixes stateful group %.255q with stateless group %.255q",
			stateful.Label(), stateless.Label())
	case !template.Closed && !learns:
		c.warnf(at("unknown_ports", 0), `unknown_ports learns nothing, so those VMs have no address to send from; add "learn: [dhcp, ipv6]"`)
	}
}

// testFault checks that a test asks something. Whether the policy passes it is no part of being valid,
// which a stored policy must stay when its rules expire.
func testFault(t *Test) (key, fault string) {
	switch {
	case t.From == "" || t.To == "":
		return "", "from and to are both needed, each an address or a port's name"
	case !t.Expect.isKnown():
		return "expect", "expect must be allow, drop or reject"
	case t.Family != "" && t.Family != IPv4 && t.Family != IPv6:
		return "ethertype", "ethertype must be IPv4 or IPv6"
	case HasPorts(t.Protocol) && t.Port == 0:
		return "port", ProtocolName(t.Protocol) + " needs a port"
	case !HasPorts(t.Protocol) && (t.Port != 0 || t.SourcePort != 0):
		return "port", ProtocolName(t.Protocol) + " has no ports"
	case !IsICMP(t.Protocol) && (t.ICMPType.Set || t.ICMPCode != 0):
		return "icmp_type", "icmp_type and icmp_code need protocol icmp"
	}
	return "", ""
}

func (a Action) isKnown() bool { return a == Allow || a == Drop || a == Reject }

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

func (c *checker) portAddresses(position int, port *Port) {
	for i, ip := range port.FixedIPs {
		if !isPlain(ip) {
			c.failf(at("ports", position, "fixed_ips", i),
				"port %.255q: fixed IP %d is not a valid address without a zone", port.Label(), i+1)
		}
	}
	if slices.ContainsFunc(port.LearnedIPs, func(ip netip.Addr) bool { return !isPlain(ip) }) {
		c.failf(at("ports", position, "learn"), "port %.255q has learned an address that is not valid", port.Label())
	}
	for i, pair := range port.AddressPairs {
		if !pair.Prefix.IsValid() {
			c.failf(at("ports", position, "allowed_address_pairs", i),
				"port %.255q: address pair %d is not a valid address or prefix", port.Label(), i+1)
		}
	}
}

func (c *checker) name(path []any, kind, name string, seen map[string]bool) {
	switch {
	case name == "":
		c.failf(path, "%s needs a name", withArticle(kind))
	case len(name) > maxNameLength || strings.ContainsFunc(name, unicode.IsControl):
		c.failf(path, "%s name %.64q must be one line of at most %d bytes", kind, name, maxNameLength)
	case seen[name]:
		c.failf(path, "there is already %s named %.255q", withArticle(kind), name)
	}
	seen[name] = true
}

func withArticle(kind string) string {
	if strings.HasPrefix(kind, "a") {
		return "an " + kind
	}
	return "a " + kind
}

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
	case r.RemotePrefix != netip.Prefix{} && !r.RemotePrefix.IsValid(): // Only the zero value means anywhere.
		return "remote_ip_prefix", "remote_ip_prefix is not a valid prefix"
	case !r.Covers(IPv4) && !r.Covers(IPv6) && r.Protocol == Exactly(ICMPv6):
		return "protocol", "ipv6-icmp needs IPv6"
	case !r.Covers(IPv4) && !r.Covers(IPv6):
		return "remote_ip_prefix", fmt.Sprintf("%s is not an %s prefix", r.RemotePrefix, r.Family)
	case r.RemotePrefix.IsValid() && r.Remote().Name != "", r.RemoteGroup != "" && r.RemoteAddressGroup != "":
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
	case r.ICMPType.Set && (!r.Protocol.Set || !IsICMP(r.Protocol.Value)):
		return "icmp_type", "icmp_type needs protocol icmp"
	}
	if fault := helperFault(group, r); fault != "" {
		return "helper", fault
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
	const notAny = `protocol 0 ("ip", "hopopt") matches that number alone, not any protocol`
	skipped := r.Covers(IPv6) && !r.CanMatch(IPv6)
	switch {
	case r.Protocol == Exactly(0) && skipped:
		return "protocol", notAny + "; " + extensionHeaderAdvice(0)
	case r.Protocol == Exactly(0):
		return "protocol", notAny
	case skipped:
		return "protocol", extensionHeaderAdvice(r.Protocol.Value) + "; write the rule for that protocol"
	case r.ICMPType.Set && r.Covers(IPv4) && r.Covers(IPv6):
		return "icmp_type", "ICMP types mean different things in IPv4 and IPv6; write a rule for each"
	}
	return "", ""
}

func (c *checker) port(position int, port *Port) {
	for i, name := range port.SecurityGroups {
		if c.index.groups[name] == nil {
			c.failf(at("ports", position, "security_groups", i),
				"port %.255q: unknown security group %.64q", port.Label(), name)
		}
	}
	locatable := port.Interface != "" || len(port.ExternalIDs) > 0
	filtered := !port.Unfiltered && port.Closed == ""
	switch {
	case port.MAC.IsZero() && (filtered || !locatable):
		c.failf(at("ports", position, "mac_address"), "port %.255q needs a mac_address", port.Label())
	case port.MAC.IsMulticast():
		c.failf(at("ports", position, "mac_address"), "port %.255q: %s is a multicast address", port.Label(), port.MAC)
	}
	if stateful, stateless := c.index.groupsByKind(port); filtered && stateful != nil && stateless != nil {
		c.failf(at("ports", position, "security_groups"), "port %.255q mixes stateful group %.255q with stateless group %.255q",
			port.Label(), stateful.Label(), stateless.Label())
	}
	if port.Unfiltered && len(port.SecurityGroups) > 0 {
		c.warnf(at("ports", position, "port_security_enabled"),
			"port %.255q has no port security, so its groups do not filter it", port.Label())
	}
	if port.Unfiltered && port.Audit {
		c.warnf(at("ports", position, "mode"), "port %.255q has no port security, so there is nothing to audit", port.Label())
	}
}

// clashes finds what two ports share. Only the switch knows whether they share a network too.
func (c *checker) clashes(ports []Port) {
	byInterface := map[string]*Port{}
	byMAC := map[MAC]*Port{}
	byIP := map[netip.Addr]*Port{}
	foundByMAC := func(p *Port) bool { return p.Interface == "" && len(p.ExternalIDs) == 0 }
	for i := range ports {
		port := &ports[i]
		if other := byInterface[port.Interface]; other != nil && port.Interface != "" {
			c.failf(at("ports", i, "interface"),
				"ports %.255q and %.255q both name interface %.255q", other.Label(), port.Label(), port.Interface)
		}
		if other := byMAC[port.MAC]; other != nil && !port.MAC.IsZero() {
			report := c.warnf
			consequence := "they must be on different VLANs"
			if foundByMAC(port) || foundByMAC(other) {
				report = c.failf
				consequence = "change one, or give each its interface"
			}
			report(at("ports", i, "mac_address"),
				"ports %.255q and %.255q have the same MAC %s; %s", other.Label(), port.Label(), port.MAC, consequence)
		}
		byInterface[port.Interface] = port
		byMAC[port.MAC] = port
		for j, ip := range port.FixedIPs {
			if other := byIP[ip]; other != nil && other != port && ip.IsValid() {
				c.warnf(at("ports", i, "fixed_ips", j),
					"ports %.255q and %.255q share the address %s", other.Label(), port.Label(), ip)
			}
			byIP[ip] = port
		}
	}
}
