package openstack

import (
	"context"
	"net/http"
	"net/netip"
	"net/url"

	"github.com/ovsfw/ovsfw/firewall/policy"
)

// Ways says where a cloud's networks and routers lead, for all of a policy's ports at once. [CloudSource.Trace]
// says the same for one pair, and why.
type Ways struct {
	sites map[string]*site
	// floating has the addresses that a floating IP leads to.
	floating map[addressOn]bool
}

type addressOn struct {
	network string
	ip      netip.Addr
}

// ReadWays reads the networks of a policy's ports, their routers and the floating IPs.
func (c *CloudSource) ReadWays(ctx context.Context, p *policy.Policy) (*Ways, error) {
	cloud, err := c.openForSearch(ctx)
	if err != nil {
		return nil, err
	}
	ways := &Ways{map[string]*site{}, map[addressOn]bool{}}
	for _, port := range p.Ports {
		if port.Network != "" && ways.sites[port.Network] == nil {
			if ways.sites[port.Network], err = cloud.readSite(ctx, value(port.Network)); err != nil {
				return nil, err
			}
		}
	}
	return ways, ways.readFloatingIPs(ctx, cloud)
}

func (w *Ways) readFloatingIPs(ctx context.Context, cloud *Cloud) error {
	floating, _, err := listPages[floatingIP](ctx, cloud, "floatingips", "floatingips", url.Values{"fields": {"fixed_ip_address", "port_id"}})
	if hasStatus(err, http.StatusNotFound) { // A cloud without routers has none.
		return nil
	}
	if err != nil {
		return err
	}
	fixedAt := map[string][]netip.Addr{}
	ids := map[string]bool{}
	for _, f := range floating {
		ids[string(f.Port)] = true
		fixedAt[string(f.Port)] = append(fixedAt[string(f.Port)], neutronAddress{IP: f.Fixed}.ip())
	}
	// The port may only reserve the address, for VMs that have it as a pair.
	ports, err := list[neutronPort](ctx, cloud, "ports", "ports", "id", sortedKeys(ids), "id", "network_id")
	for _, port := range ports {
		for _, ip := range fixedAt[string(port.ID)] {
			w.floating[addressOn{string(port.Network), ip}] = true
		}
	}
	return err
}

// Join implements [diff.Ways].
func (w *Ways) Join(from, to *policy.Port, source, destination netip.Addr) bool {
	origin := w.sites[from.Network]
	target := w.sites[to.Network]
	if origin == nil || target == nil || origin == target || origin.routerTo(target) != nil || origin.hasExtraRoutes() {
		return true
	}
	isTranslated := w.floating[addressOn{from.Network, source}] || origin.outsideAddress(source) != source
	return !isTranslated && target.outsideAddress(destination) == destination
}

// FacesInternet implements [diff.Ways].
func (w *Ways) FacesInternet(port *policy.Port, ip netip.Addr, direction policy.Direction) bool {
	s := w.sites[port.Network]
	switch {
	case s == nil || s.hasExtraRoutes():
		return true
	case direction == policy.Egress || w.floating[addressOn{port.Network, ip}]:
		return s.outsideAddress(ip).IsValid()
	}
	return s.outsideAddress(ip) == ip
}

// FloatingTargets implements [diff.Ways].
func (w *Ways) FloatingTargets() (targets []netip.Prefix) {
	for at := range w.floating {
		if at.ip.IsValid() {
			targets = append(targets, policy.HostPrefix(at.ip))
		}
	}
	return targets
}
