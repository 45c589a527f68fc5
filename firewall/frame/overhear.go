package frame

import (
	"net/netip"
	"slices"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"

	"github.com/ovsfw/ovsfw/firewall/policy"
)

// Overhearing finds out what running VMs do, from the frames that they send. A VM can say anything, so what is
// found here is a proposal for a person, and never enforced unseen.

// MostHeard is the limit on each list that is kept about an interface.
const MostHeard = 16

// firstClientPort is where systems begin to choose the ports of their own connections.
const firstClientPort = 32768

// Service is a port on which a VM answers others.
type Service struct {
	Protocol uint8
	Port     uint16
}

// Sender is what was sent from one MAC.
type Sender struct {
	MAC       policy.MAC
	Addresses []netip.Addr
	Services  []Service
	Serves    policy.Serves
	// Virtual are the addresses that it announces by VRRP, and shares with a partner.
	Virtual []netip.Addr
	// Tags is set if it has sent frames with a VLAN tag. Nothing else is noted of those.
	Tags bool
}

// Heard has the senders behind one interface.
type Heard []*Sender

// From returns what one MAC has sent, which may be nothing.
func (h Heard) From(mac policy.MAC) *Sender {
	if i := slices.IndexFunc(h, func(s *Sender) bool { return s.MAC == mac }); i >= 0 {
		return h[i]
	}
	return &Sender{MAC: mac}
}

// Add takes note of a frame that the VM has sent. It may be cut short.
func (h *Heard) Add(frame []byte) {
	packet := gopacket.NewPacket(frame, layers.LayerTypeEthernet, gopacket.DecodeOptions{NoCopy: true, Lazy: true})
	ethernet, _ := packet.LinkLayer().(*layers.Ethernet)
	if ethernet == nil {
		return
	}
	if ethernet.EthernetType == layers.EthernetTypeDot1Q {
		h.addTagged(policy.MAC(ethernet.SrcMAC))
		return
	}
	s := h.addSender(policy.MAC(ethernet.SrcMAC))
	seenIP := false
	for _, layer := range packet.Layers() {
		switch l := layer.(type) {
		case *layers.ARP:
			s.addAddress(l.SourceProtAddress)
		case gopacket.NetworkLayer:
			if seenIP { // A tunnel's inner packet is not the port's.
				return
			}
			seenIP = true
			s.addAddress(l.NetworkFlow().Src().Raw())
			s.addVirtual(l)
		case *layers.ICMPv6RouterAdvertisement:
			s.Serves.RouterAdvertisements = true
		case *layers.TCP:
			if l.ACK && !l.RST && (l.SYN || looksLikeAnAnswer(uint16(l.SrcPort), uint16(l.DstPort))) {
				s.Services = addOnce(s.Services, Service{policy.TCP, uint16(l.SrcPort)})
			}
			return
		case *layers.UDP:
			s.addUDP(uint16(l.SrcPort), uint16(l.DstPort))
			return
		}
	}
}

// addSender lists no MAC that a VM cannot have.
func (h *Heard) addSender(mac policy.MAC) *Sender {
	s := h.From(mac)
	if !mac.IsZero() && !mac.IsMulticast() {
		*h = addOnce(*h, s)
	}
	return s
}

func (h *Heard) addTagged(mac policy.MAC) { h.addSender(mac).Tags = true }

func (s *Sender) addAddress(octets []byte) { s.Addresses = addUnicast(s.Addresses, octets) }

func addUnicast(list []netip.Addr, octets []byte) []netip.Addr {
	if ip, _ := netip.AddrFromSlice(octets); (ip.IsGlobalUnicast() || ip.IsLinkLocalUnicast()) && !ip.Is4In6() {
		return addOnce(list, ip)
	}
	return list
}

// addVirtual reads a VRRP advertisement. Versions 2 and 3 have the count and the addresses at the same places.
func (s *Sender) addVirtual(ip gopacket.NetworkLayer) {
	const countOffset, addressesOffset = 3, 8
	to := ip.NetworkFlow().Dst().Raw()
	v4, _ := ip.(*layers.IPv4)
	v6, _ := ip.(*layers.IPv6)
	isVRRP := v4 != nil && v4.Protocol == layers.IPProtocolVRRP || v6 != nil && v6.NextHeader == layers.IPProtocolVRRP
	message := ip.LayerPayload()
	if !isVRRP || len(message) < addressesOffset || len(to) == 0 {
		return
	}
	addresses := message[addressesOffset:]
	for range min(int(message[countOffset]), len(addresses)/len(to)) {
		s.Virtual = addUnicast(s.Virtual, addresses[:len(to)])
		addresses = addresses[len(to):]
	}
}

func (s *Sender) addUDP(from, to uint16) {
	const dhcpServer, dhcpv6Server = 67, 547
	if from == dhcpServer || from == dhcpv6Server {
		s.Serves.DHCP = true
	} else if looksLikeAnAnswer(from, to) {
		s.Services = addOnce(s.Services, Service{policy.UDP, from})
	}
}

func looksLikeAnAnswer(from, to uint16) bool {
	return from != 0 && (from < 1024 && to >= 1024 || from < firstClientPort && to >= firstClientPort)
}

func addOnce[S ~[]E, E comparable](list S, item E) S {
	if len(list) == MostHeard || slices.Contains(list, item) {
		return list
	}
	return append(list, item)
}
