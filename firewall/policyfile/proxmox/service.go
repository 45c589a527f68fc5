package proxmox

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/ovsfw/ovsfw/firewall/policy"
)

// protocolNumbers has the names of /etc/protocols that Neutron lacks, or reads in another way.
var protocolNumbers = map[string]string{
	"": "any", "0": "any", "ip": "any", "ipencap": "4", "ipv6": "41", "eigrp": "88", "ipip": "94", "pim": "103", "ipcomp": "108", "l2tp": "115",
}

// narrow gives a rule a service's protocols and ports.
func (s service) narrow(r *policy.Rule) (err error) {
	var protocols []policy.Octet
	for name := range strings.SplitSeq(s.protocols, ",") {
		protocol, err := policy.ParseProtocol(cmp.Or(protocolNumbers[name], name))
		if err != nil {
			return beyondUs(fmt.Sprintf("the protocol %.64q is not known here; use its number", name))
		}
		protocols = append(protocols, protocol)
	}
	r.SetProtocols(protocols)
	switch first := protocols[0]; {
	case s.ports+s.sourcePorts == "":
		return nil
	case !first.Set:
		return errors.New("it has a port and no protocol")
	case policy.IsICMP(first.Value) && s.sourcePorts == "":
		r.ICMPType, r.ICMPCode, err = readICMPKind(first.Value, s.ports)
		return err
	case s.protocols == "udplite" || s.protocols == "dccp":
		return beyondUs("the switch cannot match the ports of " + s.protocols)
	case !policy.HasPorts(first.Value):
		return fmt.Errorf("%s has no ports", policy.ProtocolName(first.Value))
	}
	if r.Ports, err = readPorts(s.ports); err == nil {
		r.SourcePorts, err = readPorts(s.sourcePorts)
	}
	return err
}

func readICMPKind(protocol uint8, text string) (kind, code policy.Octet, err error) {
	if text == "any" {
		return kind, code, nil
	}
	kindText, codeText, hasCode := strings.Cut(cmp.Or(icmpKinds[protocol][strings.ToLower(text)], text), "/")
	kindNumber, kindErr := strconv.ParseUint(kindText, 10, 8)
	codeNumber, codeErr := strconv.ParseUint(cmp.Or(codeText, "0"), 10, 8)
	if kindErr != nil || codeErr != nil {
		return kind, code, beyondUs(fmt.Sprintf("%.64q is not one ICMP type", text))
	}
	return policy.Exactly(uint8(kindNumber)), policy.Octet{Value: uint8(codeNumber), Set: hasCode}, nil
}

func readPorts(text string) (ranges []policy.PortRange, err error) {
	if text == "" {
		return nil, nil
	}
	for item := range strings.SplitSeq(text, ",") {
		if port, isService := policy.ServicePort(item); isService {
			item = fmt.Sprint(port)
		}
		from, to, isRange := strings.Cut(item, ":")
		if !isRange {
			to = from
		}
		first, firstErr := strconv.ParseUint(from, 10, 16)
		last, lastErr := strconv.ParseUint(to, 10, 16)
		switch {
		case strings.Trim(item, "0123456789:-") != "":
			return nil, beyondUs(fmt.Sprintf("the service %.64q is not known here; use its number", item))
		case firstErr != nil || lastErr != nil || first > last:
			return nil, fmt.Errorf("%.64q is not a port, or a range such as 80:90", item)
		}
		ranges = append(ranges, policy.PortRange{First: uint16(first), Last: uint16(last)})
	}
	return ranges, nil
}

// isTooLong reports whether a list of ports has more than the 15 numbers that iptables takes.
func isTooLong(ports string) bool { return strings.Count(ports, ",")+strings.Count(ports, ":") >= 15 }
