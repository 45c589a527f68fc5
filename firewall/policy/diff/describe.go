package diff

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"go4.org/netipx"

	"github.com/ovsfw/ovsfw/firewall/policy"
)

// maxShown is how many ranges or protocols a description lists.
const maxShown = 8

// An extent is the protocols of some services, each with its destination ports or ICMP types.
type extent map[uint8]map[policy.PortRange]bool

func (e *extent) add(s service) {
	if *e == nil {
		*e = extent{}
	}
	for _, protocol := range s.protocols {
		if (*e)[protocol] == nil {
			(*e)[protocol] = map[policy.PortRange]bool{}
		}
		(*e)[protocol][s.first] = true
	}
}

// ranges returns a protocol's ports or types in order, joined where they touch.
func (e extent) ranges(protocol uint8) []policy.PortRange {
	return policy.JoinRanges(slices.Collect(maps.Keys(e[protocol])))
}

// manyProtocols are better told by those that are not among them.
const manyProtocols = 128

func (e extent) describe() string {
	if len(e) > manyProtocols {
		return e.describeRest()
	}
	return list(slices.Sorted(maps.Keys(e)), ", ", func(protocol uint8) string { return describeProtocol(protocol, e.ranges(protocol)) })
}

// describeRest is for an extent of nearly everything, which is best told by the ports that it lacks.
func (e extent) describeRest() string {
	var lacking []string
	for _, protocol := range []uint8{policy.TCP, policy.UDP, policy.SCTP} {
		var gaps []policy.PortRange
		next := 0
		for _, r := range e.ranges(protocol) {
			if int(r.First) > next {
				gaps = append(gaps, policy.PortRange{First: uint16(next), Last: r.First - 1})
			}
			next = int(r.Last) + 1
		}
		if next <= int(allPorts.Last) {
			gaps = append(gaps, policy.PortRange{First: uint16(next), Last: allPorts.Last})
		}
		if len(gaps) > 0 {
			lacking = append(lacking, policy.ProtocolName(protocol)+" "+list(gaps, ",", policy.PortRange.String))
		}
	}
	if lacking == nil {
		return "anything"
	}
	return "anything but " + strings.Join(lacking, " and ")
}

// describePeers keeps what it has said, because many ports have the same long list.
func (c *comparison) describePeers(d *Difference) string {
	key := ""
	for _, peers := range d.peers {
		key += fmt.Sprintf("%p", peers)
	}
	if c.described[key] == "" {
		c.described[key] = c.describeClasses(d.peers, d.Family)
	}
	if mac := d.example.PeerMAC; !mac.IsZero() {
		return c.described[key] + " at a MAC such as " + mac.String()
	}
	return c.described[key]
}

func (c *comparison) describeClasses(classes []*class, family policy.Family) string {
	var in, out netipx.IPSetBuilder
	for _, peers := range classes {
		for _, r := range peers.ranges {
			in.AddRange(r)
		}
	}
	inside, _ := in.IPSet()
	out.AddPrefix(policy.Everywhere[family])
	out.RemoveSet(inside)
	outside, _ := out.IPSet()
	has := inside.Ranges()
	lacks := outside.Ranges()
	switch {
	case len(lacks) == 0:
		return "anywhere"
	case has[0].From().IsUnspecified() && !has[len(has)-1].To().Next().IsValid():
		return "anywhere but " + list(lacks, ", ", c.standIns.formatRange)
	}
	return list(has, ", ", c.standIns.formatRange)
}

// nameStandIns has the DNS name for which each made-up address stands.
type nameStandIns map[netip.Addr]string

func (n nameStandIns) formatPacket(p policy.Packet) string {
	ends := strings.Split(p.String(), " > ")
	for i, ip := range []netip.Addr{p.Source, p.Destination} {
		if name := n[ip]; name != "" {
			ends[i] = strings.NewReplacer("["+ip.String()+"]", name, ip.String(), name).Replace(ends[i])
		}
	}
	return strings.Join(ends, " > ")
}

func (n nameStandIns) formatRange(r netipx.IPRange) string {
	if name := n[r.From()]; name != "" && r.From() == r.To() {
		return name
	}
	if prefix, ok := r.Prefix(); ok {
		return policy.FormatPrefix(prefix)
	}
	return r.String()
}

func list[T any](items []T, separator string, format func(T) string) string {
	return listSome(items, maxShown, separator, format)
}

func listSome[T any](items []T, shown int, separator string, format func(T) string) string {
	var texts []string
	for _, item := range items[:min(len(items), shown)] {
		texts = append(texts, format(item))
	}
	text := strings.Join(texts, separator)
	if len(items) > shown {
		text += fmt.Sprintf(" and %d more", len(items)-shown)
	}
	return text
}
