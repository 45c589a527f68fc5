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
	c.names(p)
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
	switch {
	case port.VLAN > HighestVLAN:
		c.failf(at("ports", position, "vlan"), "port %.255q: a VLAN is from 1 to %d", port.Label(), HighestVLAN)
	case port.VLAN != 0 && port.Unfiltered:
		c.failf(at("ports", position, "port_security_enabled"), "port %.255q: %s", port.Label(), WholeInterfaceOnly)
	}
	if port.Unfiltered && len(port.SecurityGroups) > 0 {
		c.warnf(at("ports", position, "port_security_enabled"),
			"port %.255q has no port security, so its groups do not filter it", port.Label())
	}
	if port.Unfiltered && port.Audit {
		c.warnf(at("ports", position, "mode"), "port %.255q has no port security, so there is nothing to audit", port.Label())
	}
}

// WholeInterfaceOnly says why no VLAN of a trunk can be without port security while another has it.
const WholeInterfaceOnly = `port security can be off only for a whole interface; to open one VLAN, give it "anti_spoofing: mac" and rules that allow everything`

// clashes finds what two ports share. Unless both have a VLAN, only the switch knows whether they share a network too.
func (c *checker) clashes(ports []Port) {
	byInterface := map[string][]*Port{}
	byMAC := map[MAC][]*Port{}
	byIP := map[netip.Addr][]*Port{}
	for i := range ports {
		port := &ports[i]
		if port.Interface != "" {
			c.sameInterface(i, port, byInterface[port.Interface])
			byInterface[port.Interface] = append(byInterface[port.Interface], port)
		}
		if !port.MAC.IsZero() {
			c.sameMAC(i, port, byMAC[port.MAC])
			byMAC[port.MAC] = append(byMAC[port.MAC], port)
		}
		for j, ip := range port.FixedIPs {
			mayMeet := func(other *Port) bool { return other != port && VLAN(other.VLAN).MayBe(VLAN(port.VLAN)) }
			if other := lastThat(byIP[ip], mayMeet); other != nil && ip.IsValid() {
				c.warnf(at("ports", i, "fixed_ips", j),
					"ports %.255q and %.255q share the address %s", other.Label(), port.Label(), ip)
			}
			byIP[ip] = append(byIP[ip], port)
		}
	}
}

func lastThat(ports []*Port, is func(*Port) bool) *Port {
	for _, port := range slices.Backward(ports) {
		if is(port) {
			return port
		}
	}
	return nil
}

func (c *checker) sameInterface(position int, port *Port, earlier []*Port) {
	other := lastThat(earlier, func(other *Port) bool { return other.VLAN == port.VLAN || other.Unfiltered != port.Unfiltered })
	switch {
	case other == nil:
	case other.VLAN != port.VLAN:
		c.failf(at("ports", position, "interface"), "ports %.255q and %.255q: %s", other.Label(), port.Label(), WholeInterfaceOnly)
	default:
		c.failf(at("ports", position, "interface"), "ports %.255q and %.255q both name interface %.255q; on a trunk, give each its own vlan",
			other.Label(), port.Label(), port.Interface)
	}
}

func (c *checker) sameMAC(position int, port *Port, earlier []*Port) {
	other := lastThat(earlier, func(other *Port) bool { return other.VLAN == port.VLAN })
	if other == nil {
		return
	}
	foundByMAC := func(p *Port) bool { return p.Interface == "" && len(p.ExternalIDs) == 0 }
	report := c.warnf
	consequence := "they must be on different VLANs"
	if foundByMAC(port) || foundByMAC(other) {
		report = c.failf
		consequence = "change one, or give each its interface"
	}
	report(at("ports", position, "mac_address"),
		"ports %.255q and %.255q have the same MAC %s; %s", other.Label(), port.Label(), port.MAC, consequence)
}
