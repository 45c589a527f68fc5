package frame_test

import (
	"bytes"
	"net/netip"
	"testing"

	"github.com/ovsfw/ovsfw/firewall/frame"
	"github.com/ovsfw/ovsfw/fixtures/frametest"
	"github.com/ovsfw/ovsfw/fixtures/want"
)

func TestALargeDatagramIsCutToWhatEveryLinkCarries(t *testing.T) {
	const ethernetSize = 14
	for text, headers := range map[string]struct{ whole, fragment int }{"10.0.0.1": {20, 20}, "fd00::1": {40, 48}} {
		end := frametest.End{IP: netip.MustParseAddr(text)}
		small := frametest.UDP(end, end, 53, 4000, make([]byte, 1232))
		want.Equal(t, "a small one", frame.InSafeSizes(small), [][]byte{small})

		large := frametest.UDP(end, end, 53, 4000, bytes.Repeat([]byte("0123456789"), 300))
		var joined []byte
		fragments := frame.InSafeSizes(large)
		for _, fragment := range fragments {
			want.Equal(t, "a fragment fits", len(fragment) <= ethernetSize+1280, true)
			joined = append(joined, fragment[ethernetSize+headers.fragment:]...)
		}
		want.Equal(t, "what the fragments have", joined, large[ethernetSize+headers.whole:])
		want.Equal(t, "the first one's port", frame.Read(fragments[0]).DestinationPort, 4000)
		want.Equal(t, "the second one's", frame.Read(fragments[1]).DestinationPort, 0)
	}
}

func TestFragmentsAreJoinedInAnyOrderAndBesideOthers(t *testing.T) {
	for _, text := range []string{"10.0.0.1", "fd00::1"} {
		end := frametest.End{IP: netip.MustParseAddr(text)}
		payload := bytes.Repeat([]byte("0123456789"), 300)
		ours := frame.InSafeSizes(frametest.UDP(end, end, 53, 4000, payload))
		others := frame.InSafeSizes(frametest.UDP(end, end, 53, 5000, make([]byte, 3000)))
		var joiner frame.Joiner
		for _, fragment := range [][]byte{ours[2], others[1], ours[0], others[0]} {
			_, isWhole := joiner.Read(fragment)
			want.Equal(t, "whole before the last fragment", isWhole, false)
		}
		for range 2 {
			whole, isWhole := joiner.Read(ours[1])
			want.Equal(t, "whole", isWhole, true)
			want.Equal(t, "the payload", whole.Payload, payload)
			want.Equal(t, "the port", whole.DestinationPort, 4000)
		}
	}
}
