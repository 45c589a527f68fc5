package policyfile

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"

	"go.yaml.in/yaml/v4"

	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/firewall/policyfile/yamltree"
)

func (d *decoder) rule(node *yaml.Node) (rule policy.Rule) {
	before := len(d.faults)
	d.fields(node, "a rule", ruleKeys, func(key string, value *yaml.Node) {
		switch key {
		case "description":
			rule.Description = d.text(value, key)
		case "direction":
			rule.Direction = policy.Direction(d.keyword(value, key, string(policy.Ingress), string(policy.Egress)))
		case "ethertype":
			rule.Family = policy.Family(d.keyword(value, key, string(policy.IPv4), string(policy.IPv6), string(policy.Both)))
		case "protocol":
			rule.Protocol = scalar(d, value, key, parseProtocol)
		case "ports":
			rule.Ports = d.ports(value, key)
		case "source_ports":
			rule.SourcePorts = d.ports(value, key)
		case "icmp_type":
			rule.ICMPType = policy.Exactly(uint8(d.number(value, key, 8)))
		case "icmp_code":
			rule.ICMPCode = policy.Exactly(uint8(d.number(value, key, 8)))
		case "remote_ip_prefix":
			rule.RemotePrefix = d.prefix(value, key)
		case "remote_group":
			rule.RemoteGroup = d.text(value, key)
		case "remote_address_group":
			rule.RemoteAddressGroup = d.text(value, key)
		case "action":
			rule.Action = d.action(value, key)
		case "log":
			rule.Log = d.boolean(value, key)
		case "helper":
			rule.Helper = d.keyword(value, key, "ftp", "tftp")
		case "expires":
			rule.Expires = d.expiry(value, key)
		}
	})
	rule.Family = cmp.Or(rule.Family, rule.ImpliedFamily())
	if len(d.faults) > before { // The policy is refused already. Spare the user errors that only follow.
		return policy.Rule{
			Direction: policy.Ingress, Family: policy.Both,
			RemoteGroup: rule.RemoteGroup, RemoteAddressGroup: rule.RemoteAddressGroup,
		}
	}
	return rule
}

func (d *decoder) action(node *yaml.Node, key string) policy.Action {
	if word := d.keyword(node, key, "allow", "drop", "reject"); word != "allow" {
		return policy.Action(word)
	}
	return policy.Allow
}

func (d *decoder) expiry(node *yaml.Node, key string) time.Time {
	end := scalar(d, node, key, parseTime)
	if !end.IsZero() && !end.After(time.Now()) {
		d.warnf(node, "the rule expired at %s, and has no effect", end.Format(time.RFC3339))
	}
	return end
}

func parseTime(text string) (time.Time, error) {
	t, err := time.Parse(time.RFC3339, strings.ToUpper(strings.Replace(text, " ", "T", 1)))
	t = t.UTC()
	if err != nil || t.Year() < 1970 || t.Year() > 9999 { // The zero time would mean never, and JSON has no year 10000.
		return time.Time{}, fmt.Errorf("%.64q is not a time with its zone, such as 2030-01-31T18:00:00Z", text)
	}
	return t, nil
}

func parseProtocol(text string) (policy.Octet, error) {
	protocol, err := policy.ParseProtocol(text)
	if err != nil {
		if nearest := yamltree.Nearest(strings.ToLower(text), policy.ProtocolNames()); nearest != "" {
			err = fmt.Errorf("unknown protocol %.64q; did you mean %q?", text, nearest)
		}
	}
	return protocol, err
}

func (d *decoder) ports(node *yaml.Node, key string) []policy.PortRange {
	ranges := scalars(d, node, key, parsePortRange)
	if len(ranges) == 0 {
		d.failf(node, "%s is empty; to allow every port, remove the key", key)
	}
	return ranges
}

func parsePortRange(text string) (policy.PortRange, error) {
	first, last, isRange := strings.Cut(strings.ReplaceAll(text, ":", "-"), "-")
	if !isRange {
		last = first
	}
	low, lowErr := parseNumber(first, 16)
	high, highErr := parseNumber(last, 16)
	if lowErr != nil || highErr != nil {
		if hint := policy.ServiceHint(text); hint != "" {
			return policy.PortRange{}, errors.New(hint)
		}
		return policy.PortRange{}, fmt.Errorf("%.64q is not a port from 0 to 65535, a range such as 80-90, or a list such as [80, 443]", text)
	}
	return policy.PortRange{First: uint16(low), Last: uint16(high)}, nil
}
