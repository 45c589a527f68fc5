package frame

import (
	"encoding/hex"
	"net/netip"
	"testing"

	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/fixtures/want"
)

const (
	macs = "fa163e000001" + "fa163e000002"
	ipv4 = "0800" + "450000280000000040"
	ends = "0000" + "0a000002" + "0a000001"

	syn       = macs + "81000005" + ipv4 + "06" + ends + "9c400016" + "000003e8" + "00000000" + "5002ffff00000000"
	reset     = macs + ipv4 + "06" + ends + "9c400016" + "000003e8" + "00000000" + "5004ffff00000000"
	datagram  = ipv4 + "11" + ends + "9c400035" + "00140000" + "000000000000000000000000"
	icmpError = macs + ipv4 + "01" + ends + "0303000000000000" + "000000000000000000000000"
	echoReply = macs + ipv4 + "01" + ends + "0000000000070000" + "000000000000000000000000"
	tunnelled = macs + ipv4 + "04" + ends + "450000140000000040060000c0000201c0000202"
)

func bytesOf(text string) []byte {
	data, _ := hex.DecodeString(text)
	return data
}

func TestTheOuterHeadersAreRead(t *testing.T) {
	want.Equal(t, "a SYN", Read(bytesOf(syn)).String(), "tcp 10.0.0.2:40000 > 10.0.0.1:22")
	want.Equal(t, "a tunnel", Read(bytesOf(tunnelled)).String(), "ipip 10.0.0.2 > 10.0.0.1")
	want.Equal(t, "what a reply answers", Read(bytesOf(echoReply)).Opening().String(), "icmp 10.0.0.1 > 10.0.0.2 type 8 code 0")
	fragment := func(flagsAndOffset string) string {
		return Read(bytesOf(macs + datagram[:16] + flagsAndOffset + datagram[20:])).String()
	}
	want.Equal(t, "a first fragment", fragment("2000"), "udp 10.0.0.2:40000 > 10.0.0.1:53")
	want.Equal(t, "a later one", fragment("2001"), "udp 10.0.0.2:0 > 10.0.0.1:0")
	arp := Read(bytesOf(macs + "0806"))
	want.Equal(t, "a frame that is not IP", []any{arp.Source, arp.Ethertype()}, []any{netip.Addr{}, uint16(0x0806)})
}

func TestARefusalIsOneThatTheSenderBelieves(t *testing.T) {
	answer := Read(Read(bytesOf(syn)).Refusal())
	want.Equal(t, "the reset", []any{answer.String(), answer.vlan.VLANIdentifier, answer.tcp.RST, answer.tcp.Ack},
		[]any{"tcp 10.0.0.1:22 > 10.0.0.2:40000", uint16(5), true, uint32(1001)})
	want.Equal(t, "the error", Read(Read(bytesOf(macs+datagram)).Refusal()).String(), "icmp 10.0.0.1 > 10.0.0.2 type 3 code 13")
	for name, text := range map[string]string{"a reset": reset, "an error": icmpError, "a broadcast": "ffffffffffff" + macs[12:] + datagram} {
		want.Equal(t, "bytes in the answer to "+name, len(Read(bytesOf(text)).Refusal()), 0)
	}
}

func FuzzRefusal(f *testing.F) {
	for _, text := range []string{syn, reset, macs + datagram, icmpError, tunnelled} {
		f.Add(bytesOf(text))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		refusal := Read(data).Refusal()
		if answer := Read(refusal); refusal != nil && answer.Protocol != policy.TCP && !policy.IsICMP(answer.Protocol) || answer.Refusal() != nil {
			t.Errorf("the refusal %x is of another kind, or would be refused in turn", refusal)
		}
	})
}
