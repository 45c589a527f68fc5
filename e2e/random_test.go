package e2e

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"

	"github.com/ovsfw/ovsfw/e2e/lab"
	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/firewall/report"
	"github.com/ovsfw/ovsfw/fixtures/policytest"
)

// A randomWorld has the ports of policytest's policies on VLAN 5, and last an uplink.
type randomWorld struct {
	*host
	*rand.Rand
	vms []*lab.VM
	// trunked has the VMs whose VLAN is one of a trunk's.
	trunked map[int]bool
}

const uplink = policytest.Ports

func newRandomWorld(t *testing.T, seed uint64) *randomWorld {
	w := &randomWorld{host: newHost(t), Rand: rand.New(rand.NewPCG(seed, uint64(scale("OVSFW_SEED", 1)))), trunked: map[int]bool{}}
	for n := byte(1); n <= policytest.Ports; n++ {
		w.vms = append(w.vms, w.Plug(fmt.Sprint("vm", n), n, "tag=5"))
	}
	w.vms = append(w.vms, w.Plug("uplink", 200, ""))
	return w
}

type probe struct {
	from, to int
	lab.Packet
}

// probes returns first packets, no two of which conntrack could take for one connection.
func (w *randomWorld) probes(p *policy.Policy, count int) (probes []probe) {
	type pair struct {
		a, b     netip.Addr
		protocol uint8
	}
	used := map[pair]bool{}
	for len(probes) < count {
		q, v6 := probe{from: w.IntN(len(w.vms)), to: w.IntN(len(w.vms))}, w.IntN(3) == 0
		from, to := w.address(p, q.from, v6), w.address(p, q.to, v6)
		if w.IntN(20) == 0 {
			from.IP = w.address(p, uplink, v6).IP // Spoofed, unless from the uplink.
		}
		q.Packet = lab.Between(from, to, policytest.Pick(w.Rand, policytest.Protocols...), uint16(policytest.FirstSourcePort+len(probes)), policytest.PortNumber(w.Rand))
		if q.Protocol == policy.ICMP {
			q.ICMPType, q.ICMPCode = policytest.Pick[uint8](w.Rand, 8, 8, 13, 0), policytest.Pick[uint8](w.Rand, 0, 0, 1)
			if v6 {
				q.Protocol, q.ICMPType = policy.ICMPv6, policytest.Pick[uint8](w.Rand, 128, 128, 129)
			}
		} else if !policy.HasPorts(q.Protocol) {
			if used[pair{from.IP, to.IP, q.Protocol}] {
				continue
			}
			used[pair{from.IP, to.IP, q.Protocol}], used[pair{to.IP, from.IP, q.Protocol}] = true, true
		}
		if q.from != q.to && from.IP != to.IP {
			probes = append(probes, q)
		}
	}
	return probes
}

// vary cuts some probes into fragments, and makes others what only a port that serves may send or get.
func (w *randomWorld) vary(probes []probe) []probe {
	for i := range probes {
		q := &probes[i]
		_, isRequest := policy.ICMPReply(q.Protocol, q.ICMPType)
		switch {
		case q.Protocol == policy.UDP && w.IntN(6) == 0:
			q.DestinationPort = map[bool]uint16{false: 68, true: 546}[q.Source.Is6()]
		case q.Protocol == policy.ICMPv6 && w.IntN(6) == 0:
			q.ICMPType, q.ICMPCode, isRequest = policytest.Pick[uint8](w.Rand, 133, 134), 0, false
		}
		// Conntrack reads no fragment of an ICMP message that opens nothing, nor in old switches of SCTP.
		if (isRequest || !policy.IsICMP(q.Protocol)) && (q.Protocol != policy.SCTP || lab.OnKernel) && w.IntN(5) == 0 {
			q.Padding = 3000
		}
	}
	return probes
}

// block puts random blocks in the place of the earlier ones, and adds them to p.
func (w *randomWorld) block(p *policy.Policy) {
	w.fwctl("unblock --all")
	p.Blocks = policytest.Blocks(w.Rand, &policy.Policy{Ports: p.Ports[:policytest.Ports]})
	for i := range p.Ports {
		p.Ports[i].Tag = 5
	}
	for _, block := range p.Blocks {
		if block.Network == "" {
			w.fwctl("block %s", block.Prefix)
		} else {
			w.fwctl("block %s --network %s", block.Prefix, block.Network)
		}
	}
}

// quarantine cuts a random port off, adds that to p, and returns the way to end it.
func (w *randomWorld) quarantine(p *policy.Policy) (release func()) {
	block := policytest.Quarantine(w.Rand, p)
	p.Blocks = append(p.Blocks, block)
	flags := ""
	for _, prefix := range block.AllowFrom {
		flags += " --allow-from " + prefix.String()
	}
	w.fwctl("quarantine %s%s", block.Port, flags)
	return func() { w.fwctl("release %s", block.Port) }
}

// withoutLargeDHCP leaves out what a port in quarantine cannot be given, because only a first fragment says that it is DHCP.
func withoutLargeDHCP(p *policy.Policy, probes []probe) []probe {
	return slices.DeleteFunc(probes, func(q probe) bool {
		isDHCP := q.Protocol == policy.UDP && (q.DestinationPort == 68 || q.DestinationPort == 546)
		return isDHCP && q.Padding > 0 && q.to != uplink && policy.NewIndex(p).QuarantineOf(&p.Ports[q.to]) != nil
	})
}

func (w *randomWorld) address(p *policy.Policy, vm int, v6 bool) lab.Address {
	for {
		choice := policy.Address{Prefix: policy.HostPrefix(policytest.Pick(w.Rand, policytest.Outsiders...)), MAC: w.vms[vm].MAC}
		if vm != uplink {
			choice = policytest.Pick(w.Rand, p.Ports[vm].Addresses()...)
		}
		if choice.Prefix.Addr().Is6() == v6 {
			return lab.Address{MAC: choice.MAC, IP: choice.Prefix.Addr()}
		}
	}
}

// send reports which of the probes arrive. It waits longer for those that are expected.
func (w *randomWorld) send(probes []probe, expected []bool) (arrived []bool) {
	tokens := make([]lab.Token, len(probes))
	for i, q := range probes {
		if q.from == uplink || w.trunked[q.from] {
			q.VLANs = []uint16{5}
		}
		if tokens[i] = w.vms[q.from].Send(q.Packet); expected[i] {
			w.vms[q.to].Await(tokens[i])
		}
	}
	lab.Drain()
	for i, q := range probes {
		arrived = append(arrived, w.vms[q.to].Copies(tokens[i]) > 0)
		if arrived[i] && w.vms[q.to].Tagged(tokens[i]) != (q.to == uplink || w.trunked[q.to]) {
			w.t.Errorf("%s got the wrong tag on %s", w.vms[q.to].Name, describe(q.Packet))
		}
	}
	return arrived
}

func evaluate(p *policy.Policy, q probe, reply bool) bool {
	index := policy.NewIndex(p)
	allows := func(vm int, direction, back policy.Direction) bool {
		switch {
		case vm == uplink:
			return true
		case reply && index.Stateless(&p.Ports[vm]):
			return index.Judge(&p.Ports[vm], back, q.Reply().Packet).Allow
		}
		return index.Judge(&p.Ports[vm], direction, q.Packet.Packet).Allow
	}
	return allows(q.from, policy.Egress, policy.Ingress) && allows(q.to, policy.Ingress, policy.Egress)
}

// round sends the probes and answers those that arrive. It returns what became of both.
func (w *randomWorld) round(p *policy.Policy, probes []probe) (all []probe, got, want []bool) {
	w.Run("ovs-appctl dpctl/flush-conntrack")
	w.Run("ovs-ofctl del-flows br-int table=198,sctp")
	w.Run("ovs-ofctl del-flows br-int table=198,sctp6")
	for _, q := range probes {
		want = append(want, evaluate(p, q, false))
	}
	got = w.send(probes, want)
	var replies []probe
	for i, q := range probes {
		_, isRequest := policy.ICMPReply(q.Protocol, q.ICMPType)
		honest := q.from == uplink || p.Ports[q.from].Owns(q.Source)
		isDHCP := q.Protocol == policy.UDP && (q.DestinationPort == 68 || q.DestinationPort == 546)
		if got[i] && honest && !isDHCP && (isRequest || !policy.IsICMP(q.Protocol)) {
			reply := q.Reply()
			// Without its connection, conntrack calls such a reply invalid, and does not read its fragments.
			if (q.Protocol == policy.TCP || policy.IsICMP(q.Protocol)) && (isStateless(p, q.from) || isStateless(p, q.to)) {
				reply.Padding = 0
			}
			replies, want = append(replies, probe{q.to, q.from, reply}), append(want, evaluate(p, q, true))
		}
	}
	return slices.Concat(probes, replies), append(got, w.send(replies, want[len(probes):])...), want
}

func isStateless(p *policy.Policy, vm int) bool {
	return vm != uplink && policy.NewIndex(p).Stateless(&p.Ports[vm])
}

// withoutOddCodes leaves out ICMP requests with a code, which only the kernel tracks.
func withoutOddCodes(probes []probe) []probe {
	return slices.DeleteFunc(probes, func(q probe) bool { return policy.IsICMP(q.Protocol) && q.ICMPCode != 0 && !lab.OnKernel })
}

// oneAssociationEach leaves out further SCTP between two addresses, which the stock driver may take for the first.
func oneAssociationEach(probes []probe) []probe {
	used := map[[2]netip.Addr]bool{}
	return slices.DeleteFunc(probes, func(q probe) bool {
		if q.Protocol != policy.SCTP {
			return false
		}
		again := used[[2]netip.Addr{q.Source, q.Destination}]
		used[[2]netip.Addr{q.Source, q.Destination}], used[[2]netip.Addr{q.Destination, q.Source}] = true, true
		return again
	})
}

// shareAnAddress gives two ports one more address in common, so that they use one zone.
func (w *randomWorld) shareAnAddress(p *policy.Policy) {
	for _, vm := range w.Perm(policytest.Ports)[:2] {
		p.Ports[vm].AddressPairs = append(p.Ports[vm].AddressPairs, policy.Address{Prefix: netip.MustParsePrefix("10.9.9.9/32")})
	}
}

// makeTrunks gives some of the ports VLAN 5 as one of a trunk's, beside one on which everything is allowed.
func (w *randomWorld) makeTrunks(p *policy.Policy) {
	p.SecurityGroups = append(p.SecurityGroups, policy.SecurityGroup{Name: "open", Rules: []policy.Rule{
		{Direction: policy.Ingress, Family: policy.Both}, {Direction: policy.Egress, Family: policy.Both},
	}})
	for vm := range policytest.Ports {
		port := &p.Ports[vm]
		if w.trunked[vm] = !port.Unfiltered && w.IntN(3) > 0; w.trunked[vm] {
			port.VLAN = 5
			w.Run("ovs-vsctl --timeout=60 set Port %s tag=6 vlan_mode=native-untagged", port.Name)
			p.Ports = append(p.Ports, policy.Port{Name: port.Name + "-native", Interface: port.Interface, MAC: port.MAC, AnyAddress: true, SecurityGroups: []string{"open"}})
		}
	}
}

// endTrunks is for the next policy, which has none.
func (w *randomWorld) endTrunks() {
	for vm := range w.trunked {
		w.Run("ovs-vsctl --timeout=60 set Port %s tag=5 vlan_mode=access", w.vms[vm].Name)
	}
	clear(w.trunked)
}

// pickUps returns segments from the middle of connections, each from a side chosen at random, and whether
// it must arrive. Each of the three ranges of ports is used for both sides.
func (w *randomWorld) pickUps(p *policy.Policy, count int) (probes []probe, expected []bool) {
	rank := func(port uint16) int { return min(int(port/512), 1) + int(port/32768) }
	index := policy.NewIndex(p)
	for _, q := range w.probes(p, 5*count) {
		if q.Protocol != policy.TCP || q.from != uplink && !p.Ports[q.from].Owns(q.Source) {
			continue
		}
		q.SourcePort = policytest.Pick[uint16](w.Rand, 100, 20000, 40000, 40000) + uint16(len(probes))
		if q.Packet = q.Reply().Reply(); w.IntN(2) == 0 {
			q = probe{q.to, q.from, q.Reply()}
		}
		from, to := rank(q.SourcePort), rank(q.DestinationPort)
		passes := func(vm int, direction, back policy.Direction) bool {
			if vm == uplink {
				return true
			}
			asOpener, asAnswerer := index.Judge(&p.Ports[vm], direction, q.Packet.Packet), index.Judge(&p.Ports[vm], back, q.Reply().Packet)
			holds := func(reading, other policy.Verdict) bool { // Unless a rule that is not outranked denies the other reading.
				return reading.Allow && (!other.Denied || other.Allow || reading.Rule.Priority > other.Rule.Priority)
			}
			switch {
			case p.Ports[vm].Unfiltered, index.Stateless(&p.Ports[vm]):
				return asOpener.Allow
			case from > to, from == to && (from != 1 || q.DestinationPort >= 1024):
				return holds(asOpener, asAnswerer)
			case from < to && (to == 2 || direction == policy.Egress):
				return holds(asAnswerer, asOpener)
			}
			return asOpener.Allow && asAnswerer.Allow
		}
		// Between two ports of one zone, the first would have made the entry that the second meets.
		if q.from == uplink || q.to == uplink || !sharesAZone(p, q.from, q.to) {
			probes, expected = append(probes, q), append(expected, passes(q.from, policy.Egress, policy.Ingress) && passes(q.to, policy.Ingress, policy.Egress))
		}
	}
	return probes, expected
}

func sharesAZone(p *policy.Policy, a, b int) bool {
	shared := netip.MustParseAddr("10.9.9.9")
	return p.Ports[a].Owns(shared) && p.Ports[b].Owns(shared)
}

func TestRandomPoliciesGiveTheEvaluatorsVerdict(t *testing.T) {
	w := newRandomWorld(t, 2)
	w.loadHelpers()
	policies, counts, pickedUp := scale("OVSFW_POLICIES", 60), map[bool]int{}, map[bool]int{}
	if lab.OnKernel {
		policies = 8
	}
	for n := range policies {
		p := policytest.Random(w.Rand, true)
		if n%2 == 1 {
			p = policytest.RandomWithDenials(w.Rand)
		}
		if n%4 < 2 {
			w.shareAnAddress(p)
		}
		if n%4 == 0 { // The ports arrive again, so their windows are open however slow the machine is.
			w.fwctl("remove")
		}
		if n%3 == 0 {
			w.makeTrunks(p)
		}
		w.apply(p)
		w.block(p)
		release := func() {}
		if n%3 == 1 {
			release = w.quarantine(p)
		}
		midStream, expected := w.pickUps(p, 30)
		probes, got, want := w.round(p, withoutLargeDHCP(p, w.vary(withoutOddCodes(w.probes(p, 100)))))
		probes, got, want = append(probes, midStream...), append(got, w.send(midStream, expected)...), append(want, expected...)
		for _, arrived := range expected {
			pickedUp[arrived]++
		}
		for i, q := range probes {
			if counts[got[i]]++; got[i] != want[i] {
				t.Errorf("policy %d: %s > %s: arrived %v, evaluator %v: %s", n, w.vms[q.from].Name, w.vms[q.to].Name, got[i], want[i], describe(q.Packet))
			}
		}
		if t.Failed() {
			t.Fatal(w.fwctl("export --last-good"), w.fwctl("block"), w.fwctl("quarantine"))
		}
		release()
		p.Blocks = nil
		equal(t, "flows that a second apply changes", w.apply(p).Flows.Added, 0)
		w.endTrunks()
	}
	t.Logf("%d policies: %d packets passed and %d were dropped; of those in mid-stream, %d and %d",
		policies, counts[true], counts[false], pickedUp[true], pickedUp[false])
	if min(counts[true], counts[false]) < 10*policies || min(pickedUp[true], pickedUp[false]) < policies {
		t.Error("the probes are too one-sided to mean much")
	}
}

func TestExplainAgreesWithPackets(t *testing.T) {
	w := newRandomWorld(t, 3)
	for n := range 12 {
		p := policytest.Random(w.Rand, true)
		if n%2 == 1 {
			p = policytest.RandomWithDenials(w.Rand)
			w.makeTrunks(p)
		}
		w.apply(p)
		// Explain takes an address for its owner's, so it cannot be asked about a spoofed one.
		probes := slices.DeleteFunc(withoutOddCodes(w.probes(p, 20)), func(q probe) bool { return q.from != uplink && !p.Ports[q.from].Owns(q.Source) })
		_, arrived, _ := w.round(p, probes)
		for i, q := range probes {
			detail := fmt.Sprintf("--icmp-type %d --icmp-code %d", q.ICMPType, q.ICMPCode)
			if policy.HasPorts(q.Protocol) {
				detail = fmt.Sprintf("--port %d --source-port %d", q.DestinationPort, q.SourcePort)
			}
			from := q.Source.String()
			if q.from != uplink && p.Ports[q.from].AnyAddress {
				from = p.Ports[q.from].Name + "@" + from
			}
			e := jsonOf[report.Explanation](w.host, "explain --from %s --to %s --protocol %d %s", from, q.Destination, q.Protocol, detail)
			if (e.Verdict == "allow") != arrived[i] || e.Differs {
				t.Errorf("%s arrived: %v, but explain says %s: %+v, %+v", q.Packet.Packet, arrived[i], e.Verdict, e.Sender, e.Receiver)
			}
		}
		w.endTrunks()
	}
}

// The differences that docs/openstack.md lists are in TestDifferencesFromNeutron.
func TestAgreesWithNeutronsDriver(t *testing.T) {
	w := newRandomWorld(t, 4)
	stock := w.StockDriver()
	policies, packets := scale("OVSFW_POLICIES", 25), 0
	for n := range policies {
		p := policytest.Random(w.Rand, false)
		p.PassFloods = true
		probes := oneAssociationEach(withoutOddCodes(w.probes(p, 120)))
		stock.Restart(p)
		_, theirs, _ := w.round(p, probes)
		w.Run("ovs-ofctl del-flows br-int")
		w.apply(p)
		all, ours, _ := w.round(p, probes)
		for i, q := range all[:min(len(ours), len(theirs))] {
			if packets++; ours[i] != theirs[i] {
				t.Fatalf("policy %d: %s > %s: ovsfw %v, Neutron %v: %s\n%s", n, w.vms[q.from].Name, w.vms[q.to].Name, ours[i], theirs[i], describe(q.Packet), w.fwctl("export --last-good"))
			}
		}
	}
	t.Logf("%d policies and %d packets", policies, packets)
}
