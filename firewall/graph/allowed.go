package graph

import (
	"slices"

	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/firewall/policy/diff"
)

// An arrow stands for the rules of one group that name one remote, as far as connections really pass by them.
// So a port in three groups is in three boxes, and the picture grows with the rules and not with the ports.

// Allowed draws a policy, given the routes between everybody and everybody.
func Allowed(p *policy.Policy, routes []*diff.Route) *Picture {
	d := drawing{Picture: newPicture("Who may open connections to whom"), policy: p, index: policy.NewIndex(p), traffic: map[link]*traffic{}}
	d.addPorts()
	// A rule that names no remote has routes from ports and from outside. The widest is the one to show.
	isOpen := map[*policy.Rule]bool{}
	for _, route := range routes {
		for _, service := range route.Services {
			if route.From.World && !service.NeedsNoRule {
				isOpen[service.Verdict.Rule] = true
			}
		}
	}
	for _, route := range routes {
		for _, service := range route.Services {
			switch {
			case service.NeedsNoRule:
			case route.To.Ports != nil:
				d.addIngress(route, service, isOpen[service.Verdict.Rule])
			case service.Verdict.Rule != nil && !service.Verdict.Audited:
				d.addEgress(route, service)
			}
		}
	}
	for _, l := range d.links {
		if t := d.traffic[l]; l.to == nil {
			l.from.Lines = append(l.from.Lines, "out to "+t.where()+": "+t.label())
		} else {
			d.connect(l.from, l.to, t.label(), l.world)
		}
	}
	return d.Picture
}

type drawing struct {
	*Picture
	policy  *policy.Policy
	index   *policy.Index
	links   []link
	traffic map[link]*traffic
}

// A link is an arrow without its label. To is nil for anywhere, which is no arrow: nearly every group would have one.
type link struct {
	from, to *Box
	world    bool
}

// traffic is all that passes by one link.
type traffic struct {
	packets                         []diff.Packets
	hasIPv4, toAnywhere, toTheWorld bool
}

func (t *traffic) label() string {
	if !t.hasIPv4 {
		return "IPv6 " + diff.DescribePackets(t.packets)
	}
	return diff.DescribePackets(t.packets)
}

// where is for a rule without a remote, which denials or the network may still narrow.
func (t *traffic) where() string {
	switch {
	case t.toAnywhere:
		return diff.Anywhere
	case t.toTheWorld:
		return "the internet"
	}
	return "some addresses"
}

func (d *drawing) add(l link, route *diff.Route, service *diff.Service) {
	if d.traffic[l] == nil {
		d.links = append(d.links, l)
		d.traffic[l] = &traffic{}
	}
	t := d.traffic[l]
	t.packets = append(t.packets, service.Packets...)
	t.hasIPv4 = t.hasIPv4 || route.Family == policy.IPv4
	t.toAnywhere = t.toAnywhere || route.To.Description == diff.Anywhere
	t.toTheWorld = t.toTheWorld || route.To.World
}

func (d *drawing) group(name string) *Box {
	return d.box("group "+name, Ports, d.index.Group(name).Label())
}
func (d *drawing) unfiltered() *Box { return d.box("unfiltered", Ports, "no port security") }
func (d *drawing) audited() *Box    { return d.box("audit", Ports, "in audit mode") }

func (d *drawing) addPorts() {
	members := map[*Box][]string{}
	for i := range d.policy.Ports {
		port := &d.policy.Ports[i]
		var boxes []*Box
		for _, name := range port.SecurityGroups {
			boxes = append(boxes, d.group(name))
		}
		switch {
		case d.index.QuarantineOf(port) != nil:
			boxes = append(boxes, d.box("quarantine", Ports, "in quarantine"))
		case port.Unfiltered:
			boxes = append(boxes, d.unfiltered())
		case port.Audit:
			boxes = append(boxes, d.audited())
		case boxes == nil:
			boxes = append(boxes, d.box("no group", Ports, "in no group"))
		}
		for _, box := range slices.Compact(boxes) {
			members[box] = append(members[box], port.Label())
		}
	}
	for box, names := range members {
		box.Lines = append(box.Lines, describePorts(names))
	}
}

func (d *drawing) addIngress(route *diff.Route, service *diff.Service, isOpen bool) {
	verdict := service.Verdict
	var from, to *Box
	switch {
	case verdict.Audited:
		to = d.audited()
	case verdict.Rule == nil:
		to = d.unfiltered()
	default:
		to = d.group(verdict.Group.Name)
		from = d.remote(verdict.Rule, "from ")
	}
	switch {
	case from != nil:
	case isOpen:
		from = d.box("internet", Outside, "the internet")
	default:
		from = d.box("inside", Outside, "anyone inside")
	}
	d.add(link{from, to, isOpen}, route, service)
}

func (d *drawing) addEgress(route *diff.Route, service *diff.Service) {
	if rule := service.Verdict.Rule; rule.RemoteGroup == "" || len(d.index.Group(rule.RemoteGroup).Members) > 0 {
		d.add(link{from: d.group(service.Verdict.Group.Name), to: d.remote(rule, "to ")}, route, service)
	}
}

// remote returns nil for a rule that is for anywhere. Addresses have a box as senders, and another as receivers.
func (d *drawing) remote(rule *policy.Rule, role string) *Box {
	switch {
	case rule.RemoteGroup != "":
		return d.group(rule.RemoteGroup)
	case rule.RemoteAddressGroup != "":
		i := slices.IndexFunc(d.policy.AddressGroups, func(g policy.AddressGroup) bool { return g.Name == rule.RemoteAddressGroup })
		return d.box(role+"address group "+rule.RemoteAddressGroup, Outside, d.policy.AddressGroups[i].Label())
	case rule.RemotePrefix.Bits() > 0, len(rule.RemotePrefixes) > 0:
		prefixes := policy.FormatPrefixes(rule.AllRemotePrefixes())
		return d.box(role+prefixes, Outside, prefixes)
	}
	return nil
}
