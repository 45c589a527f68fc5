package policyfile

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"
	"unicode"

	"go.yaml.in/yaml/v4"

	"github.com/ovsfw/ovsfw/firewall/policy"
)

type document struct {
	Version             int                    `json:"version"`
	Flood               string                 `json:"flood,omitempty"`
	ConntrackLimit      uint32                 `json:"conntrack_limit,omitempty"`
	PermittedEthertypes []string               `json:"permitted_ethertypes,omitempty"`
	LogDrops            bool                   `json:"log_drops,omitempty"`
	UnknownPorts        any                    `json:"unknown_ports,omitempty"`
	SecurityGroups      []groupDocument        `json:"security_groups,omitempty"`
	AddressGroups       []addressGroupDocument `json:"address_groups,omitempty"`
	Ports               []portDocument         `json:"ports"`
	Tests               []testDocument         `json:"tests,omitempty"`
}

type templateDocument struct {
	SecurityGroups []string `json:"security_groups"`
	Learn          []string `json:"learn,omitempty"`
	Mode           string   `json:"mode,omitempty"`
}

type testDocument struct {
	From        string        `json:"from"`
	To          string        `json:"to"`
	Ethertype   policy.Family `json:"ethertype,omitempty"`
	Protocol    string        `json:"protocol"`
	Port        uint16        `json:"port,omitempty"`
	SourcePort  uint16        `json:"source_port,omitempty"`
	ICMPType    policy.Octet  `json:"icmp_type,omitzero"`
	ICMPCode    uint8         `json:"icmp_code,omitempty"`
	Expect      string        `json:"expect"`
	Description string        `json:"description,omitempty"`
}

type groupDocument struct {
	Name        string         `json:"name"`
	Description string         `json:"description,omitempty"`
	Stateful    *bool          `json:"stateful,omitempty"`
	Members     []any          `json:"members,omitempty"`
	Rules       []ruleDocument `json:"rules"`
}

type ruleDocument struct {
	Direction          policy.Direction `json:"direction"`
	Action             policy.Action    `json:"action,omitempty"`
	Ethertype          policy.Family    `json:"ethertype"`
	Protocol           string           `json:"protocol,omitempty"`
	Ports              any              `json:"ports,omitempty"`
	SourcePorts        any              `json:"source_ports,omitempty"`
	ICMPType           policy.Octet     `json:"icmp_type,omitzero"`
	ICMPCode           policy.Octet     `json:"icmp_code,omitzero"`
	RemotePrefix       netip.Prefix     `json:"remote_ip_prefix,omitzero"`
	RemoteGroup        string           `json:"remote_group,omitempty"`
	RemoteAddressGroup string           `json:"remote_address_group,omitempty"`
	Helper             string           `json:"helper,omitempty"`
	Log                bool             `json:"log,omitempty"`
	Expires            time.Time        `json:"expires,omitzero"`
	Description        string           `json:"description,omitempty"`
}

type addressGroupDocument struct {
	Name        string         `json:"name"`
	Description string         `json:"description,omitempty"`
	Addresses   []netip.Prefix `json:"addresses,omitzero"`
	File        string         `json:"file,omitempty"`
	Except      []netip.Prefix `json:"except,omitempty"`
}

type portDocument struct {
	Name           string            `json:"name"`
	Description    string            `json:"description,omitempty"`
	Interface      string            `json:"interface,omitempty"`
	ExternalIDs    map[string]string `json:"external_ids,omitempty"`
	MAC            policy.MAC        `json:"mac_address,omitzero"`
	FixedIPs       []netip.Addr      `json:"fixed_ips,omitzero"`
	Learn          []string          `json:"learn,omitempty"`
	Serves         []string          `json:"serves,omitempty"`
	Mode           string            `json:"mode,omitempty"`
	LogDrops       bool              `json:"log_drops,omitempty"`
	SecurityGroups []string          `json:"security_groups"`
	AddressPairs   []any             `json:"allowed_address_pairs,omitempty"`
	PortSecurity   *bool             `json:"port_security_enabled,omitempty"`
	ConntrackLimit uint32            `json:"conntrack_limit,omitempty"`
}

type pairDocument struct {
	IP  string     `json:"ip_address"`
	MAC policy.MAC `json:"mac_address,omitzero"`
}

var errNoPolicy = errors.New("there is no policy")

// MarshalJSON writes a valid policy as a policy file in JSON, with names in place of IDs.
// A closed port becomes one with no groups. What the daemon adds is left out: the ports that come
// from unknown_ports, learned addresses, and blocks. A list is named by its file, if it has one.
func MarshalJSON(p *policy.Policy) ([]byte, error) {
	if p == nil {
		return nil, errNoPolicy
	}
	data, err := json.MarshalIndent(newDocument(p), "", "  ")
	return append(data, '\n'), err
}

// Marshal is [MarshalJSON] in YAML, with a rule to a line.
func Marshal(p *policy.Policy) ([]byte, error) {
	if p == nil {
		return nil, errNoPolicy
	}
	data, err := json.Marshal(newDocument(p))
	var root yaml.Node
	if err == nil {
		err = yaml.Unmarshal(data, &root)
	}
	if err != nil {
		return nil, err
	}
	restyle(&root, 0)
	if top := root.Content[0].Content; len(p.Tests) > 0 {
		for _, test := range top[len(top)-1].Content {
			test.Style = yaml.FlowStyle
		}
	}
	out, err := yaml.Dump(&root, yaml.WithIndent(2), yaml.WithCompactSeqIndent(false), yaml.WithLineWidth(-1))
	return bytes.TrimPrefix(out, []byte("---\n")), err
}

func restyle(node *yaml.Node, depth int) {
	const inlineFrom = 4 // The document, its root, a top-level list, an item, and then the item's values.
	node.Style = 0
	switch holdsMappings := slices.ContainsFunc(node.Content, func(n *yaml.Node) bool { return n.Kind == yaml.MappingNode }); {
	case node.Kind == yaml.ScalarNode && node.Tag == "!!str" && strings.ContainsAny(node.Value, ":\n"):
		node.Style = yaml.DoubleQuotedStyle // Older YAML readers take some MACs for numbers.
	case node.Kind != yaml.ScalarNode && depth >= inlineFrom && !holdsMappings && (len(node.Content) <= 8 || node.Kind == yaml.MappingNode):
		node.Style = yaml.FlowStyle
	}
	for _, child := range node.Content {
		restyle(child, depth+1)
	}
}

// A namer gives each ID a readable name that no other has.
type namer struct {
	names map[string]string
	taken map[string]bool
}

func (n *namer) add(id, label string) string {
	if n.names == nil {
		n.names, n.taken = map[string]string{}, map[string]bool{}
	}
	label = cmp.Or(strings.TrimSpace(fmt.Sprintf("%.50s", printable(label))), id)
	if label != id && n.taken[label] {
		label = fmt.Sprintf("%s-%.8s", label, id)
	}
	for n.taken[label] {
		label += "_"
	}
	n.names[id], n.taken[label] = label, true
	return label
}

func printable(text string) string {
	return strings.TrimSpace(strings.Map(func(r rune) rune {
		if !unicode.IsGraphic(r) {
			return ' '
		}
		return r
	}, text))
}

func unless(off bool) *bool {
	if off {
		return new(bool)
	}
	return nil
}

func newDocument(p *policy.Policy) document {
	doc := document{Version: formatVersion, ConntrackLimit: p.ConntrackLimit, LogDrops: p.LogDrops, Ports: []portDocument{}}
	if p.PassFloods {
		doc.Flood = "pass"
	}
	for _, ethertype := range p.PermittedEthertypes {
		doc.PermittedEthertypes = append(doc.PermittedEthertypes, fmt.Sprintf("0x%04x", ethertype))
	}
	var groups, addressGroups, ports namer
	for _, g := range p.AddressGroups {
		doc.AddressGroups = append(doc.AddressGroups, newAddressGroupDocument(g, addressGroups.add(g.Name, g.Alias)))
	}
	for _, g := range p.SecurityGroups {
		groups.add(g.Name, g.Alias)
	}
	for _, g := range p.SecurityGroups {
		group := groupDocument{Name: groups.names[g.Name], Description: printable(g.Description), Stateful: unless(g.Stateless), Rules: []ruleDocument{}}
		for _, member := range g.Members {
			if member.Prefix.IsSingleIP() || member.MAC.IsZero() { // The MAC matters only for a wide prefix.
				group.Members = append(group.Members, policy.FormatPrefix(member.Prefix))
			} else {
				group.Members = append(group.Members, pairDocument{member.Prefix.String(), member.MAC})
			}
		}
		for _, r := range g.Rules {
			group.Rules = append(group.Rules, newRuleDocument(r, groups.names[r.RemoteGroup], addressGroups.names[r.RemoteAddressGroup]))
		}
		doc.SecurityGroups = append(doc.SecurityGroups, group)
	}
	for _, port := range p.Ports {
		if !port.FromTemplate {
			doc.Ports = append(doc.Ports, newPortDocument(port, ports.add(port.Name, port.Alias), groups.names))
		}
	}
	doc.UnknownPorts = newTemplateDocument(p.UnknownPorts, groups.names)
	if p.OpensUnknownPorts {
		doc.UnknownPorts = "open"
	}
	for _, t := range p.Tests {
		doc.Tests = append(doc.Tests, testDocument{
			From: cmp.Or(ports.names[t.From], t.From), To: cmp.Or(ports.names[t.To], t.To), Ethertype: t.Family,
			Protocol: policy.ProtocolName(t.Protocol), Port: t.Port, SourcePort: t.SourcePort, ICMPType: t.ICMPType, ICMPCode: t.ICMPCode,
			Expect: t.Expect.String(), Description: printable(t.Description),
		})
	}
	return doc
}

func newAddressGroupDocument(g policy.AddressGroup, name string) addressGroupDocument {
	group := addressGroupDocument{Name: name, Description: printable(g.Description), Addresses: g.Addresses, File: g.File, Except: g.Except}
	if g.File == "" {
		group.Addresses = append(append([]netip.Prefix{}, g.Addresses...), g.Listed...)
	}
	return group
}

func newTemplateDocument(t *policy.Template, groupNames map[string]string) any {
	switch {
	case t == nil:
		return nil
	case t.Closed:
		return "closed"
	}
	template := templateDocument{SecurityGroups: []string{}, Learn: t.Learn.Words(), Mode: mode(t.Audit)}
	for _, group := range t.SecurityGroups {
		template.SecurityGroups = append(template.SecurityGroups, groupNames[group])
	}
	return template
}

func mode(audit bool) string {
	if audit {
		return "audit"
	}
	return ""
}

func newRuleDocument(r policy.Rule, remoteGroup, remoteAddressGroup string) ruleDocument {
	rule := ruleDocument{
		Direction: r.Direction, Ethertype: r.Family, Ports: portsDocument(r.Ports), SourcePorts: portsDocument(r.SourcePorts),
		ICMPType: r.ICMPType, ICMPCode: r.ICMPCode, RemotePrefix: r.RemotePrefix,
		RemoteGroup: remoteGroup, RemoteAddressGroup: remoteAddressGroup, Description: printable(r.Description),
		Action: r.Action, Helper: r.Helper, Log: r.Log, Expires: r.Expires,
	}
	if r.Protocol.Set {
		rule.Protocol = policy.ProtocolName(r.Protocol.Value)
	}
	return rule
}

func portsDocument(ranges []policy.PortRange) any {
	var values []any
	for _, r := range ranges {
		if r.First == r.Last {
			values = append(values, r.First)
		} else {
			values = append(values, r.String())
		}
	}
	switch len(values) {
	case 0:
		return nil
	case 1:
		return values[0]
	}
	return values
}

func newPortDocument(p policy.Port, name string, groupNames map[string]string) portDocument {
	port := portDocument{
		Name: name, Description: printable(p.Description), Interface: p.Interface, ExternalIDs: p.ExternalIDs, MAC: p.MAC,
		FixedIPs: append([]netip.Addr{}, p.FixedIPs...), SecurityGroups: []string{},
		PortSecurity: unless(p.Unfiltered && p.Closed == ""), ConntrackLimit: p.ConntrackLimit,
		Learn: p.Learn.Words(), LogDrops: p.LogDrops,
	}
	if p.Closed == "" {
		port.Serves, port.Mode = p.Serves.Words(), mode(p.Audit)
	}
	if len(p.FixedIPs) == 0 && port.Learn != nil {
		port.FixedIPs = nil
	}
	for _, group := range p.SecurityGroups {
		if p.Closed == "" {
			port.SecurityGroups = append(port.SecurityGroups, groupNames[group])
		}
	}
	for _, pair := range p.AddressPairs {
		port.AddressPairs = append(port.AddressPairs, pairDocument{policy.FormatPrefix(pair.Prefix), pair.MAC})
	}
	return port
}
