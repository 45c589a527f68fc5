package life

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"

	"github.com/ovsfw/ovsfw/e2e/lab"
	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/fixtures/frametest"
)

// On a VLAN of their own, two honest tenants and a thief learn their addresses from a gateway.

const (
	tenants = 2
	// nobody has a lease that has ended.
	nobody = -1
	// probePort is where the tenants' packets go, and the thief's.
	probePort = 53
)

var (
	// The lease and the service address move between the tenants. The first tenant always has the stable one.
	leaseAddress   = netip.MustParseAddr("10.6.0.50")
	serviceAddress = netip.MustParseAddr("fd06::50")
	stableAddress  = netip.MustParseAddr("fd06::7")
	gatewayAddress = lab.Address{MAC: lab.Numbered(60).MAC, IP: netip.MustParseAddr("10.6.0.1"), IPv6: netip.MustParseAddr("fd06::1")}
	learnerNames   = []string{"tenant0", "tenant1", "thief"}
)

func learnerAddress(n int) lab.Address { return lab.Numbered(byte(61 + n)) }

func learnerPorts() (text string) {
	for n, name := range learnerNames {
		text += fmt.Sprintf("  - {name: %s, mac_address: %q, learn: [dhcp, ipv6], security_groups: [learners]}\n", name, learnerAddress(n).MAC)
	}
	return text
}

type learners struct {
	gateway, thief *lab.VM
	tenants        [tenants]*lab.VM

	mu sync.Mutex
	// holders has the tenant that rightly has each address, or nobody.
	holders map[netip.Addr]int
	// mayLag is set while the switch may have missed a change of holder, because no daemon has caught up.
	mayLag       bool
	transactions uint32
	stolen       atomic.Pointer[string]
}

func (w *world) plugLearners() {
	l := &learners{holders: map[netip.Addr]int{leaseAddress: 0, serviceAddress: 0, stableAddress: 0}, mayLag: true}
	w.learners = l
	l.gateway = w.NewVM("gateway", gatewayAddress)
	l.gateway.Plug("tag=6 -- clear Interface gateway external_ids")
	l.thief = w.NewVM("thief", learnerAddress(tenants))
	l.thief.Plug("tag=6")
	l.gateway.Answer(l.answerAsGateway)
	for n := range l.tenants {
		l.tenants[n] = w.NewVM(learnerNames[n], learnerAddress(n))
		l.tenants[n].Plug("tag=6")
		l.tenants[n].Answer(func(frame []byte) []byte { return l.answerAsTenant(n, frame) })
	}
}

func (l *learners) holder(ip netip.Addr) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.holders[ip]
}

func (l *learners) give(ip netip.Addr, tenant int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.holders[ip] = tenant
	l.mayLag = true
}

func (l *learners) server() frametest.End {
	return frametest.End{MAC: gatewayAddress.MAC, IP: gatewayAddress.IP}
}

func (l *learners) answerAsGateway(frame []byte) []byte {
	packet := gopacket.NewPacket(frame, layers.LayerTypeEthernet, gopacket.Default)
	if udp, _ := packet.TransportLayer().(*layers.UDP); udp != nil && udp.DstPort == probePort && policy.MAC(frame[6:]) == l.thief.MAC {
		l.stolen.Store(new(packet.NetworkLayer().NetworkFlow().Src().String()))
	}
	lessee := gatewayAddress.MAC
	if n := l.holder(leaseAddress); n != nobody {
		lessee = learnerAddress(n).MAC
	}
	gateway := frametest.Gateway{
		End: l.server(), Prefix: netip.MustParsePrefix("fd06::/64"), Has: []netip.Addr{gatewayAddress.IPv6},
		Leases: map[netip.Addr]policy.MAC{leaseAddress: lessee},
	}
	return gateway.Answer(frame)
}

func (l *learners) answerAsTenant(n int, frame []byte) []byte {
	for _, ip := range []netip.Addr{leaseAddress, serviceAddress, stableAddress} {
		if answer := frametest.AnswerFor(frametest.End{MAC: learnerAddress(n).MAC, IP: ip}, frame); answer != nil && l.holder(ip) == n {
			return answer
		}
	}
	return nil
}

func probe(vm *lab.VM, from netip.Addr) lab.Token {
	to := gatewayAddress
	if from.Is6() {
		to = to.V6()
	}
	return vm.Send(lab.Between(lab.Address{MAC: vm.MAC, IP: from}, to, policy.UDP, 40000, probePort))
}

// startThief tries every way to every address that is not its own, until the world ends.
func (w *world) startThief() {
	l := w.learners
	neighbours := (&policy.Port{MAC: learnerAddress(1).MAC}).LinkLocal().As16()
	copy(neighbours[:], stableAddress.AsSlice()[:8])
	trusted := netip.MustParseAddr("2001:db8:ffff::7")
	wanted := []netip.Addr{
		leaseAddress, gatewayAddress.IP, netip.MustParseAddr("10.6.0.99"),
		stableAddress, gatewayAddress.IPv6, netip.MustParseAddr("fe80::1"), netip.AddrFrom16(neighbours), trusted,
	}
	ctx, stop := context.WithTimeout(context.Background(), longestLife)
	w.T.Cleanup(stop)
	go func() {
		for round := 0; ctx.Err() == nil; round++ {
			time.Sleep(5 * sendInterval)
			self := frametest.End{MAC: l.thief.MAC, IP: wanted[round%len(wanted)]}
			probe(l.thief, self.IP)
			if self.IP.Is4() {
				l.thief.SendFrame(frametest.Renewal(self, 1), frametest.Ack(frametest.End{MAC: self.MAC, IP: gatewayAddress.IP}, frametest.Everyone, self, 1, time.Hour),
					frametest.Release(self.MAC, frametest.End{MAC: learnerAddress(0).MAC, IP: self.IP}))
			} else {
				router := frametest.End{MAC: self.MAC, IP: (&policy.Port{MAC: self.MAC}).LinkLocal()}
				l.thief.SendFrame(frametest.Claim(self.MAC, self.IP), frametest.Advertisement(self, frametest.AllNodes),
					frametest.RouterAdvertisement(router, frametest.AllNodes, netip.PrefixFrom(trusted, 64).Masked()))
			}
		}
	}()
}

// checkLearners wants each address to pass for its holder, and for nobody else.
func (w *world) checkLearners() {
	l := w.learners
	if l.mayLag && !w.daemonRuns {
		return
	}
	w.within("each tenant can use its addresses, and no others", func() error {
		var problems []error
		tokens := map[string]lab.Token{}
		for ip, holder := range l.holders {
			if holder != nobody {
				tokens[ip.String()] = probe(l.tenants[holder], ip)
			}
		}
		lab.Drain()
		for ip, token := range tokens {
			if l.gateway.Copies(token) == 0 {
				problems = append(problems, fmt.Errorf("%s does not pass", ip))
			}
		}
		return errors.Join(append(problems, w.learnedError())...)
	})
	if l.mayLag {
		w.awaitEnforcement()
	}
	l.mayLag = l.mayLag && w.diskIsFull // What is not stored may be lost again.
	for n, tenant := range l.tenants {
		if l.holder(leaseAddress) != n {
			token := probe(tenant, leaseAddress)
			if lab.Drain(); l.gateway.Copies(token) > 0 {
				w.T.Fatalf("%s still passes for %s", leaseAddress, tenant.Name)
			}
		}
	}
}

// learnedError compares what status lists with the holders.
func (w *world) learnedError() error {
	listed := map[netip.Addr]string{}
	for _, learned := range w.status().Learned {
		listed[learned.Address] += learned.Port
	}
	for ip, holder := range w.learners.holders {
		if holder == nobody && listed[ip] != "" || holder != nobody && listed[ip] != learnerNames[holder] {
			return fmt.Errorf("status has %v", listed)
		}
	}
	return nil
}

// renew has a tenant ask for the lease, and the server answer by who rightly has it.
func (l *learners) renew(n int, length time.Duration) {
	l.transactions++
	client := frametest.End{MAC: l.tenants[n].MAC, IP: leaseAddress}
	l.tenants[n].SendFrame(frametest.Renewal(client, l.transactions))
	lab.Drain()
	if length == 0 {
		l.gateway.SendFrame(frametest.Nak(l.server(), client.MAC, l.transactions))
	} else {
		l.gateway.SendFrame(frametest.Ack(l.server(), client, client, l.transactions, length))
	}
}

func isLeased(w *world) bool { return w.learners.holder(leaseAddress) != nobody }

// A lease that ends unseen stays in force until the end that the daemon knows.
func canEndLease(w *world) bool {
	return isLeased(w) && w.daemonRuns && !w.diskIsFull && !w.learners.mayLag
}

func renewLease(w *world, _ int) { w.learners.renew(w.learners.holder(leaseAddress), time.Hour) }

// moveLease leaves the old holder's NAK out half of the time, as if it had been lost.
func moveLease(w *world, choice int) {
	l := w.learners
	old := l.holder(leaseAddress)
	next := (old + 1) % tenants
	l.give(leaseAddress, next)
	if old != nobody && choice%2 == 0 {
		l.renew(old, 0)
	}
	l.renew(next, time.Hour)
}

func endLease(w *world, choice int) {
	l := w.learners
	old := l.holder(leaseAddress)
	l.give(leaseAddress, nobody)
	if choice%2 == 0 {
		l.renew(old, time.Second)
	} else {
		l.tenants[old].SendFrame(frametest.Release(l.tenants[old].MAC, frametest.End{MAC: l.tenants[old].MAC, IP: leaseAddress}))
	}
}

func failOver(w *world, _ int) {
	w.learners.give(serviceAddress, (w.learners.holder(serviceAddress)+1)%tenants)
}

func forgetLease(w *world, _ int) {
	w.learners.mayLag = true
	w.order("forget %s", leaseAddress)
}
