package e2e

import (
	"encoding/json"
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/ovsfw/ovsfw/e2e/lab"
)

const outOfTouch = "out of touch with etcd"

func (f *farm) awaitProblem(words string) {
	f.t.Helper()
	for _, h := range f.hv {
		h.awaitHealth(false, words)
	}
}

// pushWhenPossible is for a cluster that may be electing a leader.
func (f *farm) pushWhenPossible(p fleetPolicy) {
	f.t.Helper()
	lab.Eventually(f.t, "a push succeeds", func() error {
		if _, stderr, status := f.Try("", f.admin("fleet push -f %s", f.file(p))...); status != 0 {
			return fmt.Errorf("%s", stderr)
		}
		return nil
	})
}

// catchesUp wants a new policy, which opens a port, to reach every host.
func (f *farm) catchesUp(port uint16) {
	f.t.Helper()
	f.pushWhenPossible(fleetPolicy{open: int(port)})
	f.awaitStates(allOK)
	f.opens(port, true)
}

func TestFleetFiltersThroughALostQuorumAndAReboot(t *testing.T) {
	f := newFarm(t)
	traffic := f.traffic(f.ring()...)
	f.Members[0].Server.Stop(syscall.SIGKILL)
	f.catchesUp(100)
	f.Members[1].Server.Stop(syscall.SIGKILL)
	f.awaitProblem(outOfTouch)
	f.says(1, f.admin("fleet push -f %s", f.file(fleetPolicy{open: 23})), "no member of etcd")
	traffic.kept()

	// A host that is off forwards nothing, so only the others' packets must all arrive.
	traffic = f.traffic([2]*lab.VM{f.a, f.b})
	traffic.denied = append(traffic.denied, f.b.Stream(f.c, udp(f.b, f.c, 23)))
	f.daemons[2].Stop(syscall.SIGKILL)
	f.hv[2].RestartForwarder()
	f.startDaemon(2)
	f.await(true, f.b, f.c, udp(f.b, f.c, 100))
	f.hv[2].awaitHealth(false, outOfTouch)
	traffic.kept()

	traffic = f.traffic(f.ring()...)
	f.Members[0].StartServer()
	f.awaitStates(allOK)
	f.catchesUp(101)
	traffic.kept()
}

func TestFleetFiltersThroughPartitionsAndACompaction(t *testing.T) {
	f := newFarm(t)
	f.daemons[1].Stop(syscall.SIGTERM) // This host is to know only a member that will lose its peers.
	f.hv[1].daemon("--etcd %s --host-id hv2", f.Members[2].URL())
	f.awaitStates(allOK)
	traffic := f.traffic(f.ring()...)
	mendHost, mendMember := f.Hosts[0].Cut(), f.Members[2].CutFromPeers()
	f.pushWhenPossible(fleetPolicy{open: 100})
	f.hv[0].awaitHealth(false, outOfTouch)
	f.hv[1].awaitHealth(false, outOfTouch)
	f.awaitStates("gone gone ok")
	f.hv[0].passes(f.b, f.c, udp(f.b, f.c, 100))
	f.hv[0].drops(f.c, f.a, udp(f.c, f.a, 100))

	var reply struct{ Header struct{ Revision int } }
	lab.Must(t, json.Unmarshal([]byte(f.Etcdctl("put", "other", "key", "--write-out=json")), &reply))
	f.Etcdctl("compact", "--physical", fmt.Sprint(reply.Header.Revision))
	mendHost()
	mendMember()
	f.awaitStates(allOK)
	f.opens(100, true)
	traffic.kept()
}

func TestFleetFiltersThroughALostOrUnreadableCluster(t *testing.T) {
	f := newFarm(t)
	snapshot := f.Dir + "/snapshot"
	f.push(fleetPolicy{open: 23}, "--wait")
	f.Etcdctl("snapshot", "save", snapshot)
	f.push(fleetPolicy{}, "--wait")
	traffic := f.traffic(f.ring()...)

	f.ReplaceEtcd(snapshot)
	f.awaitProblem("etcd has an older policy")
	f.daemons[0].Stop(syscall.SIGKILL)
	f.startDaemon(0)
	f.hv[0].awaitHealth(false, "etcd has an older policy")
	f.awaitStates("ahead ahead ahead")
	f.catchesUp(100)

	f.ReplaceEtcd("")
	f.awaitProblem("etcd has no policy")
	f.catchesUp(101)

	f.Etcdctl("del", "--prefix", "/ovsfw/")
	f.awaitProblem("etcd has no policy")
	f.catchesUp(102)

	const key = "/ovsfw/shared/manifest"
	manifest := f.Etcdctl("get", "--print-value-only", key)
	f.Etcdctl("put", key, strings.Replace(manifest, `"format":1`, `"format":3`, 1))
	f.awaitProblem("has format 3, and this fwctl reads format 2")
	f.says(1, f.admin("fleet push -f %s", f.file(fleetPolicy{open: 23})), "has format 3")
	f.Etcdctl("put", key, manifest[:40])
	f.awaitProblem("manifest is damaged")
	f.opens(102, true)
	f.catchesUp(103)
	traffic.kept()
}
