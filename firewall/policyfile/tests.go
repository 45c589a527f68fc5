package policyfile

import (
	"errors"
	"fmt"
	"time"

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
			test.Port = scalar(d, value, key, parsePort)
		case "source_port":
			test.SourcePort = scalar(d, value, key, parsePort)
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

func parsePort(text string) (uint16, error) {
	ports, err := parsePortRange(text)
	if err == nil && ports.First != ports.Last {
		err = errors.New("a test is about one packet, so it needs one port")
	}
	return ports.First, err
}

// runTests judges a valid policy as it would be enforced now.
func (p *parser) runTests() {
	if len(p.policy.Tests) == 0 {
		return
	}
	asker := policy.NewAsker(p.policy.WithoutExpired(time.Now()))
	for i, test := range p.policy.Tests {
		at, name := p.places["tests"][i], "the test"
		if test.Description != "" {
			name = fmt.Sprintf("test %.64q", test.Description)
		}
		p.file = at.file
		switch err := asker.Run(test); {
		case errors.Is(err, policy.ErrVacuous):
			p.warnf(at.node, "%s: %v", name, err)
		case err != nil:
			p.failf(at.node, "%s fails: %v", name, err)
		}
		if p.gaveUp() {
			return
		}
	}
}
