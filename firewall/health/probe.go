package health

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/ovsfw/ovsfw/firewall/bridge/ovsdb"
	"github.com/ovsfw/ovsfw/firewall/pipeline"
	"github.com/ovsfw/ovsfw/firewall/plan"
	"github.com/ovsfw/ovsfw/firewall/policy"
)

// Probes are packets for the switch to trace before and after the bundle. They are ARP, which every
// policy allows, so each must still get where it got before.
type Probes struct {
	// Packets are in the syntax of ofproto/trace.
	Packets []string
	about   []probe
}

type probe struct {
	sender string
	// counts reports whether it matters that the packet reaches an interface, on this bridge or beyond.
	counts func(name string) bool
}

var (
	broadcast = policy.MAC{0xff, 0xff, 0xff, 0xff, 0xff, 0xff}
	// No port has these. The address is from RFC 5737.
	strangerMAC, nobodyMAC = policy.MAC{2, 'o', 'v', 's', 'f', 'w'}, policy.MAC{6, 'o', 'v', 's', 'f', 'w'}
	strangerIP             = netip.MustParseAddr("192.0.2.1")
)

// A station is an interface as a sender or a receiver.
type station struct {
	*ovsdb.Interface
	mac policy.MAC
	ip  netip.Addr
}

// NewProbes covers the ways from every port that is not closed, the host's own too, and the ways from
// the uplinks to each port.
func NewProbes(c *plan.Change) *Probes {
	stations, trunks, states := stationsOf(c)
	notClosed := func(name string) bool { return states[name] != plan.Closed }
	unmanaged := func(name string) bool { return notClosed(name) && states[name] != plan.Filtered }
	// With explicitly_egress_direct, a VM's unknown unicast is flooded on this host only while the port lacks its flows,
	// as when the agent was stopped in the middle of them. That is nothing to keep.
	local := map[string]bool{}
	for _, iface := range c.View.Interfaces {
		local[iface.Name] = iface.Tag != 0 || iface.Type == "internal"
	}
	leadsOut := func(name string) bool { return unmanaged(name) && !local[name] }
	p := &Probes{}
	for _, from := range slices.Concat(stations, trunks) {
		p.add(from, 0, broadcast, notClosed)
		if states[from.Name] == plan.Filtered {
			p.add(from, 0, nobodyMAC, leadsOut)
		} else {
			p.add(from, 0, nobodyMAC, unmanaged)
		}
	}
	for _, trunk := range trunks {
		flooded := map[uint16]bool{0: true}
		for _, to := range stations {
			vlans := []uint16{to.Tag}
			if id, onProvider := plan.ProviderVLAN(to.Interface); onProvider {
				vlans = append(vlans, id)
			}
			for _, vlan := range vlans {
				if to.mac != strangerMAC && (len(trunk.Trunks) == 0 || slices.Contains(trunk.Trunks, vlan)) {
					p.add(trunk, vlan, to.mac, func(name string) bool { return name == to.Name })
				}
				if !flooded[vlan] {
					flooded[vlan] = true
					p.add(trunk, vlan, broadcast, notClosed)
				}
			}
		}
	}
	return p
}

func stationsOf(c *plan.Change) (stations, trunks []station, states map[string]string) {
	states = map[string]string{}
	for _, port := range c.Binding.Ports {
		if port.Interface == nil {
			continue
		}
		states[port.Interface.Name] = port.State
		if port.State == plan.Filtered {
			s := station{port.Interface, port.Policy.MAC, netip.IPv4Unspecified()}
			if i := slices.IndexFunc(port.Policy.FixedIPs, netip.Addr.Is4); i >= 0 {
				s.ip = port.Policy.FixedIPs[i]
			}
			stations = append(stations, s)
		}
	}
	for _, open := range c.Binding.Layout.Open {
		i := slices.IndexFunc(c.View.Interfaces, func(iface ovsdb.Interface) bool { return iface.OFPort == open.OFPort })
		iface := &c.View.Interfaces[i]
		if s := (station{iface, cmp.Or(plan.AttachedMAC(iface), strangerMAC), strangerIP}); open.Mode == pipeline.Trunk {
			trunks = append(trunks, s)
		} else {
			stations = append(stations, s)
		}
	}
	return stations, trunks, states
}

func (p *Probes) add(from station, vlan uint16, to policy.MAC, counts func(string) bool) {
	packet := fmt.Sprintf("in_port=%d,arp,dl_src=%s,dl_dst=%s,arp_op=1,arp_sha=%[2]s,arp_spa=%[4]s,arp_tpa=192.0.2.2", from.OFPort, from.mac, to, from.ip)
	if vlan != 0 {
		packet += fmt.Sprint(",dl_vlan=", vlan)
	}
	p.Packets = append(p.Packets, packet)
	p.about = append(p.about, probe{from.Name, counts})
}

// Proof is where the probes got under Neutron's driver, and so must get under ovsfw. It can be stored as JSON.
type Proof []Path

// A Path is a probe with the interfaces that it must reach.
type Path struct {
	Packet, Sender string
	Receivers      []string
}

// Proof takes, for each packet, whether it reaches each of the switch's interfaces now.
func (p *Probes) Proof(reached []map[string]bool) (proof Proof) {
	for i, probe := range p.about {
		path := Path{Packet: p.Packets[i], Sender: probe.sender}
		for name, isReached := range reached[i] {
			if isReached && probe.counts(name) {
				path.Receivers = append(path.Receivers, name)
			}
		}
		proof = append(proof, path)
	}
	return proof
}

// Packets are in the syntax of ofproto/trace.
func (proof Proof) Packets() (packets []string) {
	for _, path := range proof {
		packets = append(packets, path.Packet)
	}
	return packets
}

// Check returns an [Error] if a probe no longer reaches an interface that is still there, or if there is a traceErr.
func (proof Proof) Check(reached []map[string]bool, traceErr error) error {
	if traceErr != nil {
		return errorOf([]string{"the switch could not show that traffic goes on: " + traceErr.Error()})
	}
	lost := map[string][]string{}
	for i, path := range proof {
		for _, name := range path.Receivers {
			if reaches, there := reached[i][name]; there && !reaches {
				lost[path.Sender] = append(lost[path.Sender], name)
			}
		}
	}
	var reasons []string
	for _, sender := range slices.Sorted(maps.Keys(lost)) {
		receivers := strings.Join(slices.Compact(slices.Sorted(slices.Values(lost[sender]))), ", ")
		reasons = append(reasons, fmt.Sprintf("under ovsfw's flows, packets from %s no longer reached %.200s", sender, receivers))
	}
	return errorOf(reasons)
}
