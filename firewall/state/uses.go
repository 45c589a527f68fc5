package state

import (
	"encoding/json"
	"time"
)

// Uses says when each rule has last decided a packet. Its keys are those of [policy.RuleKey].
type Uses map[string]Use

// Use is one rule's record.
type Use struct {
	// Since is when the switch was first seen to have the rule.
	Since time.Time `json:"since"`
	// Last is when Packets was last seen to change, or zero.
	Last    time.Time `json:"last,omitzero"`
	Packets uint64    `json:"packets,omitempty"`
	// Gone is when the policy was first seen without the rule, or zero.
	Gone time.Time `json:"gone,omitzero"`
}

// Count notes what a rule's counter says now. A counter starts again from 0 when the switch does.
func (u Uses) Count(key string, packets uint64, now time.Time) {
	use, isKnown := u[key]
	if !isKnown {
		use.Since = now
	}
	if packets != 0 && packets != use.Packets {
		use.Last = now
	}
	use.Packets = packets
	use.Gone = time.Time{}
	u[key] = use
}

// Add sums another host's uses into these: the latest use, and the longest watch.
func (u Uses) Add(others Uses) {
	for key, other := range others {
		use, isKnown := u[key]
		if !isKnown || other.Since.Before(use.Since) {
			use.Since = other.Since
		}
		if other.Last.After(use.Last) {
			use.Last = other.Last
		}
		u[key] = use
	}
}

const usesFile Note = ".uses.json"

// Uses returns what has been stored. Without that, or after damage, every rule's watch begins anew.
func (s *Store) Uses() Uses {
	var uses Uses
	if json.Unmarshal([]byte(s.ReadNote(usesFile)), &uses) != nil || uses == nil {
		return Uses{}
	}
	return uses
}

// KeepUses replaces what has been stored.
func (s *Store) KeepUses(uses Uses) error {
	data, _ := json.Marshal(uses) // It holds no type whose encoding can fail.
	return s.WriteNote(usesFile, string(data))
}
