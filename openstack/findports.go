package openstack

import (
	"context"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"github.com/ovsfw/ovsfw/firewall/daemon"
	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/firewall/report"
)

// This finds any ports of the cloud, for the commands that run where there is no switch.

func inputErrorf(format string, args ...any) error {
	return daemon.InputError{Err: fmt.Errorf(format, args...)}
}

// openForSearch refuses credentials to which other projects' ports would look like none.
func (c *CloudSource) openForSearch(ctx context.Context) (*Cloud, error) {
	cloud, err := c.open()
	if err != nil {
		return nil, err
	}
	if err := cloud.connect(ctx); err != nil {
		return nil, err
	}
	return cloud, cloud.checkVisibility(ctx)
}

// FindPorts returns the sorted IDs of the ports that a user names. Without names, they are those of every
// VM's port, and of any other in a security group.
func (c *CloudSource) FindPorts(ctx context.Context, names []string) (ids []string, err error) {
	cloud, err := c.openForSearch(ctx)
	if err != nil {
		return nil, err
	}
	var ports []neutronPort
	if len(names) == 0 {
		ports, _, err = listPages[neutronPort](ctx, cloud, "ports", "ports", url.Values{"fields": {"id", "security_groups", "device_owner"}})
		ports = slices.DeleteFunc(ports, func(port neutronPort) bool {
			return len(port.SecurityGroups) == 0 && !strings.HasPrefix(string(port.DeviceOwner), "compute:")
		})
	}
	for _, name := range names {
		port, err := cloud.portCalled(ctx, name)
		if err != nil {
			return nil, err
		}
		ports = append(ports, *port)
	}
	for _, port := range sortPorts(ports) {
		ids = append(ids, string(port.ID))
	}
	return ids, err
}

// portCalled finds a port by its ID, its MAC or its name.
func (c *Cloud) portCalled(ctx context.Context, text string) (*neutronPort, error) {
	field := "name"
	wanted := text
	if mac, err := policy.ParseMAC(text); err == nil && strings.ContainsAny(text, ":-") {
		field = "mac_address"
		wanted = mac.String()
	} else if policy.IsNeutronID(strings.ToLower(text)) {
		field = "id"
		wanted = strings.ToLower(text)
	}
	ports, err := c.portsBy(ctx, field, wanted)
	if err == nil && len(ports) == 0 && field != "name" {
		ports, err = c.portsBy(ctx, "name", text)
	}
	switch {
	case err != nil:
		return nil, err
	case len(ports) == 0 || text == "":
		return nil, inputErrorf(`the cloud has no port called %.255q; for a server's ports, see "openstack port list --server"`, text)
	case len(ports) > 1:
		return nil, inputErrorf("several ports are called %.255q; give one's ID: %s", text, listPorts(ports))
	}
	return &ports[0], nil
}

func listPorts(ports []neutronPort) string {
	const shown = 5
	var texts []string
	for _, port := range ports {
		texts = append(texts, fmt.Sprintf("%s (project %s)", port.ID, port.Project))
	}
	return report.ListSome(shown, texts)
}

type floatingIP struct {
	Address value `json:"floating_ip_address"`
	Fixed   value `json:"fixed_ip_address"`
	Port    value `json:"port_id"`
}

func (c *Cloud) floatingIPsBy(ctx context.Context, field, wanted string) ([]floatingIP, error) {
	found, err := list[floatingIP](ctx, c, "floatingips", "floatingips", field, []string{wanted}, "floating_ip_address", "fixed_ip_address", "port_id")
	if hasStatus(err, http.StatusNotFound) { // A cloud without routers has none.
		return nil, nil
	}
	return found, err
}

// holdersOf returns the ports that use a fixed address, one for each network that has it.
func (c *Cloud) holdersOf(ctx context.Context, ip netip.Addr) ([]neutronPort, error) {
	ports, err := c.portsBy(ctx, "fixed_ips", "ip_address="+ip.String())
	for i := 0; i < len(ports) && err == nil; i++ {
		ports[i], err = c.userOf(ctx, ports[i], ip)
	}
	return ports, err
}

// userOf looks behind a port that only reserves a virtual address, for one that has it as an address pair.
func (c *Cloud) userOf(ctx context.Context, owner neutronPort, ip netip.Addr) (neutronPort, error) {
	if owner.DeviceOwner != "" && owner.DeviceOwner != "Octavia" {
		return owner, nil
	}
	neighbours, err := c.portsBy(ctx, "network_id", string(owner.Network))
	for _, port := range neighbours {
		if slices.ContainsFunc(port.AddressPairs, func(pair neutronAddress) bool { return pair.ip() == ip }) {
			return port, nil
		}
	}
	return owner, err
}

// ip is not valid for a wider prefix.
func (a neutronAddress) ip() netip.Addr {
	if prefix, err := policy.ParsePrefix(string(a.IP)); err == nil && prefix.IsSingleIP() {
		return prefix.Addr()
	}
	return netip.Addr{}
}

// addressIn returns a port's first fixed address of a family, if it has one.
func (p *neutronPort) addressIn(family policy.Family) netip.Addr {
	for _, fixed := range p.FixedIPs {
		if ip := fixed.ip(); ip.IsValid() && policy.FamilyOf(ip) == family {
			return ip
		}
	}
	return netip.Addr{}
}
