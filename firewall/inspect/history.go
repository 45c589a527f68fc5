package inspect

import (
	"context"
	"time"

	"github.com/ovsfw/ovsfw/firewall/control"
	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/firewall/state"
)

// Revision is one of the last policies that a file has given.
type Revision struct {
	Number   int       `json:"number"`
	Accepted time.Time `json:"accepted,omitzero"`
	InForce  bool      `json:"in_force"`
	Ports    int       `json:"ports"`
	Rules    int       `json:"rules"`
	// Changes are against the policy that was in force before, if that is still kept.
	Changes []policy.Change `json:"changes,omitempty"`
	// Damage, unless empty, says why it cannot be read.
	Damage string `json:"damage,omitempty"`
}

// History returns the last policies, the newest first. It needs no switch.
func History(ctx context.Context, place state.Place) ([]Revision, error) {
	inForce, err := control.LastGood(ctx, place)
	if err != nil {
		return nil, err
	}
	history := place.Store().History()
	entries, err := history.List()
	if err != nil {
		return nil, err
	}
	revisions, policies := make([]Revision, len(entries)), map[int]*policy.Policy{}
	for i := len(entries) - 1; i >= 0; i-- {
		entry, r := entries[i], &revisions[i]
		r.Number, r.InForce = entry.Number, entry.Number == state.NumberInForce(inForce, entries)
		record, err := history.Read(entry)
		if err != nil {
			r.Damage = err.Error()
			continue
		}
		r.Accepted, r.Ports, policies[entry.Number] = record.Accepted, len(record.Policy.Ports), record.Policy
		for _, group := range record.Policy.SecurityGroups {
			r.Rules += len(group.Rules)
		}
		if before := policies[entry.Before]; before != nil {
			r.Changes = policy.Changes(before, record.Policy)
		}
	}
	return revisions, nil
}
