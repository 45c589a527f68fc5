package doctor

import (
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/ovsfw/ovsfw/firewall/report"
)

// A networkTool sets a bridge's fail mode anew at each reload. A change of the fail mode clears the flows.
type networkTool struct {
	name string
	// files are patterns below /etc.
	files []string
	// read says whether a file of the tool's has the bridge, and whether it makes that secure.
	read func(text []byte, bridge string) (manages, secure bool)
	// recipe makes it secure, and has the bridge for %[1]s.
	recipe string
}

var networkTools = []networkTool{
	{"ifupdown", []string{"network/interfaces", "network/interfaces.d/*"}, readInterfaces, `add "ovs_extra set-fail-mode %[1]s secure" to "iface %[1]s"`},
	{"netplan", []string{"netplan/*.yaml"}, readNetplan, `add "openvswitch: {fail-mode: secure}" to the bridge %[1]s`},
}

// examineNetworkTools wants each tool that manages the bridge to have the fail mode that the bridge has now.
func (r *Report) examineNetworkTools(etc fs.FS, bridge string, isSecure bool) {
	for _, tool := range networkTools {
		var manages, secure bool
		for _, pattern := range tool.files {
			paths, _ := fs.Glob(etc, pattern)
			for _, path := range paths {
				text, _ := fs.ReadFile(etc, path) // The tool could not read it either.
				hasBridge, makesSecure := tool.read(text, bridge)
				manages = manages || hasBridge
				secure = secure || makesSecure
			}
		}
		switch {
		case !manages:
		case isSecure && !secure:
			r.add("network", report.Failure, fmt.Sprintf(tool.recipe, bridge),
				"%s would take fail_mode=secure off %s at its next reload, and the bridge would forward unfiltered for a moment", tool.name, bridge)
		case !isSecure && secure:
			r.add("network", report.Warning, "reload it at a quiet time",
				"%s will give %s fail_mode=secure at its next reload, and the bridge will forward nothing for a moment", tool.name, bridge)
		default:
			r.add("network", report.OK, "", "a reload of %s leaves the flows of %s alone", tool.name, bridge)
		}
	}
}

func readInterfaces(text []byte, bridge string) (manages, secure bool) {
	inBridge := false
	for line := range strings.Lines(string(text)) {
		words := strings.Fields(line)
		if len(words) < 2 {
			continue
		}
		switch strings.ReplaceAll(words[0], "-", "_") {
		case "iface":
			inBridge = words[1] == bridge
			manages = manages || inBridge
		case "ovs_extra", "ovs_options":
			setsIt := slices.Contains(words, "set-fail-mode") && slices.Contains(words, "secure") ||
				slices.Contains(words, "fail_mode=secure") || slices.Contains(words, "fail-mode=secure")
			secure = secure || inBridge && setsIt
		}
	}
	return manages, secure
}

func readNetplan(text []byte, bridge string) (manages, secure bool) {
	var file struct {
		Network struct {
			Bridges map[string]struct {
				OpenVSwitch struct {
					FailMode string `yaml:"fail-mode"`
				}
			}
		}
	}
	_ = yaml.Unmarshal(text, &file) // Netplan refuses such a file too.
	settings, manages := file.Network.Bridges[bridge]
	return manages, settings.OpenVSwitch.FailMode == "secure"
}
