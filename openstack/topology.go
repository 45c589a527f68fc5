package openstack

import (
	"context"
	"net/http"
	"net/netip"
	"slices"

	"github.com/ovsfw/ovsfw/firewall/policy"
)

// routerInterfaces are the owners of the ports by which a router is on a network.
var routerInterfaces = []value{"network:router_interface", "network:router_interface_distributed", "network:ha_router_replicated_interface"}

type neutronRouter struct {
	ID      value `json:"id"`
	Name    value `json:"name"`
	Up      value `json:"admin_state_up"`
	Gateway *struct {
		SNAT     value            `json:"enable_snat"`
		FixedIPs []neutronAddress `json:"external_fixed_ips"`
	} `json:"external_gateway_info"`
	Routes []any `json:"routes"`
}

// A site is a network, with the ways that lead out of it.
type site struct {
	ID       value `json:"id"`
	Name     value `json:"name"`
	External value `json:"router:external"`
	Type     value `json:"provider:network_type"`
	// routers are up, and idleRouters are administratively down.
	routers, idleRouters []neutronRouter
}

func (c *Cloud) readSite(ctx context.Context, network value) (*site, error) {
	sites, err := list[site](ctx, c, "networks", "networks", "id", []string{string(network)}, "id", "name", "router:external", "provider:network_type")
	if err != nil {
		return nil, err
	}
	s := &site{ID: network}
	if len(sites) > 0 {
		s = &sites[0]
	}
	ports, err := list[neutronPort](ctx, c, "ports", "ports", "network_id", []string{string(network)}, "id", "device_id", "device_owner")
	if err != nil {
		return nil, err
	}
	routers := map[string]bool{}
	for _, port := range ports {
		if slices.Contains(routerInterfaces, port.DeviceOwner) {
			routers[string(port.Device)] = true
		}
	}
	found, err := list[neutronRouter](ctx, c, "routers", "routers", "id", sortedKeys(routers), "id", "name", "admin_state_up", "external_gateway_info", "routes")
	for _, router := range found {
		if router.Up.isFalse() {
			s.idleRouters = append(s.idleRouters, router)
		} else {
			s.routers = append(s.routers, router)
		}
	}
	if hasStatus(err, http.StatusNotFound) {
		err = nil
	}
	return s, err
}

// routerTo returns one that is on both networks, or nil.
func (s *site) routerTo(other *site) *neutronRouter {
	for i, router := range s.routers {
		if slices.ContainsFunc(other.routers, func(r neutronRouter) bool { return r.ID == router.ID }) {
			return &s.routers[i]
		}
	}
	return nil
}

// isPhysical reports whether a router that Neutron does not know may serve the network.
func (s *site) isPhysical() bool {
	return s.External == "true" || len(s.routers)+len(s.idleRouters) == 0 && (s.Type == "flat" || s.Type == "vlan")
}

// hasExtraRoutes is true where a router may lead further than to its own networks.
func (s *site) hasExtraRoutes() bool {
	return slices.ContainsFunc(s.routers, func(r neutronRouter) bool { return len(r.Routes) > 0 })
}

// outsideAddress returns what the outside sees of an address without a floating IP. It is not valid if nothing leads there.
func (s *site) outsideAddress(ip netip.Addr) netip.Addr {
	if s.isPhysical() {
		return ip
	}
	for _, router := range s.routers {
		switch gateway := router.Gateway; {
		case gateway == nil:
		case ip.Is6() || gateway.SNAT.isFalse():
			return ip
		default:
			return (&neutronPort{FixedIPs: gateway.FixedIPs}).addressIn(policy.IPv4)
		}
	}
	return netip.Addr{}
}
