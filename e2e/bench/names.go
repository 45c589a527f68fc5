package main

import (
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/gopacket/gopacket/layers"

	"github.com/ovsfw/ovsfw/e2e/lab"
	"github.com/ovsfw/ovsfw/firewall/frame"
	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/fixtures/frametest"
)

// names times answers from the resolver's tap to the VM's.
func names(t *lab.Program) {
	h := startFileHost(t, policy.Learn{})
	resolver := frametest.End{MAC: h.uplink.MAC, IP: netip.MustParseAddr("192.0.2.53")}
	p := h.policy()
	p.Resolvers = []netip.Addr{resolver.IP}
	p.AddressGroups = append(p.AddressGroups, policy.AddressGroup{Name: "sites", Names: []string{"*.example.org"}})
	p.SecurityGroups[0].Rules = append(p.SecurityGroups[0].Rules, policy.Rule{Direction: policy.Egress, Family: policy.Both, RemoteAddressGroup: "sites"})
	writePolicy(h.Switch, p)
	time.Sleep(2 * time.Second)

	ask := func(vm *lab.VM, n int) frametest.Lookup {
		l := frametest.Lookup{Client: frametest.End{MAC: vm.MAC, IP: vm.IP}, Resolver: resolver, Port: layers.UDPPort(20000 + n%20000), ID: uint16(n), Name: vm.Name + ".example.org"}
		vm.SendFrame(l.Question())
		return l
	}
	answer := func(l frametest.Lookup, address int) []byte {
		return slices.Insert(l.Answer(fmt.Sprintf("%s. A 100.64.%d.%d", l.Name, address>>8&0xff, address&0xff)), 12, 0x81, 0, 0, 1)
	}
	arrivals := make(chan time.Time, 1000)
	h.vm.Answer(func(data []byte) []byte {
		if frame.Read(data).SourcePort == policy.DNSPort {
			arrivals <- time.Now()
		}
		return nil
	})
	lookups := 0
	measure := func(isNew bool) (times sample) {
		for range 40 {
			lookups++
			data := answer(ask(h.vm, lookups), map[bool]int{false: 1, true: lookups}[isNew])
			time.Sleep(60 * time.Millisecond)
			start := time.Now()
			h.uplink.SendFrame(data)
			select {
			case arrival := <-arrivals:
				times.add(arrival.Sub(start))
			case <-time.After(5 * time.Second):
				t.Fatalf("an answer was lost")
			}
		}
		return times
	}
	header("On k8s, from the resolver to the VM", "ms")
	row("An answer with a new address", measure(true))
	row("An answer with a known address", measure(false))

	stop := make(chan struct{})
	var flooding sync.WaitGroup
	flooding.Go(func() {
		for n, tick := 0, time.Tick(2*time.Millisecond); n < 100_000; n++ {
			l := ask(h.other, n)
			select {
			case <-stop:
				return
			case <-tick:
				h.uplink.SendFrame(answer(l, 1000+n))
			}
		}
	})
	row("A new address, while another guest gets 500 new ones a second", measure(true))
	row("A known address, meanwhile", measure(false))
	close(stop)
	flooding.Wait()
	h.daemon.Stop(syscall.SIGTERM)
	row("Any answer without a daemon", measure(false))
}
