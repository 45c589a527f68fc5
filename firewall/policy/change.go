package policy

import (
	"cmp"
	"fmt"
	"hash/fnv"
	"maps"
	"slices"
	"strings"
)

// Change is one difference between two policies.
type Change struct {
	// Action is "add" or "remove". A changed item is one of each.
	Action string `json:"action"`
	// Kind is "port", "group", "rule", "member", "block" or "setting".
	Kind string `json:"kind"`
	// Name is the port, group or setting that the change belongs to.
	Name   string `json:"name"`
	Detail string `json:"detail"`
}

// Changes lists what it takes to get from one policy to another. Order, descriptions and tests do not count.
// Nil counts as an empty policy.
func Changes(from, to *Policy) []Change {
	before := cmp.Or(from, &Policy{}).facts()
	after := cmp.Or(to, &Policy{}).facts()
	changes := []Change{}
	for _, side := range []struct {
		action      string
		have, other map[Change]bool
	}{{"remove", before, after}, {"add", after, before}} {
		for fact := range side.have {
			if !side.other[fact] {
				fact.Action = side.action
				changes = append(changes, fact)
			}
		}
	}
	slices.SortFunc(changes, func(a, b Change) int {
		return cmp.Or(cmp.Compare(b.Kind, a.Kind), cmp.Compare(a.Name, b.Name),
			cmp.Compare(b.Action, a.Action), cmp.Compare(a.Detail, b.Detail))
	})
	return changes
}

func (p *Policy) facts() map[Change]bool {
	facts, index := map[Change]bool{}, NewIndex(p)
	state := func(kind, name, detail string) { facts[Change{Kind: kind, Name: name, Detail: detail}] = true }
	if p.PassFloods {
		state("setting", "flood", "pass")
	}
	if p.ConntrackLimit > 0 {
		state("setting", "conntrack_limit", fmt.Sprint(p.ConntrackLimit))
	}
	if p.LogDrops {
		state("setting", "log_drops", "true")
	}
	if p.UnknownPorts != nil {
		state("setting", "unknown_ports", index.templateSummary(p.UnknownPorts))
	}
	for _, block := range p.Blocks {
		state("block", FormatPrefix(block.Prefix), block.describe())
	}
	for _, ethertype := range p.PermittedEthertypes {
		state("setting", "permitted_ethertypes", fmt.Sprintf("0x%04x", ethertype))
	}
	for _, group := range p.SecurityGroups {
		kind := "stateful"
		if group.Stateless {
			kind = "stateless"
		}
		state("group", group.Label(), kind)
		for i := range group.Rules {
			state("rule", group.Label(), index.Describe(&group.Rules[i]))
		}
		for _, member := range index.Members(Remote{Name: group.Name}) {
			state("member", group.Label(), FormatPrefix(member.Prefix))
		}
	}
	for _, group := range p.AddressGroups {
		for _, prefix := range group.Addresses {
			state("member", group.Label(), FormatPrefix(prefix))
		}
		for _, prefix := range group.Except {
			state("member", group.Label(), "except "+FormatPrefix(prefix))
		}
		if len(group.Listed) > 0 {
			state("member", group.Label(), listSummary(&group))
		}
	}
	for i := range p.Ports {
		state("port", p.Ports[i].Label(), index.summary(&p.Ports[i]))
	}
	return facts
}

func (x *Index) summary(port *Port) string {
	var addresses []string
	for _, address := range port.Addresses() {
		text := FormatPrefix(address.Prefix)
		if address.MAC != port.MAC {
			text += " at " + address.MAC.String()
		}
		addresses = append(addresses, text)
	}
	slices.Sort(addresses)
	text := fmt.Sprintf("%s [%s] groups %s", port.MAC, strings.Join(addresses, ", "), x.groupList(port.SecurityGroups))
	if port.Interface != "" {
		text += " on " + port.Interface
	}
	for _, key := range slices.Sorted(maps.Keys(port.ExternalIDs)) {
		text += " " + key + "=" + port.ExternalIDs[key]
	}
	if port.ConntrackLimit > 0 {
		text += fmt.Sprint(" limit ", port.ConntrackLimit)
	}
	if words := port.Learn.Words(); words != nil {
		text += " learns " + strings.Join(words, ",")
	}
	if words := port.Serves.Words(); words != nil {
		text += " serves " + strings.Join(words, ",")
	}
	if port.Audit {
		text += " audit"
	}
	if port.LogDrops {
		text += " logs drops"
	}
	if len(port.LoggedGroups) > 0 {
		text += " logs groups " + x.groupList(port.LoggedGroups)
	}
	if port.Unfiltered {
		text += " unfiltered"
	}
	if port.Closed != "" {
		text += " closed"
	}
	return text
}

func (x *Index) groupList(names []string) string {
	labels := make([]string, len(names))
	for i, name := range names {
		labels[i] = x.label(Remote{Name: name})
	}
	slices.Sort(labels)
	return "[" + strings.Join(labels, ", ") + "]"
}

func (x *Index) templateSummary(template *Template) string {
	if template.Closed {
		return "closed"
	}
	text := "groups " + x.groupList(template.SecurityGroups)
	if words := template.Learn.Words(); words != nil {
		text += " learns " + strings.Join(words, ",")
	}
	if template.Audit {
		text += " audit"
	}
	return text
}

// listSummary stands for a list in one line: nobody wants to read of a hundred thousand changes.
func listSummary(group *AddressGroup) string {
	var sum uint32 // A sum, so that the order does not count.
	hash, entry := fnv.New32a(), []byte(nil)
	for _, prefix := range group.Listed {
		entry, _ = prefix.AppendBinary(entry[:0])
		hash.Reset()
		hash.Write(entry)
		sum += hash.Sum32() * (hash.Sum32() | 1) // Squared, or the changes to two entries could cancel out.
	}
	return fmt.Sprintf("%d prefixes from %s (checksum %08x)", len(group.Listed), cmp.Or(group.File, "a list"), sum)
}
