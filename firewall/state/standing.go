package state

import (
	"time"

	"github.com/ovsfw/ovsfw/firewall/policy"
)

// Standing is what a host knows about a record's policy, and its source does not.
type Standing struct {
	// TemplateVMs are the VMs of this host that have a port from the template. The time is zero while
	// one is plugged, and else when its port goes.
	TemplateVMs map[policy.MAC]time.Time `json:"template_vms,omitempty"`
	// Restored is the policy's number in the history while a rollback holds, or 0.
	Restored int `json:"restored,omitempty"`
	// Draft is set for a policy that was handed to a daemon for a trial. Like a rollback, it holds until the source changes.
	Draft bool `json:"draft,omitempty"`
	// DraftAfter is the number in the history of the policy that a draft has replaced.
	DraftAfter int `json:"draft_after,omitempty"`
	// Trial is nil unless the policy awaits confirmation.
	Trial *Trial `json:"trial,omitempty"`
	// Outdated says that a later policy was enforced, and could not be stored. Nobody knows what that one
	// denied, so this one's ports are closed.
	Outdated bool `json:"outdated,omitempty"`
}

// A Trial ends with Back in force, unless someone confirms the policy before Until.
type Trial struct {
	Until time.Time `json:"until"`
	// Back has the digest of the policy on trial for its RolledBackFrom.
	Back *Record `json:"back"`
}

// IsShared reports whether the policy is for many hosts. Its source then grants the learned addresses.
func (r *Record) IsShared() bool { return r.Source == Fleet }

// HasHistory reports whether the host keeps earlier policies of this source. The others are not this
// host's to take back.
func (r *Record) HasHistory() bool { return r.Source == File }

// NeedsDaemon reports whether the policy can change without anyone's command on this host.
func (r *Record) NeedsDaemon() bool {
	return r.Source != File || r.Policy.Learns() || r.Policy.HasNames()
}
