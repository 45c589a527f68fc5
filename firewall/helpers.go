package firewall

import (
	"context"
	"fmt"

	"github.com/ovsfw/ovsfw/firewall/pipeline"
	"github.com/ovsfw/ovsfw/firewall/plan"
)

// checkHelpers returns a [plan.PolicyError] if the kernel lacks one that the change needs. The switch
// would take the flows all the same, and then drop the connections that they are for.
func (e *Enforcer) checkHelpers(ctx context.Context, c *plan.Change) error {
	var faults []string
	for _, name := range pipeline.Helpers(c.Record.Policy, c.Binding.Layout) {
		found, err := e.bridge.HasHelper(ctx, c.View, name, c.Binding.Layout.SpareZone)
		if err != nil {
			return fmt.Errorf("cannot ask the kernel for the helper %s: %w", name, err)
		}
		if !found {
			faults = append(faults, fmt.Sprintf(`"helper: %s" needs the kernel module nf_conntrack_%[1]s, which cannot be loaded`, name))
		}
	}
	if len(faults) > 0 {
		return &plan.PolicyError{Faults: faults}
	}
	return nil
}
