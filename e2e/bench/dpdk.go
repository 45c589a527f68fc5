package main

import (
	"fmt"
	"net/netip"
	"strings"
	"syscall"
	"time"

	"github.com/ovsfw/ovsfw/e2e/lab"
	"github.com/ovsfw/ovsfw/firewall/policy"
)

const dpdkRounds = 7

// A racer is one firewall on a DPDK switch of its own. That is stopped between its turns, since it would take a core.
type racer struct {
	*lab.Crowd
	rate sample
}

func (r *racer) inTurn(work func()) {
	lab.Must(r.T, r.Forwarder.Process.Signal(syscall.SIGCONT))
	time.Sleep(time.Second)
	work()
	lab.Must(r.T, r.Forwarder.Process.Signal(syscall.SIGSTOP))
}

// replayExchange opens the connections, and then sends their packets both ways without end.
func (r *racer) replayExchange(requests []lab.Packet) {
	r.Exchange(requests)
	var answers []lab.Packet
	for _, request := range requests {
		answers = append(answers, request.Reply())
	}
	r.Router.Replay(requests, true)
	r.Server.Replay(answers, true)
	r.pinMACs()
}

// pinMACs keeps Neutron's driver, which teaches the switch no sender, from flooding.
func (r *racer) pinMACs() {
	for _, vm := range []*lab.VM{r.Router, r.Server} {
		r.Run("ovs-appctl fdb/add br-int %s 1 %s", vm.Name, vm.MAC)
	}
}

// forwardingRate is in thousands of packets a second, both ways together.
func (r *racer) forwardingRate(meanwhile func()) float64 {
	before := [2]int{r.Server.Delivered(), r.Router.Delivered()}
	var toServer, toRouter int
	took := timed(func() {
		meanwhile()
		toServer, toRouter = r.Server.Delivered()-before[0], r.Router.Delivered()-before[1]
	})
	if min(toServer, toRouter) < max(toServer, toRouter)/2 {
		r.T.Fatalf("%d packets went one way, and %d the other", toServer, toRouter)
	}
	return float64(toServer+toRouter) / took.Seconds() / 1000
}

// openingRate is in thousands of connections a second. It leaves out the start and the end of the run.
func (r *racer) openingRate(openings []lab.Packet) float64 {
	r.Run("ovs-appctl dpctl/flush-conntrack")
	time.Sleep(time.Second)
	before := r.Server.Delivered()
	r.Router.Replay(openings, false)
	first, start := r.Server.Delivered()-before, time.Now()
	most := len(openings) * 95 / 100 // The first few arrive while the switch is still adding the port.
	rate := 0.0
	lab.Until(r.T, "the connections have opened", func() bool {
		opened := r.Server.Delivered() - before
		if opened < most {
			rate = float64(opened-first) / time.Since(start).Seconds() / 1000
		}
		return opened >= most
	})
	return rate
}

// race prints a row. The client is on this host or on another, and prepare returns the measurement.
func race(t *lab.Program, name string, isLocal bool, prepare func(*racer) func() float64) {
	t.Scope(func() {
		var racers []*racer
		var measures []func() float64
		for _, enforce := range crowdFirewalls {
			r := &racer{Crowd: lab.NewCrowd(lab.NewDPDKSwitch(t))}
			t.Cleanup(func() { _ = r.Forwarder.Process.Signal(syscall.SIGCONT) })
			p := r.Policy()
			if isLocal {
				p.Ports[1] = policy.Port{Name: "router", Interface: "router", MAC: r.Router.MAC, FixedIPs: []netip.Addr{r.Router.IP}, SecurityGroups: []string{"cluster"}}
			}
			enforce(r.Crowd, p)
			r.inTurn(func() { measures = append(measures, prepare(r)) })
			racers = append(racers, r)
		}
		for range dpdkRounds {
			for i, r := range racers {
				r.inTurn(func() { r.rate = append(r.rate, measures[i]()) })
			}
		}
		ours, neutron, ovn := racers[0].rate, racers[1].rate, racers[2].rate
		row(name, ours, neutron, ovn, fmt.Sprintf("%.2f", ours.median()/neutron.median()), fmt.Sprintf("%.2f", ours.median()/ovn.median()))
	})
}

func dpdk(t *lab.Program) {
	running := func(client func(r *racer, n int) lab.Address) func(*racer) func() float64 {
		return func(r *racer) func() float64 {
			var requests []lab.Packet
			for n := range 1000 {
				requests = append(requests, lab.Between(client(r, n), r.Server.Address, policy.UDP, uint16(40000+n), 4789))
			}
			r.replayExchange(requests)
			return func() float64 { return r.forwardingRate(func() { time.Sleep(time.Second) }) }
		}
	}
	header("Thousands a second, on one core", "ovsfw", "Neutron", "OVN", "Times Neutron's", "Times OVN's")
	race(t, "Packets from and to another host", false, running(func(r *racer, n int) lab.Address {
		return lab.Address{MAC: r.Router.MAC, IP: r.Members[n%len(r.Members)].IP}
	}))
	race(t, "Packets between two VMs of one host", true, running(func(r *racer, _ int) lab.Address { return r.Router.Address }))
	race(t, "New connections, each from another address", false, func(r *racer) func() float64 {
		openings := r.Clients(lab.Origins[0], 400_000)
		r.Server.Replay(nil, false)
		return func() float64 { return r.openingRate(openings) }
	})
}

// editsOnDPDK measures what one port's edits cost the others, whose 4,000 neighbours each have datapath flows.
func editsOnDPDK(t *lab.Program) {
	r := &racer{Crowd: lab.NewCrowd(lab.NewDPDKSwitch(t))}
	other := r.Plug("other", 2, "tag=1")
	p := r.Policy()
	p.SecurityGroups[0].Rules = append(p.SecurityGroups[0].Rules, policy.Rule{Direction: policy.Ingress, Family: policy.IPv4, Protocol: policy.Exactly(policy.UDP)})
	edited := policy.Rule{Direction: policy.Ingress, Family: policy.IPv4, Protocol: policy.Exactly(policy.TCP), Ports: []policy.PortRange{{First: 1, Last: 1}}}
	p.SecurityGroups = append(p.SecurityGroups, policy.SecurityGroup{Name: "other", Rules: []policy.Rule{edited}})
	p.Ports = append(p.Ports, policy.Port{Name: "other", MAC: other.MAC, FixedIPs: []netip.Addr{other.IP}, SecurityGroups: []string{"other"}})
	daemon := r.Start(*fwctl, "daemon", "-f", writePolicy(r.Switch, p))
	lab.Until(t, "the first commit", func() bool { return daemon.Commits() > 0 })
	var requests []lab.Packet
	for n := range 4000 {
		neighbour := lab.Address{MAC: policy.MAC{0xfa, 0x16, 0x3e, 2, byte(n >> 8), byte(n)}, IP: netip.AddrFrom4([4]byte{10, 1, byte(n >> 8), byte(n)})}
		requests = append(requests, lab.Between(neighbour, r.Server.Address, policy.UDP, 40000, 4789))
	}
	r.replayExchange(requests)
	time.Sleep(3 * time.Second)
	var quiet, underEdits sample
	for range 3 * dpdkRounds {
		quiet = append(quiet, r.forwardingRate(func() { time.Sleep(time.Second) }))
		underEdits = append(underEdits, r.forwardingRate(func() {
			edited.Ports[0].First++
			edited.Ports[0].Last++
			writePolicy(r.Switch, p)
			time.Sleep(time.Second)
		}))
	}
	version := strings.Fields(r.Run("ovs-appctl version"))
	header("Thousands of packets a second, with 4,000 neighbours", "Quiet", "One edit a second to another port", "Share")
	row("Open vSwitch "+version[3], quiet, underEdits, fmt.Sprintf("%.0f%%", 100*underEdits.median()/quiet.median()))
}
