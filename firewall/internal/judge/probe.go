package judge

import (
	"context"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/ovsfw/ovsfw/firewall/internal/bridge"
	"github.com/ovsfw/ovsfw/firewall/internal/pipeline"
	"github.com/ovsfw/ovsfw/firewall/policy"
)

// Tracer is a bridge's ofproto/trace.
type Tracer interface {
	Trace(ctx context.Context, packet, state string) (string, error)
}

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
	tracer Tracer
	iface  *bridge.Interface
	state  string
	// known holds verdicts with the bits of the source port that they depend on. The switch
	// names those bits, and most marked connections differ only in the others.
	known map[question][]answer
}

type question struct {
	direction policy.Direction
	mac       policy.MAC
	packet    policy.Packet
}

type answer struct {
	sourcePort, mask uint16
	verdict          policy.Verdict
}

// NewProbe returns a probe for an interface, whose packets conntrack gives the state.
func NewProbe(tracer Tracer, iface *bridge.Interface, state string) *Probe {
	return &Probe{tracer, iface, state, map[question][]answer{}}
}

// Allows traces a packet out of the port or into it. MAC is the port's in that packet.
func (p *Probe) Allows(ctx context.Context, direction policy.Direction, mac policy.MAC, packet policy.Packet) (policy.Verdict, error) {
	q := question{direction, mac, packet}
	q.packet.SourcePort = 0
	for _, a := range p.known[q] {
		if (a.sourcePort^packet.SourcePort)&a.mask == 0 {
			return a.verdict, nil
		}
	}
	trace, err := p.trace(ctx, direction, mac, packet)
	if err != nil {
		return policy.Verdict{}, err
	}
	a := answer{packet.SourcePort, sourcePortMask(trace), readVerdict(trace, direction)}
	// While Neutron rewrites a port's flows, its packets can miss them. That frees no connection.
	if p.state == Established && a.verdict.Allow && !meetsFirewall.MatchString(trace) {
		a.verdict = policy.Verdict{Reason: "the port's flows did not see the packet; sweep again"}
	}
	p.known[q] = append(p.known[q], a)
	return a.verdict, nil
}

var tracksInZone = regexp.MustCompile(`Datapath actions:.*\bct\([^)]*zone=(\d+)`)

// zone returns the conntrack zone in which the port's packets are looked up, or 0.
func (p *Probe) zone(ctx context.Context, addresses []policy.Address) (uint16, error) {
	for _, address := range addresses {
		ip := address.Prefix.Addr()
		trace, err := p.trace(ctx, policy.Egress, address.MAC, policy.Packet{Protocol: policy.TCP, Source: ip, Destination: ip, SourcePort: 1, DestinationPort: 1})
		if err != nil {
			return 0, err
		}
		if found := tracksInZone.FindStringSubmatch(trace); found != nil {
			zone, err := strconv.ParseUint(found[1], 10, 16)
			return uint16(zone), err
		}
	}
	return 0, nil
}

func (p *Probe) trace(ctx context.Context, direction policy.Direction, mac policy.MAC, packet policy.Packet) (string, error) {
	peer := packet.PeerMAC
	if peer.IsZero() {
		peer = stranger
	}
	if direction == policy.Egress {
		return p.tracer.Trace(ctx, fmt.Sprintf("in_port=%d,dl_src=%s,dl_dst=%s,%s", p.iface.OFPort, mac, peer, headers(packet)), p.state)
	}
	// From this port the agent takes a frame as it is, where an uplink's VLAN would be translated.
	frame := fmt.Sprintf("in_port=CONTROLLER,dl_src=%s,dl_dst=%s,%s", peer, mac, headers(packet))
	if p.iface.Tag != 0 && p.iface.VLANMode == "access" {
		frame += fmt.Sprint(",dl_vlan=", p.iface.Tag)
	}
	return p.tracer.Trace(ctx, frame, p.state)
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
	case p.Protocol == policy.ICMP && p.Source.Is4():
		text += fmt.Sprintf(",icmp_type=%d,icmp_code=%d", p.ICMPType, p.ICMPCode)
	case p.Protocol == policy.ICMPv6 && p.Source.Is6():
		text += fmt.Sprintf(",icmpv6_type=%d,icmpv6_code=%d", p.ICMPType, p.ICMPCode)
		if p.ICMPType == 136 && p.ICMPCode == 0 {
			text += ",nd_target=" + p.Source.String()
		}
	}
	return text
}

var (
	tableLine     = regexp.MustCompile(`^(\d+)\. .*priority (\d+)`)
	meetsFirewall = regexp.MustCompile(`(?m)^\s*(71|81)\. `)
	sourceBits    = regexp.MustCompile(`(?m)^Megaflow:.*\btp_src=\w+(?:/(\w+))?`)
)

// readVerdict takes a packet for allowed once it is output or, on its way out, handed over.
func readVerdict(trace string, direction policy.Direction) policy.Verdict {
	where := ""
	for line := range strings.Lines(trace) {
		line = strings.TrimSpace(line)
		found := tableLine.FindStringSubmatch(line)
		if found != nil && (found[1] == strconv.Itoa(pipeline.TableEgress) || found[1] == strconv.Itoa(pipeline.TableIngress)) {
			where = fmt.Sprintf(" (table %s, priority %s)", found[1], found[2])
		}
		handedOver := direction == policy.Egress && found != nil && found[1] == strconv.Itoa(pipeline.TableHandOver)
		if handedOver || line == "NORMAL" || strings.HasPrefix(line, "output:") {
			return policy.Verdict{Allow: true, Reason: fmt.Sprintf("the flows allow this %s%s", direction, where)}
		}
	}
	return policy.Verdict{Reason: fmt.Sprintf("no %s flow allows it", direction)}
}

func sourcePortMask(trace string) (mask uint16) {
	for _, found := range sourceBits.FindAllStringSubmatch(trace, -1) {
		bits, err := strconv.ParseUint(found[1], 0, 16)
		if err != nil {
			return 0xffff
		}
		mask |= uint16(bits)
	}
	return mask
}
