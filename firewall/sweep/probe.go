package sweep

import (
	"cmp"
	"context"
	"fmt"

	"github.com/ovsfw/ovsfw/firewall/bridge"
	"github.com/ovsfw/ovsfw/firewall/bridge/ovsdb"
	"github.com/ovsfw/ovsfw/firewall/policy"
)

// The conntrack states in which a probe can meet the flows.
const (
	Opening     = "trk,new"
	Established = "trk,est"
	Invalid     = "trk,inv"
)

// stranger stands for a peer whose MAC is not known.
var stranger = policy.MAC{0x02, 'o', 'v', 's', 'f', 'w'}

// Probe asks the switch what one port's flows do to a packet.
type Probe struct {
	bridge *bridge.Bridge
	iface  *ovsdb.Interface
	// vlan is the port's on a trunk, or 0.
	vlan  uint16
	state string
	// known holds verdicts with the bits of the source port that they depend on. The switch
	// names those bits, and most marked connections differ only in the others.
	known map[question][]answer
	// classes, unless nil, let a verdict in byClass stand for packets that were not traced.
	classes *classes
	byClass map[classQuestion]policy.Verdict
}

type question struct {
	direction policy.Direction
	mac       policy.MAC
	packet    policy.Packet
}

func (q question) anySourcePort() question {
	q.packet.SourcePort = 0
	return q
}

type classQuestion struct {
	direction policy.Direction
	mac       policy.MAC
	class     class
}

type answer struct {
	sourcePort, mask uint16
	verdict          policy.Verdict
}

// NewProbe returns a probe for an interface, or one VLAN of it, whose packets conntrack gives the state.
func NewProbe(b *bridge.Bridge, iface *ovsdb.Interface, vlan uint16, state string) *Probe {
	return &Probe{bridge: b, iface: iface, vlan: vlan, state: state, known: map[question][]answer{}, byClass: map[classQuestion]policy.Verdict{}}
}

func (p *Probe) forget() { *p = *NewProbe(p.bridge, p.iface, p.vlan, p.state) }

// Allows traces a packet out of the port or into it. MAC is the port's in that packet.
func (p *Probe) Allows(ctx context.Context, direction policy.Direction, mac policy.MAC, packet policy.Packet) (policy.Verdict, error) {
	q := question{direction, mac, packet}
	if verdict, known := p.recall(q); known {
		return verdict, nil
	}
	trace, err := p.trace(ctx, q)
	if err != nil {
		return policy.Verdict{}, err
	}
	return p.learn(q, trace), nil
}

func (p *Probe) trace(ctx context.Context, q question) (text string, err error) {
	err = p.bridge.Trace(ctx, p.state, []string{p.frame(q)}, func(_ int, trace string) { text = trace })
	return text, err
}

func (p *Probe) classify(q question) (_ classQuestion, ok bool) {
	class, ok := p.classes.of(q.packet)
	return classQuestion{q.direction, q.mac, class}, ok
}

func (p *Probe) recall(q question) (verdict policy.Verdict, known bool) {
	for _, a := range p.known[q.anySourcePort()] {
		if (a.sourcePort^q.packet.SourcePort)&a.mask == 0 {
			return a.verdict, true
		}
	}
	if kind, ok := p.classify(q); ok {
		verdict, known = p.byClass[kind]
	}
	return verdict, known
}

func (p *Probe) learn(q question, trace string) policy.Verdict {
	path := readPath(trace, q.direction)
	// While Neutron rewrites a port's flows, its packets can miss them. That frees no connection.
	if p.state == Established && path.verdict.Allow && !path.meetsFirewall {
		path.verdict = policy.Verdict{Reason: "the port's flows did not see the packet; sweep again"}
	}
	if kind, ok := p.classify(q); ok && path.blind && path.meetsFirewall {
		p.byClass[kind] = path.verdict
	} else {
		p.known[q.anySourcePort()] = append(p.known[q.anySourcePort()], answer{q.packet.SourcePort, sourcePortMask(trace), path.verdict})
	}
	return path.verdict
}

// zone returns the conntrack zone in which the port's packets are looked up, or 0.
func (p *Probe) zone(ctx context.Context, addresses []policy.Address) (uint16, error) {
	for _, address := range addresses {
		ip := address.Prefix.Addr()
		q := question{policy.Egress, address.MAC, policy.Packet{Protocol: policy.TCP, Source: ip, Destination: ip, SourcePort: 1, DestinationPort: 1}}
		trace, err := p.trace(ctx, q)
		if zone := trackedZone(trace); zone != 0 || err != nil {
			return zone, err
		}
	}
	return 0, nil
}

// frame puts a question in ofproto/trace's syntax.
func (p *Probe) frame(q question) string {
	peer := cmp.Or(q.packet.PeerMAC, stranger)
	if q.direction == policy.Egress {
		return fmt.Sprintf("in_port=%d,dl_src=%s,dl_dst=%s,%s", p.iface.OFPort, q.mac, peer, headers(q.packet)) + tag(p.vlan)
	}
	// From this port the agent takes a frame as it is, where an uplink's VLAN would be translated.
	return fmt.Sprintf("in_port=CONTROLLER,dl_src=%s,dl_dst=%s,%s", peer, q.mac, headers(q.packet)) + tag(cmp.Or(p.vlan, p.iface.NativeVLAN()))
}

func tag(vlan uint16) string {
	if vlan == 0 {
		return ""
	}
	return fmt.Sprint(",dl_vlan=", vlan)
}

func headers(p policy.Packet) string {
	text := fmt.Sprintf("ip,nw_src=%s,nw_dst=%s", p.Source, p.Destination)
	if p.Source.Is6() {
		text = fmt.Sprintf("ipv6,ipv6_src=%s,ipv6_dst=%s", p.Source, p.Destination)
	}
	text += fmt.Sprintf(",nw_ttl=64,nw_proto=%d", p.Protocol)
	switch name := policy.ProtocolName(p.Protocol); {
	case policy.HasPorts(p.Protocol):
		text += fmt.Sprintf(",%s_src=%d,%s_dst=%d", name, p.SourcePort, name, p.DestinationPort)
		if p.Protocol == policy.TCP {
			text += ",tcp_flags=syn"
		}
	case p.Protocol == policy.ICMP && p.Source.Is4():
		text += fmt.Sprintf(",icmp_type=%d,icmp_code=%d", p.ICMPType, p.ICMPCode)
	case p.Protocol == policy.ICMPv6 && p.Source.Is6():
		text += fmt.Sprintf(",icmpv6_type=%d,icmpv6_code=%d", p.ICMPType, p.ICMPCode)
		if isAdvertisement(p) {
			text += ",nd_target=" + p.Source.String()
		}
	}
	return text
}

// isAdvertisement reports whether a probe names its source a second time, as the target.
func isAdvertisement(p policy.Packet) bool { return p.ICMPType == 136 && p.ICMPCode == 0 }
