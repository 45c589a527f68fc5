package firewall

import (
	"errors"
	"strings"

	"github.com/ovsfw/ovsfw/firewall/change"
	"github.com/ovsfw/ovsfw/firewall/inspect"
	"github.com/ovsfw/ovsfw/firewall/report"
)

// The fields of these are described beside the code that fills them, and are released all the same.
// They are types of this package, and not aliases, because apidiff takes a moved type for a break.
type (
	// DaemonStatus is what a daemon has done since it started.
	DaemonStatus report.DaemonStatus
	// PortStatus is a port on one interface.
	PortStatus report.PortStatus
	// LearnedAddress is an address that a port has leased or claimed.
	LearnedAddress report.LearnedAddress
	// Interference is another owner's flow or setting that keeps packets from meeting the policy.
	Interference report.Interference
	// DatapathStats are the counters of the kernel's datapath.
	DatapathStats report.DatapathStats
	// FlowCount is the size of a bundle, and of the pipeline after it.
	FlowCount report.FlowCount

	// Connection is a conntrack entry, in the direction in which it was opened.
	Connection inspect.Connection
	// SweepOptions narrow a sweep.
	SweepOptions inspect.SweepOptions
	// RuleCounter is what a rule has allowed or denied.
	RuleCounter inspect.RuleCounter
	// Drop is a packet that the firewall dropped.
	Drop inspect.Drop
	// Difference is a packet on which the live flows and a policy disagree.
	Difference inspect.Difference

	// Question is a connection to explain.
	Question inspect.Question
	// Side is the verdict at one end of it.
	Side inspect.Side
	// Holder is a port that may use an address for which another answers.
	Holder inspect.Holder
)

// PolicyError says that a policy cannot be enforced on this bridge. Nothing has been changed.
type PolicyError struct{ Faults []string }

func (e *PolicyError) Error() string { return strings.Join(e.Faults, "\n") }

// exported turns the core's refusal of a policy into a [PolicyError].
func exported(err error) error {
	if refusal := new(change.PolicyError); errors.As(err, &refusal) {
		return (*PolicyError)(refusal)
	}
	return err
}

// each converts a list. One that is nil stays nil, and an empty one empty, as JSON shows.
func each[From, To any](list []From, convert func(From) To) []To {
	if list == nil {
		return nil
	}
	converted := make([]To, len(list))
	for i, item := range list {
		converted[i] = convert(item)
	}
	return converted
}

func asPort(p report.PortStatus) PortStatus        { return PortStatus(p) }
func asConnection(c inspect.Connection) Connection { return Connection(c) }
