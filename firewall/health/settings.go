package health

import (
	"fmt"
	"slices"

	"github.com/ovsfw/ovsfw/firewall/bridge/openflow"
	"github.com/ovsfw/ovsfw/firewall/plan"
	"github.com/ovsfw/ovsfw/firewall/report"
)

// checkSettings finds what takes packets without being a flow that a dump shows.
func checkSettings(c *plan.Change, ports map[uint16]openflow.PortState) []report.Interference {
	all := []report.Interference{}
	add := func(effect, cause, format string, args ...any) {
		if found := (report.Interference{Effect: effect, Cause: cause, Problem: fmt.Sprintf(format, args...)}); !slices.Contains(all, found) {
			all = append(all, found)
		}
	}
	for _, iface := range c.View.Interfaces {
		if _, managed := c.Binding.NoFlood[iface.OFPort]; !managed {
			continue
		}
		if ports[iface.OFPort].Blocked {
			add(report.BlackHole, "port flags of "+iface.Name, "interface %s is set to no-receive or no-forward; undo that with ovs-ofctl mod-port", iface.Name)
		}
		if ports[iface.OFPort].Fragments == openflow.FragmentsDropped {
			add(report.BlackHole, "fragment handling", "the bridge drops all fragments; run: ovs-ofctl set-frags %s normal", c.View.Bridge)
		}
		onEveryVLAN := iface.VLANMode == "trunk"
		if iface.MirrorOutput || slices.ContainsFunc(c.View.MirrorVLANs, func(vlan uint16) bool { return onEveryVLAN || vlan == iface.Tag }) {
			add(report.Bypass, "mirror to "+iface.Name, "a mirror outputs to interface %s or its VLAN, past its rules", iface.Name)
		}
		if c.View.FailsOpen {
			add(report.Bypass, "fail mode", "the bridge has lost its controller, and so forwards everything above all flows; "+
				"run: ovs-vsctl set-fail-mode %s secure", c.View.Bridge)
		}
	}
	return all
}
