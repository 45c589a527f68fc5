package daemon

import (
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/ovsfw/ovsfw/firewall/bridge/openflow"
	"github.com/ovsfw/ovsfw/firewall/pipeline"
	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/fixtures/fakeswitch"
	"github.com/ovsfw/ovsfw/fixtures/frametest"
	"github.com/ovsfw/ovsfw/fixtures/policytest"
	"github.com/ovsfw/ovsfw/fixtures/want"
)

func TestAnAnswerWaitsForASlowCommitButNotUntilTheClientGivesUp(t *testing.T) {
	resolver := frametest.End{IP: netip.MustParseAddr("10.0.0.53")}
	p := policytest.TwoVMs()
	p.Resolvers, p.AddressGroups = []netip.Addr{resolver.IP}, []policy.AddressGroup{{Name: "mirrors", Names: []string{"example.org"}}}
	p.SecurityGroups[0].Rules = []policy.Rule{{Direction: policy.Egress, Family: policy.Both, RemoteAddressGroup: "mirrors"}}
	lookup := frametest.Lookup{Client: client, Resolver: resolver, Port: 5000, Name: "example.org"}
	answer := lookup.Answer("example.org. A 192.0.2.1")
	const heldBit = 1 << 15
	for commit, held := range map[time.Duration]time.Duration{3 * time.Second: 3 * time.Second, 8 * time.Second: 4 * time.Second} {
		running(t, func(h *host) {
			want.NoError(t, h.enforce(p))
			h.pass(time.Second)
			h.Before("Commit", func() { time.Sleep(commit) })
			port := uint32(pipeline.NewPortID(1, 0))
			h.Deliver(pipeline.NamesID, openflow.PacketIn{Registers: [16]uint32{5: port}, Frame: lookup.Question()})
			h.Deliver(pipeline.NamesID, openflow.PacketIn{Registers: [16]uint32{5: port, 12: heldBit}, Frame: answer})
			isDelivered := func() bool {
				return slices.ContainsFunc(h.State().Sent, func(f fakeswitch.Frame) bool { return f.Port == 1 && slices.Equal(f.Data, answer) })
			}
			h.pass(held - time.Millisecond)
			want.Equal(t, "delivered early", isDelivered(), false)
			h.pass(100 * time.Millisecond)
			want.Equal(t, "delivered", isDelivered(), true)
			h.pass(commit)
		})
	}
}
