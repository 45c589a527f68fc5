package frame

import (
	"net"
	"net/netip"
	"testing"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"

	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/fixtures/want"
)

var mac = policy.MAC{2, 0, 0, 0, 0, 1}

func ip(source string, protocol layers.IPProtocol) *layers.IPv4 {
	return &layers.IPv4{Version: 4, Protocol: protocol, SrcIP: net.ParseIP(source), DstIP: net.IPv4(192, 0, 2, 1)}
}

// frame is cut short, as those that the kernel hands over are.
func frame(t testing.TB, above ...gopacket.SerializableLayer) []byte {
	all := []gopacket.SerializableLayer{&layers.Ethernet{SrcMAC: mac[:], DstMAC: mac[:], EthernetType: layers.EthernetTypeIPv4}}
	buffer := gopacket.NewSerializeBuffer()
	all = append(append(all, above...), make(gopacket.Payload, 1000))
	want.NoError(t, gopacket.SerializeLayers(buffer, gopacket.SerializeOptions{FixLengths: true}, all...))
	return buffer.Bytes()[:headers]
}

func TestAddressesAndServicesAreHeard(t *testing.T) {
	var heard Heard
	tcp, udp := ip("192.0.2.5", layers.IPProtocolTCP), ip("192.0.2.5", layers.IPProtocolUDP)
	for _, f := range [][]byte{
		frame(t, ip("0.0.0.0", layers.IPProtocolUDP), &layers.UDP{SrcPort: 68, DstPort: 67}),
		frame(t, tcp, &layers.TCP{SrcPort: 22, DstPort: 50000, ACK: true}),
		frame(t, tcp, &layers.TCP{SrcPort: 40000, DstPort: 50000, ACK: true, SYN: true}),
		frame(t, tcp, &layers.TCP{SrcPort: 23, DstPort: 50000, ACK: true, RST: true}), // A closed port.
		frame(t, tcp, &layers.TCP{SrcPort: 50000, DstPort: 443, ACK: true}),           // A client.
		frame(t, udp, &layers.UDP{SrcPort: 53, DstPort: 2000}),
		frame(t, udp, &layers.UDP{SrcPort: 67, DstPort: 68}),
		frame(t, ip("192.0.2.6", layers.IPProtocolIPv4), ip("10.0.0.1", layers.IPProtocolUDP), &layers.UDP{SrcPort: 7, DstPort: 50000}),
	} {
		heard.Add(f)
	}
	want.Equal(t, "heard", *heard.From(mac), Sender{
		MAC: mac, Addresses: []netip.Addr{netip.MustParseAddr("192.0.2.5"), netip.MustParseAddr("192.0.2.6")},
		Services: []Service{{policy.TCP, 22}, {policy.TCP, 40000}, {policy.UDP, 53}}, Serves: policy.Serves{DHCP: true},
	})
	for n := range byte(100) {
		heard.Add(frame(t, ip(net.IPv4(10, 0, 0, n).String(), layers.IPProtocolUDP)))
	}
	want.Equal(t, "addresses of a router", len(heard[0].Addresses), MostHeard)
}

func FuzzAdd(f *testing.F) {
	f.Add(frame(f, ip("192.0.2.5", layers.IPProtocolTCP), &layers.TCP{SrcPort: 22, DstPort: 50000, ACK: true}))
	f.Fuzz(func(t *testing.T, frame []byte) {
		var heard Heard
		heard.Add(frame)
		for _, s := range heard {
			if s.MAC.IsMulticast() || len(s.Addresses) > 0 && s.Addresses[0].IsMulticast() {
				t.Errorf("no port can be %+v", s)
			}
		}
	})
}

func TestVirtualAddressesAndTagsAreHeard(t *testing.T) {
	var heard Heard
	heard.Add(frame(t, ip("192.0.2.5", layers.IPProtocolVRRP), gopacket.Payload{0x31, 7, 100, 2, 0, 100, 0, 0, 192, 0, 2, 98, 192, 0, 2, 99, 192, 0, 2, 9}))
	tagged := frame(t, &layers.Dot1Q{VLANIdentifier: 7, Type: layers.EthernetTypeIPv4}, ip("10.7.0.5", layers.IPProtocolUDP))
	tagged[12], tagged[13] = 0x81, 0
	heard.Add(tagged)
	want.Equal(t, "heard", *heard.From(mac), Sender{
		MAC: mac, Addresses: []netip.Addr{netip.MustParseAddr("192.0.2.5")}, Tags: true,
		Virtual: []netip.Addr{netip.MustParseAddr("192.0.2.98"), netip.MustParseAddr("192.0.2.99")},
	})
}
