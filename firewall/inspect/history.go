package inspect

import (
	"context"

	"github.com/ovsfw/ovsfw/firewall/control"
	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/firewall/policy/diff"
	"github.com/ovsfw/ovsfw/firewall/report"
	"github.com/ovsfw/ovsfw/firewall/state"
)

// History returns the last policies, the newest first. It needs no switch.
func History(ctx context.Context, place state.Place) ([]report.Revision, error) {
	inForce, err := control.LastGood(ctx, place)
	if err != nil {
		return nil, err
	}
	history := place.Store().History()
	entries, err := history.List()
	if err != nil {
		return nil, err
	}
	revisions := make([]report.Revision, len(entries))
	policies := map[int]*policy.Policy{}
	for i := len(entries) - 1; i >= 0; i-- {
		entry := entries[i]
		r := &revisions[i]
		r.Number = entry.Number
		r.InForce = entry.Number == state.NumberInForce(inForce, entries)
		record, err := history.Read(entry)
		if err != nil {
			r.Damage = err.Error()
			continue
		}
		r.Accepted = record.Accepted
		r.Ports = len(record.Policy.Ports)
		policies[entry.Number] = record.Policy
		for _, group := range record.Policy.SecurityGroups {
			r.Rules += len(group.Rules)
		}
		if before := policies[entry.Before]; before != nil {
			r.Changes = diff.Changes(before, record.Policy, diff.ForHistory)
		}
	}
	return revisions, nil
}
