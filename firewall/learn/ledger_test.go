package learn

import (
	"fmt"
	"net/netip"
	"testing"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv6"

	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/fixtures/frametest"
	"github.com/ovsfw/ovsfw/fixtures/want"
)

func TestAnAddressThatOthersHoldIsRefused(t *testing.T) {
	n := newLink(t)
	n.policy.Ports[1].AddressPairs = []policy.Address{{Prefix: netip.MustParsePrefix("10.0.0.64/30")}, {Prefix: netip.MustParsePrefix("10.0.0.0/24")}}
	n.policy.SecurityGroups[1].Members = []policy.Address{{Prefix: netip.MustParsePrefix("10.0.0.9/32")}}
	n.follow()
	n.lease(at(b, "10.0.0.200"))
	for address, why := range map[string]string{
		"10.0.0.2": `port "b" has it`, "10.0.0.66": `port "b" has it`, "10.0.0.9": `a member of group "b"`, "10.0.0.200": b.String() + " has it",
		"224.0.0.1": "no address for a VM", "127.0.0.1": "no address for a VM", "255.255.255.255": "no address for a VM",
	} {
		n.logged = nil
		n.pass(complaintGap)
		n.lease(at(a, address))
		want.Contains(t, fmt.Sprint(n.logged), "a: ", why)
	}
	for _, address := range []string{n.policy.Ports[1].LinkLocal().String(), "::ffff:10.0.0.2", proberAddress(b).String()} {
		n.claim(a, address)
	}
	n.lease(at(a, "10.0.0.1"))
	n.lease(at(a, "10.0.0.50"))
	n.has("beside a router's wide pair", "a=10.0.0.1 a=10.0.0.50 b=10.0.0.200")
}

func TestAddressesOutlastASlipUntilAnotherVMGetsThem(t *testing.T) {
	n := newLink(t)
	n.lease(at(a, "10.0.0.50"))
	n.lease(at(a, "10.0.0.51"))
	n.claim(a, "fd00::a")
	ports := n.policy.Ports
	n.policy.Ports = ports[1:]
	n.follow()
	n.has("without its port", "")
	n.lease(at(b, "10.0.0.51"))
	n.pass(20 * time.Minute)
	n.policy.Ports = ports
	n.follow()
	n.has("after the rollback", "a=10.0.0.50 a=fd00::a b=10.0.0.51")
}

func TestVLANsAreApart(t *testing.T) {
	n := newLink(t)
	n.vlans["b"] = 6
	n.follow()
	for _, mac := range []policy.MAC{a, b} {
		n.lease(at(mac, "10.0.0.50"))
		n.claim(mac, "fd00::50")
	}
	n.lease(at(b, "10.0.0.1"))
	n.has("each VLAN's, and one that is fixed on the other", "a=10.0.0.50 a=fd00::50 b=10.0.0.50 b=fd00::50 b=10.0.0.1")
	delete(n.vlans, "a")
	n.follow()
	n.has("while a is off", "a=10.0.0.50 a=fd00::50 b=10.0.0.50 b=fd00::50 b=10.0.0.1")
	n.vlans = map[string]policy.VLAN{"a": 7, "b": 6}
	n.follow()
	n.has("when a has moved to another VLAN", "b=10.0.0.50 b=fd00::50 b=10.0.0.1")
}

func TestAddressesOfAnEarlierReleaseGetTheirVMsVLAN(t *testing.T) {
	n := newLink(t)
	n.Ledger = NewLedger([]policy.Learned{{MAC: a, Address: ip("2001:db8::a"), By: ByDAD}})
	n.follow()
	want.Equal(t, "the addresses", n.Learned(), []policy.Learned{{MAC: a, Address: ip("2001:db8::a"), By: ByDAD, VLAN: 5}})
}

func TestAFloodIsBoundedAndDelaysNoOtherPort(t *testing.T) {
	n := newLink(t)
	const minute = 6000
	for i := range minute {
		n.hear(frametest.Claim(a, ip(fmt.Sprintf("fd00::1:%x", i))))
		n.lease(at(a, fmt.Sprintf("10.1.%d.%d", i/200, 1+i%200)))
		n.send(a, fmt.Sprintf("10.2.%d.%d", i/200, 1+i%200))
		n.pass(time.Minute / minute)
	}
	flooder := n.accounts[VM{a, 5}]
	if n.changes > changeBurst+12 || len(n.Learned()) > MaxAddresses || len(flooder.trials) > MaxAddresses || len(n.logged) > 1 || len(n.asked) > 2000 {
		t.Errorf("%d changes, %d addresses, %d trials, %d log lines and %d questions", n.changes, len(n.Learned()), len(flooder.trials), len(n.logged), len(n.asked))
	}
	n.lease(at(b, "10.0.0.60"))
	want.Equal(t, "the other port's lease", n.Learned()[len(n.Learned())-1].Address, ip("10.0.0.60"))
	n.hear(frametest.Release(a, frametest.End{MAC: a, IP: flooder.entries[0].Address}))
	n.pass(time.Minute)
	want.Equal(t, "what has waited is published in the end", len(flooder.published), len(flooder.entries))
}

func TestInAFleetAHostListsWhatItsVMsClaimOrWereGranted(t *testing.T) {
	n := newLink(t)
	n.policy.Learned = []policy.Learned{{MAC: a, Address: ip("10.0.0.50"), By: ByDHCP}, {MAC: b, Address: ip("fd00::b"), By: ByDAD, VLAN: 5}}
	n.gateway.Has = []netip.Addr{ip("fd00::b")} // So the answer of b comes, from its own host.
	follow := func(name string) {
		n.vlans = map[string]policy.VLAN{name: 5}
		n.FollowFleet(n.policy, n.vlans, n.now)
		n.advance()
	}
	follow("a")
	n.claim(a, "fd00::b")
	n.claim(a, "fd00::a")
	n.has("granted and claimed, but not another host's", "a=10.0.0.50 a=fd00::a")
	n.hear(frametest.Release(a, at(a, "10.0.0.50")))
	follow("a")
	n.has("released, though the fleet still lists it", "a=fd00::a")
	n.policy.Learned = append(n.policy.Learned, policy.Learned{MAC: b, Address: ip("fd00::a"), By: ByDAD, VLAN: 5})
	follow("a")
	n.has("granted to another", "")

	n.gateway.Has = nil
	n.pass(longestPause)
	follow("a")
	want.Equal(t, "once b is silent", n.Learned(), []policy.Learned{{MAC: a, Address: ip("fd00::b"), By: ByDAD, VLAN: 5, Displaces: b}})
	n.policy.Learned[1].MAC = a
	follow("a")
	want.Equal(t, "once that is granted", n.Learned(), []policy.Learned{n.policy.Learned[1]})
	follow("b")
	n.has("after both have migrated", "b=fd00::a")
}

func FuzzParse(f *testing.F) {
	client, local, router := at(a, "10.0.0.50"), at(a, "fe80::a"), at(server.MAC, "fe80::1")
	for _, seed := range [][]byte{
		frametest.Request(a, a, 1), frametest.Release(a, client), frametest.Ack(server, client, client, 1, time.Hour), frametest.Nak(server, a, 1),
		frametest.DHCPv6(local, frametest.DHCPv6Agent, dhcpv6.MessageTypeRelease, 1, ip("fd00::1"), 0),
		frametest.DHCPv6(router, local, dhcpv6.MessageTypeReply, 1, ip("fd00::1"), time.Hour),
		frametest.Claim(a, ip("fd00::1"), 14, 1, 1, 2, 3, 4, 5, 6), frametest.Advertisement(local, frametest.End{MAC: b, IP: proberAddress(b)}),
		frametest.RouterAdvertisement(router, frametest.AllNodes, netip.MustParsePrefix("fd01::/64")),
	} {
		f.Add(seed, false)
		f.Add(seed, true)
	}
	f.Fuzz(func(t *testing.T, frame []byte, dropped bool) {
		n := newLink(t)
		n.hear(frametest.Request(a, a, 1), frametest.DHCPv6(local, frametest.DHCPv6Agent, dhcpv6.MessageTypeRequest, 1, local.IP, 0))
		n.deliver(frame, dropped, 5)
		n.pass(checkTime)
		n.policy.Learned = n.Learned()
		want.NoError(t, n.policy.Validate())
		held := NewRegistry(n.policy, n.vlans).Held(n.Learned())
		want.Equal(t, "addresses that the policy admits", len(held["a"])+len(held["b"]), len(n.Learned()))
	})
}
