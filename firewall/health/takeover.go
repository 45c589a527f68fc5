package health

import (
	"fmt"
	"strings"

	"github.com/ovsfw/ovsfw/firewall/plan"
)

// At a takeover from Neutron's driver a working firewall is at stake. So ovsfw refuses there what it would only
// report on a bridge of its own.

// TakeoverError says why a bridge was not taken over, or was given back. It has its old flows.
type TakeoverError struct{ Reasons []string }

func (e *TakeoverError) Error() string {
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
	return &TakeoverError{reasons}
}

// VetTakeover returns an [TakeoverError] if it can tell beforehand that a takeover would do harm.
func VetTakeover(c *plan.Change) error {
	var reasons []string
	for _, name := range c.Extensions() {
		reasons = append(reasons, plan.Unsupported(name))
	}
	for _, interference := range Check(c, nil) {
		reasons = append(reasons, interference.Problem)
	}
	return errorOf(append(reasons, TakeoverSurprises(c)...))
}

// TakeoverSurprises describes the running ports that a takeover would close or unfilter, though no policy says so.
func TakeoverSurprises(c *plan.Change) (reasons []string) {
	for _, port := range c.Binding.Unnamed {
		if c.IsUnderPredecessor(port.Interface) {
			reasons = append(reasons, fmt.Sprintf("port %q would lose its filter: %s", port.Label(), port.Reason))
		}
	}
	for _, port := range c.Binding.Ports {
		if port.State != plan.Closed || port.Policy != nil && port.Policy.Closed != "" || plan.IsUnwired(port.Interface) {
			continue
		}
		if c.IsUnderPredecessor(port.Interface) {
			reasons = append(reasons, fmt.Sprintf("port %q would be closed: %s", port.Label(), port.Reason))
		}
	}
	return reasons
}
