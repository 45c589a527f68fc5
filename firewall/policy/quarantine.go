package policy

import (
	"maps"
	"net/netip"
	"slices"
	"time"
)

// MaxAllowFrom is the most prefixes that one quarantine can spare.
const MaxAllowFrom = 100

// IsQuarantine reports whether the block cuts a port off, and no address.
func (b Block) IsQuarantine() bool { return b.Port != "" }

// Holds reports whether the block is a quarantine of this port.
func (b Block) Holds(port *Port) bool {
	if !b.IsQuarantine() {
		return false
	}
	isAtItsInterface := port.Interface != "" && (port.Interface == b.Port || port.Interface == b.Interface && port.MAC.IsZero())
	return b.Port == port.Name || b.Port == port.MAC.String() || isAtItsInterface
}

// Identify makes the block a quarantine of a port. It goes by the MAC where it can, so that it outlives a new name,
// and does not pass to a new VM that gets the old one. Under Neutron the name is an ID, which is better still.
func (b *Block) Identify(port *Port, p *Policy) {
	hasTwin := slices.ContainsFunc(p.Ports, func(other Port) bool {
		return other.MAC == port.MAC && other.Name != port.Name && !other.sharesTrunkWith(port)
	})
	switch {
	case port.MAC.IsZero() && port.Interface != "":
		b.Port = port.Interface
	case port.MAC.IsZero() || hasTwin || IsNeutronID(port.Name):
		b.Port = port.Name
	default:
		b.Port = port.MAC.String()
	}
}

// sharesTrunkWith reports whether two ports are VLANs of one interface.
func (p *Port) sharesTrunkWith(other *Port) bool {
	isFoundByMAC := p.Interface == "" && len(p.ExternalIDs) == 0
	return p.VLAN != other.VLAN && p.Interface == other.Interface && maps.Equal(p.ExternalIDs, other.ExternalIDs) && (!isFoundByMAC || p.MAC == other.MAC)
}

// WithItsTrunk returns a port and the other VLANs of its interface. A quarantine is for them all.
func (p *Policy) WithItsTrunk(port *Port) []*Port {
	all := []*Port{port}
	for i := range p.Ports {
		if p.Ports[i].sharesTrunkWith(port) {
			all = append(all, &p.Ports[i])
		}
	}
	return all
}

// VMCalled is [Policy.NameFor] for a quarantine. For a trunk's interface or MAC it returns the name of one of its ports.
func (p *Policy) VMCalled(text string) string {
	mac, _ := ParseMAC(text)
	var called []*Port
	for i := range p.Ports {
		switch port := &p.Ports[i]; {
		case port.Name == text:
			return text
		case port.Interface == text && text != "", port.MAC == mac && !mac.IsZero():
			called = append(called, port)
		}
	}
	if len(called) > 1 && !slices.ContainsFunc(called[1:], func(other *Port) bool { return !other.sharesTrunkWith(called[0]) }) {
		return called[0].Name
	}
	return p.NameFor(text)
}

// Label is what people call the port of a quarantine now.
func (b Block) Label(p *Policy) string {
	for i := range p.Ports {
		if b.Holds(&p.Ports[i]) {
			return p.Ports[i].Label()
		}
	}
	return b.Port
}

// A Quarantine is what holds for one port. A host and its fleet may each have ordered one, and then both hold.
type Quarantine struct {
	AllowFrom []netip.Prefix
	// Until is zero if it has no end.
	Until time.Time
}

// QuarantineOf returns nil for a port that is in none.
func (x *Index) QuarantineOf(port *Port) (q *Quarantine) {
	for _, block := range x.quarantines {
		switch {
		case !block.Holds(port):
		case q == nil:
			q = &Quarantine{block.AllowFrom, block.Until}
		default:
			q = &Quarantine{commonPrefixes(q.AllowFrom, block.AllowFrom), later(q.Until, block.Until)}
		}
	}
	return q
}

func commonPrefixes(these, those []netip.Prefix) (common []netip.Prefix) {
	for _, a := range these {
		for _, b := range those {
			switch {
			case !a.Overlaps(b):
			case a.Bits() > b.Bits():
				common = append(common, a)
			default:
				common = append(common, b)
			}
		}
	}
	return common
}

// later takes the zero time for never.
func later(a, b time.Time) time.Time {
	if earlier(a, b).Equal(a) {
		return b
	}
	return a
}

// Describe says whom it spares, and when it ends.
func (q *Quarantine) Describe() string {
	text := "in quarantine"
	if !q.Until.IsZero() {
		text += " until " + q.Until.UTC().Format(time.RFC3339)
	}
	if len(q.AllowFrom) > 0 {
		text += ", but for connections from " + FormatPrefixes(q.AllowFrom)
	}
	return text
}

// Spares reports whether any address of a family may still connect.
func (q *Quarantine) Spares(family Family) bool {
	return slices.ContainsFunc(q.AllowFrom, func(prefix netip.Prefix) bool { return FamilyOf(prefix.Addr()) == family })
}

func (q *Quarantine) verdict() Verdict {
	return Verdict{Reason: "the port is " + q.Describe(), Quarantined: true}
}

// Admits reports whether a packet may go on to the port's usual checks.
func (q *Quarantine) Admits(direction Direction, p Packet) bool {
	isSpared := slices.ContainsFunc(q.AllowFrom, func(prefix netip.Prefix) bool { return prefix.Contains(p.peer(direction)) })
	return isSpared || q.Spares(FamilyOf(p.Source)) && p.keepsAnAddressAlive(direction)
}

// keepsAnAddressAlive is the least of DHCP and discovery with which a VM can still be reached. What the VM
// sends of it must stay on its link, or it would be a way to the internet.
func (p Packet) keepsAnAddressAlive(direction Direction) bool {
	if direction == Ingress {
		return p.isDHCPReply() || p.isICMPv6(130, 134, 135, 136)
	}
	to := p.Destination
	staysOnTheLink := to == netip.AddrFrom4([4]byte{255, 255, 255, 255}) || LinkMulticast.Contains(to) || LinkLocal.Contains(to)
	return staysOnTheLink && (p.isDHCPRequest() || p.isICMPv6(131, 133, 135, 136, 143))
}

// The IPv6 addresses that no router forwards to.
var (
	LinkLocal     = netip.MustParsePrefix("fe80::/10")
	LinkMulticast = netip.MustParsePrefix("ff02::/16")
)
