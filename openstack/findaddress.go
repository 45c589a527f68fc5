package openstack

import (
	"context"
	"net/http"
	"net/netip"
)

// FindAddress says whether an address is a floating IP, or a port's that has port security. Otherwise it returns "".
func (c *CloudSource) FindAddress(ctx context.Context, ip netip.Addr) (string, error) {
	cloud, err := c.open()
	if err != nil {
		return "", err
	}
	if err := cloud.connect(ctx); err != nil {
		return "", err
	}
	floating, err := list[struct{}](ctx, cloud, "floatingips", "floatingips", "floating_ip_address", []string{ip.String()}, "id")
	if err != nil && !hasStatus(err, http.StatusNotFound) { // A cloud without routers has none.
		return "", err
	}
	if len(floating) > 0 {
		return "a floating IP", nil
	}
	type port struct {
		ID       string `json:"id"`
		Filtered bool   `json:"port_security_enabled"`
	}
	ports, err := list[port](ctx, cloud, "ports", "ports", "fixed_ips", []string{"ip_address=" + ip.String()}, "id", "port_security_enabled")
	for _, found := range ports {
		if found.Filtered {
			return "the port " + found.ID + " on another host", nil
		}
	}
	return "", err
}
