package learn

import (
	"net/netip"
	"testing"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"github.com/insomniacslk/dhcp/dhcpv6"

	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/fixtures/frametest"
	"github.com/ovsfw/ovsfw/fixtures/want"
)

func TestALeaseLastsUntilItsEndOrItsRelease(t *testing.T) {
	n, client := newLink(t), at(a, "10.0.0.50")
	n.lease(client)
	want.Equal(t, "the lease", n.Learned(), []policy.Learned{{MAC: a, Address: client.IP, By: ByDHCP, Until: n.now.Add(time.Hour + time.Second), VLAN: 5}})
	n.pass(50 * time.Minute)
	n.lease(client)
	n.pass(50 * time.Minute)
	n.follow()
	n.hear(frametest.Release(b, client))
	n.has("renewed, and released by a neighbour", "a=10.0.0.50")
	n.pass(11 * time.Minute)
	n.follow()
	n.has("after its end", "")

	n.hear(frametest.Request(a, a, 8), frametest.Ack(server, frametest.Everyone, client, 8, forever))
	want.Equal(t, "the end of a lease that has none", n.Learned()[0].Until, time.Time{})
	n.hear(frametest.Release(a, client))
	n.has("released", "")
}

func TestADHCPv6LeaseIsNotProlongedByAClaim(t *testing.T) {
	n, local, leased := newLink(t), at(a, "fe80::a"), ip("fd00::50")
	server6 := n.gateway.LinkLocal()
	ask := frametest.DHCPv6(local, frametest.DHCPv6Agent, dhcpv6.MessageTypeRequest, 1, leased, 0)
	n.hear(ask, frametest.DHCPv6(server6, local, dhcpv6.MessageTypeAdvertise, 1, leased, time.Hour),
		frametest.DHCPv6(server6, at(a, "fd00::1"), dhcpv6.MessageTypeReply, 1, leased, time.Hour))
	n.has("after an offer, and a reply that may have been routed", "")
	n.hear(frametest.DHCPv6(server6, local, dhcpv6.MessageTypeReply, 1, leased, time.Hour))
	end := n.now.Add(time.Hour + time.Second)
	n.claim(a, "fd00::50")
	want.Equal(t, "the lease", n.Learned(), []policy.Learned{{MAC: a, Address: leased, By: ByDHCPv6, Until: end, VLAN: 5}})
	n.hear(frametest.DHCPv6(local, frametest.DHCPv6Agent, dhcpv6.MessageTypeRelease, 2, leased, time.Hour))
	n.has("released", "")
}

func TestALeaseNeedsTheVMsOwnRequest(t *testing.T) {
	n, client := newLink(t), at(a, "10.0.0.50")
	n.hear(frametest.Request(b, a, 1), frametest.Ack(server, frametest.Everyone, client, 1, time.Hour))
	n.has("asked for by a neighbour", "")
	n.hear(frametest.Request(a, a, 2), frametest.Ack(server, at(a, "10.0.0.1"), client, 2, time.Hour))
	n.has("sent through a router to the address that it has", "")
	n.hear(frametest.Ack(at(a, "10.0.0.1"), frametest.Everyone, client, 2, time.Hour))
	n.has("given by itself", "")
}

func TestARoutedAckProlongsNoLease(t *testing.T) {
	n, client := newLink(t), at(a, "10.0.0.50")
	n.lease(client)
	n.hear(frametest.Renewal(client, 8), frametest.Ack(at(server.MAC, "203.0.113.9"), client, client, 8, forever))
	n.pass(checkTime)
	want.Equal(t, "the lease ends as the real server says", n.Learned()[0].Until.Sub(n.now).Round(time.Minute), time.Hour)
}

func TestTrafficHealsALeaseThatTheServerVouchesFor(t *testing.T) {
	n := newLink(t)
	n.gateway.Leases = map[netip.Addr]policy.MAC{ip("10.0.0.50"): a, ip("10.0.0.60"): server.MAC}
	for _, address := range []string{"10.0.0.50", "10.0.0.60", "10.0.0.70"} {
		n.send(a, address)
	}
	n.has("at once", "a=10.0.0.50")
	n.pass(serverTries * serverPatience)
	n.has("in the end", "a=10.0.0.50")
	n.refuses(a, "10.0.0.60", "the DHCP server refuses it")
	n.refuses(a, "10.0.0.70", "no DHCP server vouches for it")
	want.Equal(t, "it sends in vain", n.SendsInVain(VM{a, 5}, n.now), true)

	n.gateway.Leases[ip("10.0.0.70")] = a
	n.pass(longestPause)
	n.send(a, "10.0.0.70")
	n.has("once the server is back", "a=10.0.0.50 a=10.0.0.70")
	n.pass(remembered)
	want.Equal(t, "refusals after it has stopped trying", len(n.Refusals(n.now)), 0)
}

func TestTheServerIsAskedUnderTheGuestsOwnIdentifier(t *testing.T) {
	n := newLink(t)
	request := want.Got(dhcpv4.New(dhcpv4.WithHwAddr(a[:]), dhcpv4.WithMessageType(dhcpv4.MessageTypeRequest),
		dhcpv4.WithOption(dhcpv4.OptClientIdentifier([]byte("\xffa DUID")))))(t)
	n.hear(frametest.UDP(at(a, "0.0.0.0"), frametest.Everyone, 68, 67, request.ToBytes()))
	n.send(a, "10.0.0.50")
	want.Contains(t, string(n.asked[0].Frame), "\xffa DUID")
}

func TestAReservationMoves(t *testing.T) {
	for name, loseIt := range map[string]func(n *link){
		"a NAK":      func(n *link) { n.hear(frametest.Renewal(at(a, "10.0.0.50"), 8), frametest.Nak(server, a, 8)) },
		"a shutdown": func(n *link) { delete(n.vlans, "a"); n.follow() },
		"a NAK that the daemon missed": func(n *link) {
			n.configured[ip("10.0.0.50")] = []policy.MAC{b}
			n.send(b, "10.0.0.50")
			n.pass(checkTime)
		},
		"an admin": func(n *link) { n.Forget(func(l policy.Learned) bool { return l.MAC == a }, n.now); n.advance() },
	} {
		n := newLink(t)
		n.lease(at(a, "10.0.0.50"))
		n.lease(at(b, "10.0.0.50"))
		n.pass(time.Minute)
		n.has("while its holder runs", "a=10.0.0.50")
		n.refuses(b, "10.0.0.50", a.String()+" has it")
		loseIt(n)
		n.has("after "+name, "b=10.0.0.50")
	}
}

func TestAMACMayHaveSeveralLeases(t *testing.T) {
	n := newLink(t)
	n.lease(at(a, "10.0.0.50"))
	n.lease(at(a, "10.0.0.51"))
	n.hear(frametest.Renewal(at(a, "10.0.0.50"), 8), frametest.Nak(server, a, 8))
	n.has("after a NAK for one", "a=10.0.0.51")
}
