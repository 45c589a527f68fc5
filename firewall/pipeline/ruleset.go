package pipeline

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"maps"
	"slices"

	"github.com/ovsfw/ovsfw/firewall/flow"
	"github.com/ovsfw/ovsfw/firewall/policy"
)

// An effect is what a rule does to the packets that it decides.
type effect struct {
	action policy.Action
	helper string
	logged bool
	// priority is the rule's.
	priority int32
}

func effectOf(rule *policy.Rule) effect {
	return effect{rule.Action, rule.Helper, rule.Log, rule.Priority}
}

// inOrder compares two effects as a packet meets them: the highest priority first, and then by rank.
func inOrder(a, b effect) int {
	return cmp.Or(cmp.Compare(b.priority, a.priority), cmp.Compare(a.rank(), b.rank()))
}

// rank orders the effects of one priority. The first rule that matches decides, so the order of
// rules cannot matter: drop beats reject, which beats allow, and no rule hides another's helper or log.
func (e effect) rank() int {
	order := []effect{{action: policy.Drop}, {action: policy.Reject}, {helper: "ftp"}, {helper: "tftp"}, {}}
	return 2*slices.Index(order, effect{action: e.action, helper: e.helper}) + int(bit(!e.logged))
}

func (e effect) actions() flow.Actions {
	switch {
	case e.action == policy.Drop:
		return deniedBit.Set(1)
	case e.action == policy.Reject:
		return flow.Do(deniedBit.Set(1), rejectBit.Set(1))
	case e.helper != "":
		return flow.Do(allow, helperField.Set(helpers[e.helper].number))
	}
	return allow
}

var (
	allow     = allowedBit.Set(1)
	undecided = flow.Any.Is(allowedBit, 0).Is(deniedBit, 0)
)

// A ruleSet is those of a group's rules that have one effect. Their flows can overlap freely.
type ruleSet struct {
	effect
	group *policy.SecurityGroup
	// name is what the set's ID stands for.
	name policy.Remote
	// positions are the rules' in the group.
	positions []int
	// direct says, for each direction, whether a rule names no group. Remotes are those that the others name.
	direct  map[policy.Direction]bool
	remotes map[policy.Direction]map[uint64]policy.Remote
}

var directions = []policy.Direction{policy.Ingress, policy.Egress}

// setsOf always has the set that plainly allows, so that a group's first rule changes no port's flow.
func setsOf(group *policy.SecurityGroup) []*ruleSet {
	sets := map[effect]*ruleSet{}
	setFor := func(e effect) *ruleSet {
		if sets[e] == nil {
			sets[e] = newRuleSet(group, e)
		}
		return sets[e]
	}
	setFor(effect{})
	for i := range group.Rules {
		rule := &group.Rules[i]
		set := setFor(effectOf(rule))
		set.positions = append(set.positions, i)
		if remote := rule.Remote(); remote.Name == "" {
			set.direct[rule.Direction] = true
		} else {
			set.remotes[rule.Direction][idOf(remote)] = remote
		}
	}
	return slices.SortedFunc(maps.Values(sets), func(a, b *ruleSet) int { return inOrder(a.effect, b.effect) })
}

func newRuleSet(group *policy.SecurityGroup, e effect) *ruleSet {
	name := group.Name
	if e != (effect{}) {
		name = fmt.Sprint(name, "\n", e.rank()) // No group's name has two lines.
	}
	if e.priority != 0 {
		name = fmt.Sprint(name, "\n", e.priority)
	}
	return &ruleSet{
		effect: e, group: group, name: policy.Remote{Name: name}, direct: map[policy.Direction]bool{},
		remotes: map[policy.Direction]map[uint64]policy.Remote{policy.Ingress: {}, policy.Egress: {}},
	}
}

func (s *ruleSet) hasRemotes() bool {
	return len(s.remotes[policy.Ingress])+len(s.remotes[policy.Egress]) > 0
}

func (s *ruleSet) match(direction policy.Direction) flow.Match {
	return flow.Any.IsWide(groupReg, idOf(s.name)).Is(ingressRulesBit, bit(direction == policy.Ingress))
}

// idOf derives an ID from a name, so that it needs no record and survives restarts.
func idOf(remote policy.Remote) uint64 {
	if remote.Name == "" {
		return 0
	}
	sum := sha256.Sum256(append([]byte(remote.Name), byte(bit(remote.IsAddressGroup))))
	return binary.BigEndian.Uint64(sum[:]) | 1
}

// A try is a set as one port meets it. The port may log a set whose rules do not.
type try struct {
	*ruleSet
	logged bool
	// opensTier, unless 0, is the number of the tier that begins here. See tiers.go.
	opensTier uint32
}

func (t try) atPort() effect { return effect{t.action, t.helper, t.logged, t.priority} }

// A search is the order in which a port's packets meet its rules.
type search struct {
	// plain are the sets that only allow, at priority 0. All others come first or last, in order.
	first, last []try
	plain       []*ruleSet
	// tiers is how many of them open one.
	tiers uint32
	// shortcut tries the plain rules that need no look at the peer's address, in all groups, before any
	// that do. What the switch never looks at makes no datapath flow of its own.
	shortcut bool
	// ingress and egress are the most table lookups that one verdict takes.
	ingress, egress int
}

// uses reports whether any of the port's rules has such an effect.
func (s *search) uses(is func(effect) bool) bool {
	hasIt := func(t try) bool { return is(t.atPort()) }
	return slices.ContainsFunc(s.first, hasIt) || slices.ContainsFunc(s.last, hasIt)
}

func denies(e effect) bool  { return e.action != policy.Allow }
func rejects(e effect) bool { return e.action == policy.Reject }
func logs(e effect) bool    { return e.logged }

func groupsOf(port *policy.Port) []string {
	names := slices.Clone(port.SecurityGroups)
	slices.Sort(names)
	return slices.Compact(names)
}
