package report

import (
	"net/netip"
	"time"

	"github.com/ovsfw/ovsfw/firewall/policy/diff"
)

// Applied is what "fwctl apply" did.
type Applied struct {
	Flows        FlowCount    `json:"flows"`
	MarksCleared int          `json:"marks_cleared"`
	Ports        []PortStatus `json:"ports"`
	Warnings     []string     `json:"warnings"`
}

// Plan is what applying a policy would change.
type Plan struct {
	// Changes are against the last good policy.
	Changes []diff.Change `json:"changes"`
	Flows   FlowCount     `json:"flows"`
	// Cut are the live connections that pass now and would not.
	Cut []Connection `json:"cut_connections"`
	// Unfiltered are the interfaces that are filtered now and would not be.
	Unfiltered []string `json:"unfiltered_ports"`
	Warnings   []string `json:"warnings"`
	// Bundle is input for "ovs-ofctl --bundle add-flows".
	Bundle string `json:"bundle,omitempty"`
}

// Revision is one of the last policies that a file has given.
type Revision struct {
	Number   int       `json:"number"`
	Accepted time.Time `json:"accepted,omitzero"`
	InForce  bool      `json:"in_force"`
	Ports    int       `json:"ports"`
	Rules    int       `json:"rules"`
	// Changes are against the policy that was in force before, if that is still kept.
	Changes []diff.Change `json:"changes,omitempty"`
	// Damage, unless empty, says why it cannot be read.
	Damage string `json:"damage,omitempty"`
}

// Ordered is how a change to the policy in force went.
type Ordered struct {
	// ByDaemon is false if none is running.
	ByDaemon bool `json:"by_daemon"`
	// Restored is the policy's number in the history while a rollback holds, or 0.
	Restored int `json:"restored,omitempty"`
}

// Quarantine is a port that is cut off.
type Quarantine struct {
	Port      string         `json:"port"`
	AllowFrom []netip.Prefix `json:"allow_from"`
	// Until is zero if it has no end.
	Until time.Time `json:"until,omitzero"`
	// Shared is set for one of the whole fleet.
	Shared bool `json:"shared,omitempty"`
}
