package inspect

import (
	"fmt"

	"github.com/ovsfw/ovsfw/firewall/bridge/openflow"
	"github.com/ovsfw/ovsfw/firewall/plan"
	"github.com/ovsfw/ovsfw/firewall/report"
)

const shownVMs = 10

// noteExposure corrects the states of the ports whose flows the bridge lacks, and says in plain words which
// VMs are open and which are cut off. It reports whether there are any.
func noteExposure(c *plan.Change, flags map[uint16]openflow.PortState, status *report.Status) bool {
	var open, cutOff []string
	for i := range status.Ports {
		port := &status.Ports[i]
		if _, managed := c.Binding.NoFlood[port.OFPort]; !managed {
			continue
		}
		switch reason := whyCutOff(c, port.OFPort, flags[port.OFPort]); {
		case reason != "":
			port.State = plan.Closed
			port.Reason = reason
			cutOff = append(cutOff, port.Name)
		case !c.Before.Managed[port.OFPort] && c.Before.Charge != plan.ByNeutron && !c.Iptables.Filters(port.Interface):
			port.State = plan.Unfiltered
			port.Reason = "the switch lacks its flows"
			open = append(open, port.Name)
		}
	}
	mend := `start the service, or run "fwctl restore"`
	if status.Daemon != nil {
		mend = "the daemon is trying to put them in"
	}
	if len(open) > 0 {
		status.Problems = append(status.Problems, fmt.Sprintf("UNFILTERED: the switch lacks the firewall's flows for %s; %s", report.ListSome(shownVMs, open), mend))
	}
	if len(cutOff) > 0 {
		status.Problems = append(status.Problems, fmt.Sprintf("CUT OFF: the switch lacks the firewall's flows for %s; %s", report.ListSome(shownVMs, cutOff), mend))
	}
	return len(open)+len(cutOff) > 0
}

// whyCutOff returns "" for a port that has its flows, and for one that passes packets without them.
func whyCutOff(c *plan.Change, port uint16, flags openflow.PortState) string {
	switch {
	case flags.Shut:
		return "it is shut until its flows are back"
	case c.Before.Managed[port] && c.Before.Forwards:
		return ""
	case !c.Before.Forwards:
		return "the bridge forwards nothing"
	case c.Before.Installed && c.Binding.Layout.CloseNewPorts:
		return "it was plugged after the last change, and waits for its flows"
	}
	return ""
}
