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
	if ethernet == nil || ethernet.EthernetType == layers.EthernetTypeDot1Q {
		return
	}
	mac := policy.MAC(ethernet.SrcMAC)
	if mac.IsZero() || mac.IsMulticast() {
		return
	}
	s := h.From(mac)
	*h = addOnce(*h, s)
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

func (s *Sender) addAddress(octets []byte) {
	if ip, _ := netip.AddrFromSlice(octets); (ip.IsGlobalUnicast() || ip.IsLinkLocalUnicast()) && !ip.Is4In6() {
		s.Addresses = addOnce(s.Addresses, ip)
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
