package learn

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv6"

	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/fixtures/frametest"
	"github.com/ovsfw/ovsfw/fixtures/policytest"
	"github.com/ovsfw/ovsfw/fixtures/want"
)

var (
	ip      = netip.MustParseAddr
	a, b    = policytest.VM("a", 1).MAC, policytest.VM("b", 2).MAC
	server  = at(policy.MAC{2, 0, 0, 0, 0, 9}, "10.0.0.254")
	server6 = at(server.MAC, "fe80::9")
)

func at(mac policy.MAC, address string) frametest.End {
	return frametest.End{MAC: mac, IP: ip(address)}
}

// A network has the learning VMs a and b, and a clock of its own.
type network struct {
	*testing.T
	*Ledger
	policy   *policy.Policy
	now      time.Time
	refusals []string
	changes  int
	probed   []netip.Addr
}

func newNetwork(t *testing.T) *network {
	n := &network{T: t, Ledger: NewLedger(nil), policy: policytest.TwoVMs(), now: time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)}
	for i := range n.policy.Ports {
		n.policy.Ports[i].Learn = policy.Learn{DHCP: true, IPv6: true}
	}
	n.Refused = func(port string, _ netip.Addr, why error) {
		n.refusals = append(n.refusals, fmt.Sprint(port, ": ", why))
	}
	n.plug(a, b)
	return n
}

func set(macs ...policy.MAC) map[policy.MAC]bool {
	all := map[policy.MAC]bool{}
	for _, mac := range macs {
		all[mac] = true
	}
	return all
}

func (n *network) plug(macs ...policy.MAC) { n.Follow(n.policy, set(macs...), n.now) }

func (n *network) hear(frames ...[]byte) {
	for _, frame := range frames {
		n.probed = append(n.probed, n.Hear(parse(frame), n.now)...)
		n.pass(0)
	}
}

func (n *network) pass(d time.Duration) {
	n.now = n.now.Add(d)
	if changed, _ := n.Advance(n.now); changed {
		n.changes++
	}
}

func (n *network) lease(client frametest.End) {
	n.hear(frametest.Request(client.MAC, client.MAC, 7), frametest.Ack(server, client, client, 7, time.Hour))
}

func (n *network) claim(mac policy.MAC, address string) {
	n.hear(frametest.Claim(mac, ip(address)))
	n.pass(claimWait)
}

// has wants these addresses, each after its VM's number.
func (n *network) has(what, list string) {
	n.Helper()
	var got []string
	for _, l := range n.Learned() {
		got = append(got, fmt.Sprint(l.MAC[5], "=", l.Address))
	}
	want.Equal(n, what, strings.Join(got, " "), list)
}

func TestALeaseLastsUntilItsEndOrItsRelease(t *testing.T) {
	n, client := newNetwork(t), at(a, "10.0.0.50")
	n.lease(client)
	want.Equal(t, "the lease", n.Learned(), []policy.Learned{{MAC: a, Address: client.IP, By: ByDHCP, Until: n.now.Add(time.Hour + time.Second)}})
	n.pass(50 * time.Minute)
	n.lease(client)
	n.pass(50 * time.Minute)
	n.plug(a, b)
	n.hear(frametest.Release(b, client))
	n.has("renewed, and released by a neighbour", "1=10.0.0.50")
	n.pass(11 * time.Minute)
	n.plug(a, b)
	n.has("after its end", "")

	n.hear(frametest.Request(a, a, 8), frametest.Ack(server, frametest.Everyone, client, 8, forever))
	want.Equal(t, "the end of a lease that has none", n.Learned()[0].Until, time.Time{})
	n.hear(frametest.Release(a, client))
	n.has("released", "")
}

func TestADHCPv6LeaseIsNotProlongedByAClaim(t *testing.T) {
	n, link, leased := newNetwork(t), at(a, "fe80::a"), ip("fd00::50")
	ask := frametest.DHCPv6(link, frametest.DHCPv6Agent, dhcpv6.MessageTypeRequest, 1, leased, 0)
	n.hear(ask, frametest.DHCPv6(server6, link, dhcpv6.MessageTypeAdvertise, 1, leased, time.Hour),
		frametest.DHCPv6(server6, at(a, "fd00::1"), dhcpv6.MessageTypeReply, 1, leased, time.Hour))
	n.has("after an offer, and a reply that may have been routed", "")
	n.hear(frametest.DHCPv6(server6, link, dhcpv6.MessageTypeReply, 1, leased, time.Hour))
	n.claim(a, "fd00::50")
	want.Equal(t, "the lease", n.Learned(), []policy.Learned{{MAC: a, Address: leased, By: ByDHCPv6, Until: n.now.Add(time.Hour + claimWait)}})
	n.hear(frametest.DHCPv6(link, frametest.DHCPv6Agent, dhcpv6.MessageTypeRelease, 2, leased, time.Hour))
	n.has("released", "")
}

func TestALeaseNeedsTheVMsOwnRequest(t *testing.T) {
	n, client := newNetwork(t), at(a, "10.0.0.50")
	n.hear(frametest.Request(b, a, 1), frametest.Ack(server, frametest.Everyone, client, 1, time.Hour))
	n.has("asked for by a neighbour", "")
	n.hear(frametest.Request(a, a, 2), frametest.Ack(server, at(a, "10.0.0.1"), client, 2, time.Hour))
	n.has("sent through a router to the address that it has", "")
}

func TestAnAddressThatOthersHoldIsRefused(t *testing.T) {
	n := newNetwork(t)
	n.policy.Ports[1].AddressPairs = []policy.Address{{Prefix: netip.MustParsePrefix("10.0.0.64/30")}, {Prefix: netip.MustParsePrefix("10.0.0.0/24")}}
	n.policy.SecurityGroups[1].Members = []policy.Address{{Prefix: netip.MustParsePrefix("10.0.0.9/32")}}
	n.plug(a, b)
	n.lease(at(b, "10.0.0.60"))
	for address, why := range map[string]string{
		"10.0.0.2": `port "b" has it`, "10.0.0.66": `port "b" has it`, "10.0.0.9": `a member of group "b"`, "10.0.0.60": "has learned it",
		"224.0.0.1": "no address for a VM", "127.0.0.1": "no address for a VM", "255.255.255.255": "no address for a VM",
	} {
		n.refusals = nil
		n.pass(complaintGap)
		n.lease(at(a, address))
		want.Contains(t, fmt.Sprint(n.refusals), "a: ", why)
	}
	n.claim(a, n.policy.Ports[1].LinkLocal().String())
	n.claim(a, "::ffff:10.0.0.2")
	n.lease(at(a, "10.0.0.1"))
	n.lease(at(a, "10.0.0.50"))
	n.has("beside a router's wide pair", "1=10.0.0.1 1=10.0.0.50 2=10.0.0.60")

	n.claim(b, "fd00::b")
	n.plug(a)
	n.claim(a, "fd00::b")
	n.lease(at(a, "10.0.0.60"))
	n.has("a stopped VM's addresses go by a lease, and not by a claim", "1=10.0.0.1 1=10.0.0.50 1=10.0.0.60 2=fd00::b")
}

func TestAClaimIsGrantedUnlessItIsDisputed(t *testing.T) {
	n := newNetwork(t)
	n.hear(frametest.Claim(a, ip("fd00::1")), frametest.Claim(a, ip("fd00::2")), frametest.Claim(b, ip("fd00::1")))
	_, next := n.Advance(n.now)
	want.Equal(t, "when it is due", next, n.now.Add(claimWait))
	n.pass(claimWait - 1)
	n.has("before its time", "")
	n.hear(frametest.Defence(at(server.MAC, "fd00::2")))
	n.pass(1)
	n.has("the first claimant's, and undefended", "1=fd00::1")
	n.pass(lateDefence)
	n.claim(a, "fd00::3")
	n.hear(frametest.Defence(at(server.MAC, "fd00::1")), frametest.Defence(at(server.MAC, "fd00::3")))
	n.has("after a defence that is late, and one that is far too late", "1=fd00::1")
}

func TestAClaimThatAHolderWouldNotHearIsNone(t *testing.T) {
	target := ip("fd00::1")
	good := frametest.Claim(a, target, 14, 1, 1, 2, 3, 4, 5, 6)
	want.Equal(t, "with a nonce", Parse(good), Event{Kind: Claim, MAC: a, Target: target})
	want.Equal(t, "the daemon's own", Parse(Probe(target)), Event{Kind: Claim, MAC: proberMAC, Target: target})
	changed := func(offset int, value byte) []byte {
		return slices.Replace(slices.Clone(good), offset, offset+1, value)
	}
	group := frametest.End{MAC: policy.MAC(good[:6]), IP: ip("ff02::1:ff00:1")}
	for what, frame := range map[string][]byte{
		"to another MAC": changed(0, 2), "IP version 4": changed(14, 0x40), "a low hop limit": changed(21, 64), "a bad checksum": changed(56, 0),
		"cut short":        good[:len(good)-1],
		"to another group": frametest.Discovery(at(a, "::"), at(group.MAC, "ff02::1:ff00:2"), 135, target),
		"from an address":  frametest.Discovery(at(a, "fe80::a"), group, 135, target),
		"with its MAC":     frametest.Claim(a, target, 1, 1, 0, 0, 0, 0, 0, 0),
		"an empty option":  frametest.Claim(a, target, 14, 0, 0, 0, 0, 0, 0, 0),
	} {
		want.Equal(t, what, Parse(frame).Kind, Nothing)
	}
}

func TestAFullPortMakesRoomOnlyWhereTheVMIsSilent(t *testing.T) {
	n := newNetwork(t)
	for i := range MaxAddresses {
		n.claim(a, fmt.Sprint("fd00::", i+1))
		n.pass(changeGap)
	}
	holds := func(address string) bool {
		return slices.ContainsFunc(n.Learned(), func(l policy.Learned) bool { return l.Address == ip(address) })
	}
	for _, silent := range []string{"fd00::ffff", "fd00::5"} {
		n.probed = nil
		n.hear(frametest.Claim(a, ip("fd00::aaaa")))
		want.Equal(t, "probes", len(n.probed), MaxAddresses)
		for _, asked := range n.probed {
			if asked != ip(silent) {
				n.hear(frametest.Defence(at(a, asked.String())))
			}
		}
		n.pass(changeGap)
		want.Equal(t, "the oldest, the silent one and the new one", []bool{holds("fd00::1"), holds(silent), holds("fd00::aaaa")},
			[]bool{true, false, silent == "fd00::5"})
	}
}

func TestAFloodIsBoundedAndDelaysNoOtherPort(t *testing.T) {
	n := newNetwork(t)
	for i := range 6000 { // A minute of it.
		n.hear(frametest.Claim(a, ip(fmt.Sprintf("fd00::%x", i+1))))
		n.lease(at(a, fmt.Sprintf("10.1.%d.%d", i/200, 1+i%200)))
		n.pass(10 * time.Millisecond)
	}
	if n.changes > changeBurst+12 || len(n.Learned()) > MaxAddresses || len(n.claimants) > MaxAddresses || len(n.refusals) > 1 {
		t.Errorf("%d changes, %d addresses, %d claims and %d log lines", n.changes, len(n.Learned()), len(n.claimants), len(n.refusals))
	}
	n.lease(at(b, "10.0.0.60"))
	want.Equal(t, "the other port's lease", n.Learned()[len(n.Learned())-1].Address, ip("10.0.0.60"))
	n.hear(frametest.Release(a, frametest.End{MAC: a, IP: n.Learned()[0].Address}))
	for _, next := n.Advance(n.now); !next.IsZero(); _, next = n.Advance(n.now) {
		n.now = next
	}
	want.Equal(t, "what has waited is published in the end", len(n.accounts[a].published), len(n.accounts[a].entries))
}

func TestInAFleetAHostListsWhatItsVMsClaimOrWereGranted(t *testing.T) {
	n := newNetwork(t)
	n.policy.Learned = []policy.Learned{{MAC: a, Address: ip("10.0.0.50"), By: ByDHCP}, {MAC: b, Address: ip("fd00::b"), By: ByDAD}}
	follow := func(macs ...policy.MAC) { n.FollowFleet(n.policy, set(macs...), n.now) }
	follow(a)
	n.claim(a, "fd00::b")
	n.claim(a, "fd00::a")
	n.has("granted and claimed, but not another host's", "1=10.0.0.50 1=fd00::a")
	n.hear(frametest.Release(a, at(a, "10.0.0.50")))
	follow(a)
	n.has("released, though the fleet still lists it", "1=fd00::a")
	n.policy.Learned = append(n.policy.Learned, policy.Learned{MAC: b, Address: ip("fd00::a"), By: ByDAD})
	follow(a)
	n.has("granted to another", "")
	follow(b)
	n.has("after both have migrated", "2=fd00::b 2=fd00::a")
}

func FuzzParse(f *testing.F) {
	client, link := at(a, "10.0.0.50"), at(a, "fe80::a")
	for _, seed := range [][]byte{
		frametest.Request(a, a, 1), frametest.Release(a, client), frametest.Ack(server, client, client, 1, time.Hour),
		frametest.DHCPv6(link, frametest.DHCPv6Agent, dhcpv6.MessageTypeRelease, 1, ip("fd00::1"), 0),
		frametest.DHCPv6(server6, link, dhcpv6.MessageTypeReply, 1, ip("fd00::1"), time.Hour),
		frametest.Claim(a, ip("fd00::1"), 14, 1, 1, 2, 3, 4, 5, 6), frametest.Defence(link),
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, frame []byte) {
		n := newNetwork(t)
		n.hear(frametest.Request(a, a, 1), frametest.DHCPv6(link, frametest.DHCPv6Agent, dhcpv6.MessageTypeRequest, 1, link.IP, 0), frame)
		n.pass(claimWait)
		n.policy.Learned = n.Learned()
		want.NoError(t, n.policy.Validate())
		want.Equal(t, "what the policy admits", NewRegistry(n.policy).Admitted(n.Learned()), n.Learned())
	})
}
