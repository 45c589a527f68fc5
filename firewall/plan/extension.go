package plan

import (
	"slices"
	"strings"

	"github.com/ovsfw/ovsfw/firewall/flow"
	"github.com/ovsfw/ovsfw/firewall/pipeline"
)

// An extension of Neutron's agent is known by where it puts its flows. These are the ones that take
// packets past the firewall, change them before it, or hook into the tables of Neutron's driver.
var extensions = []struct {
	// name is that in the agent's "extensions" setting.
	name string
	owns func(flow.Flow) bool
}{
	{"fwaas_v2", func(f flow.Flow) bool { return usesTables(f, 64, 65, 66, 68, 69) }},
	// Every agent leads packets through these two tables, and gives each a default.
	{"local_ip", func(f flow.Flow) bool { return f.Priority > 0 && (f.Table == 30 || f.Table == 31) }},
	{"log", func(f flow.Flow) bool {
		return slices.Contains(acceptedTables, f.Table) && f.Actions.Contains("CONTROLLER")
	}},
	{"metadata_path", func(f flow.Flow) bool { return f.Priority == 200 && strings.Contains(f.String(), "169.254.169.254") }},
	{"dns_forwarder", func(f flow.Flow) bool {
		return f.Table == pipeline.TableClassify && f.Priority == 102 && f.Actions.Contains("CONTROLLER")
	}},
	{"sfc", func(f flow.Flow) bool {
		return usesTables(f, 5, 7, 10) || isEntryAt(f, 30) && f.Actions.Contains("group:")
	}},
	{"taas", func(f flow.Flow) bool { return (isEntryAt(f, 20) || isEntryAt(f, 25)) && f.Actions.Contains("output:") }},
}

func isEntryAt(f flow.Flow, priority uint16) bool {
	return f.Table == pipeline.TableEntry && f.Priority == priority
}

func usesTables(f flow.Flow, tables ...uint8) bool {
	return slices.ContainsFunc(append(f.Actions.Targets(f.Table), f.Table), func(table uint8) bool { return slices.Contains(tables, table) })
}

// ExtensionOf names the extension that would have written a flow on the bridge of Neutron's agent, if
// ovsfw cannot work beside it. Otherwise it returns "".
func ExtensionOf(f flow.Flow) string {
	for _, extension := range extensions {
		if extension.owns(f) {
			return extension.name
		}
	}
	return ""
}
