package learn

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/fixtures/frametest"
	"github.com/ovsfw/ovsfw/fixtures/want"
)

func TestAClaimIsGrantedBeforeTheGuestUsesItUnlessItIsDisputed(t *testing.T) {
	n := newLink(t)
	n.gateway.Has = []netip.Addr{ip("fd00::2")}
	n.configured[ip("fd00::1")] = []policy.MAC{a}
	n.hear(frametest.Claim(a, ip("fd00::1")), frametest.Claim(a, ip("fd00::2")))
	n.pass(time.Millisecond)
	n.hear(frametest.Claim(b, ip("fd00::1")))
	n.pass(newProbes*probeGap - 2*time.Millisecond)
	n.has("before its time", "")
	n.pass(time.Millisecond)
	n.has("the first claimant's, and undefended", "a=fd00::1")
	n.pass(checkTime)
	n.refuses(a, "fd00::2", server.MAC.String()+" says that it has it")
	n.refuses(b, "fd00::1", a.String()+" has it")

	n.pass(lateDefence)
	n.claim(a, "fd00::3")
	prober := frametest.End{MAC: a, IP: proberAddress(a)}
	n.hear(frametest.Advertisement(at(server.MAC, "fd00::1"), prober), frametest.Advertisement(at(server.MAC, "fd00::3"), prober))
	n.has("after an answer that is late, and one that is far too late", "a=fd00::1")
}

func TestAClaimNeedsARoutersPrefix(t *testing.T) {
	n := newLink(t)
	n.hear(frametest.RouterAdvertisement(at(b, "fe80::b"), frametest.AllNodes, netip.MustParsePrefix("2001:db8:ffff::/64")))
	n.claim(a, "2001:db8:ffff::7")
	n.claim(a, "fe80::a")
	n.has("with a prefix that only a neighbour advertises", "a=fe80::a")
	n.refuses(a, "2001:db8:ffff::7", "no trusted router advertises its prefix")
}

func TestSilenceCountsOnlyIfWeCouldHaveHeard(t *testing.T) {
	n := newLink(t)
	n.claim(a, "fd00::a")
	n.deaf = true
	n.claim(a, "fd00::1")
	n.claim(a, "fe80::1")
	n.refuses(a, "fd00::1", "the router did not answer")
	n.refuses(a, "fe80::1", "it is a router's")

	n.deaf = false
	n.hear(frametest.Claim(a, ip("fd00::2")))
	for range deafening {
		n.hear(frametest.Advertisement(at(server.MAC, "fd00::99"), frametest.End{MAC: a, IP: proberAddress(a)}))
	}
	n.pass(checkTime)
	n.refuses(a, "fd00::2", "too much else did")
	n.has("in all", "a=fd00::a")
}

func TestANeighbourCanNeitherDrownACheckNorTakeAnAddressAway(t *testing.T) {
	n := newLink(t)
	n.claim(b, "fd00::b")
	n.hear(frametest.Claim(a, ip("fd00::a")))
	prober := frametest.End{MAC: a, IP: proberAddress(a)}
	for range 2 * deafening {
		n.hear(frametest.Advertisement(at(b, "fd00::b"), prober))
	}
	n.pass(checkTime)
	n.hear(frametest.Advertisement(at(b, "fd00::a"), prober))
	n.has("in the end", "a=fd00::a b=fd00::b")
}

func TestAnAddressMovesOnceItsHolderIsSilent(t *testing.T) {
	n := newLink(t)
	n.claim(a, "fd00::100")
	n.pass(lateDefence)
	n.claim(b, "fd00::100")
	n.has("while a answers", "a=fd00::100")
	n.configured[ip("fd00::100")] = []policy.MAC{b}
	n.pass(longestPause)
	n.send(b, "fd00::100") // A fail-over often does without a claim.
	n.pass(checkTime)
	n.has("once it does not", "b=fd00::100")
	want.Equal(t, "whom it displaces, outside a fleet", n.Learned()[0].Displaces, policy.MAC{})
}

func TestAnAddressMadeFromAListedMACIsThatPorts(t *testing.T) {
	n := newLink(t)
	delete(n.vlans, "b")
	n.follow()
	made := n.policy.Ports[1].LinkLocal().As16()
	copy(made[:], ip("fd00::").AsSlice()[:8])
	n.claim(a, netip.AddrFrom16(made).String())
	n.has("while b is off", "")
	n.refuses(a, netip.AddrFrom16(made).String(), `made from the MAC of port "b"`)
}

func TestAFullPortMakesRoomOnlyWhereTheVMIsSilent(t *testing.T) {
	n := newLink(t)
	for i := range MaxAddresses {
		n.claim(a, fmt.Sprint("fd00::1:", i+1))
		n.pass(changeGap)
	}
	holds := func(address string) bool {
		return slices.ContainsFunc(n.Learned(), func(l policy.Learned) bool { return l.Address == ip(address) })
	}
	for _, silent := range []string{"fd00::ffff", "fd00::1:5"} {
		delete(n.configured, ip(silent))
		n.claim(a, "fd00::aaaa")
		n.pass(longestPause)
		want.Equal(t, "the oldest, the silent one and the new one", []bool{holds("fd00::1:1"), holds(silent), holds("fd00::aaaa")},
			[]bool{true, false, silent == "fd00::1:5"})
	}
	for _, q := range n.asked { // That would make a booting guest give its address up.
		want.Equal(t, "a question is duplicate address detection", Parse(q.Frame, false).Kind == Claim, false)
	}
}

func TestAContestedClaimIsCheckedAgainForAWhile(t *testing.T) {
	for wait, holder := range map[time.Duration]string{time.Second: "b", 2 * failOverTime: "a"} {
		n := newLink(t)
		n.claim(a, "fd00::100")
		n.claim(b, "fd00::100")
		n.pass(wait)
		n.configured[ip("fd00::100")] = []policy.MAC{b}
		n.pass(time.Minute)
		n.has(fmt.Sprint("when a lets go after ", wait), holder+"=fd00::100")
	}
}

func TestAnAddressWhosePacketsWereDroppedIsAnnouncedOnceItIsInForce(t *testing.T) {
	n := newLink(t)
	n.gateway.Leases[ip("10.0.0.50")] = a
	n.send(a, "10.0.0.50")
	n.send(a, "fd00::50")
	n.claim(a, "fd00::51")
	n.asked = nil
	n.follow()
	want.Equal(t, "frames before the commit", len(n.asked), 0)
	n.policy.Ports[0].LearnedIPs = []netip.Addr{ip("10.0.0.50"), ip("fd00::50"), ip("fd00::51")}
	n.follow()
	n.follow()
	var announced []Event
	for _, q := range n.asked {
		announced = append(announced, Parse(q.Frame, true))
	}
	want.Equal(t, "announced", announced, []Event{{Kind: Stray, MAC: a, Address: ip("10.0.0.50")}, {Kind: Stray, MAC: a, Address: ip("fd00::50")}})
}

func TestARouterThatMustAskForOurMACIsTold(t *testing.T) {
	n := newLink(t)
	n.gateway.AsksFirst = true
	n.claim(a, "fd00::a")
	n.has("the address", "a=fd00::a")
	n.asked = nil
	n.hear(frametest.Discovery(n.gateway.LinkLocal(), frametest.AllNodes, 135, proberAddress(a)))
	want.Equal(t, "answers when no check is under way", len(n.asked), 0)
}

func TestAGuestHearsTheHolderOfAnAddressThatItTests(t *testing.T) {
	n := newLink(t)
	n.gateway.Has = []netip.Addr{ip("fd00::1"), ip("fd00::2")}
	n.claim(a, "fd00::1")
	n.send(a, "fd00::2")
	n.pass(time.Minute)
	var told []Event
	for _, q := range n.asked {
		if q.ForTheVM {
			told = append(told, Parse(q.Frame, true))
		}
	}
	want.Equal(t, "what it hears", told, []Event{{Kind: Stray, MAC: server.MAC, Address: ip("fd00::1")}})
}

func TestTheRoutersAnswerToAnotherCheckProvesNothing(t *testing.T) {
	n := newLink(t)
	n.gateway.Has = []netip.Addr{ip("fd00::1")}
	n.claim(b, "fd00::b")
	n.deaf = true
	n.hear(frametest.Claim(a, ip("fd00::1")))
	n.pass(newProbes*probeGap - time.Millisecond)
	n.deaf = false
	n.claim(a, "fd00::a")
	n.has("after the first questions were lost", "a=fd00::a b=fd00::b")
}
