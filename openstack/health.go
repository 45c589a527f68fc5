package openstack

import (
	"fmt"

	"github.com/ovsfw/ovsfw/firewall/report"
)

// health is what Neutron is told about a host, for "openstack network agent show".
type health struct {
	Version string `json:"version"`
	Healthy bool   `json:"healthy"`
	// Problem is the start of the first, because Neutron has little room.
	Problem string `json:"problem,omitempty"`
}

func healthOf(version string, status *report.Status) health {
	h := health{Version: version, Healthy: status.Healthy}
	if len(status.Problems) > 0 {
		h.Problem = fmt.Sprintf("%.120s", status.Problems[0])
	}
	return h
}
