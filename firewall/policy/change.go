package policy

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// Change is one difference between two policies.
type Change struct {
	// Action is "add" or "remove". A changed item is one of each.
	Action string `json:"action"`
	// Kind is "port", "group", "rule", "member" or "setting".
	Kind string `json:"kind"`
	// Name is the port, group or setting that the change belongs to.
	Name   string `json:"name"`
	Detail string `json:"detail"`
}

// Changes lists what it takes to get from one policy to another. Order and descriptions do not count.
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
	}
	for i := range p.Ports {
		state("port", p.Ports[i].Label(), index.summary(&p.Ports[i]))
	}
	return facts
}

func (x *Index) summary(port *Port) string {
	var addresses, groups []string
	for _, address := range port.Addresses() {
		text := FormatPrefix(address.Prefix)
		if address.MAC != port.MAC {
			text += " at " + address.MAC.String()
		}
		addresses = append(addresses, text)
	}
	for _, name := range port.SecurityGroups {
		groups = append(groups, x.label(Remote{Name: name}))
	}
	slices.Sort(addresses)
	slices.Sort(groups)
	text := fmt.Sprintf("%s [%s] groups [%s]", port.MAC, strings.Join(addresses, ", "), strings.Join(groups, ", "))
	if port.Interface != "" {
		text += " on " + port.Interface
	}
	for _, key := range slices.Sorted(maps.Keys(port.ExternalIDs)) {
		text += " " + key + "=" + port.ExternalIDs[key]
	}
	if port.ConntrackLimit > 0 {
		text += fmt.Sprint(" limit ", port.ConntrackLimit)
	}
	if port.Unfiltered {
		text += " unfiltered"
	}
	if port.Closed != "" {
		text += " closed"
	}
	return text
}
