package policyfile

import (
	"cmp"
	"net/netip"
	"time"

	"go.yaml.in/yaml/v4"

	"github.com/ovsfw/ovsfw/firewall/policy"
)

// This is the one table of a policy file's keys. The reader, the writer and the JSON Schema follow from it.
// A key has its name, its kind of value (see values.go), a sentence for editors, and its field in the model.
// Keys are written in the order in which they stand here.

var policyKeys = object[policy.Policy]{
	what: "a policy",
	keys: []key[policy.Policy]{
		versionKey,
		setting("flood", choice("filter", "pass"), "Whether broadcast and multicast must meet a port's rules.",
			func(p *policy.Policy) *bool { return &p.PassFloods }),
		setting("conntrack_limit", number[uint32](), "The most connections that a port may hold.",
			func(p *policy.Policy) *uint32 { return &p.ConntrackLimit }),
		section("permitted_ethertypes", ethertype, "Non-IP frames to pass both ways.",
			func(p *policy.Policy) *[]uint16 { return &p.PermittedEthertypes }),
		setting("log_drops", boolean, "Log the packets that any port drops.",
			func(p *policy.Policy) *bool { return &p.LogDrops }),
		setting("resolvers", resolvers, "The DNS servers whose answers count for the names in address groups.",
			func(p *policy.Policy) *[]netip.Addr { return &p.Resolvers }),
		unknownPortsKey,
		section("security_groups", groupKeys.value(), "",
			func(p *policy.Policy) *[]policy.SecurityGroup { return &p.SecurityGroups }),
		section("address_groups", addressGroupKeys.value(), "",
			func(p *policy.Policy) *[]policy.AddressGroup { return &p.AddressGroups }),
		section("ports", portKeys.value(), "The VMs' network interfaces.",
			func(p *policy.Policy) *[]policy.Port { return &p.Ports }),
		section("tests", testKeys.value(), "Connections, each with the verdict that it must get.",
			func(p *policy.Policy) *[]policy.Test { return &p.Tests }),
	},
}

var groupKeys = object[policy.SecurityGroup]{
	what: "a security group",
	keys: []key[policy.SecurityGroup]{
		field("name", line, "", func(g *policy.SecurityGroup) *string { return &g.Name }).required(),
		field("description", line, "", func(g *policy.SecurityGroup) *string { return &g.Description }),
		field("stateful", negated, "", func(g *policy.SecurityGroup) *bool { return &g.Stateless }),
		field("members", listOf(member), "Members on other hosts. The file's own ports count by themselves.",
			func(g *policy.SecurityGroup) *[]policy.Address { return &g.Members }),
		field("rules", listOf(ruleKeys.value()), "", func(g *policy.SecurityGroup) *[]policy.Rule { return &g.Rules }),
	},
}

var ruleKeys = object[policy.Rule]{
	what: "a rule",
	keys: []key[policy.Rule]{
		field("direction", keyword(policy.Ingress, policy.Egress), "Seen from the VM.",
			func(r *policy.Rule) *policy.Direction { return &r.Direction }).required(),
		field("action", action, "Within one priority, drop beats reject, which beats allow.",
			func(r *policy.Rule) *policy.Action { return &r.Action }),
		field("priority", priority, "Of the rules that match, those with the highest decide. Left out, 0.",
			func(r *policy.Rule) *int32 { return &r.Priority }),
		field("ethertype", keyword(policy.IPv4, policy.IPv6, policy.Both),
			"Left out, the family of the prefixes or of the protocol, else IPv4. With drop or reject, both.",
			func(r *policy.Rule) *policy.Family { return &r.Family }),
		property("protocol", oneOrMore(protocol), "One, or a list. Left out, any.", protocolsOf, (*policy.Rule).SetProtocols),
		field("ports", portRanges, "A port, a service such as ssh, a range such as 80-90, or a list of those.",
			func(r *policy.Rule) *[]policy.PortRange { return &r.Ports }).needing("protocol"),
		field("source_ports", portRanges, "The same, for the side that opens the connection.",
			func(r *policy.Rule) *[]policy.PortRange { return &r.SourcePorts }).needing("protocol"),
		field("icmp_type", octet, "", func(r *policy.Rule) *policy.Octet { return &r.ICMPType }).needing("protocol"),
		field("icmp_code", octet, "", func(r *policy.Rule) *policy.Octet { return &r.ICMPCode }).needing("icmp_type"),
		property("remote_ip_prefix", oneOrMore(peers), "A prefix, or a list, that has the far end.",
			(*policy.Rule).AllRemotePrefixes, (*policy.Rule).SetRemotePrefixes),
		field("remote_group", line, "A security group whose members are at the far end.",
			func(r *policy.Rule) *string { return &r.RemoteGroup }),
		field("remote_address_group", line, "", func(r *policy.Rule) *string { return &r.RemoteAddressGroup }),
		field("local_ip_prefix", oneOrMore(peers), "A prefix, or a list, that has the VM's own end.",
			func(r *policy.Rule) *[]netip.Prefix { return &r.LocalPrefixes }),
		field("helper", keyword("ftp", "tftp"), "Lets the protocol's data connections pass as related.",
			func(r *policy.Rule) *string { return &r.Helper }).needing("protocol", "ports"),
		field("log", boolean, "Log each new connection that the rule decides.", func(r *policy.Rule) *bool { return &r.Log }),
		field("expires", expiry, "When the rule goes.", func(r *policy.Rule) *time.Time { return &r.Expires }),
		field("description", line, "", func(r *policy.Rule) *string { return &r.Description }),
	},
	complete: func(_ *parser, _ *yaml.Node, r *policy.Rule) { r.Family = cmp.Or(r.Family, r.ImpliedFamily()) },
	standIn: func(r policy.Rule) policy.Rule {
		return policy.Rule{Direction: policy.Ingress, Family: policy.Both, RemoteGroup: r.RemoteGroup, RemoteAddressGroup: r.RemoteAddressGroup}
	},
}

var addressGroupKeys = object[policy.AddressGroup]{
	what: "an address group",
	keys: []key[policy.AddressGroup]{
		field("name", line, "", func(g *policy.AddressGroup) *string { return &g.Name }).required(),
		field("description", line, "", func(g *policy.AddressGroup) *string { return &g.Description }),
		field("addresses", keptWithItsTree(listOf(peers)), "", func(g *policy.AddressGroup) *[]netip.Prefix { return &g.Addresses }),
		listKey,
		field("names", listOf(namePattern), `DNS names, or "*." and one for all below it. The group gets the addresses that VMs are told.`,
			func(g *policy.AddressGroup) *[]string { return &g.Names }),
		field("except", listOf(peers), "Taken out of the group.", func(g *policy.AddressGroup) *[]netip.Prefix { return &g.Except }),
	},
}

var portKeys = object[policy.Port]{
	what: "a port",
	keys: []key[policy.Port]{
		field("name", line, "", func(p *policy.Port) *string { return &p.Name }).required(),
		field("description", line, "", func(p *policy.Port) *string { return &p.Description }),
		field("interface", line, "The interface on the bridge.", func(p *policy.Port) *string { return &p.Interface }),
		field("external_ids", externalIDs, "Keys that the interface's external_ids must have.",
			func(p *policy.Port) *map[string]string { return &p.ExternalIDs }),
		field("vlan", vlan, "The port is this tagged VLAN of a trunk.", func(p *policy.Port) *uint16 { return &p.VLAN }),
		field("mac_address", mac, "", func(p *policy.Port) *policy.MAC { return &p.MAC }),
		field("fixed_ips", listOf(fixedIP), "", func(p *policy.Port) *[]netip.Addr { return &p.FixedIPs }),
		field("anti_spoofing", choice("ip", "mac"), "With mac, the VM may send from any IP address.",
			func(p *policy.Port) *bool { return &p.AnyAddress }),
		field("learn", learning, aboutLearn, func(p *policy.Port) *policy.Learn { return &p.Learn }),
		field("serves", serving, "What the VM may offer to others.", func(p *policy.Port) *policy.Serves { return &p.Serves }),
		field("mode", choice("enforce", "audit"), aboutMode, func(p *policy.Port) *bool { return &p.Audit }),
		field("log_drops", boolean, "Log the packets that the port drops.", func(p *policy.Port) *bool { return &p.LogDrops }),
		field("security_groups", listOf(line), "", func(p *policy.Port) *[]string { return &p.SecurityGroups }),
		field("allowed_address_pairs", listOf(addressPair), "Further addresses that the VM may use.",
			func(p *policy.Port) *[]policy.Address { return &p.AddressPairs }),
		field("port_security_enabled", negated, "", func(p *policy.Port) *bool { return &p.Unfiltered }),
		field("conntrack_limit", number[uint32](), "The most connections that the port may hold.",
			func(p *policy.Port) *uint32 { return &p.ConntrackLimit }),
	},
}

const (
	aboutLearn = "From what addresses are learned."
	aboutMode  = "In audit mode, what the rules would drop passes, and is logged."
)

var templateKeys = object[policy.Template]{
	what: "unknown_ports",
	keys: []key[policy.Template]{
		field("security_groups", listOf(line), "", func(t *policy.Template) *[]string { return &t.SecurityGroups }),
		field("learn", learning, aboutLearn, func(t *policy.Template) *policy.Learn { return &t.Learn }),
		field("mode", choice("enforce", "audit"), aboutMode, func(t *policy.Template) *bool { return &t.Audit }),
	},
}

var addressKeys = object[policy.Address]{
	what: "an address",
	keys: []key[policy.Address]{
		field("ip_address", shortPrefix, "", func(a *policy.Address) *netip.Prefix { return &a.Prefix }).required(),
		field("mac_address", mac, "", func(a *policy.Address) *policy.MAC { return &a.MAC }),
	},
	complete: func(p *parser, node *yaml.Node, a *policy.Address) {
		if !a.Prefix.IsValid() {
			p.failf(node, "ip_address is missing")
		}
	},
	standIn: func(policy.Address) policy.Address {
		return policy.Address{Prefix: policy.HostPrefix(netip.IPv4Unspecified())}
	},
}

var testKeys = object[policy.Test]{
	what:     "a test",
	defaults: policy.Test{Protocol: policy.TCP},
	keys: []key[policy.Test]{
		field("from", line, "An address, or a port's name.", func(t *policy.Test) *string { return &t.From }).required(),
		field("to", line, "An address, or a port's name.", func(t *policy.Test) *string { return &t.To }).required(),
		field("ethertype", keyword(policy.IPv4, policy.IPv6), "Which addresses of the named ports to use.",
			func(t *policy.Test) *policy.Family { return &t.Family }),
		field("protocol", oneProtocol, "Left out, tcp.", func(t *policy.Test) *uint8 { return &t.Protocol }).alwaysWritten(),
		field("port", onePort, "", func(t *policy.Test) *uint16 { return &t.Port }),
		field("source_port", onePort, "", func(t *policy.Test) *uint16 { return &t.SourcePort }),
		field("icmp_type", octet, "", func(t *policy.Test) *policy.Octet { return &t.ICMPType }),
		field("icmp_code", number[uint8](), "", func(t *policy.Test) *uint8 { return &t.ICMPCode }),
		field("expect", action, "", func(t *policy.Test) *policy.Action { return &t.Expect }).required().alwaysWritten(),
		field("description", line, "", func(t *policy.Test) *string { return &t.Description }),
	},
	complete: func(p *parser, node *yaml.Node, _ *policy.Test) {
		if p.descend(node, "expect") == node {
			p.failf(node, "a test needs expect: allow, drop or reject")
		}
	},
	standIn: func(policy.Test) policy.Test { return policy.Test{From: "?", To: "?", Protocol: policy.ICMP} },
}
