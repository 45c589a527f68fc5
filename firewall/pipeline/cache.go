package pipeline

import (
	"bytes"
	"cmp"
	"maps"
	"net/netip"
	"reflect"
	"slices"

	"github.com/ovsfw/ovsfw/firewall/flow"
	"github.com/ovsfw/ovsfw/firewall/policy"
)

// A Cache makes an edit cost what it changes, by keeping the large parts of the last compile: the ports'
// flows, and those of each long list. A part is compiled from its key and from nothing else, and keys are
// compared by content. So a kept part cannot differ from a fresh one. The zero Cache is empty.
type Cache struct {
	ports      *flow.Part
	portsInput portsInput
	lists      map[use]*list
}

type portsInput struct {
	outline *policy.Policy
	layout  Layout
}

// longList is how many prefixes make an address group worth a part of its own. It is a variable for tests.
var longList = 1000

// A list is an address group with its flows.
type list struct {
	group policy.AddressGroup
	membership
	flows *flow.Part
}

// Compile is the function of that name, with some flows in the set's Parts. Neither argument may change afterwards.
func (k *Cache) Compile(p *policy.Policy, layout Layout) (flow.Set, error) {
	layout.Filtered = slices.Clone(layout.Filtered)
	layout.Open = slices.Clone(layout.Open)
	slices.SortFunc(layout.Filtered, func(a, b Filtered) int { return cmp.Compare(a.ID(), b.ID()) })
	slices.SortFunc(layout.Open, func(a, b Open) int { return cmp.Compare(a.OFPort, b.OFPort) })
	byMAC := func(a, b policy.MAC) int { return bytes.Compare(a[:], b[:]) }
	layout.Awaited = slices.SortedFunc(slices.Values(layout.Awaited), byMAC)
	layout.Returning = slices.SortedFunc(slices.Values(layout.Returning), byMAC)

	in := portsInput{outline(p), layout}
	if k.ports == nil || !reflect.DeepEqual(in, k.portsInput) {
		ports, err := compilePorts(in)
		if err != nil {
			return flow.Set{}, err
		}
		k.ports = ports
	}
	k.portsInput = in

	expected := 0
	for _, group := range p.SecurityGroups {
		expected += 2 * (len(group.Rules) + len(group.Members))
	}
	c := newCompiler(p, layout, expected)
	set := flow.Set{Cookie: layout.Cookie, Flows: c.flows, Parts: []*flow.Part{k.ports}}
	earlier := k.lists
	k.lists = map[use]*list{}
	long := longLists(p)
	for remote, recalled := range c.rules() {
		group := long[remote.Remote]
		if group == nil {
			c.recall(remote.Remote, c.members(remote), recalled)
			continue
		}
		l := c.list(remote, group, earlier[remote])
		k.lists[remote] = l
		set.Parts = append(set.Parts, l.flows)
		c.recall(remote.Remote, l.membership, recalled)
	}
	if set.Len() > maxFlows {
		c.failf("the policy needs more than %d flows", maxFlows)
	}
	if c.err != nil {
		k.lists = nil
	}
	return set, c.err
}

func longLists(p *policy.Policy) map[policy.Remote]*policy.AddressGroup {
	long := map[policy.Remote]*policy.AddressGroup{}
	for i := range p.AddressGroups {
		if group := &p.AddressGroups[i]; len(group.Addresses)+len(group.Listed) >= longList && len(group.Names) == 0 {
			long[policy.Remote{Name: group.Name, IsAddressGroup: true}] = group
		}
	}
	return long
}

// list returns the kept one, which may be nil, if that has the group's prefixes.
func (c *compiler) list(u use, group *policy.AddressGroup, kept *list) *list {
	key := policy.AddressGroup{Name: group.Name, Addresses: group.Addresses, Listed: group.Listed, Except: group.Except}
	same := slices.Equal[[]netip.Prefix]
	if kept != nil && same(kept.group.Addresses, key.Addresses) && same(kept.group.Listed, key.Listed) && same(kept.group.Except, key.Except) {
		return kept
	}
	alone := newCompiler(&policy.Policy{AddressGroups: []policy.AddressGroup{key}}, Layout{}, 2*(len(key.Addresses)+len(key.Listed)))
	membership := alone.members(u)
	c.err = cmp.Or(c.err, alone.err)
	return &list{key, membership, flow.NewPart(alone.flows)}
}

// outline leaves out of a policy what the ports' flows do not depend on: members, and what rules match.
// Of each group's rules there remain their kinds, each once.
func outline(p *policy.Policy) *policy.Policy {
	type kind struct {
		effect
		direction policy.Direction
		remote    policy.Remote
	}
	plain := &policy.Policy{Settings: p.Settings, Blocks: p.Blocks}
	for _, group := range p.AddressGroups {
		if len(group.Names) > 0 {
			plain.AddressGroups = append(plain.AddressGroups, policy.AddressGroup{Name: group.Name, Names: group.Names})
		}
	}
	for _, group := range p.SecurityGroups {
		kinds := map[kind]policy.Rule{}
		for i := range group.Rules {
			r := &group.Rules[i]
			kinds[kind{effectOf(r), r.Direction, r.Remote()}] = policy.Rule{
				Action: r.Action, Helper: r.Helper, Log: r.Log, Priority: r.Priority,
				Direction: r.Direction, RemoteGroup: r.RemoteGroup, RemoteAddressGroup: r.RemoteAddressGroup,
			}
		}
		rules := slices.SortedFunc(maps.Values(kinds), func(a, b policy.Rule) int {
			return cmp.Or(inOrder(effectOf(&a), effectOf(&b)),
				cmp.Compare(a.Direction, b.Direction), cmp.Compare(a.RemoteGroup, b.RemoteGroup), cmp.Compare(a.RemoteAddressGroup, b.RemoteAddressGroup))
		})
		plain.SecurityGroups = append(plain.SecurityGroups, policy.SecurityGroup{Name: group.Name, Stateless: group.Stateless, Rules: rules})
	}
	return plain
}
