package openstack

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"

	"github.com/ovsfw/ovsfw/firewall/policy"
)

// This is the part of a trace that is about the ways into the cloud and out of it.

// isPublic is false for an address that may be on the tenant's own side without Neutron's knowing, such as behind a VPN.
func isPublic(ip netip.Addr) bool {
	return ip.IsGlobalUnicast() && !ip.IsPrivate()
}

// enter fills in the way from an address that no port has.
func (t tracer) enter(ctx context.Context, path *policy.Path, from, to end) error {
	if to.floating.IsValid() || !isPublic(from.address) {
		return nil
	}
	target, err := t.site(ctx, to.port.Network)
	if err != nil || target.outsideAddress(to.address) == to.address || target.hasExtraRoutes() {
		return err
	}
	floating, err := t.floatingIPOf(ctx, to)
	if floating.IsValid() {
		path.Sent.Destination = floating
		path.Notes = append(path.Notes, fmt.Sprintf("from outside, port %s is reached only at its floating IP %s", to.label(), floating))
	} else {
		path.Broken = fmt.Sprintf("nothing leads from outside to port %s: it has no floating IP", to.label())
	}
	return err
}

// leave fills in the way to an address that no port has.
func (t tracer) leave(ctx context.Context, path *policy.Path, from, to end) error {
	if !isPublic(to.address) {
		return nil
	}
	origin, err := t.site(ctx, from.port.Network)
	if err == nil && !origin.outsideAddress(from.address).IsValid() && !origin.hasExtraRoutes() {
		path.Broken = origin.lacksGateway()
	}
	return err
}

func (s *site) lacksGateway() string {
	return fmt.Sprintf("no router of the sender's network %s has a gateway", s.label())
}

// remark adds what is odd about either end.
func (t tracer) remark(ctx context.Context, path *policy.Path, from, to end) error {
	for _, e := range []end{from, to} {
		switch {
		case e.bypassesTheSwitch():
			path.Notes = append(path.Notes, fmt.Sprintf("port %s is an SR-IOV port, which no security group filters", e.label()))
		case e.port == nil && e.address.IsPrivate() && !e.floating.IsValid() && path.Broken == "":
			path.Notes = append(path.Notes, fmt.Sprintf("no port of the cloud has the address %s", e.address))
		}
		if e.port == nil || !e.floating.IsValid() && path.Broken == "" {
			continue
		}
		s, err := t.site(ctx, e.port.Network)
		if err != nil {
			return err
		}
		for _, router := range s.idleRouters {
			path.Notes = append(path.Notes, fmt.Sprintf("router %s, of the network %s, is administratively down", cmp.Or(router.Name, router.ID), s.label()))
		}
		if e == to && e.floating.IsValid() && len(s.idleRouters) > 0 && !s.outsideAddress(e.address).IsValid() {
			path.Broken = fmt.Sprintf("no running router serves the floating IP %s", e.floating)
		}
	}
	return nil
}
