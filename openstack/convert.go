package openstack

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/ovsfw/ovsfw/firewall/policy"
)

// A builder makes a valid policy out of whatever Neutron holds. What it cannot use it leaves out,
// which only ever allows less, and says so in the policy's notices.
type builder struct {
	policy.Policy
	// malformed are the notices about values that Neutron itself would not have accepted.
	malformed []string
}

func (b *builder) noticef(format string, args ...any) {
	b.Notices = append(b.Notices, fmt.Sprintf(format, args...))
}

func (b *builder) malformedf(format string, args ...any) {
	b.malformed = append(b.malformed, fmt.Sprintf(format, args...))
}

func (b *builder) addGroup(from neutronGroup, members []neutronAddress) {
	group := policy.SecurityGroup{Name: string(from.ID), Alias: string(from.Name), Description: string(from.Description), Stateless: from.Stateful.isFalse()}
	group.Members = b.addresses("group", group.Label(), members)
	group.Rules = make([]policy.Rule, 0, len(from.Rules))
	for i := range from.Rules {
		if rule, err := convertRule(&from.Rules[i]); err != nil {
			b.malformedf("group %q: rule %s: %v", group.Label(), cmp.Or(string(from.Rules[i].ID), strconv.Itoa(i+1)), err)
		} else {
			group.Rules = append(group.Rules, rule)
		}
	}
	b.SecurityGroups = append(b.SecurityGroups, group)
}

func (b *builder) addAddressGroup(from neutronAddressGroup) {
	group := policy.AddressGroup{Name: string(from.ID), Alias: string(from.Name), Description: string(from.Description)}
	for _, text := range from.Addresses {
		for _, address := range b.addresses("address group", group.Label(), []neutronAddress{{IP: text}}) {
			group.Addresses = append(group.Addresses, address.Prefix)
		}
	}
	slices.SortFunc(group.Addresses, netip.Prefix.Compare)
	b.AddressGroups = append(b.AddressGroups, group)
}

func (b *builder) addresses(kind, label string, from []neutronAddress) []policy.Address {
	addresses := make([]policy.Address, 0, len(from))
	for _, address := range from {
		prefix, err := policy.ParsePrefix(string(address.IP))
		var mac policy.MAC
		if err == nil && address.MAC != "" {
			mac, err = policy.ParseMAC(string(address.MAC))
		}
		if err != nil {
			b.malformedf("%s %q: %v", kind, label, err)
			continue
		}
		addresses = append(addresses, policy.Address{Prefix: prefix, MAC: mac})
	}
	return addresses
}

func (b *builder) addPort(from *neutronPort) {
	port := policy.Port{
		Name: string(from.ID), Alias: string(from.Name), Description: string(from.Description),
		ExternalIDs: map[string]string{"iface-id": string(from.ID)},
		Network:     string(from.Network), Project: string(from.Project),
		Unfiltered: from.trusted(), Migrating: from.Profile.MigratingTo != "",
	}
	var err error
	if port.MAC, err = policy.ParseMAC(string(from.MAC)); err != nil && !port.Unfiltered {
		port.Closed = err.Error()
		b.malformedf("port %q: %v", port.Label(), err)
	}
	if from.AdminStateUp.isFalse() {
		port.Closed = "it is administratively down"
	}
	for _, address := range b.addresses("port", port.Label(), from.FixedIPs) {
		port.FixedIPs = append(port.FixedIPs, address.Prefix.Addr())
	}
	port.AddressPairs = b.addresses("port", port.Label(), from.AddressPairs)
	for _, group := range from.SecurityGroups {
		if group != "" {
			port.SecurityGroups = append(port.SecurityGroups, string(group))
		}
	}
	b.Ports = append(b.Ports, port)
}

func convertRule(from *neutronRule) (policy.Rule, error) {
	rule := policy.Rule{
		ID: string(from.ID), Description: string(from.Description), Direction: policy.Direction(strings.ToLower(string(from.Direction))),
		RemoteGroup: string(from.RemoteGroup), RemoteAddressGroup: string(from.RemoteAddressGroup.value),
	}
	var protocolErr, prefixErr, portsErr, sourcePortsErr error
	if from.Protocol != "" {
		rule.Protocol, protocolErr = policy.ParseProtocol(string(from.Protocol))
	}
	if prefix := cmp.Or(from.RemotePrefix, from.SourcePrefix, from.DestinationPrefix); prefix != "" {
		// Some clients print "anywhere" beside a remote group, which must not become the remote.
		rule.RemotePrefix, prefixErr = policy.ParsePrefix(string(prefix))
		if rule.RemotePrefix.Bits() == 0 && rule.Remote().Name != "" {
			rule.RemotePrefix = netip.Prefix{}
		}
	}
	if rule.Protocol.Set && policy.IsICMP(rule.Protocol.Value) {
		rule.ICMPType, portsErr = parseOctet(from.PortMin)
		rule.ICMPCode, sourcePortsErr = parseOctet(from.PortMax)
	} else {
		rule.Ports, portsErr = parsePorts(from.PortMin, from.PortMax)
		rule.SourcePorts, sourcePortsErr = parsePorts(from.SourcePortMin, from.SourcePortMax)
	}
	for _, family := range []policy.Family{policy.IPv4, policy.IPv6} {
		if strings.EqualFold(string(cmp.Or(from.Ethertype, "IPv4")), string(family)) {
			rule.Family = family
		}
	}
	switch {
	case rule.Direction != policy.Ingress && rule.Direction != policy.Egress:
		return rule, fmt.Errorf("direction %.32q is neither ingress nor egress", from.Direction)
	case rule.Family == "":
		return rule, fmt.Errorf("ethertype %.32q is neither IPv4 nor IPv6", from.Ethertype)
	}
	return rule, cmp.Or(protocolErr, prefixErr, portsErr, sourcePortsErr)
}

func parseOctet(text value) (policy.Octet, error) {
	if text == "" {
		return policy.Octet{}, nil
	}
	number, err := strconv.ParseUint(string(text), 10, 8)
	if err != nil {
		return policy.Octet{}, fmt.Errorf("ICMP type or code %.32q is not a number from 0 to 255", text)
	}
	return policy.Exactly(uint8(number)), nil
}

func parsePorts(first, last value) ([]policy.PortRange, error) {
	if first == "" && last == "" {
		return nil, nil
	}
	low, lowErr := strconv.ParseUint(string(first), 10, 16)
	high, highErr := strconv.ParseUint(string(last), 10, 16)
	if errors.Join(lowErr, highErr) != nil {
		return nil, fmt.Errorf("%.32q to %.32q is not a range of ports", first, last)
	}
	return []policy.PortRange{{First: uint16(low), Last: uint16(high)}}, nil
}

// missing lists the groups that ports and rules name, and that have not been added.
func (b *builder) missing() []policy.Remote {
	known := map[policy.Remote]bool{{}: true}
	for _, group := range b.SecurityGroups {
		known[policy.Remote{Name: group.Name}] = true
	}
	for _, group := range b.AddressGroups {
		known[policy.Remote{Name: group.Name, IsAddressGroup: true}] = true
	}
	var missing []policy.Remote
	need := func(remote policy.Remote) {
		if !known[remote] {
			missing = append(missing, remote)
			known[remote] = true
		}
	}
	for i := range b.Ports {
		for _, name := range b.Ports[i].SecurityGroups {
			need(policy.Remote{Name: name})
		}
	}
	for _, group := range b.SecurityGroups {
		for i := range group.Rules {
			need(group.Rules[i].Remote())
		}
	}
	return missing
}

// finish stands empty groups in for missing ones, skips the rules that cannot be enforced, and
// closes the ports.
func (b *builder) finish() *policy.Policy {
	for _, remote := range b.missing() {
		b.noticef("group %s was not found, and counts as empty", remote.Name)
		if remote.IsAddressGroup {
			b.AddressGroups = append(b.AddressGroups, policy.AddressGroup{Name: remote.Name})
		} else {
			b.SecurityGroups = append(b.SecurityGroups, policy.SecurityGroup{Name: remote.Name})
		}
	}
	for _, fault := range b.malformed {
		b.noticef("skipped: %s", fault)
	}
	skipped := map[int]map[int]bool{}                       // The positions of faulty rules, by that of their group.
	for _, problem := range slices.Backward(b.Problems()) { // Backwards, so that a port's first fault stands.
		position, _ := problem.Path[1].(int)
		switch isRule := len(problem.Path) > 3 && problem.Path[2] == "rules"; {
		case isRule && problem.Warning:
			b.noticef("%s", problem.Message)
		case isRule:
			group := &b.SecurityGroups[position]
			i, _ := problem.Path[3].(int)
			b.noticef("skipped rule %s: %s", cmp.Or(group.Rules[i].ID, strconv.Itoa(i+1)), problem.Message)
			if skipped[position] == nil {
				skipped[position] = map[int]bool{}
			}
			skipped[position][i] = true
		case problem.Path[0] == "ports" && !problem.Warning: // Shared addresses are normal in a cloud.
			port := &b.Ports[position]
			port.Closed = problem.Message
			if port.MAC.IsMulticast() {
				port.MAC = policy.MAC{}
			}
		}
	}
	for position, faulty := range skipped {
		group := &b.SecurityGroups[position]
		group.Rules = withoutRules(group.Rules, faulty)
	}
	return &b.Policy
}

// withoutRules returns a copy, because the previous policy may share the rules.
func withoutRules(rules []policy.Rule, positions map[int]bool) []policy.Rule {
	kept := make([]policy.Rule, 0, len(rules)-len(positions))
	for i, rule := range rules {
		if !positions[i] {
			kept = append(kept, rule)
		}
	}
	return kept
}
