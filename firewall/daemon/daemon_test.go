package daemon

import (
	"fmt"
	"net/netip"
	"os"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/ovsfw/ovsfw/ctmark"
	"github.com/ovsfw/ovsfw/firewall/bridge/openflow"
	"github.com/ovsfw/ovsfw/firewall/bridge/ovsdb"
	"github.com/ovsfw/ovsfw/firewall/control"
	"github.com/ovsfw/ovsfw/firewall/flow"
	"github.com/ovsfw/ovsfw/firewall/plan"
	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/firewall/state"
	"github.com/ovsfw/ovsfw/fixtures/fakeswitch"
	"github.com/ovsfw/ovsfw/fixtures/policytest"
	"github.com/ovsfw/ovsfw/fixtures/want"
)

func TestWithoutAPolicyNothingIsTouched(t *testing.T) {
	bubble(t, func(h *host) {
		h.start()
		h.pass(2 * time.Minute)
		h.expectProblem("no policy has been applied")
		want.Equal(t, "flows", len(h.State().Flows), 0)
		want.Equal(t, "the ports that a source is told", h.daemon.PortIDs(), []string{"a", "b"})
		<-h.daemon.PortsChanged()
		h.Plug("c", 3)
		<-h.daemon.PortsChanged()
	})
}

func TestOfABurstOnlyTheLastIsCommittedAndAllAreAnswered(t *testing.T) {
	running(t, func(h *host) {
		h.Lag(time.Second)
		var waiters sync.WaitGroup
		for port := range 50 {
			waiters.Go(func() { want.NoError(t, h.enforce(policytest.TwoVMs(100+port))) })
			h.pass(time.Millisecond)
		}
		want.Equal(t, "the newest policy", h.daemon.Newest().Policy, policytest.TwoVMs(149))
		waiters.Wait()
		want.Equal(t, "enforced when all are answered", h.enforces(policytest.TwoVMs(149)), true)
		want.Equal(t, "bundles: before, the first and the last", h.daemon.Status().Daemon.Commits, 3)
	})
}

func TestARefusedPolicyIsTriedAgainWhileTheLastGoodOneStands(t *testing.T) {
	running(t, func(h *host) {
		h.LimitTable(tableRequests, 3)
		want.Fails(t, h.enforce(policytest.TwoVMs(53, 54)), "refused the bundle")
		h.Restart()
		h.pass(time.Second)
		h.expect(policytest.TwoVMs(53), "the new policy was refused")
		want.Equal(t, "log lines about it", h.logged("level=ERROR msg=\"the new policy"), 1)
		h.Heal()
		h.pass(heartbeat)
		h.expect(policytest.TwoVMs(53, 54), "")
	})
}

func TestARefusedPolicyWithANewPortKeepsNobodyBusy(t *testing.T) {
	running(t, func(h *host) {
		h.Plug("c", 3)
		p := policytest.TwoVMs(53, 54)
		p.Ports = append(p.Ports, policytest.VM("c", 3))
		p.Ports[2].SecurityGroups = []string{"a"}
		h.LimitTable(tableRequests, 3)
		h.Lag(time.Millisecond)
		want.Fails(t, h.enforce(p), "refused the bundle")
		h.calls()
		h.pass(2 * heartbeat)
		if bundles := h.calls()["Commit"]; bundles > 3 {
			t.Errorf("%d bundles were tried", bundles)
		}
	})
}

func TestPolicyAgeFollowsTheSource(t *testing.T) {
	running(t, func(h *host) {
		h.daemon.Report(errBroken)
		h.pass(time.Minute)
		h.expect(policytest.TwoVMs(53), "the source failed")
		want.Equal(t, "age", h.daemon.Status().PolicyAge, 70)
		h.daemon.Report(nil)
		want.Equal(t, "age and last error", fmt.Sprint(h.daemon.Status().PolicyAge, h.daemon.Status().Daemon.LastError != ""), "0 true")
		h.expectProblem("")
	})
}

func TestDriftIsRepairedAndCounted(t *testing.T) {
	running(t, func(h *host) {
		for _, damage := range []func(){
			func() { h.DeleteFlows(func(f flow.Flow) bool { return f.Table == 82 }) },
			func() { h.AddFlows("table=189,priority=9,actions=NORMAL") },
			func() { h.SetPort(1, openflow.PortState{}) },
			h.Restart,
			func() { h.Plug("a", 1) },
		} {
			damage()
			h.pass(time.Second)
			h.expect(policytest.TwoVMs(53), "")
		}
		want.Equal(t, "repairs of flows", h.daemon.Status().Daemon.DriftRepairs, 3)
	})
}

func TestAFightWithAnotherWriterIsPacedAndDelaysNoEdit(t *testing.T) {
	running(t, func(h *host) {
		h.calls()
		for n := range 1000 {
			h.AddFlows(fmt.Sprintf("table=82,priority=%d,actions=NORMAL", 200+n))
			h.pass(time.Millisecond)
		}
		if reads := h.calls()["Flows"]; reads < 5 || reads > 13 {
			t.Errorf("the flows were read %d times in a second", reads)
		}
		start := time.Now()
		want.NoError(t, h.enforce(policytest.TwoVMs(54)))
		want.Equal(t, "the edit's wait", time.Since(start), 0)
	})
}

func TestAnIdleDaemonOnlyChecksThatTheSwitchIsThere(t *testing.T) {
	running(t, func(h *host) {
		h.calls()
		h.pass(45 * time.Second)
		want.Equal(t, "calls", h.calls(), map[string]int{"CatchUp": 9, "Changes": 9})
		h.markConnection(53)
		h.pass(10 * time.Second)
		calls := h.calls()
		want.Equal(t, "reads, sweeps, bundles and purges of a resync", []int{calls["Flows"], calls["SweepMarks"], calls["Commit"], calls["Settle"]}, []int{1, 1, 0, 0})
		want.Equal(t, "marks cleared", h.daemon.Status().Daemon.MarksCleared, 1)
	})
}

func TestALostReplyIsSettledAndSweptLikeACommit(t *testing.T) {
	for _, userspace := range []bool{true, false} {
		for _, loss := range []fakeswitch.Loss{fakeswitch.Arrives, fakeswitch.NeverArrives, fakeswitch.ArrivesLate} {
			running(t, func(h *host) {
				h.EditDatabase(func(view *ovsdb.View) { view.Userspace = userspace })
				h.pass(time.Second) // Or the round for that edit could be the one to lose its reply.
				h.markConnection(54)
				h.LoseReply(loss)
				h.Before("Commit", func() { h.Fail("Flows", errBroken) }) // So the outcome stays unknown.
				want.Fails(t, h.enforce(policytest.TwoVMs(54)), "did not confirm")
				h.pass(2 * time.Second)
				h.expectProblem("out of reach")
				h.Heal()
				h.pass(3 * time.Second)
				h.expect(policytest.TwoVMs(54), "")
				want.Equal(t, "marks cleared", h.daemon.Status().Daemon.MarksCleared, 1)
			})
		}
	}
}

func TestABundleThatOthersCompleteIsSettled(t *testing.T) {
	running(t, func(h *host) {
		h.LoseReply(fakeswitch.ArrivesLate)
		h.Before("Commit", func() { h.LimitTable(tableRequests, 99) })
		h.Before("MonitorFlows", func() { h.LimitTable(tableRequests, 0) }) // Its second try is refused.
		want.Fails(t, h.enforce(policytest.TwoVMs(54)), "did not confirm")
		h.pass(2 * time.Second)
		h.expect(policytest.TwoVMs(54), "")
	})
}

func TestAFailedSettlingIsTriedAgain(t *testing.T) {
	running(t, func(h *host) {
		h.EditDatabase(func(view *ovsdb.View) { view.Userspace = false })
		h.Fail("Settle", errBroken)
		want.NoError(t, h.enforce(policytest.TwoVMs(54)))
		h.pass(time.Second)
		h.expectProblem("the sweep failed")
		want.Equal(t, "said to be settled", h.daemon.Status().Daemon.Settled, false)
		h.Heal()
		h.pass(heartbeat)
		h.expect(policytest.TwoVMs(54), "")
	})
}

func TestASwitchThatIsAwayOrFrozenIsAProblem(t *testing.T) {
	running(t, func(h *host) {
		h.Stop()
		want.Fails(t, h.enforce(policytest.TwoVMs(54)), "gone")
		h.pass(time.Minute)
		h.expectProblem("out of reach")
		h.Start()
		h.pass(2 * absentPoll)
		h.expect(policytest.TwoVMs(54), "")

		h.Lag(time.Minute)
		h.daemon.offerRecord(record(policytest.TwoVMs(55)))
		h.pass(stuckAfter + time.Second)
		h.expectProblem("waiting for the switch")
	})
}

func TestANewDaemonStartsFromTheLastGoodPolicy(t *testing.T) {
	running(t, func(h *host) {
		h.calls()
		h.start()
		h.pass(time.Second)
		want.Equal(t, "bundles", h.calls()["Commit"], 0)
		h.stop()
		h.Restart()
		h.start()
		h.pass(time.Second)
		h.expect(policytest.TwoVMs(53), "")

		_, err := New(t.Context(), h.config)
		want.Fails(t, err, "locked by fwctl daemon")
		other := h.config
		other.Place.StateDir = t.TempDir()
		want.Fails(t, want.Got(New(h.t.Context(), other))(t).Run(h.t.Context()), "locked by fwctl daemon")
	})
}

func TestDamagedStateIsMended(t *testing.T) {
	running(t, func(h *host) {
		damage := func() { want.NoError(t, os.WriteFile(h.config.Place.StateDir+"/br-int.json", []byte("{"), 0o600)) }
		damage()
		h.pass(time.Minute)
		want.Equal(t, "the stored policy", want.Got(h.config.Place.Store().Load())(t).Policy, policytest.TwoVMs(53))
		damage()
		h.start()
		h.pass(time.Second)
		h.expectProblem("damaged")
		want.NoError(t, h.enforce(policytest.TwoVMs(54)))
		h.pass(time.Second)
		h.expect(policytest.TwoVMs(54), "")
	})
}

func TestAnOutdatedPolicyOnlyClosesThePortsOfABareBridge(t *testing.T) {
	running(t, func(h *host) {
		h.stop()
		h.config.Place.Store().SetAside(nil)
		h.start()
		h.pass(time.Second)
		h.expectProblem("no policy has been applied")
		h.Restart()
		h.pass(time.Second)
		h.expectProblem("could not be stored, and is lost")
		for _, port := range h.daemon.Status().Ports {
			want.Equal(t, "port "+port.Name, port.State, "closed")
		}
		want.NoError(t, h.enforce(policytest.TwoVMs(54)))
		h.pass(time.Second)
		h.expect(policytest.TwoVMs(54), "")
	})
}

// The end-to-end test has a disk that is really out of inodes.
func TestAStateDirectoryThatTakesNoFileStopsNothing(t *testing.T) {
	bubble(t, func(h *host) {
		var mu sync.Mutex
		full, served := true, []string{}
		h.config.Serve = func(path string, _ control.Daemon) (func(), error) {
			mu.Lock()
			defer mu.Unlock()
			if full && path == h.config.Place.Socket() {
				return nil, syscall.ENOSPC
			}
			served = append(served, path)
			return func() {}, nil
		}
		h.start()
		want.NoError(t, h.enforce(policytest.TwoVMs(53)))
		h.pass(time.Second)
		h.expect(policytest.TwoVMs(53), "no space left on device")
		mu.Lock()
		full = false
		mu.Unlock()
		h.pass(heartbeat)
		h.expectProblem("")
		want.Equal(t, "sockets", served, []string{h.config.Place.SpareSocket(), h.config.Place.Socket()})
	})
}

func TestAWaitingPortThatAsksTooMuchIsClosedAlone(t *testing.T) {
	running(t, func(h *host) {
		p := policytest.TwoVMs(53)
		p.SecurityGroups = append(p.SecurityGroups, policy.SecurityGroup{Name: "c", Rules: []policy.Rule{policytest.OddPorts(550)}})
		p.Ports = append(p.Ports, policytest.VM("c", 3))
		want.NoError(t, h.enforce(p))
		want.Contains(t, fmt.Sprint(h.daemon.Status().Warnings), `port "c" will be closed`)
		h.Plug("c", 3)
		h.Restart()
		h.pass(time.Second)
		h.expect(p, `port "c": it needs more than 1000000 flows, 1210000 of them for the rules of group "c"`)
		ports := h.daemon.Status().Ports
		want.Equal(t, "states", []string{ports[0].State, ports[1].State, ports[2].State}, []string{"filtered", "filtered", "closed"})
	})
}

func TestAFaultyFileIsRefusedOnlyIfThereIsSomethingToKeep(t *testing.T) {
	faulty := policytest.TwoVMs(54)
	faulty.Ports[1].MAC = faulty.Ports[0].MAC
	running(t, func(h *host) {
		want.Fails(t, h.enforce(faulty), "the same MAC")
		fromCloud := record(faulty)
		fromCloud.Source = state.Neutron
		want.NoError(t, h.daemon.enforceRecord(h.t.Context(), fromCloud))
	})
	bubble(t, func(h *host) {
		h.start()
		want.NoError(t, h.enforce(faulty))
		h.expectProblem("the same MAC")
	})
}

func TestAForeignFlowIsNamedUntilItGoes(t *testing.T) {
	running(t, func(h *host) {
		const bypass = "table=60,priority=200,actions=NORMAL"
		h.AddFlows(bypass)
		h.pass(0)
		h.expectProblem(bypass)
		h.pass(3 * time.Minute)
		want.Equal(t, "log lines that name it", h.logged(bypass), 1)
		h.DeleteFlows(func(f flow.Flow) bool { return f.Priority == 200 })
		h.pass(0)
		h.expectProblem("")
	})
}

func TestBesideTheAgentALossCountsOnlyIfItLasts(t *testing.T) {
	running(t, func(h *host) {
		h.AddFlows("table=23,priority=0,actions=drop\ntable=0,priority=0,actions=goto_table:60")
		const dead = "table=0,priority=2,in_port=1,actions=drop"
		h.AddFlows(dead)
		h.pass(2 * time.Second)
		h.DeleteFlows(func(f flow.Flow) bool { return f.Table == 0 && f.Priority == 2 })
		h.pass(time.Minute)
		want.Equal(t, "alarms for a port that was being wired", h.logged("do not meet the policy"), 0)
		h.AddFlows(dead)
		h.pass(3 * time.Second)
		h.expectProblem(dead)
	})
}

func TestRestoreWaitEndsOnlyOnceTheFlowsAreIn(t *testing.T) {
	bubble(t, func(h *host) {
		h.EditDatabase(func(view *ovsdb.View) { view.RestoreWait = true })
		h.start()
		want.NoError(t, h.enforce(policytest.TwoVMs(53)))
		h.expectProblem("flow-restore-wait")
		h.stop()
		h.Restart()
		h.config.EndRestoreWait = true
		h.Before("EndRestoreWait", func() { want.Equal(t, "enforced by then", h.enforces(policytest.TwoVMs(53)), true) })
		h.start()
		h.pass(time.Second)
		h.expect(policytest.TwoVMs(53), "")
	})
}

func TestThePredecessorsZoneIsSearchedUntilItHasDrained(t *testing.T) {
	bubble(t, func(h *host) {
		h.AddFlows("table=60,priority=100,in_port=1,actions=set_field:0x5->reg6,resubmit(,71)")
		h.Edit(func(s *fakeswitch.State) {
			s.Connections = []ctmark.Entry{{Zone: 5, Tuple: ctmark.Tuple{Source: netip.MustParseAddr("10.0.0.1")}}}
		})
		h.start()
		want.NoError(t, h.enforce(policytest.TwoVMs(53)))
		h.pass(90 * time.Second)
		want.Equal(t, "inherited zones", len(plan.NewSurvey(h.State().Dump()).InheritedZones), 1)
		h.Edit(func(s *fakeswitch.State) { s.Connections = nil })
		h.pass(time.Minute)
		h.expect(policytest.TwoVMs(53), "")
	})
}

func TestAnEditThatBringsAPortUnderAForeignFlowIsAudited(t *testing.T) {
	running(t, func(h *host) {
		const swallows = "table=0,priority=9,in_port=9,dl_dst=00:00:5e:00:01:33,actions=drop"
		h.Plug("out", 9)
		h.AddFlows(swallows)
		h.pass(time.Second)
		h.expectProblem("")
		p := policytest.TwoVMs(53)
		p.Ports[0].AddressPairs = []policy.Address{{Prefix: netip.MustParsePrefix("10.0.0.250/32"), MAC: policy.MAC{0, 0, 0x5e, 0, 1, 0x33}}}
		want.NoError(h.t, h.enforce(p))
		h.pass(0)
		h.expectProblem(swallows)
	})
}

func TestAnOfferIsAnsweredOnlyOnceThePortThatItsSourceSawIsFiltered(t *testing.T) {
	running(t, func(h *host) {
		h.Lag(50 * time.Millisecond)
		h.Plug("c", 3)
		p := policytest.TwoVMs(53)
		p.Ports = append(p.Ports, policytest.VM("c", 3))
		p.Ports[2].SecurityGroups = []string{"a"}
		want.NoError(h.t, h.enforce(p))
		want.Equal(h.t, "enforced", h.enforces(p), true)
	})
}

func TestTheDaemonRestsBetweenComparisonsThatOutlastTheirPeriod(t *testing.T) {
	bubble(t, func(h *host) {
		h.config.Resync = 500 * time.Millisecond
		h.start()
		want.NoError(h.t, h.enforce(policytest.TwoVMs(53)))
		h.Lag(time.Second)
		h.pass(10 * time.Second)
		rested := false
		for range 200 {
			h.pass(100 * time.Millisecond)
			rested = rested || h.daemon.Status().Daemon.Settled
		}
		want.Equal(h.t, "settled at some time", rested, true)
	})
}

func TestALargeBridgeIsUnhealthyFromItsDriftUntilTheRepair(t *testing.T) {
	running(t, func(h *host) {
		p := policytest.BesideALongList(53)
		want.NoError(t, h.enforce(p))
		whileItIsRead := func(change, check func()) {
			h.pass(2*time.Minute + time.Second)
			h.expect(p, "")
			read := make(chan struct{})
			h.Before("Flows", func() { <-read })
			change()
			h.pass(time.Millisecond)
			check()
			close(read)
			h.pass(time.Second)
		}
		for _, table := range []uint8{82, 60, 0} {
			whileItIsRead(func() {
				h.DeleteFlows(func(f flow.Flow) bool { return f.Table == table })
			}, func() {
				h.expectProblem(fmt.Sprint("the bridge has drifted, and is being read: another writer has changed table ", table))
			})
			h.expect(p, "")
		}
		whileItIsRead(func() { h.AddFlows("cookie=0x9, table=60, priority=4,in_port=77 actions=drop") }, func() {
			want.Equal(t, "healthy while the agent's own flow is read", h.daemon.Status().Healthy, true)
		})
	})
}
