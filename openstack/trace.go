package openstack

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"

	"github.com/ovsfw/ovsfw/firewall/policy"
)

// An end is one thing that a user may mean by a side of a question.
type end struct {
	// port is nil outside the cloud.
	port *neutronPort
	// address is the port's own. It is not valid until the question's IP version is known, if the user named a port.
	address netip.Addr
	// floating is the floating IP by which the user named it, if any.
	floating netip.Addr
}

// A tracer finds the way between two ends, as Neutron's networks and routers make it.
type tracer struct {
	*Cloud
	sites map[value]*site
}

// Trace finds the ports at the ends of a question anywhere in the cloud, and the way between them.
func (c *CloudSource) Trace(ctx context.Context, q policy.Test) (policy.Path, error) {
	cloud, err := c.openForSearch(ctx)
	if err != nil {
		return policy.Path{}, err
	}
	t := tracer{cloud, map[value]*site{}}
	senders, err := t.ends(ctx, q.From)
	if err != nil {
		return policy.Path{}, err
	}
	receivers, err := t.ends(ctx, q.To)
	if err != nil {
		return policy.Path{}, err
	}
	return t.choose(ctx, q, senders, receivers)
}

func (t tracer) ends(ctx context.Context, text string) ([]end, error) {
	ip, err := netip.ParseAddr(text)
	if err != nil {
		port, err := t.portCalled(ctx, text)
		return []end{{port: port}}, err
	}
	ip = ip.WithZone("").Unmap()
	floating, err := t.floatingIPsBy(ctx, "floating_ip_address", ip.String())
	if err != nil {
		return nil, err
	}
	if len(floating) > 0 {
		return t.behind(ctx, floating[0], ip)
	}
	ports, err := t.holdersOf(ctx, ip)
	var ends []end
	for i := range ports {
		ends = append(ends, end{port: &ports[i], address: ip})
	}
	if len(ends) == 0 {
		ends = []end{{address: ip}}
	}
	return ends, err
}

// behind returns the end that a floating IP leads to. That has no port if the address is not associated.
func (t tracer) behind(ctx context.Context, floating floatingIP, ip netip.Addr) ([]end, error) {
	ports, err := t.portsBy(ctx, "id", sortedKeys(map[string]bool{string(floating.Port): true})...)
	if err != nil || len(ports) == 0 {
		return []end{{address: ip, floating: ip}}, err
	}
	fixed := neutronAddress{IP: floating.Fixed}.ip()
	port, err := t.userOf(ctx, ports[0], fixed)
	return []end{{port: &port, address: fixed, floating: ip}}, err
}

// maxPairs bounds the networks that are read for an address which many tenants use.
const maxPairs = 200

// choose picks the pair of ends between which there is the most direct way.
func (t tracer) choose(ctx context.Context, q policy.Test, senders, receivers []end) (policy.Path, error) {
	senders, receivers = onOneNetwork(senders, receivers)
	pairs := len(senders) * len(receivers)
	hasOutsideEnd := senders[0].port == nil || receivers[0].port == nil // That tells nothing of which tenant is meant.
	if pairs > maxPairs || pairs > 1 && hasOutsideEnd {
		return policy.Path{}, ambiguity(q, senders, receivers)
	}
	var all, whole []policy.Path
	for _, from := range senders {
		for _, to := range receivers {
			path, err := t.path(ctx, q, from, to)
			if err != nil {
				return path, err
			}
			all = append(all, path)
			if path.Broken == "" {
				whole = append(whole, path)
			}
		}
	}
	switch {
	case len(whole) == 1:
		return whole[0], nil
	case len(whole) == 0 && len(all) == 1:
		return all[0], nil
	case len(whole) == 0 && len(senders) == 1:
		path, err := t.path(ctx, q, senders[0], end{address: receivers[0].address})
		path.Broken = fmt.Sprintf("%s is on %d networks, and all are apart from the sender's: no router joins them", q.To, len(receivers))
		return path, err
	}
	return policy.Path{}, ambiguity(q, senders, receivers)
}

// onOneNetwork leaves the ends that have a counterpart on their own network, if there are any.
func onOneNetwork(senders, receivers []end) (nearSenders, nearReceivers []end) {
	near := func(ends, others []end) []end {
		return slices.DeleteFunc(slices.Clone(ends), func(e end) bool { return !slices.ContainsFunc(others, e.isBeside) })
	}
	if nearSenders = near(senders, receivers); len(nearSenders) == 0 {
		return senders, receivers
	}
	return nearSenders, near(receivers, senders)
}

func (e end) isBeside(other end) bool {
	return e.port != nil && other.port != nil && e.port.Network == other.port.Network
}

func ambiguity(q policy.Test, senders, receivers []end) error {
	text := q.From
	ends := senders
	if len(senders) == 1 {
		text = q.To
		ends = receivers
	}
	var ports []neutronPort
	for _, e := range ends {
		ports = append(ports, *e.port)
	}
	return inputErrorf("ports on several networks have the address %s; give one's ID: %s", text, listPorts(ports))
}

// withAddresses gives both ends addresses of one IP version.
func withAddresses(q policy.Test, from, to end) (sender, receiver end, err error) {
	in := func(e end, family policy.Family) end {
		if !e.address.IsValid() && e.port != nil {
			e.address = e.port.addressIn(family)
		}
		return e
	}
	for _, family := range q.Families() {
		sender = in(from, family)
		receiver = in(to, family)
		if sender.address.IsValid() && receiver.address.IsValid() && policy.FamilyOf(sender.address) == family && policy.FamilyOf(receiver.address) == family {
			return sender, receiver, nil
		}
	}
	return from, to, inputErrorf("%q and %q have no addresses of one IP version that suits the question", q.From, q.To)
}

func (t tracer) path(ctx context.Context, q policy.Test, from, to end) (policy.Path, error) {
	from, to, err := withAddresses(q, from, to)
	if err != nil {
		return policy.Path{}, err
	}
	path := policy.Path{
		Sender: from.filteredID(), Receiver: to.filteredID(),
		Sent:     policy.Addresses{Source: from.address, Destination: cmp.Or(to.floating, to.address)},
		Received: policy.Addresses{Source: from.address, Destination: to.address},
		Routed:   to.floating.IsValid() || to.port != nil && !from.isBeside(to),
	}
	switch {
	case to.floating.IsValid() && to.port == nil:
		path.Broken = fmt.Sprintf("the floating IP %s is not associated with a port", to.floating)
	case to.floating.IsValid():
		path.Notes = []string{fmt.Sprintf("the floating IP %s leads to %s, of port %s", to.floating, to.address, to.label())}
	}
	switch {
	case path.Broken != "" || from.port == nil && to.port == nil:
	case from.port == nil:
		err = t.enter(ctx, &path, from, to)
	case to.port == nil:
		err = t.leave(ctx, &path, from, to)
	case path.Routed:
		err = t.route(ctx, &path, from, to)
	}
	if err != nil {
		return path, err
	}
	return path, t.remark(ctx, &path, from, to)
}

// route fills in what lies between two ports on different networks, or before a floating IP.
func (t tracer) route(ctx context.Context, path *policy.Path, from, to end) error {
	origin, err := t.site(ctx, from.port.Network)
	if err != nil {
		return err
	}
	target, err := t.site(ctx, to.port.Network)
	if err != nil {
		return err
	}
	notef := func(format string, args ...any) { path.Notes = append(path.Notes, fmt.Sprintf(format, args...)) }
	if router := origin.routerTo(target); router != nil && !to.floating.IsValid() {
		notef("router %s joins the networks %s and %s", cmp.Or(router.Name, router.ID), origin.label(), target.label())
		return nil
	}
	seenAs, err := t.outsideAddress(ctx, from, origin)
	isReachable := to.floating.IsValid() || target.outsideAddress(to.address) == to.address
	switch {
	case seenAs.IsValid() && isReachable && seenAs != from.address:
		path.Received.Source = seenAs
		notef("the receiver sees the sender as %s, which is a member of no security group", seenAs)
	case seenAs.IsValid() && isReachable:
		notef("the way leads through routers outside Neutron, which were not asked")
	case origin.hasExtraRoutes() && !to.floating.IsValid():
		notef("no router is on both networks, so this holds only if the extra routes of the sender's router lead there")
	case to.floating.IsValid():
		path.Broken = origin.lacksGateway()
	default:
		path.Broken = fmt.Sprintf("the networks %s and %s are apart: no router joins them. If %s has a floating IP, ask with that",
			origin.label(), target.label(), to.label())
	}
	return err
}

// outsideAddress is the source of what a port sends through a gateway. It is not valid if there is none.
func (t tracer) outsideAddress(ctx context.Context, from end, origin *site) (netip.Addr, error) {
	floating, err := t.floatingIPOf(ctx, from)
	if len(origin.routers) == 0 && len(origin.idleRouters) > 0 {
		return netip.Addr{}, err
	}
	return cmp.Or(floating, from.floating, origin.outsideAddress(from.address)), err
}

// floatingIPOf is not valid for an end that has none.
func (t tracer) floatingIPOf(ctx context.Context, e end) (netip.Addr, error) {
	floating, err := t.floatingIPsBy(ctx, "port_id", e.portID())
	for _, f := range floating {
		if (neutronAddress{IP: f.Fixed}).ip() == e.address {
			return neutronAddress{IP: f.Address}.ip(), nil
		}
	}
	return netip.Addr{}, err
}

func (t tracer) site(ctx context.Context, network value) (s *site, err error) {
	if t.sites[network] == nil {
		t.sites[network], err = t.readSite(ctx, network)
	}
	return t.sites[network], err
}

func (e end) portID() string {
	if e.port == nil {
		return ""
	}
	return string(e.port.ID)
}

// filteredID is empty where no firewall sees the end's packets.
func (e end) filteredID() string {
	if e.bypassesTheSwitch() {
		return ""
	}
	return e.portID()
}

// bypassesTheSwitch is true for SR-IOV, unless it is offloaded through Open vSwitch.
func (e end) bypassesTheSwitch() bool {
	return e.port != nil && (e.port.VIFType == "hw_veb" || e.port.VIFType == "hostdev_physical")
}

func (e end) label() value   { return cmp.Or(e.port.Name, e.port.ID) }
func (s *site) label() value { return cmp.Or(s.Name, s.ID) }
