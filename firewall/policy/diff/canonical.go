package diff

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net/netip"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	"github.com/ovsfw/ovsfw/firewall/policy"
)

// The canonical form of a policy is a set of facts: one for each setting, group, rule, member, port and so on.
// Order, repeats, Neutron's IDs, paths and warnings are gone from it. A fact is known by the JSON of its item,
// so a new field of the model counts without any change here.

// A Scope says what counts, besides all that decides packets.
type Scope struct {
	// Lists is what the files of address groups contain.
	Lists bool
	// Notes are descriptions and tests.
	Notes bool
}

// The scopes in use. Each has what is logged.
var (
	// ForPlan is all that a host does.
	ForPlan = Scope{Lists: true}
	// ForHistory is all that a person wrote.
	ForHistory = Scope{Notes: true}
	// ForPush is everything.
	ForPush = Scope{Lists: true, Notes: true}
)

type fact struct{ kind, name, content string }

// A form has each fact with a way to put it in words.
type form map[fact]func() string

type formBuilder struct {
	Scope
	form
	index *policy.Index
	// groups and addressGroups have the name by which people know each.
	groups, addressGroups map[string]string
}

// canonical takes nil for an empty policy.
func canonical(p *policy.Policy, scope Scope) form {
	p = cmp.Or(p, &policy.Policy{})
	b := &formBuilder{
		Scope: scope, form: form{}, index: policy.NewIndex(p),
		groups:        labels(p.SecurityGroups, func(g *policy.SecurityGroup) (string, string) { return g.Name, g.Label() }),
		addressGroups: labels(p.AddressGroups, func(g *policy.AddressGroup) (string, string) { return g.Name, g.Label() }),
	}
	b.addSettings(p.Settings)
	for _, group := range p.SecurityGroups {
		b.addSecurityGroup(group)
	}
	for _, group := range p.AddressGroups {
		b.addAddressGroup(group)
	}
	ports := labels(p.Ports, func(port *policy.Port) (string, string) { return port.Name, port.Label() })
	for _, port := range p.Ports {
		b.addPort(ports[port.Name], port)
	}
	for _, block := range p.Blocks {
		b.addText("block", block.ID().Subject(), block.Describe())
	}
	for _, test := range p.Tests {
		if scope.Notes {
			b.add("test", test.From, &test, func() string { return describeTest(&test) })
		}
	}
	return b.form
}

// labels returns what to call each item, by its ID. Tenants may use the same label, and then the ID goes with it.
func labels[T any](items []T, names func(*T) (id, label string)) map[string]string {
	uses := map[string]int{}
	byID := make(map[string]string, len(items))
	for i := range items {
		id, label := names(&items[i])
		byID[id] = label
		uses[label]++
	}
	for id, label := range byID {
		if uses[label] > 1 {
			byID[id] = fmt.Sprintf("%s (%s)", label, id)
		}
	}
	return byID
}

func (f form) add(kind, name string, item any, words func() string) {
	content, _ := json.Marshal(item) // The model holds no type whose encoding can fail.
	f[fact{kind, name, string(content)}] = words
}

func (f form) addText(kind, name, text string) {
	f[fact{kind, name, text}] = func() string { return text }
}

func (b *formBuilder) addDescription(name string, description *string) {
	if b.Notes && *description != "" {
		b.addText("description", name, *description)
	}
	*description = ""
}

func (b *formBuilder) groupNames(ids []string) []string {
	names := make([]string, len(ids))
	for i, id := range ids {
		names[i] = b.groups[id]
	}
	return sortedSet(names, strings.Compare)
}

func sortedSet[T comparable](items []T, compare func(a, b T) int) []T {
	return slices.Compact(slices.SortedFunc(slices.Values(items), compare))
}

func (b *formBuilder) addSettings(settings policy.Settings) {
	if settings.PassFloods {
		b.addText("setting", "flood", "pass")
	}
	for _, ethertype := range settings.PermittedEthertypes {
		b.addText("setting", "permitted_ethertypes", fmt.Sprintf("0x%04x", ethertype))
	}
	if settings.UnknownPorts != nil {
		template := *settings.UnknownPorts
		template.SecurityGroups = b.groupNames(template.SecurityGroups)
		b.add("setting", "unknown_ports", &template, func() string { return describeTemplate(&template) })
	}
	if settings.OpensUnknownPorts && b.Notes { // They are open anyway.
		b.addText("setting", "unknown_ports", "open")
	}
	var others map[string]json.RawMessage
	encoded, _ := json.Marshal(settings)
	_ = json.Unmarshal(encoded, &others)
	for name, value := range others {
		if !slices.Contains([]string{"pass_floods", "floods_follow_plugs", "permitted_ethertypes", "unknown_ports", "opens_unknown_ports"}, name) {
			b.addText("setting", name, string(value))
		}
	}
}

func (b *formBuilder) addSecurityGroup(group policy.SecurityGroup) {
	name := b.groups[group.Name]
	for _, rule := range group.Rules {
		b.addRule(name, rule)
	}
	for _, member := range b.index.StatedMembers(group.Name) {
		b.addMember(name, member)
	}
	b.addDescription(name, &group.Description)
	group.Name = ""
	group.Alias = ""
	group.Rules = nil
	group.Members = nil
	group.Kept = false
	b.add("group", name, &group, func() string {
		if group.Stateless {
			return "stateless"
		}
		return "stateful"
	})
}

func (b *formBuilder) addMember(group string, member policy.Address) {
	text := policy.FormatPrefix(member.Prefix.Masked())
	if !member.MAC.IsZero() {
		text += " at " + member.MAC.String()
	}
	b.addText("member", group, text)
}

func (b *formBuilder) addRule(group string, rule policy.Rule) {
	written := rule
	words := func() string { return b.index.Describe(&written) }
	if b.Notes && rule.Description != "" {
		b.addText("description", group, words()+": "+rule.Description)
	}
	rule.ID = ""
	rule.Description = ""
	rule.RemoteGroup = b.groups[rule.RemoteGroup]
	rule.RemoteAddressGroup = b.addressGroups[rule.RemoteAddressGroup]
	rule.Ports = policy.JoinRanges(rule.Ports)
	rule.SourcePorts = policy.JoinRanges(rule.SourcePorts)
	rule.Expires = rule.Expires.UTC()
	rule.SortLists()
	rule.RemotePrefix = rule.RemotePrefix.Masked()
	if rule.RemotePrefix.IsValid() {
		rule.Family = policy.FamilyOf(rule.RemotePrefix.Addr())
	}
	if rule.RemotePrefix.Bits() == 0 { // The family says all that it does.
		rule.RemotePrefix = netip.Prefix{}
	}
	rule.Protocol = rule.Protocol.In(rule.Family)
	b.add("rule", group, &rule, words)
}

func (b *formBuilder) addAddressGroup(group policy.AddressGroup) {
	name := b.addressGroups[group.Name]
	state := func(content string, words func() string) { // A security group may have the same name.
		b.form[fact{"member", name, "address group: " + content}] = words
	}
	for _, prefix := range group.Addresses {
		state(prefix.Masked().String(), func() string { return policy.FormatPrefix(prefix) })
	}
	for _, pattern := range group.Names {
		state("name "+pattern, func() string { return pattern })
	}
	for _, prefix := range group.Except {
		state("except "+prefix.Masked().String(), func() string { return "except " + policy.FormatPrefix(prefix) })
	}
	if listed := group; len(group.Listed) > 0 && b.Lists {
		state(checksum(group.Listed), func() string { return describeList(&listed) })
	} else if len(group.Listed) > 0 {
		// As in [policy.Policy.WithListsOf], a list whose directory has moved is still the same one.
		state("the list "+filepath.Base(group.File), func() string { return "the list " + listed.File })
	}
	b.addDescription(name, &group.Description)
	group.Name = ""
	group.Alias = ""
	group.Addresses = nil
	group.Except = nil
	group.Names = nil
	group.Listed = nil
	group.File = ""
	group.FileAsWritten = ""
	group.Stale = ""
	group.Kept = false
	if !reflect.ValueOf(group).IsZero() {
		b.add("group", name, &group, func() string { return "address group" })
	}
}

// checksum does not depend on the order of a list.
func checksum(list []netip.Prefix) string {
	hash := sha256.New()
	var entry []byte
	for _, prefix := range sortedSet(list, netip.Prefix.Compare) {
		entry = append(prefix.AppendTo(entry[:0]), ' ')
		hash.Write(entry)
	}
	return fmt.Sprintf("%x", hash.Sum(nil))
}

func (b *formBuilder) addPort(name string, port policy.Port) {
	b.addDescription(name, &port.Description)
	port.SecurityGroups = b.groupNames(port.SecurityGroups)
	port.LoggedGroups = b.groupNames(port.LoggedGroups)
	for _, group := range port.SecurityGroups { // These follow from the port, and are what people look for.
		for _, address := range port.Addresses() {
			b.form[fact{"member", group, "port: " + address.Prefix.String()}] = func() string { return policy.FormatPrefix(address.Prefix) }
		}
	}
	port.Name = ""
	port.Alias = ""
	port.Network = "" // These three change no verdict by themselves, and a block that uses one is a fact of its own.
	port.Project = ""
	port.Tag = 0
	port.Kept = false
	port.FromTemplate = false
	port.FixedIPs = sortedSet(port.FixedIPs, netip.Addr.Compare)
	port.LearnedIPs = sortedSet(port.LearnedIPs, netip.Addr.Compare)
	pairs := make([]policy.Address, len(port.AddressPairs))
	for i, pair := range port.AddressPairs {
		pairs[i] = policy.Address{Prefix: pair.Prefix.Masked(), MAC: cmp.Or(pair.MAC, port.MAC)}
	}
	port.AddressPairs = sortedSet(pairs, func(a, b policy.Address) int {
		return cmp.Or(a.Prefix.Compare(b.Prefix), bytes.Compare(a.MAC[:], b.MAC[:]))
	})
	b.add("port", name, &port, func() string { return describePort(&port) })
}
