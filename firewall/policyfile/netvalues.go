package policyfile

import (
	"errors"
	"fmt"
	"math"
	"net/netip"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/firewall/policyfile/yamltree"
)

// These are the values that name addresses, protocols and ports.

var (
	mac     = scalar(policy.ParseMAC, matching(`^([0-9a-fA-F]{2}[:.-]?){5}[0-9a-fA-F]{2}$`))
	prefix  = scalar(policy.ParsePrefix, matching(`^[0-9a-fA-F:.]+(/[0-9]{1,3})?$`)).checkedBy(warnOfShortLength)
	fixedIP = scalar(parseFixedIP, prefix.schema)
	peers   = converted(prefix, policy.Unmap, policy.Unmap)
	// resolvers are in order, so that two files which list the same ones agree.
	resolvers   = converted(listOf(scalar(parseResolver, prefix.schema)), sortedAddresses, sortedAddresses)
	namePattern = scalar(policy.ParseNamePattern, line.schema)
	// shortPrefix writes a single address without its length.
	shortPrefix = prefix.writtenAs(func(p netip.Prefix) any { return policy.FormatPrefix(p) })

	ethertype = scalar(policy.ParseEthertype, anyOf(between(0x600, math.MaxUint16), matching(`^0[xX][0-9a-fA-F]{3,4}$`))).
			writtenAs(func(number uint16) any { return fmt.Sprintf("0x%04x", number) })
)

func warnOfShortLength(p *parser, node *yaml.Node, key string, _ netip.Prefix) {
	if doubt := lengthDoubt(p.text(node, key)); doubt != "" {
		p.warnf(node, "%s: %s", key, doubt)
	}
}

// lengthDoubt finds a host's address with a length that has likely lost a digit, as /2 for /32 or /24.
// An interface's address with its network's length, such as 10.1.2.3/24, is common and means what it says.
func lengthDoubt(text string) string {
	prefix, err := netip.ParsePrefix(text)
	if err != nil || prefix == prefix.Masked() || prefix.Bits() >= policy.LargestNetwork(prefix.Addr()) {
		return ""
	}
	return fmt.Sprintf("%s means all of %s; write that if you mean it, or else mend the length", prefix, prefix.Masked())
}

func parseFixedIP(text string) (netip.Addr, error) {
	prefix, err := policy.ParsePrefix(text)
	if err == nil && !prefix.IsSingleIP() {
		err = fmt.Errorf("%.64q is a prefix; give the address alone, or put the prefix in allowed_address_pairs", text)
	}
	return prefix.Addr(), err
}

func parseResolver(text string) (netip.Addr, error) {
	ip, err := netip.ParseAddr(text)
	if err != nil {
		return ip, fmt.Errorf("%.64q is not one IP address, without a port", text)
	}
	return ip.Unmap(), nil
}

func sortedAddresses(addresses []netip.Addr) []netip.Addr {
	return slices.Compact(slices.SortedFunc(slices.Values(addresses), netip.Addr.Compare))
}

// addressPair is a prefix alone, or a mapping that may add a MAC.
var addressPair = value[policy.Address]{
	read: func(p *parser, node *yaml.Node, key string) policy.Address {
		if yamltree.Resolve(node).Kind == yaml.ScalarNode {
			return policy.Address{Prefix: prefix.read(p, node, "address")}
		}
		return addressKeys.read(p, node, key)
	},
	write:  addressKeys.write,
	schema: anyOf(prefix.schema, addressKeys.schema()),
}

var member = addressPair.writtenAs(func(a policy.Address) any {
	if a.MAC.IsZero() {
		return shortPrefix.write(a.Prefix)
	}
	return addressKeys.write(a)
})

var (
	protocol = scalar(parseProtocol, anyOf(keyword(append(policy.ProtocolNames(), "any")...).schema, octet.schema, matching(`^[0-9]{1,3}$`))).
			writtenAs(func(o policy.Octet) any { return policy.ProtocolName(o.Value) })
	oneProtocol = converted(protocol.checkedBy(refuseAnyProtocol), func(o policy.Octet) uint8 { return o.Value }, policy.Exactly)
)

func parseProtocol(text string) (policy.Octet, error) {
	protocol, err := policy.ParseProtocol(text)
	if err != nil {
		if nearest := yamltree.Nearest(strings.ToLower(text), policy.ProtocolNames()); nearest != "" {
			err = fmt.Errorf("unknown protocol %.64q; did you mean %q?", text, nearest)
		}
	}
	return protocol, err
}

func refuseAnyProtocol(p *parser, node *yaml.Node, _ string, read policy.Octet) {
	if !read.Set {
		p.failf(node, "a test is about one packet, so it needs one protocol")
	}
}

func protocolsOf(r *policy.Rule) []policy.Octet {
	if !r.NamesProtocols() {
		return nil
	}
	return r.AllProtocols()
}

var (
	aPort      = anyOf(number[uint16]().schema, keyword(policy.ServiceNames()...).schema)
	onePort    = scalar(parsePort, aPort)
	portRanges = oneOrMore(scalar(parsePortRange, anyOf(aPort, matching(`^[0-9]{1,5}([-:][0-9]{1,5})?$`))).writtenAs(writePortRange))

	vlan = scalar(parseVLAN, between(1, policy.HighestVLAN))
)

func parseVLAN(text string) (uint16, error) {
	tag, err := parseNumber[uint16](text)
	if err != nil || tag == 0 || tag > policy.HighestVLAN {
		return 0, fmt.Errorf("%.64q is not a VLAN from 1 to %d; for untagged frames, remove the key", text, policy.HighestVLAN)
	}
	return tag, nil
}

func writePortRange(r policy.PortRange) any {
	if r.First == r.Last {
		return r.First
	}
	return r.String()
}

func parsePortRange(text string) (policy.PortRange, error) {
	if port, isService := policy.ServicePort(text); isService {
		return policy.PortRange{First: port, Last: port}, nil
	}
	first, last, isRange := strings.Cut(strings.ReplaceAll(text, ":", "-"), "-")
	if !isRange {
		last = first
	}
	low, lowErr := parseNumber[uint16](first)
	high, highErr := parseNumber[uint16](last)
	if lowErr != nil || highErr != nil {
		if nearest := yamltree.Nearest(strings.ToLower(text), policy.ServiceNames()); nearest != "" {
			return policy.PortRange{}, fmt.Errorf("unknown service %.64q; did you mean %q? Otherwise write its number", text, nearest)
		}
		return policy.PortRange{}, fmt.Errorf("%.64q is not a port from 0 to 65535, a known service such as ssh, a range such as 80-90, or a list such as [80, 443]", text)
	}
	return policy.PortRange{First: low, Last: high}, nil
}

func parsePort(text string) (uint16, error) {
	ports, err := parsePortRange(text)
	if err == nil && ports.First != ports.Last {
		err = errors.New("a test is about one packet, so it needs one port")
	}
	return ports.First, err
}
