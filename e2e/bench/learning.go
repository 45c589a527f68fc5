package main

import (
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/ovsfw/ovsfw/e2e/lab"
	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/firewall/policyfile"
	"github.com/ovsfw/ovsfw/fixtures/frametest"
	"github.com/ovsfw/ovsfw/fixtures/policytest"
)

// A fileHost is the workload k8s from a file, with two of its VMs on taps.
type fileHost struct {
	*lab.Switch
	workload          *policytest.Workload
	vm, other, uplink *lab.VM
	daemon            *lab.Process
	// learn is for every port.
	learn policy.Learn
}

func startFileHost(t *lab.Program, learn policy.Learn) *fileHost {
	h := &fileHost{Switch: lab.NewSwitch(t), workload: policytest.NewWorkload("k8s"), learn: learn}
	members := h.workload.Members
	h.vm, h.other = h.NewVM(members[0].Name, addressOf(members[0])), h.NewVM(members[1].Name, addressOf(members[1]))
	h.vm.Plug("tag=1")
	h.other.Plug(fmt.Sprint("tag=", members[1].Network+1))
	h.uplink = h.Plug("uplink", 100, "-- clear Interface uplink external_ids")
	plug(h.Switch, members[2:]...)
	h.daemon = h.Start(*fwctl, "daemon", "-f", h.write())
	lab.Until(t, "the policy is in", func() bool { return h.daemon.Commits() > 0 })
	time.Sleep(time.Second)
	return h
}

func (h *fileHost) policy() *policy.Policy {
	p := h.workload.Policy()
	for i := range p.Ports {
		p.Ports[i].Learn = h.learn
	}
	return p
}

func (h *fileHost) write() string { return writePolicy(h.Switch, h.policy()) }

// inbound is a TCP connection from outside to the first VM.
func (h *fileHost) inbound(port uint16) lab.Packet {
	p := lab.Between(lab.Address{MAC: h.uplink.MAC, IP: netip.MustParseAddr("192.0.2.1")}, h.vm.Address, policy.TCP, 40000, port)
	p.VLANs = []uint16{1}
	return p
}

// edits times new rules, from the file's rename to the first packet that each admits.
func (h *fileHost) edits() (times sample, last lab.Packet) {
	for range 20 {
		_, rule := h.workload.AddRule()
		data, err := policyfile.Marshal(h.policy())
		lab.Must(h.T, err)
		last = h.inbound(rule.Ports[0].First)
		times.add(untilPasses(h.T, h.uplink, h.vm, last, func() { h.WriteFile("policy.yaml", string(data)) }))
		time.Sleep(100 * time.Millisecond)
	}
	return times, last
}

// healing times addresses that the daemon has forgotten, and for which the gateway vouches.
func (h *fileHost) healing(server frametest.End) (leased, claimed sample) {
	v4, v6 := netip.MustParseAddr("198.51.100.1"), netip.MustParseAddr("2001:db8:1::7")
	gateway := &frametest.Gateway{End: server, Prefix: netip.PrefixFrom(v6, 64).Masked(), Leases: map[netip.Addr]policy.MAC{v4: h.vm.MAC}}
	h.uplink.Answer(gateway.Answer)
	heal := func(from, to netip.Addr) time.Duration {
		time.Sleep(5 * time.Second) // The pace of a port's changes.
		p := lab.Between(lab.Address{MAC: h.vm.MAC, IP: from}, lab.Address{MAC: server.MAC, IP: to}, policy.UDP, 40000, 53)
		start := time.Now()
		stream := h.vm.Stream(h.uplink, p)
		lab.Until(h.T, "the address heals", func() bool { return stream.Arrived() > 0 })
		stream.Halt()
		return stream.FirstArrival().Sub(start)
	}
	for range 5 {
		h.Run("%s forget %s", *fwctl, h.vm.Name)
		leased.add(heal(v4, server.IP))
		claimed.add(heal(v6, netip.MustParseAddr("2001:db8:1::1")))
	}
	return leased, claimed
}

func learning(t *lab.Program) {
	h := startFileHost(t, policy.Learn{DHCP: true, IPv6: true})
	server := frametest.End{MAC: h.uplink.MAC, IP: netip.MustParseAddr("192.0.2.1")}
	var leases sample
	for n := range byte(9) { // A port's later changes are paced.
		client := frametest.End{MAC: h.vm.MAC, IP: netip.AddrFrom4([4]byte{198, 51, 100, 1 + n})}
		ack := frametest.Ack(server, client, client, uint32(n), time.Hour)
		ack = slices.Insert(ack, 12, 0x81, 0, 0, 1)
		h.vm.SendFrame(frametest.Request(h.vm.MAC, h.vm.MAC, uint32(n)))
		p := lab.Between(lab.Address{MAC: client.MAC, IP: client.IP}, lab.Address{MAC: server.MAC, IP: server.IP}, policy.UDP, 40000, 53)
		leases.add(untilPasses(t, h.vm, h.uplink, p, func() { h.uplink.SendFrame(ack) }))
		time.Sleep(300 * time.Millisecond)
	}
	header("On k8s, where every port learns", "")
	row("From a lease to the first packet that passes with it, ms", leases)
	leased, claimed := h.healing(server)
	row("From the next packet of a forgotten lease to the first that passes, ms", leased)
	row("The same for an IPv6 address that the guest has made itself, ms", claimed)
	quiet, _ := h.edits()
	row("From a new rule in the file to the first packet that it admits, ms", quiet)

	stop, commits, sent := make(chan struct{}), h.daemon.Commits(), 0
	var flooding sync.WaitGroup
	flooding.Go(func() {
		for tick := time.Tick(2 * time.Millisecond); sent < 200_000; sent += 2 {
			select {
			case <-stop:
				return
			case <-tick:
			}
			claimed := netip.AddrFrom16([16]byte{0xfd, 1, 13: byte(sent >> 16), byte(sent >> 8), byte(sent)})
			h.other.SendFrame(frametest.Request(h.other.MAC, h.other.MAC, uint32(sent)), frametest.Claim(h.other.MAC, claimed))
		}
	})
	var flooded sample
	took := timed(func() { flooded, _ = h.edits() })
	close(stop)
	flooding.Wait()
	row(fmt.Sprintf("The same while another guest sends %.0f DHCP requests and claims a second, ms", float64(sent)/took.Seconds()), flooded)
	row(fmt.Sprintf("Bundles that this guest caused in %.0f s", took.Seconds()), h.daemon.Commits()-commits-len(flooded))
}

func blocks(t *lab.Program) {
	h := startFileHost(t, policy.Learn{})
	rules, allowed := h.edits()
	var blocked, unblocked sample
	for range 20 {
		blocked.add(timed(func() { h.Run("%s block %s", *fwctl, allowed.Source) }))
		time.Sleep(100 * time.Millisecond)
		unblocked.add(untilPasses(t, h.uplink, h.vm, allowed, func() { h.Run("%s unblock %s", *fwctl, allowed.Source) }))
		time.Sleep(100 * time.Millisecond)
	}
	var quarantined sample
	for range 20 {
		quarantined.add(timed(func() { h.Run("%s quarantine %s --allow-from %s", *fwctl, h.vm.Name, allowed.Source) }))
		time.Sleep(100 * time.Millisecond)
		h.Run("%s release %s", *fwctl, h.vm.Name)
		time.Sleep(100 * time.Millisecond)
	}
	header("On k8s, with a daemon", "ms")
	row("From a new rule in the file to the first packet that it admits", rules)
	row("`fwctl block`, from its start to its end", blocked)
	row("From the start of `fwctl unblock` to the first packet that passes", unblocked)
	row(fmt.Sprintf("`fwctl quarantine`, from its start to its end: %.2f times a block", quarantined.median()/blocked.median()), quarantined)
}
