package diff

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/ovsfw/ovsfw/firewall/policy"
)

// Change is one difference between the canonical forms of two policies.
type Change struct {
	// Action is "add" or "remove". A changed item is one of each.
	Action string `json:"action"`
	// Kind is "port", "group", "rule", "member", "block", "setting", "test" or "description".
	Kind string `json:"kind"`
	// Name is the port, group or setting that the change belongs to.
	Name   string `json:"name"`
	Detail string `json:"detail"`
}

// Changes lists what it takes to get from one policy to another. Nil counts as an empty policy.
func Changes(from, to *policy.Policy, scope Scope) []Change {
	before := canonical(from, scope)
	after := canonical(to, scope)
	changes := append(before.without(after, "remove"), after.without(before, "add")...)
	slices.SortFunc(changes, func(a, b Change) int {
		return cmp.Or(cmp.Compare(b.Kind, a.Kind), cmp.Compare(a.Name, b.Name),
			cmp.Compare(b.Action, a.Action), cmp.Compare(a.Detail, b.Detail))
	})
	return changes
}

func (f form) without(other form, action string) []Change {
	changes := []Change{}
	for fact, words := range f {
		if other[fact] == nil {
			changes = append(changes, Change{Action: action, Kind: fact.kind, Name: fact.name, Detail: words()})
		}
	}
	return changes
}

// Same reports whether two policies say the same in all: with their lists' content, their notes and their tests.
func Same(a, b *policy.Policy) bool { return len(Changes(a, b, ForPush)) == 0 }

// Digest is the same for two policies if there are no [Changes] between them. It has 64 hexadecimal digits.
func Digest(p *policy.Policy, scope Scope) string {
	var lines []string
	for fact := range canonical(p, scope) {
		lines = append(lines, fact.kind+"\x00"+fact.name+"\x00"+fact.content+"\x00")
	}
	slices.Sort(lines)
	return fmt.Sprintf("%x", sha256.Sum256([]byte(strings.Join(lines, ""))))
}

// SameOnTheWire reports whether no packet can tell two valid policies apart, from now on.
func SameOnTheWire(a, b *policy.Policy, now time.Time) bool {
	if len(Changes(a, b, ForPlan)) == 0 {
		return true
	}
	c := newComparison(a, b, now)
	pairs := c.pairs()
	c.compareSettings(pairs)
	for i := 0; i < len(pairs) && c.report.isEmpty(); i++ {
		c.comparePair(pairs[i])
	}
	return c.report.isEmpty()
}

// SameAdditions compares only what hosts and a fleet add to a source's policy: blocks, learned and resolved addresses,
// and the ports that come from the template or from an earlier policy. The daemon asks this in every round, so it is quick.
func SameAdditions(a, b *policy.Policy) bool {
	samePort := func(x, y policy.Port) bool {
		return x.Tag == y.Tag && slices.Equal(x.LearnedIPs, y.LearnedIPs) && (!x.IsAdded() && !y.IsAdded() || reflect.DeepEqual(x, y))
	}
	sameBlock := func(x, y policy.Block) bool {
		return x.ID() == y.ID() && x.Shared == y.Shared && x.Until.Equal(y.Until) && x.Interface == y.Interface && slices.Equal(x.AllowFrom, y.AllowFrom)
	}
	return a.PassFloods == b.PassFloods && a.BlocksSerial == b.BlocksSerial && slices.EqualFunc(a.Blocks, b.Blocks, sameBlock) &&
		slices.EqualFunc(a.Learned, b.Learned, policy.Learned.Equal) && slices.EqualFunc(a.Resolved, b.Resolved, policy.Resolved.Equal) &&
		slices.EqualFunc(a.Ports, b.Ports, samePort)
}
