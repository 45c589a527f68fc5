package policy_test

import (
	"net/netip"
	"testing"

	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/fixtures/policytest"
	"github.com/ovsfw/ovsfw/fixtures/want"
)

const red, blue = "aaaaaaaa-0000-4000-8000-000000000001", "bbbbbbbb-0000-4000-8000-000000000002"

func TestABlockOnOneNetworkSparesTheOthers(t *testing.T) {
	p := policytest.TwoVMs(53)
	packet := policy.Packet{Protocol: policy.UDP, Source: netip.MustParseAddr("192.0.2.7"), Destination: p.Ports[0].FixedIPs[0], DestinationPort: 53}
	for _, c := range []struct {
		block   policy.Network
		network string
		tag     uint16
		blocked bool
	}{
		{"", red, 5, true}, {red, red, 0, true}, {blue, red, 0, false}, {red, "", 0, true}, {"5", "", 5, true}, {"6", "", 5, false}, {"6", "", 0, false},
	} {
		p.Blocks = []policy.Block{{Prefix: netip.MustParsePrefix("192.0.2.0/24"), Network: c.block}}
		p.Ports[0].Network, p.Ports[0].Tag = c.network, c.tag
		if got := policy.NewIndex(p).Judge(&p.Ports[0], policy.Ingress, packet); got.Blocked != c.blocked || got.Allow == c.blocked {
			t.Errorf("%+v: got %+v", c, got)
		}
	}
}

func TestANetworkIsAnIDOrAVLAN(t *testing.T) {
	for text, network := range map[string]policy.Network{"020": "20", "AAAAAAAA-0000-4000-8000-000000000001": red, "0": "", "4095": "", "public": "", "": ""} {
		got, err := policy.ParseNetwork(text)
		want.Equal(t, text, got, network)
		want.Equal(t, text+" is refused", err != nil, network == "")
	}
}

func TestUnblockingNamesTheNetworkThatItMisses(t *testing.T) {
	prefix := netip.MustParsePrefix("192.0.2.7/32")
	for _, c := range []struct {
		block, request policy.Network
		words          string
	}{
		{"5", "", "is blocked on VLAN 5; unblock it with --network 5"}, {"", "5", "is blocked on every network"}, {red, blue, "on network " + red},
	} {
		block, request := policy.Block{Prefix: prefix, Owner: "admin", Network: c.block}, policy.BlockID{Prefix: prefix, Owner: "admin", Network: c.request}
		want.Equal(t, "it is lifted", request.Lifts(block.ID()), false)
		want.Fails(t, request.LiftsNothing([]policy.Block{block}), c.words)
	}
}
