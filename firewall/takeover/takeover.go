// Package takeover has the checks around the bundle that replaces Neutron's driver. There a working
// firewall is at stake, so ovsfw refuses what it would only report on a bridge of its own. It is pure.
package takeover

import (
	"fmt"
	"strings"

	"github.com/ovsfw/ovsfw/firewall/binding"
	"github.com/ovsfw/ovsfw/firewall/change"
	"github.com/ovsfw/ovsfw/firewall/health"
)

// Error says why a bridge was not taken over, or was given back. It has its old flows.
type Error struct{ Reasons []string }

func (e *Error) Error() string {
	return "the flows of Neutron's driver stay, because " + strings.Join(e.Reasons, "; and ")
}

// maxReasons keeps an error readable when everything is wrong.
const maxReasons = 10

func errorOf(reasons []string) error {
	if more := len(reasons) - maxReasons; more > 0 {
		reasons = append(reasons[:maxReasons], fmt.Sprint("so on for ", more, " more"))
	}
	if len(reasons) == 0 {
		return nil
	}
	return &Error{reasons}
}

// Vet returns an [Error] if it can tell beforehand that a takeover would do harm.
func Vet(c *change.Change) error {
	var reasons []string
	for _, name := range c.Extensions() {
		reasons = append(reasons, change.Unsupported(name))
	}
	for _, interference := range health.Check(c, nil) {
		reasons = append(reasons, interference.Problem)
	}
	return errorOf(append(reasons, Surprises(c)...))
}

// Surprises describes the running ports that a takeover would close or unfilter, though no policy says so.
func Surprises(c *change.Change) (reasons []string) {
	for _, port := range c.Binding.Unnamed {
		if _, running := c.Before.PredecessorZones[port.Interface.OFPort]; running {
			reasons = append(reasons, fmt.Sprintf("port %q would lose its filter: %s", port.Label(), port.Reason))
		}
	}
	for _, port := range c.Binding.Ports {
		if port.State != binding.Closed || port.Policy != nil && port.Policy.Closed != "" || binding.IsUnwired(port.Interface) {
			continue
		}
		if _, running := c.Before.PredecessorZones[port.Interface.OFPort]; running {
			reasons = append(reasons, fmt.Sprintf("port %q would be closed: %s", port.Label(), port.Reason))
		}
	}
	return reasons
}
