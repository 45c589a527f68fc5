package plan

import (
	"fmt"
	"slices"

	"github.com/ovsfw/ovsfw/firewall/bridge/ovsdb"
	"github.com/ovsfw/ovsfw/firewall/flow"
	"github.com/ovsfw/ovsfw/firewall/pipeline"
)

// TakesOver reports whether the bundle puts ovsfw in the place of one of Neutron's drivers while that is in charge.
func (c *Change) TakesOver() bool {
	return (c.Before.Replaced != nil || c.FindsIptablesInCharge()) && c.Flows.Len() > 0
}

// IsUnderPredecessor reports whether one of Neutron's drivers filters an interface before the change.
func (c *Change) IsUnderPredecessor(iface *ovsdb.Interface) bool {
	_, byFlows := c.Before.PredecessorZones[iface.OFPort]
	return byFlows || c.Iptables.Filters(iface.Name)
}

// Undo returns the bundle that reverses a takeover, whose bundle has replaced these flows.
func (b Bridge) Undo(replaced []flow.Flow) flow.Bundle {
	undo := flow.Diff(b.Survey.Held, flow.NewSet(replaced, 0))
	undo.Add = replaced // With their own cookies, by which the agent knows them.
	undo.Purge = append(undo.Purge, pipeline.AllTimed()...)
	return undo
}

// ExtensionOf is [ExtensionOf] on a bridge that is Neutron's. On others, the tables mean other things.
func (c *Change) ExtensionOf(f flow.Flow) string {
	if !c.Binding.BesideAgent && c.Before.Replaced == nil {
		return ""
	}
	return ExtensionOf(f)
}

// Extensions names those of the agent's that have flows on the bridge, and that ovsfw cannot work beside.
func (c *Change) Extensions() (names []string) {
	for _, f := range c.Before.Foreign {
		if name := c.ExtensionOf(f); name != "" && !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

// Unsupported says so of an extension.
func Unsupported(extension string) string {
	return fmt.Sprintf("the agent's extension %s has flows on the bridge, and does not work beside ovsfw", extension)
}

func (c *Change) neutronWarnings() (warnings []string) {
	for _, name := range c.Extensions() {
		warnings = append(warnings, Unsupported(name))
	}
	return warnings
}
