package plan

import (
	"slices"
	"strings"
	"unicode"

	"github.com/ovsfw/ovsfw/firewall/pipeline"
)

// Fallback returns the lines by which the package's script shuts the bridge's VMs if fwctl cannot restore it:
// "shut INTERFACE" and "flow FLOW".
func (c *Change) Fallback() string {
	var lines []string
	for _, port := range c.Binding.Ports {
		if (port.State == Filtered || port.State == Closed) && !strings.ContainsFunc(port.Interface.Name, unicode.IsControl) {
			lines = append(lines, "shut "+port.Interface.Name)
		}
	}
	for _, f := range pipeline.Fallback(c.Binding.Layout, c.Binding.LocalMACs(c.View)) {
		lines = append(lines, "flow "+f.String())
	}
	slices.Sort(lines)
	return strings.Join(append(lines, ""), "\n")
}
