package fleet

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/ovsfw/ovsfw/firewall/learn"
	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/fixtures/want"
)

var (
	noon     = time.Date(2027, 1, 1, 12, 0, 0, 0, time.UTC)
	vm1, vm2 = policy.MAC{2, 0, 0, 0, 0, 1}, policy.MAC{2, 0, 0, 0, 0, 2}
	ip4, ip6 = netip.MustParseAddr("10.0.0.7"), netip.MustParseAddr("fd00::7")
)

func lease(mac policy.MAC, hours time.Duration) policy.Learned {
	return policy.Learned{MAC: mac, Address: ip4, By: "dhcp", Until: noon.Add(hours * time.Hour)}
}

func probe(mac policy.MAC) policy.Learned {
	return policy.Learned{MAC: mac, Address: ip6, By: learn.ByDAD}
}

// holding is a host with the VM that claims the address, and plugged one whose VM claims nothing.
func holding(l policy.Learned) daemonView {
	return daemonView{claims: []policy.Learned{l}, plugged: map[policy.MAC]bool{l.MAC: true}}
}
func plugged(mac policy.MAC) daemonView { return daemonView{plugged: map[policy.MAC]bool{mac: true}} }

// A ledger is etcd's claims, without etcd.
type ledger struct {
	claims   map[claimKey]claim
	revision int64
	now      time.Time
}

func newLedger() *ledger { return &ledger{claims: map[claimKey]claim{}, now: noon} }

func (l *ledger) plan(host string, here daemonView) claimEdits {
	return editClaims(host, l.claims, owners(l.claims), here, l.now)
}

func (l *ledger) apply(edits claimEdits) {
	for _, at := range edits.withdraw {
		delete(l.claims, at)
	}
	for _, c := range edits.write {
		l.revision++
		c.created = l.revision
		if old, exists := l.claims[c.claimKey]; exists {
			c.created = old.created
		}
		l.claims[c.claimKey] = c
	}
}

// settle lets a host edit until it is content, which must be soon.
func (l *ledger) settle(t *testing.T, host string, here daemonView) (waiting []string) {
	t.Helper()
	for range 4 {
		edits := l.plan(host, here)
		if len(edits.write)+len(edits.withdraw) == 0 {
			return edits.waiting
		}
		l.apply(edits)
	}
	t.Fatalf("host %s never stops writing: %+v", host, l.claims)
	return nil
}

func (l *ledger) expect(t *testing.T, address netip.Addr, owner policy.MAC, hosts ...string) {
	t.Helper()
	var have []string
	for at := range l.claims {
		have = append(have, at.host)
	}
	slices.Sort(have)
	want.Equal(t, "owner", ownerAt(owners(l.claims), address).MAC, owner)
	want.Equal(t, "hosts with a claim", have, hosts)
}

func TestOfTwoClaimsAtOnceTheFirstWinsAndTheOtherIsWithdrawn(t *testing.T) {
	l := newLedger()
	first, second := l.plan("z", holding(probe(vm1))), l.plan("a", holding(probe(vm2)))
	l.apply(first)
	l.apply(second)
	l.expect(t, ip6, vm1, "a", "z")
	want.Contains(t, fmt.Sprint(l.settle(t, "a", holding(probe(vm2)))), "does not get the address fd00::7")
	l.expect(t, ip6, vm1, "z")
	l.settle(t, "z", plugged(vm1))
	l.settle(t, "a", holding(probe(vm2)))
	l.expect(t, ip6, vm2, "a")
}

func TestAnAddressFollowsItsVMPastARival(t *testing.T) {
	l := newLedger()
	rival := l.plan("c", holding(lease(vm2, 2)))
	l.settle(t, "a", holding(lease(vm1, 1)))
	l.apply(rival)
	l.settle(t, "a", daemonView{})
	l.expect(t, ip4, vm1, "a", "c")
	l.settle(t, "b", holding(policy.Learned{MAC: vm1, Address: ip4, By: "dhcp"}))
	l.settle(t, "a", daemonView{})
	l.expect(t, ip4, vm1, "a", "b", "c")
	l.settle(t, "c", holding(lease(vm2, 2)))
	l.settle(t, "a", daemonView{})
	l.expect(t, ip4, vm1, "b")
	want.Equal(t, "the lease's end", ownerAt(owners(l.claims), ip4).Until, lease(vm1, 1).Until)
}

func TestTwoHostsThatAVMHasLeftDoNotBothLetGo(t *testing.T) {
	l := newLedger()
	l.settle(t, "a", holding(probe(vm1)))
	l.settle(t, "b", holding(probe(vm1)))
	for range 2 {
		a, b := l.plan("a", daemonView{}), l.plan("b", daemonView{})
		l.apply(a)
		l.apply(b)
	}
	l.settle(t, "a", plugged(vm1)) // It is back, and the daemon has yet to list its address.
	l.expect(t, ip6, vm1, "a", "b")
	l.now = noon.Add(parkingTime)
	l.settle(t, "a", daemonView{})
	l.settle(t, "b", daemonView{})
	l.expect(t, ip6, policy.MAC{})
}

func TestAGoneHostsAddressYieldsOnlyToALaterLease(t *testing.T) {
	l := newLedger()
	l.settle(t, "gone", holding(lease(vm1, 1)))
	l.settle(t, "b", holding(lease(vm2, 5)))
	l.expect(t, ip4, vm1, "gone")
	l.now = noon.Add(2 * time.Hour)
	l.settle(t, "b", holding(lease(vm2, 5)))
	l.expect(t, ip4, vm2, "b", "gone")

	l = newLedger()
	l.settle(t, "gone", holding(policy.Learned{MAC: vm1, Address: ip6, By: "dhcpv6", Until: noon.Add(-time.Hour)}))
	l.settle(t, "b", holding(probe(vm2)))
	l.expect(t, ip6, vm1, "gone")
}

func TestOnlyAVMsOwnHostEndsItsLease(t *testing.T) {
	l := newLedger()
	l.settle(t, "a", holding(lease(vm1, 1)))
	owned := owners(l.claims)
	want.Equal(t, "elsewhere", grants(owned, daemonView{})[0].Until, time.Time{})
	want.Equal(t, "on arrival", grants(owned, plugged(vm1)), []policy.Learned{lease(vm1, 1)})
	want.Equal(t, "renewed while etcd is away", grants(owned, holding(lease(vm1, 9))), []policy.Learned{lease(vm1, 9)})
	released := holding(lease(vm1, 1)).followedBy(plugged(vm1))
	want.Equal(t, "released while etcd is away", len(grants(owned, released.followedBy(plugged(vm1)))), 0)
	want.Equal(t, "leased again", len(grants(owned, released.followedBy(holding(lease(vm1, 2))))), 1)
	want.Equal(t, "after the VM has left", len(grants(owned, holding(lease(vm1, 1)).followedBy(daemonView{}))), 1)
	want.Equal(t, "new while etcd is away", len(grants(nil, holding(lease(vm1, 9)))), 0)
}

func TestCarriedAddressesOutrankRelicsButNotNews(t *testing.T) {
	owned := func(mac policy.MAC, since time.Duration) ownership {
		return ownership{ip4: {{MAC: mac, Since: noon.Add(since), claimKey: claimKey{address: ip4}}}}
	}
	c := carry(owned(vm1, -time.Minute), noon)
	want.Equal(t, "in an empty cluster", ownerAt(c.over(nil), ip4).MAC, vm1)
	want.Equal(t, "in a restored one", ownerAt(c.over(owned(vm2, -time.Hour)), ip4).MAC, vm1)
	for range 2 {
		want.Equal(t, "confirmed", ownerAt(c.over(owned(vm1, -time.Minute)), ip4).MAC, vm1)
	}
	want.Equal(t, "released after that", len(c.over(nil)), 0)
	want.Equal(t, "reassigned meanwhile", ownerAt(carry(owned(vm1, 0), noon).over(owned(vm2, time.Second)), ip4).MAC, vm2)
	want.Equal(t, "released since the backup", len(carry(nil, noon).over(owned(vm2, -time.Hour))), 0)
}

func TestOneHostsSurplusCostsAnotherNothing(t *testing.T) {
	l, address := newLedger(), netip.MustParseAddr("fd01::")
	for range maxClaimsPerHost + 10 {
		address = address.Next()
		l.apply(claimEdits{write: []claim{{MAC: vm2, By: learn.ByDAD, claimKey: claimKey{host: "a", address: address}}}})
	}
	l.settle(t, "b", holding(probe(vm1)))
	want.Equal(t, "addresses", len(owners(l.claims)), maxClaimsPerHost+1)
	want.Equal(t, "owner", ownerAt(owners(l.claims), ip6).MAC, vm1)
}

// Whatever a host writes under its own ID, the policy stays valid, and the others' addresses stay theirs.
func FuzzClaim(f *testing.F) {
	for _, address := range []string{"10.0.0.8", "10.0.0.7", "224.0.0.1", "::ffff:10.0.0.7", "fe80::1%x", "FD00::7", "", "a/b"} {
		f.Add(address, encode(claim{MAC: vm2, By: "dhcp", Since: noon}))
		f.Add(address, encode(claim{MAC: vm2, By: learn.ByDAD}))
	}
	f.Add("10.0.0.8", `{"mac":"ff:ff:ff:ff:ff:ff","by":"dhcp"}`)
	f.Add("10.0.0.8", "null")
	f.Fuzz(func(t *testing.T, address, value string) {
		m := newMirror("/f")
		m.put(&mvccpb.KeyValue{Key: []byte("/f/shared/learned/a/10.0.0.7"), Value: []byte(encode(claim{MAC: vm1, By: "dhcp"})), CreateRevision: 1})
		m.put(&mvccpb.KeyValue{Key: []byte("/f/shared/learned/b/" + address), Value: []byte(value), CreateRevision: 2})
		want.Equal(t, "records", len(m.claims)+len(m.damaged), 2)
		if rival := m.claims[claimKey{host: "b", address: ip4}]; rival.Displaces != vm1 {
			want.Equal(t, "owner", ownerAt(owners(m.claims), ip4).MAC, vm1)
		}
		p := &policy.Policy{Learned: grants(owners(m.claims), plugged(vm2))}
		want.NoError(t, p.Validate())
		if encode(p) == "" {
			t.Errorf("the host could not store %+v", p.Learned)
		}
	})
}

func TestALeaseRenewedWithoutEtcdOutlivesARestart(t *testing.T) {
	l := newLedger()
	l.settle(t, "a", holding(lease(vm1, 1)))
	l.now = noon.Add(2 * time.Hour)
	restarted := newIntent(&policy.Policy{Learned: []policy.Learned{lease(vm1, 9)}}, nil)
	restarted.distrust(time.Time{})
	owned := restarted.carried.over(owners(l.claims))
	want.Equal(t, "before the daemon has seen the bridge", grants(owned, restarted.here), []policy.Learned{lease(vm1, 9)})
	l.apply(editClaims("a", l.claims, owned, daemonView{}, l.now))
	l.settle(t, "a", daemonView{})
	want.Equal(t, "while the VM has yet to start", ownerAt(owners(l.claims), ip4).Until, lease(vm1, 9).Until)
}

func ownerAt(owned ownership, address netip.Addr) claim {
	return owned.ownerOf(claim{claimKey: claimKey{address: address}})
}

func on(vlan policy.VLAN, l policy.Learned) policy.Learned {
	l.VLAN = vlan
	return l
}

func TestTwoVLANsMayHaveTheSameAddress(t *testing.T) {
	l, vm3 := newLedger(), policy.MAC{2, 0, 0, 0, 0, 3}
	both := daemonView{claims: []policy.Learned{on(5, probe(vm1)), on(6, probe(vm2))}, plugged: map[policy.MAC]bool{vm1: true, vm2: true}}
	want.Equal(t, "waiting", l.settle(t, "a", both), []string(nil))
	want.Equal(t, "waiting on a third VLAN", l.settle(t, "b", holding(on(7, probe(vm3)))), []string(nil))
	want.Equal(t, "grants", grants(owners(l.claims), daemonView{}), append(both.claims, on(7, probe(vm3))))
	m := newMirror("/f")
	for at, c := range l.claims {
		m.put(&mvccpb.KeyValue{Key: []byte("/f/shared/learned/" + at.String()), Value: []byte(encode(c)), CreateRevision: c.created})
	}
	want.Equal(t, "read back from etcd", m.claims, l.claims)
	want.Contains(t, fmt.Sprint(l.settle(t, "b", holding(on(6, probe(vm3))))), "which 02:00:00:00:00:02 has")
	both.claims = both.claims[1:]
	l.settle(t, "a", both)
	want.Equal(t, "after the others have gone", grants(owners(l.claims), daemonView{}), both.claims)
}

func TestAClaimOfAnEarlierReleaseHoldsOnEveryVLANUntilItsHostNamesOne(t *testing.T) {
	l := newLedger()
	l.settle(t, "a", holding(probe(vm1)))
	want.Contains(t, fmt.Sprint(l.settle(t, "b", holding(on(6, probe(vm2))))), "does not get")
	upgraded := holding(probe(vm1)).followedBy(holding(on(5, probe(vm1))))
	want.Equal(t, "before its host writes", len(grants(owners(l.claims), upgraded)), 1)
	want.Equal(t, "withdrawn", len(l.plan("a", upgraded).withdraw), 0)
	l.settle(t, "a", upgraded)
	l.settle(t, "b", holding(on(6, probe(vm2))))
	want.Equal(t, "grants", grants(owners(l.claims), daemonView{}), []policy.Learned{on(5, probe(vm1)), on(6, probe(vm2))})
}

func TestAnAddressFailsOverAndBack(t *testing.T) {
	l := newLedger()
	taking := func(mac, from policy.MAC) daemonView {
		taken := probe(mac)
		taken.Displaces = from
		return holding(taken)
	}
	l.settle(t, "a", holding(probe(vm1)))
	l.settle(t, "b", taking(vm2, vm1))
	l.settle(t, "b", holding(probe(vm2)))
	l.expect(t, ip6, vm2, "a", "b")
	l.settle(t, "a", taking(vm1, vm2))
	l.settle(t, "b", holding(probe(vm2)))
	l.expect(t, ip6, vm1, "a")
}

func TestALeaseBeatsAClaimAndAVMThatHasLeft(t *testing.T) {
	l := newLedger()
	l.settle(t, "a", holding(probe(vm1)))
	l.settle(t, "b", holding(policy.Learned{MAC: vm2, Address: ip6, By: learn.ByDHCPv6}))
	l.expect(t, ip6, vm2, "a", "b")

	l = newLedger()
	l.settle(t, "a", holding(lease(vm1, 1)))
	l.settle(t, "a", daemonView{})
	l.now = noon.Add(migrationTime + time.Second)
	l.settle(t, "b", holding(lease(vm2, 1)))
	l.settle(t, "a", daemonView{})
	l.expect(t, ip4, vm2, "b")
}

func TestAHostBringsItsAddressesIntoAFleet(t *testing.T) {
	learned := []policy.Learned{on(5, lease(vm1, 1))}
	joining := newIntent(nil, learned)
	joining.distrust(time.Time{})
	want.Equal(t, "before etcd has them", grants(joining.carried.over(nil), joining.here), learned)

	earlier := newLedger()
	earlier.now = time.Now().Add(-time.Hour)
	earlier.settle(t, "a", holding(on(5, lease(vm2, 1))))
	earlier.settle(t, "b", holding(probe(vm2)))
	joining.carried.newcomer = "a"
	want.Equal(t, "beside its own old claim, and another host's", grants(joining.carried.over(owners(earlier.claims)), joining.here), append(learned, probe(vm2)))
}
