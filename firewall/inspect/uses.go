package inspect

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/ovsfw/ovsfw/firewall/pipeline"
	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/firewall/report"
	"github.com/ovsfw/ovsfw/firewall/state"
)

// Uses returns the stored uses of p's rules, brought up to date by the switch's counters.
func (in Inspector) Uses(ctx context.Context, p *policy.Policy) (state.Uses, error) {
	dump, err := in.Bridge.CountedFlows(ctx, pipeline.RuleTables...)
	if err != nil {
		return nil, err
	}
	return in.usesAfter(p, pipeline.RuleTraffic(p, dump)), nil
}

// forgetAfter is how long a record outlasts its rule. Under Neutron a group goes and comes with the host's VMs.
const forgetAfter = 90 * 24 * time.Hour

func (in Inspector) usesAfter(p *policy.Policy, traffic map[string][]pipeline.Traffic) state.Uses {
	packets := map[string]uint64{}
	inPolicy := map[string]bool{}
	for g := range p.SecurityGroups {
		group := &p.SecurityGroups[g]
		for i, counted := range traffic[group.Name] {
			key := policy.RuleKey(group, group.Rules[i])
			inPolicy[key] = true
			if counted.InUse {
				packets[key] += counted.Packets
			}
		}
	}
	now := time.Now().UTC().Truncate(time.Second)
	uses := in.Place.Store().Uses()
	for key, use := range uses {
		switch {
		case inPolicy[key]:
		case use.Gone.IsZero():
			use.Gone = now
			uses[key] = use
		case now.Sub(use.Gone) > forgetAfter:
			delete(uses, key)
		}
	}
	for key, count := range packets {
		uses.Count(key, count, now)
	}
	return uses
}

// Unused lists p's rules that have decided no packet since a time, the longest unused first.
func Unused(p *policy.Policy, uses state.Uses, since time.Time) []report.UnusedRule {
	unused := []report.UnusedRule{}
	index := policy.NewIndex(p)
	for g := range p.SecurityGroups {
		group := &p.SecurityGroups[g]
		for i, rule := range group.Rules {
			if use := uses[policy.RuleKey(group, rule)]; !use.Last.After(since) {
				unused = append(unused, report.UnusedRule{Group: group.Label(), Rule: index.Describe(&group.Rules[i]), LastUsed: use.Last, WatchedSince: use.Since})
			}
		}
	}
	slices.SortStableFunc(unused, func(a, b report.UnusedRule) int {
		return cmp.Or(a.LastUsed.Compare(b.LastUsed), cmp.Compare(a.Group, b.Group))
	})
	return unused
}
