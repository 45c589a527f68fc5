package policyfile

import (
	"fmt"
	"net/netip"

	"go.yaml.in/yaml/v4"

	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/firewall/policyfile/yamltree"
)

func (d *decoder) pair(node *yaml.Node) (pair policy.Address) {
	if yamltree.Resolve(node).Kind == yaml.ScalarNode {
		return policy.Address{Prefix: d.prefix(node, "address")}
	}
	before := len(d.faults)
	d.fields(node, "an address", pairKeys, func(key string, value *yaml.Node) {
		if key == "ip_address" {
			pair.Prefix = d.prefix(value, key)
		} else {
			pair.MAC = scalar(d, value, key, policy.ParseMAC)
		}
	})
	if !pair.Prefix.IsValid() && len(d.faults) == before {
		d.failf(node, "ip_address is missing")
	}
	if len(d.faults) > before { // The policy is refused already. Spare the user errors that only follow.
		pair.Prefix = policy.HostPrefix(netip.IPv4Unspecified())
	}
	return pair
}

func (d *decoder) port(node *yaml.Node) (port policy.Port) {
	d.fields(node, "a port", portKeys, func(key string, value *yaml.Node) {
		switch key {
		case "name":
			port.Name = d.text(value, key)
		case "description":
			port.Description = d.text(value, key)
		case "interface":
			port.Interface = d.text(value, key)
		case "external_ids":
			port.ExternalIDs = d.externalIDs(value)
		case "mac_address":
			port.MAC = scalar(d, value, key, policy.ParseMAC)
		case "fixed_ips":
			port.FixedIPs = scalars(d, value, key, parseFixedIP)
		case "security_groups":
			port.SecurityGroups = d.names(value, key)
		case "allowed_address_pairs":
			port.AddressPairs = each(d, value, key, d.pair)
		case "port_security_enabled":
			port.Unfiltered = !d.boolean(value, key)
		case "conntrack_limit":
			port.ConntrackLimit = uint32(d.number(value, key, 32))
		case "learn":
			port.Learn = d.learn(value, key)
		case "serves":
			words := d.keywords(value, key, "dhcp", "router_advertisements")
			port.Serves = policy.Serves{DHCP: words["dhcp"], RouterAdvertisements: words["router_advertisements"]}
		case "mode":
			port.Audit = d.audits(value, key)
		case "log_drops":
			port.LogDrops = d.boolean(value, key)
		}
	})
	return port
}

func (d *decoder) learn(node *yaml.Node, key string) policy.Learn {
	words := d.keywords(node, key, "dhcp", "ipv6")
	return policy.Learn{DHCP: words["dhcp"], IPv6: words["ipv6"]}
}

func (d *decoder) audits(node *yaml.Node, key string) bool {
	return d.keyword(node, key, "enforce", "audit") == "audit"
}

func parseFixedIP(text string) (netip.Addr, error) {
	prefix, err := policy.ParsePrefix(text)
	if err == nil && !prefix.IsSingleIP() {
		err = fmt.Errorf("%.64q is a prefix; give the address alone, or put the prefix in allowed_address_pairs", text)
	}
	return prefix.Addr(), err
}

func (d *decoder) externalIDs(node *yaml.Node) map[string]string {
	if mapping := yamltree.Resolve(node); mapping.Kind != yaml.MappingNode || len(yamltree.Pairs(node)) == 0 {
		d.failf(node, "external_ids must be a mapping with at least one key, such as {iface-id: UUID}")
		return nil
	}
	ids := map[string]string{}
	for _, pair := range yamltree.Pairs(node) {
		if _, repeated := ids[pair.Name]; repeated {
			d.failf(pair.Key, "%.64s is given twice", pair.Name)
		}
		ids[d.text(pair.Key, "a key of external_ids")] = d.text(pair.Value, "external_ids")
	}
	return ids
}
