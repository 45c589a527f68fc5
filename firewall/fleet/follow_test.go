package fleet

// These tests have one real etcd on loopback, and need no root. Those with switches and faults are in e2e.

import (
	"context"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	etcd "go.etcd.io/etcd/client/v3"

	"github.com/ovsfw/ovsfw/firewall/plan"
	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/firewall/report"
	"github.com/ovsfw/ovsfw/fixtures/ovstest"
	"github.com/ovsfw/ovsfw/fixtures/policytest"
	"github.com/ovsfw/ovsfw/fixtures/want"
)

type scene struct {
	*Admin
	t *testing.T
}

func newScene(t *testing.T, etcdFlags ...string) scene {
	t.Parallel()
	s := scene{want.Got(Open(t.Context(), Cluster{[]string{ovstest.StartEtcd(t, etcdFlags...)}, "/f"}))(t), t}
	t.Cleanup(s.Close)
	return s
}

// A fakeDaemon enforces whatever it is given, but for a policy that logs drops if it is picky.
type fakeDaemon struct {
	mu      sync.Mutex
	picky   bool
	inForce *policy.Policy
	trouble error
	here    daemonView
	// ports, if set, are what its status lists.
	ports   []report.PortStatus
	changed chan struct{}
	stop    func()
}

func locked[T any](d *fakeDaemon, read func() T) T {
	d.mu.Lock()
	defer d.mu.Unlock()
	return read()
}

func (d *fakeDaemon) Enforce(_ context.Context, p *policy.Policy) error {
	return locked(d, func() error {
		if d.trouble = nil; d.picky && p.LogDrops {
			return &plan.PolicyError{Faults: []string{"not here"}}
		}
		d.inForce = p
		return nil
	})
}

func (d *fakeDaemon) Report(err error) { _ = locked(d, func() error { d.trouble = err; return nil }) }

func (d *fakeDaemon) Status() *report.Status {
	status := &report.Status{Daemon: &report.DaemonStatus{Settled: true}, Ports: []report.PortStatus{{Name: "a", Interface: "a"}}}
	if d.ports != nil {
		status.Ports = d.ports
	}
	if err := locked(d, func() error { return d.trouble }); err != nil {
		status.Problems = []string{err.Error()}
	}
	return status
}

func (d *fakeDaemon) FleetPolicy() *policy.Policy {
	return locked(d, func() *policy.Policy { return d.inForce })
}
func (d *fakeDaemon) local() daemonView              { return locked(d, func() daemonView { return d.here }) }
func (d *fakeDaemon) Claims() []policy.Learned       { return d.local().claims }
func (d *fakeDaemon) ClaimsChanged() <-chan struct{} { return d.changed }

func (d *fakeDaemon) PluggedMACs() []policy.MAC {
	return slices.AppendSeq([]policy.MAC{}, maps.Keys(d.local().plugged))
}

func (d *fakeDaemon) set(here daemonView) {
	_ = locked(d, func() error { d.here = here; return nil })
	d.changed <- struct{}{}
}

// join starts a host, which may have a last good policy, and waits until the fleet knows it.
func (s scene) join(id string, d *fakeDaemon) *fakeDaemon {
	ctx, cancel := context.WithCancel(s.t.Context())
	var running sync.WaitGroup
	d.changed, d.stop = make(chan struct{}), func() { cancel(); running.Wait() }
	running.Go(func() { Member{Cluster: s.cluster, ID: id}.Follow(ctx, d, nil) })
	s.t.Cleanup(d.stop)
	ovstest.Until(s.t, id+" is live", func() bool {
		return slices.ContainsFunc(s.status().Hosts, func(h *Host) bool { return h.ID == id && h.Live })
	})
	return d
}

func (s scene) status() *Status { return want.Got(s.Status(s.t.Context()))(s.t) }

func (s scene) awaitStatus(words string) {
	s.t.Helper()
	ovstest.Until(s.t, "the status has "+words, func() bool { return strings.Contains(encode(s.status()), words) })
}

func (s scene) push(p *policy.Policy, canaries ...string) error {
	_, err := s.Push(s.t.Context(), p, Rollout{Wait: true, Timeout: time.Minute, Canaries: canaries})
	return err
}

func (s scene) awaitShared(d *fakeDaemon, addresses, blocks int) {
	s.t.Helper()
	ovstest.Until(s.t, fmt.Sprintf("the host has %d addresses and %d blocks", addresses, blocks), func() bool {
		p := d.FleetPolicy()
		return len(p.Learned) == addresses && len(p.Blocks) == blocks
	})
}

func logging() *policy.Policy {
	p := policytest.TwoVMs(53)
	p.LogDrops = true
	return p
}

func TestAHostThatRefusesAPolicyStopsACanaryAndStillGetsBlocks(t *testing.T) {
	s := newScene(t)
	picky, other := s.join("picky", &fakeDaemon{picky: true}), s.join("other", &fakeDaemon{})
	want.Fails(t, s.push(logging(), "picky"), "no policy that a canary could go back to")
	want.NoError(t, s.push(policytest.TwoVMs(53)))
	want.Fails(t, s.push(logging(), "picky"), "host picky refused the policy, and keeps its last one: not here")
	want.Equal(t, "the other host has it", other.FleetPolicy().LogDrops, false)
	want.Fails(t, s.push(logging(), "other"), "host picky refused")
	s.awaitStatus("host picky is behind")

	want.NoError(t, s.Block(t.Context(), policy.Block{Prefix: policy.HostPrefix(ip4)}))
	s.awaitShared(picky, 0, 1)
	want.Got(s.Rollback(t.Context(), Rollout{Wait: true, Timeout: time.Minute}))(t)
	want.Equal(t, "the other host has it", other.FleetPolicy().LogDrops, false)
	want.Contains(t, fmt.Sprint(s.status().Warnings), `port "a" is in 2 places`, "nowhere: b")
}

func TestAddressesAndBlocksOutliveTheCluster(t *testing.T) {
	s := newScene(t)
	a, b := s.join("a", &fakeDaemon{}), s.join("b", &fakeDaemon{})
	want.NoError(t, s.push(policytest.TwoVMs(53)))
	a.set(holding(probe(vm1)))
	want.NoError(t, s.Block(t.Context(), policy.Block{Prefix: policy.HostPrefix(ip4)}))
	s.awaitShared(b, 1, 1)

	// With its owner away, only b's memory has the address.
	s.awaitShared(a, 1, 1)
	a.stop()
	want.Got(s.Delete(t.Context(), "/f/", etcd.WithPrefix()))(t)
	s.awaitStatus("host b has a newer policy than etcd")
	s.awaitShared(b, 1, 1)
	b.stop()
	s.join("b", b)
	want.NoError(t, s.push(policytest.TwoVMs(54)))
	s.awaitShared(b, 1, 1)
	s.awaitStatus("keeps the block of 10.0.0.7")

	s.join("a", a)
	ovstest.Until(t, "the address is in etcd again", func() bool { return len(want.Got(s.Read(t.Context()))(t).Learned) == 1 })
	want.NoError(t, s.Unblock(t.Context(), policy.BlockID{Prefix: policy.HostPrefix(ip4)}))
	a.set(plugged(vm1))
	s.awaitShared(b, 0, 0)
	want.Fails(t, s.Unblock(t.Context(), policy.BlockID{Prefix: policy.HostPrefix(ip4)}), "no block")
}

func TestForgettingAHostFreesItsAddresses(t *testing.T) {
	s := newScene(t)
	a, b := s.join("a", &fakeDaemon{}), s.join("b", &fakeDaemon{})
	want.NoError(t, s.push(policytest.TwoVMs(53)))
	a.set(holding(probe(vm1)))
	s.awaitShared(b, 1, 0)
	b.set(holding(probe(vm2)))
	s.awaitStatus("does not get the address")
	want.Fails(t, s.Forget(t.Context(), "a"), "is live")
	a.stop()
	s.awaitStatus("host a is gone")
	want.NoError(t, s.Forget(t.Context(), "a"))
	ovstest.Until(t, "b's VM has the address", func() bool { return slices.Equal(b.FleetPolicy().Learned, []policy.Learned{probe(vm2)}) })
	want.Fails(t, s.Forget(t.Context(), "a"), "no host")
}

func TestAPushGetsPastAFastClockAndADamagedReport(t *testing.T) {
	s := newScene(t)
	last := policytest.TwoVMs(53)
	last.Serial = nextSerial(0, time.Now().Add(time.Hour))
	d := s.join("a", &fakeDaemon{inForce: last})
	want.Got(s.Put(t.Context(), s.keys.ofHost("b", reportRecord), `{"serial":18446744073709551615}`))(t)
	want.NoError(t, s.push(policytest.TwoVMs(54)))
	want.Equal(t, "serial", d.FleetPolicy().Serial, last.Serial+1)
}

func TestOnlyTheKeptVersionsStayInEtcd(t *testing.T) {
	s := newScene(t)
	for port := range keptVersions + 4 {
		want.Fails(t, s.push(policytest.TwoVMs(port+1)), "no host is live")
	}
	chunks := want.Got(s.Get(t.Context(), s.keys.policies(), etcd.WithPrefix(), etcd.WithCountOnly()))(t)
	want.Equal(t, "chunks", chunks.Count, keptVersions+1)

	want.Got(s.Delete(t.Context(), s.keys.policies(), etcd.WithPrefix()))(t)
	d := s.join("a", &fakeDaemon{})
	s.awaitStatus(`"refusal":"policy`)
	want.Equal(t, "the policy in force", d.FleetPolicy(), nil)
	_, err := s.Rollback(t.Context(), Rollout{})
	want.Fails(t, err, "incomplete")
	want.NoError(t, s.push(policytest.TwoVMs(keptVersions+4)))
}

func TestBlocksAtOnceAreAllKept(t *testing.T) {
	s := newScene(t)
	var blockers sync.WaitGroup
	for n := range byte(8) {
		admin := want.Got(Open(t.Context(), s.cluster))(t)
		blockers.Go(func() {
			defer admin.Close()
			want.Equal(t, "error", admin.Block(t.Context(), policy.Block{Prefix: policy.HostPrefix(netip.AddrFrom4([4]byte{10, 0, 0, n}))}), nil)
		})
	}
	blockers.Wait()
	want.Equal(t, "blocks", len(want.Got(s.Blocks(t.Context()))(t)), 8)
}

func TestAReaderSeesLearnedAddressesOnTheirPorts(t *testing.T) {
	s, p := newScene(t), policytest.TwoVMs(53)
	p.Ports[0].Learn.DHCP = true
	d := s.join("hv1", &fakeDaemon{})
	want.NoError(t, s.push(p))
	address := netip.MustParseAddr("10.0.0.77")
	d.set(daemonView{claims: []policy.Learned{{MAC: p.Ports[0].MAC, Address: address, By: "dhcp"}}, plugged: map[policy.MAC]bool{p.Ports[0].MAC: true}})
	s.awaitShared(d, 1, 0)
	want.Equal(t, "the port's addresses", want.Got(s.Read(t.Context()))(t).Ports[0].LearnedIPs, []netip.Addr{address})
}

func TestAPushOfTheSamePolicyInAnotherOrderAddsNoStepToRollBack(t *testing.T) {
	s, p := newScene(t), policytest.TwoVMs(53)
	name := func() string { return want.Got(s.Push(t.Context(), p, Rollout{}))(t).Policy }
	first := name()
	slices.Reverse(p.Ports)
	want.Equal(t, "the policy's name", name(), first)
	p.Tests = []policy.Test{{From: "a", To: "b", Protocol: policy.ICMP}}
	want.Equal(t, "a test makes another policy", name() != first, true)
	want.Equal(t, "after a rollback", want.Got(s.Rollback(t.Context(), Rollout{}))(t).Policy, first)
}
