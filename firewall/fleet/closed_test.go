package fleet

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"

	etcd "go.etcd.io/etcd/client/v3"

	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/firewall/report"
	"github.com/ovsfw/ovsfw/fixtures/ovstest"
	"github.com/ovsfw/ovsfw/fixtures/policytest"
	"github.com/ovsfw/ovsfw/fixtures/want"
)

func TestAPushMayLeaveOutOnlyWhatRunsOnNoLiveHost(t *testing.T) {
	s := newScene(t)
	s.join("hv1", &fakeDaemon{ports: []report.PortStatus{{Name: "a", Interface: "a", State: "filtered"}, {Name: "tap9", Interface: "tap9", State: "unfiltered"}}})
	hv2 := s.join("hv2", &fakeDaemon{ports: []report.PortStatus{{Name: "b", Interface: "b", State: "filtered"}}})
	want.NoError(t, s.push(policytest.TwoVMs(53)))
	want.Equal(t, "open VMs", s.status().Open, []OpenVM{{"tap9", "hv1", "unfiltered"}})

	short := policytest.TwoVMs(54)
	short.Ports = short.Ports[:1]
	err := s.push(short, "hv1")
	want.Fails(t, err, `port "b" on host hv2`)
	want.Equal(t, "it is a refusal", errors.As(err, new(Refusal)), true)
	hv2.stop()
	s.awaitStatus("host hv2 is gone")
	want.NoError(t, s.push(short))
}

func TestAHostGoesOnFollowingWhenItsLoginHasExpired(t *testing.T) {
	url := ovstest.StartEtcd(t, "--auth-token", "simple", "--auth-token-ttl", "1", "--bcrypt-cost", "4")
	open := func() scene {
		s := scene{want.Got(Open(t.Context(), Cluster{[]string{url}, "/f"}))(t), t}
		t.Cleanup(s.Close)
		return s
	}
	s := open()
	want.Got(s.UserAdd(t.Context(), "root", "secret"))(t)
	want.Got(s.UserGrantRole(t.Context(), "root", "root"))(t)
	want.Got(s.AuthEnable(t.Context()))(t)
	t.Setenv("ETCDCTL_USER", "root:secret")
	d := open().join("a", &fakeDaemon{})
	want.NoError(t, open().push(policytest.TwoVMs(53)))

	time.Sleep(3 * time.Second) // The token ends only while it is not used, so there is nothing to poll.
	want.NoError(t, open().push(logging()))
	want.Equal(t, "the host has the new policy", d.FleetPolicy().LogDrops, true)
}

func nthBlock(n int) policy.Block {
	return policy.Block{Prefix: policy.HostPrefix(netip.AddrFrom4([4]byte{198, 51, byte(n >> 8), byte(n)})), Owner: "jail"}
}

func TestABlockWritesNoOtherBlockAgain(t *testing.T) {
	s := newScene(t)
	for n := range 50 {
		want.NoError(t, s.Block(t.Context(), nthBlock(n)))
	}
	written := 0
	for _, record := range want.Got(s.Get(t.Context(), s.keys.blocks(), etcd.WithPrefix()))(t).Kvs {
		written += int(record.Version) * len(record.Value)
	}
	if written > 50*200 {
		t.Errorf("50 blocks wrote %d bytes", written)
	}
}

func TestBlocksOfTheFirstFormatAreKeptWhenTheyGetOwners(t *testing.T) {
	s := newScene(t)
	old := nthBlock(1)
	old.Owner, old.Shared = "", true
	want.Got(s.Put(t.Context(), s.keys.blocks(), encode(blockList{Format: 1, Serial: 5, Blocks: []policy.Block{old}})))(t)
	d := s.join("a", &fakeDaemon{})
	want.NoError(t, s.push(policytest.TwoVMs(53)))
	s.awaitShared(d, 0, 1)

	want.Got(s.Put(t.Context(), s.keys.ofHost("old", reportRecord), "{}"))(t)
	want.Got(s.Put(t.Context(), s.keys.ofHost("old", aliveRecord), "", etcd.WithLease(want.Got(s.Grant(t.Context(), 600))(t).ID)))(t)
	want.Fails(t, s.Block(t.Context(), nthBlock(2)), "old; upgrade fwctl there first")
	want.Got(s.Delete(t.Context(), s.keys.ofHost("old", aliveRecord)))(t)

	want.NoError(t, s.Block(t.Context(), nthBlock(2)))
	s.awaitShared(d, 0, 2)
	want.Fails(t, s.Unblock(t.Context(), policy.BlockID{Prefix: nthBlock(2).Prefix, Owner: "other"}), "blocked by jail")
	want.NoError(t, s.Unblock(t.Context(), policy.BlockID{Owner: "jail"}))
	s.awaitShared(d, 0, 1)
	want.Equal(t, "what is left", want.Got(s.Blocks(t.Context()))(t), []policy.Block{old})
}

func TestAFullEtcdIsNamedAndEachOutcomeIsTrue(t *testing.T) {
	s := newScene(t, "--quota-backend-bytes", "100000")
	var err error
	blocked := 0
	for err == nil && blocked < maxBlocks {
		if err = s.Block(t.Context(), nthBlock(blocked)); err == nil {
			blocked++
		}
	}
	want.Fails(t, WithMend(err), "etcdctl alarm disarm")
	want.Equal(t, "blocks", len(want.Got(s.Blocks(t.Context()))(t)), blocked)
	want.Contains(t, strings.Join(s.status().Problems, "\n"), "etcd is full (alarm NOSPACE)")
}

// failingOnce is etcd with one read that fails, after some that work.
type failingOnce struct {
	etcd.KV
	left int
}

func (f *failingOnce) Get(ctx context.Context, key string, options ...etcd.OpOption) (*etcd.GetResponse, error) {
	if f.left--; f.left == 0 {
		return nil, errors.New("the leader has changed")
	}
	return f.KV.Get(ctx, key, options...)
}

func TestOneFailedPollWithdrawsNoCanary(t *testing.T) {
	s := newScene(t)
	d := s.join("a", &fakeDaemon{})
	want.NoError(t, s.push(policytest.TwoVMs(53)))
	flaky := &failingOnce{KV: s.KV, left: 3}
	s.KV = flaky
	progress := want.Got(s.await(t.Context(), d.FleetPolicy().Serial, []string{"a"}, time.Nanosecond, time.Second))(t)
	want.Equal(t, "who enforces it, and reads until the failure", fmt.Sprint(progress.enforcing, flaky.left), "[a] 0")
}
