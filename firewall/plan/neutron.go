package plan

import (
	"fmt"
	"slices"
	"strings"

	"github.com/ovsfw/ovsfw/firewall/flow"
	"github.com/ovsfw/ovsfw/firewall/pipeline"
)

// TakesOver reports whether the bundle replaces the flows of Neutron's driver while that is in charge.
func (c *Change) TakesOver() bool { return c.Before.Replaced != nil && c.Flows.Len() > 0 }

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

// HybridPlugs names the interfaces that lead to a VM through a Linux bridge. Iptables may still filter
// there, by the rules of the day when the agent last used that driver.
func (c *Change) HybridPlugs() (names []string) {
	for _, iface := range c.View.Interfaces {
		if id := iface.ExternalIDs["iface-id"]; len(iface.Name) > len("qvo") && strings.HasPrefix("qvo"+id, iface.Name) {
			names = append(names, iface.Name)
		}
	}
	return names
}

// DescribeHybrid says what is wrong with such interfaces.
func DescribeHybrid(names []string) string {
	return fmt.Sprintf("ports are plugged the hybrid way (%d, such as %s), and old iptables rules may go on filtering them", len(names), names[0])
}

// HybridMend is the way over for [Change.HybridPlugs].
const HybridMend = "start the agent once with firewall_driver = openvswitch, which deletes those rules, and take over from there; " +
	"a live migration then plugs each VM directly"

func (c *Change) neutronWarnings() (warnings []string) {
	for _, name := range c.Extensions() {
		warnings = append(warnings, Unsupported(name))
	}
	if hybrid := c.HybridPlugs(); len(hybrid) > 0 && !c.View.IptablesCleaned {
		warnings = append(warnings, DescribeHybrid(hybrid)+"; "+HybridMend)
	}
	return warnings
}
