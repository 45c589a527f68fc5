package proxmox

import (
	"fmt"
	"slices"
	"strings"

	"github.com/ovsfw/ovsfw/firewall/policy"
)

// A group becomes a security group.
type group struct {
	name, description string
	rules             []*rule
	// isKept is set once a port has it, and for all of the cluster's.
	isKept bool
}

func (im *importer) newGroup(name, description string, rules ...*rule) *group {
	g := &group{name: name, description: description, rules: rules}
	im.groups = append(im.groups, g)
	return g
}

func (im *importer) readClusterGroups() {
	for _, s := range im.cluster.groups {
		g := im.newGroup(s.name, s.heading.comment)
		g.isKept = true
		im.clusterGroups[s.name] = g
		for _, statement := range im.readStatements(s.lines) {
			if statement.kind == "group" || statement.flags["iface"] != "" {
				im.notef(statement.line, "skipped, as by Proxmox: a group can name neither a group nor a NIC")
			} else {
				g.rules = append(g.rules, im.rulesOf(statement, im.cluster)...)
			}
		}
	}
	if s := im.cluster.sets["blacklist"]; s != nil {
		drop := &rule{Rule: policy.Rule{Direction: policy.Ingress, Family: policy.Both, Action: policy.Drop}, remote: im.setEnd(s, im.cluster)}
		im.blacklist = im.newGroup("blacklist", "Proxmox dropped these senders for every guest", drop)
	}
}

// A step is one line of a guest's rules: some rules, the group that has them, and the NIC that they are for, or "".
type step struct {
	nic   string
	group *group
	rules []*rule
}

// stepsOf puts a guest's own rules into one group, and those for a single NIC into one for each.
func (im *importer) stepsOf(f *fwFile, about string) (steps []step) {
	if im.blacklist != nil {
		steps = append(steps, step{"", im.blacklist, im.blacklist.rules})
	}
	own := map[string]*group{}
	for _, s := range im.readStatements(f.rules) {
		nic := s.flags["iface"]
		if s.kind == "group" {
			if g := im.clusterGroups[s.target]; g != nil {
				steps = append(steps, step{nic, g, g.rules})
			} else {
				im.notef(s.line, "skipped, as by Proxmox: there is no group %.64q", s.target)
			}
			continue
		}
		rules := im.rulesOf(s, f)
		if len(rules) == 0 {
			continue
		}
		if own[nic] == nil {
			own[nic] = im.newGroup(strings.TrimSuffix(f.owner+"-"+nic, "-"), strings.TrimSuffix(about+", "+nic, ", "))
		}
		own[nic].rules = append(own[nic].rules, rules...)
		steps = append(steps, step{nic, own[nic], rules})
	}
	return steps
}

// groupsFor returns a NIC's groups, whose priorities then keep its order. Where another NIC has them in an order that
// cannot go with this one, it gets a copy of one group or, failing that, of all.
func (im *importer) groupsFor(n nic, port string, all []step) []*group {
	var steps []step
	for _, s := range all {
		isRepeat := slices.ContainsFunc(steps, func(earlier step) bool { return earlier.group == s.group && slices.Equal(earlier.rules, s.rules) })
		if (s.nic == "" || s.nic == n.id) && !isRepeat {
			steps = append(steps, s)
		}
	}
	groups := groupsIn(steps)
	choices := [][]*group{nil}
	for _, g := range slices.Backward(groups) {
		choices = append(choices, []*group{g})
	}
	for _, toCopy := range append(choices, groups) {
		tried, copies := withCopies(steps, toCopy, port)
		var list []*rule
		for _, s := range tried {
			list = append(list, s.rules...)
		}
		if keepOrder(list) { // With all of them copied, it always does.
			im.groups = append(im.groups, copies...)
			return groupsIn(tried)
		}
	}
	return nil
}

func groupsIn(steps []step) (groups []*group) {
	for _, s := range steps {
		if !slices.Contains(groups, s.group) {
			groups = append(groups, s.group)
		}
	}
	return groups
}

func withCopies(steps []step, originals []*group, port string) (changed []step, copies []*group) {
	changed = slices.Clone(steps)
	for _, original := range originals {
		fresh := &group{name: original.name + "-for-" + port, description: fmt.Sprintf("A copy of %s, which %s had in another order than others", original.name, port)}
		copies = append(copies, fresh)
		for i, s := range changed {
			if s.group != original {
				continue
			}
			changed[i] = step{nic: s.nic, group: fresh}
			for _, r := range s.rules {
				changed[i].rules = append(changed[i].rules, r.copy())
			}
			fresh.rules = append(fresh.rules, changed[i].rules...)
		}
	}
	return changed, copies
}

// defaultGroup returns the one for a guest's policy_in or policy_out, or nil for DROP. Every rule beats it.
func (im *importer) defaultGroup(kind, verdict string) *group {
	name := verdict + "-" + kind
	if verdict != "drop" && im.defaults[name] == nil {
		rest := &rule{Rule: policy.Rule{Direction: directions[kind], Family: policy.Both}}
		if verdict == "reject" {
			rest.Action = policy.Reject
			rest.Priority = -1
		}
		im.defaults[name] = im.newGroup(name, fmt.Sprintf("In place of policy_%s %s", kind, strings.ToUpper(verdict)), rest)
	}
	return im.defaults[name]
}
