package policyfile

import (
	"go.yaml.in/yaml/v4"

	"github.com/ovsfw/ovsfw/firewall/policy"
)

var testKeys = []string{"from", "to", "protocol", "port", "source_port", "icmp_type", "icmp_code", "ethertype", "expect", "description"}

func (d *decoder) test(node *yaml.Node) policy.Test {
	test, expects, before := policy.Test{Protocol: policy.TCP}, false, len(d.faults)
	d.fields(node, "a test", testKeys, func(key string, value *yaml.Node) {
		switch key {
		case "description":
			test.Description = d.text(value, key)
		case "from":
			test.From = d.text(value, key)
		case "to":
			test.To = d.text(value, key)
		case "ethertype":
			test.Family = policy.Family(d.keyword(value, key, string(policy.IPv4), string(policy.IPv6)))
		case "protocol":
			protocol := scalar(d, value, key, parseProtocol)
			if !protocol.Set {
				d.failf(value, "a test is about one packet, so it needs one protocol")
			}
			test.Protocol = protocol.Value
		case "port":
			test.Port = uint16(d.number(value, key, 16))
		case "source_port":
			test.SourcePort = uint16(d.number(value, key, 16))
		case "icmp_type":
			test.ICMPType = policy.Exactly(uint8(d.number(value, key, 8)))
		case "icmp_code":
			test.ICMPCode = uint8(d.number(value, key, 8))
		case "expect":
			test.Expect, expects = d.action(value, key), true
		}
	})
	if !expects && len(d.faults) == before {
		d.failf(node, "a test needs expect: allow, drop or reject")
	}
	if len(d.faults) > before { // The policy is refused already. Spare the user errors that only follow.
		return policy.Test{From: "?", To: "?", Protocol: policy.ICMP}
	}
	return test
}
