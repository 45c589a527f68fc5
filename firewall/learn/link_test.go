package learn

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/fixtures/frametest"
	"github.com/ovsfw/ovsfw/fixtures/policytest"
	"github.com/ovsfw/ovsfw/fixtures/want"
)

var (
	ip     = netip.MustParseAddr
	a, b   = policytest.VM("a", 1).MAC, policytest.VM("b", 2).MAC
	server = at(policy.MAC{2, 0, 0, 0, 0, 9}, "10.0.0.254")
)

func at(mac policy.MAC, address string) frametest.End {
	return frametest.End{MAC: mac, IP: ip(address)}
}

// checkTime is enough for the longest check.
const checkTime = (mostProbes + 1) * probeGap

// A link has the learning VMs a and b, a gateway with the prefix fd00::/64, and a clock of its own.
type link struct {
	*testing.T
	*Ledger
	policy  *policy.Policy
	vlans   map[string]policy.VLAN
	gateway *frametest.Gateway
	// configured has the guests that answer for each address, as far as the switch lets them.
	configured map[netip.Addr][]policy.MAC
	// deaf is set while no question gets an answer.
	deaf bool

	now     time.Time
	logged  []string
	changes int
	asked   []Question
}

func newLink(t *testing.T) *link {
	n := &link{
		T: t, Ledger: NewLedger(nil), policy: policytest.TwoVMs(), vlans: map[string]policy.VLAN{"a": 5, "b": 5},
		gateway:    &frametest.Gateway{End: server, Prefix: netip.MustParsePrefix("fd00::/64"), Leases: map[netip.Addr]policy.MAC{}},
		configured: map[netip.Addr][]policy.MAC{}, now: time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC),
	}
	for i := range n.policy.Ports {
		n.policy.Ports[i].Learn = policy.Learn{DHCP: true, IPv6: true}
	}
	n.Refused = func(port string, _ netip.Addr, why error) { n.logged = append(n.logged, fmt.Sprint(port, ": ", why)) }
	n.follow()
	return n
}

func (n *link) follow() {
	n.Follow(n.policy, n.vlans, n.now)
	n.advance()
}

func (n *link) vlanOf(mac policy.MAC) policy.VLAN {
	return n.vlans[map[policy.MAC]string{a: "a", b: "b"}[mac]]
}

// deliver does what the daemon does with a packet. One from outside comes on the given VLAN.
func (n *link) deliver(frame []byte, dropped bool, vlan policy.VLAN) {
	event := Parse(frame, dropped)
	event.VLAN = vlan
	event.MayRoute = true
	if len(frame) >= 12 && n.vlanOf(policy.MAC(frame[6:])) != 0 {
		sender := policy.MAC(frame[6:])
		event.VLAN = n.vlanOf(sender)
		event.MayRoute = false
		event.Origin = map[bool]Origin{true: FromTheVM, false: FromANeighbour}[sender == event.MAC]
	}
	n.Hear(event, n.now)
}

func (n *link) hear(frames ...[]byte) {
	for _, frame := range frames {
		n.deliver(frame, false, 5)
		n.advance()
	}
}

// advance has each question answered at once, and returns when the ledger wants to go on.
func (n *link) advance() time.Time {
	for {
		progress := n.Advance(n.now)
		if progress.Changed {
			n.changes++
		}
		if len(progress.Questions) == 0 {
			return progress.Next
		}
		for _, q := range progress.Questions {
			n.asked = append(n.asked, q)
			if answer := n.answer(q); answer != nil && !n.deaf {
				n.deliver(answer, false, q.VLAN)
			}
		}
	}
}

func (n *link) answer(q Question) []byte {
	for _, l := range n.Learned() {
		hears := l.VLAN == q.VLAN && (l.MAC == q.MAC) == q.ForTheVM && slices.Contains(n.configured[l.Address], l.MAC)
		if answer := frametest.AnswerFor(frametest.End{MAC: l.MAC, IP: l.Address}, q.Frame); hears && answer != nil {
			return answer
		}
	}
	if q.ForTheVM {
		return nil
	}
	return n.gateway.Answer(q.Frame)
}

func (n *link) pass(d time.Duration) {
	end := n.now.Add(d)
	for next := n.advance(); !next.IsZero() && !next.After(end); next = n.advance() {
		n.now = next
	}
	n.now = end
	n.advance()
}

func (n *link) lease(client frametest.End) {
	n.gateway.Leases[client.IP] = client.MAC
	n.configured[client.IP] = append(n.configured[client.IP], client.MAC)
	n.deliver(frametest.Request(client.MAC, client.MAC, 7), false, 0)
	n.deliver(frametest.Ack(server, client, client, 7, time.Hour), false, n.vlanOf(client.MAC))
	n.advance()
}

func (n *link) claim(mac policy.MAC, address string) {
	n.configured[ip(address)] = append(n.configured[ip(address)], mac)
	n.hear(frametest.Claim(mac, ip(address)))
	n.pass(checkTime)
}

// send is a packet from an address that the VM does not hold.
func (n *link) send(mac policy.MAC, address string) {
	n.deliver(frametest.UDP(at(mac, address), at(server.MAC, address), 40000, 53, nil), true, 0)
	n.advance()
}

// has wants these addresses to pass, each after its VM's name.
func (n *link) has(what, list string) {
	n.Helper()
	var got []string
	held := NewRegistry(n.policy, n.vlans).Held(n.Learned())
	for _, name := range []string{"a", "b"} {
		for _, address := range held[name] {
			got = append(got, fmt.Sprint(name, "=", address))
		}
	}
	want.Equal(n, what, strings.Join(got, " "), list)
}

// refuses wants an address among the refusals, for a reason.
func (n *link) refuses(mac policy.MAC, address, why string) {
	n.Helper()
	reasons := ""
	for _, refusal := range n.Refusals(n.now) {
		if refusal.MAC == mac && refusal.Address == ip(address) {
			reasons += refusal.Reason
		}
	}
	want.Contains(n, address+": "+reasons, why)
}
